"""One step of each recurrent layer, and its weights in the layout of any Keras."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.convolution import padded
from tfc.formats.keras.layers.core import project
from tfc.formats.keras.layers.shaping import is_channels_first, per_axis, reshape, shape_of
from tfc.formats.keras.layers.windows import convolve
from tfc.formats.keras.weights import Weights
from tfc.graph.operation import Output
from tfc.handles.convert import Array
from tfc.rnn import InputSpec, RNNCell

_PARTS = ("kernel", "recurrent_kernel", "bias")


class Cell(RNNCell):
    """The part of a step that needs the state. `drive` does the rest, for all steps at once.

    A step's input is what `drive` gave, and then its mask if there is one. The first part of the
    state is the output.
    """

    gates = 1
    parts = 1  # Of the state.

    def __init__(self, layer: Layer, weights: Weights) -> None:
        super().__init__(name="cell")
        self.layer, self.stored = layer, weights
        self.gives_outputs = True  # Without, a loop keeps no list of them.

    @property
    def state_size(self) -> list[Any]:
        return [self.output_size] * self.parts

    @property
    def output_size(self) -> Any:
        return self.layer["units"]

    def drive(self, x: Output) -> Output:
        """Read the weights, and return the input's share of the gates, for any leading axes."""
        kernel, self.recurrent, bias = self._weights_for(shape_of(x)[-1])
        return project(x, kernel, None if bias is None else self._input_bias(bias))

    def advance(self, driven: Output, state: list[Output]) -> list[Output]:
        """Return the state after a step."""
        return [self._activate(driven + self._recur(state[0]))]

    def call(self, inputs: list[Output], state: list[Output]) -> tuple[Any, list[Output]]:
        driven, *masks = inputs
        new = self.advance(driven, state)
        for mask in masks:
            new = [mask.graph.select_v2(mask, *pair) for pair in zip(new, state, strict=True)]
        return (new[0] if self.gives_outputs else []), new

    def _recur(self, output: Output) -> Output:
        return output.graph.mat_mul(output, self.recurrent)

    def _activate(self, x: Output) -> Output:
        return activate(self.layer, self.layer["activation"], x)

    def _gate(self, x: Output) -> Output:
        return activate(self.layer, self.layer["recurrent_activation"], x)

    def _input_bias(self, bias: Output) -> Output:
        return bias

    def _bias_shape(self) -> tuple[int, ...]:
        return (self.gates * self.output_size,)

    def _weights_for(self, width: int | None) -> list[Any]:
        """Return the kernel, the recurrent kernel and the bias or None, the gates side by side."""
        layer, units = self.layer, self.output_size
        if "cell" not in layer.cache:
            if layer.version < (2,) and layer["consume_less"] != "gpu":
                arrays = self._joined_gates([(width, units), (units, units), (units,)])
            else:
                arrays = self._whole_gates(width)
            layer.cache["cell"] = self._as_weights(arrays)
        return list(layer.cache["cell"])

    def _as_weights(self, arrays: list[Array]) -> list[Output | None]:
        weights = [self.layer.weight(n, value=a) for n, a in zip(_PARTS, arrays, strict=False)]
        return [*weights, None][:3]

    def _joined_gates(self, shapes: list[tuple[int | None, ...]], axis: int = -1) -> list[Array]:
        """Keras 1 stores each gate by itself, and an LSTM's candidate before its forget gate."""
        gates = [
            [
                self.layer.array(f"{part}_{gate}", shape, at=self.stored)
                for part, shape in zip(_PARTS, shapes, strict=True)
            ]
            for gate in range(self.gates)
        ]
        if self.gates == 4:
            gates[1:3] = gates[2], gates[1]
        return [np.concatenate(part, axis) for part in zip(*gates, strict=True)]

    def _whole_gates(self, width: int | None) -> list[Array]:
        layer, at, columns = self.layer, self.stored, self.gates * self.output_size
        kernel = layer.array("kernel", (width, columns), at=at)
        recurrent = layer.array("recurrent_kernel", (self.output_size, columns), at=at)
        if not layer["use_bias"]:
            return [kernel, recurrent]
        # Only its bias tells the weights of a cuDNN layer, which may come with a plain config.
        is_cudnn = layer.class_name.startswith("CuDNN") or (
            self.gates > 1 and bool(at.left) and at.left[0].read().shape == (2 * columns,)
        )
        if not is_cudnn:
            return [kernel, recurrent, layer.array("bias", self._bias_shape(), at=at)]
        biases = layer.array("bias", (2 * columns,), at=at).reshape(2, columns)
        if self.gates == 3 and len(self._bias_shape()) == 1:
            layer.refuse("has the weights of a CuDNNGRU, which need reset_after=True")
        return [
            _from_cudnn(kernel, self.gates),
            _from_cudnn(recurrent, self.gates),
            biases if self.gates == 3 else biases.sum(0),
        ]


