"""`tfc.load`: from a source to a running `Model`."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tfc.capi import protos
from tfc.errors import Error, ModelFormatError, listing
from tfc.formats.source import PathLike, Source, SourceLike, open_source
from tfc.graph.graph import Graph
from tfc.graphdef import messages
from tfc.graphdef.devices import parse_device
from tfc.graphdef.names import node_name
from tfc.models import endpoints
from tfc.models.endpoints import Names, as_names
from tfc.models.model import Loaded, Model
from tfc.models.screening import Screening
from tfc.models.signature import Signature, choose_signature, read_signatures
from tfc.models.state import Setup
from tfc.passes import pruning
from tfc.passes.repair import metadata
from tfc.passes.repair import repair as repair_graph
from tfc.runtime.options import SessionOptions, resolve
from tfc.runtime.session import Session

_LARGE_BYTES = 2**28


def load(
    source: SourceLike,
    inputs: Names = None,
    outputs: Names = None,
    signature: str | None = None,
    tags: Names = None,
    init_ops: Names = None,
    checkpoint: PathLike | None = None,
    op_libraries: PathLike | Iterable[PathLike] = (),
    device: str | None = None,
    threads: int | None = None,
    options: SessionOptions | protos.ProtoLike | None = None,
    repair: bool = True,
) -> Model:
    """Open a GraphDef, SavedModel or checkpoint, given as a path, bytes or a binary file.

    - `inputs`, `outputs`: tensor names or signature keys, in place of the ones tfc finds.
    - `signature`, `tags`: which part of a SavedModel to use, if it offers a choice.
    - `init_ops`: ops to run once, for a graph that was never frozen.
    - `checkpoint`: the weights, if they are not beside the graph.
    - `op_libraries`: custom-op libraries to load first.
    - `device`: run the whole model there. `threads`, `options`: as for `SessionOptions`.
    - `repair`: False leaves an old graph as it is; `Model.repairs` lists what True changed.

    Raises `ModelFormatError` with the cause and the way out if the source cannot be opened,
    `MissingFileError` if it is not there, and `NotFoundError` for an unknown name.
    """
    paths = [op_libraries] if isinstance(op_libraries, str | os.PathLike) else list(op_libraries)
    settings = resolve(options, threads=threads)
    if settings._whole_graph is None:  # TensorFlow's graph optimiser needs this.
        settings = settings.replace(whole_graph=True)
    arguments: dict[str, Any] = {
        "inputs": as_names(inputs, "inputs"),
        "outputs": as_names(outputs, "outputs"),
        "init_ops": as_names(init_ops, "init_ops"),
        "checkpoint": None if checkpoint is None else os.path.abspath(checkpoint),
        "op_libraries": [os.path.abspath(path) for path in paths],
        "device": None if device is None else str(parse_device(device)),
        "options": settings,
        "repair": repair,
    }
    opened = open_source(source, as_names(tags, "tags"), checkpoint)
    try:
        if paths:
            from tfc.handles.library import Library

            for path in paths:
                Library(path)
        return _Loader(opened, arguments).load(signature)
    except BaseException:
        opened.close()
        raise


class _Loader:
    """The steps of one load. The whole graph is imported if it can be, else what is needed."""

    def __init__(self, source: Source, arguments: dict[str, Any]) -> None:
        self._source, self._arguments = source, arguments
        self._repairs: list[str] = []
        self._options = _suited_to_size(arguments["options"], len(source.data or b""))
        self._session = Session(Graph(), self._options)

    def load(self, wanted: str | None) -> Model:
        source, arguments = self._source, self._arguments
        signatures = read_signatures(source.meta_graph)
        required = source.kind == "SavedModel" and arguments["outputs"] is None
        name = choose_signature(signatures, wanted, source.label, required)
        chosen, setup, complete = self._prepare(signatures[name] if name else None)
        self._import(chosen, setup, complete)
        source.forget_graph()
        setup.run(self._session)
        if source.kind == "GraphDef":
            source.origin = None
        loaded = Loaded(
            self._session,
            source,
            signatures,
            setup.init_ops,
            setup.assets,
            self._repairs,
            arguments,
        )
        model = Model(loaded, chosen, name)
        model._check_callable()
        return model

    def _changed(self, *sentences: str) -> None:
        self._repairs += sentences
        self._source.data = None

    def _prepare(self, declared: Signature | None) -> tuple[Signature, Setup, bool]:
        """Choose the ends, repair and screen. Also says whether every node is needed."""
        source, arguments = self._source, self._arguments
        graph_def = source.graph_def
        nodes = messages.index(graph_def)
        if len(nodes) < len(graph_def.node):
            twice = [n for n, c in Counter(node.name for node in graph_def.node).items() if c > 1]
            raise ModelFormatError(f"{source.label} is corrupt: it repeats {listing(twice, 3)}")
        chosen = endpoints.choose(
            nodes, declared, arguments["inputs"], arguments["outputs"], source.label
        )
        outputs, fed = list(chosen.outputs.values()), set(chosen.inputs.values())
        self._place_and_repair(outputs, fed)
        nodes = messages.index(graph_def) if source.data is None else nodes
        needed = messages.ancestors(nodes, outputs, fed)
        screening = Screening(source, nodes)
        screening.refuse_if_needed(needed | {n for n in map(node_name, fed) if _plain(nodes[n])})
        setup = Setup(source, nodes, needed, arguments["init_ops"])
        if not screening.faults.keys().isdisjoint(messages.ancestors(nodes, setup.roots)):
            setup.restore_by_name()
        used = needed | messages.ancestors(nodes, setup.roots)
        screening.refuse_if_needed(used)
        screening.warn_of_unknown_attributes(used)
        for node, key in screening.unknown_attributes:
            del node.attr[key]
            self._changed()
        complete = len(used | set(map(node_name, fed))) == len(nodes)
        if screening.faults or screening.broken_functions:
            pruning.drop_functions(graph_def, screening.broken_functions)
            pruning.cut_at(graph_def, fed, used)
            faults = Screening(source, messages.index(graph_def)).faults
            ops = {f.detail for found in screening.faults.values() for f in found if f.kind == "op"}
            why = f"ops that this library lacks ({listing(sorted(ops), 4)})" if ops else "faults"
            self._note_left_out(pruning.drop_with_dependents(graph_def, faults), why)
        return chosen, setup, complete

    def _place_and_repair(self, outputs: list[str], fed: set[str]) -> None:
        graph_def, device = self._source.graph_def, self._arguments["device"]
        with self._session.list_devices() as devices:
            if device is not None:
                devices._require(device, "the model", self._session._options)
                for node in messages.all_nodes(graph_def):
                    node.device = ""  # A function's ops follow their caller.
                for node in graph_def.node:
                    node.device = device
                self._changed()
            if self._arguments["repair"] and (
                sentences := repair_graph(graph_def, outputs, fed, devices, device)
            ):
                self._changed(*sentences)

    def _note_left_out(self, count: int, why: str) -> None:
        said = f"Left out {count} nodes that the outputs do not need, because of {why}."
        self._changed(*[said] * bool(count and self._arguments["repair"]))

    def _import(self, chosen: Signature, setup: Setup, complete: bool) -> None:
        source, pruned = self._source, False
        while True:
            data = source.data or protos.serialized(source.graph_def, "GraphDef")
            # Large weights would otherwise be in memory once more during the import.
            source.forget_graph()
            try:
                graph = self._session.graph
                graph.import_graph_def(data)
                if not (complete or pruned):
                    # An op without a kernel shows only when the session places the graph.
                    self._session.run(graph.op("NoOp", name="tfc_probe"))
                return
            except Error as error:
                cause = str(error)
            source.graph_def = graph_def = protos.parse(protos.GraphDef, data)
            self._session = Session(Graph(), self._options)
            about_shapes = self._arguments["repair"] and re.search(r"(?i)shape|dimension", cause)
            if about_shapes and (dropped := metadata.drop_recorded_shapes(graph_def)):
                self._changed(*dropped)
            elif not pruned:
                outputs, fed = list(chosen.outputs.values()), set(chosen.inputs.values())
                nodes = messages.index(graph_def)
                needed = messages.ancestors(nodes, outputs, fed)
                pruning.cut_at(graph_def, fed, needed | messages.ancestors(nodes, setup.roots))
                count = pruning.keep_needed(graph_def, [*outputs, *fed, *setup.roots])
                self._note_left_out(count, f"an error in them ({_gist(cause)})")
                pruned = True
            else:
                raise ModelFormatError(f"{source.label} is not a valid graph: {cause}")


def _plain(node: messages.Node) -> bool:
    """Whether a fed node stays as it is when the graph is cut there."""
    return not node.input and node.op in ("Placeholder", "PlaceholderV2")


def _suited_to_size(options: SessionOptions, size: int) -> SessionOptions:
    """Each pass of the graph optimiser copies the weights, so a large graph gets only the best."""
    config = options.config
    if size < _LARGE_BYTES or config.graph_options.HasField("rewrite_options"):
        return options
    config.graph_options.rewrite_options.optimizers.extend(("constfold", "remap", "layout"))
    config.allow_soft_placement = False  # The keyword carries the user's choice.
    return options.replace(config=config)


def _gist(message: str) -> str:
    return re.sub(r"\{\{node (.*?)\}\}", r"'\1'", re.split(r"\n| with these attrs", message)[0])
