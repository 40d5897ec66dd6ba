"""Showing a run's outputs as text or JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfc.cli.inputs.labels import Labels
from tfc.cli.outputs.console import aligned, printable
from tfc.errors import InvalidArgumentError, listing
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text

Outputs = Mapping[str, Array]

_SHOWN_VALUES = 200


class _Pick(NamedTuple):
    """One of the best classes of a row of scores."""

    number: int
    label: str
    score: float


class Report:
    """What is shown of a run: the best classes if the user asked for them, else the outputs."""

    def __init__(self, top: int | None, labels: str | None, values: bool) -> None:
        self._labels = Labels(labels) if labels else None
        self._top = top or (5 if labels else 0)
        self._values = values

    def lines(self, outputs: Outputs) -> list[str]:
        """Return the report for people."""
        if self._top:
            return _top_lines(_top(outputs, self._top, self._labels))
        return _value_lines(outputs, self._values)

    def record(self, outputs: Outputs) -> dict[str, Any]:
        """Return the report as a JSON object with a key for each output."""
        return _top_json(_top(outputs, self._top, self._labels)) if self._top else as_json(outputs)


def _top(outputs: Outputs, count: int, labels: Labels | None) -> dict[str, list[list[_Pick]]]:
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
        picks[key] = [
            [_Pick(i, names.get(i, str(i)), _plain(row[i])) for i in best[:count].tolist()]
            for row, best in zip(rows, np.argsort(-rows.astype(float), kind="stable"), strict=True)
        ]
    if not picks:
        raise misfits[0]
    return picks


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
            [{"index": p.number, "label": p.label, "score": _finite(p.score)} for p in row]
            for row in rows
        ]
        for key, rows in picks.items()
    }


def _value_lines(outputs: Outputs, values: bool) -> list[str]:
    """Return each output's name, type and shape, and its values, cut short where they are many."""
    lines = []
    for key, array in outputs.items():
        dtype = dtypes.as_dtype(array.dtype)
        lines.append(f"{printable(key)}: {dtype} {shape_text(array.shape)}")
        if values:
            text = np.array2string(
                array,
                max_line_width=100,
                precision=6,
                threshold=_SHOWN_VALUES,
                edgeitems=3 if array.ndim < 3 else 2,
                formatter={"object": lambda item: repr(_plain(item))},
            )
            lines += [f"  {line}" for line in text.split("\n") if line]
    return lines


def as_json(outputs: Outputs) -> dict[str, Any]:
    """Return outputs as nested lists. JSON has no NaN or infinity, so those become text."""
    return {key: as_lists(array) for key, array in outputs.items()}


def as_lists(array: Array) -> Any:
    """Return one array as `as_json` does."""
    if array.dtype.kind in "iub":
        return array.tolist()
    cells = np.empty(array.size, object)
    for index, item in enumerate(array.flat):
        cells[index] = _finite(_plain(item))
    return cells.reshape(array.shape).tolist()


def _plain(item: Any) -> Any:
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    if isinstance(item, np.complexfloating):
        return [_finite(_plain(item.real)), _finite(_plain(item.imag))]
    # Through text, so that float32's 0.1 does not grow to seventeen digits.
    return int(item) if isinstance(item, np.integer) else float(str(item))


def _finite(item: Any) -> Any:
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
