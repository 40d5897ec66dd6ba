"""Trying whether rows are independent, where the graph does not tell."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tfc.errors import DeadlineExceededError, Error, ResourceExhaustedError
from tfc.handles.convert import Array
from tfc.programs.parts import ABOUT_THE_MODEL, Part
from tfc.programs.program import Results
from tfc.programs.verdicts import Verdict

# What rounding may change: a share of an entry, and for one near zero, of the typical entry.
_ROUNDING, _HALF_ROUNDING = (1e-3, 1e-5), (2e-2, 2e-2)
_MOST_REAL = 8
_CHANGES = 6  # Of each input, be it text or numbers.
_PATIENCE = 50  # A made-up row may keep a loop going, so it gets this many times a real one's time.
# Runs parts as one batch, within a time-out if one is given, and returns each part's outputs.
Attempt = Callable[[Sequence[Part], float | None], list[Results]]


def try_rows(attempt: Attempt, parts: Sequence[Part], most_rows: int) -> Verdict:
    """Compare real `parts` and changed copies of them, alone and in each other's company.

    The verdict is "unknown" if too few of them run. A batch has at most `most_rows` rows.
    If no real part runs alone, this raises the error of the first.
    """
    alone: list[tuple[Part, Results]] = []
    errors: list[Error] = []

    def run_alone(part: Part, timeout: float | None) -> None:
        if not any(_same(part, other) for other, _ in alone):
            try:
                alone.append((part, attempt([part], timeout)[0]))
            except ABOUT_THE_MODEL:
                raise
            except Error as error:  # It need not suit the model.
                errors.append(error)

    start = time.monotonic()
    for part in parts[:: -(-len(parts) // _MOST_REAL)]:
        run_alone(part, None)
    if not alone:
        raise errors[0]
    real, timeout = len(alone), patience(time.monotonic() - start)
    for part in _neighbours(alone[0][0]):
        run_alone(part, timeout)
    # A changed copy may mean the same, as an image file with more bytes at its end does.
    if real < 2 and not any(difference(alone[0][1], other) for _, other in alone[1:]):
        return Verdict("unknown", "a trial had no two different rows that run")
    pairs = [[alone[0], other][:: (-1) ** i] for i, other in enumerate(alone[real:])]
    for company in (alone[:real], *pairs, alone[::-1], alone[:1] * 3):
        while sum(part.rows for part, _ in company) > most_rows:
            company = company[:-1]
        try:
            together = attempt([part for part, _ in company], timeout)
        except ABOUT_THE_MODEL:
            raise
        except (DeadlineExceededError, ResourceExhaustedError) as error:
            return Verdict("unknown", f"a trial did not finish ({error})")
        except Error as error:
            return Verdict("dependent", f"rows that run alone failed together ({error})")
        for (_, expected), found in zip(company, together, strict=True):
            if key := difference(expected, found):
                return Verdict("dependent", f"in a trial, other rows changed output {key!r}")
    return Verdict("independent")


def patience(seconds: float) -> float:
    """Return the time-out for a made-up part, given the time of real ones."""
    return 1 + _PATIENCE * seconds


def difference(first: Results, second: Results) -> str | None:
    """Return the key of an output that differs by more than rounding."""
    for key, array in first.items():
        if not agree(array, second[key], _HALF_ROUNDING if array.itemsize == 2 else _ROUNDING):
            return key
    return None


def _same(first: Part, second: Part) -> bool:
    return all(np.array_equal(x, second.stacked[key]) for key, x in first.stacked.items())


def _neighbours(part: Part) -> Iterator[Part]:
    """Yield parts like this one, with other scales, signs and lengths."""
    for arrays in zip(*(changed(x) for x in part.stacked.values()), strict=True):
        yield part._replace(stacked=dict(zip(part.stacked, arrays, strict=True)))
    # One input that a change makes invalid must not keep the others from changing.
    for key, x in part.stacked.items() if 1 < len(part.stacked) <= _MOST_REAL else ():
        for array in changed(x)[:2]:
            yield part._replace(stacked={**part.stacked, key: array})


def changed(x: Array) -> list[Array]:
    """Return copies with other values. The third and fourth go far up and far down."""
    if x.dtype.hasobject:
        return [np.asarray(np.frompyfunc(_edited, 2, 1)(x, i)) for i in range(_CHANGES)]
    shorter = x.copy()  # Zeros at the end are padding.
    shorter[..., x.shape[-1] // 2 :] = 0
    with np.errstate(all="ignore"):
        if x.dtype.kind in "biu":  # Most likely ids, which have to stay in their range.
            arrays = [x * 0 + x.max(initial=1), x // 2, x * 2 + 1, x[..., ::-1] * -np.ones((), int)]
        else:
            arrays = [x * 30 + 300, x / 1000, abs(x) * 3 + 1, -3 * abs(x) - 1]
        return [array.astype(x.dtype) for array in (*arrays, shorter, np.zeros_like(x))]


def _edited(text: bytes, index: int) -> bytes:
    # Decoders complain loudly of broken files, while serialised messages may be joined.
    if any(byte < ord("\t") for byte in text[:1024]):
        return text * (1 + index % 3)
    longer = b" ".join([text] * 3 + [b"a b c d e f g h"])
    return (longer, text.split(b" ")[0], text * 2, text[: len(text) // 2], text[::-1], b"")[index]


def agree(first: Array, second: Array, rounding: tuple[float, float] = _ROUNDING) -> bool:
    """Whether two results are the same but for rounding.

    Large entries, such as a logit that is barred with -1e9, do not excuse changes in small ones.
    """
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or first.dtype.kind in "OSbiu":
        return bool(np.array_equal(first, second))
    share, noise = rounding
    first, second = (x.astype(np.result_type(x, float)) for x in (first, second))
    is_finite = np.isfinite(first)
    unit = min(np.abs(first[is_finite]).max(initial=0), 1)
    moved = np.abs(first[is_finite & (first != second)])
    floor = max(share * unit, noise * np.median(moved) if moved.size else 0)
    by_entry = np.isclose(second, first, rtol=share, atol=0, equal_nan=True)
    return bool((by_entry | np.isclose(second, first, rtol=0, atol=floor)).all())
