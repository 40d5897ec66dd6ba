"""Running parts of different lengths together, as long as padding changes no result.

Whether a model heeds its mask is a matter of values, which only runs can show. So no result leaves
before it has been compared with the unpadded call's, or padding has earned trust for its like.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfc.errors import DeadlineExceededError, Error, InvalidArgumentError
from tfc.handles.convert import Array
from tfc.programs import trial
from tfc.programs.judging import DependentRowsError, Run, ask, question, remembered, run_together
from tfc.programs.padding import Lengths, Padding, cut, open_sizes
from tfc.programs.parts import ABOUT_THE_MODEL, NoBatchAxisError, Part
from tfc.programs.program import Program, Results
from tfc.programs.verdicts import Verdict

_PROBATION = 8  # So many different parts have to agree before any goes unchecked,
_SPACING = 32  # and from then on one in so many.
_SHORT_LENGTHS, _SHORT_PADDING, _SAMPLES = (1, 3, 8), 3, 32
_NOT_THE_PADDING = (*ABOUT_THE_MODEL, DeadlineExceededError, DependentRowsError, NoBatchAxisError)


@dataclass
class _Record:
    """What the comparisons have shown for one way of calling one version."""

    agreed: set[int] = field(default_factory=set)  # Hashes of parts, until it `is_trusted`.
    reach: Array | float = -np.inf  # The highest `_extremes` among those that agreed.
    unchecked: int = 0
    is_trusted: bool = False
    has_differed: bool = False  # In a real part or a made-up one. Then there is no trust again.


def run_padded(
    model: Program,
    run: Run,
    parts: Sequence[Part],
    padding: Padding | None,
    *,
    outputs: tuple[str, ...] | None = None,
    size: int | None = None,
    check: bool = True,
) -> tuple[list[Results], frozenset[str]]:
    """`run_together` for parts of one layout of `padding`.

    Raises `InvalidArgumentError` if padding is found to change the result of any of them.
    """

    def attempt(some: Sequence[Part], timeout: float | None = None) -> list[Results]:
        def in_time(feeds: dict[str, Array], own: float | None) -> Results:
            return run(feeds, own or timeout)

        return run_together(model, in_time, some, outputs=outputs, size=size, check=check)[0]

    # A later version may have state, and must then see no part twice.
    while padding and padding.lengths(model, parts[0]) and not model.traits.changes_state:
        findings = model.findings
        asked = question(model, parts[0], outputs or tuple(model.outputs), size, is_exact=False)
        verdict = ask(model, asked, findings)
        way = asked, parts[0].flags(), Part({}, padding.values).flags()
        batch = _Batch(
            model, padding, verdict, remembered(findings.trials, way, _Record()), attempt, size
        )
        try:
            results = batch.checked(parts) if check else batch.unchecked(parts)
        except InvalidArgumentError:
            if model.findings is findings:
                raise
        if model.findings is findings:  # Or else a new version has had a share in it.
            return results, verdict.shared
    if padding and len({part.layout() for part in parts}) > 1:
        raise DependentRowsError("its calls change its state")
    return run_together(model, run, parts, outputs=outputs, size=size, check=check)


@dataclass
class _Batch:
    model: Program
    padding: Padding
    verdict: Verdict
    record: _Record
    attempt: Callable[[Sequence[Part], float | None], list[Results]]
    size: int | None  # The only number of rows that the model takes.

    def unchecked(self, parts: Sequence[Part]) -> list[Results]:
        results = self._run(parts, _longest([self.padding.lengths(self.model, x) for x in parts]))
        for key, x in results[0].items():
            recipes = self.verdict.sizes.get(key, ())
            stated = self.model.outputs[key].shape or (None,) * x.ndim
            if None in stated[1:] and (len(recipes) < x.ndim or None in recipes[1:]):
                raise self._refusal(f"the graph does not show the lengths of output {key!r}")
        return results

    def checked(self, parts: Sequence[Part]) -> list[Results]:
        record, each = self.record, [self.padding.lengths(self.model, part) for part in parts]
        results, lengths = self._first_run(parts, _longest(each))
        if not (pending := [index for index, own in enumerate(each) if own != lengths]):
            return results
        pending.sort(key=lambda index: sum(each[index].values()))  # The most padded goes first.
        extremes = _extremes(parts, each, lengths)
        record.unchecked += len(pending)
        while pending:
            # The part that goes beyond all that agreed in the most ways covers the most others.
            best = extremes[pending].max(axis=0)
            news = ((extremes[pending] == best) & (best > record.reach)).sum(axis=1)
            if record.is_trusted and not news.any() and record.unchecked < _SPACING:
                break
            index = pending.pop(int(news.argmax()))
            results[index] = self._compared(parts[index], results[index], lengths)
            record.reach = np.maximum(record.reach, extremes[index])
            record.unchecked = max(record.unchecked - _SPACING, 0)
        return results

    def _first_run(self, parts: Sequence[Part], longest: Lengths) -> tuple[list[Results], Lengths]:
        """Until there is trust even the longest is padded, so that a fault shows without load."""
        padding = self.padding
        wider = {
            axis: n + (not padding.buckets or padding.bucket(n) > n) for axis, n in longest.items()
        }
        if self.record.is_trusted or wider == longest:
            return self._run(parts, longest), longest
        try:
            return self._run(parts, wider), wider
        except _NOT_THE_PADDING:
            raise
        except Error:  # That may be more than the model takes.
            padding.require_named(self.model, self.verdict.ties)
            results = self._run(parts, longest)
        # The graph does not show every tie, but this failure does.
        sizes = open_sizes(self.model, parts[0]).items()
        alike = (frozenset(axis for axis, size in sizes if size == n) for n in longest.values())
        padding.require_named(self.model, alike)
        return results, longest

    def _run(
        self, parts: Sequence[Part], lengths: Lengths, timeout: float | None = None
    ) -> list[Results]:
        results = self.attempt([self.padding.padded(part, lengths) for part in parts], timeout)
        return [cut(own, self.verdict, part) for own, part in zip(results, parts, strict=True)]

    def _compared(self, part: Part, found: Results, lengths: Lengths) -> Results:
        """Return the unpadded call's results, or raise if they are not those that were `found`."""
        record, start = self.record, time.monotonic()
        expected = self.attempt([part], None)[0]
        if key := trial.difference(expected, found):
            self._distrust()
            if found[key].shape != expected[key].shape:
                raise self._refusal(f"the graph does not show the lengths of output {key!r}")
            own = self.padding.lengths(self.model, part)
            axis = max(own, key=lambda axis: lengths[axis] - own[axis])
            raise self._refusal(
                f"padding {axis.key!r} from {own[axis]} to {lengths[axis]} changes output {key!r}",
                "Pad a mask that the model heeds too, with the value that it ignores, or leave",
            )
        if not (record.is_trusted or record.has_differed):
            record.agreed.add(hash(Part({}, part.stacked).flags()))
            if len(record.agreed) >= _PROBATION:
                timeout = trial.patience(time.monotonic() - start)
                holds = (self._holds(*x, timeout) for x in self._unlike(part, lengths))
                if not self.verdict.has_moving_windows and all(holds):
                    record.is_trusted = True
                else:
                    self._distrust()
        return expected

    def _distrust(self) -> None:
        if not self.record.has_differed:
            logging.getLogger("tfc").warning(
                "%s now checks all padded items, as padding can change a result",
                self.model.traits.label,
            )
        self.record.has_differed, self.record.is_trusted = True, False

    def _unlike(self, part: Part, lengths: Lengths) -> Iterator[tuple[list[Part], Lengths]]:
        """Yield made-up parts and what to pad them to, in case all real ones have been lucky."""
        padded = {key: x for key, x in part.stacked.items() if key in self.padding.values}
        data = [key for key, x in padded.items() if not ((x == 0) | (x == 1)).all()]  # No masks.
        for key in data or padded:
            for array in trial.changed(padded[key])[2:4]:
                yield [part._replace(stacked={**part.stacked, key: array})], lengths
        # Under a maximum, padding seldom wins against a long row, and often against a short one.
        own, count = self.padding.lengths(self.model, part), (self.size or _SAMPLES) // part.rows
        for most in _SHORT_LENGTHS:
            samples = [_sampled(part, own, most, seed) for seed in range(max(count, 1))]
            yield samples, {axis: min(n, most + _SHORT_PADDING) for axis, n in lengths.items()}

    def _holds(self, parts: list[Part], lengths: Lengths, timeout: float) -> bool:
        """Made-up parts may mean nothing to the model, so they can deny trust but not refuse."""
        try:
            expected = self.attempt(parts, timeout)
            return not any(map(trial.difference, expected, self._run(parts, lengths, timeout)))
        except ABOUT_THE_MODEL:
            raise
        except Error:
            return True

    def _refusal(self, cause: str, remedy: str = "Leave") -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self.model.traits.label} cannot be padded, since {cause}. {remedy} pad= out."
        )


