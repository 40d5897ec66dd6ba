"""Finding the inputs and the likely outputs of a graph that does not declare them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

from tfc.graphdef import messages, registry
from tfc.graphdef.messages import Nodes, data_inputs
from tfc.graphdef.names import node_name, tensor_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
ITERATORS = frozenset({"IteratorGetNext", "IteratorGetNextSync"})
QUEUE_READS = re.compile(
    r"QueueDequeue\w*|ReaderRead(UpTo)?(V2)?|(Ordered)?(Map)?(Unstage\w*|Peek)|StagePeek"
    r"|BarrierTakeMany|\w*AccumulatorTakeGradient"
)
_SOURCES = PLACEHOLDERS | ITERATORS | {"PlaceholderWithDefault"}

# Neither these nor what is computed from them is a model's result.
_MACHINERY = re.compile(
    r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints|ShardedFile\w+|\w*Summary\w*|Assert"
    r"|(Resource)?(Sparse)?Apply\w+|IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*"
    r"|QueueEnqueue\w*|Queue(Size|Close)\w*|Iterator(To|From)StringHandle\w*|\w+Dataset(V\d)?"
)
_TRAINING_SCOPE = re.compile(r"(^|/)gradient(s(_\d+)?|_tape)/")
_ASSERTION_SCOPE = re.compile(r"(^|/)(Assert|assert_\w+)(_\d+)?/")
_NOT_RESULTS = re.compile(
    r"(Ref)?(Switch|Enter|NextIteration)|LoopCond|Variable(V2)?|Assign\w*|TensorArray(Write)?V\d"
)
_JOINS = re.compile(r"(Ref)?(Merge|Exit)")
_LAYERS = re.compile(r"(Batch|Quantized)?MatMul(V\d)?|Conv[23]D\w*|DepthwiseConv2dNative|Einsum")
# What a loss or a metric does to a prediction before it meets the labels.
_TOWARD_LOSS = frozenset(
    {"Log", "LogSoftmax", "Reshape", "ArgMax", "Cast", "Maximum", "Minimum", "ClipByValue", "Neg"}
)
_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike"})


def _is_source(op_type: str) -> bool:
    return op_type in _SOURCES or QUEUE_READS.fullmatch(op_type) is not None


def needed_inputs(nodes: Nodes, outputs: Iterable[str], fed: Collection[str] = ()) -> list[str]:
    """Return, in file order, the tensors besides `fed` by which data reaches `outputs`."""
    found: set[str] = set()

    def upstream(references: Iterable[str]) -> Iterable[str]:
        for reference in references:
            if tensor_name(reference.removeprefix("^")) in fed:
                continue
            node = nodes.get(node_name(reference))
            if node is not None and not _is_source(node.op):
                yield node.name
            elif node is not None and (node.op in PLACEHOLDERS or reference[0] != "^"):
                found.add(tensor_name(reference.removeprefix("^")))

    closure(upstream(outputs), lambda name: upstream(nodes[name].input))
    order = {name: position for position, name in enumerate(nodes)}
    return sorted(found, key=lambda tensor: (order[node_name(tensor)], len(tensor), tensor))


def likely_outputs(nodes: Nodes, inputs: Collection[str] | None) -> list[str]:
    """Return, in file order, the results at which the graph ends. `inputs` are the user's."""
    readers = messages.consumers(nodes, control=False)

    def after(start: Iterable[str]) -> set[str]:
        return set(closure(start, readers.__getitem__))

    sources = [name for name, node in nodes.items() if _is_source(node.op)]
    machinery = _machinery(nodes, readers)
    usable = [n for n in nodes if n not in machinery and _can_be_result(nodes, n)]
    # A summary of a tensor does not make it an inner one.
    ends = [n for n in usable if all("Summary" in nodes[r].op for r in readers[n])]
    waited_for = {node_name(r) for node in nodes.values() for r in node.input if r[:1] == "^"}
    ends = [n for n in ends if n not in waited_for] or ends
    if any("Apply" in nodes[n].op or _TRAINING_SCOPE.search(n) for n in machinery):
        ends = _predictions(nodes, readers, machinery, sources, ends) or ends
    fed = after(sources if inputs is None else map(node_name, inputs))
    inner = _inside_control_flow(nodes)
    preferences: list[Callable[[str], bool]] = [
        lambda name: not _is_source(nodes[name].op) and not _ASSERTION_SCOPE.search(name),
        fed.__contains__,
        lambda name: nodes[name].op != "Const",
        lambda name: name not in inner,
        lambda name: not _is_loop_state(nodes, name),
        lambda name: all(nodes[reader].op != "ScalarSummary" for reader in readers[name]),
    ]
    if inputs is not None:
        cut = set(map(node_name, inputs))
        others = (n for n in sources if nodes[n].op in PLACEHOLDERS and n not in cut)
        starved = closure(others, lambda name: (r for r in readers[name] if r not in cut))
        preferences.insert(2, lambda name: name not in starved)
    for prefer in preferences:
        ends = list(filter(prefer, ends)) or ends
    return [tensor for name in ends for tensor in _results(nodes[name])]


