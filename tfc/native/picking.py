"""Resizing that only chooses among the values: nearest neighbours, repeats and labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfc.native import library, pixels
from tfc.native.library import Array, require

_BAND_BYTES = 64 * 1024
_VOTE_COST = 256  # Of one label, in bytes moved.


class Picker:
    """Copies voxels of any type of number. Threads may share it.

    For each of the `old` sizes (depth, height, width), `picks` has the input of each output.
    """

    def __init__(self, old: Sequence[int], picks: Sequence[Array]) -> None:
        require(len(old) == len(picks) == 3, "there are three axes to pick along")
        self._old = tuple(old)
        self._picks = [pixels.checked_indices(p, 1, n) for p, n in zip(picks, old, strict=True)]

    def __call__(self, source: Array, target: Array, threads: int | None = None) -> None:
        """Fill `target` from `source`. Both are NDHWC, with any strides."""
        old, new = pixels.described(source, target)
        pixels.require_sizes(source, self._old, target, [len(p) for p in self._picks])
        require(source.dtype == target.dtype, "picking keeps the dtype", source, target)
        threads = library.thread_count(threads, 2 * target.nbytes)
        if target.nbytes:
            band = library.pieces(_BAND_BYTES, new["width"] * new["channels"] * target.itemsize)
            tables = dict(zip(("slices", "rows", "columns"), self._picks, strict=True))
            library.Job(
                "Pick", {"source": old, "target": new, "band": band, **tables}, threads
            ).run()


class Voter:
    """Gives each voxel the label with most weight around it; the smallest wins a tie.

    For each of the `old` sizes, `taps` has the two inputs of each output, and their two weights.
    """

    def __init__(self, old: Sequence[int], taps: Sequence[tuple[Array, Array]]) -> None:
        require(len(old) == len(taps) == 3, "there are three axes to vote along")
        self._old, self._taps = tuple(old), {}
        for name, size, (indices, weights) in zip(
            ("deep", "down", "across"), old, taps, strict=True
        ):
            indices = pixels.checked_indices(indices, 2, size)
            fits = indices.shape == weights.shape == (len(indices), 2)
            require(fits, "a vote has two taps for each output", indices, weights)
            self._taps[name] = {"indices": indices, "weights": np.array(weights, "f", order="C")}

    def __call__(self, source: Array, target: Array, threads: int | None = None) -> None:
        """Fill `target` from `source`. Both are NDHWC, with any strides."""
        old, new = pixels.described(source, target)
        sizes = [len(taps["indices"]) for taps in self._taps.values()]
        pixels.require_sizes(source, self._old, target, sizes)
        takes = self.takes(source.dtype) and source.dtype == target.dtype
        require(takes, "labels are integers or bools, of one dtype", source, target)
        threads = library.thread_count(threads, _VOTE_COST * target.size)
        if target.size:
            job = {"source": old, "target": new, "is_signed": source.dtype.kind == "i"}
            library.Job("Vote", {**job, **self._taps}, threads).run()

    @staticmethod
    def takes(dtype: np.dtype[np.generic]) -> bool:
        """Whether labels may have this dtype."""
        return dtype.kind in "biu" and dtype.isnative
