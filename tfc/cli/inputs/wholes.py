"""Ragged and sparse values, dicts and tuples in JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfc.graphdef.structure import RAGGED, SPARSE_PARTS, Structure
from tfc.handles.convert import Array
from tfc.inputs import composites
from tfc.inputs.specs import TensorSpec
from tfc.inputs.structured import Binder, depth_of
from tfc.io import numerals


def taken(
    value: Any, key: str, structure: Structure, specs: Mapping[str, TensorSpec]
) -> tuple[dict[str, Array], Any]:
    """Return the parts of the whole values in what was read for `key`, and what is left of that."""
    whole = specs[key].part_of
    is_entries = isinstance(value, dict) and value.keys() == set(SPARSE_PARTS)
    if whole and (is_entries or not isinstance(value, dict)):
        # Rows are nested more deeply than their values, which may be given as a part.
        is_deeper = depth_of(value) > len(specs[key].shape or (None,))
        if is_entries or (whole.kind == RAGGED and is_deeper):
            return composites.parts_of(value, whole, numerals.as_dtype), None
    if not isinstance(value, dict):
        return {}, value
    binder = Binder(specs, (), structure, convert=numerals.as_dtype)
    left = binder.named(value)
    return {key: left.pop(key) for key in binder.made}, left
