"""Keras's LSTM, GRU and simple cells over batches of float32 sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfc.native import library
from tfc.native.library import Array, Fields, Scratch, constant, pieces, require

GATES = {"simple": 1, "gru": 3, "lstm": 4}
# Keras 2 has the hard sigmoid with a slope of a fifth, Keras 3 that with a sixth.
ACTIVATIONS = (
    *("linear", "tanh", "sigmoid", "hard_sigmoid_fifth", "hard_sigmoid_sixth"),
    *("relu", "relu6", "elu", "selu", "silu", "softsign"),
)
# The output of a masked step. "zero" is Keras's `zero_output_for_mask`. Without that, tf.keras and
# Keras 3 give the "previous" output, which is zeros until a step has counted; the Keras 2 of many
# backends gives the "state".
Masked: TypeAlias = Literal["state", "zero", "previous"]

_GROUP = 24  # Sequences that share one reading of the weights.
_DRIVEN_ROWS = 48
_SUMS_AT_ONCE = 2**29  # About 20 ms, after which a deadline or Ctrl-C gets its turn.
_SUMS_A_BYTE = 2  # Multiply-adds in the time that moving a byte takes.


class Cell:
    """A cell's weights, packed once. Threads may share it. Raises `InvalidArgumentError`.

    They are in Keras's layout: an LSTM's gates are input, forget, candidate and output, and a
    GRU's update, reset and candidate. With `reset_after`, a GRU's bias has two rows.
    """

    def __init__(
        self,
        kind: str,
        kernel: Array,
        recurrent_kernel: Array,
        bias: Array | None = None,
        *,
        activation: str = "tanh",
        recurrent_activation: str = "sigmoid",
        reset_after: bool = False,
    ) -> None:
        require(kind in GATES, f"a cell is one of {', '.join(GATES)}, not {kind!r}")
        require(kind == "gru" or not reset_after, f"reset_after is for a GRU, not for {kind!r}")
        for name in (activation, recurrent_activation):
            require(name in ACTIVATIONS, f"activations are {', '.join(ACTIVATIONS)}, not {name!r}")
        require(kernel.ndim == recurrent_kernel.ndim == 2, "kernels are matrices", kernel)
        self.features, self.units, gates = len(kernel), len(recurrent_kernel), GATES[kind]
        self.parts = 2 if kind == "lstm" else 1  # Of the state: the output, and the memory.
        width = gates * self.units
        bias_shape = (2, width) if reset_after else (width,)
        bias = np.zeros(bias_shape, np.float32) if bias is None else bias
        require(
            self.units
            and (kernel.shape[1], recurrent_kernel.shape[1], bias.shape)
            == (width, width, bias_shape)
            and kernel.dtype == recurrent_kernel.dtype == bias.dtype == np.float32,
            f"the weights of {kind!r} are float32, with {gates} columns for each unit",
            *(kernel, recurrent_kernel, bias),
        )
        self.padded = library.rounded_up(self.units, constant("PANEL"))
        self.columns = gates * self.padded
        biases = self._widened(bias.reshape(-1, width))
        self.fields: Fields = {
            "kind": constant("GRU_RESET_AFTER" if reset_after else kind.upper()),
            "activation": constant(activation.upper()),
            "gate_activation": constant(recurrent_activation.upper()),
            "units": self.units,
            "padded": self.padded,
            "columns": self.columns,
            "kernel": self._packed(kernel),
            "recurrent_kernel": self._packed(recurrent_kernel),
            "bias": biases[0],
            "recurrent_bias": biases[-1],
        }

    def _widened(self, weights: Array) -> Array:
        rows, gates = len(weights), self.columns // self.padded
        wide = np.zeros((rows, gates, self.padded), np.float32)
        wide[..., : self.units] = weights.reshape(rows, gates, self.units)
        return wide.reshape(rows, self.columns)

    def _packed(self, weights: Array) -> Array:
        rows, panel = len(weights), constant("PANEL")
        panels = self._widened(weights).reshape(rows, self.columns // panel, panel).swapaxes(0, 1)
        packed = library.aligned(panels.nbytes).view(np.float32).reshape(panels.shape)
        packed[...] = panels
        return packed


class Result(NamedTuple):
    """A layer's output, and the parts of its last state, each [batch, units]."""

    output: Array
    state: list[Array]


def run(
    cell: Cell,
    x: Array,
    mask: Array | None = None,
    state: Sequence[Array] = (),
    *,
    go_backwards: bool = False,
    return_sequences: bool = False,
    masked: Masked = "previous",
    threads: int | None = None,
) -> Result:
    """Run `cell` over `x`, [batch, steps, features], from `state` or else from zeros.

    A step that is False in `mask`, [batch, steps], keeps the state. As in Keras, outputs are in the
    order in which the steps were taken. Raises `InvalidArgumentError`.
    """
    ways = [Way(cell, reads=-1 if go_backwards else 1, writes=1)]
    return run_ways(ways, x, mask, state, return_sequences, masked, threads)


