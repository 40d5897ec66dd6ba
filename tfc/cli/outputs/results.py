"""Showing a run's outputs as text or JSON."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfc.cli.inputs.labels import Labels
from tfc.cli.outputs import sheets
from tfc.cli.outputs.console import aligned, printable
from tfc.cli.outputs.values import as_lists, finite, plain
from tfc.errors import InvalidArgumentError, listing
from tfc.graphdef.structure import RAGGED, SPARSE_PARTS, CompositeSpec, collapsed
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.inputs.specs import TensorSpec

Outputs = Mapping[str, Array]

_SHOWN_VALUES, _SHOWN_ROWS = 200, 20


class _Pick(NamedTuple):
    """One of the best classes of a row of scores."""

    number: int
    label: str
    score: float


class Report:
    """What is shown of a run: the best classes if the user asked for them, else the outputs."""

    def __init__(self, top: int | None, labels: Labels | None, values: bool) -> None:
        self._labels = labels
        self.top = top or (5 if labels else 0)
        self._values = values
        self.output_specs: Mapping[str, TensorSpec] = {}  # Once the model is loaded.

    def lines(self, outputs: Outputs) -> list[str]:
        """Return the report for people."""
        if self.top:
            return _top_lines(self._picks(outputs))
        return _value_lines(outputs, self._values)

    def record(self, outputs: Outputs) -> dict[str, Any]:
        """Return the report as a JSON object with a key for each output."""
        return _top_json(self._picks(outputs)) if self.top else as_json(outputs)

    def table(self, outputs: Outputs) -> tuple[list[str], list[list[Any]]]:
        """Return the report as the header and the rows of a CSV file."""
        if not self.top:
            return sheets.table(outputs, whole=True)
        picks, columns = self._picks(outputs), {}
        for key, rows in picks.items():
            prefix = f"{key}_" if len(picks) > 1 else ""
            for rank, best in enumerate(zip(*rows, strict=True), 1):
                labels = [pick.label.encode("utf-8", "backslashreplace") for pick in best]
                columns[f"{prefix}label_{rank}"] = np.array(labels, object)
                columns[f"{prefix}score_{rank}"] = np.array([pick.score for pick in best])
        return sheets.table(columns, whole=True)

    def arrays(self, outputs: Outputs) -> dict[str, Array]:
        """Return the best classes as arrays of [rows, rank], named after their output."""
        arrays = {}
        for key, rows in self._picks(outputs).items() if self.top else ():
            for name, field in (("index", "number"), ("label", "label"), ("score", "score")):
                values = [[getattr(pick, field) for pick in row] for row in rows]
                arrays[f"{key}_top_{name}"] = np.array(values)
        return {name: array for name, array in arrays.items() if name not in outputs}

    def _picks(self, outputs: Outputs) -> dict[str, list[list[_Pick]]]:
        return _top(outputs, self.top, self._labels, self.output_specs)


def _top(
    outputs: Outputs, count: int, labels: Labels | None, specs: Mapping[str, TensorSpec]
) -> dict[str, list[list[_Pick]]]:
    """Return the best classes of each row, for each output that holds scores of classes."""
    scores = {key: rows for key, array in outputs.items() if (rows := _scores(array)) is not None}
    # Logits may be integers, but beside floats, integers are class numbers.
    floats = {key: rows for key, rows in scores.items() if outputs[key].dtype.kind not in "iu"}
    scores = floats or scores
    # Beside a table of scores, a vector is one number for each row.
    scores = {key: rows for key, rows in scores.items() if outputs[key].ndim > 1} or scores
    if not scores:
        found = listing(f"{key} is {shape_text(array.shape)}" for key, array in outputs.items())
        raise InvalidArgumentError(
            f"--top needs an output of scores, shaped [batch, classes], but {found}. "
            "Choose another tensor with --outputs."
        )
    picks, misfits = {}, []
    for key, rows in scores.items():
        try:
            names = labels.names(rows.shape[1]) if labels else {}
        except InvalidArgumentError as error:
            misfits.append(error)
            continue
        own = None if labels else _own_names(outputs, rows.shape, specs)
        order = np.argsort(-rows.astype(float), kind="stable")[:, :count].tolist()
        picks[key] = [
            [
                _Pick(
                    i, names.get(i, str(i)) if own is None else plain(own[n, i]), plain(rows[n, i])
                )
                for i in best
            ]
            for n, best in enumerate(order)
        ]
    if not picks:
        raise misfits[0]
    return picks


def _own_names(
    outputs: Outputs, shape: tuple[int, ...], specs: Mapping[str, TensorSpec]
) -> Array | None:
    """Return the output that has a name for each score, or one list of names for all rows."""
    likeliest = sorted(outputs, key=lambda key: not re.search("class|label|name", key, re.I))
    for key in likeliest:
        array = outputs[key]
        if array.dtype.kind != "O":
            continue
        if array.size == math.prod(shape):
            return array.reshape(shape)
        # With as many rows as classes, an open size is the batch: it has each row's best name.
        is_fixed = key in specs and None not in (specs[key].shape or (None,))
        if array.size == shape[1] and (len(array) != shape[0] or is_fixed):
            return np.broadcast_to(array.reshape(1, -1), shape)
    return None


def _scores(array: Array) -> Array | None:
    """Return rows of scores, where the array has at most one long axis after the batch."""
    if array.dtype.kind in "Obc" or array.ndim < (2 if array.dtype.kind in "iu" else 1):
        return None
    sizes = array.shape[1:] if array.ndim > 1 else array.shape
    if sum(size != 1 for size in sizes) != 1 or 0 in sizes:
        return None
    return array.reshape(-1, math.prod(sizes))


def _top_lines(picks: Mapping[str, list[list[_Pick]]]) -> list[str]:
    """Return a label and a score a line, under a heading where there are several rows."""
    lines = []
    for key, rows in picks.items():
        for index, row in enumerate(rows):
            heading = [printable(key)] if len(picks) > 1 else []
            if len(rows) > 1:
                heading.append(f"row {index}")
            if heading:
                lines.append(f"{', '.join(heading)}:")
            cells = [(pick.label, _score_text(pick.score)) for pick in row]
            lines += aligned(cells, indent=2 if heading else 0)
    return lines


def _score_text(score: float) -> str:
    return str(score) if isinstance(score, int) else f"{score:.4f}"


def _top_json(picks: Mapping[str, list[list[_Pick]]]) -> dict[str, Any]:
    """Return picks as JSON values."""
    return {
        key: [
            [{"index": p.number, "label": p.label, "score": finite(p.score)} for p in row]
            for row in rows
        ]
        for key, rows in picks.items()
    }


def _value_lines(outputs: Outputs, values: bool) -> list[str]:
    """Return each output's name, type and shape, and its values, cut short where they are many."""
    lines, wholes = [], getattr(outputs, "whole", {}).values()
    for key, form in collapsed(outputs, [x for x in wholes if x.kind == RAGGED]).items():
        if isinstance(form, CompositeSpec):
            rows = outputs[key]
            shape = (len(rows), *(form.shape or (None, None))[1:])
            lines.append(f"{printable(key)}: ragged {form.dtype} {shape_text(shape)}")
            shown = [*map(_row_text, rows[:_SHOWN_ROWS]), *["..."] * (len(rows) > _SHOWN_ROWS)]
            lines += [f"  {line}" for row in shown for line in row.split("\n")] if values else []
            continue
        array = outputs[key]
        dtype = dtypes.as_dtype(array.dtype)
        lines.append(f"{printable(key)}: {dtype} {shape_text(array.shape)}")
        if values:
            lines += [f"  {line}" for line in _row_text(array).split("\n") if line]
    return lines


def _row_text(row: Array | list[Any]) -> str:
    if isinstance(row, list):
        return f"[{' '.join(map(_row_text, row))}]"
    return np.array2string(
        row,
        max_line_width=100,
        precision=6,
        threshold=_SHOWN_VALUES,
        edgeitems=3 if row.ndim < 3 else 2,
        formatter={"object": lambda item: repr(plain(item))},
    )


def as_json(outputs: Outputs) -> dict[str, Any]:
    """Return outputs as nested lists. JSON has no NaN or infinity, so those become text."""
    names = [*outputs, *getattr(outputs, "whole", ())]  # Those come beside their parts.
    return {name: _as_json(outputs[name]) for name in names}


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return dict(zip(SPARSE_PARTS, map(as_lists, value), strict=True))
    return list(map(_as_json, value)) if isinstance(value, list) else as_lists(value)
