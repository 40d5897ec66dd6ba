"""The columns of tables in memory. pandas, Polars and Arrow are used only if the caller has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import ConversionError, InvalidArgumentError, listing


class Frame(NamedTuple):
    """A table. `column` gives a list or an array by name, with None for a missing value."""

    names: list[Any]
    column: Callable[[Any], Any]
    rows: int
    sparse: Collection[Any] = ()  # The names that only some of the records have.


def of_library(table: Any) -> Frame:
    """Read a DataFrame of pandas or Polars, or an Arrow table."""
    if hasattr(table, "column_names"):
        return Frame(table.column_names, lambda name: table[name].to_pylist(), len(table))
    convert = _from_pandas if hasattr(table, "iloc") else _from_polars
    return Frame(list(table.columns), lambda name: convert(table[name]), len(table))


def of_records(records: Sequence[Any], origin: str) -> Frame:
    """Read a list of dicts. Raises `ConversionError` if one is no dict."""
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise ConversionError(
                f"record {index} of {origin} is a {type(record).__name__}; expected a dict"
            )
    counts = Counter(name for record in records for name in record)
    sparse = {name for name, count in counts.items() if count < len(records)}
    return Frame(list(counts), lambda name: [x.get(name) for x in records], len(records), sparse)


def of_columns(table: Mapping[str, Any]) -> tuple[Frame, dict[str, Any]]:
    """Read a dict of columns, and return its scalars apart. Raises if the lengths differ."""
    scalars = {name: value for name, value in table.items() if _is_scalar(value)}
    columns = {name: as_column(value) for name, value in table.items() if name not in scalars}
    lengths = set(map(len, columns.values()))
    if len(lengths) != 1:
        found = listing(f"{name!r} has {len(column)}" for name, column in columns.items())
        raise InvalidArgumentError(f"expected columns of one length in the dict, got: {found}")
    return Frame(list(columns), columns.__getitem__, lengths.pop()), scalars


def as_column(values: Any) -> Any:
    """Return a Series or another sequence as a list or an array."""
    if hasattr(values, "iloc"):
        return _from_pandas(values)
    if hasattr(values, "null_count") and hasattr(values, "to_list"):
        return _from_polars(values)
    return values if isinstance(values, list | np.ndarray) else list(values)


def _is_scalar(value: Any) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", None) != 0
    return isinstance(value, str | bytes) or not is_sized


def _from_pandas(series: Any) -> Any:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy()
    return [None if gap else x for x, gap in zip(series.tolist(), series.isna(), strict=True)]


def _from_polars(series: Any) -> Any:
    is_plain = series.dtype.is_numeric() and not series.null_count()
    return series.to_numpy() if is_plain else series.to_list()
