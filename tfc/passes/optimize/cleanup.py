"""Removing what does nothing: copies, branches that are never taken, and repeated work."""

from __future__ import annotations

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Changes, Rule
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to, node_name
from tfc.handles import dtypes
from tfc.passes.optimize import evaluation
from tfc.passes.optimize.network import Network

_DROPPED = "Dropped {nodes} that changed nothing."
_NEUTRAL = {"Mul": 1, "RealDiv": 1, "Add": 0, "AddV2": 0, "Sub": 0}


def _drop_copy(network: Network, node: Node) -> str | None:
    if messages.control_inputs(node) or network.is_wanted(node.name):
        return None
    if node.op == "Cast" and attribute(node, "SrcT") != attribute(node, "DstT"):
        return None
    moved = {edge_to(node.name, index): edge for index, edge in enumerate(node.input)}
    read = evaluation.outputs_read(network, node)
    if not read or any(_gives_reference(network, edge) for edge in node.input):
        return None
    network.rewire(moved)
    network.remove_unread([node.name])
    return _DROPPED


def _gives_reference(network: Network, edge: str) -> bool:
    source = network.source(edge)
    return source is None or source.op in kinds.GIVES_REF


def _drop_neutral(network: Network, node: Node) -> str | None:
    """x * 1 and x + 0."""
    inputs = data_inputs(node)
    for x, other in [inputs] if node.op in ("Sub", "RealDiv") else [inputs, inputs[::-1]]:
        value = network.value(other)
        if value is not None and value.ndim == 0 and value == _NEUTRAL[node.op]:
            return _bypass(network, node, x)
    return None


def _bypass(network: Network, node: Node, edge: str) -> str | None:
    if _gives_reference(network, edge) or not evaluation.outputs_read(network, node):
        return None
    network.replace(node, edge)
    return _DROPPED


def _drop_transpose(network: Network, node: Node) -> str | None:
    order = network.value(node.input[1])
    if order is None or order.tolist() != list(range(len(network.shape(node.input[0]) or ()))):
        return None
    return _bypass(network, node, node.input[0]) if order.size else None


def drop_untaken_branches(network: Network, changes: Changes) -> bool:
    """Remove each Switch on a constant with the side that never runs. Return whether one was."""
    if any(node.op in kinds.BACK_EDGES for node in network.nodes.values()):
        return False  # In a loop, dead tensors still have a part to play.
    switches = {
        name: int(predicate)
        for name, node in network.nodes.items()
        if node.op == "Switch" and (predicate := network.value(node.input[1])) is not None
    }
    dead = {edge_to(name, 1 - taken) for name, taken in switches.items()}
    gone: set[str] = set()

    def is_dead(edge: str) -> bool:
        return edge in dead or node_name(edge) in gone

    for name, node in network.nodes.items() if switches else ():
        is_merge = node.op in kinds.MERGES
        if all(map(is_dead, data_inputs(node))) if is_merge else any(map(is_dead, node.input)):
            gone.add(name)
    merges = [
        node
        for name, node in network.nodes.items()
        if name not in gone and any(map(is_dead, node.input))
    ]
    simple = all(
        node.op == "Merge"
        and sum(not is_dead(edge) for edge in data_inputs(node)) == 1
        and evaluation.outputs_read(network, node) in ([], [node.name])
        for node in merges
    )
    if not switches or not simple or any(map(network.is_wanted, gone)):
        return False
    for node in merges:
        live = [edge for edge in node.input if not is_dead(edge)]
        del node.input[:]
        network.become(node, "Identity", live, T=node.attr["T"])
    for name, taken in switches.items():
        node = network.nodes[name]
        network.rewire({edge_to(name, taken): name})
        network.become(node, "Identity", node.input[:1], T=node.attr["T"])
        changes.note("Dropped the branches that {nodes:constant Switch op} never took.", name)
    network.prune()
    network.forget_facts()
    return True


def _choose_branch(network: Network, node: Node) -> str | None:
    """An If on a constant is a call, which the next round inlines."""
    predicate = network.value(node.input[0])
    if predicate is None or predicate.shape or attribute(node, "Tcond") is not dtypes.bool_:
        return None
    kept = {key: node.attr[key] for key in ("Tin", "Tout")}
    function = node.attr["then_branch" if predicate else "else_branch"]
    network.become(node, "StatefulPartitionedCall", data_inputs(node)[1:], f=function, **kept)
    return "Dropped the branches that {nodes:constant If op} never took."


def merge_repeats(network: Network, changes: Changes) -> None:
    """Keep one of the nodes that compute the same from the same inputs."""
    seen: dict[object, str] = {}
    for name, node in list(network.nodes.items()):
        array = network.arrays.get(name)
        if array is not None and array.size <= 8 and not array.dtype.hasobject:
            contents: object = array.shape, array.tobytes()
        elif node.op in kinds.FOLDABLE:
            contents = None
        else:
            continue
        attrs = tuple((k, node.attr[k].SerializeToString()) for k in sorted(node.attr))
        first = seen.setdefault((node.op, node.device, tuple(node.input), attrs, contents), name)
        if first != name and not network.is_wanted(name):
            edges = evaluation.outputs_read(network, node)
            network.rewire({edge: edge.replace(name, first, 1) for edge in edges})
            if array is None:
                changes.note("Merged {nodes} that repeated another.", name)
    network.prune()


RULES = [
    Rule(kinds.COPIES | kinds.Kind("Cast PlaceholderWithDefault"), _drop_copy),
    Rule(_NEUTRAL, _drop_neutral),
    Rule(kinds.IFS, _choose_branch),
]
TRANSPOSES = Rule({"Transpose"}, _drop_transpose)
