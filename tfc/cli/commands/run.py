"""`tfc run`."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from tfc.cli import flags
from tfc.cli.inputs import feeds, images, ranges
from tfc.cli.inputs.labels import Labels
from tfc.cli.outputs import saving
from tfc.cli.outputs.results import Report
from tfc.cli.outputs.sparing import Spared, input_files
from tfc.errors import CallError, InvalidArgumentError, listing
from tfc.files import replacing
from tfc.handles.shapes import shape_text
from tfc.models.model import fingerprint_of

if TYPE_CHECKING:
    from tfc.models.model import Model


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    group = parser.add_argument_group("results")
    group.add_argument("--top", type=flags.count, metavar="K", help="show the K best classes")
    group.add_argument("--labels", metavar="FILE", help="the classes' names; implies --top 5")
    group.add_argument("--json", action="store_true", help="print JSON; one line for each file")
    group.add_argument(
        "-o",
        "--save",
        metavar="PATH",
        help="write the results to a .npz, .npy, .json, .jsonl, .csv or .png file; those of many "
        "files to a .jsonl or .csv file, or a folder",
    )
    group.add_argument(
        "--format", choices=saving.FORMATS, help="of the files in the --save folder (default: npz)"
    )
    group.add_argument(
        "--save-scale",
        choices=ranges.BY_FLAG,
        help="the range of a float output that is saved as PNG (default: as --scale, or unit)",
    )
    group.add_argument("--batch", type=flags.count, metavar="N", help="run N files at a time")
    group.add_argument("--timeout", type=flags.seconds, metavar="SECONDS", help="limit each run")
    flags.add_model(parser)
    feeds.add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    """Run the model, and return the exit code."""
    is_picture = args.format == "png" or (args.save or "").lower().endswith(".png")
    if args.save_scale and not is_picture:
        raise InvalidArgumentError(
            "--save-scale is for a PNG file, and none is saved. Leave it out: other files get the "
            "values as they are."
        )
    labels = Labels(args.labels, args.encoding) if args.labels else None
    report = Report(args.top, labels, values=not args.save)
    with flags.load(args) as model:
        report.output_specs = model.outputs
        images.follow(model, args)
        spared = Spared(args, fingerprint_of(model).paths)
        given = feeds.gather(model, args)
        if given.paths:
            from tfc.cli.commands import run_many

            return run_many.run_files(model, given, report, spared, args)
        _run_once(model, given, report, spared, args)
    return 0


def _run_once(
    model: Model, given: feeds.Feeds, report: Report, spared: Spared, args: argparse.Namespace
) -> None:
    if args.format:
        raise InvalidArgumentError("--format is for many files; for one, --save names the format")
    is_line = (args.save or "").lower().endswith(".jsonl")
    if args.save:
        spared.check(args.save)
        if not is_line:
            saving.format_of(args.save, model.outputs)
    try:
        outputs = model.run(given.fixed, timeout=args.timeout)
    except CallError as error:
        raise CallError(f"{error}. Give an input as NAME=FILE or NAME=VALUE.") from None
    except InvalidArgumentError as error:
        # Nothing could be fitted to an open shape, so what was fed is the first suspect.
        shapes = [
            f"{key!r} as {shape_text(value.shape)}"
            for key, value in given.fixed.items()
            if (shape := model.inputs[key].shape) is None or None in shape[1:]
        ]
        hint = f" The model leaves the shape open, and got {listing(shapes)}." if shapes else ""
        raise type(error)(f"{error}{hint}") from None
    if is_line:  # As for many files, since a wildcard may match only one.
        paths = input_files(args)
        record = {"file": paths[0] if len(paths) == 1 else None, "outputs": report.record(outputs)}
        with replacing(args.save) as file:
            file.write(f"{json.dumps(record)}\n".encode())
    elif args.save:
        saving.save(args.save, outputs, report, spared, args)
    print(json.dumps(report.record(outputs)) if args.json else "\n".join(report.lines(outputs)))
