"""What the reader of a format is given, and what it returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.formats.fingerprints import Fingerprint
from tfc.graphdef.structure import Structure


class ModelFile(NamedTuple):
    """The one file that holds a model's graph."""

    label: str  # What messages call it.
    data: bytes
    path: str | None  # Where the files that go with it lie; for a compressed file, beside that.
    checkpoint: str | None  # The one through which the file was found.
    tags: list[str] | None  # Which graph is wanted, if it holds several.
    location: str | None = None  # The path of an HDF5 file, of which `data` is only the start.
    weights: str | None = None  # What `checkpoint=` names, unpacked, if it is Keras's.
    custom_layers: Mapping[str, Callable[..., Any]] | None = None
    outputs: list[str] | None = None  # A Keras layer that these do not need may be left out.


class Source:
    """A model as it was read: one graph, with its checkpoint and assets.

    Closing it removes what was unpacked.
    """

    is_record = True  # A cache entry may hold one.

    def __init__(self, label: str, kind: str, graph_def: protos.Message, *, is_text: bool) -> None:
        self.label = label  # What messages call it.
        self.kind = kind  # "GraphDef", "MetaGraph", "SavedModel", "Keras", and so on.
        self.graph_def = graph_def
        self.is_text = is_text
        self.data: bytes | None = None  # `graph_def` serialized, where the file is just that.
        self.origin: str | bytes | None = None  # The path or the bytes that open it again.
        self.meta_graph: protos.Message = None
        self.checkpoint: str | None = None
        self.tags: list[str] = []
        self.tag_sets: list[list[str]] = []
        self.assets: dict[str, str] = {}  # The tensor to feed, and the file's path.
        self.path: str | None = None  # The model's own file, or the outermost archive around it.
        # The tensor of each key, in the model's own order, for a file that has no signatures.
        self.inputs: dict[str, str] = {}
        self.outputs: dict[str, str] = {}
        # By signature, or under None for those keys, where a call has more than plain tensors.
        self.structures: dict[str | None, Structure] = {}
        self.package_ops: dict[str, str | None] = {}  # For each op of a package, why it is lacking.
        self.layers: dict[str, str] = {}  # The result of each layer, by its name.
        self.weights: dict[str, bool] = {}  # The node of each of its weights, and if that trains.
        self.init_ops: list[str] = []  # What gives its other variables their first values.
        self.repairs: list[str] = []  # What reading it made of the file, for `Model.repairs`.
        self.fingerprint = Fingerprint()  # The files that it was read from.
        self.cleanup: Callable[[], None] | None = None

    def mark_edited(self) -> None:
        """Note that `graph_def` is no longer what the file's bytes say."""
        self.data = None

    def forget_graph(self) -> None:
        """Free the parsed graph, once libtensorflow has its own copy."""
        if self.meta_graph is not None:
            self.meta_graph.ClearField("graph_def")
            # A message's memory goes only with the whole of it.
            self.meta_graph = protos.parse(protos.MetaGraphDef, self.meta_graph)
        self.graph_def = self.data = None

    def record(self) -> Source:
        """Return a copy that can be stored, once the graph is forgotten."""
        stored = copy.copy(self)
        stored.cleanup = None
        return stored

    def close(self) -> None:
        """Remove the temporary folder, if there is one."""
        if self.cleanup is not None:
            self.cleanup()

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
