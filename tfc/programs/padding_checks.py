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
_NOT_THE_PADDING = (*ABOUT_THE_MODEL, DeadlineExceededError, DependentRowsError, NoBatchAxisError)


@dataclass
class _Record:
    """What the comparisons have shown for one way of calling one version."""

    agreed: set[int] = field(default_factory=set)  # Hashes of parts, until it `is_trusted`.
    reach: (
        Array | float
    ) = -np.inf  # The highest of each of the `_extremes` among those that agreed.
    unchecked: int = 0
    next_trial: int = _PROBATION
    is_trusted: bool = False
    has_differed: bool = False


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
            model, padding, verdict, remembered(findings.trials, way, _Record()), attempt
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

    def unchecked(self, parts: Sequence[Part]) -> list[Results]:
        results = self._run(parts, self._longest(parts))
        for key, x in results[0].items():
            recipes = self.verdict.sizes.get(key, ())
            stated = self.model.outputs[key].shape or (None,) * x.ndim
            if None in stated[1:] and (len(recipes) < x.ndim or None in recipes[1:]):
                raise self._refusal(f"the graph does not show the lengths of output {key!r}")
        return results

    def checked(self, parts: Sequence[Part]) -> list[Results]:
        record, (results, lengths) = self.record, self._first_run(parts)
        pending = [i for i, x in enumerate(parts) if self.padding.lengths(self.model, x) != lengths]
        if not pending:
            return results
        extremes = np.array([_extremes(self.padding, self.model, x, lengths) for x in parts])
        record.unchecked += len(pending)
        while pending:
            # The part that goes beyond all that agreed in the most ways covers the most others.
            best = extremes[pending].max(axis=0)
            news = ((extremes[pending] == best) & (best > record.reach)).sum(axis=1)
            if record.is_trusted and not news.any() and record.unchecked < _SPACING:
                break
            index = pending.pop(int(news.argmax()))
            self._compare(parts[index], results[index], lengths)
            record.reach = np.maximum(record.reach, extremes[index])
            record.unchecked = max(record.unchecked - _SPACING, 0)
        return results

    def _first_run(self, parts: Sequence[Part]) -> tuple[list[Results], Lengths]:
        """Until there is trust even the longest is padded, so that a fault shows without load."""
        longest, padding = self._longest(parts), self.padding
        wider = {
            axis: padding.bucket(n) if padding.buckets else n + 1 for axis, n in longest.items()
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

    def _longest(self, parts: Sequence[Part]) -> Lengths:
        each = [self.padding.lengths(self.model, part) for part in parts]
        return {axis: max(lengths[axis] for lengths in each) for axis in each[0]}

    def _run(
        self, parts: Sequence[Part], lengths: Lengths, timeout: float | None = None
    ) -> list[Results]:
        results = self.attempt([self.padding.padded(part, lengths) for part in parts], timeout)
        return [cut(own, self.verdict, part) for own, part in zip(results, parts, strict=True)]

    def _compare(self, part: Part, found: Results, lengths: Lengths) -> None:
        record, start = self.record, time.monotonic()
        expected = self.attempt([part], None)[0]
        if key := trial.difference(expected, found):
            if not record.has_differed:
                logging.getLogger("tfc").warning(
                    "%s now checks all padded items, as padding changed one",
                    self.model.traits.label,
                )
            record.has_differed, record.is_trusted = True, False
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
            if len(record.agreed) >= record.next_trial:
                timeout = trial.patience(time.monotonic() - start)
                record.is_trusted = all(
                    self._holds(x, lengths, timeout) for x in self._unlike(part)
                )
                record.next_trial *= 4

    def _unlike(self, part: Part) -> Iterator[Part]:
        """Yield copies with other signs and sizes, in case all real parts have been lucky."""
        padded = {key: x for key, x in part.stacked.items() if key in self.padding.values}
        data = [key for key, x in padded.items() if not ((x == 0) | (x == 1)).all()]  # No masks.
        for key in data or padded:
            for array in trial.changed(padded[key])[2:4]:
                yield part._replace(stacked={**part.stacked, key: array})

    def _holds(self, part: Part, lengths: Lengths, timeout: float) -> bool:
        """A made-up part may mean nothing to the model, so it can deny trust but not refuse."""
        try:
            expected = self.attempt([part], timeout)[0]
            return not trial.difference(expected, self._run([part], lengths, timeout)[0])
        except ABOUT_THE_MODEL:
            raise
        except Error:
            return True

    def _refusal(self, cause: str, remedy: str = "Leave") -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self.model.traits.label} cannot be padded, since {cause}. {remedy} pad= out."
        )


def _extremes(padding: Padding, model: Program, part: Part, lengths: Lengths) -> list[float]:
    """Return how far a part goes in each direction: of length, padding, and its rows' values."""
    found: list[float] = []
    for axis, own in sorted(padding.lengths(model, part).items()):
        found += [own, -own, lengths[axis], lengths[axis] - own]
    for _, x in sorted(part.stacked.items()):
        if x.dtype.kind not in "Oc":
            rows = x.reshape(len(x), -1).astype(float) if x.size else np.zeros((1, 1))
            for ends in (rows.min(axis=1), rows.max(axis=1)):
                found += [ends.max(), -ends.min()]
    return [np.inf if np.isnan(value) else value for value in found]
