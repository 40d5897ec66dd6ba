"""`tfc draw`. It reads the file and runs nothing, so it also draws models that do not load."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import tfc
from tfc.cli import flags
from tfc.cli.commands import facts
from tfc.cli.outputs.sparing import Spared
from tfc.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    listing,
)
from tfc.files import replacing
from tfc.formats.source import Source, open_source
from tfc.graphdef.drawing import dot
from tfc.graphdef.drawing import nodes as dot_nodes
from tfc.graphdef.names import node_name
from tfc.handles.library import anchored
from tfc.handles.shapes import Shape
from tfc.loading import op_packages

_TEXT_FORMATS = ("dot", "gv")
_PICTURE_FORMATS = ("svg", "png", "pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    parser.add_argument(
        "-o", "--save", metavar="FILE", help="a .svg, .png, .pdf or .dot file (default: print DOT)"
    )
    parser.add_argument("--depth", type=flags.count, metavar="N", help="levels of names to show")
    parser.add_argument(
        "--max-nodes", type=flags.count, default=60, metavar="N", help="boxes at most (default: 60)"
    )
    parser.add_argument("--all", action="store_true", help="also what no output needs")
    flags.add_source(parser)


def execute(args: argparse.Namespace) -> int:
    """Draw the model, and return the exit code."""
    kind = os.path.splitext(args.save)[1].lower()[1:] if args.save else "dot"
    if kind not in (formats := (*_PICTURE_FORMATS, *_TEXT_FORMATS)):
        endings = listing(f".{name}" for name in formats)
        raise InvalidArgumentError(f"--save {args.save}: the name must end in one of {endings}")
    libraries = list(map(anchored, args.op_libraries or ()))
    op_packages.open_files(libraries)
    layers = flags.custom_layers(args.custom_layers)
    source = open_source(args.model, args.tags, args.checkpoint, layers, args.outputs)
    with source, tfc.Graph() as graph:
        if args.save:
            Spared(args, source.fingerprint.paths).check(args.save)
        op_packages.provide_for(source.graph_def, libraries)
        roots, fed = [], set()
        if not args.all:
            shown = facts.shown_tensors(source, args.signature, args.inputs, args.outputs)
            roots = [node_name(tensor) for tensor in shown.fetched]
            fed = {node_name(tensor) for tensor in shown.fed}
        nodes = dot_nodes.read(source.graph_def, _shapes(graph, source))
    nodes = dot_nodes.needed(nodes, roots or nodes, fed)
    data = dot.draw(nodes, args.depth, args.max_nodes).encode()
    if args.save:
        data = data if kind in _TEXT_FORMATS else _rendered(data, kind)
        with replacing(args.save) as file:
            file.write(data)
    else:
        sys.stdout.write(data.decode())
    return 0


def _shapes(graph: tfc.Graph, source: Source) -> Callable[[str], Shape]:
    """Return a look-up of shapes. A graph that cannot be imported is drawn without them."""
    with suppress(Error):
        graph.import_graph_def(source.graph_def)
    return lambda tensor: graph.output(tensor).shape if tensor in graph else None


def _rendered(text: bytes, kind: str) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise FailedPreconditionError(
            f"a .{kind} file needs Graphviz's 'dot' program. Install Graphviz, or save a .dot file."
        )
    done = subprocess.run([program, f"-T{kind}"], input=text, capture_output=True)
    if done.returncode:
        raise FailedPreconditionError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
    return done.stdout
