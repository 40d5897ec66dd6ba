"""Resampling a batch, channels last, by a stock kernel or the engine: as ops, or into an array."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tfc.graph.operation import Output
from tfc.handles.convert import Array
from tfc.handles.dtypes import as_dtype, uint8
from tfc.image import separable, stock
from tfc.image.conventions import Convention
from tfc.image.separable import Pass
from tfc.image.taps import Taps
from tfc.runtime import gpu
from tfc.runtime.arrays import operands, tiling
from tfc.runtime.arrays.tiling import Compile, Execution, Tile, Work

_MOST_CHANNELS = 4  # With channels first, one photo is a batch of this many planes.


def add(convention: Convention, x: Output, size: Sequence[Any], jit: bool | None) -> Output:
    """Add ops that resample `x` to `size`, whose items are ints or outputs."""
    shape = x.shape or ()
    # ResizeArea has no gradient.
    usable = not (jit or (convention.stock == "ResizeArea" and x.dtype.is_floating))
    if usable and len(size) == 2 and stock.matches(convention, x.dtype, operands.device_type(x)):
        result = stock.apply(convention, x, list(size))
    else:
        known = [*shape[1:-1], *(None if isinstance(s, Output) else s for s in size)]
        passes = separable.passes_for(convention, operands.sizes_of(x)[1:-1], size)
        # XLA needs the tables' sizes as constants, and cannot help a mere gather.
        wanted = None not in known and convention.kernel != "nearest" and bool(passes)
        fused = wanted and operands.should_compile(x, jit)
        result = operands.add_builder(
            lambda x: separable.apply(convention, x, passes, fused), [x], fused
        )
    result.set_shape([shape[0], *(None if isinstance(s, Output) else s for s in size), shape[-1]])
    return result


def compute(convention: Convention, x: Array, result: Array, execution: Execution) -> None:
    """Resample `x` into `result`."""
    if not result.size:
        return
    device_type = gpu.likely_device_type(execution.device or "cpu")
    has_stock = x.ndim == 4 and stock.matches(convention, as_dtype(x.dtype), device_type)

    def plan(jit: bool) -> Work:
        # Plain ops make a float32 copy of what they read; a compiled loop does not.
        plain_engine = not (jit or has_stock)
        item_bytes = max(x[0].nbytes, result[0].nbytes)
        item_bytes = max(item_bytes, 4 * x[0].size * plain_engine, 4 * result[0].size)
        groups = tiling.spans(len(x), tiling.evened(len(x), tiling.TILE_BYTES // item_bytes))
        old, new = x.shape[1:-1], result.shape[1:-1]
        rows = new[0] * tiling.TILE_BYTES // item_bytes
        if has_stock and not jit:
            bands = _stock_bands(convention, old, new, rows)
            work = Work(stock.apply, convention, ())
        else:
            axes, bands = _bands(convention, old, new, rows)
            work = Work(_engine, _Engine(convention._replace(sampling=None), axes, fused=jit), ())
        parts = [
            Tile((x[group, band.source], *band.tables), result[group, band.target])
            for group in groups
            for band in bands
        ]
        return work._replace(tiles=parts)

    tiling.run(plan, execution, _when_to_compile(convention, has_stock, result))


def _when_to_compile(convention: Convention, has_stock: bool, result: Array) -> Compile:
    """Compiled sums round in their own way, so only a job's own size may decide for them."""
    # Bytes times Pillow's fixed-point weights add up in float64 without any rounding.
    fixed_point = convention.staged and convention.rounding == "pillow" and result.dtype == np.uint8
    if not has_stock and (convention.kernel == "nearest" or fixed_point):
        return Compile.IF_FASTER
    # Photos come in every size, and each would be compiled. Batches and volumes repeat theirs.
    repeats = result.ndim == 5 or len(result) > _MOST_CHANNELS
    return Compile.ALWAYS if repeats and result.nbytes >= tiling.LARGE_BYTES else Compile.NEVER


class _Engine(NamedTuple):
    convention: Convention
    axes: tuple[int, ...]  # Of the passes, in their order.
    fused: bool


def _engine(settings: _Engine, x: Output, *tables: Output) -> Output:
    """The tables are fed, so that one graph serves images of every size."""
    convention, axes, fused = settings
    each = 1 if convention.kernel == "nearest" else 2
    passes = [Pass(a, Taps(*tables[i * each : (i + 1) * each])) for i, a in enumerate(axes)]
    return separable.apply(convention, x, passes, fused, fenced=fused)


class _Band(NamedTuple):
    """Some rows of the result, the rows of the input that they read, and the tables for that."""

    source: slice
    target: slice
    tables: tuple[Array, ...]


def _stock_bands(
    convention: Convention, old: tuple[int, ...], new: tuple[int, ...], rows: int
) -> list[_Band]:
    """ScaleAndTranslate keeps to one thread, but can be shifted to compute a band."""
    # A shift moves samples by a rounding error, which only 8 bits are sure not to show.
    if rows >= new[0] or convention.stock != "triangle" or convention.result is not uint8:
        return [_Band(slice(None), slice(None), (np.array(new, np.int32),))]
    scale = np.divide(new, old)
    bands = []
    for source, target, _ in _bands(convention, old[:1], new[:1], rows)[1]:
        size = np.array([target.stop - target.start, new[1]], np.int32)
        shift = np.array([source.start * scale[0] - target.start, 0], np.float32)
        bands.append(_Band(source, target, (size, scale.astype(np.float32), shift)))
    return bands


@lru_cache(maxsize=32)
def _bands(
    convention: Convention, old: tuple[int, ...], new: tuple[int, ...], rows: int
) -> tuple[tuple[int, ...], list[_Band]]:
    """Cut one image into bands of about `rows`. Returns the passes' axes, and the bands."""
    passes = separable.passes_for(convention, old, new)
    down = next((taps for axis, taps in passes if axis == 1), None)
    if down is not None:
        # Neighbouring bands both read the rows at their border, so thin ones would be wasteful.
        rows = max(rows, 2 * down.indices[0].size * new[0] // old[0])
    targets = tiling.spans(new[0], tiling.evened(new[0], rows))
    sources = targets
    if down is not None:
        reads = [(int(down.indices[t].min()), int(down.indices[t].max()) + 1) for t in targets]
        length = max(stop - start for start, stop in reads)
        starts = [min(start, old[0] - length) for start, _ in reads]
        sources = [slice(start, start + length) for start in starts]
    bands = []
    for source, target in zip(sources, targets, strict=True):
        tables = []
        for axis, (indices, weights) in passes:
            part, offset = (target, source.start) if axis == 1 else (slice(None), 0)
            tables.append(indices[part] - offset if offset else indices[part])
            tables += [] if weights is None else [weights[part]]
        bands.append(_Band(source, target, tuple(tables)))
    return tuple(axis for axis, _ in passes), bands
