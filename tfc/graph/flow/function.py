"""Now `tfc.graph.function`."""

from tfc.graph.function import Function

__all__ = ["Function"]
