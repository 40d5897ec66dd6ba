"""Recurrent layers: running their cells over a sequence, with masks and states."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from tfc import rnn
from tfc.arrays.sizes import dims
from tfc.formats.keras import configs, releases
from tfc.formats.keras.configs import snake_case
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import cells
from tfc.formats.keras.layers.shaping import is_channels_first, rank_of, shape_of
from tfc.formats.keras.layers.wrappers import handed_on
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph import building, nest
from tfc.graph.operation import Output
from tfc.graph.scopes import as_name
from tfc.handles import dtypes
from tfc.rnn.tensors import after

_FLAGS = ("return_sequences", "return_state", "go_backwards", "stateful", "unroll", "time_major")
_RUNNING = dict.fromkeys((*_FLAGS, "zero_output_for_mask"), False)
_SIMPLE = {"units": REQUIRED, "activation": "tanh", "use_bias": True, "consume_less": "cpu"}
_LSTM = {**_SIMPLE, "recurrent_activation": "hard_sigmoid"}
_GRU = {**_LSTM, "reset_after": False}
_CUDNN = {**_LSTM, "recurrent_activation": "sigmoid"}
_CONVOLVING = {
    **{key: _LSTM[key] for key in ("activation", "recurrent_activation", "use_bias")},
    "filters": REQUIRED,
    "kernel_size": REQUIRED,
    "strides": 1,
    "dilation_rate": 1,
    "padding": "valid",
    "data_format": "channels_last",
}
_UNUSED = (
    *("dropout", "recurrent_dropout", "unit_forget_bias", "implementation", "use_cudnn"),
    *("input_dim", "input_length", "enable_caching_device"),
)
_LONGEST_UNROLLED = 128  # Beyond it the time to build outweighs what a call saves.

_KINDS: dict[str, tuple[type[cells.Cell], dict[str, Any]]] = {
    "SimpleRNN": (cells.Cell, _SIMPLE),
    "GRU": (cells.GRU, _GRU),
    "LSTM": (cells.LSTM, _LSTM),
    "CuDNNGRU": (cells.GRU, {**_CUDNN, "reset_after": True}),
    "CuDNNLSTM": (cells.LSTM, _CUDNN),
    **{f"ConvLSTM{rank}D": (cells.ConvLSTM, _CONVOLVING) for rank in (1, 2, 3)},
}
_CELLS = {f"{name}Cell": _KINDS[name] for name in ("SimpleRNN", "GRU", "LSTM")}


@rule("RNN", options={**_RUNNING, "cell": REQUIRED}, fixed={"num_constants": 0}, ignored=_UNUSED)
def recurrent(
    layer: Layer, x: Any, initial_state: Any = None, mask: Any = None, constants: Any = None
) -> Any:
    if constants:
        layer.refuse("is called with constants, which no built-in cell takes")
    if isinstance(x, list | tuple):  # Keras 2 lists the initial state after the sequence.
        x, initial_state = x[0], x[1:] or initial_state
    given = [layer.graph.convert(part) for part in nest.flatten(initial_state) if part is not None]
    mask = passed_on = nest.flatten(mask)[0]
    if given and mask is layer.mask_of(x) and layer.has(releases.MISSES_MASK_BESIDE_STATE):
        mask = None
    if mask is None and layer.has(releases.KEEPS_LAST_MASK):
        if layer.build.has_masked_branches:
            layer.refuse("has no mask of its own, so TensorFlow.js may give it another branch's")
        mask = layer.build.last_mask
    stack = _cells_of(layer)
    if given and len(given) != (count := sum(cell.parts for cell in stack)):
        raise ValueError(f"its state has {count} parts, but it is given {len(given)}")
    exchanges = len(stack) > 1 and (given or layer["return_state"])
    if exchanges and layer.has(releases.REVERSES_STACKED_STATES):
        layer.refuse("exchanges the states of stacked cells, whose order that Keras leaves open")

    y, states = _Run(layer, mask).through(stack, layer.floats(x), given)
    y = layer.masked(y, handed_on(layer, passed_on) if layer["return_sequences"] else None)
    return [y, *states] if layer["return_state"] else y


class _Run:
    """One call of a recurrent layer. Between its ends, time comes first and channels last."""

    def __init__(self, layer: Layer, mask: Output | None) -> None:
        self._layer, self._graph = layer, layer.graph
        self._is_convolving = layer.class_name.startswith("ConvLSTM")
        self._moves_channels = self._is_convolving and is_channels_first(layer)
        self._mask = None
        if mask is not None:
            self._mask = self._in_step_order(self._graph.cast(mask, dtypes.bool_))

    def through(
        self, stack: list[cells.Cell], x: Output, given: list[Output]
    ) -> tuple[Output, list[Output]]:
        """Return the output and the last states. Each cell of a stack takes a loop of its own."""
        layer, states, stores = self._layer, list[Output](), []
        x = self._in_step_order(self._channels_last(x, 2))
        given = [self._channels_last(layer.floats(part), 1) for part in given]
        for index, cell in enumerate(stack):
            driven = cell.drive(x)
            start = given[len(states) :][: cell.parts] or self._zeros(cell, driven)
            if layer["stateful"]:
                kept = self._variables(index, start)
                start = self._resumed([part.read() for part in kept], start, bool(given))
            x, state = self._loop(cell, driven, start, keeps_steps=cell is not stack[-1])
            states += state
            if layer["stateful"]:
                stores += [part.assign(new) for part, new in zip(kept, state, strict=True)]
        if layer["return_sequences"]:
            y = self._channels_restored(self._swap(self._silenced(x, bool(given))), 2)
        else:
            y = self._channels_restored(self._silenced(state[0], bool(given)), 1)
        y, states = after(self._graph, stores, (y, states))
        return y, [self._channels_restored(part, 1) for part in states]

    def _loop(
        self, cell: cells.Cell, driven: Output, start: list[Output], keeps_steps: bool
    ) -> tuple[Any, Any]:
        layer, steps = self._layer, shape_of(driven)[0]
        unrolls = layer["unroll"] and 0 < (steps or 0) <= _LONGEST_UNROLLED
        cell.gives_outputs = unrolls or keeps_steps or layer["return_sequences"]
        cell.dynamic = unrolls
        inputs = [driven] if self._mask is None else [driven, _widened(self._mask, driven)]
        return rnn.dynamic_rnn(cell, inputs, initial_state=start, time_major=True)

    def _silenced(self, y: Output, has_start: bool) -> Output:
        """A masked step has repeated the state. Put zeros where Keras has them instead."""
        layer, graph, mask = self._layer, self._graph, self._mask
        if mask is None:
            return y
        each_step = layer["return_sequences"]
        habit = releases.STARTS_UNROLLED_AT_ZERO if layer["unroll"] else releases.STARTS_AT_ZERO
        if layer["zero_output_for_mask"] and self._heeds_zeroing():
            shown = mask if each_step else mask[-1]
        elif (has_start or layer["stateful"]) and layer.has(habit):
            # It repeats the last output, and there is none before the first step that counts.
            counts = graph.cast(mask, dtypes.int32)
            shown = (graph.cumsum(counts, 0) if each_step else graph.sum(counts, 0)) > 0
        else:
            return y
        return graph.select_v2(_widened(shown, y), y, 0)

    def _heeds_zeroing(self) -> bool:
        layer = self._layer
        if self._is_convolving:
            return layer.version >= (3,)
        suits_cudnn = (
            layer.class_name in ("LSTM", "GRU")
            and (layer["activation"], layer["recurrent_activation"]) == ("tanh", "sigmoid")
            and layer["use_bias"]
            and layer.config.get("reset_after", layer.class_name == "LSTM")
            and not (layer["unroll"] or layer.config.get("recurrent_dropout"))
        )
        return not (suits_cudnn and layer.has(releases.REPEATS_MASKED_STEPS))

    def _zeros(self, cell: cells.Cell, driven: Output) -> list[Output]:
        *outer, columns = dims(driven)[1:]
        zero = self._graph.constant(0, driven.dtype)
        return [self._graph.fill([*outer, columns // cell.gates], zero)] * cell.parts

    def _variables(self, index: int, like: list[Output]) -> list[Any]:
        """Return where a stateful layer keeps a cell's state from one call to the next."""
        layer, graph, shape = self._layer, self._graph, shape_of(like[0])
        if None in shape:
            layer.refuse("is stateful, but the model does not state its batch size")
        if ("state", index) not in layer.cache:
            zeros: Any = np.zeros([size or 0 for size in shape], layer.dtype.numpy)
            with building.scoped(graph, prefix=""):
                name = as_name(f"{layer.path}/state")
                made = [graph.variable(zeros, name=name, trainable=False) for _ in like]
            layer.cache["state", index] = made
        return list(layer.cache["state", index])

    def _resumed(self, kept: list[Output], start: list[Output], is_given: bool) -> list[Output]:
        graph, layer = self._graph, self._layer
        if not is_given:
            return kept
        if not layer.has(releases.PREFERS_KEPT_STATE):
            return start
        # tf.keras takes a given state only while the kept one is zero.
        has_run = graph.any(graph.not_equal(graph.reshape(graph.pack(kept), [-1]), 0), 0)
        return [graph.select_v2(has_run, *pair) for pair in zip(kept, start, strict=True)]

    def _in_step_order(self, x: Output) -> Output:
        x = self._swap(x)
        return self._graph.reverse_v2(x, [0]) if self._layer["go_backwards"] else x

    def _swap(self, x: Output) -> Output:
        if self._layer["time_major"]:
            return x
        return self._graph.transpose(x, [1, 0, *range(2, rank_of(x))])

    def _channels_last(self, x: Output, axis: int) -> Output:
        if not self._moves_channels:
            return x
        return self._graph.transpose(x, [*range(axis), *range(axis + 1, rank_of(x)), axis])

    def _channels_restored(self, x: Output, axis: int) -> Output:
        if not self._moves_channels:
            return x
        last = rank_of(x) - 1
        return self._graph.transpose(x, [*range(axis), last, *range(axis, last)])


