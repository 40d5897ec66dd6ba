"""Finding the seeds that a call moves on and never uses, as Keras 3's recurrent dropout does.

Any other variable that is written stays state, even if no output reads it: its owner may.
"""

from __future__ import annotations

from collections.abc import Iterable

from tfc.capi import protos
from tfc.checkpoint.state import identity
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Body, Functions
from tfc.graphdef.editor.outline import outline
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure

Seeds = frozenset[tuple[bytes, bytes]]  # Each variable's `identity`.
_WRITE = "AssignVariableOp"


def idle_seeds(graph_def: protos.Message, outputs: Iterable[str]) -> Seeds:
    """Return the seeds that follow from themselves alone, and reach nothing but themselves.

    `outputs` are those of all the signatures that share the variables.
    """
    if not any(map(_is_seed, graph_def.node)):
        return frozenset()
    body, inliner = outline(graph_def, outputs)
    readers = messages.consumers(body.nodes, control=False)
    seeds = [node for node in body.nodes.values() if _is_seed(node)]
    called = inliner.functions.called(body.nodes.values())
    used = {identity(node) for node in called if node.op in kinds.VARIABLES}
    used.update(identity(x) for x in seeds if not _is_idle(body, inliner.functions, readers, x))
    return frozenset(map(identity, seeds)) - used


def drop_updates(body: Body, seeds: Seeds) -> None:
    """Leave the writes to these seeds out of a body whose calls are inlined."""
    for node in body.nodes.values() if seeds else ():
        target = body.source(node.input[0]) if node.op == _WRITE and node.input else None
        if target is not None and _is_seed(target) and identity(target) in seeds:
            body.become(node, "NoOp")


def _is_seed(node: Node) -> bool:
    """Stateless random ops take a pair of integers."""
    if node.op != "VarHandleOp" or "dtype" not in node.attr:
        return False
    return attribute(node, "shape") == (2,) and bool(attribute(node, "dtype").is_integer)


def _is_idle(body: Body, functions: Functions, readers: dict[str, list[str]], seed: Node) -> bool:
    def is_own(node: Node) -> bool:
        if node.op in (_WRITE, "ReadVariableOp"):
            return list(map(node_name, data_inputs(node)[:1])) == [seed.name]
        steers = node.op in kinds.CALLERS or node.op in kinds.FRAMING or node.op in kinds.FEEDABLE
        return node.name == seed.name or not (steers or functions.is_stateful(node))

    reached = closure([seed.name], readers.__getitem__)
    involved = body.needed(reached, control=False)
    return reached.isdisjoint(body.results) and all(map(is_own, involved.values()))
