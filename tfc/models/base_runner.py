"""What stands behind a model's front: its inputs and outputs, and a way to run it.

Nothing here needs a graph or libtensorflow, so a model in another process fits as well.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.cores import usable_cores
from tfc.errors import CallError, listing
from tfc.handles.convert import Array
from tfc.models.signature import TensorSpec
from tfc.runtime import workers
from tfc.runtime.deadline import Deadline

if TYPE_CHECKING:
    from concurrent.futures import Future

    from tfc.graphdef.features import Feature
    from tfc.programs.judging import Findings
    from tfc.programs.verdicts import Question, Verdict

Keys = tuple[str, ...]
Results = dict[str, Array]

_MOST_AT_ONCE = 32
_SPARE_THREADS = 2  # Beyond the cores, so that one long run does not hold up the short ones.
_VALUES = frozenset({np.ndarray, float, int, bool, bytes})


class RunTraits(NamedTuple):
    """What a run from the model's inputs to its outputs may do."""

    changes_state: bool  # So it must not be made twice, or on made-up values.
    may_wait: bool  # It loops, blocks or is remote, so it may never end.


class BaseRunner(ABC):
    """Runs a model on feeds by key."""

    _pool: workers.Pool | None = None
    _findings: Findings | None = None

    @property
    @abstractmethod
    def label(self) -> str:
        """What errors call the model."""

    @property
    @abstractmethod
    def input_specs(self) -> Mapping[str, TensorSpec]:
        """The inputs by key, in order."""

    @property
    @abstractmethod
    def output_specs(self) -> Mapping[str, TensorSpec]:
        """The outputs by key, in order."""

    @property
    @abstractmethod
    def required(self) -> Keys:
        """The keys of the inputs that have no default."""

    @property
    def training_flags(self) -> Keys:
        """Those of `required` that have lost their default, since it meant training."""
        return ()

    @property
    @abstractmethod
    def traits(self) -> RunTraits:
        """What a run may do."""

    @property
    @abstractmethod
    def features(self) -> Mapping[str, tuple[Feature, ...]]:
        """The features that the graph parses, by the key of each input that takes Examples."""

    @abstractmethod
    def spec(self, name: str) -> TensorSpec:
        """Describe what a key or a tensor's name accepts. Raises `NotFoundError`."""

    @abstractmethod
    def run(
        self, feeds: dict[str, Any], outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        """Return the outputs by key. It may take longer than `timeout` to give up."""

    @abstractmethod
    def warm_up(self, example: dict[str, Any] | None) -> None:
        """Pay the cost of the first run."""

    @abstractmethod
    def follow_rows(self, question: Question) -> Verdict:
        """Tell from the graph whether the rows of such a call are independent."""

    @property
    def findings(self) -> Findings:
        """What batching has found out. Another version of the model has other findings."""
        if self._findings is None:
            from tfc.programs.judging import Findings

            self._findings = Findings()
        return self._findings

    def call(self, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Run on values in order and by key, and return one array or a tuple."""
        keys = self.positional_keys(len(values), named)
        if twice := [key for key in keys if key in named]:
            raise CallError(f"input {twice[0]!r} is fed twice; give it once")
        results = tuple(self.run({**dict(zip(keys, values, strict=True)), **named}).values())
        return results[0] if len(results) == 1 else results

    def run_in_time(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> Results:
        """`run`, but over by the deadline, though TensorFlow cannot stop within an op."""
        # A caller must be able to count on the state once its call is over.
        if self.traits.changes_state:
            return self.run(feeds, outputs, deadline.remaining())
        try:
            future = self.submit(feeds, outputs, deadline)
        except RuntimeError:  # No thread can be started while the interpreter shuts down.
            return self.run(feeds, outputs, deadline.remaining())
        try:
            return deadline.wait(future)
        finally:
            del future  # An error's traceback refers back to this frame.

    def submit(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> Future[Results]:
        """Queue a run for this model's own threads, which no other model can hold up."""
        if self._pool is None:
            # More runs at once than cores only make each one late, unless they wait for something.
            cores = usable_cores() + _SPARE_THREADS
            pool = workers.Pool(
                _MOST_AT_ONCE if self.traits.may_wait else min(cores, _MOST_AT_ONCE)
            )
            self._pool = self._pool or pool
        return workers.in_background(
            lambda: self.run(feeds, outputs, deadline.remaining()), self._pool
        )

    def release(self) -> None:
        """Let go of threads and memory, since no more calls will come."""
        if self._pool is not None:
            self._pool.dismiss()

    def as_feeds(self, item: Any) -> dict[str, Any]:
        """A mapping or table names inputs, a tuple has them in order, and all else is the one."""
        if item is None:
            return {}
        if (feeds := self._by_name(item, {})) is not None:
            return feeds
        values = item if isinstance(item, tuple) and len(self.input_specs) > 1 else (item,)
        return dict(zip(self.positional_keys(len(values), ()), values, strict=True))

    def as_arguments(
        self, values: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments of a call, with a table or features turned into inputs by key."""
        if len(values) == 1 and (feeds := self._by_name(values[0], named)) is not None:
            return (), feeds
        return values, self.as_feeds(named) if named and self.features else named

    def _by_name(self, item: Any, named: dict[str, Any]) -> dict[str, Any] | None:
        first = item[0] if type(item) in (list, tuple) and item else item
        if type(first) in _VALUES or type(first) is list:
            return None
        from tfc.models import feeding

        return feeding.by_name(self, item, named)

    def positional_keys(self, count: int, named: Iterable[str]) -> Keys:
        """Values go to the inputs in order, skipping those with defaults if that fits exactly."""
        keys = tuple(self.input_specs)
        if count > len(keys):
            hint = listing(self.input_specs.values())
            raise CallError(f"the model takes {len(keys)} inputs ({hint}), got {count}")
        if 0 < count < len(keys):
            required = tuple(key for key in self.required if key not in named)
            # Given only the data, the error should be about the flag that is missing.
            for fitting in required, tuple(k for k in required if k not in self.training_flags):
                if len(fitting) == count:
                    return fitting
        return keys[:count]
