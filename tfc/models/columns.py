"""Feeding a table's columns to the inputs, and the features of Examples, that have their names."""

from __future__ import annotations

import base64
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.errors import CallError, ConversionError, InvalidArgumentError, listing, nearest, warn
from tfc.files import read_bytes, valid
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.io import examples, frames, numerals, records, table_layout, tables
from tfc.io.frames import Frame
from tfc.io.table_layout import TableOptions
from tfc.io.text import as_text, match_names
from tfc.models.table_kinds import has_column_shape, is_records

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.models.base_runner import BaseRunner
    from tfc.models.signature import TensorSpec


class Wanted(NamedTuple):
    """The inputs that a table may fill, those that it must, and the features of each."""

    specs: Mapping[str, TensorSpec]
    required: Collection[str]
    features: Mapping[str, Sequence[Feature]]

    @classmethod
    def of(cls, runner: BaseRunner, given: Collection[str] = ()) -> Wanted:
        """Return what a model wants besides the inputs that are `given`."""
        specs = {key: spec for key, spec in runner.input_specs.items() if key not in given}
        return cls(
            specs,
            [key for key in runner.required if key in specs],
            {key: found for key, found in runner.features.items() if key in specs},
        )

    @property
    def fields(self) -> dict[str, TensorSpec | Feature]:
        """All that a column can be named after."""
        features = {each.name: each for found in self.features.values() for each in found}
        return {**{k: s for k, s in self.specs.items() if k not in self.features}, **features}

    @property
    def only(self) -> TensorSpec | None:
        """The input that takes a table whole, when no column is named after one."""
        keys = list(self.required or self.specs)
        return self.specs[keys[0]] if len(keys) == 1 and keys[0] not in self.features else None


class Bound(NamedTuple):
    """A table's columns, by the input or feature that each is for."""

    wanted: Wanted
    columns: dict[str, Any]
    rows: int
    origin: str
    first: int = 0  # The number of the first row, for messages.

    def row(self, index: int) -> Bound:
        """Return a table of one of the rows."""
        columns = {name: column[index : index + 1] for name, column in self.columns.items()}
        return self._replace(columns=columns, rows=1, first=index)

    def feeds(self) -> dict[str, Any]:
        """Raises `ConversionError` for a value that does not fit."""
        feeds = {}
        for key, spec in self.wanted.specs.items():
            features = [f for f in self.wanted.features.get(key, ()) if f.name in self.columns]
            if features:
                feeds[key] = as_input(self._examples(features), spec, self.origin)
            elif key in self.columns:
                feeds[key] = as_input(self.columns[key], spec, self.origin, self.first)
        return feeds

    def _examples(self, features: list[Feature]) -> list[bytes]:
        lists = [(feature, self._lists(feature)) for feature in features]
        return [
            examples.serialized({f.name: (f.dtype, x[row]) for f, x in lists if x[row] is not None})
            for row in range(self.rows)
        ]

    def _lists(self, feature: Feature) -> list[Any]:
        """Return each row's values as a flat list of the feature's type, or None."""
        column, what = self.columns[feature.name], f"{feature.name!r} in {self.origin}"
        lists: list[Any]
        if isinstance(column, np.ndarray) and column.dtype.kind in "iub" and len(column):
            lists = numerals.as_dtype(column, feature.dtype, what).reshape(len(column), -1).tolist()
        else:
            cells = column.tolist() if isinstance(column, np.ndarray) else column
            lists = [
                _feature_values(cell, feature, f"{what}, row {self.first + row},")
                for row, cell in enumerate(cells)
            ]
        shape = feature.shape or ()
        size = None if None in shape else math.prod(filter(None, shape))
        for row, values in enumerate(lists):
            if values is not None and size is not None and len(values) != size:
                raise ConversionError(
                    f"{what}, row {self.first + row}, has {len(values)} values, but the feature's "
                    f"shape is {shape_text(feature.shape)}"
                )
        return lists


def _feature_values(cell: Any, feature: Feature, what: str) -> list[Any] | None:
    if cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell)):
        return None
    if type(cell) is float and feature.dtype is dtypes.float32 and abs(cell) < 3e38:
        return [cell]
    if type(cell) is str and feature.dtype is dtypes.string:
        return [valid(cell, what.rstrip(","), None).encode("utf-8", "surrogateescape")]
    return list(numerals.as_dtype(from_base64(cell), feature.dtype, what).ravel().tolist())


