"""The flags that stand for the arguments of `tfc.load`, and the types of flag values."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

import tfc
from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.files import UNDECODED, decode, read_bytes

if TYPE_CHECKING:
    from tfc.models.model import Model


class MissingFlagError(InvalidArgumentError):
    """The command needs another flag for every file of some kind, so trying more is of no use."""


def names(text: str) -> list[str]:
    """A flag's value that is a list with commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def count(text: str) -> int:
    """A flag's value that is a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def seconds(text: str) -> float:
    """A flag's value that is a length of time."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")
    return float(text)


def add_source(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the model, and the flags that choose a part of it."""
    parser.add_argument("model", metavar="MODEL", help="a model's file, folder or archive")
    group = parser.add_argument_group("the model (join several names with commas)")
    listed: dict[str, Any] = {"type": names, "action": "extend", "metavar": "NAMES"}
    group.add_argument("--inputs", "--input", **listed, help="the tensors to feed")
    group.add_argument("--outputs", "--output", **listed, help="the tensors to compute")
    group.add_argument("--signature", metavar="KEY", help="a SavedModel's signature")
    group.add_argument("--tags", **listed, help="the tags of a SavedModel's graph")
    group.add_argument("--checkpoint", metavar="PATH", help="the weights for a MetaGraph")
    group.add_argument(
        "--op-library",
        dest="op_libraries",
        action="append",
        metavar="FILE",
        help="a file, folder or package with custom ops; may be repeated",
    )
    group.add_argument(
        "--custom-layers", metavar="FILE", help="Python for a Keras file's own layers"
    )
    return group


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each argument of `tfc.load`."""
    group = add_source(parser)
    group.add_argument(
        "--init-ops", type=names, action="extend", metavar="NAMES", help="ops to run once at first"
    )
    group.add_argument("--no-repair", action="store_true", help="leave an old graph as it is")
    group.add_argument("--no-optimize", action="store_true", help="run the file's own graph")
    group.add_argument("--cache", metavar="FOLDER", help="keep the optimised model there")
    group.add_argument("--quantize", choices=["int8"], help="keep dense layers' weights in 8 bits")
    group.add_argument("--device", help="run the whole model there: cpu, gpu, gpu:1, ...")
    group.add_argument("--threads", type=count, metavar="N", help="the cores to use")
    group.add_argument("--xla", action="store_true", default=None, help="compile with XLA")
    group.add_argument("--config", metavar="FILE", help="a ConfigProto, as text or binary")


def load(args: argparse.Namespace) -> Model:
    """Load the model that the flags of `add_model` describe."""
    return tfc.load(args.model, **load_keywords(args))


def load_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `tfc.load` that the flags of `add_model` stand for."""
    options = None
    if args.config or args.xla:
        options = tfc.SessionOptions(_config(args.config) if args.config else None, xla=args.xla)
    return {
        "inputs": args.inputs,
        "outputs": args.outputs,
        "signature": args.signature,
        "tags": args.tags,
        "init_ops": args.init_ops,
        "checkpoint": args.checkpoint,
        "op_libraries": args.op_libraries or (),
        "device": args.device,
        "threads": args.threads,
        "options": options,
        "repair": not args.no_repair,
        "optimize": not args.no_optimize,
        "cache": args.cache,
        "quantize": args.quantize,
        "custom_layers": custom_layers(args.custom_layers),
    }


def custom_layers(path: str | None) -> dict[str, Any] | None:
    """Run a Python file. Return its dict `custom_layers`, or else its functions and dicts."""
    if path is None:
        return None
    source = read_bytes(path)
    names: dict[str, Any] = {"__name__": "custom_layers", "__file__": path}
    try:
        exec(compile(source, path, "exec"), names)
    except Exception as error:  # Whatever the user's own code raises.
        cause = f"{type(error).__name__}: {error}"
        raise InvalidArgumentError(f"--custom-layers {path} does not run: {cause}") from error
    own = {
        name: item
        for name, item in names.items()
        if isinstance(item, dict) or getattr(item, "__module__", None) == "custom_layers"
        if not name.startswith("_")
    }
    found = names.get("custom_layers", own)
    is_dict = isinstance(found, dict) and found and all(isinstance(key, str) for key in found)
    if not is_dict or not all(callable(item) or isinstance(item, dict) for item in found.values()):
        raise InvalidArgumentError(
            f"--custom-layers {path} must define functions or dicts of options, named after "
            "layers or their classes, or a dict of those named custom_layers"
        )
    return dict(found)


def _config(path: str) -> protos.Message:
    from google.protobuf import text_format

    data = read_bytes(path)
    try:
        return text_format.Parse(decode(data), protos.ConfigProto())
    except text_format.ParseError as error:
        try:
            return protos.parse(protos.ConfigProto, data)
        except InvalidArgumentError:
            cause = str(error).replace(UNDECODED, "?")
            raise InvalidArgumentError(f"{path} is not a ConfigProto: {cause}") from None
