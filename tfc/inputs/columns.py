"""Feeding a table's columns to the inputs, and the features of Examples, that have their names."""

from __future__ import annotations

import base64
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.errors import CallError, ConversionError, InvalidArgumentError, listing, nearest, warn
from tfc.files import UNDECODED, read_bytes, valid
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.inputs.specs import has_column_shape, is_records
from tfc.io import examples, frames, numerals, records
from tfc.io.frames import Frame
from tfc.io.text import match_names

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.graphdef.structure import Structure
    from tfc.inputs.specs import Interface, TensorSpec


class Wanted(NamedTuple):
    """The inputs that a table may fill, those that it must, and the features of each."""

    specs: Mapping[str, TensorSpec]
    required: Collection[str]
    features: Mapping[str, Sequence[Feature]]
    given: Collection[str] = ()  # The inputs that have their value from elsewhere.
    signature: str | None = None
    structure: Structure | None = None

    @classmethod
    def of(cls, model: Interface, given: Collection[str] = ()) -> Wanted:
        """Return what a model wants besides the inputs that are `given`."""
        specs = {key: spec for key, spec in model.inputs.items() if key not in given}
        return cls(
            specs,
            [key for key in model.traits.required if key in specs],
            {key: found for key, found in model.traits.features.items() if key in specs},
            tuple(given),
            model.traits.signature,
            model.traits.structure,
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

    def check_request(self, request: Mapping[str, Any], origin: str) -> None:
        """Raise if a TensorFlow Serving request asks for another signature."""
        asked = request.get("signature_name")
        if isinstance(asked, str) and asked and self.signature not in (None, asked):
            raise InvalidArgumentError(
                f"{origin} asks for the signature {asked!r}, but {self.signature!r} is in use. "
                f"Choose it with '--signature {asked}' (signature= in Python), or remove "
                "'signature_name'."
            )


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
    array = numerals.as_dtype(column, spec.dtype, what, first)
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
    """Match a DataFrame or a list of records to the inputs.

    Raises `CallError` if a column is lacking.
    """
    if is_records(item):
        return bind_frame(wanted, frames.of_records(item, "the list"), "the list of records")
    frame, only = frames.of_library(item), wanted.only
    if only is not None:
        matched = match_names([only.name], frame.names, "the table")
        column = frame.column(matched[only.name]) if matched else None
        if column is None or (takes_whole(only, frame.rows) and np.ndim(column[:1]) == 1):
            matrix = np.asarray(item)
            if column is None or _is_numeric(matrix):
                return bind_whole(wanted, only, matrix, "the table")
    return bind_frame(wanted, frame, "the table")


def _is_numeric(matrix: Array) -> bool:
    return matrix.dtype.kind != "O" or all(isinstance(x, int | float) for x in matrix[:1].flat)


def takes_whole(spec: TensorSpec, rows: int) -> bool:
    """Whether an input wants rows of numbers, so that a column of its name is just one of them."""
    shape = spec.shape
    if spec.dtype is dtypes.string or shape == () or has_column_shape(spec):
        return False
    if shape is not None and len(shape) == 1:
        return shape[0] not in (None, rows)
    return True


def bind_whole(wanted: Wanted, spec: TensorSpec, matrix: Array, origin: str) -> Bound:
    if spec.shape is not None and len(spec.shape) == 1 and matrix.shape[1:] == (1,):
        matrix = matrix[:, 0]
    return Bound(wanted, {spec.name: matrix}, len(matrix), origin)


def bind_frame(wanted: Wanted, frame: Frame, origin: str, *, partly: bool = False) -> Bound:
    """As `bind`. With `partly`, one matching column is enough."""
    matched = match_columns(wanted, frame.names, origin, partly, frame.sparse)
    return Bound(wanted, {k: frame.column(name) for k, name in matched.items()}, frame.rows, origin)


def match_columns(
    wanted: Wanted, names: list[Any], origin: str, partly: bool, sparse: Collection[Any] = ()
) -> dict[str, Any]:
    fields = wanted.fields
    serialized = {key: wanted.specs[key] for key in wanted.features if key not in fields}
    matched = match_names(fields, names, origin) or match_names(serialized, names, origin)
    others = [str(name) for name in names if name not in matched.values() and name != ""]
    filled = {key for key, found in wanted.features.items() for f in found if f.name in matched}
    lacking = [key for key in wanted.required if key not in matched and key not in filled]
    if (lacking and not partly) or not matched:
        refuse_undecoded(wanted.fields.keys() - matched.keys(), others, origin)
        needed = [x for key in lacking or wanted.specs for x in wanted.features.get(key, [key])]
        texts = [x if isinstance(x, str) else x.name for x in needed]
        close = nearest(texts[0], others) if texts else None
        raise CallError(
            f"{origin} has no column for {listing(map(repr, texts))}. Its columns are: "
            f"{listing(filter(None, map(str, names)), 30).replace(UNDECODED, '?')}."
            + (f" Should {close!r} be {texts[0]!r}?" if close else "")
        )
    refuse_lost(wanted, matched, names, origin, sparse)
    return matched


def refuse_lost(
    wanted: Wanted,
    matched: Mapping[str, Any],
    names: Iterable[Any],
    origin: str,
    sparse: Collection[Any] = (),
) -> None:
    """Raise if one of `names` is not `matched`, though it was meant for the model.

    That is a second value for an input, or a slip that would leave a default in place.
    `sparse` are the names that only some records have.
    """
    others = [str(name) for name in names if name not in matched.values() and name != ""]
    refuse_twice(wanted, others, origin)
    unfed = [name for name in wanted.fields if name not in matched and name not in wanted.required]
    refuse_undecoded(unfed, others, origin)
    pairs = [(name, other) for name in unfed for other in others]
    pairs += [(k, x) for k in matched if matched[k] in sparse for x in others if x in sparse]
    for name, other in pairs:
        # "id" is no slip for "kids".
        is_fragment = len(other) < 3 < len(name)
        if not is_fragment and (nearest(name, [other]) or nearest(other, [name])):
            raise CallError(
                f"{origin} has {other!r}, which the model does not read, and no {name!r} there. "
                f"Rename it to {name!r}, or leave it out to use the default."
            )


def refuse_twice(wanted: Wanted, names: Iterable[Any], origin: str) -> None:
    """Raise if one of `names` is that of an input which has its value already."""
    if twice := match_names(wanted.given, names, origin):
        raise CallError(
            f"the input {next(iter(twice))!r} is given twice, once in {origin}; give it once"
        )


def refuse_undecoded(lacking: Iterable[str], names: list[str], origin: str) -> None:
    """A name that was decoded wrongly may be one that is lacking."""
    if not all(name.isascii() for name in lacking):
        valid(", ".join(names), origin, None)


def warn_of_unused(names: Iterable[Any], origin: str) -> None:
    """A dict may also name tensors, so leaving an entry out is worth a word."""
    if found := sorted(map(repr, names)):
        warn(f"the model does not read {listing(found)} in {origin}")


def record_input(wanted: Wanted, path: str, head: bytes | None = None) -> str | None:
    """Return the input that takes the records of `path`, if that is a TFRecord file."""
    keys = [*wanted.features, *wanted.required, *wanted.specs]
    key = next((key for key in keys if wanted.specs[key].dtype is dtypes.string), None)
    if head is None:
        head = read_bytes(path, 4096) if key is not None and os.path.isfile(path) else b""
    return key if key is not None and records.is_record_file(path, head[:4096]) else None
