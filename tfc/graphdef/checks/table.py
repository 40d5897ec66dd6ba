"""The one table of what an op needs if libtensorflow is to survive it.

`conditions` has the notation. `python -m tools.sweep` finds the ops that want a row.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tfc.graphdef import kinds, limits
from tfc.graphdef.kinds import Kind
from tfc.handles.shapes import MAX_RANK


class Check(NamedTuple):
    """Conditions that a kind of op must meet. A `guarded` one is also checked in each run."""

    ops: Kind
    conditions: tuple[str, ...]
    guarded: bool = True
    says: str = ""  # Braces hold expressions.


def _kernel(ops: str, *conditions: str) -> Check:
    """The kernel would crash."""
    return Check(Kind(ops), conditions)


def _static(ops: str | Kind, says: str, *conditions: str) -> Check:
    """Shape inference or the executor would crash, on what is known before any run."""
    return Check(Kind(ops) if isinstance(ops, str) else ops, conditions, False, says)


_TABLE = (
    _static(
        kinds.ENTERS | kinds.WHILES,
        "runs an impossible number of iterations in parallel",
        f"0 < parallel_iterations <= {limits.ARRAY_LENGTH}",
    ),
    _static("TensorArrayV[23]", "reserves too many tensors", f"size[0] <= {limits.ARRAY_LENGTH}"),
    _static(
        "TensorListReserve",
        "reserves too many tensors",
        f"num_elements[0] <= {limits.ARRAY_LENGTH}",
    ),
    _static(
        "GatherV2",
        "has too many batch dimensions, of which there can be at most {rank(indices)} here",
        "batch_dims == 0 or -rank(indices) <= batch_dims <= rank(indices)",
    ),
    _static(
        "GatherV2",
        "has more batch dimensions than its inputs allow",
        f"-{MAX_RANK} <= batch_dims <= {MAX_RANK}",
        "batch_dims <= 0 or axis[0] < 0 or axis[0] >= batch_dims",
    ),
    _static("SplitV", "has sizes that are not a vector", "rank(size_splits) == 1"),
    _kernel("CombinedNonMaxSuppression", "rank(boxes) == 4", "rank(scores) == 3"),
)


@cache
def checks_of(op_type: str) -> tuple[Check, ...]:
    """Return the rows for an op type; most have none."""
    return tuple(check for check in _TABLE if op_type in check.ops)
