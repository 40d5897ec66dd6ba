"""Network layers in each library's convention. They take an `Output`, or an array."""

from tfc.nn.lrn_config import LRNConfig
from tfc.nn.normalization import lrn, lrn_grad, lrn_grad_plain, lrn_plain

__all__ = ["LRNConfig", "lrn", "lrn_grad", "lrn_grad_plain", "lrn_plain"]
