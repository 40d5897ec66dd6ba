"""Now `tfc.graph.effects`."""

from tfc.graph.effects import of_functions, of_type

__all__ = ["of_functions", "of_type"]
