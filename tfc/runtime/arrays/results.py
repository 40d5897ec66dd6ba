"""Giving a handle for a handle, without importing eager ops where none is in use."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def like_inputs(result: Any, inputs: Iterable[Any]) -> Any:
    """Return an array as a `TensorHandle` if one of `inputs` is, and placed as that one is."""
    handles = sys.modules.get("tfc.runtime.eager.handle")  # Until it is imported, there are none.
    if handles is None or not isinstance(result, np.ndarray):
        return result
    first = next((x for x in inputs if isinstance(x, handles.TensorHandle)), None)
    if first is None:
        return result
    from tfc.runtime.eager.importing import adopt_array

    return adopt_array(result, first)
