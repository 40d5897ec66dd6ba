"""The report of `tfc inspect` for a TFLite file, with the keys that it has for a graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tfc.cli.commands import facts
from tfc.cli.outputs.console import one_line
from tfc.errors import Error, InvalidArgumentError
from tfc.formats.records import Source
from tfc.lite import foreign, reading, schema
from tfc.lite.flatbuffer import Table
from tfc.loading import tflite
from tfc.loading.arguments import LoadArguments
from tfc.models.model import Model
from tfc.programs.tflite import spec_of


def examine(
    source: Source, arguments: LoadArguments, *, load: bool, tensors: bool
) -> dict[str, Any]:
    """Describe the file. No op of LiteRT's own reaches outside the model."""
    label = source.label
    tflite.refuse_arguments(label, arguments)
    if tensors:
        raise InvalidArgumentError(
            f"{label} is a TFLite model, which has no inner tensors to name; leave --tensors out"
        )
    root = foreign.checked(memoryview(source.data or b""), label)
    found = reading.signatures(root)
    signatures = {key: _ends(root, one, label) for key, one in found.items()}
    is_undecided = arguments.signature is None and reading.DEFAULT_SIGNATURE not in found
    key = next(iter(found)) if is_undecided else reading.choose(found, arguments.signature, label)
    report = {
        "model": label,
        "kind": source.kind,
        "signatures": signatures,
        **signatures[key],
        **dict.fromkeys(("producer", "tensorflow_version", "checkpoint", "error")),
        **{name: [] for name in ("tags", "tag_sets", "assets", "outside", "repairs", "stages")},
        **_contents(root),
        "loaded": False,
    }
    if load:
        try:
            file = tflite.load(source, None, arguments._replace(signature=key), None)
        except Error as error:
            return {**report, "error": one_line(error)}
        with Model(file.first, key) as model:
            for side, keys in (("inputs", model.inputs), ("outputs", model.outputs)):
                by_key = {each["name"]: each for each in signatures[key][side]}
                report[side] = [by_key[name] for name in keys]
            report.update(loaded=True, stages=facts.of_stages(model.stages))
    return report


def _ends(root: Table, signature: reading.Signature, label: str) -> dict[str, list[dict[str, Any]]]:
    tensors = root["subgraphs"][signature.subgraph]["tensors"]

    def described(key: str, tensor: Table) -> dict[str, Any]:
        entry = {"name": key, "tensor": tensor["name"], "shape": tensor["shape"].tolist()}
        try:
            end = reading.spec(key, tensor, label)
        except Error:  # The load says that tfc cannot pass it.
            return {**entry, "dtype": schema.TYPE_NAMES[tensor["type"]].lstrip("-")}
        entry.update(dtype=spec_of(end).dtype.name, shape=end.shape)
        if end.scale is not None and end.zero_point is not None:
            steps = {"scale": end.scale.tolist(), "zero_point": end.zero_point.tolist()}
            entry["quantized"] = {"dtype": end.dtype.name, **steps}
        return entry

    sides = {"inputs": signature.inputs, "outputs": signature.outputs}
    return {side: [described(k, tensors[i]) for k, i in x.items()] for side, x in sides.items()}


def _contents(root: Table) -> dict[str, Any]:
    graphs, names = root["subgraphs"], _op_names(root["codes"])
    ops = Counter(names[op["code_index"]] for graph in graphs for op in graph["operators"])
    sizes = [x["size"] if x["offset"] > 1 else len(x["data"]) for x in root["buffers"]]
    stored = {x["buffer"]: x for graph in graphs for x in graph["tensors"] if sizes[x["buffer"]]}
    constants = {
        "tensors": len(stored),
        "values": sum(math.prod(x["shape"].tolist()) for x in stored.values()),
        "bytes": sum(sizes[index] for index in stored),
    }
    return {
        "nodes": sum(ops.values()),
        "functions": len(graphs) - 1,
        "ops": dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
        "weights": {"constants": constants, "variables": dict.fromkeys(constants, 0)},
    }


def _op_names(codes: Iterable[Table]) -> list[str]:
    known = {builtin.code: name for name, builtin in schema.BUILTINS.items()}
    try:  # tfc's own schema has only the ops that it writes.
        from ai_edge_litert.schema_py_generated import BuiltinOperator  # type: ignore[import-untyped]
    except ImportError:
        pass
    else:
        known |= {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
    return [x["custom"] or known.get(n := reading.op_code(x), f"op {n}") for x in codes]
