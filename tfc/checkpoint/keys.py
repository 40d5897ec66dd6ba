"""Finding a variable in a checkpoint that files it under another name than its op's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple

from tfc.capi import protos
from tfc.checkpoint.reader import CheckpointReader
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Entry(NamedTuple):
    """Where a value is: its key, and for one piece of a partitioned variable, which piece."""

    key: str
    piece: tuple[slice, ...] = ()


class Keys:
    """Looks under the op's name, then where the graph's own saver and TensorFlow 2 would."""

    def __init__(self, graph: Graph, reader: CheckpointReader) -> None:
        self._graph, self._reader = graph, reader

    def find(self, op: Operation, suffix: str) -> Entry | None:
        """Return the entry for one part of a variable or table, if there is one."""
        name = op.name + suffix
        if name in self._reader:
            return Entry(name)
        if name in self._by_saver:
            return self._by_saver[name]
        names = (name, op.get_attr("shared_name") + suffix)
        return next((Entry(self._by_object[n]) for n in names if n in self._by_object), None)

    @cached_property
    def _by_saver(self) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for op in self._graph.operations:
            if op.type == "RestoreV2":
                found.update(_restored_by(op, self._reader))
        return found

    @cached_property
    def _by_object(self) -> dict[str, str]:
        """TensorFlow 2 keys a value by its path through Python objects, and notes its name."""
        if OBJECT_GRAPH not in self._reader:
            return {}
        objects = protos.parse(protos.TrackableObjectGraph, self._reader[OBJECT_GRAPH].item())
        values = [value for node in objects.nodes for value in node.attributes]
        uses = Counter(value.full_name for value in values)
        return {
            value.full_name: value.checkpoint_key
            for value in values
            if uses[value.full_name] == 1 and value.full_name
        }


def _restored_by(restore: Operation, present: Container[str]) -> dict[str, Entry]:
    keys, pieces = (source._constant_value() for source in restore.inputs[1:])
    if keys is None or pieces is None:
        return {}
    found = {}
    for output, key, piece in zip(restore, keys.flat, pieces.flat, strict=False):
        users = [end.operation for end in output.consumers]
        users += [end.operation for op in users if op.type == "Identity" for end in op[0].consumers]
        for user in users:
            if user.type in ("Assign", "AssignVariableOp") and key.decode() in present:
                found[user.inputs[0].operation.name] = Entry(key.decode(), _piece(piece.decode()))
    return found


def _piece(text: str) -> tuple[slice, ...]:
    """Read "10 4 0,5:-": the whole shape, then for each axis its start and length, or all."""
    axes = [axis.partition(",") for axis in text.split()[-1].split(":")] if text else []
    return tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in axes)
