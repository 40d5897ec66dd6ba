"""Streaming any number of inputs through a model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import CancelledError, ClosedError, Error, ForkError, InvalidArgumentError
from tfc.handles.convert import Array, to_array
from tfc.models.base_runner import BaseRunner

_Feeds = dict[str, Any]
_ABOUT_THE_MODEL = (CancelledError, ClosedError, ForkError)  # Every later item would fail too.


class BatchResult(NamedTuple):
    """The outcome for the item at `index`: its `outputs` by name, or the `error` that it raised."""

    index: int  # type: ignore[assignment]
    outputs: dict[str, Array] | None
    error: Exception | None


def run_batches(
    runner: BaseRunner,
    items: Iterable[Any],
    batch_size: int | None,
    read: Callable[[Any], Any] | None,
    errors: str,
    progress: bool,
) -> Iterator[BatchResult]:
    """Check the arguments now, and run as the results are asked for."""
    if errors not in ("keep", "raise"):
        raise InvalidArgumentError(f"errors must be 'keep' or 'raise', got {errors!r}")
    if batch_size is not None and not (isinstance(batch_size, int | np.integer) and batch_size > 0):
        raise InvalidArgumentError(f"batch_size must be a positive integer, got {batch_size!r}")
    results = _results(runner, enumerate(items), batch_size, read)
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


def _results(
    runner: BaseRunner,
    items: Iterator[tuple[int, Any]],
    batch_size: int | None,
    read: Callable[[Any], Any] | None,
) -> Iterator[BatchResult]:
    while chunk := list(itertools.islice(items, batch_size or 1)):
        done, ready = [], []
        for index, item in chunk:
            try:
                feeds = runner.as_feeds(item if read is None else read(item))
                ready.append((index, feeds if batch_size is None else _batch_of_one(runner, feeds)))
            except _ABOUT_THE_MODEL:
                raise
            except Exception as error:
                done.append(BatchResult(index, None, error))
        for _, group in itertools.groupby(ready, lambda pair: batch_size and _layout(pair[1])):
            done += _run_group(runner, list(group), stacked=batch_size is not None)
        yield from sorted(done, key=lambda result: result.index)


def _batch_of_one(runner: BaseRunner, feeds: _Feeds) -> _Feeds:
    described = {key: runner.spec(key) for key in feeds}
    return {
        key: to_array(feeds[key], f.dtype, f"input {key!r}")[0][None]
        for key, f in described.items()
    }


def _layout(feeds: _Feeds) -> list[tuple[str, tuple[int, ...]]]:
    return [(key, array.shape) for key, array in feeds.items()]


def _run_group(
    runner: BaseRunner, group: list[tuple[int, _Feeds]], stacked: bool
) -> list[BatchResult]:
    feeds = group[0][1]
    if len(group) > 1:
        feeds = {key: np.concatenate([each[key] for _, each in group]) for key in feeds}
    try:
        outputs = runner.run(feeds)
        if not stacked:
            return [BatchResult(group[0][0], outputs, None)]
        for key, array in outputs.items():
            if array.shape[:1] != (len(group),):
                raise InvalidArgumentError(
                    f"output {key!r} has shape {list(array.shape)}, not one row for each of "
                    f"{len(group)} items. Leave batch_size out, and give whole batches as items."
                )
    except _ABOUT_THE_MODEL:
        raise
    except Error as error:
        # One by one, the bad item shows. A model with state must not see an item twice, though.
        if len(group) > 1 and not runner.traits.changes_state:
            return [result for pair in group for result in _run_group(runner, [pair], stacked)]
        return [BatchResult(index, None, error) for index, _ in group]
    return [
        BatchResult(index, {key: array[row, ...].copy() for key, array in outputs.items()}, None)
        for row, (index, _) in enumerate(group)
    ]
