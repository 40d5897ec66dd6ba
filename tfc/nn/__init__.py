"""Network layers. They take an `Output`, a `TensorHandle` or an array."""

import typing as _typing

from tfc.nn.lrn_config import LRNConfig
from tfc.nn.normalization import lrn, lrn_grad, lrn_grad_plain, lrn_plain

if _typing.TYPE_CHECKING:
    from tfc.nn.layers import dropout, layer_norm, log_softmax, one_hot, softmax

__all__ = [
    "LRNConfig",
    "dropout",
    "layer_norm",
    "log_softmax",
    "lrn",
    "lrn_grad",
    "lrn_grad_plain",
    "lrn_plain",
    "one_hot",
    "softmax",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # These bring tfc.xp with them, which a model with an LRN layer has no use for.
        if name not in __all__:
            raise AttributeError(f"module 'tfc.nn' has no attribute {name!r}")
        from tfc.nn import layers

        return getattr(layers, name)
