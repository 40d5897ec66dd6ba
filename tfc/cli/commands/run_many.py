"""Running a model on many files, one after another, so that memory does not grow with them."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tqdm import tqdm

from tfc.cli.inputs import readers
from tfc.cli.inputs.feeds import Feeds
from tfc.cli.outputs import saving
from tfc.cli.outputs.console import complain, one_line, printable
from tfc.cli.outputs.results import Outputs, Report
from tfc.errors import CallError, Error, InvalidArgumentError, MissingFileError, from_os_error
from tfc.handles.files import replacing

if TYPE_CHECKING:
    from tfc.models.model import Model

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_WITH_NAMES = (".npz", ".json", ".jsonl")


def run_files(model: Model, given: Feeds, report: Report, args: argparse.Namespace) -> int:
    """Run on each file, report those that fail, and return 1 if any did."""
    ignored = {os.path.realpath(path) for path in (args.model, args.labels, args.save) if path}
    total = sum(1 for _ in _files(given.paths, ignored))
    if not total:
        raise MissingFileError(f"there are no files in {given.paths[0]}")
    free = {key: spec for key, spec in model.inputs.items() if key not in given.fixed}
    failures, interrupted = 0, False
    with ExitStack() as stack:
        record_outcome = _recorder(given.paths, report, args, stack)
        # With disable=None, tqdm draws only on a terminal.
        bar = stack.enter_context(tqdm(total=total, unit="file", disable=None, leave=False))
        try:
            for path in _files(given.paths, ignored):
                try:
                    values = readers.read_file(path, given.key, free, args)
                    outputs = model.run({**given.fixed, **values}, timeout=args.timeout)
                except (Error, MemoryError) as error:
                    # An input that only the command line could give is lacking for every file.
                    if isinstance(error, CallError) and not path.lower().endswith(_WITH_NAMES):
                        raise
                    failures += 1
                    with bar.external_write_mode():
                        complain(error if path in str(error) else f"{path}: {error}")
                    record_outcome(path, one_line(error))
                else:
                    record_outcome(path, outputs)
                bar.update()
        except KeyboardInterrupt:
            interrupted = True  # The results so far are still worth their file.
    if interrupted:
        raise KeyboardInterrupt
    if failures:
        complain(f"{failures} of {total} files failed")
    return int(failures > 0)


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


def _recorder(
    paths: Sequence[str], report: Report, args: argparse.Namespace, stack: ExitStack
) -> Callable[[str, Outputs | str], None]:
    """Return a function that prints and saves a file's outputs, or the reason for having none."""
    suffix = os.path.splitext(args.save or "")[1].lower()[1:]
    if suffix in saving.FORMATS:
        raise InvalidArgumentError(
            f"--save {args.save}: the results of many files go to a .jsonl file, or to a folder, "
            "which gets one .npz file for each"
        )
    lines = stack.enter_context(replacing(args.save)) if suffix == "jsonl" else None
    folders = (path if os.path.isdir(path) else os.path.dirname(path) for path in paths)
    base = os.path.commonpath([os.path.abspath(folder) for folder in folders])

    def record_outcome(path: str, outcome: Outputs | str) -> None:
        if args.json or lines:
            key = "error" if isinstance(outcome, str) else "outputs"
            value = outcome if isinstance(outcome, str) else report.record(outcome)
            record = json.dumps({"file": path, key: value})
            if lines:
                lines.write(record.encode() + b"\n")
            if args.json:
                tqdm.write(record, sys.stdout)
        if isinstance(outcome, str):
            return
        if args.save and not lines:
            _save_below(args.save, os.path.relpath(path, base), outcome)
        if not args.json and (args.top or args.labels or not args.save):
            tqdm.write("\n  ".join([printable(path), *report.lines(outcome)]), sys.stdout)

    return record_outcome


def _save_below(folder: str, name: str, outputs: Outputs) -> None:
    # The input keeps its own ending, so that a.png and a.jpg do not share a result.
    target = os.path.join(folder, f"{name}.npz")
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
    except OSError as error:
        raise from_os_error(error, f"make the folder {os.path.dirname(target)}") from None
    saving.save(target, outputs)
