"""Running several items as one batch, and giving each its own rows of the outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import Error, InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.models.base_runner import ABOUT_THE_MODEL, BaseRunner, Results

_LARGEST_GUESS = 1024
Outcome = Results | Error


class Part(NamedTuple):
    """One item of a batch: feeds with a batch axis, and feeds that a whole run gets once."""

    stacked: dict[str, Array]
    once: dict[str, Array]
    is_flipped: bool = False

    @property
    def rows(self) -> int:
        """The size of its batch axis."""
        return next(map(len, self.stacked.values()), 1)

    def layout(self) -> list[tuple[Any, ...]]:
        """What parts must have in common to run together."""
        shapes = [(key, array.shape[1:]) for key, array in self.stacked.items()]
        values = [(key, array.shape, array.tolist()) for key, array in self.once.items()]
        return sorted([*shapes, *values], key=lambda entry: entry[0])


class NoBatchAxisError(InvalidArgumentError):
    """An output does not have a row for each row of the inputs."""


class Joiner:
    """Runs parts together with `run`, and gives each its own rows of the outputs or its error."""

    def __init__(
        self, runner: BaseRunner, run: Callable[[dict[str, Any]], Results], batch_size: int
    ) -> None:
        self._runner, self._run, self._batch_size = runner, run, batch_size
        self._hidden_size: int | None = None
        self._has_run = False  # On a single row, so no size is hidden.
        # For a scalar fed to an input of unknown rank, only a run tells whether it is a flag.
        self._flips_scalars: bool | None = None

    def run(self, parts: list[Part]) -> list[Outcome]:
        """Return the outputs or the error of each part, in order."""
        return self._run_parts(list(map(self._flipped, parts)) if self._flips_scalars else parts)

    def is_shared(self, key: str) -> bool:
        """Whether an output is a fixed list of text, such as the classes' names, for all rows."""
        spec = self._runner.output_specs[key]
        if spec.dtype is not dtypes.string or len(spec.shape or ()) != 1:
            return False
        is_open = any(s.shape and s.shape[0] is None for s in self._runner.input_specs.values())
        return is_open and None not in (spec.shape or ())

    def _can_repeat(self) -> bool:
        """A model with state must not see an item twice."""
        return not self._runner.traits.changes_state

    def _flipped(self, part: Part) -> Part:
        def is_open(key: str) -> bool:
            return self._runner.spec(key).shape is None

        once = {k: x.reshape(()) for k, x in part.stacked.items() if x.shape == (1,) and is_open(k)}
        stacked = {key: array for key, array in part.stacked.items() if key not in once}
        if once and stacked:
            return Part(stacked, {**part.once, **once}, True)
        flags = {key: x[None] for key, x in part.once.items() if not x.ndim and is_open(key)}
        rest = {key: array for key, array in part.once.items() if key not in flags}
        return Part({**part.stacked, **flags}, rest, True)

    def _run_parts(self, parts: list[Part]) -> list[Outcome]:
        outcomes = []
        for _, alike in itertools.groupby(parts, Part.layout):
            group = list(alike)
            size = self._fixed_size(group[0])
            step = max(size // (group[0].rows or 1), 1) if size else len(group)
            step = step if group[0].stacked else 1
            for start in range(0, len(group), step):
                outcomes += self._run_group(group[start : start + step], size)
        return outcomes

    def _fixed_size(self, part: Part) -> int | None:
        """Return the batch size that the graph was built for, if any."""
        shapes = (self._runner.spec(key).shape for key in part.stacked)
        return next((shape[0] for shape in shapes if shape and shape[0]), self._hidden_size)

    def _run_group(self, group: list[Part], size: int | None) -> list[Outcome]:
        try:
            outputs = self._run_padded(group, size)
        except ABOUT_THE_MODEL:
            raise
        except Error as error:
            return self._run_again(group, size, error)
        if len(group) > 1 and self._flips_scalars is None:
            self._flips_scalars = False
        return list(self._split(group, outputs))

    def _run_again(self, group: list[Part], size: int | None, error: Error) -> list[Outcome]:
        """Look for the cause of a failure: in how the batch was made, or else in one item."""
        if not self._can_repeat():
            return [error] * len(group)
        if isinstance(error, InvalidArgumentError):
            may_flip = self._flips_scalars is not False and not group[0].is_flipped
            flipped = list(map(self._flipped, group)) if may_flip else group
            if flipped[0].once.keys() != group[0].once.keys() and self._succeeds(flipped[0]):
                self._flips_scalars = True
                return self._run_parts(flipped)
            if size is None and self._find_hidden_size(group[0]):
                return self._run_parts(group)
        if len(group) == 1:
            return [error]
        return [outcome for part in group for outcome in self._run_group([part], size)]

    def _find_hidden_size(self, part: Part) -> bool:
        """An open input may hide a Reshape to a fixed batch. Copies of one row then agree."""
        if part.rows != 1 or not part.stacked:
            return False
        self._has_run = self._has_run or self._succeeds(part)
        if self._has_run:
            return False
        firsts = {spec.shape[0] for spec in self._runner.output_specs.values() if spec.shape}
        for size in sorted({*filter(None, firsts), self._batch_size} - {1})[:2]:
            if size > _LARGEST_GUESS:
                break
            with suppress(Error):
                outputs = self._run_padded([part], size)
                rows = (array for key, array in outputs.items() if not self.is_shared(key))
                if all(map(_rows_agree, rows)):
                    self._hidden_size = size
                    return True
        return False

    def _succeeds(self, part: Part) -> bool:
        try:
            self._run_padded([part], self._fixed_size(part))
        except Error:
            return False
        return True

    def _run_padded(self, group: list[Part], size: int | None) -> Results:
        rows = sum(part.rows for part in group)
        # Copies of the last row fill a fixed batch, unless they would count toward some state.
        spare = max(size - rows, 0) if size and self._can_repeat() else 0
        feeds = dict(group[0].once)
        for key, last in group[-1].stacked.items():
            arrays = [*(part.stacked[key] for part in group), *[last[-1:]] * spare]
            feeds[key] = np.concatenate(arrays) if len(arrays) > 1 else last
        outputs = self._run(feeds)
        for key, array in outputs.items():
            if array.shape[:1] != (rows + spare,) and not self.is_shared(key):
                raise NoBatchAxisError(
                    f"output {key!r} has shape {list(array.shape)}, not one row for each of "
                    f"{rows + spare} items. Leave batch_size out, and give whole batches as items."
                )
        return outputs

    def _split(self, group: list[Part], outputs: Results) -> Iterator[Results]:
        shared, start = set(filter(self.is_shared, outputs)), 0
        for part in group:
            rows = slice(start, start := start + part.rows)
            yield {key: (x if key in shared else x[rows]).copy() for key, x in outputs.items()}


def _rows_agree(array: Array) -> bool:
    if array.dtype.kind in "Oiub":
        return bool((array == array[:1]).all())
    return bool(np.allclose(array, array[:1], rtol=1e-3, atol=1e-5, equal_nan=True))
