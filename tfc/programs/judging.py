"""The one rule of all batching: rows share a run only if each gets what it would get alone."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array
from tfc.programs.parts import Part, join, split
from tfc.programs.program import Program, Results
from tfc.programs.trial import try_rows
from tfc.programs.verdicts import Findings, Given, Question, Verdict

_T = TypeVar("_T")
_MOST_REMEMBERED = 1024
_TRIAL_SPACING = 4  # A way of calling is tried at its 1st, 4th, 16th, ... batch.
# Runs feeds within a time-out, or with None within the caller's own.
Run = Callable[[dict[str, Array], float | None], Results]


class DependentRowsError(InvalidArgumentError):
    """The parts must not share a run, and none has been answered."""


@dataclass
class _Trials:
    verdict: Verdict
    batches: int = 0
    next_at: int = 1

    def note(self, found: Verdict, doubt: str) -> None:
        self.next_at = self.batches * _TRIAL_SPACING
        if found.kind != "unknown" or self.verdict.kind == "unknown":
            self.verdict = found._replace(reason=f"{doubt}, and {found.reason}")


def run_together(
    model: Program,
    run: Run,
    parts: Sequence[Part],
    *,
    outputs: tuple[str, ...] | None = None,
    size: int | None = None,
    check: bool = True,
) -> tuple[list[Results], frozenset[str]]:
    """Run parts of one layout as a batch, filled up to `size` rows if the graph takes only that.

    Returns the outputs of each, and the keys of those that have no rows and are given whole.
    Raises `DependentRowsError` if a part might not get its own result, unless `check` is off.
    """
    keys = outputs or tuple(model.outputs)

    def attempt(some: Sequence[Part], timeout: float | None) -> list[Results]:
        spare = max((size or 0) - sum(part.rows for part in some), 0)
        return list(split(some, run(join(some, spare), timeout), verdict.shared, spare))

    while True:
        findings = model.findings
        general = question(model, parts[0], keys, size, is_exact=False)
        verdict = ask(model, general, findings) if parts[0].stacked else Verdict("unknown")
        if not check or (len(parts) == 1 and parts[0].rows >= (size or 0)):
            return attempt(parts, None), verdict.shared
        if verdict.kind == "unknown":  # Sizes that are numbers often settle it.
            verdict = ask(model, question(model, parts[0], keys, size, is_exact=True), findings)
        outcome, results = verdict, None
        if verdict.kind == "unknown":
            trials = remembered(findings.trials, (general, parts[0].flags()), _Trials(verdict))
            trials.batches += 1
            if trials.batches >= trials.next_at and trials.verdict.kind != "dependent":
                results = attempt(parts, None)  # A batch that fails is not worth a trial.
                rows = [part.rows for part in parts]
                most = size or max(sum(rows), 3 * max(rows))
                trials.note(try_rows(attempt, parts, most), verdict.reason)
            outcome = trials.verdict
        if outcome.kind != "independent":
            raise DependentRowsError(outcome.reason)
        results = results or attempt(parts, None)
        if model.findings is findings:  # Or else a new version may have run them.
            return results, verdict.shared


def ask(model: Program, asked: Question, findings: Findings) -> Verdict:
    """Return what the graph says, which is worked out once."""
    known = findings.verdicts.get(asked)
    return known or remembered(findings.verdicts, asked, model.follow_rows(asked))


def report_singly(model: Program, error: DependentRowsError) -> None:
    """Log, once for each version, why its rows run one by one."""
    findings = model.findings
    if not findings.is_reported:
        findings.is_reported = True
        logging.getLogger("tfc").warning(
            "%s runs its items singly, since %s", model.traits.label, error
        )


def remembered(memory: dict[Any, _T], key: Hashable, value: _T) -> _T:
    """`setdefault` on a dict that must not grow for good."""
    if key not in memory and len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    return memory.setdefault(key, value)


def question(
    model: Program, part: Part, outputs: tuple[str, ...], size: int | None, *, is_exact: bool
) -> Question:
    """Unless it `is_exact`, the question holds for all sizes that the inputs leave open."""

    def shape(key: str, x: Array) -> tuple[int | None, ...]:
        declared = model.spec(key).shape
        if is_exact:
            return x.shape
        return declared if declared is not None and len(declared) == x.ndim else (None,) * x.ndim

    inputs = [Given(key, (None, *shape(key, x)[1:]), True) for key, x in part.stacked.items()]
    for key, x in part.once.items():
        is_told = not x.ndim and x.dtype.kind in ("bi" if is_exact else "b")
        inputs.append(Given(key, shape(key, x), False, x.item() if is_told else None))
    return Question(tuple(sorted(inputs, key=lambda given: given.key)), outputs, size)
