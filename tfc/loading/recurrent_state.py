"""Finding the variables in which recurrent layers keep their state from one call to the next.

Files name and flag those in many ways, or not at all, so they are told by what the graph does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from tfc.capi import protos
from tfc.checkpoint import values
from tfc.graphdef import kinds, messages
from tfc.graphdef.attributes import function_names
from tfc.graphdef.editor import Body, Editor, Functions
from tfc.graphdef.editor.inlining import Inliner
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import edge_to, node_name
from tfc.graphdef.walk import closure
from tfc.runtime.session import Session

_RESET = "reset_states"  # The op that a Keras file's graph has for this.
_MOST_NESTING = 20
_STEPS = kinds.LOOPS | kinds.LAYERS | kinds.CALLERS | kinds.Kind(r"\w*(LSTM|GRU|RNN)\w*")


def recurrent_variables(graph_def: protos.Message, outputs: Iterable[str]) -> list[str]:
    """Name the variables that a recurrent step reads and replaces on the way to `outputs`."""
    editor = Editor(graph_def)
    body = editor.main
    variables = {name: node for name, node in body.nodes.items() if node.op in kinds.VARIABLES}
    if not variables:
        return []
    found = dict.fromkeys(name for name in body.needed([_RESET]) if name in variables)
    inliner = Inliner(editor.functions)
    for _ in range(_MOST_NESTING):
        inliner.inline(body)
        if not _open_writers(body, editor.functions):
            break
    read = body.needed(outputs, control=False)
    readers = messages.consumers(body.nodes, control=False)
    inputs = [name for name, node in body.nodes.items() if node.op in kinds.FEEDABLE]
    driven = closure(inputs, readers.__getitem__)
    for node in body.nodes.values():
        if node.op not in kinds.ASSIGNMENTS:
            continue
        name, value = (_origin(body, edge) for edge in data_inputs(node)[:2])
        if name in variables and name in read and value in driven and _has_rows(variables[name]):
            # A weight or a total is moved by a step. A state is made anew.
            is_moved = body.nodes[value].op in ("Add", "AddV2", "Sub") and any(
                _origin(body, edge) == name for edge in data_inputs(body.nodes[value])
            )
            if not is_moved and _is_stepped(body, name, value, readers, driven):
                found[name] = None
    return list(found)


def set_to_zero(session: Session, names: Iterable[str]) -> None:
    """Write zeros to those of these variables that the session's graph has."""
    graph = session.graph
    found = [values.accessor(session, graph.operation(name)) for name in names if name in graph]
    zeros = {
        x: [np.zeros([n or 0 for n in y.shape or ()], y.dtype.numpy) for y in x.parts]
        for x in found
    }
    values.write(session, zeros)


def _open_writers(body: Body, functions: Functions) -> bool:
    """Put calls in place of each branch or loop that assigns, as if all its code ran once.

    Returns whether there was one. The body then only shows what depends on what.
    """
    writers = [
        node
        for node in body.nodes.values()
        if (node.op in kinds.BRANCHES or node.op in kinds.WHILES)
        and any(inner.op in kinds.ASSIGNMENTS for inner in functions.called([node]))
    ]
    for node in writers:
        inputs, names = data_inputs(node)[1:], list(function_names(node))
        if node.op in kinds.WHILES:
            inputs, names = data_inputs(node), [messages.attribute(node, "body")]
        calls = [body.add_beside(node, "StatefulPartitionedCall", inputs, f=x) for x in names]
        moved = {}
        for index in range(len(messages.output_types(node))):
            first, *others = (edge_to(call, index) for call in calls)
            either = body.add_beside(node, "AddN", [first, *others]) if others else first
            moved[edge_to(node.name, index)] = either
        body.rewire(moved)
        body.become(node, "IdentityN", moved.values())
    return bool(writers)


def _origin(body: Body, edge: str) -> str:
    """Return the node that makes a tensor, looking through copies and reads."""
    while (node := body.source(edge)) is not None and (
        node.op in ("Identity", "ReadVariableOp") and node.input
    ):
        edge = node.input[0]
    return node_name(edge)


def _has_rows(variable: Node) -> bool:
    shape, dtype = (messages.attribute(variable, name) for name in ("shape", "dtype"))
    return bool(dtype.is_floating) and len(shape or ()) > 1 and None not in shape


def _is_stepped(
    body: Body, name: str, value: str, readers: dict[str, list[str]], driven: Collection[str]
) -> bool:
    """Whether the old value gets to the new one through a layer, a loop or a gate.

    A moving average only decays, and a codebook is only looked up in.
    """
    behind = body.needed([value], control=False)

    def onward(source: str) -> list[str]:
        return [
            x for x in readers[source] if x in behind and behind[x].op not in ("ArgMin", "ArgMax")
        ]

    path = closure([name], onward)

    def is_gate(node: Node) -> bool:
        others = (x for x in map(node_name, data_inputs(node)) if x not in path)
        return node.op == "Mul" and any(x in driven for x in others)

    nodes = (body.nodes[x] for x in path)
    return value in path and any(node.op in _STEPS or is_gate(node) for node in nodes)
