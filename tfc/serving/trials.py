"""Finding out about a model by running it on made-up values."""

from __future__ import annotations

import numpy as np

from tfc.errors import CancelledError, ClosedError, Error, InvalidArgumentError, listing
from tfc.handles.convert import Array
from tfc.models.base_runner import Results
from tfc.models.front import ModelFront, runner_of
from tfc.models.signature import TensorSpec

_OPEN_SIZE = 32  # For an axis of any size: enough for the strides of most networks.
_MOST_VALUES = 2**24
_LOOP_SECONDS = 5.0
_ROUNDING = 1e-3


def has_batch_axis(spec: TensorSpec) -> bool:
    """Whether the first axis of a tensor may have any size."""
    return spec.shape is None or spec.shape[:1] == (None,)


def made_up_feeds(model: ModelFront, rows: int, seed: int = 0) -> dict[str, Array] | None:
    """Return small numbers for the required inputs, or None if they could do harm or cannot fit."""
    if runner_of(model).traits.changes_state:
        return None
    rng, feeds = np.random.default_rng(seed), {}
    for key in model.required_inputs:
        _, dtype, static = model.inputs[key]
        if static is None or not dtype.size:
            return None
        shape = [_OPEN_SIZE if size is None else size for size in static]
        if static[:1] == (None,):
            shape[0] = rows
        if np.prod(shape, dtype=float) > _MOST_VALUES:
            return None
        values = rng.random(shape) if dtype.is_floating else rng.integers(2, size=shape)
        feeds[key] = np.asarray(values).astype(dtype.numpy)
    return feeds


def try_run(model: ModelFront, feeds: dict[str, Array]) -> Results | Error:
    """Return the outputs or the error, since made-up values need not suit a model."""
    try:
        timeout = _LOOP_SECONDS if runner_of(model).traits.may_wait else None
        return model.run(feeds, timeout=timeout)
    except (CancelledError, ClosedError):
        raise
    except Error as error:
        return error


def require_batch_axes(model: ModelFront) -> None:
    """Raise `InvalidArgumentError` if the model's shapes rule out joining calls."""
    label = runner_of(model).label
    if fixed := [spec for spec in model.outputs.values() if not has_batch_axis(spec)]:
        raise InvalidArgumentError(
            f"{label} cannot be batched, since these outputs have no batch axis (a first axis of "
            f"any size): {listing(fixed)}. Load it with outputs= that have one, or use run_async."
        )
    if not any(map(has_batch_axis, model.inputs.values())):
        raise InvalidArgumentError(
            f"{label} cannot be batched, since no input has a batch axis (a first axis of any "
            f"size): {listing(model.inputs.values())}. Use run_async."
        )
    if sparse := [key for key in model.inputs if key.endswith("/dense_shape")]:
        raise InvalidArgumentError(
            f"{label} cannot be batched, since the sparse input of {sparse[0]!r} has no batch "
            "axis along which to join calls. Use run_async."
        )


def rows_fault(results: Results, rows: int) -> InvalidArgumentError | None:
    """Return the error for an output that lacks one row for each row of the inputs, if any does."""
    for key, array in results.items():
        if array.shape[:1] != (rows,):
            return InvalidArgumentError(
                f"output {key!r} has no batch axis: its shape is {list(array.shape)} for {rows} "
                "rows of input, so calls cannot be batched. Load the model with outputs= that "
                "have one, or use run_async."
            )
    return None


def require_independent_rows(model: ModelFront) -> None:
    """Raise `InvalidArgumentError` if a trial shows that a caller would not get its own result."""
    single, first = made_up_feeds(model, 1), made_up_feeds(model, 3)
    others = made_up_feeds(model, 3, seed=1)
    if single is None or first is None or others is None:
        return
    # The middle row gets other neighbours. The batch's size stays, and so do the kernels.
    for key, array in first.items():
        if has_batch_axis(model.inputs[key]):
            others[key][1] = array[1]
        else:
            others[key] = array
    outcomes = []
    for feeds, rows in ((single, 1), (first, 3), (others, 3), (first, 3)):
        results = try_run(model, feeds)
        if isinstance(results, Error):
            return
        if fault := rows_fault(results, rows):
            raise fault
        outcomes.append(results)
    _, before, after, again = outcomes
    for key, array in before.items():
        is_repeatable = agree(array, again[key])
        if is_repeatable and array.shape == after[key].shape and not agree(array[1], after[key][1]):
            raise InvalidArgumentError(
                f"{runner_of(model).label} cannot be batched: a row of output {key!r} depends on "
                "the other rows, so callers would change each other's results. Use run_async, or "
                "pass check=False if that does not matter."
            )


def agree(first: Array, second: Array) -> bool:
    """Whether two results are the same but for rounding."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or first.dtype.kind in "OSbiu":
        return bool(np.array_equal(first, second))
    first, second = first.astype(complex), second.astype(complex)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=_ROUNDING * scale, equal_nan=True))
