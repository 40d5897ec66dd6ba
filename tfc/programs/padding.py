"""Padding parts to common lengths, and cutting the outputs back to each part's own."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import InvalidArgumentError, listing
from tfc.handles.convert import Array, to_array
from tfc.lite.shapes import OPERATIONS
from tfc.programs.judging import ask
from tfc.programs.parts import Part
from tfc.programs.program import Program, Results
from tfc.programs.verdicts import Axis, Recipe, Verdict, usual_question

Lengths = dict[Axis, int]
# What one more run costs, as it reads all weights again: so many padded places, or a whole row.
_RUN_PLACES = 40


class Padding(NamedTuple):
    """The scalar that pads each input, and the lengths up to which parts go together."""

    values: dict[str, Array]
    buckets: tuple[int, ...]

    def lengths(self, model: Program, part: Part) -> Lengths:
        """Return the sizes of the axes that are to be padded."""
        return {axis: n for axis, n in open_sizes(model, part).items() if axis.key in self.values}

    def bucket(self, length: int) -> int:
        """A length beyond the last bucket is one of its own."""
        return next((size for size in self.buckets if size >= length), length)

    def layout(self, model: Program, part: Part) -> tuple[Hashable, int]:
        """Return what parts must have in common to run together, and this one's places.

        Those are the length of a row, or its area if several axes are padded.
        """
        lengths = self.lengths(model, part).items()
        buckets = {axis: self.bucket(n) if self.buckets else 0 for axis, n in lengths}
        shapes = ((key, _shape(key, x, buckets)[1:]) for key, x in part.stacked.items())
        places = (math.prod(n for axis, n in lengths if axis.key == key) for key in self.values)
        return (frozenset(shapes), part.flags()), max(places)

    def batches(self, items: Sequence[tuple[int, int]], most_rows: int) -> list[list[int]]:
        """Group items of one layout, each its places and rows, so that little is padded.

        Returns the indices of each batch. Without buckets there are as few batches as can be.
        """
        order = sorted(range(len(items)), key=lambda index: items[index][0])
        longest = items[order[-1]][0]
        rows_per_run = 1 if self.buckets else sum(rows for _, rows in items)
        run = max(_RUN_PLACES, rows_per_run * longest)
        costs, starts = [0], [0]  # Of the best grouping of the first so many, and its last batch.
        for end, index in enumerate(order, 1):
            places, rows = items[index]
            cost, first = costs[-1] + rows * places, end - 1
            for start in range(end - 2, -1, -1):
                if (rows := rows + items[order[start]][1]) > most_rows:
                    break
                if (other := costs[start] + rows * places) < cost:
                    cost, first = other, start
            costs.append(cost + run)
            starts.append(first)
        found, end = [], len(order)
        while end:
            found.append(sorted(order[starts[end] : end]))
            end = starts[end]
        return sorted(found)

    def padded(self, part: Part, lengths: Lengths) -> Part:
        """Return a part with these lengths, none of which is below its own."""
        stacked = dict(part.stacked)
        for key, x in part.stacked.items():
            if (shape := _shape(key, x, lengths)) != x.shape:
                stacked[key] = np.full(shape, self.values[key], x.dtype)
                stacked[key][tuple(map(slice, x.shape))] = x
        return part._replace(stacked=stacked)

    def require_named(self, model: Program, groups: Iterable[frozenset[Axis]]) -> None:
        """Raise `InvalidArgumentError` if only some of a group of axes would be padded."""
        for axes in groups:
            keys = {axis.key for axis in axes if axis.number}
            if (named := keys & self.values.keys()) and (others := sorted(keys - named)):
                raise InvalidArgumentError(
                    f"in {model.traits.label}, input {others[0]!r} shares an open axis with "
                    f"{min(named)!r}, but pad= names only {listing(self.values)}. Give a value for "
                    f"{listing(others)} too."
                )


def padding_of(
    model: Program, pad: Mapping[str, Any] | None, buckets: Iterable[int] | None
) -> Padding | None:
    """Check the user's arguments against a model, and convert them."""
    if pad is not None and not isinstance(pad, Mapping):
        raise InvalidArgumentError(
            f"pad is a dict of each input's padding value, such as {{'ids': 0}}, got {pad!r}"
        )
    if not pad:
        if buckets is not None:
            raise InvalidArgumentError("buckets needs pad=, which gives each input's padding value")
        return None
    if model.traits.has_parts:
        raise InvalidArgumentError(
            f"{model.traits.label} cannot be padded, since it has ragged or sparse values, and so "
            "its calls run singly. Leave pad= out."
        )
    sizes = tuple(buckets) if isinstance(buckets, Iterable) else ()
    are_sizes = sizes and all(isinstance(n, numbers.Integral) and n > 0 for n in sizes)
    if buckets is not None and not are_sizes:
        raise InvalidArgumentError(
            f"buckets is a sequence of positive lengths, such as (16, 32, 64), got {buckets!r}"
        )
    values = {key: _value(model, key, value) for key, value in pad.items()}
    padding = Padding(values, tuple(sorted(map(int, sizes))))
    if model.traits.changes_state:
        raise InvalidArgumentError(
            f"{model.traits.label} cannot be padded, since its calls change its state, and so run "
            "singly. Leave pad= out."
        )
    given = {k: spec for k, spec in model.inputs.items() if k in (*pad, *model.traits.required)}
    verdict = ask(model, usual_question(given, model.outputs), model.findings)
    padding.require_named(model, verdict.ties)
    return padding


def _value(model: Program, key: str, value: Any) -> Array:
    spec = model.inputs.get(key) or Program.spec(model, key)  # No inner tensor is ever joined.
    if spec.shape is not None and None not in spec.shape[1:]:
        raise InvalidArgumentError(
            f"pad names the input {spec}, which has no open axis after its first. Leave it out."
        )
    array = to_array(value, spec.dtype, f"the padding of input {key!r}")[0]
    if array.ndim:
        raise InvalidArgumentError(f"the padding of input {key!r} is one value, got {value!r}")
    return array


def open_sizes(model: Program, part: Part) -> Lengths:
    """Return the sizes that the model leaves open, but for the number of rows."""
    found = {}
    for key, x in part.stacked.items():
        declared = model.spec(key).shape or ()
        for number, (size, fixed) in enumerate(itertools.zip_longest(x.shape, declared[: x.ndim])):
            if number and fixed is None:
                found[Axis(key, number)] = size
    return found


def _shape(key: str, x: Array, lengths: Lengths) -> tuple[int, ...]:
    shape = list(x.shape)
    for axis, size in lengths.items():
        if axis.key == key:
            shape[axis.number] = size
    return tuple(shape)


def cut(results: Results, verdict: Verdict, part: Part) -> Results:
    """Return the outputs with the sizes that the graph gives for the unpadded `part`."""
    inputs, own = {**part.once, **part.stacked}, {}
    for key, x in results.items():
        sizes = [recipe and _size(recipe, inputs) for recipe in verdict.sizes.get(key, ())]
        shorter = x[(*(slice(size) for size in sizes[: x.ndim]), ...)]
        own[key] = x if shorter.shape == x.shape else shorter.copy()
    return own


def _size(recipe: Recipe, inputs: Mapping[str, Array]) -> int:
    found: list[int] = []
    for step in recipe:
        if isinstance(step, Axis):
            found.append(inputs[step.key].shape[step.number])
        elif isinstance(step, int):
            found.append(step)
        else:
            found.append(OPERATIONS[step[0]](found[step[1]], found[step[2]]))
    return max(found[-1], 0)
