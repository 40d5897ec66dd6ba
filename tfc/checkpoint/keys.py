"""Which entry of a checkpoint restores which variable or table, going by a graph's messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tfc.capi import protos
from tfc.checkpoint import state
from tfc.errors import InvalidArgumentError
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.names import node_name
from tfc.handles import dtypes

if TYPE_CHECKING:
    from tfc.checkpoint.reader import CheckpointReader

_MOST_KEYS = 2**20

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Entry(NamedTuple):
    """Where a value is: its key, and for one piece of a partitioned variable, which piece."""

    key: str
    piece: tuple[slice, ...] = ()


class Write(NamedTuple):
    """A node that sets a variable or table, and the entry of each part if it restores them."""

    target: protos.Message
    entries: list[Entry]


# By a variable's or table's identity and the suffix of a part, the entries that savers read.
SaverEntries: TypeAlias = Mapping[tuple[tuple[bytes, bytes], str], Sequence[Entry]]
# What a tensor is known to be: a NodeDef's output, or an entry that a restore op read.
_Origin: TypeAlias = protos.Message | Entry | None


class Keys:
    """Looks under a node's own key, then where the graph's savers and TensorFlow 2 would.

    `savers` is called only if the first fails. What is in `preferred` comes before all of those.
    """

    def __init__(
        self,
        reader: CheckpointReader,
        savers: Callable[[], SaverEntries] = dict,
        preferred: SaverEntries | None = None,
    ) -> None:
        self._reader, self._savers, self._preferred = reader, savers, preferred or {}

    @classmethod
    def of(cls, reader: CheckpointReader, graph_def: protos.Message, restore_op: str = "") -> Keys:
        """Return the keys for a GraphDef. Those that `restore_op` reads are preferred."""
        nodes, functions = messages.index(graph_def), messages.functions(graph_def)
        own = saver_entries(nodes, functions, [restore_op]) if restore_op else None
        return cls(reader, lambda: saver_entries(nodes, functions), own)

    def find(self, key: str, node: protos.Message, suffix: str = "") -> Entry | None:
        """Return the entry for one part of what `state.state_nodes` gave, if there is one."""
        if not self._preferred and key + suffix in self._reader:
            return Entry(key + suffix)
        found = self._candidates(key, state.identity(node), suffix)
        return next((entry for entry in found if entry.key in self._reader), None)

    def _candidates(self, key: str, identity: tuple[bytes, bytes], suffix: str) -> Iterator[Entry]:
        yield from self._preferred.get((identity, suffix), ())
        yield Entry(key + suffix)
        yield from self._by_saver.get((identity, suffix), ())
        shared = identity[1].decode(errors="replace")
        for name in (key + suffix, shared + suffix):
            if name in self._by_object:
                yield Entry(self._by_object[name])
        yield Entry(shared + suffix)

    @cached_property
    def _by_saver(self) -> SaverEntries:
        return self._savers()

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


def saver_entries(
    nodes: messages.Nodes,
    functions: Mapping[str, protos.Message],
    roots: Iterable[str] | None = None,
) -> SaverEntries:
    """Return what the restore ops that `roots` run, or all of them, assign; the last first."""
    running = nodes if roots is None else messages.ancestors(nodes, roots)
    found: dict[tuple[tuple[bytes, bytes], str], list[Entry]] = {}
    for target, entries in writes(nodes, functions, [name for name in nodes if name in running]):
        for part, entry in zip(state.parts(target), entries, strict=False):
            found.setdefault((state.identity(target), part.suffix), []).insert(0, entry)
    return found


def writes(
    nodes: messages.Nodes, functions: Mapping[str, protos.Message], running: Iterable[str]
) -> Iterator[Write]:
    """Yield each assignment and table update by the nodes named, and by what they call."""
    return _Tracer(nodes, functions, {}, ()).writes(nodes[n] for n in running if n in nodes)


class _Tracer:
    """Follows the tensors of one body back to state, constants and restore ops."""

    def __init__(
        self,
        nodes: messages.Nodes,
        functions: Mapping[str, protos.Message],
        arguments: Mapping[str, _Origin],
        callers: tuple[str, ...],
    ) -> None:
        self._nodes, self._functions, self._arguments = nodes, functions, arguments
        self._callers = callers
        self._entries: dict[str, list[Entry]] = {}

    def writes(self, nodes: Iterable[protos.Message]) -> Iterator[Write]:
        for node in nodes:
            if node.op in kinds.ASSIGNMENTS or node.op in kinds.TABLE_WRITES:
                target, *values = [*map(self._origin, messages.data_inputs(node))] or [None]
                if target is not None and not isinstance(target, Entry):
                    entries = [value for value in values if isinstance(value, Entry)]
                    if target.op in kinds.STATE:
                        yield Write(target, entries if len(entries) == len(values) else [])
            elif self._functions:
                yield from self._call(node)

    def _call(self, node: protos.Message) -> Iterator[Write]:
        name = node.attr["f"].func.name if node.op in kinds.CALLS and "f" in node.attr else node.op
        if name in self._functions and name not in self._callers and len(self._callers) < 32:
            function = self._functions[name]
            pairs = zip(function.signature.input_arg, messages.data_inputs(node), strict=False)
            arguments = {argument.name: self._origin(edge) for argument, edge in pairs}
            body = {inner.name: inner for inner in function.node_def}
            tracer = _Tracer(body, self._functions, arguments, (*self._callers, name))
            yield from tracer.writes(function.node_def)

    def _origin(self, edge: str) -> _Origin:
        for _ in range(8):  # A damaged file may have a cycle.
            node = self._nodes.get(node_name(edge))
            if edge in self._arguments or node is None:
                return self._arguments.get(edge)
            if node.op in kinds.RESTORERS:
                index = edge.rpartition(":")[2] if ":" in edge else "0"
                entries = self._restored(node)
                known = index.isdecimal() and int(index) < len(entries)
                return entries[int(index)] if known else None
            if node.op != "Identity" or not node.input:
                return node
            edge = node.input[0]
        return None

    def _restored(self, node: protos.Message) -> list[Entry]:
        if node.name not in self._entries:
            self._entries[node.name] = []
            texts: list[list[str]] = [*map(self._strings, messages.data_inputs(node)[1:]), [], []]
            keys, pieces = texts[:2]
            try:
                pairs = zip(keys, pieces + [""] * len(keys), strict=False)
                self._entries[node.name] = [Entry(key, _piece(piece)) for key, piece in pairs]
            except (ValueError, IndexError):
                pass  # The op itself refuses such a piece.
        return self._entries[node.name]

    def _strings(self, edge: str) -> list[str]:
        node = self._origin(edge)
        if node is None or isinstance(node, Entry) or "value" not in node.attr:
            return []
        tensor = node.attr["value"].tensor
        if tensor.dtype != dtypes.string.code or tensors.size_of(tensor) > _MOST_KEYS:
            return []
        try:
            items = tensors.to_array(tensor).flat
        except InvalidArgumentError:
            return []
        return [text.decode("utf-8", "surrogateescape") for text in items]


def _piece(text: str) -> tuple[slice, ...]:
    """Read "10 4 0,5:-": the whole shape, then for each axis its start and length, or all."""
    axes = [axis.partition(",") for axis in text.split()[-1].split(":")] if text else []
    return tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in axes)
