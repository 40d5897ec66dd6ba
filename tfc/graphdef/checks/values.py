"""Attribute values that no op can have. libtensorflow trusts them, and crashes."""

from __future__ import annotations

import math

from tfc.capi import protos
from tfc.graphdef import limits, tensors
from tfc.graphdef.messages import Node
from tfc.graphdef.registry import Attribute, OpRecord
from tfc.handles import dtypes, shapes

_LAST_TYPE = 33
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_STEPS = ("strides", "dilations", "ksize")


def is_type(code: int) -> bool:
    """Whether a number is one of TensorFlow's types, or a reference to one."""
    return 0 < code <= _LAST_TYPE or 0 < code - dtypes.REF_OFFSET <= _LAST_TYPE


def attribute_problem(
    value: protos.Message, known: Attribute | None, record: OpRecord | None
) -> str | None:
    """Say what is wrong with an AttrValue, if anything is. `known` is its declaration."""
    field = value.WhichOneof("value")
    if known and field not in (None, "placeholder"):
        wanted = "list" if known.kind.startswith("list") else _FIELDS.get(known.kind, known.kind)
        if field != wanted:
            return f"is not a {known.kind}"
    if field == "type":
        return None if is_type(value.type) else f"has the unknown type {value.type}"
    if field == "s" and known and known.allowed and known.name in ("data_format", "padding"):
        text = value.s.decode(errors="replace")  # Inside a function, nothing else checks it.
        return None if text in known.allowed else f"has the unknown value {text!r}"
    if field == "shape":
        return _shape_problem(value.shape)
    if field == "tensor":
        return _tensor_problem(value.tensor)
    if field == "i" and known and record:
        return number_problem(value.i, known.name, record)
    if field == "list":
        items = value.list
        if not all(map(is_type, items.type)):
            return "has an unknown type"
        if known and record and known.name in _STEPS:
            return number_problem(list(items.i), known.name, record)
        problems = (*map(_shape_problem, items.shape), *map(_tensor_problem, items.tensor))
        return next(filter(None, problems), None)
    return None


def number_problem(value: int | list[int], name: str, record: OpRecord) -> str | None:
    """Say what is wrong with an attribute that is an integer or a list of them, if anything is."""
    if isinstance(value, list):
        wrong = name in _STEPS and min(value, default=1) < 1
        return f"must be positive, not {value}" if wrong else None
    if 0 <= value <= limits.LIST_LENGTH:
        return None
    counts = any(argument.number_attr == name for argument in (*record.inputs, *record.outputs))
    return f"can be at most {limits.LIST_LENGTH}, but asks for {value} tensors" if counts else None


def holds_value(constant: Node) -> bool:
    """Whether a Const has a value. Text graphs are often written without."""
    return "value" in constant.attr and bool(constant.attr["value"].HasField("tensor"))


def constant_problem(node: Node) -> str | None:
    """Say what is wrong with a Const whose attributes are each sound, if anything is."""
    if not holds_value(node):
        return "holds no value"
    declared = node.attr.get("dtype")
    if declared is not None and declared.type not in (0, node.attr["value"].tensor.dtype):
        return "holds a value of another type than it declares"
    return None


def _shape_problem(shape: protos.Message, least: int = -1) -> str | None:
    sizes = [dim.size for dim in shape.dim]
    if (
        len(sizes) > shapes.MAX_RANK
        or min(sizes, default=0) < least
        or math.prod(size for size in sizes if size > 0) > shapes.MAX_ELEMENTS
        or (shape.unknown_rank and (sizes or not least))
    ):
        return f"has the impossible shape {sizes[:8]}"
    return None


def _tensor_problem(tensor: protos.Message) -> str | None:
    if not 0 < tensor.dtype <= _LAST_TYPE:
        return f"has the unknown type {tensor.dtype}"
    problem = _shape_problem(tensor.tensor_shape, least=0)
    if not problem and (count := tensors.size_of(tensor)) > 2**20:
        size = count * (dtypes.from_code(tensor.dtype).size or 24)
        if size > limits.CONSTANT_BYTES:
            return f"would take {size >> 30} GiB; the limit is {limits.CONSTANT_BYTES >> 30}"
    return problem
