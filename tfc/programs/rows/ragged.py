"""Rules for parsed Examples and split texts, whose rows have any number of entries."""

from __future__ import annotations

from collections.abc import Container

from tfc.graphdef import kinds, messages, registry
from tfc.programs.rows.axes import Rule
from tfc.programs.rows.values import MIXING, Entries, Lost, Op, Rows, Value, of_items, worst

PADS = "pads each row to the longest in the batch"
_RAGGED = "works on rows with any number of entries"
DENSIFIERS = kinds.Kind("RaggedTensorToTensor SparseToDense")


def _require_plain_rows(op: Op) -> None:
    if op.inputs[0].rows != Rows(0) or len(op.shape(0)) != 1:
        raise Lost("takes something other than one string for each row")
    op.require_shared(*range(1, len(op.inputs)))


def _split_text(op: Op) -> list[Value]:
    _require_plain_rows(op)
    source = object()
    return [Value(entries=Entries(part, source)) for part in ("indices", "values", "shape")]


def _parse(op: Op) -> list[Value]:
    _require_plain_rows(op)
    record, source, outputs = registry.find(op.node.op), object(), []
    assert record is not None
    for name, count in messages.output_counts(op.node, record).items():
        for index in range(count):
            kind, _, part = name.partition("_")
            if kind != "dense":
                part = {"shapes": "shape", "row_splits": "splits"}.get(part, part)
                outputs.append(Value(entries=Entries(part, (source, kind, index))))
            elif None in (shape := op.attr("dense_shapes")[index]):
                outputs.append(Value(fault=op.fault(PADS, MIXING)))
            else:
                outputs.append(op.placed((op.batch, *shape), Rows(0)))
    return outputs


def on_entries(op: Op) -> list[Value]:
    """The rule of any op that takes a part of a sparse value."""
    name, found = op.node.op, [x.entries for x in op.inputs if x.entries]
    parts = [x.entries and x.entries.part for x in op.inputs]
    source = found[0].source
    if any(other.source != source for other in found) or any(x.rows for x in op.inputs):
        raise Lost(_RAGGED)
    if name == "UnsortedSegmentSum" and parts == ["ones", "row numbers", None]:
        if op.dims(2) == [op.batch]:
            return [Value(entries=Entries("lengths", source))]
        raise Lost(_RAGGED)
    op.require_shared(*(index for index, part in enumerate(parts) if not part))
    if name == "StringNGrams" and parts == ["values", "splits"]:
        return [Value(entries=Entries(part, (source, name))) for part in ("values", "splits")]
    if name == "RaggedBincount" and parts == ["splits", "values", None, None]:
        return [op.placed((op.batch, op.dims(2)[0]), Rows(0))]
    if name == "StridedSlice" and parts[0] == "shape" and _cuts(op, [0], shrunk=1):
        return [of_items(op.batch)]
    if (part := _next_part(op, parts)) is None:
        raise Lost(_RAGGED)
    return [Value(entries=Entries(part, source))]


def _next_part(op: Op, parts: list[str | None]) -> str | None:
    name, first = op.node.op, parts[0]
    if name == "Cast" and op.attr("DstT").name in ("int32", "int64"):
        return first
    if name in kinds.ELEMENTWISE:
        pairs = zip(parts, op.inputs, strict=True)
        return "values" if all(part == "values" or x.shape == () for part, x in pairs) else None
    # The steps from the entries' indices to where each row starts.
    if (name, first) == ("StridedSlice", "indices"):
        is_column = _cuts(op, [0, 0], shrunk=2) and op.attr("end_mask") & 1
        return "row numbers" if is_column else None
    if (name, first) == ("OnesLike", "row numbers"):
        return "ones"
    if (name, first) == ("Cumsum", "lengths"):
        return None if op.attr("exclusive") or op.attr("reverse") else "ends"
    return "splits" if (name, first) == ("Pad", "ends") and op.integers(1) == [1, 0] else None


def _cuts(op: Op, start: list[int], shrunk: int) -> bool:
    masks = [op.attr(f"{mask}_mask") for mask in ("shrink_axis", "ellipsis", "new_axis")]
    return op.integers(1) == start and set(op.integers(3)) == {1} and masks == [shrunk, 0, 0]


def densify(op: Op) -> Value:
    """Rows stay apart only if the graph says how long they are to be. Inputs may have faults."""
    if all(x.is_shared for x in op.inputs):
        return Value()
    is_sparse = op.node.op == "SparseToDense"
    shape, values, default = op.inputs[1:4] if is_sparse else op.inputs[:3]
    wanted = None if shape.items is None else shape.items.ravel().tolist()
    if shape.entries or (wanted and not is_sparse and (wanted == [-1] or -1 in wanted[1:])):
        raise Lost(PADS, MIXING)
    if fault := worst(x.fault for x in op.inputs):
        return Value(fault=fault if fault in (shape.fault, values.fault) else fault.doubted())
    *count, index = op.inputs[:1] if is_sparse else op.inputs[3:]
    is_whole = all(x.items is not None and x.items.tolist() == op.batch for x in count)
    if (
        not (wanted and len(wanted) == 2 and wanted[0] in (-1, op.batch) and is_whole)
        or not (values.entries and index.entries and default.is_shared)
        or values.entries != index.entries._replace(part="values")
        or index.entries.part not in ("indices", "row numbers", "splits")
    ):
        raise Lost(_RAGGED)
    return op.placed((op.batch, wanted[1]), Rows(0))


RULES: list[tuple[Container[str], Rule]] = [
    ({"StringSplit", "StringSplitV2"}, _split_text),
    ({"ParseExample", "ParseExampleV2"}, _parse),
]