def run_both_ways(
    forward: Cell,
    backward: Cell,
    x: Array,
    mask: Array | None = None,
    state: Sequence[Array] = (),
    *,
    return_sequences: bool = False,
    masked: Masked = "previous",
    threads: int | None = None,
) -> Result:
    """Run Keras's `Bidirectional`: the two outputs lie side by side, in the order of `x`.

    A state has the forward cell's parts, and then the other's. Otherwise it is as `run`.
    """
    ways = [Way(forward, reads=1, writes=1), Way(backward, reads=-1, writes=-1)]
    return run_ways(ways, x, mask, state, return_sequences, masked, threads)


class Way(NamedTuple):
    """A cell, and the direction along the steps in which it reads and writes."""

    cell: Cell
    reads: int
    writes: int


def run_ways(
    ways: Sequence[Way],
    x: Array,
    mask: Array | None,
    state: Sequence[Array],
    return_sequences: bool,
    masked: Masked,
    threads: int | None,
    pause: Callable[[], object] = lambda: None,
) -> Result:
    """Run one cell, or two side by side. A long run calls `pause` now and then, which may raise."""
    cells = [way.cell for way in ways]
    require(len(ways) in (1, 2), "a layer has one cell or two")
    _check(cells, x, mask, state, masked)
    if x.strides[2] != x.itemsize or not x.flags.aligned:
        x = x.copy()
    batch, steps, features = x.shape
    sums = batch * sum(cell.columns * (features + cell.units) for cell in cells)  # Of a step.
    threads = library.thread_count(threads, steps * sums // _SUMS_A_BYTE)
    at_once = max(1, _SUMS_AT_ONCE // max(1, sums))
    # A job forgets which sequences have had a step that counts, so their zeros are put in last.
    zeroes_later = steps > at_once and masked == "previous" and mask is not None
    # Where only the last output is wanted, each step writes over the one before.
    y = np.empty((batch, steps if return_sequences else 1, sum(c.units for c in cells)), np.float32)
    fixed: list[Fields] = []
    sequences: list[dict[str, Array]] = []
    last: list[Array] = []
    for (cell, reads, writes), left in zip(ways, (0, cells[0].units), strict=False):
        parts = np.zeros((cell.parts, batch, cell.padded), np.float32)
        if len(state):
            parts[..., : cell.units] = state[len(last) :][: cell.parts]
        last += [*parts[..., : cell.units]]
        own = y[:, ::writes, left : left + cell.units]
        if not steps:
            own[...] = parts[0, :, None, : cell.units] if masked == "state" else 0
        sequences.append({"x": x[:, ::reads], "y": own})
        if mask is not None:
            sequences[-1]["mask"] = mask[:, ::reads]
        fixed.append(
            {
                **cell.fields,
                "masked": constant("MASKED_STATE" if zeroes_later else f"MASKED_{masked.upper()}"),
                **dict(zip(("output", "memory"), parts, strict=False)),
            }
        )
    for first in range(0, steps if batch else 0, at_once):
        if first:
            pause()
        directions = [a | _members(b, first) for a, b in zip(fixed, sequences, strict=True)]
        _take_steps(directions, batch, min(at_once, steps - first), features, threads)
    for arrays in sequences if zeroes_later else ():
        seen = np.logical_or.accumulate(arrays["mask"], 1)
        arrays["y"][~(seen if return_sequences else seen[:, -1:])] = 0
    return Result(y if return_sequences else y[:, 0], [np.ascontiguousarray(part) for part in last])


def _take_steps(
    directions: list[Fields], batch: int, steps: int, features: int, threads: int
) -> None:
    groups = library.rounded_up(pieces(batch, _GROUP), pieces(threads, len(directions)))
    group, row = pieces(batch, groups), 4 * max(fields["columns"] for fields in directions)
    chunk = min(steps, _DRIVEN_ROWS // group)
    job = {
        "directions": directions,
        "count": len(directions),
        "batch": batch,
        "steps": steps,
        "features": features,
        "group": group,
        "chunk": chunk,
        "driven": Scratch(chunk * group * row),
        "gates": Scratch(group * row),
        "seen": Scratch(group),
    }
    library.Job("Recur", job, threads).run()


def _check(
    cells: list[Cell], x: Array, mask: Array | None, state: Sequence[Array], masked: str
) -> None:
    fits = x.ndim == 3 and x.dtype == np.float32 and all(x.shape[2] == c.features for c in cells)
    require(fits, f"sequences are float32 [batch, steps, {cells[0].features}]", x)
    if mask is not None:
        fits = mask.dtype == np.bool_ and mask.shape == x.shape[:2]
        require(fits, f"the mask is bool {list(x.shape[:2])}", mask)
    if len(state):
        shapes = [[len(x), cell.units] for cell in cells for _ in range(cell.parts)]
        fits = [list(part.shape) for part in state if part.dtype == np.float32] == shapes
        fits = fits and len(state) == len(shapes)
        require(fits, f"the state's parts are float32 of shapes {shapes}", *state)
    require(masked in ("state", "zero", "previous"), "masked is 'state', 'zero' or 'previous'")


def _members(arrays: dict[str, Array], first: int) -> Fields:
    """For arrays of [batch, steps, ...], from a step on. A single step stands for all of them."""
    members: Fields = {}
    for name, array in arrays.items():
        (row, step, *_), size, is_single = array.strides, array.itemsize, array.shape[1] == 1
        members[name] = array[:, first:] if first and not is_single else array
        members[f"{name}_row"] = row // size
        members[f"{name}_step"] = 0 if is_single else step // size
    return members
