"""Edges from an op that the registry does not know, which a function spells "op:output:1"."""

from __future__ import annotations

from tfc.graphdef.editor.body import Body
from tfc.graphdef.messages import Node
from tfc.graphdef.names import edge_to, node_name, split_name


def number_outputs(body: Body, node: Node) -> None:
    """Spell the edges from such an op by index, before it is replaced.

    The op must have one named output, which may be a list.
    """
    edges = [*body.results, *(edge for reader in body.readers(node.name) for edge in reader.input)]
    moved = {
        edge: edge_to(node.name, split_name(edge)[1])
        for edge in edges
        if node_name(edge) == node.name and ":" in edge
    }
    body.rewire(moved)
    body.results[:] = [moved.get(edge, edge) for edge in body.results]
