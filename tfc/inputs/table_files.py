"""Feeding a CSV, text or TFRecord file to a model's inputs."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from tfc.errors import CallError, ConversionError, InvalidArgumentError, listing
from tfc.files import read_bytes
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.inputs import columns
from tfc.inputs.columns import (
    Bound,
    Wanted,
    bind_whole,
    match_columns,
    record_input,
    refuse_undecoded,
    takes_whole,
)
from tfc.io import records, table_layout, tables
from tfc.io.table_layout import TableOptions
from tfc.io.tables import TableFile
from tfc.io.text import as_text, match_names

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.inputs.specs import TensorSpec


def bind(wanted: Wanted, item: Any) -> Bound:
    """As `columns.bind`, but `item` may also be a file."""
    if not isinstance(item, str | os.PathLike):
        return columns.bind(wanted, item)
    file = item if isinstance(item, TableFile) else TableFile(item)
    path = os.fsdecode(file)
    names = None if file.columns is None else list(map(str, file.columns))
    options = TableOptions(file.decimal, file.skip_rows, names)
    is_plain = file == TableFile(file.path)
    if is_plain and (key := record_input(wanted, path)) is not None:
        stored = list(records.read_records(path))
        return Bound(wanted, {key: stored}, len(stored), path)
    if is_plain and not path.lower().endswith((".csv", ".tsv", ".txt")):
        raise ConversionError(
            f"{path!r} is not named as a CSV or TFRecord file for these inputs. Read other files "
            "with tfc.image.read, tfc.io.read_audio or NumPy."
        )
    try:
        text, only = as_text(read_bytes(path), path, file.encoding), wanted.only
        found = read(wanted, only.name if only else None, text, path, options)
    except InvalidArgumentError as error:
        if "'--" not in str(error):
            raise
        option = re.findall(r"'--([\w-]+)", str(error))[0].replace("-", "_")
        hint = f"In Python, give tfc.io.TableFile(path, {option}=...) in place of the path."
        raise InvalidArgumentError(f"{error} {hint}") from None
    if isinstance(found, Bound):
        return found
    assert only is not None
    return bind_whole(wanted, only, found, path)


def read(
    wanted: Wanted,
    key: str | None,
    text: str,
    path: str,
    options: TableOptions,
    *,
    partly: bool = False,
) -> Bound | Array:
    """Return a text file's columns by name, or else all its cells, which are for `key`.

    With `partly`, one matching column is enough.
    """
    spec = None if key is None or key in wanted.features else wanted.specs[key]
    if spec is not None and _is_lines(wanted, spec, text, path) and not options.columns:
        return tables.read_lines(text, path, options)
    # Picked columns go to the one input in their order, unless they are named after several.
    is_picked = options.columns and len(match_names(wanted.fields, options.columns, path)) < 2
    if not (is_picked and spec) and (bound := _bind_csv(wanted, text, path, options, partly)):
        return bound
    if spec is None:
        raise _no_header(wanted, text, path)
    if spec.dtype is dtypes.string:
        return tables.read_strings(text, path, options)
    return tables.read_numbers(text, path, spec.shape, spec.dtype, options)


def _is_lines(wanted: Wanted, spec: TensorSpec, text: str, path: str) -> bool:
    """Whether a file is plain text with a value on each line, in which a comma is just a comma."""
    if spec.dtype is not dtypes.string or path.lower().endswith((".csv", ".tsv")):
        return False
    if spec.shape is not None and any(size not in (None, 1) for size in spec.shape[1:]):
        return False
    first = re.split(r"[,;\t|]", text[:4096].lstrip().partition("\n")[0])
    return not match_names(wanted.fields, [cell.strip(' "') for cell in first], path)


def _no_header(wanted: Wanted, text: str, path: str) -> CallError:
    """Return the error for a CSV file that names nothing of the model's."""
    start = text[:200].strip().partition("\n")[0]
    refuse_undecoded(wanted.fields, [start], path)
    names = listing(map(repr, wanted.fields), 30)
    return CallError(f"{path} has no header that names {names}. It starts with {start!r}.")


def _bind_csv(
    wanted: Wanted, text: str, path: str, options: TableOptions, partly: bool
) -> Bound | None:
    """Match a CSV file by its header. Returns None if the file is not to be read by name."""
    fields, only = wanted.fields, wanted.only
    layout = table_layout.of_names(text, path, fields, options)
    if layout is None:
        return None
    is_named = only is not None and match_names([only.name], layout.header, path)
    if only is not None and is_named and takes_whole(only, len(layout.sample)):
        is_numeric = all(row.numbers == len(row.filled) for row in layout.sample[:1])
        if only.shape is not None or is_numeric:
            return None
    names = layout.header
    if options.columns:
        places = table_layout.positions(names, options.columns, path)
        names = [names[place] for place in places]
    matched = match_columns(wanted, names, path, partly)
    to_read = [_column(layout.header.index(name), fields[key]) for key, name in matched.items()]
    values = tables.read_columns(text, path, layout, to_read, options)
    return Bound(wanted, dict(zip(matched, values, strict=True)), len(values[0]), path)


def _column(position: int, field: TensorSpec | Feature) -> tables.Column:
    required = getattr(field, "required", None)  # Only a feature may be left out of a row.
    return tables.Column(position, field.dtype, required is not None, required is False)
