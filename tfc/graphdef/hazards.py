"""Nodes that libtensorflow accepts, and then ends the process on. Damaged files hold them."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from tfc.capi import protos
from tfc.graphdef import limits
from tfc.graphdef.messages import Node, Nodes, data_inputs
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes, shapes

_NOT_ONE_VALUE = "has a condition that is not one value"
_ELEMENTWISE = re.compile(
    r"(Less|Greater)(Equal)?|(Not)?Equal|Logical(And|Or|Not)|Add(V2)?|Sub"
    r"|Identity|Enter|Merge|Switch|NextIteration"
)


class Scope:
    """The nodes of the graph or of one function, and the functions that they may call."""

    def __init__(self, nodes: Iterable[Node], functions: Mapping[str, protos.Message]) -> None:
        self._members, self.functions = nodes, functions

    @cached_property
    def nodes(self) -> Nodes:
        """The nodes by name."""
        return {node.name: node for node in self._members}

    def constant(self, node: Node, position: int) -> protos.Message:
        """Return the TensorProto of an input that is a constant, or None."""
        inputs = data_inputs(node)
        return self.value(inputs[position]) if position < len(inputs) else None

    def value(self, reference: str) -> protos.Message:
        """Return the TensorProto of a constant, or None for any other node."""
        node = self.nodes.get(node_name(reference))
        if node is None or node.op != "Const" or "value" not in node.attr:
            return None
        return node.attr["value"].tensor

    def back_edges(self, name: str) -> int:
        """Count the inputs of a node that come from a loop's previous round."""
        inputs = data_inputs(self.nodes[name]) if name in self.nodes else []
        sources = (self.nodes.get(node_name(reference)) for reference in inputs)
        return sum(s is not None and s.op.endswith("NextIteration") for s in sources)

    def operands(self, references: Iterable[str]) -> set[str]:
        """Name what is broadcast together into these tensors."""

        def behind(name: str) -> Iterable[str]:
            node = self.nodes.get(name)
            passes = node is not None and _ELEMENTWISE.fullmatch(node.op)
            return map(node_name, data_inputs(node)) if passes else ()

        return set(closure(map(node_name, references), behind))

    def any_non_scalar(self, names: Iterable[str]) -> bool:
        """Whether one of these nodes is a constant without exactly one element."""
        tensors = (tensor for tensor in map(self.value, names) if tensor is not None)
        return any(math.prod(dim.size for dim in t.tensor_shape.dim) != 1 for t in tensors)


def _integer(tensor: protos.Message) -> int | None:
    """Return the first element of a constant of int32 or int64."""
    if tensor is None or tensor.dtype not in (dtypes.int32.code, dtypes.int64.code):
        return None
    layout = "<i" if tensor.dtype == dtypes.int32.code else "<q"
    if len(content := tensor.tensor_content) >= struct.calcsize(layout):
        return int(struct.unpack_from(layout, content)[0])
    return int(next(iter(tensor.int_val or tensor.int64_val), 0))


def _iterations(node: Node, scope: Scope) -> str | None:
    count = node.attr["parallel_iterations"].i if "parallel_iterations" in node.attr else 1
    return None if 0 < count <= limits.ARRAY_LENGTH else f"runs {count} iterations in parallel"


def _condition(node: Node, scope: Scope) -> str | None:
    names = scope.operands(data_inputs(node))
    for name in names & scope.nodes.keys():
        for source, position in map(split_name, data_inputs(scope.nodes[name])):
            if position and scope.back_edges(source):
                return "tests the position that a Merge reports, in place of its value"
    return _NOT_ONE_VALUE if scope.any_non_scalar(names) else None


def _next_iteration(node: Node, scope: Scope) -> str | None:
    """Unless a Switch holds a value back, it circles for good, deaf to timeouts and closing."""
    seen, pending = {node.name}, [node]
    while pending:
        for name in set(map(node_name, pending.pop().input)) - seen:
            seen.add(name)
            source = scope.nodes.get(name)
            if source is None or source.op in ("Switch", "RefSwitch"):
                return None
            if source.op not in ("Enter", "RefEnter") and not scope.back_edges(name):
                pending.append(source)
    return "goes on whatever the loop's condition says"


def _functional_loop(node: Node, scope: Scope) -> str | None:
    cond, body = (
        scope.functions.get(node.attr[key].func.name) if key in node.attr else None
        for key in ("cond", "body")
    )
    if cond is None or body is None:
        return _iterations(node, scope)
    in_cond, in_body = Scope(cond.node_def, scope.functions), Scope(body.node_def, scope.functions)
    tested = in_cond.operands(cond.ret.values())
    state = [
        (start, body.ret.get(result.name, ""))
        for argument, start, result in zip(
            cond.signature.input_arg, data_inputs(node), body.signature.output_arg, strict=False
        )
        if argument.name in tested
    ]
    if (
        in_cond.any_non_scalar(tested)
        or scope.any_non_scalar(scope.operands(start for start, _ in state))
        or in_body.any_non_scalar(in_body.operands(step for _, step in state))
    ):
        return _NOT_ONE_VALUE
    return _iterations(node, scope)


def _merge(node: Node, scope: Scope) -> str | None:
    back = scope.back_edges(node.name)
    wrong = back and len(data_inputs(node)) - back > 1
    return "starts a loop from several values" if wrong else None


def _gather(node: Node, scope: Scope) -> str | None:
    count = node.attr["batch_dims"].i if "batch_dims" in node.attr else 0
    if not count:
        return None
    indices, axis = scope.constant(node, 1), _integer(scope.constant(node, 2))
    rank = shapes.MAX_RANK if indices is None else len(indices.tensor_shape.dim)
    if abs(count) > rank or (axis is not None and 0 <= axis < count):
        return f"has {count} batch dimensions, more than its inputs allow"
    return None


def _split(node: Node, scope: Scope) -> str | None:
    sizes = scope.constant(node, 1)
    wrong = sizes is not None and len(sizes.tensor_shape.dim) != 1
    return "has sizes that are not a vector" if wrong else None


def _array(node: Node, scope: Scope) -> str | None:
    length = _integer(scope.constant(node, node.op == "TensorListReserve")) or 0
    return f"reserves {length} tensors" if length > limits.ARRAY_LENGTH else None


# Each says what is wrong with a node, if anything is.
CHECKS: dict[str, Callable[[Node, Scope], str | None]] = {
    **dict.fromkeys(("Enter", "RefEnter"), _iterations),
    **dict.fromkeys(("While", "StatelessWhile"), _functional_loop),
    **dict.fromkeys(("Merge", "RefMerge"), _merge),
    **dict.fromkeys(("TensorArrayV2", "TensorArrayV3", "TensorListReserve"), _array),
    **dict.fromkeys(("NextIteration", "RefNextIteration"), _next_iteration),
    "LoopCond": _condition,
    "GatherV2": _gather,
    "SplitV": _split,
}
