"""The usual ranges of pixels and samples, and which of them a scaling step is meant for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfc.handles.convert import Array

Range = tuple[int, int]
UNIT, SIGNED, BYTES, WORDS = (0, 1), (-1, 1), (0, 255), (0, 65535)
SAMPLES = (-32768, 32767)
BY_FLAG = {"unit": UNIT, "signed": SIGNED, "none": BYTES}

# What a step must make of a range to show it. Doubling, or adding 1, could be meant for any.
_CONVERSIONS = {
    BYTES: (UNIT, SIGNED, (-0.5, 0.5)),
    WORDS: (UNIT, SIGNED),
    SAMPLES: (SIGNED,),
    UNIT: (BYTES, SIGNED, (-0.5, 0.5)),
    SIGNED: (BYTES, UNIT),
}
_SLACK = 0.005  # Of a range: dividing by 256 or 128 is as common as by 255 or 127.5.
# Where the means and deviations of the usual data sets lie.
_BYTE_MEANS, _UNIT_MEANS, _UNIT_DEVIATIONS = (30, 200), (0.1, 0.7), (0.15, 0.55)


class Affine(NamedTuple):
    """`x * factor + shift`, with one number of each or one for each channel."""

    factor: Any = 1.0
    shift: Any = 0.0

    def shown_range(self) -> Range | None:
        """Return the range of the pixels that this step converts or standardises, if it tells."""
        factor, shift = np.asarray(self.factor, float), np.asarray(self.shift, float)
        if not (factor.size and shift.size and (factor > 0).all()):
            return None
        for given, targets in _CONVERSIONS.items():
            for low, high in targets:
                misses = (given[0] * factor + shift - low, given[1] * factor + shift - high)
                if max(np.abs(miss).max() for miss in misses) <= _SLACK * (high - low):
                    return given
        mean = -shift / factor
        if _within(mean, _BYTE_MEANS) and (factor <= 1).all():
            return BYTES
        return (
            UNIT if _within(mean, _UNIT_MEANS) and _within(1 / factor, _UNIT_DEVIATIONS) else None
        )


def _within(values: Array, bounds: tuple[float, float]) -> bool:
    return bool(((bounds[0] <= values) & (values <= bounds[1])).all())


def of_flags(mean: list[float] | None, std: list[float] | None) -> Range | None:
    """Return the range that `--mean` and `--std` are meant for, if they tell."""
    centre, deviation = np.array(mean or 0.0), np.array(std or 1.0)
    shown = Affine(1 / deviation, -centre / deviation).shown_range()
    return shown or (UNIT if mean and _within(centre, _UNIT_MEANS) else None)
