"""What kind of input a file is, and which flags apply to each kind."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Iterable
from typing import Literal

from tfc.cli.inputs import images, sounds
from tfc.errors import InvalidArgumentError
from tfc.graphdef import sniffing
from tfc.handles import dtypes
from tfc.inputs import columns
from tfc.inputs.columns import Wanted
from tfc.io import audio

# "wav" is a sound for a graph that decodes it itself, and "texts" a table of strings.
Kind = Literal["records", "bytes", "wav", "numpy", "json", "image", "sound", "table", "texts"]

STDIN = "-"
HEAD_BYTES = 4096
NUMPY = (b"\x93NUMPY", b"PK\x03\x04")
_UNDONE = ("scale", "mean", "std", "bgr")  # Saving a picture undoes these.
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def kind_of(path: str, head: bytes, key: str, wanted: Wanted, args: argparse.Namespace) -> Kind:
    """Tell how a file that starts with `head` is read for the input `key`."""
    suffix, is_string = os.path.splitext(path)[1].lower(), wanted.specs[key].dtype is dtypes.string
    if not args.bytes and columns.record_input(wanted, path, head):
        return "records"
    if is_string and (args.rate or not args.bytes) and audio.is_audio(head, suffix):
        return "wav"
    if is_string and args.bytes:
        return "bytes"
    if head.startswith(NUMPY) or suffix in (".npy", ".npz"):
        return "numpy"
    if suffix in _JSON_SUFFIXES:
        return "json"
    if not is_string and images.is_image(head, suffix):
        return "image"
    if not is_string and audio.is_audio(head, suffix):
        return "sound"
    text = sniffing.text_of(head)
    table: Kind = (
        "texts" if all(x.dtype is dtypes.string for x in wanted.fields.values()) else "table"
    )
    if suffix in (".csv", ".tsv") or (is_string and suffix == ".txt"):
        return table
    if not is_string:
        return "json" if re.match(r"[\[{]", text or "") else "table"
    if path != STDIN or (text is None and not args.encoding):
        return "bytes"
    if re.match(r'(\[\s*)*[\[{]\s*"', text or ""):
        return "json"
    return table


def refuse_idle_flags(kinds: Iterable[Kind], args: argparse.Namespace) -> None:
    """Raise if a flag for reading applies to none of `kinds`, which are taken only as needed."""
    idle = {flag: use for flag, use in _uses().items() if _is_set(getattr(args, flag))}
    if getattr(args, "labels", None):
        idle.pop("encoding", None)
    if (getattr(args, "save", None) or "").lower().endswith(".png") or (
        getattr(args, "format", None) == "png"
    ):
        idle = {flag: use for flag, use in idle.items() if flag not in _UNDONE}
    for kind in kinds if idle else ():
        idle = {flag: use for flag, use in idle.items() if kind not in use[1]}
        if not idle:
            return
    for flag, (what, _) in idle.items():
        raise InvalidArgumentError(
            f"--{flag.replace('_', '-')} applies to {what}, and no input is one. Leave it out: "
            "arrays and typed values are fed as they are."
        )


def _is_set(value: object) -> bool:
    return value is not None and value is not False


def _uses() -> dict[str, tuple[str, tuple[Kind, ...]]]:
    """Return what each flag is for, in words and as kinds."""

    def added(add_flags: Callable[[argparse.ArgumentParser], None]) -> Iterable[str]:
        parser = argparse.ArgumentParser()
        add_flags(parser)
        return vars(parser.parse_args([]))

    return {
        **dict.fromkeys(
            added(images.add_flags), ("an image file for an input of numbers", ("image",))
        ),
        **dict.fromkeys(
            added(sounds.add_flags), ("a sound file for an input of numbers", ("sound",))
        ),
        "rate": ("a sound file", ("sound", "wav")),
        "fit": ("an image or sound file for an input of numbers", ("image", "sound")),
        "channels": ("an image or sound file", ("image", "sound", "wav")),
        "encoding": ("a text, CSV or JSON file", ("json", "table", "texts")),
        "decimal": ("a table of numbers", ("table",)),
        "columns": ("a table", ("table", "texts")),
        "skip_rows": ("a table", ("table", "texts")),
        "bytes": ("a file for a string input", ("bytes", "wav")),
    }
