"""Stand-ins for cuDNN's recurrent ops, which have kernels only on a GPU.

Their parameters are one vector. First come the matrices of each layer and direction: one for each
gate on the input, one for each gate on the state, and the projection if there is one. Each has a
row for each unit. Then come the biases, in the same order.
"""

from __future__ import annotations

from typing import NamedTuple

from tfc.graph.operation import Output
from tfc.graphdef.messages import Node, attribute
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.passes.repair.stand_ins import StandIn

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
_SIZES = [(dtypes.int32, ())] * 3  # Of the layers, the units and the input.


class _Architecture(NamedTuple):
    mode: str
    directions: int
    projection: int  # The size of the projected state, or 0.

    @property
    def gates(self) -> int:
        return _GATES[self.mode]

    def matrices_size(self, inputs: Output, units: Output) -> Output:
        """Count the matrices' elements for one direction of a layer."""
        return units * (self.gates * (inputs + (self.projection or units)) + self.projection)

    def layer_input(self, units: Output) -> Output:
        """Return the size of what each layer hands to the next."""
        return self.directions * (units * 0 + self.projection if self.projection else units)

    def bias_start(self, layers: Output, units: Output, inputs: Output) -> Output:
        later = (layers - 1) * self.matrices_size(self.layer_input(units), units)
        return self.directions * (self.matrices_size(inputs, units) + later)

    def size(self, layers: Output, units: Output, inputs: Output) -> Output:
        biases = layers * self.directions * 2 * self.gates * units
        return self.bias_start(layers, units, inputs) + biases

    def checked(self, params: Output, layers: Output, units: Output, inputs: Output) -> Output:
        """Fail on a vector of another layout, such as that of a first layer without matrices."""
        g = params.graph
        size = g.pack([self.size(layers, units, inputs)])
        checked: Output = g.reshape(params, size, name="params_for_linear_input")
        return checked


def recipe(node: Node) -> StandIn | None:
    """Return what a node computes, or None for a form that is not covered."""
    mode, dtype = attribute(node, "rnn_mode"), attribute(node, "T")
    if mode not in _GATES or attribute(node, "input_mode") == "skip_input":
        return None
    directions = 2 if attribute(node, "direction") == "bidirectional" else 1
    network = "network", _Architecture(mode, directions, attribute(node, "num_proj", 0))
    matrices = attribute(node, "num_params") or attribute(node, "num_params_weights", 0)
    biases = attribute(node, "num_params") or attribute(node, "num_params_biases", 0)
    if max(matrices, biases) > 2**12:
        return None
    if node.op == "CudnnRNNParamsSize":
        return StandIn(_params_size, _SIZES, (network, ("dtype", attribute(node, "S"))))
    if node.op.startswith("CudnnRNNCanonicalToParams"):
        return StandIn(_join, [*_SIZES, *[(dtype, None)] * (matrices + biases)], (network,))
    if node.op.startswith("CudnnRNNParamsToCanonical"):
        return StandIn(_split, [*_SIZES, (dtype, None)], (network, ("biases", biases)))
    inputs = [(dtype, (None,) * 3), (dtype, (None,) * 3), (dtype, None), (dtype, None)]
    options = (
        network,
        ("time_major", attribute(node, "time_major", True)),
        ("dropout", attribute(node, "dropout") if attribute(node, "is_training") else 0.0),
        ("has_host_space", node.op != "CudnnRNN"),
    )
    lengths = [(dtypes.int32, (None,))] if node.op == "CudnnRNNV3" else []
    return StandIn(_run, [*inputs, *lengths], options)


def _params_size(*sizes: Output, network: _Architecture, dtype: DType) -> list[Output]:
    g = sizes[0].graph
    return [g.cast(g.pack([network.size(*sizes)]), dtype)]


def _join(
    layers: Output, units: Output, inputs: Output, *parts: Output, network: _Architecture
) -> list[Output]:
    g = layers.graph
    joined = g.concat_v2([g.reshape(part, [-1]) for part in parts], 0)
    return [network.checked(joined, layers, units, inputs)]


