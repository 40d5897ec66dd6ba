"""Printing and saving the outcome of each of many files, as it comes."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tqdm import tqdm

from tfc.cli.outputs import saving, sheets
from tfc.cli.outputs.console import printable
from tfc.cli.outputs.results import Outputs, Report
from tfc.cli.outputs.sparing import Spared
from tfc.errors import InvalidArgumentError, from_os_error
from tfc.files import replacing

_FIRST_LINE = re.compile(rb'file,(.*,)?error\r\n|\{"file": (".*"|null), "(outputs|error)": ')
_RESULT_NAME = re.compile(rf".+\.\w+\.({'|'.join(saving.FORMATS)})")
_HEAD_BYTES = 2**24


def holds_results(path: str) -> bool:
    """Whether a file, or all of a folder, is what `--save` writes for many files."""
    if os.path.isdir(path):
        names = (name for _, _, names in os.walk(path) for name in names if name[0] != ".")
        return all(map(_RESULT_NAME.fullmatch, names))
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        line = file.readline(_HEAD_BYTES)
    return not line or _FIRST_LINE.match(line) is not None


class Recorder:
    """Writes where `--save` says. A file of all results is put in place by `close`."""

    def __init__(
        self,
        paths: Sequence[str],
        keys: Mapping[str, object],
        report: Report,
        spared: Spared,
        args: argparse.Namespace,
    ) -> None:
        self._report, self._args, self.files = report, args, ExitStack()
        self._spared = spared
        self._kind = os.path.splitext(args.save or "")[1].lower()[1:]
        is_one_file = self._kind in ("jsonl", "csv")
        if self._kind in saving.FORMATS and not is_one_file:
            raise InvalidArgumentError(
                f"--save {args.save}: the results of many files go to a .jsonl or .csv file, or to "
                f"a folder, which with '--format {self._kind}' gets a .{self._kind} file for each"
            )
        if args.format and (is_one_file or not args.save):
            raise InvalidArgumentError("--format is for '--save FOLDER'")
        saving.format_of(f"each.{args.format or 'npz'}", keys)
        if is_one_file:
            spared.check(args.save)
        self._file = self.files.enter_context(replacing(args.save)) if is_one_file else None
        folders = (path if os.path.isdir(path) else os.path.dirname(path) for path in paths)
        self._base = os.path.commonpath([os.path.abspath(folder) for folder in folders])
        self._header: list[str] | None = None
        self._early_failures: list[tuple[str, str]] = []  # Before the header is known.

    def target_of(self, path: str) -> str:
        """Return where in the `--save` folder the results of a file go."""
        # The input keeps its own ending, so that a.png and a.jpg do not share a result.
        name = f"{os.path.relpath(path, self._base)}.{self._args.format or 'npz'}"
        return os.path.join(self._args.save, name)

    def add(self, path: str, outputs: Outputs) -> None:
        """Record a file's outputs. Raises `InvalidArgumentError` if they cannot be saved so."""
        args = self._args
        if self._kind == "csv":
            self._add_rows(path, *self._report.table(outputs))
        elif args.save and not self._file:
            self._save_below(self.target_of(path), outputs)
        if args.json or self._kind == "jsonl":
            self._add_record({"file": path, "outputs": self._report.record(outputs)})
        if not args.json and (args.top or args.labels or not args.save):
            tqdm.write("\n  ".join([printable(path), *self._report.lines(outputs)]), sys.stdout)

    def add_failure(self, path: str, reason: str) -> None:
        """Record why a file has no outputs."""
        if self._kind == "csv":
            self._early_failures.append((path, reason))
            if self._header is not None:
                self._write_failures()
        self._add_record({"file": path, "error": reason})

    def close(self) -> None:
        """Keep the results so far."""
        with self.files:
            if self._kind == "csv" and self._header is None:
                self._start_table([])

    def _add_record(self, record: dict[str, Any]) -> None:
        line = json.dumps(record)
        if self._file and self._kind == "jsonl":
            self._file.write(f"{line}\n".encode())
        if self._args.json:
            tqdm.write(line, sys.stdout)

    def _add_rows(self, path: str, header: list[str], rows: list[list[Any]]) -> None:
        if self._header is None:
            self._start_table(header)
        if header != self._header:
            raise InvalidArgumentError(
                f"its outputs have {len(header)} columns, and those before it "
                f"{len(self._header or ())}. Save as .jsonl, or to a folder."
            )
        self._write_rows([[sheets.text_cell(path), *row, ""] for row in rows])

    def _start_table(self, header: list[str]) -> None:
        self._header = header
        own = [f"output_{name}" if name in ("file", "error") else name for name in header]
        self._write_rows([["file", *own, "error"]])
        self._write_failures()

    def _write_failures(self) -> None:
        gap = [""] * len(self._header or ())
        failures, self._early_failures = self._early_failures, []
        self._write_rows(
            [[sheets.text_cell(p), *gap, sheets.text_cell(why)] for p, why in failures]
        )

    def _write_rows(self, rows: list[list[Any]]) -> None:
        if self._file:
            self._file.write(sheets.encoded(rows))

    def _save_below(self, target: str, outputs: Outputs) -> None:
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
        except OSError as error:
            raise from_os_error(error, f"make the folder {os.path.dirname(target)}") from None
        saving.save(target, outputs, self._report, self._spared, self._args)
