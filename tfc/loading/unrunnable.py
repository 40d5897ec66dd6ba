"""Ops on a model's path that have no kernel here, and where to cut the graph to avoid them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.formats.records import Source
from tfc.graphdef import kinds, messages, registry
from tfc.graphdef.kernels import kernels, lacks_kernel
from tfc.graphdef.messages import Node
from tfc.graphdef.names import node_name, split_name, tensor_name
from tfc.graphdef.walk import called_nodes, closure
from tfc.handles import dtypes
from tfc.passes import pruning
from tfc.programs.session import Signature

_USUAL = {t.code for t in (dtypes.float32, dtypes.int32, dtypes.int64, dtypes.bool_, dtypes.string)}


def refuse_or_cut(source: Source, tensors: Signature, *, on_gpu: bool) -> None:
    """Raise `ModelFormatError` if the outputs need such an op. One that is fed becomes an input."""
    graph_def = source.graph_def
    # A function may be compiled by XLA, whose kernels are not listed.
    is_sound = not any(_cause(node, on_gpu) for node in graph_def.node)
    inner = {node.op for function in graph_def.library.function for node in function.node_def}
    if is_sound and not any(op in kinds.RUNS_PYTHON for op in inner):
        return
    nodes, functions = messages.index(graph_def), messages.functions(graph_def)

    def culprit(node: Node) -> Node | None:
        if _cause(node, on_gpu):
            return node
        return next((n for n in called_nodes([node], functions) if n.op in kinds.RUNS_PYTHON), None)

    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    for name, node in nodes.items():
        if name in needed and (found := culprit(node)) is not None:
            advice = where_to_cut(source, tensors, lambda node: bool(_cause(node, on_gpu)))
            raise ModelFormatError(
                f"{source.label} needs {found.name!r} ({found.op}), which "
                f"{_cause(found, on_gpu)}. To use the rest, {advice}."
            )
    if fed := [tensor for tensor in tensors.fed if culprit(nodes[node_name(tensor)]) is not None]:
        pruning.cut_at(graph_def, fed, needed)
        source.mark_edited()


def where_to_cut(source: Source, tensors: Signature, is_bad: Callable[[Node], bool]) -> str:
    """Advise on the `inputs=` that come after the bad nodes, and the `outputs=` before them."""
    from tfc.loading.layers import Layers

    layers = Layers(protos.parse(protos.GraphDef, source.graph_def), tensors.fetched)
    nodes, fed = layers.body.nodes, tensors.fed

    def holds_bad(node: Node) -> bool:
        return any(map(is_bad, (node, *layers.editor.functions.called([node]))))

    def edges_of(edge: str) -> list[str]:
        node = nodes.get(node_name(edge))
        return (
            [] if node is None or tensor_name(edge) in fed or holds_bad(node) else list(node.input)
        )

    reached = [e for e in closure(layers.body.results, edges_of) if node_name(e) in nodes]
    bad = [e for e in reached if tensor_name(e) not in fed and holds_bad(nodes[node_name(e)])]
    after = [tensor_name(edge) for edge in bad if not edge.startswith("^")]
    before = [
        tensor_name(edge)
        for name in dict.fromkeys(map(node_name, bad))
        for edge in messages.data_inputs(nodes[name])
    ]
    kept = [key for key, tensor in tensors.inputs.items() if tensor in map(tensor_name, reached)]
    ways = []
    if _can_be_named(after) and not set(after) >= set(tensors.fetched):
        names = [*kept, *map(layers.short_name, after)]
        ways.append(f"cut the graph after it and give its result with inputs={names}")
    if _can_be_named(before):
        ways.append(f"stop before it with outputs={list(map(layers.short_name, before))}")
    return ", or ".join(ways) or "choose inputs= and outputs= that avoid it"


def _can_be_named(tensors: list[str]) -> bool:
    """In a function, the outputs of an op that is not registered have no known index."""
    return bool(tensors) and all(split_name(name)[0] == node_name(name) for name in tensors)


def _cause(node: Node, on_gpu: bool) -> str:
    """Say why a node cannot run, or nothing. Asking libtensorflow about every op takes too long."""
    op = node.op
    if op in kinds.RUNS_PYTHON:
        return "calls a Python function of the program that wrote the file"
    is_rare = "T" in node.attr and node.attr["T"].type not in _USUAL and op not in kinds.PLUMBING
    if not (is_rare or op in kinds.OFTEN_WITHOUT_KERNEL) or registry.find(op) is None:
        return ""
    attribute = partial(messages.attribute, node)
    if lacks_kernel(op, attribute, on_gpu=True):
        return f"has no kernel for {attribute('T', 'its types')} in this libtensorflow"
    if not on_gpu and lacks_kernel(op, attribute):
        return "has a kernel only for a GPU"
    is_bare = op in kinds.OFTEN_WITHOUT_KERNEL and not kernels(op)
    return "has no kernel in this libtensorflow" if is_bare else ""
