"""`tfc freeze`."""

from __future__ import annotations

import argparse
import os

import tfc
from tfc.cli import flags
from tfc.cli.inputs.feeds import describe
from tfc.cli.outputs.console import printable, size_text
from tfc.cli.outputs.sparing import Spared
from tfc.errors import InvalidArgumentError
from tfc.files import replacing
from tfc.models.model import fingerprint_of


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    flags.add_model(parser)
    parser.add_argument("out", metavar="OUT", help="the GraphDef file to write")
    parser.add_argument("--keep-devices", action="store_true", help="leave ops on their devices")


def execute(args: argparse.Namespace) -> int:
    """Freeze the model, and return the exit code."""
    if os.path.isdir(args.out):
        raise InvalidArgumentError(f"{args.out} is a folder; name a file, such as frozen.pb")
    with flags.load(args) as model:
        Spared(args, fingerprint_of(model).paths).check(args.out)
        data = tfc.freeze(model, clear_devices=not args.keep_devices)
        inputs, outputs = describe(model.inputs), describe(model.outputs)
    with replacing(args.out) as file:
        file.write(data)
    print(f"wrote {args.out} ({size_text(len(data))})")
    print(f"inputs:  {printable(inputs)}\noutputs: {printable(outputs)}")
    return 0
