"""Writing a run's outputs to a file."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import IO

import numpy as np

from tfc.cli.outputs import sheets
from tfc.cli.outputs.results import Outputs, Report
from tfc.cli.outputs.sparing import Spared
from tfc.errors import InvalidArgumentError, listing, warn
from tfc.files import replacing
from tfc.handles.convert import Array
from tfc.io import byte_arrays

FORMATS = ("npz", "npy", "json", "csv", "png")


def format_of(path: str, outputs: Mapping[str, object]) -> str:
    """Return the format that a file name asks for. Raises if it cannot hold the outputs."""
    kind = os.path.splitext(path)[1].lower()[1:]
    if kind not in FORMATS:
        endings = listing(f".{name}" for name in (*FORMATS, "jsonl"))
        raise InvalidArgumentError(f"--save {path}: the name must end in one of {endings}")
    if kind in ("npy", "png") and len(outputs) != 1:
        raise InvalidArgumentError(
            f"a .{kind} file holds one output, but the model gives {listing(outputs)}. "
            "Save as .npz or .json, or choose one with --outputs."
        )
    return kind


def save(
    path: str, outputs: Outputs, report: Report, spared: Spared, args: argparse.Namespace
) -> None:
    """Write outputs, or the best classes, in the format that the file's name asks for."""
    kind, (key, first) = format_of(path, outputs), next(iter(outputs.items()))
    if kind == "png":
        return _save_images(path, key, first, spared, args)
    spared.check(path)
    with replacing(path) as file:
        if kind == "npy":
            _write_array(file, key, first)
        elif kind == "npz":
            import zipfile

            # np.savez takes names as keywords, so it cannot store an output called "file".
            with zipfile.ZipFile(file, "w") as archive:
                for key, array in {**outputs, **report.arrays(outputs)}.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        _write_array(member, key, array)
        elif kind == "json":
            file.write(json.dumps(report.record(outputs)).encode())
            file.write(b"\n")
        else:
            header, rows = report.table(outputs) if report.top else sheets.table(outputs)
            file.write(sheets.encoded([header, *rows] if report.top or len(outputs) > 1 else rows))


def _save_images(
    path: str, key: str, array: Array, spared: Spared, args: argparse.Namespace
) -> None:
    from tfc.cli.outputs import pictures

    images, (stem, suffix) = pictures.encode(key, array, args), os.path.splitext(path)
    paths = [f"{stem}-{i}{suffix}" for i in range(len(images))] if len(images) > 1 else [path]
    for each in paths:
        spared.check(each)
    for each, image in zip(paths, images, strict=True):
        with replacing(each) as file:
            file.write(image)


def _write_array(file: IO[bytes], key: str, array: Array) -> None:
    """Write what `np.load` opens without pickle, and without ml_dtypes."""
    if array.dtype.kind == "O":
        array = byte_arrays.packed(array)
        if array.dtype.names:
            warn(
                f"some of {key!r} ends in NUL, which NumPy's strings drop, so it is saved as "
                "records: take bytes(item['bytes'])[:item['length']]"
            )
    elif array.dtype.isbuiltin != 1 and array.dtype.kind != "U":
        array = array.astype(np.float32)
    # Given a real file, NumPy writes by itself, and its error does not say that the disk is full.
    np.save(SimpleNamespace(write=file.write), array)
