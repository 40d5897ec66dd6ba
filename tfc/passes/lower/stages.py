"""Cutting a network into a few stages, each for one engine."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef import kinds, messages
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure
from tfc.lite.flatbuffer import Flatbuffer
from tfc.lite.shapes import OPERATIONS
from tfc.native.calls import Calls, Layer
from tfc.passes.lower import assembly, formulas, kernels, quantizing, recurrent, rounding
from tfc.passes.lower.support import Support
from tfc.passes.lower.table import KERNEL, LITERT, TENSORFLOW
from tfc.passes.optimize import sizes
from tfc.passes.optimize.network import Network
from tfc.passes.optimize.sizes import Dim

# In multiply-adds: what libtensorflow spends on starting an op, and a convolution or pool.
_OP_COST, _WINDOW_COST = 2**16, 2**19
_SAVED_PART = 4  # LiteRT saves about one in so many multiply-adds.
_CUT_COST, _CROSSING_COST = 2**18, 8  # The second is for each element that passes a cut.
# Between two stages of libtensorflow's, it starts once more, and each engine's threads are still
# spinning when the other's begin. So they are from call to call, if it has more convolutions.
_RESTART_COST, _CONTESTED_WORK = 2**21, 2**26
_LEAST_LRN = 2**12  # Elements. libtensorflow is done with fewer before our kernel has started.
_USUAL_SIZE = 64  # Of an unknown axis other than the first.


class Cut(NamedTuple):
    """An op that LiteRT does not take."""

    node: str
    op: str
    reason: str


class Stage(NamedTuple):
    """Part of a network. It reads and gives tensors by their edges."""

    engine: str
    inputs: list[str]
    outputs: list[str]
    targets: list[str]  # Nodes that give nothing and must run, such as assertions.
    nodes: list[Node]  # In running order, without constants.
    cause: Cut | None  # What kept it from LiteRT.
    flatbuffer: Flatbuffer | None = None  # For LiteRT.
    calls: Calls | None = None  # For our own kernels.
    fed: list[str] | None = None  # For libtensorflow: the placeholder of each input.


def lower(network: Network, shell: protos.Message, *, quantize: str | None = None) -> list[Stage]:
    """Return stages that compute `network.results` from `network.arguments`, in running order.

    The network becomes what all the stages for libtensorflow need, to run in one session: a tensor
    from another engine is a placeholder there, and their ends are added to its results. `shell`
    has the versions and functions.
    """
    quantizing.check(quantize)
    fusion = recurrent.Fusion(network, shell)
    cutting = Cutting(Support(network, shell))
    cutting.settle()
    if any(engine != KERNEL and fusion.layers.keys() & names for engine, names in cutting.parts):
        fusion.undo()  # One has to share a run with ops of libtensorflow's, which cannot run it.
        cutting = Cutting(Support(network, shell))
        cutting.settle()
    stages = [cutting.stage(index, quantize, fusion.layers) for index in range(len(cutting.parts))]
    cutting.support.taken.clear()  # They refer back to it, and would keep the weights in memory.
    return _leave_rest(cutting.support, stages)


class Cutting:
    """`parts` are the stages so far: each an engine, and the names of its nodes."""

    def __init__(self, support: Support) -> None:
        self.support, self._network = support, support.network
        self._engines = {name: taken.engine for name, taken in support.taken.items()}
        self._order = {name: index for index, name in enumerate(support.nodes)}
        # What only waits for a check or an effect may be read as a size, and so be passed over.
        behind = self._network.needed(self._network.results)
        self._effects = [
            name
            for name, node in behind.items()
            if name not in support.types  # It has no output.
            and any(node.op in kind for kind in (kinds.CHECKS, kinds.CHANGES_STATE, kinds.CALLERS))
            and f"^{name}" not in support.framed
        ]
        self._estimates: dict[Dim, int] = {}
        self.parts: list[tuple[str, list[str]]] = []
        self._schedule()

    def settle(self) -> None:
        """Give back to libtensorflow each part that would not gain, if it has to run anyway."""
        if rounded := rounding.rounded_resizes(self.support.nodes):
            self.support.reasons |= dict.fromkeys(rounded, "its result is rounded")
            self._give_back(rounded)
            self._schedule()
        if all(engine != LITERT for engine, _ in self.parts):
            self._give_back_small_lrns()
        while any(engine == TENSORFLOW for engine, _ in self.parts):
            left = sum(self._convolutions(x) for engine, x in self.parts if engine == TENSORFLOW)
            small = [
                x
                for i, (engine, x) in enumerate(self.parts)
                if engine == LITERT and not self._gains(i, left)
            ]
            if not small:
                break
            self._give_back(name for names in small for name in names)
            self._schedule()

    def stage(self, index: int, quantize: str | None, layers: Mapping[str, Layer]) -> Stage:
        (engine, names), support = self.parts[index], self.support
        nodes, outputs = [support.nodes[name] for name in names], self._outputs(index)
        if engine == LITERT:
            fragments = [support.taken[name].fragment for name in names]
            listing = assembly.listing_of(fragments, list(map(support.tensor, outputs)), quantize)
            fed = {x.edge: x for x in assembly.fed_values(listing)}
            conditions = [one for fragment in fragments for one in fragment.conditions]
            built = assembly.Assembly(support, listing, fed, conditions, for_calls=True)
            return Stage(engine, built.edges, outputs, [], nodes, None, built.flatbuffer(outputs))
        read = dict.fromkeys(edge for node in nodes for edge in data_inputs(node))
        inputs = [
            x
            for x in read
            if self._where.get(node_name(x), index) < index or x in self._network.arguments
        ]
        if engine == KERNEL:
            calls = kernels.calls_of(support, layers, nodes, inputs, outputs)
            return Stage(engine, inputs, outputs, [], nodes, None, None, calls)
        waited = {node_name(edge) for node in nodes for edge in node.input}
        ends = set(map(node_name, outputs))
        targets = [name for name in names if name not in waited and name not in ends]
        causes = self.cuts(names) or [Cut(nodes[0].name, nodes[0].op, "LiteRT does not take it")]
        return Stage(engine, inputs, outputs, targets, nodes, causes[0])

    def cuts(self, names: Iterable[str]) -> list[Cut]:
        """Return those of the nodes that no engine takes."""
        nodes, reasons = self.support.nodes, self.support.reasons
        return [Cut(name, nodes[name].op, reasons[name]) for name in names if name in reasons]

    def _give_back(self, names: Iterable[str]) -> None:
        for name in names:
            self._engines.pop(name, None)

    def _give_back_small_lrns(self) -> None:
        """Only if that leaves libtensorflow all, so that it makes no new cut."""
        support = self.support
        names = [name for engine, part in self.parts if engine == KERNEL for name in part]
        shapes = {name: support.known_shape(name) for name in names}
        if names and all(
            support.nodes[name].op in ("LRN", "Identity")
            and shape is not None
            and math.prod(_LEAST_LRN if n is None else n for n in shape) < _LEAST_LRN
            for name, shape in shapes.items()
        ):
            support.reasons |= dict.fromkeys(names, "it is too small to gain")
            self._give_back(names)
            self._schedule()

    def _needs(self, name: str) -> list[str]:
        support = self.support
        sources = (
            support.taken[name].needs
            if name in self._engines
            else map(node_name, support.nodes[name].input)
        )
        return [source for source in sources if not support.is_free(source)]

    def _schedule(self) -> None:
        roots = (
            x
            for x in map(node_name, (*self._network.results, *self._effects))
            if not self.support.is_free(x)
        )
        live = sorted(closure(roots, self._needs), key=self._order.__getitem__)
        needs = {name: self._needs(name) for name in live}
        readers: dict[str, list[str]] = {name: [] for name in live}
        for name, sources in needs.items():
            for source in sources:
                readers[source].append(name)
        groups = self._groups(live, needs, readers)
        if between := [name for name in groups if name in self._engines]:
            self._give_back(between)
            return self._schedule()
        tries = (self._in_turns(live, needs, groups, first) for first in (TENSORFLOW, LITERT))
        self.parts = min(tries, key=len)
        self._where = {name: i for i, (_, names) in enumerate(self.parts) for name in names}
        return None

    def _groups(
        self, live: list[str], needs: dict[str, list[str]], readers: dict[str, list[str]]
    ) -> dict[str, str]:
        """Name a leader for nodes that share a run, as what ties them cannot be fetched."""
        support = self.support
        ties: dict[str, list[str]] = {}
        for name in live:
            for edge in () if name in self._engines else support.nodes[name].input:
                dtype, source = support.types.get(edge), node_name(edge)
                is_fetchable = edge[0] == "^" or (dtype is not None and not dtype.is_opaque)
                is_tied = (
                    edge in support.framed
                    or not is_fetchable
                    or support.nodes[source].op in kinds.GIVES_REF
                )
                if is_tied and source in needs:
                    ties.setdefault(name, []).append(source)
                    ties.setdefault(source, []).append(name)

        def around(steps: dict[str, list[str]], start: str) -> set[str]:
            return set(closure([start], lambda name: [*steps[name], *ties.get(name, ())]))

        leaders: dict[str, str] = {}
        for name in ties:
            if name not in leaders:  # What both follows and precedes a group is part of it.
                leaders |= dict.fromkeys(around(needs, name) & around(readers, name), name)
        return leaders

    def _in_turns(
        self, live: list[str], needs: dict[str, list[str]], groups: dict[str, str], engine: str
    ) -> list[tuple[str, list[str]]]:
        """Let each engine in turn take all that is ready, and all that becomes so."""
        members: dict[str, list[str]] = {}
        for name in live:
            members.setdefault(groups.get(name, name), []).append(name)
        awaited = {
            leader: {groups.get(x, x) for name in names for x in needs[name]} - {leader}
            for leader, names in members.items()
        }
        followers: dict[str, list[str]] = {leader: [] for leader in members}
        ready: dict[str, list[str]] = {engine: [], TENSORFLOW: [], LITERT: []}
        for leader, sources in awaited.items():
            for source in sources:
                followers[source].append(leader)
            if not sources:
                ready.setdefault(self._engines.get(leader, TENSORFLOW), []).append(leader)
        parts = []
        while engine := next((x for x, waiting in ready.items() if waiting), ""):
            names = []
            while ready[engine]:
                names += members[done := ready[engine].pop()]
                for leader in followers[done]:
                    awaited[leader].remove(done)
                    if not awaited[leader]:
                        ready.setdefault(self._engines.get(leader, TENSORFLOW), []).append(leader)
            parts.append((engine, sorted(names, key=self._order.__getitem__)))
        return parts

    def _outputs(self, index: int) -> list[str]:
        """Return the edges of a part that later ones read or measure, or that are results."""
        support, read = self.support, list(self._network.results)
        for engine, names in self.parts[index + 1 :]:
            for name in names:
                read += (
                    support.taken[name].edges
                    if engine == LITERT
                    else data_inputs(support.nodes[name])
                )
        return [
            edge
            for edge in dict.fromkeys(read)
            if edge[0] != "^" and self._where.get(node_name(edge)) == index
        ]

    def _convolutions(self, names: list[str]) -> int:
        return sum(self.support.nodes[name].op in kinds.CONVOLUTIONS for name in names)

    def _gains(self, index: int, left: int) -> bool:
        """`left` counts the convolutions that libtensorflow runs."""
        support, names = self.support, self.parts[index][1]
        gain = work = 0
        for name in names:
            ops = support.taken[name].fragment.ops
            gain += (
                _WINDOW_COST
                if any("stride_h" in op.options for op in ops)
                else _OP_COST * (len(ops) > 1)
            )
            work += max(
                (self._count(dims) * n for dims, n in map(formulas.work_of, ops)), default=0
            )
        engines = [engine for engine, _ in self.parts]
        is_between = TENSORFLOW in engines[:index] and TENSORFLOW in engines[index:]
        if is_between or left > self._convolutions(names):
            gain, work = gain - _RESTART_COST, max(0, work - _CONTESTED_WORK)
        read = {
            x
            for name in names
            for x in support.taken[name].edges
            if x[0] != "^" and self._where.get(node_name(x)) != index
        }
        crossing = sum(
            self._count(support.facts[x].shape or ()) for x in (*read, *self._outputs(index))
        )
        return gain + work // _SAVED_PART > _CUT_COST + _CROSSING_COST * crossing

    def _count(self, dims: Iterable[Dim]) -> int:
        def usual(dim: Dim) -> int | None:
            if isinstance(dim, int):
                return dim
            origin = self.support.origins.get(dim)
            return None if origin is None else _USUAL_SIZE if origin.axis else 1

        found = (
            sizes.fold(x, usual, lambda op, a, b: OPERATIONS[op](a, b), self._estimates)
            for x in dims
        )
        return math.prod(max(1, size) for size in found)


def _leave_rest(support: Support, stages: list[Stage]) -> list[Stage]:
    """Take out of the network what other engines run."""
    network, renamed = support.network, {}
    rest = [stage for stage in stages if stage.engine == TENSORFLOW]
    others = [stage for stage in stages if stage.engine != TENSORFLOW]
    for stage in rest:
        names = {node.name for node in stage.nodes}
        for node in stage.nodes:  # An earlier stage has run by then, and must not run again.
            kept = (x for x in node.input if x[0] != "^" or x[1:] in names)
            node.input[:] = list(kept)
    for edge in (edge for stage in others for edge in stage.outputs):
        declared = {"dtype": support.types[edge], "shape": support.known_shape(edge)}
        if edge in network.nodes:
            network.nodes[edge] = protos.NodeDef(name=edge, op="Placeholder")
            messages.set_attributes(network.nodes[edge], declared)
            network.arrays.pop(edge, None)
        else:
            renamed[edge] = network.add(edge.replace(":", "/"), "Placeholder", **declared).name
    network.rewire(renamed)
    stages = _renamed(stages, renamed)
    stages = [_with_placeholders(support, x) if x.engine == TENSORFLOW else x for x in stages]
    # Grappler drops the later outputs of a batch norm that no op reads, though they are fetched.
    readers = {
        edge: network.add(edge.replace(":", "/"), "Identity", [edge], T=support.types[edge]).name
        for stage in rest
        for edge in stage.outputs
        if ":" in edge
    }
    stages = _renamed(stages, readers)
    ends = (e for x in stages if x.fed is not None for e in (*x.fed, *x.outputs))
    network.results += [edge for edge in dict.fromkeys(ends) if edge not in network.results]
    network.results += [f"^{name}" for stage in rest for name in stage.targets]
    network.prune()
    network.forget_facts()
    return stages


def _renamed(stages: list[Stage], names: Mapping[str, str]) -> list[Stage]:
    def new(edges: list[str]) -> list[str]:
        return [names.get(edge, edge) for edge in edges]

    return [x._replace(inputs=new(x.inputs), outputs=new(x.outputs)) for x in stages]


def _with_placeholders(support: Support, stage: Stage) -> Stage:
    """To feed what an earlier stage computes is not enough: Grappler may add a wait for its op."""
    network, fed = support.network, {}
    for edge in stage.inputs:
        if network.nodes[node_name(edge)].op != "Placeholder":
            declared = {"dtype": support.types[edge], "shape": support.known_shape(edge)}
            name = f"{edge.replace(':', '/')}/fed"
            fed[edge] = network.add(name, "Placeholder", **declared).name
    for node in stage.nodes:
        network.set_inputs(node, [fed.get(edge, edge) for edge in data_inputs(node)])
    return stage._replace(fed=[fed.get(edge, edge) for edge in stage.inputs])
