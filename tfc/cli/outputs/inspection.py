"""The report of `tfc inspect` as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from tfc.cli.outputs.console import aligned, printable, size_text
from tfc.errors import listing
from tfc.graphdef.names import tensor_name
from tfc.handles.shapes import shape_text
from tfc.programs.stages import Stage

_WHEN = {"load": "on loading", "call": "on a call", "unknown": "may run", None: "not run"}


def lines(report: dict[str, Any]) -> Iterator[str]:
    """Yield the text for what `tfc inspect --json` would print."""
    yield from aligned(_summary(report))
    for name, signature in report["signatures"].items():
        yield f"\nsignature {printable(name)}"
        yield from _tensors(signature)
    shown = any(_same_keys(report, signature) for signature in report["signatures"].values())
    if report["outputs"] and not shown:
        yield ""
        yield from _tensors(report, indent=0)
    if "tensors" in report:
        yield "\ntensors"
        yield from aligned(map(_inner_tensor, report["tensors"]), indent=2)
    if report["assets"]:
        yield "\nassets"
        yield from (f"  {printable(path)}" for path in report["assets"])
    if report["repairs"]:
        yield "\nrepairs"
        yield from (_wrapped(f"- {repair}", "    ") for repair in report["repairs"])
    if report["stages"]:
        yield "\nstages"
        for number, stage in enumerate(report["stages"], 1):
            yield _wrapped(f"{number}. {Stage(**stage)}", "     ")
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


def _same_keys(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return all(
        [tensor["name"] for tensor in first[side]] == [tensor["name"] for tensor in second[side]]
        for side in ("inputs", "outputs")
    )


def _tensors(described: dict[str, Any], indent: int = 2) -> list[str]:
    rows = []
    for side in ("inputs", "outputs"):
        for tensor in described[side]:
            rows.append(_row(side[:-1], tensor))
            rows += [_row("  feature", feature) for feature in tensor.get("features", ())]
    return aligned(rows, indent)


def _inner_tensor(tensor: dict[str, Any]) -> tuple[str, ...]:
    dtype = tensor["dtype"] or "unknown type"
    is_own_name = tensor_name(tensor["name"]) == tensor_name(tensor["tensor"])
    origin = "" if is_own_name else f"({tensor['tensor']})"
    return tensor["name"], dtype, shape_text(tensor["shape"]), tensor["op"], origin


def _row(noun: str, entry: dict[str, Any]) -> tuple[str, ...]:
    is_renamed = "tensor" in entry and entry["tensor"] not in (
        entry["name"],
        tensor_name(entry["name"]),
    )
    note = "optional" if entry.get("optional") else _quantized(entry.get("quantized"))
    if whole := entry.get("part_of"):
        note = f"part of {whole['kind']} {whole['name']!r} {shape_text(whole['shape'])}"
    return (
        noun,
        entry["name"],
        entry["dtype"] or "unknown type",
        shape_text(entry["shape"]),
        f"({entry['tensor']})" if is_renamed else "",
        note,
    )


def _quantized(steps: dict[str, Any] | None) -> str:
    if steps is None:
        return ""
    if isinstance(steps["scale"], list):
        return f"kept as {steps['dtype']}, with a scale for each channel"
    return f"kept as {steps['dtype']}, scale {steps['scale']:.6g}, zero point {steps['zero_point']}"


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