def _widened(mask: Output, like: Output) -> Output:
    return mask[(..., *[None] * (rank_of(like) - rank_of(mask)))]


def _cells_of(layer: Layer) -> list[cells.Cell]:
    if layer.class_name != "RNN":
        return [_KINDS[layer.class_name][0](layer, layer.weights.child("cell"))]
    entry = layer["cell"]
    if entry["class_name"] != "StackedRNNCells":
        return [_inner_cell(layer, entry, "cell")]
    return _stacked_cells(layer.inner(entry, "cell"))


def _stacked_cells(stack: Layer) -> list[cells.Cell]:
    found, seen = [], Counter[str]()
    for entry in stack["cells"]:
        kind = snake_case(entry["class_name"])
        group = f"{kind}_{seen[kind]}" if seen[kind] else kind
        seen[kind] += 1
        found.append(_inner_cell(stack, entry, f"cells/{group}"))
    return found


def _inner_cell(layer: Layer, entry: dict[str, Any], attribute: str) -> cells.Cell:
    spec = configs.spec_of(entry, layer.version)
    if spec.class_name not in _CELLS or {spec.name, spec.class_name} & layer.build.custom.keys():
        raise ValueError(
            f"its cell, {spec.saved_class}, is not one of Keras's own. Pass custom_layers= for the "
            "whole RNN layer, by its name."
        )
    inner = layer.inner(entry, attribute)
    return _CELLS[spec.class_name][0](inner, inner.weights)


