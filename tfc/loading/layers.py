"""Finding the tensor that a layer gives, also inside functions, from the names of its nodes.

A layer's ops share a name scope, and its result is what the rest of the graph reads of them.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from tfc.capi import protos
from tfc.errors import NotFoundError, listing
from tfc.formats.records import Source
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Editor, Inliner
from tfc.graphdef.messages import attribute, control_inputs, data_inputs
from tfc.graphdef.names import edge_to, node_name, split_name, tensor_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes

_Path = tuple[str, ...]
_SOURCES = kinds.FEEDABLE | kinds.RANDOM | kinds.ITERATOR_READS | kinds.QUEUE_READS
_CALL_SCOPE = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
# Scopes that TensorFlow's own functions open within a layer.
_OP_SCOPE = re.compile(
    r"(batchnorm|moments|einsum|Gelu|Conv1D|convolution|(Max|Avg)Pool1[dD]|while|cond)(_\d+)?"
)
_NUMBER = re.compile(r"_\d+$")


def find_in_source(
    source: Source, names: Iterable[str], fed: Container[str], roots: list[str]
) -> dict[str, str]:
    """Return tensors for those of `names` that are found, and for all other layers by name.

    The calls behind `roots` are inlined in `source`. The names in `fed` are to be inputs.
    """
    if source.layers:
        found = {name: tensor for name in names if (tensor := find_listed(source.layers, name))}
        return {**source.layers, **found}
    layers = Layers(source.graph_def, roots)
    found = {**layers.named, **{name: tensor for name in names if (tensor := layers.find(name))}}
    # A function waits for each of its stateful ops, even for one whose result is now given.
    for edge in (f"^{node_name(tensor)}" for name, tensor in found.items() if name in fed):
        for reader in layers.body.readers(edge[1:]):
            reader.input[:] = [other for other in reader.input if other != edge]
    layers.save()
    source.mark_edited()
    return found


def find_listed(layers: Mapping[str, str], name: str) -> str | None:
    """Look in a file's own list of layers, where one in a nested model is "outer/inner"."""
    found = [name] if name in layers else [key for key in layers if key.endswith(f"/{name}")]
    if len(found) > 1:
        raise _ambiguous(name, found)
    return layers[found[0]] if found else None


