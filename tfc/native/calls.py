"""What a stage of a loaded model asks of the kernels, as plain values that a cache can hold."""

from __future__ import annotations

from typing import NamedTuple

from tfc.native.library import Array
from tfc.native.lrn import Window
from tfc.native.recurrent import Masked


class Weights(NamedTuple):
    """The arguments of a `recurrent.Cell`."""

    kind: str
    kernel: Array
    recurrent_kernel: Array
    bias: Array
    activation: str
    recurrent_activation: str
    reset_after: bool


class Layer(NamedTuple):
    """Cells side by side over one batch of sequences.

    It reads the sequences, the mask if it has one, and the state unless that starts at zero. It
    gives its output, and the parts of its last state.
    """

    ways: tuple[tuple[Weights, int, int], ...]  # With the directions of reading and writing.
    has_mask: bool
    masked: Masked
    return_sequences: bool
    needs_steps: bool  # Whether the loop that it stands for fails without any.


class Call(NamedTuple):
    """One node. Without a `job`, it hands its input on."""

    name: str
    job: Layer | Window | None
    inputs: list[str]
    outputs: list[str]


class Calls(NamedTuple):
    """A stage. The tensors have the names that its calls use."""

    inputs: dict[str, tuple[int | None, ...] | None]  # With the shapes that they must have.
    constants: dict[str, Array]
    calls: list[Call]
    outputs: list[str]
