"""What the optimiser is given, and what it returns."""

from __future__ import annotations

from typing import NamedTuple

from tfc.capi import protos
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape


class Endpoint(NamedTuple):
    """An input or output."""

    tensor: str
    dtype: DType
    shape: Shape


class Host(NamedTuple):
    """What decides the choice of kernels, beside the library."""

    on_cpu: bool  # Otherwise only those rules apply whose ops every device has.
    onednn_forced: bool  # Whether the user has switched oneDNN on.


class Optimized(NamedTuple):
    """A graph to run in place of another. Its `weights` are placeholders, to be fed in each run."""

    graph_def: protos.Message
    weights: dict[str, Array]
    inputs: dict[str, str]  # The tensor here for each tensor of the original.
    outputs: dict[str, str]
    shapes: dict[str, Shape]  # Of the outputs here, as far as the rules could tell.
    initializers: list[str]  # To run once.
    sentences: list[str]
