"""Recognising tables without importing the libraries that make them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfc.models.signature import TensorSpec

_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "geopandas")


def is_frame(item: Any) -> bool:
    """Whether `item` is a DataFrame or an Arrow table."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(item).__mro__)
    return hasattr(type(item), "columns") and any(name in _FRAME_LIBRARIES for name in libraries)


def is_records(item: Any) -> bool:
    """Whether `item` is a list of dicts."""
    return isinstance(item, list | tuple) and bool(item) and isinstance(item[0], Mapping)


def has_column_shape(spec: TensorSpec) -> bool:
    """Whether an input takes one value a row, but with more axes than a column has."""
    return spec.shape is not None and len(spec.shape) > 1 and set(spec.shape[1:]) == {1}
