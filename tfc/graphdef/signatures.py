"""What a FunctionDef states about its parameters."""

from __future__ import annotations

from tfc.capi import protos
from tfc.handles import shapes
from tfc.handles.shapes import Shape


def parameter_shapes(function: protos.Message) -> list[Shape]:
    """Return the static shapes that a FunctionDef states for its parameters."""
    count = len(function.signature.input_arg)
    listed = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    found = [shapes.from_proto(shape) for shape in listed] if len(listed) == count else None
    found = found or [None] * count
    for i in function.arg_attr.keys() & range(count):
        stated = function.arg_attr[i].attr.get("_output_shapes")
        if stated is not None and stated.list.shape:
            found[i] = shapes.from_proto(stated.list.shape[0])
    return found
