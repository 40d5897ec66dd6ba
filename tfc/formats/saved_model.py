"""A SavedModel: graphs by their tags, with variables/ and assets/ beside them."""

from __future__ import annotations

import os

from tfc.capi import protos
from tfc.checkpoint import finding
from tfc.errors import ModelFormatError, NotFoundError, listing
from tfc.formats import meta_graph, parsing, saved_structures
from tfc.formats.records import ModelFile, Source


def read(file: ModelFile) -> Source | None:
    """Return the graph with the wanted tags, or None if the file is of another kind."""
    parsed = parsing.parse_as("SavedModel", file.data, file.label)
    if parsed is None:
        return None
    graphs = parsed.message.meta_graphs
    tag_sets = [sorted(graph.meta_info_def.tags) for graph in graphs]
    chosen = graphs[tag_sets.index(_choose_tags(tag_sets, file.tags, file.label))]
    if chosen.object_graph_def.concrete_functions:
        _follow_objects(chosen)
    source = meta_graph.source_of(chosen, file, "SavedModel", is_text=parsed.is_text)
    source.tag_sets = tag_sets
    source.structures.update(saved_structures.read(chosen))
    if file.path is not None:
        prefix = os.path.join(os.path.dirname(file.path), "variables", "variables")
        source.checkpoint = finding.existing(prefix)
    return source


def offer_function(source: Source, name: str | None) -> None:
    """Make signatures of the saved functions, if `name` is not among those that the file has."""
    chosen = source.meta_graph
    if source.kind != "SavedModel" or name is None or name in chosen.signature_def:
        return
    if chosen.object_graph_def.concrete_functions:
        from tfc.formats import saved_functions

        saved_functions.add_signatures(chosen)
        source.structures.update(saved_structures.read(chosen))
        source.mark_edited()


def _follow_objects(chosen: protos.Message) -> None:
    """Bring the graph in line with the objects that TensorFlow 2's own loader would build."""
    from tfc.formats import saved_objects

    saved_objects.merge_duplicate_variables(chosen)
    saved_objects.drop_stray_variables(chosen)
    if all(name.startswith("__saved_model_") for name in chosen.signature_def):
        from tfc.formats import saved_functions

        saved_functions.add_signatures(chosen)


def _choose_tags(tag_sets: list[list[str]], tags: list[str] | None, label: str) -> list[str]:
    choices = listing(tag_sets)
    if tags is None:
        serving = [found for found in tag_sets if "serve" in found]
        for candidates in (tag_sets, serving, [found for found in serving if len(found) == 1]):
            if len(candidates) == 1:
                return candidates[0]
        raise ModelFormatError(f"{label} holds several graphs. Choose with tags=: {choices}")
    wanted = sorted(set(",".join(tags).split(",")) - {""})
    if wanted in tag_sets:
        return wanted
    wider = [found for found in tag_sets if set(wanted) <= set(found)]
    if len(wider) != 1:
        raise NotFoundError(f"{label} has no graph with tags {wanted}. It has: {choices}")
    return wider[0]
