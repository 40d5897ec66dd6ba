"""Finding the inputs that switch dropout or batch norm to training, by default or when fed.

The graph is followed once with every default, and once more for each other value of a flag. A flag
is at fault if some other value leaves fewer training ops in the way of the results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.formats.records import Source
from tfc.graphdef import kinds, messages, registry, tensors
from tfc.graphdef.editor import Body, Inliner
from tfc.graphdef.editor.outline import outline
from tfc.graphdef.messages import Node, attribute, control_inputs, data_inputs
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes
from tfc.passes.optimize import evaluation

_UNIFORM = kinds.Kind(r"(Stateless)?RandomUniform(V2)?")
_SELECTS = kinds.Kind("Select SelectV2")
_SAME_VALUE = kinds.PASS_THROUGH | kinds.RESHAPES | kinds.ENTERS | kinds.EXITS
_ENDS_OF_NOISE = np.array([1e-9, 1 - 1e-9])
_MOST_NESTING, _MOST_AXES = 20, 8
_EMPTY_MASK = frozenset({""})  # No training op, but most masks say what to keep.
_STEPS: dict[str, Callable[..., Any]] = {
    "Floor": np.floor,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "LogicalNot": np.logical_not,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}


class _Known(NamedTuple):
    """What is known of a tensor. One in a branch that is not taken has None in its place."""

    value: Any = None  # A scalar's, or the two ends of uniform noise.
    is_noise: bool = False
    training: frozenset[str] = frozenset()  # The training ops that it depends on.
    is_mask: bool = False  # Dropout's, with all of the noise on one side.


_UNKNOWN = _Known()


def require(source: Source, roots: Sequence[str]) -> None:
    """Take the default from each input that would have `roots` computed as in training."""
    nodes = messages.index(source.graph_def)

    def default_of(node: Node) -> float | None:
        behind = closure([node.name], lambda name: _passed_on(nodes, name))
        return _scalar_of(nodes.get(list(behind)[-1]))

    optional = (node for node in nodes.values() if node.op == "PlaceholderWithDefault")
    defaults = {node.name: x for node in optional if (x := default_of(node)) is not None}
    for name, value in _at_fault(source, defaults, roots).items() if defaults else ():
        node = nodes[name]
        node.op = "Placeholder"
        del node.input[:]
        is_bool = attribute(node, "dtype") is dtypes.bool_
        node.attr[kinds.FOR_INFERENCE].s = str(bool(value) if is_bool else value).encode()
        source.mark_edited()


def inference_values(
    graph_def: protos.Message, names: Iterable[str], roots: Sequence[str]
) -> dict[str, bool]:
    """Return the value for inference of each of these bool nodes that switches training on."""
    body, inliner = outline(graph_def, roots)
    found = {}
    for name in filter(body.nodes.__contains__, names):
        off, on = (_training(body, inliner, {name: value}) - _EMPTY_MASK for value in (0, 1))
        if off < on or on < off:
            found[name] = on < off
    return found


def _training(body: Body, inliner: Inliner, values: Mapping[str, float]) -> frozenset[str]:
    """Return the training ops in the way of the results, if these nodes have these values."""
    given = {name: _Known(np.float64(x)) for name, x in values.items()}
    return _joined(_follow(body, given, inliner, ()))


def _passed_on(nodes: messages.Nodes, name: str) -> list[str]:
    passes = name in nodes and (nodes[name].op in kinds.PASS_THROUGH or nodes[name].op == "Cast")
    return list(map(node_name, nodes[name].input[:1])) if passes else []


def _at_fault(
    source: Source, defaults: Mapping[str, float], roots: Sequence[str]
) -> dict[str, int]:
    """Return each of the inputs with these `defaults` that trains, and its value for inference."""
    body, inliner = outline(source.graph_def, roots)
    usual, found = _training(body, inliner, defaults) - _EMPTY_MASK, {}
    for name in (name for name in defaults if usual and name in body.nodes):
        tried = ((_training(body, inliner, {**defaults, name: other}), other) for other in (0, 1))
        if better := [(len(left), other) for left, other in tried if left - _EMPTY_MASK < usual]:
            found[name] = min(better)[1]
    return found


def _joined(states: Sequence[_Known | None]) -> frozenset[str]:
    sets = [state.training for state in states if state is not None and state.training]
    return sets[0] if len(sets) == 1 else frozenset().union(*sets)


def _follow(
    body: Body, given: Mapping[str, _Known | None], inliner: Inliner, path: tuple[str, ...]
) -> list[_Known | None]:
    """Return what is known of a body's results. `path` names the callers."""
    found: dict[str, list[_Known | None]] = {}

    def known(edge: str) -> _Known | None:
        name, index = split_name(edge.removeprefix("^"))
        outputs: list[_Known | None] = found.get(name, [_UNKNOWN])
        return outputs[min(index, len(outputs) - 1)]  # The last stands for the rest.

    # What a loop hands back reaches its exit on the next round, once for each level of nesting.
    rounds = 1 + min(sum(node.op == "LoopCond" for node in body.nodes.values()), 2)
    for name, node in [*body.nodes.items()] * rounds:
        inputs = list(map(known, data_inputs(node)))
        live = [state for state in inputs if state is not None]
        if name in given:
            found[name] = [given[name]]
        elif node.op in kinds.MERGES:
            found[name] = [_Known(training=_joined(live))] if live[1:] else [*live] or [None]
        elif len(live) < len(inputs) or None in map(known, control_inputs(node)):
            found[name] = [None]
        elif node.op in kinds.IFS or node.op in kinds.WHILES:
            found[name] = _of_functions(node, live, inliner, (*path, name))
        else:
            found[name] = _of_op(body, node, live, "/".join((*path, name)))
    return list(map(known, body.results))