def _inside_control_flow(nodes: Nodes) -> set[str]:
    """Name the nodes of old branches and loop bodies, which have no value in some runs."""
    switches = [name for name, node in nodes.items() if node.op in ("Switch", "RefSwitch")]
    readers = messages.consumers(nodes) if switches else {}
    return set(
        closure(
            switches, lambda name: (r for r in readers[name] if not _JOINS.fullmatch(nodes[r].op))
        )
    )


def _is_loop_state(nodes: Nodes, name: str) -> bool:
    """A loop hands back its counter and all its other variables, wanted or not."""
    node = nodes[name]
    source = nodes.get(node_name(node.input[0])) if node.op == "Identity" and node.input else None
    if source is not None and source.op in ("While", "StatelessWhile"):
        return name.startswith(f"{source.name}/")
    return "Exit" in node.op or re.search(r"/Exit(_\d+)?$", name) is not None


def _machinery(nodes: Nodes, readers: dict[str, list[str]]) -> set[str]:
    start = {n for n, node in nodes.items() if _MACHINERY.fullmatch(node.op)}
    savers = {n for n in start if nodes[n].op.startswith(("Save", "MergeV2"))}
    # A saver ends in an Identity of its file name, which waits for the writing.
    start.update(
        n for n, node in nodes.items() if any(r[1:] in savers for r in node.input if r[:1] == "^")
    )
    # Gradients count as results in a graph that has nothing to apply them with.
    if any("Apply" in nodes[name].op for name in start):
        start.update(filter(_TRAINING_SCOPE.search, nodes))
    return set(
        closure(start, lambda name: (r for r in readers[name] if not _feeds_model(nodes[r])))
    )


def _feeds_model(node: messages.Node) -> bool:
    return _is_source(node.op) or node.op in ("Switch", "Merge")


def _can_be_result(nodes: Nodes, name: str) -> bool:
    node = nodes[name]
    if _NOT_RESULTS.fullmatch(node.op) and node.op not in ("AssignAdd", "AssignSub"):
        return False
    # Each branch of an old conditional has a marker that nothing may read.
    source = nodes.get(node_name(node.input[0])) if node.op == "Identity" and node.input else None
    return (source is None or source.op != "Switch") and bool(_results(node))


def _results(node: messages.Node) -> list[str]:
    types = messages.output_types(node)
    record = registry.find(node.op)
    # Screening says what is wrong with a node whose op or type is unknown.
    if record is None or (record.outputs and not all(map(dtypes.is_known, types))):
        return [f"{node.name}:0"]
    if node.op == "Merge" or node.op.startswith("FusedBatchNorm"):
        types = types[:1]
    return [f"{node.name}:{i}" for i, dtype in enumerate(types) if not dtype.is_opaque]


def _predictions(
    nodes: Nodes,
    readers: dict[str, list[str]],
    machinery: set[str],
    sources: list[str],
    ends: list[str],
) -> list[str]:
    """In a training graph, find what the layers compute without the labels."""
    layers = [n for n, node in nodes.items() if n not in machinery and _LAYERS.fullmatch(node.op)]
    features = set(needed_inputs(nodes, layers))
    fed = set(sources)
    labelled = set(
        closure(
            (
                name
                for name, node in nodes.items()
                if any(
                    node_name(r) in fed and tensor_name(r) not in features
                    for r in data_inputs(node)
                )
            ),
            lambda name: (reader for reader in readers[name] if reader not in fed),
        )
    )
    learnt = set(
        closure(layers, lambda n: (r for r in readers[n] if nodes[r].op not in _SHAPE_OPS))
    )
    learnt -= labelled | machinery
    if clean := [name for name in ends if name in learnt]:
        return clean
    found = set()
    for name in learnt:
        if any(reader in labelled and reader not in machinery for reader in readers[name]):
            while nodes[name].op in _TOWARD_LOSS and node_name(nodes[name].input[0]) in learnt:
                learnt = learnt - {name}  # A cycle in a corrupt file must not hold this loop.
                name = node_name(nodes[name].input[0])
            found.add(name)
    return [name for name in nodes if name in found]
