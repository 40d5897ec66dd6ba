"""`tfc export`, of which `tfc freeze` is one case."""

from __future__ import annotations

import argparse
import os
from typing import Any

import tfc
from tfc.capi import protos
from tfc.cli import flags
from tfc.cli.inputs.feeds import describe
from tfc.cli.outputs.console import printable, size_text
from tfc.cli.outputs.sparing import Spared
from tfc.errors import InvalidArgumentError
from tfc.files import read_bytes, replacing
from tfc.formats.fingerprints import listing_of
from tfc.lite import foreign
from tfc.models.model import Model, fingerprint_of
from tfc.programs.tflite import spec_of

TFLITE, BINARY, TEXT, FOLDER = ".tflite", ".pb", ".pbtxt", ""


def configure(
    parser: argparse.ArgumentParser,
    out: str = "a .tflite, .pb or .pbtxt file, or a folder for a SavedModel",
) -> None:
    """Add this command's arguments."""
    flags.add_model(parser)
    parser.add_argument("out", metavar="OUT", help=out)
    parser.add_argument("--keep-devices", action="store_true", help="leave ops on their devices")


def execute(args: argparse.Namespace) -> int:
    """Export the model in the format that OUT names, and return the exit code."""
    kind = ending(args.out)
    if kind not in (TFLITE, BINARY, TEXT):
        if kind[1:].isalpha() and not os.path.isdir(args.out):  # "v1.2" is a folder's name.
            raise InvalidArgumentError(
                f"{args.out} names no format. End it in .tflite, .pb or .pbtxt, or in {os.sep} "
                "for a SavedModel"
            )
        kind = FOLDER
    return write(args, kind)


def ending(path: str) -> str:
    """Return a path's extension, in small letters."""
    return os.path.splitext(path)[1].lower()


def write(args: argparse.Namespace, kind: str) -> int:
    """Write the model to `args.out` in one of the four formats, and return the exit code."""
    _refuse_mistakes(args, kind)
    # No call will run, so only a cache gains from optimising.
    keywords: dict[str, Any] = {**flags.load_keywords(args), "quantize": None}
    keywords["optimize"] &= bool(args.cache)
    with tfc.load(args.model, **keywords) as model:
        spared = Spared(args, fingerprint_of(model).paths)
        for name in ("saved_model.pb", "saved_model.pbtxt", "variables/variables.index"):
            spared.check(os.path.join(args.out, name) if kind == FOLDER else args.out)
        _write(model, kind, args)
        inputs, outputs = model.inputs, model.outputs
    if kind == TFLITE and os.path.isfile(args.out):  # It lacks the flags that keep their defaults.
        ((fed, _),) = foreign.describe(memoryview(read_bytes(args.out)), args.out).values()
        inputs = {end.key: spec_of(end) for end in fed}
    print(f"wrote {args.out} ({size_text(sum(file.size for file in listing_of(args.out)))})")
    print(f"inputs:  {printable(describe(inputs))}\noutputs: {printable(describe(outputs))}")
    return 0


def _refuse_mistakes(args: argparse.Namespace, kind: str) -> None:
    if kind != FOLDER and os.path.isdir(args.out):
        raise InvalidArgumentError(f"{args.out} is a folder; name a file, such as frozen{kind}")
    if kind == FOLDER and os.path.isfile(args.out):
        raise InvalidArgumentError(f"{args.out} is a file, and a SavedModel is a folder")
    if kind != TFLITE and args.quantize:
        raise InvalidArgumentError(
            "only a .tflite file can keep weights in 8 bits; export one, or leave --quantize out"
        )
    if kind == TFLITE and (args.keep_devices or args.no_optimize):
        raise InvalidArgumentError(
            "a .tflite file is optimised and has no devices, so leave --no-optimize and "
            "--keep-devices out"
        )


def _write(model: Model, kind: str, args: argparse.Namespace) -> None:
    if kind == TFLITE:
        tfc.export_tflite(model, args.out, args.quantize)
    elif kind == FOLDER:
        # Ends that were named replace those of the file's own signature.
        is_named = args.inputs or args.outputs
        fed, fetched = (list(model.inputs), list(model.outputs)) if is_named else (None, None)
        tfc.export_saved_model(model, args.out, fed, fetched, not args.keep_devices)
    else:
        data = tfc.freeze(model, clear_devices=not args.keep_devices)
        if kind == TEXT:
            from google.protobuf import text_format

            data = text_format.MessageToBytes(protos.parse(protos.GraphDef, data))
        with replacing(args.out) as file:
            file.write(data)
