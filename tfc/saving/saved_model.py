"""`export_saved_model`: a SavedModel from a session or a loaded model."""

from __future__ import annotations

import functools
import os
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from tfc.capi import library_version, protos
from tfc.checkpoint import files as checkpoint_files
from tfc.checkpoint import state, values
from tfc.checkpoint.values import HELPER_SCOPE
from tfc.errors import FailedPreconditionError, InvalidArgumentError, listing
from tfc.formats.fingerprints import ASSET
from tfc.formats.saved_objects import SavedObjects
from tfc.formats.saved_structures import note_wholes
from tfc.graph import internals
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.graphdef import kinds, messages, stated_gradients
from tfc.graphdef.editor import Body, Editor
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import called_functions
from tfc.handles import shapes
from tfc.handles.pointer import c_string, check_open
from tfc.loading.signatures import DEFAULT, read_signatures
from tfc.models.model import Model, router_of
from tfc.models.variables import loaded_variables
from tfc.passes.freeze.tables import fill_tables
from tfc.runtime.session import Session
from tfc.saving import files, losses
from tfc.saving.saver import add_saver
from tfc.saving.tensor_keys import Tensors, by_key, short_name

_PREDICT = "tensorflow/serving/predict"


class _Origin(NamedTuple):
    """What the SavedModel or MetaGraph that a session came from holds beside its graph."""

    meta_graph: protos.Message
    init_ops: list[str] | None  # None unless they can run again after a restore.
    assets: dict[str, str]
    folder: str | None


def export_saved_model(
    source: Session | Model,
    folder: str | os.PathLike[str],
    inputs: Tensors | None = None,
    outputs: Tensors | None = None,
    clear_devices: bool = True,
    *,
    signatures: Mapping[str, tuple[Tensors | None, Tensors]] | None = None,
    tags: str | Iterable[str] | None = None,
) -> str:
    """Write a SavedModel with the variables' present values into `folder`, and return `folder`.

    `inputs` and `outputs` map keys to tensors and make the signature "serving_default"; the inputs
    default to the placeholders that the outputs need. `signatures` adds others, each a pair of
    those. A loaded model keeps its own signatures, tags, assets and tables. If the export fails or
    is killed, a model that was in `folder` stays loadable.

    Raises `InvalidArgumentError` if an output needs a placeholder that is not an input, and
    `FailedPreconditionError` for variables that were never initialised, or if `folder` holds this
    very model with parts that were not loaded.
    """
    if not isinstance(source, Session | Model):
        raise TypeError(f"expected a tfc.Session or a tfc.Model, got {type(source).__name__}")
    given = os.fspath(folder)
    if not c_string(given, "the folder"):
        raise InvalidArgumentError("the folder's name is empty; use '.' for the current one")
    session = source.session if isinstance(source, Model) else source
    check_open(session)
    origin, graph_def = _origin(source), session.graph.to_graph_def()
    wanted = dict(signatures or {})
    own_inputs = router_of(source).on_file.fed if isinstance(source, Model) else {}
    own_outputs = router_of(source).on_file.fetched if isinstance(source, Model) else {}
    if (
        inputs is not None
        or outputs is not None
        or not (wanted or read_signatures(origin.meta_graph))
    ):
        fed = (own_inputs or None) if inputs is None else inputs
        wanted[DEFAULT] = fed, own_outputs if outputs is None else outputs

    path, meta_graph = os.path.abspath(given), protos.MetaGraphDef()
    nodes = messages.index(graph_def)
    keeps_objects = not wanted and _has_objects(origin, graph_def)
    had_objects = isinstance(source, Model) and bool(origin.meta_graph.object_graph_def.nodes)
    loses_objects = had_objects and not wanted and not keeps_objects
    losses.check(given, files.meta_graphs_in(path), origin.meta_graph, nodes, wanted, loses_objects)
    if keeps_objects:
        meta_graph.CopyFrom(origin.meta_graph)
    else:
        _keep_signatures(origin.meta_graph, nodes, meta_graph)
    for name, (fed, fetched) in wanted.items():
        results = by_key(session, fetched, "outputs", {**own_inputs, **own_outputs})
        given_inputs = None if fed is None else by_key(session, fed, "inputs", own_inputs)
        _sign(meta_graph.signature_def[name], _inputs(nodes, given_inputs, results), results)
    if isinstance(source, Model) and not keeps_objects:
        _keep_wholes(source, meta_graph, wanted)
    old_tags = list(origin.meta_graph.meta_info_def.tags) or ["serve"]
    tags = old_tags if tags is None else tags
    meta_graph.meta_info_def.tags[:] = [tags] if isinstance(tags, str) else list(tags)
    meta_graph.meta_info_def.tensorflow_version = library_version()
    export = _with_objects if keeps_objects else _as_graph
    export(session, origin, graph_def, meta_graph, path, clear_devices)
    return given


