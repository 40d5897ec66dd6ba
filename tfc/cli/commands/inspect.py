"""`tfc inspect`."""

from __future__ import annotations

import argparse
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from tfc.cli import flags
from tfc.cli.commands import facts, side_effects
from tfc.cli.outputs.console import aligned, complain, one_line, printable, size_text
from tfc.errors import Error, listing
from tfc.formats.source import open_source
from tfc.graphdef import messages
from tfc.graphdef.names import tensor_name
from tfc.handles.shapes import shape_text
from tfc.models.model import Model
from tfc.models.signature import DEFAULT

_WHEN = {"load": "on loading", "call": "on a call", None: "not run"}
_HARMLESS_ON_LOAD = (side_effects.READS, side_effects.PRINTS)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--no-load", action="store_true", help="only read the file, and run none of its ops"
    )
    flags.add_model(parser)


def execute(args: argparse.Namespace) -> int:
    """Describe the model. The exit code is 1 if it was to be loaded and could not be."""
    with open_source(args.model, args.tags, args.checkpoint) as source:
        report = facts.of_source(source)
        ends = facts.choose_ends(source, args.signature, args.inputs, args.outputs)
        report.update(facts.ends_of(ends, messages.index(source.graph_def)))
        report["outside"] = facts.outside(source, ends, args.init_ops or [])
        source.forget_graph()
    report.update(loaded=False, repairs=[], error=None)
    risky = [
        found
        for found in report["outside"]
        if found["runs_on"] == "load" and found["effect"] not in _HARMLESS_ON_LOAD
    ]
    if risky and not args.no_load:
        names = listing(f"{found['node']!r} ({found['effect']})" for found in risky)
        complain(f"warning: the model was not loaded, since that would run {names}")
    elif not args.no_load:
        report.update(_loaded(args, report))
    print(json.dumps(report, indent=2) if args.json else "\n".join(_lines(report)), flush=True)
    if report["error"]:
        complain(report["error"])
    return int(bool(report["error"]))


def _loaded(args: argparse.Namespace, report: dict[str, Any]) -> dict[str, Any]:
    """Return what loading adds: inferred shapes, and repairs."""
    undecided = report["kind"] == "SavedModel" and not (args.signature or args.outputs)
    if undecided and len(report["signatures"]) > 1 and DEFAULT not in report["signatures"]:
        # Looking is how one chooses, so any signature will do for seeing whether it loads.
        args.signature = next(iter(report["signatures"]))
    try:
        with flags.load(args) as model:
            signatures = {name: _ends_of(each) for name, each in model.signatures.items()}
            return {
                **_ends_of(model),
                "signatures": {**report["signatures"], **signatures},
                "loaded": True,
                "repairs": list(model.repairs),
            }
    except Error as error:
        return {"error": one_line(error)}


def _ends_of(model: Model) -> dict[str, list[dict[str, Any]]]:
    inputs, outputs = (
        [facts.end(key, tensors[key].name, spec.dtype, spec.shape) for key, spec in specs.items()]
        for specs, tensors in (
            (model.inputs, model._input_tensors),
            (model.outputs, model._output_tensors),
        )
    )
    for end in inputs:
        end["optional"] = end["name"] not in model.required_inputs
    return {"inputs": inputs, "outputs": outputs}


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield from aligned(_summary(report))
    for name, signature in report["signatures"].items():
        yield f"\nsignature {printable(name)}"
        yield from _ends(signature)
    shown = any(_same_ends(report, signature) for signature in report["signatures"].values())
    if report["outputs"] and not shown:
        yield ""
        yield from _ends(report, indent=0)
    if report["assets"]:
        yield "\nassets"
        yield from (f"  {printable(path)}" for path in report["assets"])
    if report["repairs"]:
        yield "\nrepairs"
        yield from (_wrapped(f"- {repair}", "    ") for repair in report["repairs"])
    yield "\nops"
    counts = ", ".join(f"{op}\xa0{count}" for op, count in report["ops"].items())
    yield _wrapped(counts, "  ").replace("\xa0", " ")
    yield "\nops that reach outside the model" + ("" if report["outside"] else ": none found")
    yield from aligned(_outside(report["outside"]), indent=2)


def _summary(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "model", f"{report['model']} ({report['kind']})"
    writer = f"TensorFlow {report['tensorflow_version']}, " if report["tensorflow_version"] else ""
    version = f"GraphDef version {report['producer']}" if report["producer"] else ""
    yield "producer", (writer + version).strip(", ") or "not recorded"
    if report["tags"]:
        others = [",".join(tags) for tags in report["tag_sets"] if tags != report["tags"]]
        also = f" (other graphs: {'; '.join(others)})" if others else ""
        yield "tags", ",".join(report["tags"]) + also
    if report["checkpoint"]:
        yield "checkpoint", report["checkpoint"]
    inner = f", with those in {report['functions']} functions" if report["functions"] else ""
    yield "nodes", f"{report['nodes']:,}{inner}"
    for kind, total in report["weights"].items():
        if total["tensors"]:
            sizes = f"{total['values']:,} values, {size_text(total['bytes'])}"
            yield kind, f"{total['tensors']:,} ({sizes})"


def _same_ends(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return all(
        [end["name"] for end in first[side]] == [end["name"] for end in second[side]]
        for side in ("inputs", "outputs")
    )


def _ends(ends: dict[str, Any], indent: int = 2) -> list[str]:
    rows = [
        (
            side[:-1],
            end["name"],
            end["dtype"] or "unknown type",
            shape_text(end["shape"]),
            "" if tensor_name(end["name"]) == end["tensor"] else f"({end['tensor']})",
            "optional" if end.get("optional") else "",
        )
        for side in ("inputs", "outputs")
        for end in ends[side]
    ]
    return aligned(rows, indent)


def _outside(findings: list[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    """An old saver has an op for each variable, so ops of one kind share a row."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for found in sorted(findings, key=lambda found: [*_WHEN].index(found["runs_on"])):
        place = f" in function {found['function']}" if found["function"] else ""
        key = (_WHEN[found["runs_on"]], found["op"], found["effect"])
        groups.setdefault(key, []).append(found["node"] + place)
    yield from ((*key, listing(names, 2)) for key, names in groups.items())


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(
        printable(text), 100, initial_indent="  ", subsequent_indent=indent, break_long_words=False
    )
