"""Keeping a variable where its updates can run.

A session places a variable in the first run that touches it, usually the initialiser's, and never
moves it. With no device it goes to a GPU if there is one, and an update that has no GPU kernel then
fails. A session that places the whole graph sees the updates that exist when it is made
(`runtime.whole_graph`); this module provides for an optimiser that comes later.
"""

from __future__ import annotations

from functools import lru_cache

from tfc.graphdef.kernels import kernels
from tfc.handles import op_list
from tfc.handles.dtypes import DType


def trains_only_on_cpu(dtype: DType) -> bool:
    """Whether libtensorflow has optimiser steps for GPUs, but none for this dtype."""
    return _trains_only_on_cpu(dtype, op_list.generation)


@lru_cache(maxsize=64)
def _trains_only_on_cpu(dtype: DType, _generation: int) -> bool:
    # The dense steps all have kernels for the same dtypes, so the plainest stands for them.
    on_gpu = kernels("ResourceApplyGradientDescent", "GPU")
    return bool(on_gpu) and not any(kernel.accepts(T=dtype) for kernel in on_gpu)
