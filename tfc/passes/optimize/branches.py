"""Branches: dropping those never taken, and letting the rules see the weights inside others."""

from __future__ import annotations

from typing import NamedTuple

from tfc.graphdef import kinds
from tfc.graphdef.editor import Changes, Rule
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to, node_name, split_name
from tfc.handles import dtypes
from tfc.passes.optimize import evaluation
from tfc.passes.optimize.network import Network


class _Liveness(NamedTuple):
    """When a tensor is live: how deep in loops, and the side taken for each predicate."""

    depth: int = 0
    sides: frozenset[tuple[str, int]] = frozenset()


def free_constants(network: Network) -> None:
    """Take a constant out of its branch for each reader that another input keeps in there."""
    places: dict[str, _Liveness] = {}

    def place(edge: str) -> _Liveness:
        name, index = split_name(edge.removeprefix("^"))
        found, node = places.get(name, _Liveness()), network.nodes[name]
        if node.op != "Switch" or edge.startswith("^") or found.depth:
            return found
        predicate = node.input[1]
        while (source := network.nodes.get(predicate)) and source.op == "Identity":
            predicate = source.input[0]
        return found._replace(sides=found.sides | {(predicate, index)})

    def constant_behind(edge: str) -> str | None:
        """An op that waits for more than its branch has to stay in between."""
        while (node := network.nodes[node_name(edge)]).op in ("Switch", "Identity"):
            if any(map(has_effect, node.input)):
                return None
            edge = node.input[0]
        return edge if edge in network.arrays and not any(map(has_effect, node.input)) else None

    def has_effect(edge: str) -> bool:
        if not edge.startswith("^"):
            return False
        waited = network.nodes[edge[1:]]
        return (
            waited.op != "Identity"
            or len(waited.input) > 1
            or network.nodes[node_name(waited.input[0])].op != "Switch"
        )

    freed: dict[str, str] = {}
    for name, node in list(network.nodes.items()):
        inputs = [place(edge) for edge in node.input]
        depth = max((p.depth for p in inputs), default=0)
        depth += (node.op in kinds.ENTERS) - (node.op in kinds.EXITS)
        sides = frozenset[tuple[str, int]]().union(*(p.sides for p in inputs))
        if node.op in kinds.MERGES:
            data = (place(x).sides for x in data_inputs(node) if node_name(x) in places)
            sides = sides.intersection(*data)
        places[name] = _Liveness(depth, sides)
        if depth or not sides or node.op in kinds.FRAMING:
            continue
        constants = {edge: found for edge in data_inputs(node) if (found := constant_behind(edge))}
        others = [place(edge).sides for edge in node.input if edge not in constants]
        if constants and sides <= frozenset().union(*others):
            for source in set(constants.values()) - freed.keys():
                dtype = attribute(network.nodes[source], "dtype")
                freed[source] = network.constant(
                    network.nodes[source], network.arrays[source], dtype
                )
            moved = {edge: freed[source] for edge, source in constants.items()}
            network.set_inputs(node, [moved.get(edge, edge) for edge in data_inputs(node)])
    network.prune()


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


CONSTANT_IFS = Rule(kinds.IFS, _choose_branch)
