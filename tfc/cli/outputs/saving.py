"""Writing a run's outputs to a file."""

from __future__ import annotations

import csv
import io
import json
import math
import os
from collections.abc import Mapping

import numpy as np

from tfc.cli.outputs.results import Outputs, as_json, as_lists
from tfc.errors import InvalidArgumentError, listing
from tfc.handles.convert import Array
from tfc.handles.files import replacing

FORMATS = ("npz", "npy", "json", "csv")


def format_of(path: str, outputs: Mapping[str, object]) -> str:
    """Return the format that a file name asks for. Raises if it cannot hold the outputs."""
    kind = os.path.splitext(path)[1].lower()[1:]
    if kind not in FORMATS:
        endings = listing(f".{name}" for name in FORMATS)
        raise InvalidArgumentError(f"--save {path}: the name must end in one of {endings}")
    if kind in ("npy", "csv") and len(outputs) != 1:
        raise InvalidArgumentError(
            f"a .{kind} file holds one output, but the model gives {listing(outputs)}. "
            "Save as .npz or .json, or choose one with --outputs."
        )
    return kind


def save(path: str, outputs: Outputs) -> None:
    """Write outputs in the format that the file's name asks for."""
    kind, first = format_of(path, outputs), next(iter(outputs.values()))
    with replacing(path) as file:
        if kind == "npy":
            np.save(file, _storable(first))
        elif kind == "npz":
            import zipfile

            # np.savez takes names as keywords, so it cannot store an output called "file".
            with zipfile.ZipFile(file, "w") as archive:
                for key, array in outputs.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, _storable(array))
        elif kind == "json":
            file.write(json.dumps(as_json(outputs)).encode() + b"\n")
        else:
            rows = np.atleast_1d(first)
            text = io.StringIO()
            csv.writer(text).writerows(as_lists(rows.reshape(len(rows), math.prod(rows.shape[1:]))))
            file.write(text.getvalue().encode())


def _storable(array: Array) -> Array:
    """Return an array that `np.load` opens without pickle, and without ml_dtypes."""
    if array.dtype.kind == "O":
        return array.astype("S")
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