class Layers:
    """The layers behind the tensors `roots`. It inlines their calls, in `editor` and in place.

    `body` is then the part of the graph that the roots need. `calls` are the nodes that were calls.
    """

    def __init__(self, graph_def: protos.Message, roots: Iterable[str]) -> None:
        self.editor = Editor(graph_def)
        self.body = body = self.editor.main
        self._everything = body.nodes
        body.results = [edge_to(*split_name(root)) for root in roots]
        body.prune()
        self._before = before = {name: node.op for name, node in body.nodes.items()}
        Inliner(self.editor.functions).inline(body)
        self.calls = [name for name, op in before.items() if body.nodes[name].op != op]
        self._wait_only_for_effects()
        body.prune()
        self._activations = self._find_activations()

    def save(self) -> None:
        """Bring the GraphDef up to date, with the nodes that the roots do not need too."""
        self.body.replace_nodes({**self._everything, **self.body.nodes})
        self.editor.save()

    def find(self, name: str) -> str | None:
        """Return the tensor for a layer's name, or for the end of a tensor's, or None.

        Raises `NotFoundError` with the choices if several are meant.
        """
        found = self._by_name.get(name) or self._tensors_ending_in(name)
        if len(found) > 1:
            raise _ambiguous(name, map(self.short_name, found))
        return tensor_name(found[0]) if found else None

    @cached_property
    def named(self) -> dict[str, str]:
        """Each layer's result, under the shortest name that finds it, in running order."""
        position = {name: i for i, name in enumerate(self.body.nodes)}
        ops, rows = set(map(_parts, self.body.nodes)), []
        for path, results in self._results.items():
            if path in ops or any(map(_OP_SCOPE.fullmatch, path)):
                continue
            for tensor in results:
                names = (n for n in self._names(path) if self._by_name[n] == [tensor])
                free = (name for name in names if name not in self._everything)
                name = next(free, None) or self.short_name(tensor)
                rows.append((position[node_name(tensor)], -len(path), name, tensor_name(tensor)))
        return {name: tensor for _, _, name, tensor in sorted(rows)}

    @property
    def tensors(self) -> list[str]:
        """Every tensor in use that depends on an input, in running order."""
        read = {edge for name in self._activations for edge in data_inputs(self.body.nodes[name])}
        used: dict[str, list[str]] = {}
        for edge in sorted({*read, *self.body.results}, key=split_name):
            used.setdefault(node_name(edge), []).append(tensor_name(edge))
        return [t for n in self.body.nodes if n in self._activations for t in used.get(n, ())]

    def _wait_only_for_effects(self) -> None:
        """Waiting for a call's results would tie a layer that is fed to the layers before it."""
        nodes = self.body.nodes
        for node in nodes.values():
            for edge in control_inputs(node):
                call = nodes.get(edge[1:])
                if call is None or call.op != "IdentityN" or not call.input:
                    continue
                if call.input[0].startswith(f"{call.name}/output") and call.input[0] in nodes:
                    node.input.remove(edge)
                    waits = control_inputs(nodes[call.input[0]])
                    self.body.set_inputs(node, [*data_inputs(node), *waits])

    def _find_activations(self) -> set[str]:
        readers = messages.consumers(self.body.nodes, control=False)
        sources = [name for name, node in self.body.nodes.items() if node.op in _SOURCES]
        return set(closure(sources, readers.__getitem__))

    @cached_property
    def _results(self) -> dict[_Path, list[str]]:
        """By scope, the tensors that leave it."""
        nodes = self.body.nodes
        parts = {name: _parts(name) for name in nodes if name in self._activations}
        known = {path[:-1] for path in parts.values()}
        # The last op of a scope may bear the scope's own name.
        scopes = {name: path if path in known else path[:-1] for name, path in parts.items()}
        uses = [(edge, path) for name, path in scopes.items() for edge in data_inputs(nodes[name])]
        leaving: dict[_Path, dict[str, None]] = {}
        for edge, reader in (*uses, *((result, ()) for result in self.body.results)):
            path = scopes.get(node_name(edge), ())
            while path != reader[: len(path)]:
                leaving.setdefault(path, {})[edge] = None
                path = path[:-1]
        return {path: self._without_masks(list(edges)) for path, edges in leaving.items()}

    def _without_masks(self, edges: list[str]) -> list[str]:
        if len(edges) == 1:
            return edges
        nodes = self.body.nodes
        return [e for e in edges if messages.tensor_type(nodes, e) is not dtypes.bool_] or edges

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """A name means the outermost scopes that end in it. The layers' own names come first."""
        found: dict[str, list[str]] = {}
        ranks: dict[str, tuple[bool, int]] = {}
        for path, results in self._results.items():
            own = set(_endings(self._as_layers(path)))
            for name in self._names(path):
                rank = name not in own, len(path)
                if rank < ranks.setdefault(name, rank):
                    ranks[name], found[name] = rank, []
                if rank == ranks[name]:
                    found[name] = list(dict.fromkeys([*found.get(name, ()), *results]))
        return found

    def _names(self, path: _Path) -> list[str]:
        return list(dict.fromkeys([*_endings(self._as_layers(path)), *_endings(path)]))

    def _as_layers(self, path: _Path) -> _Path:
        return tuple(_NUMBER.sub("", part) for part in path) if self._is_numbered else path

    @cached_property
    def _is_numbered(self) -> bool:
        """Early Keras 3 numbers every scope: "dense" is "dense_1", and "dense_1" is "dense_1_2".

        The variables tell that from layers with numbers in their names.
        """
        nodes = self.body.nodes
        numbered = False
        for read in nodes.values():
            name = self._variable_behind(read)
            if name is None or len(scope := _parts(read.name)[:-1]) < 2:
                continue
            owners = name.split("/")[:-1]
            if not all(map(_NUMBER.search, scope[:2])) or (owners and owners[-1] in scope[1:]):
                return False
            numbered = True
        return numbered

    def _variable_behind(self, read: messages.Node) -> str | None:
        """Return the name of the variable that a node reads, or read before it was frozen."""
        source = self.body.nodes.get(read.input[0]) if read.input else None
        if source is None:
            return None
        if read.op in kinds.VARIABLE_READS:
            name = attribute(source, "shared_name")
            return name if isinstance(name, str) else None
        was_read = _NUMBER.sub("", read.name).endswith("/ReadVariableOp")
        # TensorFlow's own freezing names the constant after the read, which tells nothing.
        is_named = source.op in kinds.CONSTANTS and "ReadVariableOp" not in source.name
        return source.name if was_read and is_named else None

    def _tensors_ending_in(self, name: str) -> list[str]:
        wanted, index = split_name(name)
        if wanted in self.body.nodes:
            found = [wanted]
        else:
            found = [
                n for n in self._by_leaf.get(wanted.rpartition("/")[2], ()) if _ends(n, wanted)
            ]
        # A bare "Relu" or "output" is too likely a mistyped key.
        counts = {n: len(messages.output_types(self.body.nodes[n])) for n in found if "/" in wanted}
        return [edge_to(node, index) for node, count in counts.items() if index < count]

    @cached_property
    def _by_leaf(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.body.nodes:
            found.setdefault(name.rpartition("/")[2], []).append(name)
        return found

    def short_name(self, tensor: str) -> str:
        """Return a name for a tensor of `body`, without the calls that it was inlined from."""
        node, index = split_name(tensor)
        if node in self._before:
            return tensor_name(tensor)
        tensor = edge_to(node, index)
        names = (edge_to(ending, index) for ending in _endings(_parts(node)))
        unique = (n for n in names if n not in self._by_name)
        return next((n for n in unique if self._tensors_ending_in(n) == [tensor]), tensor)


def _ambiguous(name: str, choices: Iterable[str]) -> NotFoundError:
    return NotFoundError(
        f"{name!r} is not one tensor: a layer of that name has several results, or is there more "
        f"than once. Name one of {listing(map(repr, choices))}."
    )


def _parts(name: str) -> _Path:
    """Split a node's name, leaving out the calls that it was inlined from."""
    *scopes, last = name.split("/")
    return *(part for part in scopes if not _CALL_SCOPE.fullmatch(part)), last


def _endings(path: Sequence[str]) -> Iterator[str]:
    return ("/".join(path[start:]) for start in reversed(range(len(path))))


def _ends(node: str, ending: str) -> bool:
    return f"/{'/'.join(_parts(node))}".endswith(f"/{ending}")
