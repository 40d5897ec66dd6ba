"""Opening a GraphDef for changes, and writing them back."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator

from tfc.capi import protos
from tfc.graphdef import messages, walk
from tfc.graphdef.editor.body import Body
from tfc.graphdef.editor.functions import Functions


class Editor:
    """A GraphDef as its `main` body and its `functions`. Its own NodeDefs are changed in place."""

    def __init__(self, graph_def: protos.Message) -> None:
        self.graph_def = graph_def
        self.main = Body(graph_def.node)
        self.functions = Functions(graph_def.library.function)

    def function_bodies(self, having: Container[str]) -> Iterator[tuple[str, Body]]:
        """Yield the name and body of each function with one of these ops, templates aside."""
        for name, function in list(self.functions.defs.items()):
            if not function.signature.attr and any(n.op in having for n in function.node_def):
                yield name, self.functions.body(name)

    def drop_functions(self, names: Collection[str]) -> None:
        """Remove functions from the library."""
        self.functions.defs = {n: f for n, f in self.functions.defs.items() if n not in names}

    def save(self) -> None:
        """Bring the GraphDef up to date with the nodes and functions that were added or removed."""
        _update(self.graph_def.node, self.main.nodes.values())
        _update(self.graph_def.library.function, self.functions.defs.values())
        messages.drop_dangling_colocation(self.graph_def.node)
        self.main.replace_nodes(messages.index(self.graph_def))
        self.functions.defs = messages.functions(self.graph_def)

    def extract(self, into: protos.Message) -> None:
        """Copy the main body, in order, and the functions that it needs into an empty GraphDef."""
        into.versions.CopyFrom(self.graph_def.versions)
        into.node.extend(self.main.nodes.values())
        into.library.function.extend(self.called_functions())

    def called_functions(self) -> list[protos.Message]:
        """Return the FunctionDefs that the main body needs."""
        used = walk.called_functions(self.main.nodes.values(), self.functions.defs)
        return [self.functions.defs[name] for name in sorted(used)]


def _update(field: protos.Message, wanted: Collection[protos.Message]) -> None:
    """Make a repeated field hold `wanted`, without copying the messages that it holds already."""
    held = list(field)
    present, kept = set(map(id, held)), set(map(id, wanted))
    if not present <= kept:
        # Sorting moves no data, and deleting one by one would take quadratic time.
        field.sort(key=lambda message: id(message) not in kept)
        del field[len(present & kept) :]
    field.extend(message for message in wanted if id(message) not in present)