def _origin(source: Session | Model) -> _Origin:
    if isinstance(source, Session):
        return _Origin(source.meta_graph or protos.MetaGraphDef(), None, {}, None)
    loaded = router_of(source).own
    meta_graph = loaded.source.meta_graph or protos.MetaGraphDef()
    if loaded.source.kind != "SavedModel":
        # Init ops that the user named may well reset the variables.
        return _Origin(meta_graph, None, {}, None)
    for file in loaded.source.fingerprint.files:
        if file.role == ASSET and (change := file.change()):
            raise FailedPreconditionError(
                f"an export of {loaded.source.label} would be another model: {change} since it was "
                "loaded. Put the earlier file back, or use tfc.freeze, which needs no assets."
            )
    checkpoint, path = loaded.source.checkpoint, loaded.source.path
    folder = checkpoint and os.path.dirname(os.path.dirname(checkpoint))
    if folder is None and path and os.path.basename(path).startswith("saved_model.pb"):
        folder = os.path.dirname(path)
    return _Origin(meta_graph, list(loaded.restored.init_ops), dict(loaded.restored.assets), folder)


def _keep_signatures(old: protos.Message, nodes: messages.Nodes, new: protos.Message) -> None:
    for name in read_signatures(old).keys() - losses.incomplete_signatures(old, nodes, {}):
        new.signature_def[name].CopyFrom(old.signature_def[name])


def _keep_wholes(model: Model, meta_graph: protos.Message, renewed: Container[str]) -> None:
    """Note the ragged and sparse values whose parts a signature has under the model's own keys."""
    router = router_of(model)
    for name, written in read_signatures(meta_graph).items():
        own = router.tensors if name in renewed else router.own.prepared.signatures.get(name)
        if own is None or own.structure is None:
            continue
        for side in ("inputs", "outputs"):
            same = dict(getattr(written, side).items() & getattr(own, side).items())
            wholes = (x for x in getattr(own.structure, side) if same.keys() >= set(x.parts))
            note_wholes(meta_graph, name, side, wholes)


def _inputs(
    nodes: messages.Nodes, given: dict[str, Output] | None, outputs: dict[str, Output]
) -> dict[str, Output]:
    """Return a signature's inputs, which must be all that its outputs need."""
    if not outputs:
        raise InvalidArgumentError("a SavedModel needs a signature: name its results with outputs=")
    fed = {tensor.name for tensor in (given or {}).values()}
    needed = messages.ancestors(nodes, [tensor.name for tensor in outputs.values()], fed)
    unfed = [
        n for n in nodes if n in needed and nodes[n].op == "Placeholder" and f"{n}:0" not in fed
    ]
    if given is None:
        graph = next(iter(outputs.values())).graph
        return {short_name(tensor): tensor for tensor in map(graph.output, unfed)}
    if unfed:
        raise InvalidArgumentError(
            f"the outputs {listing(map(repr, outputs))} also need {listing(map(repr, unfed))}. "
            "Add those placeholders to inputs=."
        )
    return given


def _sign(signature: protos.Message, inputs: dict[str, Output], outputs: dict[str, Output]) -> None:
    signature.Clear()
    signature.method_name = _PREDICT
    for infos, tensors in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, tensor in tensors.items():
            infos[key].name, infos[key].dtype = tensor.name, tensor.dtype.code
            shapes.to_proto(tensor.shape, infos[key].tensor_shape)


def _has_objects(origin: _Origin, graph_def: protos.Message) -> bool:
    """Whether this is a TensorFlow 2 model, and all that its Python objects need was loaded."""
    meta_graph = origin.meta_graph
    objects = meta_graph.object_graph_def
    if not objects.nodes or len(origin.assets) < len(meta_graph.asset_file_def):
        return False
    needed = {node.constant.operation for node in objects.nodes if node.HasField("constant")}
    needed.add(node_name(meta_graph.saver_def.save_tensor_name))
    has_functions = messages.functions(graph_def).keys() >= set(objects.concrete_functions)
    return has_functions and needed <= messages.index(graph_def).keys()


def _with_objects(
    session: Session,
    origin: _Origin,
    graph_def: protos.Message,
    meta_graph: protos.Message,
    folder: str,
    clear_devices: bool,
) -> None:
    """Write a TensorFlow 2 model back as it came, with a checkpoint from its own saver."""
    meta_graph.ClearField("graph_def")
    written, saver = meta_graph.graph_def, meta_graph.saver_def
    written.versions.CopyFrom(graph_def.versions)
    own, added = _split_at_load(graph_def, meta_graph)
    written.node.extend(node for node in own if not node.name.startswith(HELPER_SCOPE))
    functions = messages.functions(graph_def)
    saved = [protos.NodeDef(op=name) for name in meta_graph.object_graph_def.concrete_functions]
    later = {*called_functions(added, functions)} - {*called_functions([*own, *saved], functions)}
    written.library.function.extend(functions[name] for name in sorted(functions.keys() - later))
    written.library.gradient.extend(graph_def.library.gradient)
    # A session that libtensorflow loaded has them here, and no marks.
    registered = origin.meta_graph.graph_def.library.registered_gradients
    written.library.registered_gradients.extend(registered)
    stated_gradients.unlink(written)
    messages.settle_devices(written, clear=clear_devices)
    _update_duplicates(session, SavedObjects(meta_graph).duplicates)

    def write_variables(prefix: str) -> None:
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: os.fsencode(prefix)})

    files.write(folder, meta_graph, origin.assets, write_variables, origin.folder, has_objects=True)


