"""What an export would leave out of the SavedModel that its model came from."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tfc.capi import protos
from tfc.errors import FailedPreconditionError, ModelWarning, listing, warn
from tfc.graphdef import messages
from tfc.graphdef.names import node_name
from tfc.loading.signatures import read_signatures
from tfc.programs.session import Signature


def incomplete_signatures(
    meta_graph: protos.Message, loaded: Container[str], original: messages.Nodes
) -> list[str]:
    """Name the signatures with nodes that were not `loaded`. `original` may be empty."""

    def nodes_of(signature: Signature) -> set[str]:
        inputs, outputs = signature.inputs.values(), signature.outputs.values()
        return {*map(node_name, inputs), *messages.ancestors(original, outputs, set(inputs))}

    signatures = read_signatures(meta_graph).items()
    return [name for name, one in signatures if not all(n in loaded for n in nodes_of(one))]


def check(
    folder: str,
    present: Iterable[protos.Message],
    origin: protos.Message,
    loaded: Container[str],
    replaced: Container[str],
    loses_objects: bool,
) -> None:
    """Refuse to overwrite a model with a part of itself, and warn of such a part elsewhere.

    `present` are the MetaGraphDefs in `folder`. Signatures in `replaced` are written anew.
    """
    tag_sets = {tuple(meta.meta_info_def.tags): meta for meta in present}
    same = tag_sets.pop(tuple(origin.meta_info_def.tags), None)
    if same is not None and same.signature_def != origin.signature_def:
        same = None
    original = {} if same is None else messages.index(same.graph_def)
    missing = incomplete_signatures(origin, loaded, original)
    lost = [f"the signature {name!r}" for name in missing if name not in replaced]
    if loses_objects:
        lost.append("its Python objects")
    if same is not None and origin.signature_def:
        lost += [f"the graph with the tags {list(tags)}" for tags in tag_sets]
        if lost:
            raise FailedPreconditionError(
                f"exporting over {folder} would lose {listing(lost)}, which the load left out. "
                "Export to another folder, or load with the op_libraries= that it needs."
            )
    if lost:
        message = f"the export lacks {listing(lost)}, which the load left out"
        warn(message, ModelWarning)