def _split(
    layers: Output,
    units: Output,
    inputs: Output,
    params: Output,
    network: _Architecture,
    biases: int,
) -> list[Output]:
    g, gates = params.graph, network.gates
    shapes: list[list[Output | int]] = []
    for position in range(biases // (2 * gates)):
        columns = inputs if position < network.directions else network.layer_input(units)
        for width in (columns, network.projection or units):
            shapes += [[units, width]] * gates
        if network.projection:
            shapes.append([network.projection, units])
    shapes += [[units]] * biases
    packed = [g.pack(shape) for shape in shapes]
    sizes = g.pack([g.prod(shape, 0) for shape in packed])
    parts = g.split_v(network.checked(params, layers, units, inputs), sizes, 0, len(packed))
    return [g.reshape(part, shape) for part, shape in zip(parts, packed, strict=True)]


def _run(
    x: Output,
    h: Output,
    c: Output,
    params: Output,
    *lengths: Output,
    network: _Architecture,
    time_major: bool,
    dropout: float,
    has_host_space: bool,
) -> list[Output]:
    """The number of layers is known only from the state's shape, so they are a loop too."""
    g, directions, is_lstm = x.graph, network.directions, network.mode == "lstm"
    given = [h, c] if is_lstm else [h]
    states = given
    if not time_major:  # Only the states' shapes are swapped, not their elements.
        x = g.transpose(x, [1, 0, 2])
        states = [g.reshape(s, g.gather_v2(g.shape(s), [1, 0, 2], 0)) for s in given]
    layers, units, inputs = (
        g.shape(states[0])[0] // directions,
        g.shape(states[-1])[2],
        g.shape(x)[2],
    )
    params = network.checked(params, layers, units, inputs)
    biases = params[network.bias_start(layers, units, inputs) :]
    biases = g.reshape(biases, g.pack([layers * directions, 2, network.gates * units]))

    def layer(index: Output, start: Output, x: Output, finals: list[Output]) -> tuple[object, ...]:
        if dropout:
            draws = g.random_uniform(g.shape(x), x.dtype)
            kept = g.cast(g.greater_equal(draws, dropout), x.dtype) / (1 - dropout)
            x = g.select_v2(g.greater(index, 0), x * kept, x)
        outputs, size = [], network.matrices_size(g.shape(x)[2], units)
        for direction in range(directions):
            row = index * directions + direction
            weights = params[start : start + size], biases[row]
            first = [state[row] for state in states]
            output, last = _pass(network, x, first, weights, lengths, backward=bool(direction))
            finals = [
                g.concat_v2([final[:row], state[None], final[row + 1 :]], 0)
                for final, state in zip(finals, last, strict=True)
            ]
            outputs.append(output)
            start = start + size
        return index + 1, start, g.concat_v2(outputs, 2) if directions > 1 else outputs[0], finals

    *_, y, finals = g.while_loop(lambda i, *_: g.less(i, layers), layer, (0, 0, x, states))
    results = [y if time_major else g.transpose(y, [1, 0, 2])]
    results += [g.reshape(final, g.shape(s)) for final, s in zip(finals, given, strict=True)]
    if not is_lstm:
        results.append(g.constant(0, x.dtype))
    results.append(g.constant([], x.dtype))  # Space for cuDNN's own gradient.
    return [*results, g.constant([], dtypes.int8)] if has_host_space else results


def _pass(
    network: _Architecture,
    x: Output,
    state: list[Output],
    weights: tuple[Output, Output],
    lengths: tuple[Output, ...],
    *,
    backward: bool,
) -> tuple[Output, list[Output]]:
    """Run one direction of a layer, and return its outputs and its last state."""
    g, (matrices, biases) = x.graph, weights
    steps, batch, inputs = g.unpack(g.shape(x), 3)
    width, units = g.shape(state[0])[1], g.shape(state[-1])[1]
    rows = network.gates * units
    kernel, recurrent, projection = g.split_v(
        matrices, g.pack([rows * inputs, rows * width, network.projection * units]), 0, 3
    )
    # Transposed once here, since a product in each step would do it again.
    recurrent = g.transpose(g.reshape(recurrent, g.pack([rows, width])), [1, 0])
    projection = g.transpose(g.reshape(projection, g.pack([network.projection, units])), [1, 0])
    flat, kernel = g.reshape(x, g.pack([-1, inputs])), g.reshape(kernel, g.pack([rows, inputs]))
    driven = g.mat_mul(flat, kernel, transpose_b=True) + biases[0]
    driven, recurrent_bias = g.reshape(driven, g.pack([steps, batch, rows])), biases[1]

    def step(count: Output, state: list[Output], outputs: Output) -> tuple[object, ...]:
        time = steps - 1 - count if backward else count
        fed_back = g.mat_mul(state[0], recurrent) + recurrent_bias
        new = _cell(network.mode, g.gather_v2(driven, time, 0), fed_back, state)
        if network.projection:
            new[0] = g.mat_mul(new[0], projection)
        output = new[0]
        if lengths:
            is_within = g.less(time, lengths[0])[:, None]
            output = g.select_v2(is_within, output, g.zeros_like(output))
            new = [g.select_v2(is_within, *pair) for pair in zip(new, state, strict=True)]
        return count + 1, new, g.tensor_list_set_item(outputs, time, output)

    shape = g.pack([batch, width])
    start = 0, state, g.tensor_list_reserve(shape, steps, x.dtype)
    _, last, outputs = g.while_loop(lambda count, *_: g.less(count, steps), step, start)
    stacked = g.tensor_list_stack(outputs, shape, x.dtype)
    return g.reshape(stacked, g.pack([steps, batch, width])), last


def _cell(mode: str, driven: Output, fed_back: Output, state: list[Output]) -> list[Output]:
    g = driven.graph
    if mode == "lstm":
        keep_new, keep_old, candidate, show = g.split(1, driven + fed_back, 4)
        c = g.sigmoid(keep_old) * state[1] + g.sigmoid(keep_new) * g.tanh(candidate)
        return [g.sigmoid(show) * g.tanh(c), c]
    if mode == "gru":
        ours, theirs = g.split(1, driven, 3), g.split(1, fed_back, 3)
        reset, update = g.sigmoid(ours[0] + theirs[0]), g.sigmoid(ours[1] + theirs[1])
        candidate = g.tanh(ours[2] + reset * theirs[2])
        return [candidate + update * (state[0] - candidate)]
    return [(g.relu if mode == "rnn_relu" else g.tanh)(driven + fed_back)]
