"""`tfc freeze`."""

from __future__ import annotations

import argparse

from tfc.cli.commands import export
from tfc.errors import InvalidArgumentError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    export.configure(parser, "the GraphDef file to write; a .pbtxt file gets text")


def execute(args: argparse.Namespace) -> int:
    """Freeze the model, and return the exit code."""
    if (kind := export.ending(args.out)) == export.TFLITE:
        raise InvalidArgumentError(f"freeze writes a GraphDef; 'tfc export' writes {args.out}")
    return export.write(args, kind if kind == export.TEXT else export.BINARY)
