"""Guards: stock ops that fail a run before a node gets inputs that it would not survive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfc.graphdef.checks import terms
from tfc.graphdef.checks.conditions import NodeView, Open
from tfc.graphdef.checks.terms import Read, Term
from tfc.handles import dtypes

NAME = "tfc_guard"

# Adds an op, given its name, type, inputs, attributes and what it waits for, and returns its first
# output, or the op if it has none. A Const's value is an array.
AddOp: TypeAlias = Callable[[str, str, list[Any], dict[str, Any], Sequence[Any]], Any]


def is_part(name: str) -> bool:
    """Whether the node of this name computes for a guard."""
    return name.rpartition("/")[0].endswith(f"/{NAME}s")


def is_guarded(control_inputs: Iterable[str]) -> bool:
    """Whether a node that waits for the nodes of these names has its guards already."""
    return any(name.rpartition("/")[2].startswith(NAME) for name in control_inputs)


def add_guards(
    view: NodeView, unsettled: list[Open], add: AddOp, waits: Sequence[Any]
) -> list[Any]:
    """Add an Assert for each open condition, and return them for the node to wait for.

    `waits` is what the node waits for already, which may be what gives a variable its shape.
    """
    made: dict[Any, Any] = {}
    # In a Switch/Merge loop, a constant has to follow one of the loop's ops.
    first = next(iter(unsettled[0].reads.values()))
    anchor = [add(f"{view.name}/{NAME}s/Rank", "Rank", [first.tensor], {"T": first.dtype}, waits)]

    def make(term: Any) -> Any:
        if isinstance(term, Read):
            return term.tensor
        if term not in made:
            if isinstance(term, Term):
                op, attributes = term.op, dict(term.attributes)
                inputs = list(map(make, term.inputs))
                after = waits if isinstance(term.inputs[0], Read) else ()
            else:
                dtype = dtypes.string if isinstance(term, bytes) else dtypes.int64
                value = np.array(term, dtype.numpy)
                op, inputs, attributes, after = (
                    "Const",
                    [],
                    {"dtype": dtype, "value": value},
                    anchor,
                )
            made[term] = add(f"{view.name}/{NAME}s/{op}", op, inputs, attributes, after)
        return made[term]

    asserts = []
    for text, holds, reads in unsettled:
        shapes = [make(terms.shape_of(read)) for read in reads.values()]
        message = f"{view.record.type} {view.name!r} needs {text}; shapes of {', '.join(reads)}:"
        inputs = [make(holds), make(message.encode()), *shapes]
        types = [dtypes.string, *[dtypes.int64] * len(shapes)]
        asserts.append(
            add(f"{view.name}/{NAME}", "Assert", inputs, {"T": types, "summarize": 8}, ())
        )
    return asserts