def from_base64(value: Any) -> Any:
    """Turn each {"b64": ...}, as Serving's JSON spells bytes, into those bytes."""
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return [from_base64(item) for item in value]
    if not (isinstance(value, dict) and value.keys() == {"b64"}):
        return value
    try:
        return base64.b64decode(value["b64"].replace("-", "+").replace("_", "/"), validate=True)
    except (ValueError, AttributeError):
        raise ConversionError(f"{repr(value)[:60]} does not hold base64") from None


def as_input(column: Any, spec: TensorSpec, origin: str, first: int = 0) -> Array:
    """Return a column as an input takes it. A scalar input gets the value that all rows share."""
    what = f"{spec.name!r} in {origin}"
    if isinstance(column, list):
        for row, cell in enumerate(column):
            if cell is None:
                raise ConversionError(f"{what} has no value in row {first + row}; fill or drop it")
    array = numerals.as_dtype(column, spec.dtype, what)
    if array.ndim == 1 and has_column_shape(spec):
        return array.reshape(len(array), *[1] * (len(spec.shape or ()) - 1))
    if spec.shape == () and array.ndim == 1:
        if not len(array) or (array[1:] != array[:1]).any():
            raise InvalidArgumentError(
                f"the input {spec.name!r} takes one value, but {origin} has {len(array)} rows that "
                "differ. Run them one by one, as run_batches does."
            )
        return array[:1].reshape(())
    return array


def bind(wanted: Wanted, item: Any) -> Bound:
    """Match a DataFrame, a list of records, or a CSV or TFRecord file to the inputs.

    Raises `CallError` if a column is lacking.
    """
    if isinstance(item, str | os.PathLike):
        return _bind_file(wanted, os.fsdecode(item))
    if is_records(item):
        return bind_frame(wanted, frames.of_records(item, "the list"), "the list of records")
    frame, only = frames.of_library(item), wanted.only
    if only is not None:
        matched = match_names([only.name], frame.names, "the table")
        column = frame.column(matched[only.name]) if matched else None
        if column is None or (_takes_whole(only, frame.rows) and np.ndim(column[:1]) == 1):
            matrix = np.asarray(item)
            if column is None or _is_numeric(matrix):
                return _bind_whole(wanted, only, matrix, "the table")
    return bind_frame(wanted, frame, "the table")


def _is_numeric(matrix: Array) -> bool:
    return matrix.dtype.kind != "O" or all(isinstance(x, int | float) for x in matrix[:1].flat)


def _takes_whole(spec: TensorSpec, rows: int) -> bool:
    """Whether an input wants rows of numbers, so that a column of its name is just one of them."""
    shape = spec.shape
    if spec.dtype is dtypes.string or shape == () or has_column_shape(spec):
        return False
    if shape is not None and len(shape) == 1:
        return shape[0] not in (None, rows)
    return True


def _bind_whole(wanted: Wanted, spec: TensorSpec, matrix: Array, origin: str) -> Bound:
    if spec.shape is not None and len(spec.shape) == 1 and matrix.shape[1:] == (1,):
        matrix = matrix[:, 0]
    return Bound(wanted, {spec.name: matrix}, len(matrix), origin)


def bind_frame(wanted: Wanted, frame: Frame, origin: str, *, partly: bool = False) -> Bound:
    """As `bind`. With `partly`, one matching column is enough."""
    matched = _matched(wanted, frame.names, origin, partly)
    return Bound(wanted, {k: frame.column(name) for k, name in matched.items()}, frame.rows, origin)


