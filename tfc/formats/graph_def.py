"""A GraphDef file, frozen or not."""

from __future__ import annotations

from tfc.formats import parsing, tfjs_graph
from tfc.formats.records import ModelFile, Source


def read(file: ModelFile) -> Source | None:
    """Return the graph, or None if the file is of another kind."""
    parsed = parsing.parse_as("GraphDef", file.data, file.label)
    if parsed is None:
        return None
    if (converted := tfjs_graph.with_weights_beside(parsed.message, file)) is not None:
        return converted
    source = Source(file.label, "GraphDef", parsed.message, is_text=parsed.is_text)
    if not parsed.is_text:
        source.data = file.data
    return source
