"""Finding the inputs and the likely outputs of a graph that does not declare them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

from tfc.graphdef import kinds, messages, registry
from tfc.graphdef.messages import Nodes, data_inputs
from tfc.graphdef.names import node_name, tensor_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes

_SOURCES = kinds.FEEDABLE | kinds.ITERATOR_READS | kinds.QUEUE_READS
# Neither these nor what is computed from them is a model's result.
_MACHINERY = (
    kinds.SAVERS
    | kinds.RESTORERS
    | kinds.FILE_NAMERS
    | kinds.SUMMARIES
    | kinds.CHECKS
    | kinds.OPTIMIZER_STEPS
    | kinds.INITIALIZED_TESTS
    | kinds.TABLE_FILLERS
    | kinds.PIPELINE_FILLERS
    | kinds.PIPELINE_CONTROLS
    | kinds.DATASETS
)
_JOINS = kinds.MERGES | kinds.EXITS
_NOT_RESULTS = (
    (kinds.FRAMING - _JOINS) | kinds.VARIABLES | kinds.ASSIGNMENTS | kinds.TENSOR_ARRAY_FLOWS
)
_TRAINING_SCOPE = re.compile(r"(^|/)gradient(s(_\d+)?|_tape)/")
_ASSERTION_SCOPE = re.compile(r"(^|/)(Assert|assert_\w+)(_\d+)?/")


def needed_inputs(nodes: Nodes, outputs: Iterable[str], fed: Collection[str] = ()) -> list[str]:
    """Return, in file order, the tensors besides `fed` by which data reaches `outputs`."""
    found: set[str] = set()

    def upstream(references: Iterable[str]) -> Iterable[str]:
        for reference in references:
            if tensor_name(reference.removeprefix("^")) in fed:
                continue
            node = nodes.get(node_name(reference))
            if node is not None and node.op not in _SOURCES:
                yield node.name
            elif node is not None and (node.op in kinds.PLACEHOLDERS or reference[0] != "^"):
                found.add(tensor_name(reference.removeprefix("^")))

    closure(upstream(outputs), lambda name: upstream(nodes[name].input))
    order = {name: position for position, name in enumerate(nodes)}
    return sorted(found, key=lambda tensor: (order[node_name(tensor)], len(tensor), tensor))


def likely_outputs(nodes: Nodes, inputs: Collection[str] | None) -> list[str]:
    """Return, in file order, the results that nothing else reads. `inputs` are the user's."""
    readers = messages.consumers(nodes, control=False)
    sources = [name for name, node in nodes.items() if node.op in _SOURCES]
    machinery = _machinery(nodes, readers)
    # A summary of a tensor does not make it an inner one.
    unread = [n for n in nodes if all(nodes[r].op in kinds.SUMMARIES for r in readers[n])]
    leaves = [n for n in unread if n not in machinery and _can_be_result(nodes, n)]
    waited_for = {node_name(r) for node in nodes.values() for r in node.input if r[:1] == "^"}
    leaves = [n for n in leaves if n not in waited_for] or leaves
    if any(nodes[n].op in kinds.OPTIMIZER_STEPS or _TRAINING_SCOPE.search(n) for n in machinery):
        leaves = _predictions(nodes, readers, machinery, sources, leaves) or leaves
    fed = closure(sources if inputs is None else map(node_name, inputs), readers.__getitem__)
    inner = _inside_control_flow(nodes)
    preferences: list[Callable[[str], bool]] = [
        lambda name: nodes[name].op not in _SOURCES and not _ASSERTION_SCOPE.search(name),
        fed.__contains__,
        lambda name: nodes[name].op not in kinds.CONSTANTS,
        lambda name: name not in inner,
        lambda name: not _is_loop_state(nodes, name),
        lambda name: all(nodes[reader].op != "ScalarSummary" for reader in readers[name]),
    ]
    if inputs is not None:
        cut = set(map(node_name, inputs))
        others = (n for n in sources if nodes[n].op in kinds.PLACEHOLDERS and n not in cut)
        unfed = closure(others, lambda name: (r for r in readers[name] if r not in cut))
        preferences.insert(2, lambda name: name not in unfed)
    for prefer in preferences:
        leaves = list(filter(prefer, leaves)) or leaves
    return [tensor for name in leaves for tensor in _results(nodes[name])]