def _sampled(part: Part, own: Lengths, most: int, seed: int) -> Part:
    """Return a part's first place and some others, in order, with at `most` so many to an axis."""
    stacked = dict(part.stacked)
    for (key, number), length in own.items():
        if length > most:
            others = np.random.default_rng(seed).choice(length - 1, most - 1, replace=False)
            stacked[key] = stacked[key].take([0, *np.sort(others) + 1], number)
    for key, x in part.stacked.items():
        if x.dtype.kind in "iu" and x.size == len(x) and all(axis.key != key for axis in own):
            stacked[key] = np.minimum(x, most)  # It may give each row's length.
    return part._replace(stacked=stacked)


def _longest(each: Sequence[Lengths]) -> Lengths:
    return {axis: max(lengths[axis] for lengths in each) for axis in each[0]}


def _extremes(parts: Sequence[Part], each: Sequence[Lengths], lengths: Lengths) -> Array:
    """Return how far each part goes in each direction: of length, padding, and its rows' values."""
    columns = []
    for axis, padded in sorted(lengths.items()):
        own = np.array([one[axis] for one in each], float)
        columns += [own, -own, np.full_like(own, padded), padded - own]
    for key, first in sorted(parts[0].stacked.items()):
        if first.dtype.kind not in "Oc":
            given = (part.stacked[key] for part in parts)
            arrays = [x if x.size else np.zeros(1, x.dtype) for x in given]
            values, rows = np.concatenate(arrays, None).astype(float), np.array([*map(len, arrays)])
            widths = np.repeat([x.size // len(x) for x in arrays], rows)
            row_starts, starts = widths.cumsum() - widths, rows.cumsum() - rows
            for extreme in (np.minimum, np.maximum):
                ends = extreme.reduceat(values, row_starts)
                columns += [np.maximum.reduceat(ends, starts), np.maximum.reduceat(-ends, starts)]
    found = np.stack(columns, axis=1)
    return np.where(np.isnan(found), np.inf, found)