def _of_functions(
    node: Node, inputs: list[_Known], inliner: Inliner, path: tuple[str, ...]
) -> list[_Known | None]:
    def results(key: str, arguments: list[_Known]) -> list[_Known | None]:
        name = attribute(node, key)
        if len(path) > _MOST_NESTING or not inliner.has(name):
            return [_Known(training=_joined(inputs))]
        body = inliner.body(name)
        given = dict(zip(body.arguments, arguments, strict=False))
        return _follow(body, given, inliner, (*path, key)) or [_UNKNOWN]

    if node.op in kinds.WHILES:
        return [_Known(training=_joined([*inputs, *results("body", inputs)]))]
    if inputs and (choice := _truth(inputs[0])) is not None:
        return results("then_branch" if choice else "else_branch", inputs[1:])
    both = [*results("then_branch", inputs[1:]), *results("else_branch", inputs[1:])]
    return [_Known(training=_joined(both))]


def _truth(state: _Known) -> bool | None:
    return None if state.value is None or state.is_noise else bool(state.value)


def _of_op(body: Body, node: Node, inputs: list[_Known], label: str) -> list[_Known | None]:
    op, training = node.op, _joined(inputs)
    if op in kinds.CONSTANTS:
        value = _scalar_of(node)
        return [_UNKNOWN if value is None else _Known(np.float64(value))]
    if op in _UNIFORM:
        return [_Known(_ENDS_OF_NOISE, is_noise=True)]
    if not inputs or op in kinds.IGNORES_VALUES:
        return [_UNKNOWN]
    if op == "IdentityN":
        return [*inputs]
    if op in _SAME_VALUE or op == "Cast":
        return [inputs[0]]
    if op in kinds.SWITCHES:
        choice = _truth(inputs[-1])
        return [inputs[0] if choice in (None, side) else None for side in (False, True)]
    if op in _SELECTS and len(inputs) == 3 and (choice := _truth(inputs[0])) is not None:
        # To drop everything does not make inference of what came before.
        return [_Known(training=training) if inputs[0].is_mask else inputs[1 if choice else 2]]
    if op in ("LogicalAnd", "LogicalOr") and (decided := op == "LogicalOr") in map(_truth, inputs):
        return [_Known(np.float64(decided))]
    if _takes_batch_statistics(body, node):
        return [_Known(training=training | {label})]
    if op not in _STEPS and op not in evaluation.ELEMENTWISE:
        return [_Known(training=training)]
    value, is_noise = _computed(node, inputs), any(state.is_noise for state in inputs)
    if not is_noise or op not in _STEPS:
        is_mask = any(state.is_mask for state in inputs)
        return [_Known(value, is_noise and not training, training, is_mask)]
    # Noise that is cut at a threshold is dropout's mask, unless all of it falls on one side.
    if value is not None and value[0] == value[1]:
        training = training if value[0] else training | _EMPTY_MASK
        return [_Known(value[0], training=training, is_mask=True)]
    return [_Known(training=training | {label})]


def _computed(node: Node, inputs: list[_Known]) -> Any:
    values = [state.value for state in inputs]
    record = registry.find(node.op)
    if record is None or len(values) != len(record.inputs) or any(x is None for x in values):
        return None
    if node.op in _STEPS:
        return np.asarray(_STEPS[node.op](*values), np.float64)
    return evaluation.with_numpy(node, values)


def _takes_batch_statistics(body: Body, node: Node) -> bool:
    """Whether a node is a batch norm in training, or the start of a variance over the batch."""
    if node.op in kinds.BATCH_NORMS:
        return bool(attribute(node, "is_training"))
    if node.op not in ("Sub", "SquaredDifference"):
        return False
    for mean in map(body.source, data_inputs(node)):
        if mean is not None and mean.op in kinds.PASS_THROUGH and mean.input:
            mean = body.source(mean.input[0])
        if mean is not None and mean.op == "Mean" and len(mean.input) > 1:
            axes = body.source(mean.input[1])
            if 0 in _numbers_of(axes):
                return True
    return False


def _scalar_of(node: Node | None) -> float | None:
    numbers = _numbers_of(node)
    return numbers[0] if len(numbers) == 1 else None


def _numbers_of(node: Node | None) -> list[float]:
    """Return the values of a Const that holds a few real numbers or bools; else none."""
    if node is None or node.op not in kinds.CONSTANTS or "value" not in node.attr:
        return []
    tensor = node.attr["value"].tensor
    dtype = dtypes.from_code(tensor.dtype)
    is_real = dtype.is_floating or dtype.is_integer or dtype is dtypes.bool_
    if not is_real or tensors.size_of(tensor) > _MOST_AXES:
        return []
    try:
        return list(map(float, tensors.to_array(tensor).flat))
    except InvalidArgumentError:  # Screening reports a damaged constant, if it is needed.
        return []
