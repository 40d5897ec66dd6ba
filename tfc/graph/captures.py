"""Passing on the outer tensors of a `Function` that is an op's attribute, as in a dataset."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfc.errors import InvalidArgumentError, listing
from tfc.graph.operation import Output
from tfc.graphdef import kinds
from tfc.graphdef.registry import OpRecord

_ENDINGS = ("other_arguments", "other_args", "captured_inputs", "captured_tensors")


def missing_captures(
    record: OpRecord,
    inputs: list[Any],
    attribute: str,
    function: Any,
    own: Callable[[Output], Output],
) -> tuple[int, list[Output]] | None:
    """Return the position of the input that ends the function's arguments, and what it lacks.

    None if nothing is missing. `own` brings a tensor into the op's graph. Raises
    `InvalidArgumentError` if the op has no such input.
    """
    captured = list(map(own, getattr(function, "_captured", ())))
    if not captured or len(inputs) != len(record.inputs):
        return None
    names = [argument.name for argument in record.inputs]
    wanted = [*(f"{attribute}_{ending}" for ending in _ENDINGS), *_ENDINGS]
    if record.type in kinds.CALLS:
        wanted = ["args"]
    is_single = record.attributes[attribute].kind == "func"
    position = next((names.index(name) for name in wanted if is_single and name in names), None)
    # A caller may have passed them by hand.
    candidates = inputs if position is None else [inputs[position]]
    if any(_ends_with(given, captured) for given in candidates) and not _all_declared(
        record, inputs, function
    ):
        return None
    if position is None or not isinstance(inputs[position], list):
        raise InvalidArgumentError(
            f"{attribute!r} of {record.type} uses tensors from outside "
            f"({listing(x.name for x in captured)}), which this op cannot pass on. Make them "
            "inputs of the function, or use Graph.cond or Graph.while_loop."
        )
    return position, captured


def _ends_with(given: Any, captured: list[Output]) -> bool:
    return isinstance(given, list) and given[-len(captured) :] == captured


def _all_declared(record: OpRecord, inputs: list[Any], function: Any) -> bool:
    """Whether a dataset's elements and the op's other arguments just fill the declared inputs."""
    names = [argument.name for argument in record.inputs]
    if names[:2] != ["input_dataset", "other_arguments"]:
        return False
    elements = inputs[0].operation.node_def.attr["output_types"].list.type
    return bool(elements) and len(elements) + len(inputs[1]) == len(function.inputs)
