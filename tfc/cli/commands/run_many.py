"""Running a model on many files, a batch at a time, so that memory does not grow with them."""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from tfc.cli import signals
from tfc.cli.flags import MissingFlagError
from tfc.cli.inputs import feeds, readers
from tfc.cli.inputs.feeds import Feeds
from tfc.cli.outputs import streams
from tfc.cli.outputs.console import complain, one_line
from tfc.cli.outputs.recording import Recorder, holds_results
from tfc.cli.outputs.results import Outputs, Report
from tfc.cli.outputs.sparing import Spared
from tfc.errors import CallError, Error, InvalidArgumentError, MissingFileError, warn
from tfc.models.model import fingerprint_of
from tfc.programs.front import program_of
from tfc.programs.joining import Joiner
from tfc.programs.parts import NoBatchAxisError, Part

if TYPE_CHECKING:
    from tfc.models.model import Model

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_WITH_NAMES = (".npz", ".json", ".jsonl")
_Outcome = Outputs | Exception


def run_files(
    model: Model, given: Feeds, report: Report, spared: Spared, args: argparse.Namespace
) -> int:
    """Run on each file, report those that fail, and return 1 if any did."""
    own = (args.model, args.labels, args.save, *fingerprint_of(model).paths)
    ignored = {os.path.realpath(path) for path in own if path}
    total = sum(1 for _ in _files(given.paths, ignored))
    is_replacing = args.save and os.path.exists(args.save)
    if is_replacing:
        _refuse_hidden_inputs(given.paths, args.save)
        spared.add(_files(given.paths, ignored), "an input")
    if not total:
        raise MissingFileError(f"there are no files in {given.paths[0]}")
    failures, outcomes = 0, _Runs(model, given, args).outcomes(_files(given.paths, ignored))
    recorder = Recorder(given.paths, model.outputs, report, spared, args)
    if is_replacing and os.path.isdir(args.save):
        for path in _files(given.paths, ignored):
            spared.check(recorder.target_of(path))
    # With disable=None, tqdm draws only on a terminal.
    with recorder.files, tqdm(total=total, unit="file", disable=None, leave=False) as bar:
        try:
            with signals.raising() as stop_if_signalled:
                for path, outcome in outcomes:
                    if error := _record(recorder, path, outcome, args):
                        failures += 1
                        with bar.external_write_mode():
                            complain(error if path in str(error) else f"{path}: {error}")
                    bar.update()
                    stop_if_signalled()
                    if streams.output_error() and not args.save:
                        break  # Nobody would see the rest.
        except KeyboardInterrupt:
            with signals.held():  # The results so far are still worth their file.
                recorder.close()
            raise
        with signals.held():
            recorder.close()
    if failures:
        complain(f"{failures} of {total} files failed")
    return int(failures > 0)


def _refuse_hidden_inputs(paths: Sequence[str], target: str) -> None:
    """What `--save` names in a folder of inputs is not read, so it must hold only results."""
    real = os.path.realpath(target)
    for path in filter(os.path.isdir, paths):
        is_inside = real.startswith(os.path.join(os.path.realpath(path), ""))
        if is_inside and not holds_results(real):
            raise InvalidArgumentError(
                f"{target} is among the inputs in {path}; save to another file or folder"
            )


def _record(
    recorder: Recorder, path: str, outcome: _Outcome, args: argparse.Namespace
) -> Exception | None:
    """Return the reason why a file has no results, if so."""
    if not isinstance(outcome, Exception):
        try:
            recorder.add(path, outcome)
            return None
        except InvalidArgumentError as error:
            if args.top or args.labels:  # Then the fault is in the flags, and not in this file.
                raise
            outcome = error
    recorder.add_failure(path, one_line(outcome))
    return outcome


class _Runs:
    """Reads files and runs them, `--batch` at a time where the model has a batch axis."""

    def __init__(self, model: Model, given: Feeds, args: argparse.Namespace) -> None:
        self._model, self._given, self._args = model, given, args
        self._wanted = feeds.wanted_of(model, model.inputs.keys() - given.fixed.keys())
        self._size = args.batch or 1
        if self._size > 1 and program_of(model).traits.has_parts:
            self._size = 1
            warn("the model has ragged or sparse values, so files run one at a time")
        self._joiner = Joiner(program_of(model), self._run, self._size, given.fixed)

    def outcomes(self, paths: Iterator[str]) -> Iterator[tuple[str, _Outcome]]:
        while chunk := list(itertools.islice(paths, self._size)):
            values = list(map(self._read, chunk))
            joined = self._joined(values) if self._size > 1 else {}
            for index, (path, value) in enumerate(zip(chunk, values, strict=True)):
                outcome = joined[index] if index in joined else self._alone(value)
                # An input that only the command line could give is lacking for every file.
                is_lacking = isinstance(outcome, CallError) and outcome is not value
                if is_lacking and not path.lower().endswith(_WITH_NAMES) and len(value) == 1:
                    raise outcome
                yield path, outcome

    def _read(self, path: str) -> Any:
        try:
            return readers.read_file(path, self._given.key, self._wanted, self._args)
        except MissingFlagError:
            raise
        except (Error, MemoryError) as error:
            return error

    def _run(self, values: dict[str, Any], timeout: float | None = None) -> dict[str, Any]:
        return self._model.run({**self._given.fixed, **values}, None, timeout or self._args.timeout)

    def _alone(self, value: Any) -> Any:
        try:
            return value if isinstance(value, Exception) else self._run(value)
        except (Error, MemoryError) as error:
            return error

    def _joined(self, values: list[Any]) -> dict[int, Any]:
        """Return the outcomes of those that could run together, by position."""
        parts = {}
        for index, value in enumerate(values):
            if not isinstance(value, Exception):
                stacked = {key: array for key, array in value.items() if array.ndim}
                if len({len(array) for array in stacked.values()}) == 1:
                    parts[index] = Part(stacked, {k: x for k, x in value.items() if not x.ndim})
        outcomes = dict(zip(parts, self._joiner.run(list(parts.values())), strict=True))
        unsplit = [i for i, outcome in outcomes.items() if isinstance(outcome, NoBatchAxisError)]
        if unsplit and program_of(self._model).traits.changes_state:
            raise InvalidArgumentError("the outputs have no batch axis; leave --batch out")
        if unsplit or (not parts and not all(isinstance(x, Exception) for x in values)):
            self._size = 1
            warn("the model has no batch axis, so files run one at a time")
        return {index: outcome for index, outcome in outcomes.items() if index not in unsplit}


def _files(paths: Sequence[str], ignored: set[str]) -> Iterator[str]:
    """Yield files, and those in and below folders in the order of their names."""

    def wanted(folder: str, names: list[str]) -> list[str]:
        visible = (name for name in names if name[0] != "." and name.lower() not in _CLUTTER)
        real = os.path.realpath(folder)
        return sorted(name for name in visible if os.path.join(real, name) not in ignored)

    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        unreadable: list[OSError] = []
        for folder, folders, names in os.walk(path, onerror=unreadable.append):
            folders[:] = wanted(folder, folders)
            files = (os.path.join(folder, name) for name in wanted(folder, names))
            # Reading a pipe would wait forever, while a broken link deserves its report.
            yield from (file for file in files if os.path.isfile(file) or not os.path.exists(file))
        yield from (error.filename for error in unreadable)
