"""Joining parts into one batch, and giving each its own rows of the outputs."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfc.errors import CancelledError, ClosedError, ForkError, InvalidArgumentError
from tfc.handles.convert import Array
from tfc.programs.program import Results

ABOUT_THE_MODEL = (CancelledError, ClosedError, ForkError)  # No input is to blame for these.


class Part(NamedTuple):
    """One item of a batch: feeds with a batch axis, and feeds that a whole run gets once."""

    stacked: dict[str, Array]
    once: dict[str, Array]
    is_flipped: bool = False

    @property
    def rows(self) -> int:
        """The size of its batch axis."""
        return next(map(len, self.stacked.values()), 1)

    def flags(self) -> Hashable:
        """The values that a run gets once."""
        return frozenset(
            (key, x.shape, tuple(x.flat) if x.dtype.hasobject else x.tobytes())
            for key, x in self.once.items()
        )

    def layout(self) -> Hashable:
        """What parts must have in common to run together."""
        return frozenset((key, x.shape[1:]) for key, x in self.stacked.items()), self.flags()


class NoBatchAxisError(InvalidArgumentError):
    """An output does not have a row for each row of the inputs."""


def join(parts: Sequence[Part], spare: int = 0) -> dict[str, Array]:
    """Return the feeds of one run. `spare` copies of the last row fill it up."""
    feeds = dict(parts[0].once)
    for key, last in parts[-1].stacked.items():
        arrays = [*(part.stacked[key] for part in parts), *[last[-1:]] * spare]
        feeds[key] = np.concatenate(arrays) if len(arrays) > 1 else last
    return feeds


def split(
    parts: Sequence[Part], outputs: Results, shared: Container[str], spare: int = 0
) -> Iterator[Results]:
    """Yield each part's rows, and all of the `shared` outputs. Raises `NoBatchAxisError`."""
    rows = sum(part.rows for part in parts) + spare
    for key, array in outputs.items():
        if array.shape[:1] != (rows,) and key not in shared:
            raise NoBatchAxisError(
                f"output {key!r} has no batch axis: its shape is {list(array.shape)}, not one row "
                f"for each of {rows}. Load the model with outputs= that have one, or run it "
                "without batching."
            )
    if len(parts) == 1 and not spare:
        yield outputs
        return
    start = 0
    for part in parts:
        own = slice(start, start := start + part.rows)
        # A view would show a caller the rows of the others.
        yield {key: (x if key in shared else x[own]).copy() for key, x in outputs.items()}
