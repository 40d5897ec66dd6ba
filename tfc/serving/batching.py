"""`model.batched()`: concurrent calls joined into batches."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfc.errors import ClosedError, InvalidArgumentError
from tfc.programs.front import Front, program_of

if TYPE_CHECKING:
    from tfc.programs.padding import Padding
    from tfc.serving.batch_runs import Batching


class Batchable(Front):
    """A front whose calls can be joined, as those of all four can."""

    def batched(
        self,
        max_batch_size: int = 32,
        max_wait: float = 0.002,
        max_queue: int = 1024,
        *,
        check: bool = True,
        pad: Mapping[str, Any] | None = None,
        buckets: Iterable[int] | None = None,
    ) -> Batcher:
        """Return a `Batcher`, which is called as this model is and joins concurrent calls.

        A batch has up to `max_batch_size` rows, and waits up to `max_wait` seconds to fill. A call
        that finds `max_queue` others waiting raises `ResourceExhaustedError`. Raises
        `InvalidArgumentError` if an output has no batch axis, or if the graph shows that a row's
        result depends on the other rows. Where that shows only later, calls run singly.
        `check=False` joins them all the same.

        `pad` gives inputs a value with which their open axes are filled to the longest in a batch,
        and each caller gets outputs of its own length. With `buckets`, only calls within the same
        of these lengths are joined, and many of them by nearest length. A call whose result
        padding is found to change raises `InvalidArgumentError`.
        """
        if self.closed:
            raise ClosedError(f"{self!r} cannot be batched; load it again")
        from tfc.programs.padding import padding_of
        from tfc.serving.batch_runs import require_batching

        for name, count in (("max_batch_size", max_batch_size), ("max_queue", max_queue)):
            if not isinstance(count, numbers.Integral) or count < 1:
                raise InvalidArgumentError(f"{name} is a positive integer, got {count!r}")
        if not isinstance(max_wait, numbers.Real) or not 0 <= max_wait < math.inf:
            raise InvalidArgumentError(f"max_wait is 0 or more seconds, got {max_wait!r}")
        require_batching(self._program, check=check)
        padding = padding_of(self._program, pad, buckets)
        return Batcher(self, max_batch_size, max_wait, max_queue, not check, padding)


class Batcher(Batchable):
    """Joins concurrent calls along their first axis; `model.batched()` makes one.

    It is called as a `Model` is, from threads or asyncio, and each caller gets its own result or
    error. `model` is what it runs, which closing the batcher leaves open.
    """

    _program: Batching

    def __init__(
        self,
        model: Front,
        max_batch_size: int,
        max_wait: float,
        max_queue: int,
        unchecked: bool,
        padding: Padding | None = None,
    ) -> None:
        """Stored pickles call this, with False for `unchecked`."""
        from tfc.serving import batch_runs
        from tfc.serving.batch_queue import BatchQueue

        queue = BatchQueue(int(max_batch_size), float(max_wait), int(max_queue), padding)
        self.model: Front = model
        self._settings: tuple[Any, ...] = max_batch_size, max_wait, max_queue, unchecked, padding
        self._program = batch_runs.Batching(program_of(model), queue, padding, check=not unchecked)

    @property
    def path(self) -> str | None:
        """The model's path."""
        return self.model.path

    @property
    def version(self) -> int | None:
        """The model's version."""
        return self.model.version

    @property
    def waiting(self) -> int:
        """How many calls are in the queue."""
        return len(self._program.queue)

    @property
    def batches(self) -> int:
        """How many batches have been run, a trial's aside."""
        return self._program.batches

    def __reduce__(self) -> tuple[Any, ...]:
        return Batcher, (self.model, *self._settings)