def one_step(layer: Layer, x: Output, states: Any) -> list[Any]:
    """The rule for a cell that is called as a layer."""
    if layer.class_name == "StackedRNNCells":
        stack = _stacked_cells(layer)
    else:
        stack = [_CELLS[layer.class_name][0](layer, layer.weights)]
    old, new = nest.flatten(states), list[Output]()
    for cell in stack:
        new += cell.advance(cell.drive(x), old[len(new) :][: cell.parts])
        x = new[-cell.parts]
    return [x, nest.pack_like(states, new)]


rule("StackedRNNCells", options={"cells": REQUIRED}, fixed={"reverse_state_order": False})(one_step)
for _name, (_, _options) in _CELLS.items():
    rule(_name, options=_options, ignored=_UNUSED)(one_step)
for _name, (_, _options) in _KINDS.items():
    rule(_name, options={**_RUNNING, **_options}, ignored=_UNUSED)(recurrent)


_MERGES: dict[str | None, Any] = {
    "concat": lambda a, b: a.graph.concat_v2([a, b], -1),
    "sum": lambda a, b: a + b,
    "ave": lambda a, b: (a + b) * 0.5,
    "mul": lambda a, b: a * b,
    None: lambda a, b: [a, b],
}


@rule(
    "Bidirectional",
    options={"layer": REQUIRED, "backward_layer": None, "merge_mode": "concat"},
    fixed={"num_constants": 0},
)
def bidirectional(
    layer: Layer, x: Any, initial_state: Any = None, mask: Any = None, constants: Any = None
) -> Any:
    if isinstance(x, list | tuple):
        x, initial_state = x[0], x[1:] or initial_state
    mode = layer.config.get("merge_mode", "concat")  # Here null is a mode, not the default.
    if mode not in _MERGES:
        layer.refuse(f"has the unknown merge_mode {mode!r}")
    mask, given = nest.flatten(mask)[0], list(initial_state or ())
    results = []
    halves = given[: len(given) // 2], given[len(given) // 2 :]
    for side, state in zip(("forward", "backward"), halves, strict=True):
        inner = layer.inner(_direction(layer, side), f"{side}_layer")
        extras = {"initial_state": state or None, "constants": constants or None}
        with layer.graph.name_scope(side):
            results.append(nest.flatten(inner(x, mask=mask, **extras)))
    (forward, *states), (backward, *more) = results
    if is_sequence := inner.config.get("return_sequences"):
        backward = layer.graph.reverse_v2(backward, [0 if inner.config.get("time_major") else 1])
    merged = nest.flatten(_MERGES[mode](forward, backward))
    mask = handed_on(layer, mask) if is_sequence else None
    outputs = [*(layer.masked(y, mask) for y in merged), *states, *more]
    return outputs if len(outputs) > 1 else outputs[0]


def _direction(layer: Layer, side: str) -> dict[str, Any]:
    """Return the entry of the forward or the backward layer, as the wrapper sets it up."""
    own = layer["backward_layer"] if side == "backward" else None
    entry = own or layer["layer"]
    config = dict(entry["config"])
    config["name"] = f"{side}_{str(config.get('name')).removeprefix(f'{side}_')}"
    if side == "backward" and own is None:
        config["go_backwards"] = not config.get("go_backwards")
    is_kept = config.get("zero_output_for_mask") and layer.has(releases.ZEROES_MASKED_LAST_STEP)
    if layer.has(releases.ZEROES_MASKED_DIRECTIONS) and not is_kept:
        config["zero_output_for_mask"] = bool(config.get("return_sequences"))
    return {**entry, "config": config}
