"""Deciding a model's inputs and outputs: as the user named them, as declared, or by guessing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfc.errors import ModelFormatError, NotFoundError, listing, nearest
from tfc.formats.records import Source
from tfc.graphdef import kinds, messages, registry
from tfc.graphdef.messages import Nodes
from tfc.graphdef.names import node_name, split_name, tensor_name
from tfc.graphdef.structure import spelt_out
from tfc.handles import dtypes, shapes
from tfc.handles.shapes import Shape
from tfc.inputs.specs import TensorSpec
from tfc.loading import guessing
from tfc.loading.signatures import read_signatures
from tfc.programs.session import Signature


def choose_tensors(
    source: Source,
    nodes: Nodes,
    declared: Signature | None,
    inputs: list[str] | None,
    outputs: list[str] | None,
) -> Signature:
    """Return the keys and tensors of the model. Naming a layer inside a function inlines that."""
    if source.outputs:
        declared = Signature(source.inputs, source.outputs, {}, source.structures.get(None))
    keys, label = declared or Signature({}, {}, {}), source.label
    if keys.structure:
        inputs = inputs and spelt_out(inputs, keys.structure.inputs)
        outputs = outputs and spelt_out(outputs, keys.structure.outputs)
    unknown = [
        name
        for given, known in ((inputs, keys.inputs), (outputs, keys.outputs))
        for name in given or ()
        if name not in known and split_name(name)[0] not in nodes
    ]
    inner: Mapping[str, str] = {}
    if unknown:
        from tfc.loading.layers import find_in_source

        roots = result_tensors(source, nodes, declared)
        inner = find_in_source(source, unknown, inputs or (), roots)
        nodes = messages.index(source.graph_def)
    fed = None
    if inputs is not None:
        fed = {name: _resolve(nodes, {**inner, **keys.inputs}, name, label) for name in inputs}
    if outputs is not None:
        fetched = {n: _resolve(nodes, {**inner, **keys.outputs}, n, label) for n in outputs}
    elif declared:
        fetched = {key: _resolve(nodes, keys.outputs, key, label) for key in keys.outputs}
    else:
        fetched = _keyed(guessing.likely_outputs(nodes, fed and list(fed.values())))
    if not fetched:
        raise ModelFormatError(
            f"{label} has no tensor that looks like a result. Name one with outputs=; "
            f"its last nodes are: {listing(list(nodes)[-8:])}."
        )
    if any(node.op == "PlaceholderWithDefault" for node in nodes.values()):
        from tfc.loading import training_flags

        others = (t for each in read_signatures(source.meta_graph).values() for t in each.fetched)
        training_flags.require(source, [*fetched.values(), *others])
    if fed is not None:
        fed.update(_keyed(_unfed_flags(nodes, fetched.values(), set(fed.values()))))
    else:
        given = {key: _resolve(nodes, keys.inputs, key, label) for key in keys.inputs}
        found = guessing.needed_inputs(nodes, fetched.values(), set(given.values()))
        # Where a signature is silent, an input with a default is meant to keep it.
        found = [t for t in found if not declared or nodes[node_name(t)].op in kinds.PLACEHOLDERS]
        fed = {**used_inputs(nodes, given, list(fetched.values())), **_keyed(found)}
    return Signature(fed, fetched, keys.shapes, keys.structure)


def _unfed_flags(nodes: Nodes, outputs: Iterable[str], fed: set[str]) -> list[str]:
    """A flag that would train by default is an input, whether or not the user listed it."""
    sources = (n for n, node in nodes.items() if node.op in kinds.PLACEHOLDERS)
    flags = {f"{name}:0" for name in sources if kinds.FOR_INFERENCE in nodes[name].attr}
    return [t for t in guessing.needed_inputs(nodes, outputs, fed) if t in flags] if flags else []


def result_tensors(source: Source, nodes: Nodes, declared: Signature | None) -> list[str]:
    """Return the tensors behind which a model's layers lie."""
    signatures = [declared] if declared else read_signatures(source.meta_graph).values()
    tensors = [tensor for signature in signatures for tensor in signature.fetched]
    return [t for t in tensors if node_name(t) in nodes] or guessing.likely_outputs(nodes, None)


def used_inputs(nodes: Nodes, inputs: Mapping[str, str], outputs: list[str]) -> dict[str, str]:
    """A signature may list inputs, such as labels, that its outputs do not read."""
    if not inputs:
        return {}
    needed = messages.ancestors(nodes, outputs, set(inputs.values()))
    read = {tensor_name(r.removeprefix("^")) for n in needed if n in nodes for r in nodes[n].input}
    read.update(outputs)
    return {key: tensor for key, tensor in inputs.items() if tensor in read}


def declared_specs(
    nodes: Nodes, tensors: Mapping[str, str], declared: Mapping[str, Shape]
) -> dict[str, TensorSpec]:
    """Describe tensors by what the file says, without shape inference.

    Where it does not say a type, the spec's is not `dtypes.is_known`.
    """
    specs = {}
    for key, tensor in tensors.items():
        dtype, shape = None, declared.get(tensor)
        if (node := nodes.get(node_name(tensor))) is not None:
            dtype = messages.tensor_type(nodes, tensor)
            shape = shape or stored_shape(node) or None  # Old files wrote [] for unknown.
        specs[key] = TensorSpec(key, dtype or dtypes.from_code(0), shape)
    return specs


def stored_shape(node: messages.Node) -> Shape:
    """Return the shape that a constant, variable or placeholder states."""
    if node.op in kinds.CONSTANTS and "value" in node.attr:
        return shapes.from_proto(node.attr["value"].tensor.tensor_shape)
    return shapes.from_proto(node.attr["shape"].shape) if "shape" in node.attr else None


def _keyed(tensors: Iterable[str]) -> dict[str, str]:
    return {tensor.removesuffix(":0"): tensor for tensor in tensors}


def _resolve(nodes: Nodes, keys: Mapping[str, str], name: str, label: str) -> str:
    op_name, position = split_name(keys.get(name, name))
    node = nodes.get(op_name)
    if node is None:
        best = nearest(op_name, [*nodes, *(key for key in keys if key != name)])
        hint = (
            f" Did you mean {_described(nodes, best)}?"
            if best
            else " 'tfc inspect --tensors' lists them."
        )
        raise NotFoundError(f"no tensor named {keys.get(name, name)!r} in {label}.{hint}")
    count = len(messages.output_types(node))
    if position >= count and registry.find(node.op):
        raise NotFoundError(
            f"no tensor named {name!r} in {label}: the {node.op} {op_name!r} has {count} outputs."
        )
    return f"{op_name}:{position}"


def _described(nodes: Nodes, name: str) -> str:
    node = nodes.get(name)
    types = messages.output_types(node) if node is not None else []
    if node is None or not types:
        return repr(name)
    shape = stored_shape(node)
    return f"'{name}:0' ({types[0]}{f', {shapes.shape_text(shape)}' if shape else ''})"
