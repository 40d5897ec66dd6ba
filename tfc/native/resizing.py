"""Separable resampling by tables of taps. Which tables a convention has is not known here."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.native import library, pixels
from tfc.native.library import Array, Fields, Job, Scratch, constant, pieces, require, rounded_up

_RESULTS = {np.dtype(name): name.upper() for name in ("uint8", "uint16", "int16", "float32")}
_SOURCES = {**_RESULTS, np.dtype("float64"): "FLOAT64"}
_STAGED = {np.dtype("uint8"): "FIXED", np.dtype("uint16"): "DOUBLE"}
_BITS, _HALF_BITS = 22, 11  # Of a FIXED weight.
_MOST_WEIGHT = 8  # For one staged output in all. A sum then fits its integer.
_PIECE_BYTES = 24 * 1024  # What a piece of `across` keeps in the first cache.
_BAND_BYTES = 512 * 1024  # What a band keeps in the second.
_TASKS = 4  # For each thread, where more tasks repeat no work.


def takes(source: np.dtype[Any], target: np.dtype[Any], staged: bool) -> bool:
    """Whether there is a kernel between two dtypes."""
    if staged:
        return source == target and source in _STAGED
    return source in _SOURCES and target in _RESULTS


class _Table(NamedTuple):
    """Checked taps along an axis of `size` inputs, as the C reads them."""

    indices: Array
    weights: Array
    size: int

    @property
    def outputs(self) -> int:
        return len(self.indices)

    @property
    def taps(self) -> int:
        return int(self.indices.shape[1])

    def in_pieces(self, piece: int) -> tuple[Fields, int]:
        """Return these as `Taps`, and the most inputs that a piece spans."""
        flat, starts = self.indices.ravel(), np.arange(0, self.outputs, piece) * self.taps
        first, stop = np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts) + 1
        spans = np.stack([first, stop], 1).astype(np.int32)
        tables = {"indices": flat, "weights": self.weights, "spans": spans}
        return {"count": self.taps, "piece": piece, **tables}, int((stop - first).max())


class Resampler:
    """Weighted sums along the axes of volumes of the `old` size. Threads may share it.

    `taps` has indices and weights, with a row for each output, by axis: 0 is the depth, 1 the
    height and 2 the width. An axis that is left out stays as it is. Sums are float32, and integer
    results are rounded at the end. With `staged`, the dtype of both arrays, they are rounded and
    clipped after each pass instead, in the order of `taps`; bytes then take weights of 22 bits.
    With `lerp`, an output is a + (b - a) * the second weight, of its first two taps, across first.
    """

    def __init__(
        self,
        old: Sequence[int],
        taps: Mapping[int, tuple[Array, Array]],
        staged: np.dtype[Any] | None = None,
        lerp: bool = False,
    ) -> None:
        require(len(old) == 3 and {*taps} <= {0, 1, 2}, "a volume has axes 0, 1 and 2")
        stages = staged is None or (staged in _STAGED and 0 not in taps)
        require(stages, "only images of uint8 or uint16 are rounded between passes")
        require(not (lerp and (staged is not None or 0 in taps)), "lerp is for images, unstaged")
        self._old, self._staged = tuple(old), staged
        self._last: tuple[object, Job] | None = None  # Frames of a video share one job.
        self._sums = _STAGED[staged] if staged is not None else "LERP" if lerp else "SINGLE"
        given = (
            taps if 1 in taps else {**taps, 1: (np.arange(old[1])[:, None], np.ones((old[1], 1)))}
        )
        checked = {axis: self._checked(*pair, old[axis]) for axis, pair in given.items()}
        self._new = [len(checked[a][0]) if a in checked else old[a] for a in range(3)]
        # Going across is the costlier pass, so it takes the fewer rows where the order is free.
        first = lerp or self._new[1] > old[1] if staged is None else next(iter(given)) == 2
        self._across_first = first and 2 in taps

        indices, weights = checked.pop(1)
        is_read = np.zeros(old[1], bool)
        is_read[indices] = True
        self._rows = np.flatnonzero(is_read).astype(np.int32)
        if len(self._rows) < old[1]:
            indices = np.cumsum(is_read, dtype=np.int32)[indices] - np.int32(1)
        self._down = self._table(indices, weights, len(self._rows))
        if self._sums == "FIXED" and 2 in checked:
            checked[2] = _from_even_places(*checked[2], old[2])
        self._deep, self._across = (
            self._table(*checked[axis], old[axis]) if axis in checked else None for axis in (0, 2)
        )

    def _checked(self, indices: Array, weights: Array, size: int) -> tuple[Array, Array]:
        require(indices.shape == weights.shape, "each tap has a weight", indices, weights)
        indices = pixels.checked_indices(indices, 2, size)
        if self._staged is not None:
            most = np.abs(weights).sum(1).max()
            require(most < _MOST_WEIGHT, f"an output's weights add up to less than {_MOST_WEIGHT}")
        return indices, weights

    def _table(self, indices: Array, weights: Array, size: int) -> _Table:
        if self._sums == "FIXED":
            return _Table(*_in_halves(indices, weights), size)
        if self._sums == "LERP":
            two = [0, min(1, indices.shape[1] - 1)]
            indices, weights = indices[:, two].copy(), weights[:, two]
        dtype = np.float64 if self._sums == "DOUBLE" else np.float32
        return _Table(indices, np.array(weights, dtype, order="C"), size)

    def __call__(self, source: Array, target: Array, threads: int | None = None) -> None:
        """Fill `target` from `source`. Both are NDHWC, with any strides."""
        old, new = pixels.described(source, target)
        pixels.require_sizes(source, self._old, target, self._new)
        threads = library.thread_count(threads, 4 * (source.size + target.size))
        data = {"source": old.pop("data"), "target": new.pop("data")}
        layout, last = (old, new, source.dtype, target.dtype, threads), self._last
        if target.size:
            if last is None or last[0] != layout:
                self._last = last = layout, self._job(*layout)
            last[1].run(data)

    def _job(
        self, old: Fields, new: Fields, source: np.dtype[Any], target: np.dtype[Any], threads: int
    ) -> Job:
        staged = self._staged
        fits = takes(source, target, staged is not None) and (staged is None or staged == source)
        require(fits, f"these tables have no kernel from {source} to {target}")
        fields = {
            "source": old,
            "target": new,
            "source_type": constant(_SOURCES[source]),
            "target_type": constant(_RESULTS[target]),
            "sums": constant(self._sums),
            "across_first": self._across_first,
            "rows": self._rows,
            **self._bands(old, new, threads),
            **self._pieces(old["channels"]),
        }
        return Job("Resize", fields, threads)

    def _bands(self, old: Fields, new: Fields, threads: int) -> Fields:
        """Choose the rows of a task, and return the members that follow from that."""
        down, deep, lanes = self._down, self._deep, constant("MOST_LANES")
        pixel = old["channels"] * (1 if self._sums == "FIXED" else 4)
        old_row, new_row = old["width"] * pixel, new["width"] * pixel
        slices = new["batch"] * new["planes"] * new["depth"]
        # Otherwise `down` reads the source where it lies.
        keeps_rows = self._across_first or deep is not None or not pixels.is_dense(old)
        keeps_rows = keeps_rows or (self._sums == "LERP" and old["item_size"] != 4)  # Not float32.
        kept_row = keeps_rows * (new_row if self._across_first else old_row)
        # Two bands both make the rows at their border, so thin ones would be wasteful.
        fitting = pieces(down.size * kept_row, max(_BAND_BYTES, 4 * down.taps * kept_row))
        bands = max(fitting, 1 if keeps_rows else pieces(_TASKS * threads, slices))
        if slices < _TASKS * threads:
            bands = rounded_up(bands, threads // math.gcd(slices, threads))
        rows = pieces(down.outputs, bands)
        taps, span = down.in_pieces(rows if self._across_first else rounded_up(rows, lanes))
        depth_taps = deep.taps if deep else 1
        gathered = depth_taps * old["width"] * old["channels"] * old["item_size"]
        return {
            "down": taps,
            "deep": deep.in_pieces(deep.outputs)[0] if deep else {},
            "pointers": Scratch(8 * max(down.taps, depth_taps)),
            "gathered": Scratch(0 if pixels.is_dense(old) else gathered),
            "before": Scratch(min(lanes, span if self._across_first else down.outputs) * old_row),
            "after": Scratch(min(lanes, down.outputs) * new_row),
            "middle": Scratch(span * kept_row),
        }

    def _pieces(self, channels: int) -> Fields:
        """Choose how many outputs `across` takes at a time, and return the members for that."""
        if (across := self._across) is None:
            return {}
        is_fixed, vector = self._sums == "FIXED", 4 * constant("MOST_LANES")
        scale = across.size / across.outputs
        fitting = _PIECE_BYTES / (vector * channels * (1 + scale * (0.5 if is_fixed else 1)))
        piece = math.ceil(max(fitting, 2 * across.taps / scale))
        whole_turns = 16 // math.gcd(16, channels * (1 if is_fixed else 4))
        piece = min(rounded_up(piece, whole_turns), across.outputs)
        taps, span = across.in_pieces(piece)
        # Bytes are paired 16 pixels at a time, and the last window may reach past the row.
        turned = 4 * channels if is_fixed else span * channels
        paired = rounded_up(span + across.taps, 16) // 2 * channels if is_fixed else 0
        return {
            "across": taps,
            "turned": Scratch(vector * rounded_up(turned, 4)),
            "paired": Scratch(vector * paired),
            "totals": Scratch(vector * rounded_up(piece * channels, 4)),
        }


def _from_even_places(indices: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Return the same sums with taps that count up from an even index."""
    first = indices.min(1, keepdims=True) & ~1
    places = indices - first
    outputs, count = len(indices), int(places.max()) + 1
    flat = places + np.arange(0, outputs * count, count)[:, None]
    summed = np.bincount(flat.ravel(), weights.ravel(), outputs * count)
    counted = np.minimum(first + np.arange(count, dtype=np.int32), size - 1)
    return counted, summed.reshape(outputs, count)


def _in_halves(indices: Array, weights: Array) -> tuple[Array, Array]:
    """Return an even number of taps, with weights in the form of src/resize_bytes.c."""
    whole = np.rint(weights * 2.0**_BITS).astype(np.int32)
    if indices.shape[1] % 2:
        indices, whole = np.hstack([indices, indices[:, -1:]]), np.hstack([whole, whole[:, :1] * 0])
    halves = np.empty((whole.size // 2, 4), np.int16)
    for tap, column in enumerate(whole.reshape(-1, 2).T):
        halves[:, tap], halves[:, 2 + tap] = column >> _HALF_BITS, column & (2**_HALF_BITS - 1)
    return indices, halves
