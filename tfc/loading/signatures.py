"""Reading a model's inputs and outputs from a SavedModel's signatures."""

from __future__ import annotations

from collections.abc import Mapping

from tfc.capi import protos
from tfc.errors import ModelFormatError, NotFoundError, did_you_mean, listing
from tfc.formats.meta_graph import key_order
from tfc.graphdef.names import tensor_name
from tfc.graphdef.structure import Structure
from tfc.handles import shapes
from tfc.handles.shapes import Shape
from tfc.programs.session import Signature

DEFAULT = "serving_default"
CALL = "__call__"  # The saved function that a SavedModel without signatures is called by.
INIT_OP = "__saved_model_init_op"


def read_signatures(
    meta_graph: protos.Message, structures: Mapping[str | None, Structure] = {}
) -> dict[str, Signature]:
    """Return the signatures that can be called, sorted, since protobuf's maps have no order."""
    found = {}
    for name in sorted(meta_graph.signature_def if meta_graph is not None else ()):
        definition = meta_graph.signature_def[name]
        if not name.startswith("__saved_model_") and definition.outputs:
            declared: dict[str, Shape] = {}
            inputs, outputs = (
                _tensors(getattr(definition, side), key_order(meta_graph, name, side), declared)
                for side in ("inputs", "outputs")
            )
            found[name] = Signature(inputs, outputs, declared, structures.get(name))
    return found


def _tensors(infos: protos.Message, keys: list[str], declared: dict[str, Shape]) -> dict[str, str]:
    """A sparse or ragged value gets one key for each of its dense parts."""
    names = {}
    pending = [(key, infos[key]) for key in reversed(keys)]
    while pending:
        key, info = pending.pop()
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                names[f"{key}/{part}"] = tensor_name(
                    getattr(info.coo_sparse, f"{part}_tensor_name")
                )
        elif info.HasField("composite_tensor"):
            parts = list(enumerate(info.composite_tensor.components))
            pending += [(f"{key}/{position}", part) for position, part in reversed(parts)]
        else:
            names[key] = tensor_name(info.name)
            # Old exports wrote an empty shape for an unknown one.
            declared[names[key]] = shapes.from_proto(info.tensor_shape) or None
    return names


def choose_signature(
    signatures: dict[str, Signature], wanted: str | None, label: str, required: bool
) -> str | None:
    """Return the signature that was asked for, or the one sensible choice."""
    if wanted in signatures:
        return wanted
    if not signatures and (required or wanted is not None):
        raise ModelFormatError(
            f"{label} has no signature or saved function, so nothing says how to call it. Name "
            "its tensors with inputs= and outputs=, or export it again with signatures= set."
        )
    if wanted is not None:
        raise NotFoundError(
            f"{label} has no signature {wanted!r}. It has: {listing(signatures, 30)}."
            + did_you_mean(wanted, signatures)
        )
    for usual in (DEFAULT, CALL):
        if usual in signatures:
            return usual
    if len(signatures) == 1:
        return next(iter(signatures))
    if required:
        raise ModelFormatError(
            f"{label} has several signatures and no default. "
            f"Choose one with signature=: {listing(signatures, 30)}."
        )
    return None
