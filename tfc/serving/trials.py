"""Finding out about a model by running it on made-up values."""

from __future__ import annotations

import numpy as np

from tfc.errors import CancelledError, ClosedError, Error
from tfc.handles.convert import Array
from tfc.programs.front import Front, program_of
from tfc.programs.program import Results

_OPEN_SIZE = 32  # For an axis of any size: enough for the strides of most networks.
_MOST_VALUES = 2**24
_LOOP_SECONDS = 5.0


def made_up_feeds(model: Front, rows: int) -> dict[str, Array] | None:
    """Return small numbers for the required inputs, or None if they could do harm or cannot fit."""
    if program_of(model).traits.changes_state:
        return None
    rng, feeds = np.random.default_rng(0), {}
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


def try_run(model: Front, feeds: dict[str, Array]) -> Results | Error:
    """Return the outputs or the error, since made-up values need not suit a model."""
    try:
        timeout = _LOOP_SECONDS if program_of(model).traits.may_wait else None
        return model.run(feeds, timeout=timeout)
    except (CancelledError, ClosedError):
        raise
    except Error as error:
        return error