def _inside_control_flow(nodes: Nodes) -> set[str]:
    """Name the nodes of old branches and loop bodies, which have no value in some runs."""
    switches = [name for name, node in nodes.items() if node.op in kinds.SWITCHES]
    readers = messages.consumers(nodes) if switches else {}
    return set(
        closure(switches, lambda name: (r for r in readers[name] if nodes[r].op not in _JOINS))
    )


def _is_loop_state(nodes: Nodes, name: str) -> bool:
    """A loop hands back its counter and all its other variables, wanted or not."""
    node = nodes[name]
    source = _behind_identity(nodes, node)
    if source is not None and source.op in kinds.WHILES:
        return name.startswith(f"{source.name}/")
    return node.op in kinds.EXITS or re.search(r"/Exit(_\d+)?$", name) is not None


def _behind_identity(nodes: Nodes, node: messages.Node) -> messages.Node | None:
    return nodes.get(node_name(node.input[0])) if node.op == "Identity" and node.input else None


def _machinery(nodes: Nodes, readers: dict[str, list[str]]) -> set[str]:
    start = {n for n, node in nodes.items() if node.op in _MACHINERY}
    savers = {n for n in start if nodes[n].op in kinds.SAVERS}
    # A saver finishes with an Identity of its file name, which waits for the writing.
    start.update(
        n for n, node in nodes.items() if any(r[1:] in savers for r in node.input if r[:1] == "^")
    )
    # Gradients count as results in a graph that has nothing to apply them with.
    if any(nodes[name].op in kinds.OPTIMIZER_STEPS for name in start):
        start.update(filter(_TRAINING_SCOPE.search, nodes))
    return set(
        closure(start, lambda name: (r for r in readers[name] if not _feeds_model(nodes[r])))
    )


def _feeds_model(node: messages.Node) -> bool:
    return node.op in _SOURCES or node.op in kinds.SWITCHES or node.op in kinds.MERGES


def _can_be_result(nodes: Nodes, name: str) -> bool:
    node = nodes[name]
    if node.op in _NOT_RESULTS:
        return False
    # Each branch of an old conditional has a marker that nothing may read.
    source = _behind_identity(nodes, node)
    return (source is None or source.op not in kinds.SWITCHES) and bool(_results(node))


def _results(node: messages.Node) -> list[str]:
    types = messages.output_types(node)
    record = registry.find(node.op)
    # Screening says what is wrong with a node whose op or type is unknown.
    if record is None or (record.outputs and not all(map(dtypes.is_known, types))):
        return [f"{node.name}:0"]
    if node.op in kinds.MERGES or node.op in kinds.BATCH_NORMS:
        types = types[:1]
    return [f"{node.name}:{i}" for i, dtype in enumerate(types) if not dtype.is_opaque]


def _predictions(
    nodes: Nodes,
    readers: dict[str, list[str]],
    machinery: set[str],
    sources: list[str],
    leaves: list[str],
) -> list[str]:
    """In a training graph, find what the layers compute without the labels."""
    layers = [n for n, node in nodes.items() if n not in machinery and node.op in kinds.LAYERS]
    features = set(needed_inputs(nodes, layers))
    fed = set(sources)

    def reads_labels(node: messages.Node) -> bool:
        return any(
            node_name(r) in fed and tensor_name(r) not in features for r in data_inputs(node)
        )

    def value_readers(name: str) -> Iterable[str]:
        return (reader for reader in readers[name] if nodes[reader].op not in kinds.IGNORES_VALUES)

    labelled = closure(
        (name for name, node in nodes.items() if reads_labels(node)),
        lambda name: (reader for reader in readers[name] if reader not in fed),
    )
    learnt = closure(layers, value_readers) - labelled - machinery
    if clean := [name for name in leaves if name in learnt]:
        return clean
    found = set()
    for name in learnt:
        if any(reader in labelled and reader not in machinery for reader in readers[name]):
            while nodes[name].op in kinds.TOWARD_LOSS and node_name(nodes[name].input[0]) in learnt:
                learnt = learnt - {name}  # A cycle in a corrupt file must not hold this loop.
                name = node_name(nodes[name].input[0])
            found.add(name)
    return [name for name in nodes if name in found]
