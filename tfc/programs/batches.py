"""Streaming any number of inputs through a model."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.errors import Error, InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.convert import Array, to_array
from tfc.inputs import feeding
from tfc.inputs.specs import as_real, has_column_shape, is_frame
from tfc.programs.joining import Joiner
from tfc.programs.padding import padding_of
from tfc.programs.parts import ABOUT_THE_MODEL, Part, join
from tfc.programs.program import Program

if TYPE_CHECKING:
    from tfc.inputs.specs import TensorSpec


class BatchResult(NamedTuple):
    """The outcome for the item at `index`: its `outputs` by name, or the `error` that it raised."""

    index: int  # type: ignore[assignment]
    outputs: dict[str, Array] | None
    error: Exception | None


def run_batches(
    program: Program,
    items: Iterable[Any],
    batch_size: int | None,
    read: Callable[[Any], Any] | None,
    errors: str,
    progress: bool,
    pad: Mapping[str, Any] | None = None,
    buckets: Iterable[int] | None = None,
) -> Iterator[BatchResult]:
    """Check the arguments now, and run as the results are asked for."""
    if errors not in ("keep", "raise"):
        raise InvalidArgumentError(f"errors must be 'keep' or 'raise', got {errors!r}")
    if batch_size is not None and not (isinstance(batch_size, int | np.integer) and batch_size > 0):
        raise InvalidArgumentError(f"batch_size must be a positive integer, got {batch_size!r}")
    if pad and batch_size is None:
        raise InvalidArgumentError("pad= needs a batch_size, since without one no items are joined")
    size, padding = batch_size or 1, padding_of(program, pad, buckets)
    joiner: Joiner | _Singly = _Singly(program)
    if not program.traits.has_parts:
        joiner = Joiner(program, program.run_counted, size, unstack=True, padding=padding)
    if read is None and (rows := _rows(program, items)) is not None:
        results = _in_batches(joiner, rows[0], size, rows[1])
        items = rows[0]
    elif batch_size is None:
        results = _one_by_one(program, items, read)
    else:
        results = _in_batches(joiner, items, size, _example_reader(program, read))
    if errors == "raise":
        results = map(_raising, results)
    if progress:
        from tqdm import tqdm

        # `disable=None` shows the bar on a terminal only.
        return iter(
            tqdm(results, total=len(items) if isinstance(items, Sized) else None, disable=None)
        )
    return results


def _raising(result: BatchResult) -> BatchResult:
    if result.error is not None:
        raise result.error
    return result


def _one_by_one(
    program: Program, items: Iterable[Any], read: Callable[[Any], Any] | None
) -> Iterator[BatchResult]:
    for index, item in enumerate(items):
        try:
            outputs = program.run_counted(
                feeding.as_feeds(program, item if read is None else read(item))
            )
        except ABOUT_THE_MODEL:
            raise
        except Exception as error:
            yield BatchResult(index, None, error)
        else:
            yield BatchResult(index, feeding.by_name(program.traits.structure, outputs), None)


_Reader = Callable[[int, Any], Part]


def _rows(program: Program, items: Any) -> tuple[Iterable[Any], _Reader] | None:
    """Return the rows of a table, and what makes a part of each; None if `items` is no table."""
    is_file = isinstance(items, str | os.PathLike)
    if not (is_file or isinstance(items, Mapping) or is_frame(items)):
        return None
    from tfc.inputs import columns, table_files
    from tfc.io import frames, records

    if not is_file and (structure := program.traits.structure) and structure.inputs:
        from tfc.inputs.structured import Binder

        return Binder.of(program, structure).records(items), _example_reader(program, None)
    wanted, once = columns.Wanted.of(program), {}
    if is_file and (key := columns.record_input(wanted, path := os.fsdecode(items))):
        return records.read_records(path), _example_reader(program, lambda data: {key: data})
    if isinstance(items, Mapping):
        frame, flags = frames.of_columns(items)
        once = {key: _array(value, program.spec(key)) for key, value in flags.items()}
        table = columns.bind_frame(columns.Wanted.of(program, once), frame, "the dict")
    else:
        table = table_files.bind(wanted, items)

    def read(index: int, _: Any) -> Part:
        feeds = table.row(index).feeds()
        scalars = {key: array for key, array in feeds.items() if not array.ndim}
        return Part({k: x for k, x in feeds.items() if x.ndim}, {**once, **scalars})

    return range(table.rows), read


def _example_reader(program: Program, read: Callable[[Any], Any] | None) -> _Reader:
    """Return what makes a part of one example, which has no batch axis."""

    def as_part(index: int, item: Any) -> Part:
        item = item if read is None else read(item)
        if structure := program.traits.structure:
            from tfc.inputs.structured import Binder

            item = Binder.of(program, structure, is_row=True).item(item)
        feeds = (
            feeding.of_one(program, item)
            if isinstance(item, Mapping)
            else feeding.plain_feeds(program, item)
        )
        part = Part({}, {})
        for key, value in feeds.items():
            array = _array(value, spec := program.spec(key))
            is_flag = spec.shape is None and not array.ndim and spec.dtype is dtypes.bool_
            if spec.part_of or array.shape == spec.shape or (is_flag and len(feeds) > 1):
                part.once[key] = array
            elif not array.ndim and has_column_shape(spec):
                part.stacked[key] = array.reshape([1] * len(spec.shape or ()))
            else:
                part.stacked[key] = array[None]
        return part

    return as_part


def _array(value: Any, spec: TensorSpec) -> Array:
    return to_array(as_real(value, spec), spec.dtype, f"input {spec.name!r}")[0]


class _Singly(NamedTuple):
    """In place of a `Joiner`, where a value is ragged or sparse: each item is a batch of one."""

    program: Program

    def run(self, parts: list[Part]) -> list[dict[str, Array] | Error]:
        return list(map(self._outcome, parts))

    def _outcome(self, part: Part) -> dict[str, Array] | Error:
        from tfc.inputs.structured import only_rows

        try:
            results, structure = (
                self.program.run_counted(join([part])),
                self.program.traits.structure,
            )
            return only_rows(structure, results) if structure else results
        except ABOUT_THE_MODEL:
            raise
        except Error as error:
            return error


def _in_batches(
    joiner: Joiner | _Singly, items: Iterable[Any], batch_size: int, read: _Reader
) -> Iterator[BatchResult]:
    numbered = enumerate(items)
    while chunk := list(itertools.islice(numbered, batch_size)):
        done, parts = [], {}
        for index, item in chunk:
            try:
                parts[index] = read(index, item)
            except ABOUT_THE_MODEL:
                raise
            except Exception as error:
                done.append(BatchResult(index, None, error))
        for index, outcome in zip(parts, joiner.run(list(parts.values())), strict=True):
            if isinstance(outcome, Exception):
                done.append(BatchResult(index, None, outcome))
            else:
                done.append(BatchResult(index, outcome, None))
        yield from sorted(done, key=lambda result: result.index)