def _update_duplicates(session: Session, duplicates: Mapping[str, str]) -> None:
    """Keras 3 may export each variable twice. Calls use one, and TensorFlow loads the other."""
    operation = session.graph.operation
    current = values.read(session, list(map(operation, duplicates.values())))
    copies = (values.accessor(session, operation(name)) for name in duplicates)
    values.write(session, dict(zip(copies, current, strict=True)))


def _split_at_load(
    graph_def: protos.Message, meta_graph: protos.Message
) -> tuple[list[messages.Node], list[messages.Node]]:
    """Return the nodes up to the last that the file refers to, and the rest, such as training's."""
    saver, objects = meta_graph.saver_def, meta_graph.object_graph_def
    named = {saver.save_tensor_name, saver.restore_op_name, saver.filename_tensor_name}
    named.update(asset.tensor_info.name for asset in meta_graph.asset_file_def)
    named.update(node.constant.operation for node in objects.nodes)
    named.update(x for listed in meta_graph.collection_def.values() for x in listed.node_list.value)
    for signature in read_signatures(meta_graph).values():
        named.update(signature.fed, signature.fetched)
    for declared in meta_graph.signature_def.values():
        named.update(info.name for info in declared.outputs.values())
    names, nodes = set(map(node_name, named)), list(graph_def.node)
    end = max(i for i, node in enumerate(nodes) if node.name in names) + 1
    return nodes[:end], nodes[end:]


def _as_graph(
    session: Session,
    origin: _Origin,
    graph_def: protos.Message,
    meta_graph: protos.Message,
    folder: str,
    clear_devices: bool,
) -> None:
    """Write what the signatures need, with a saver of our own, as TensorFlow 1 would."""
    editor = Editor(graph_def)
    body = editor.main
    for name in sorted(meta_graph.signature_def):
        _mend(session.graph, body, meta_graph.signature_def[name])
    for signature in read_signatures(meta_graph).values():
        body.results += [*signature.inputs.values(), *signature.outputs.values()]
    body.effects = [node_name(name) for name in origin.init_ops or ()]
    if origin.init_ops is None:
        fixed = kinds.TABLES - kinds.MUTABLE_TABLES
        tables = [node for node in body.needed(body.results).values() if node.op in fixed]
        body.effects = fill_tables(session, body, tables)
    body.prune()
    if body.effects:
        main_op = body.add("export/main", "NoOp", [f"^{name}" for name in body.effects])
        meta_graph.collection_def[files.MAIN_OP].node_list.value.append(main_op.name)
    for tensor, path in sorted(origin.assets.items()):
        if node_name(tensor) in body.nodes:
            meta_graph.asset_file_def.add(filename=os.path.basename(path)).tensor_info.name = tensor

    nodes = state.state_nodes(body.nodes.values(), editor.functions.defs)
    ops = values.without_unused(session, {k: values.live_op(session, n) for k, n in nodes.items()})
    saved = {key: nodes[key] for key in ops}
    for key, node in saved.items():
        if body.nodes.get(key) is not node:  # Only a function has it, and the saver needs it too.
            saved[key] = twin = state.twin(node, body.unique("export/state"))
            body.nodes[twin.name] = twin
    tensors = values.snapshot(session, ops)
    if saved:
        add_saver(body, saved, _trainable(session, origin), meta_graph)
    stated_gradients.mark_functions(editor)
    editor.extract(meta_graph.graph_def)
    messages.settle_devices(meta_graph.graph_def, clear=clear_devices)
    write_variables = functools.partial(checkpoint_files.write_tensors, tensors=tensors)
    files.write(folder, meta_graph, origin.assets, write_variables if ops else None, origin.folder)


def _mend(graph: Graph, body: Body, signature: protos.Message) -> None:
    """Make a signature that TensorFlow 1 took one that TensorFlow 2 takes too."""
    for infos, is_output in ((signature.inputs, False), (signature.outputs, True)):
        for info in (infos[key] for key in sorted(infos) if infos[key].name):
            tensor, declared = graph.output(info.name), shapes.from_proto(info.tensor_shape)
            info.dtype = tensor.dtype.code
            # Old exports wrote an empty shape for an unknown one.
            if not declared or not shapes.compatible(declared, tensor.shape):
                info.tensor_shape.Clear()
                shapes.to_proto(tensor.shape, info.tensor_shape)
            if tensor.operation.type == "Placeholder" and tensor.shape is None:
                body.nodes[tensor.operation.name].attr["shape"].shape.unknown_rank = True
            if internals.is_ref(tensor) and is_output:
                value = body.add("export/value", "Identity", [short_name(tensor)], T=tensor.dtype)
                info.name = f"{value.name}:0"


def _trainable(session: Session, origin: _Origin) -> set[str]:
    variables = [*session.graph.variables, *loaded_variables(session.graph, origin.meta_graph)]
    return {variable.name for variable in variables if variable.trainable}