def _from_cudnn(kernel: Array, gates: int) -> Array:
    """cuDNN reads the numbers of each gate as a matrix of [units, inputs]."""
    rows = len(kernel)
    return np.hstack([gate.reshape(-1, rows).T for gate in np.hsplit(kernel, gates)])


class GRU(Cell):
    """Its gates are: update, reset, candidate."""

    gates = 3

    def drive(self, x: Output) -> Output:
        driven, units = super().drive(x), self.output_size
        if not self.layer["reset_after"]:
            self._halves = x.graph.split_v(self.recurrent, [2 * units, units], 1, 2)
        return driven

    def advance(self, driven: Output, state: list[Output]) -> list[Output]:
        graph, (output,) = driven.graph, state
        update, reset, candidate = graph.split(1, driven, 3)
        if self.layer["reset_after"]:
            fed_back = self._recur(output)
            if self.layer["use_bias"]:
                fed_back = graph.bias_add(fed_back, self._recurrent_bias)
            for_update, for_reset, for_candidate = graph.split(1, fed_back, 3)
            candidate += self._gate(reset + for_reset) * for_candidate
        else:
            for_update, for_reset = graph.split(1, graph.mat_mul(output, self._halves[0]), 2)
            candidate += graph.mat_mul(self._gate(reset + for_reset) * output, self._halves[1])
        candidate = self._activate(candidate)
        return [candidate + self._gate(update + for_update) * (output - candidate)]

    def _input_bias(self, bias: Output) -> Output:
        if self.layer["reset_after"]:
            bias, self._recurrent_bias = bias.graph.unpack(bias, 2)
        return bias

    def _bias_shape(self) -> tuple[int, ...]:
        columns = 3 * self.output_size
        return (2, columns) if self.layer["reset_after"] else (columns,)


class LSTM(Cell):
    """Its gates are: input, forget, candidate, output. Its state is the output and the memory."""

    gates, parts = 4, 2

    def advance(self, driven: Output, state: list[Output]) -> list[Output]:
        output, memory = state
        write, keep, candidate, show = driven.graph.split(-1, driven + self._recur(output), 4)
        memory = self._gate(keep) * memory + self._gate(write) * self._activate(candidate)
        return [self._gate(show) * self._activate(memory), memory]


class ConvLSTM(LSTM):
    """An LSTM whose products are convolutions. It works with the channels last."""

    @property
    def output_size(self) -> InputSpec:
        return self._size

    def drive(self, x: Output) -> Output:
        layer, (steps, batch, *image) = self.layer, dims(x)
        rank, filters = len(image) - 1, layer["filters"]
        kernel, self.recurrent, bias = self._kernels_for(shape_of(x)[-1], rank)
        strides, dilation = per_axis(layer["strides"], rank), per_axis(layer["dilation_rate"], rank)
        y, padding = padded(layer, reshape(x, [-1, *image]), kernel, layer["padding"], dilation)
        y = convolve(y, kernel, strides, padding, dilation)
        y = y if bias is None else x.graph.bias_add(y, bias)
        self._size = InputSpec(shape=(None, *shape_of(y)[1:-1], filters))
        return reshape(y, [steps, batch, *dims(y)[1:]])

    def _recur(self, output: Output) -> Output:
        ones = [1] * (len(shape_of(output)) - 2)
        output, padding = padded(self.layer, output, self.recurrent, "same", ones)
        return convolve(output, self.recurrent, ones, padding, ones)

    def _kernels_for(self, channels: int | None, rank: int) -> list[Any]:
        layer, filters = self.layer, self.layer["filters"]
        if "cell" not in layer.cache:
            window = per_axis(layer["kernel_size"], rank)
            columns = filters if layer.version < (2,) else 4 * filters
            shapes: list[Any] = [(*window, n, columns) for n in (channels, filters)]
            if layer.version >= (2,):
                parts = zip(_PARTS[: 2 + layer["use_bias"]], [*shapes, (columns,)], strict=False)
                arrays = [layer.array(part, shape, at=self.stored) for part, shape in parts]
            elif is_channels_first(layer):
                shapes = [(filters, n, *window) for n in (channels, filters)]
                arrays = self._joined_gates([*shapes, (filters,)], axis=0)
                arrays[:2] = [kernel.transpose(2, 3, 1, 0) for kernel in arrays[:2]]
            else:
                arrays = self._joined_gates([*shapes, (filters,)])
            if layer.has(releases.FLIPS_KERNELS):
                arrays[:2] = [np.flip(kernel, tuple(range(rank))) for kernel in arrays[:2]]
            layer.cache["cell"] = self._as_weights(arrays)
        return list(layer.cache["cell"])