def _matched(wanted: Wanted, names: list[Any], origin: str, partly: bool) -> dict[str, Any]:
    fields = wanted.fields
    serialized = {key: wanted.specs[key] for key in wanted.features if key not in fields}
    matched = match_names(fields, names, origin) or match_names(serialized, names, origin)
    others = [str(name) for name in names if name not in matched.values() and name != ""]
    filled = {key for key, found in wanted.features.items() for f in found if f.name in matched}
    lacking = [key for key in wanted.required if key not in matched and key not in filled]
    if (lacking and not partly) or not matched:
        needed = [x for key in lacking or wanted.specs for x in wanted.features.get(key, [key])]
        texts = [x if isinstance(x, str) else x.name for x in needed]
        close = nearest(texts[0], others) if texts else None
        raise CallError(
            f"{origin} has no column for {listing(map(repr, texts))}. Its columns are: "
            f"{listing(filter(None, map(str, names)), 30)}."
            + (f" Should {close!r} be {texts[0]!r}?" if close else "")
        )
    # A slip in the name of something with a default would otherwise go unnoticed.
    for name in fields.keys() - matched.keys() if others else ():
        if close := nearest(name, others):
            warn(f"{origin} has no column {name!r}, and {close!r} is not used")
    return matched


def warn_of_unused(names: Iterable[Any], origin: str) -> None:
    """A dict may also name tensors, so leaving an entry out is worth a word."""
    if found := sorted(map(repr, names)):
        warn(f"the model does not read {listing(found)} in {origin}")


def _bind_file(wanted: Wanted, path: str) -> Bound:
    if (key := record_input(wanted, path)) is not None:
        found = list(records.read_records(path))
        return Bound(wanted, {key: found}, len(found), path)
    if not path.lower().endswith((".csv", ".tsv", ".txt")):
        raise ConversionError(
            f"{path!r} is not named as a CSV or TFRecord file for these inputs. Read other files "
            "with tfc.image.read, tfc.io.read_audio or NumPy."
        )
    text, only, options = as_text(read_bytes(path), path), wanted.only, TableOptions()
    try:
        bound = bind_csv(wanted, text, path, options)
        if bound is None and only is not None:
            if only.dtype is dtypes.string:
                matrix = tables.read_strings(text, path, options)
            else:
                matrix = tables.read_numbers(text, path, only.shape, only.dtype, options)
            bound = _bind_whole(wanted, only, matrix, path)
    except InvalidArgumentError as error:
        if "'--" not in str(error):
            raise
        hint = "Those flags are of 'tfc run'; in Python, read the file into a DataFrame first."
        raise InvalidArgumentError(f"{error} {hint}") from None
    if bound is None:
        raise no_header(wanted, text, path)
    return bound


def no_header(wanted: Wanted, text: str, path: str) -> CallError:
    """Return the error for a CSV file that names nothing of the model's."""
    start = text[:200].strip().partition("\n")[0]
    names = listing(map(repr, wanted.fields), 30)
    return CallError(f"{path} has no header that names {names}. It starts with {start!r}.")


def record_input(wanted: Wanted, path: str) -> str | None:
    """Return the input that takes the records of `path`, if that is a TFRecord file."""
    keys = [*wanted.features, *wanted.required, *wanted.specs]
    key = next((key for key in keys if wanted.specs[key].dtype is dtypes.string), None)
    if key is None or not os.path.isfile(path):
        return key if records.is_record_file(path) else None
    head = read_bytes(path, 16)
    is_packed = key in wanted.features and head.startswith(b"\x1f\x8b")
    return key if is_packed or records.is_record_file(path, head) else None


def bind_csv(
    wanted: Wanted, text: str, path: str, options: TableOptions, *, partly: bool = False
) -> Bound | None:
    """Match a CSV file by its header. Returns None if the file is not to be read by name."""
    fields, only = wanted.fields, wanted.only
    layout = table_layout.of_names(text, path, fields, options)
    if layout is None:
        return None
    is_named = only is not None and match_names([only.name], layout.header, path)
    if only is not None and is_named and _takes_whole(only, len(layout.sample)):
        is_numeric = all(row.numbers == len(row.filled) for row in layout.sample[:1])
        if only.shape is not None or is_numeric:
            return None
    matched = _matched(wanted, layout.header, path, partly)
    columns = [
        tables.Column(layout.header.index(name), fields[key].dtype, _is_feature(fields[key]))
        for key, name in matched.items()
    ]
    values = tables.read_columns(text, path, layout, columns, options)
    return Bound(wanted, dict(zip(matched, values, strict=True)), len(values[0]), path)


def _is_feature(field: TensorSpec | Feature) -> bool:
    return hasattr(field, "required")
