"""Resampling a batch, channels last: as ops, or into an array by a kernel or in libtensorflow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.graph.operation import Output
from tfc.handles.convert import Array
from tfc.handles.dtypes import as_dtype, float32, uint8
from tfc.image import separable, stock
from tfc.image.conventions import Convention
from tfc.image.separable import Pass
from tfc.image.taps import Taps
from tfc.native import resizing
from tfc.native.picking import Picker, Voter
from tfc.runtime import gpu
from tfc.runtime.arrays import operands
from tfc.runtime.arrays.execution import Execution, in_tensorflow


def add(convention: Convention, x: Output, size: Sequence[Any], jit: bool | None) -> Output:
    """Add ops that resample `x` to `size`, whose items are ints or outputs."""
    shape = x.shape or ()
    # ResizeArea has no gradient.
    usable = not (jit or (convention.stock == "ResizeArea" and x.dtype.is_floating))
    if usable and len(size) == 2 and stock.matches(convention, x.dtype, operands.device_type(x)):
        result = stock.apply(convention, x, list(size))
    else:
        known = [*shape[1:-1], *(None if isinstance(s, Output) else s for s in size)]
        passes = separable.passes_for(convention, dims(x)[1:-1], size)
        # XLA needs the tables' sizes as constants, and cannot help a mere gather.
        wanted = None not in known and convention.kernel != "nearest" and bool(passes)
        fused = wanted and operands.should_compile(x, jit)
        result = operands.add_builder(
            lambda x: separable.apply(convention, x, passes, fused), [x], fused
        )
    result.set_shape([shape[0], *(None if isinstance(s, Output) else s for s in size), shape[-1]])
    return result


def compute(convention: Convention, x: Array, result: Array, execution: Execution) -> None:
    """Resample `x` into `result`. Both may have any strides."""
    if not result.size:
        return
    if convention.rounding == "pillow" and convention.result is uint8:
        convention = convention._replace(exact=True, stock=None)
    old, new = x.shape[1:-1], result.shape[1:-1]
    if execution.allows_kernels and _has_kernel(convention, x.dtype, result.dtype):
        volumes = (x, result) if x.ndim == 5 else (x[:, None], result[:, None])
        _kernel(convention, old, new)(*volumes, execution.threads)
        return
    device_type = gpu.likely_device_type(execution.device or "cpu")
    if (
        x.ndim == 4
        and not execution.jit
        and stock.matches(convention, as_dtype(x.dtype), device_type)
    ):
        in_tensorflow(_by_stock, convention, [x], [np.array(new, np.int32)], result, execution)
        return
    passes = separable.passes_for(convention, old, new)
    settings = convention._replace(sampling=None), tuple(axis for axis, _ in passes)
    tables = [table for _, taps in passes for table in taps if table is not None]
    in_tensorflow(_by_engine, settings, [x], tables, result, execution)


def _has_kernel(convention: Convention, source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    if convention.votes:
        return Voter.takes(source)
    if convention.kernel == "nearest":
        return not source.hasobject
    return resizing.takes(source, target, convention.staged)


@lru_cache(maxsize=32)
def _kernel(
    convention: Convention, old: tuple[int, ...], new: tuple[int, ...]
) -> Callable[[Array, Array, int | None], None]:
    """Return the kernel with its tables. It takes an image as a volume of one slice."""
    volume, passes = (1, *old)[-3:], separable.passes_for(convention, old, new)
    taps = {axis + 2 - len(old): table for axis, table in passes}
    if convention.votes:
        ends = [0, -1]
        return Voter(
            volume, [(taps[a].indices[:, ends], taps[a].weights[:, ends]) for a in range(3)]
        )
    if convention.kernel == "nearest":
        picks = [taps[a].indices if a in taps else np.arange(n) for a, n in enumerate(volume)]
        return Picker(volume, picks)
    if convention.stock == "ResizeBilinear" and convention.result is float32 and len(old) == 2:
        # That op's bits. It reads no neighbour for a sample that is on a pixel, nor a NaN there.
        taps = {a: Taps(np.where(w == 0, i[:, :1], i), w) for a, (i, w) in taps.items()}
        return resizing.Resampler(volume, taps, lerp=True)
    return resizing.Resampler(volume, taps, convention.result.numpy if convention.staged else None)


def _by_stock(convention: Convention, jit: bool, x: Output, size: Output) -> Output:
    return stock.apply(convention, x, size)


def _by_engine(
    settings: tuple[Convention, tuple[int, ...]], jit: bool, x: Output, *tables: Output
) -> Output:
    """The tables are fed, so that one graph serves images of every size."""
    convention, axes = settings
    each = 1 if convention.kernel == "nearest" else 2
    passes = [Pass(a, Taps(*tables[i * each : (i + 1) * each])) for i, a in enumerate(axes)]
    return separable.apply(convention, x, passes, jit, fenced=jit)
