"""The call path on an optimised graph, which hands what it cannot do to the file's graph."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from tfc.capi import protos
from tfc.errors import (
    CallError,
    CancelledError,
    ClosedError,
    DeadlineExceededError,
    Error,
    ForkError,
    ResourceExhaustedError,
)
from tfc.graph.operation import Output
from tfc.graphdef.names import tensor_name
from tfc.handles import mapped
from tfc.handles.convert import Array
from tfc.models.base_runner import Keys, RunTraits
from tfc.models.importing import Loaded
from tfc.models.optimizing.building import Engine, unoptimized
from tfc.models.runner import Runner, Side
from tfc.models.signature import Signature
from tfc.runtime.feeds import Feed
from tfc.runtime.plan import Plan

_T = TypeVar("_T")
_FINAL = (CancelledError, ClosedError, DeadlineExceededError, ForkError, ResourceExhaustedError)
_MOST_FAILURES = 8  # Before the first result. After that many, the graph itself must be at fault.
_RERUN = (
    "Ran some calls on the file's own graph, since the optimised one refused them, as it does an "
    "empty or NaN input."
)


class _OnlyInFileGraph(Exception):
    """The call names an inner tensor, or the optimised graph is out of date."""


class OptimizedRunner(Runner):
    """Runs `engine`. `on_file` gives the runner of the same `chosen` tensors in the file's graph.

    `sentences` grows as calls fall back. `writes` counts the runs that have outdated the engine.
    """

    def __init__(
        self,
        engine: Engine,
        loaded: Loaded,
        chosen: Signature,
        has_signature: bool,
        on_file: Callable[[], Runner],
        sentences: list[str],
    ) -> None:
        declared = engine.tensors if has_signature else None
        super().__init__(engine.session, engine.tensors, declared, (), loaded.source.label)
        self.bound = engine.weights
        self._memory, self._holds_state = engine.memory, engine.holds_state
        self._loaded, self._on_file, self._sentences = loaded, on_file, sentences
        self._names = {"input": chosen.inputs, "output": chosen.outputs}
        self._is_retired = self._has_run = False
        self._failures = self.writes = 0
        if loaded.is_imported:
            self.inputs = self.inputs._replace(specs=on_file().inputs.specs)
            self.outputs = self.outputs._replace(specs=on_file().outputs.specs)
        loaded.watchers.add(self)

    def session_changed(self) -> None:
        """The file's session is about to write to its state, or has been closed."""
        if self._loaded.is_closed:
            self._retire(None)
            self.session.close()
        elif self._holds_state:
            self.writes += 1
            self._retire("its variables or tables were written to; warm_up() optimises it again")

    def call(self, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        try:
            return self._succeeded(super().call(values, named))
        except (Error, _OnlyInFileGraph) as error:
            failure = error
        return self.retry_call(failure, values, named)

    def retry_call(self, error: Exception, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        def feeds() -> dict[str, Any]:
            return {
                **dict(zip(self.positional_keys(len(values), named), values, strict=True)),
                **named,
            }

        return self._fall_back(error, feeds, lambda runner: runner.call(values, named))

    def run(
        self, feeds: dict[str, Any], outputs: Keys | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        start = time.monotonic() if timeout else 0.0
        try:
            results = Runner.run(self, feeds, outputs, timeout)
            return results if self._has_run and not self._is_retired else self._succeeded(results)
        except (Error, _OnlyInFileGraph) as error:
            failure = error
        return self._retry_run(failure, feeds, outputs, timeout, start)

    def _retry_run(
        self,
        error: Exception,
        feeds: dict[str, Any],
        outputs: Keys | None,
        timeout: float | None,
        start: float,
    ) -> dict[str, Array]:
        def again(runner: Runner) -> dict[str, Array]:
            left = timeout and max(timeout - (time.monotonic() - start), 1e-3)
            return runner.run(feeds, outputs, left)

        return self._fall_back(error, lambda: feeds, again)

    def warm_up(self, example: dict[str, Any] | None) -> None:
        try:
            return super().warm_up(example)
        except _OnlyInFileGraph:
            pass
        return self._on_file().warm_up(example)

    def feed(self, name: str) -> Feed:
        try:
            return super().feed(name)
        except _OnlyInFileGraph:
            pass
        return self._on_file().feed(name)

    def compile(self) -> None:
        try:
            return super().compile()
        except _OnlyInFileGraph:
            pass
        return self._on_file().compile()

    @cached_property
    def traits(self) -> RunTraits:
        try:
            return super().traits
        except _OnlyInFileGraph:
            pass
        return self._on_file().traits

    @cached_property
    def required(self) -> Keys:
        return self._on_file().required if self._loaded.is_imported else super().required

    def plan(self, inputs: Keys, outputs: Keys | None = None) -> Plan:
        if self._is_retired:
            raise _OnlyInFileGraph
        for name in inputs:
            self._find_tensor(self.inputs, name)
        return super().plan(inputs, outputs)

    def release(self) -> None:
        self.session.close()
        self.session.graph.close()
        self._memory = None
        super().release()

    def _graph_and_ends(self) -> tuple[protos.Message, Mapping[str, str], Mapping[str, str]]:
        graph_def = protos.parse(protos.GraphDef, self._loaded.graph_bytes())
        return graph_def, self._names["input"], self._names["output"]

    def _find_tensor(self, side: Side, name: str) -> Output:
        if not isinstance(name, str) or name in side.tensors:
            return super()._find_tensor(side, name)
        names: Mapping[str, str] = self._names[side.noun]
        for key, tensor in names.items():
            if tensor == tensor_name(name) and key in side.tensors and not self._is_other_key(name):
                return side.tensors[key]
        raise _OnlyInFileGraph

    def _is_other_key(self, name: str) -> bool:
        signatures = self._loaded.choice.signatures.values()
        return any(name in one.inputs or name in one.outputs for one in signatures)

    def _succeeded(self, result: _T) -> _T:
        if self._is_retired:  # It may have been a moment ago, while this call made its plan.
            self._forget_plans()
        if not self._has_run:
            self._has_run = True
            if self._memory is not None:  # oneDNN has made its own copy of most weights.
                mapped.page_out(self._memory)
        return result

    def _retire(self, cause: str | None) -> None:
        if not self._is_retired and cause:
            self._sentences.append(unoptimized(cause).replace("Ran", "Went back to", 1))
        self._is_retired = True
        self._forget_plans()

    def _fall_back(
        self, error: Exception, feeds: Callable[[], dict[str, Any]], run: Callable[[Runner], _T]
    ) -> _T:
        """The file's graph gives the result, or an error in the file's own names."""
        if isinstance(error, _OnlyInFileGraph):
            return run(self._on_file())
        if isinstance(error, _FINAL):
            raise error
        if not self._loaded.is_imported:  # A caller's mistake is not worth the import.
            if isinstance(error, CallError):
                raise error
            for name, value in feeds().items():
                self.feed(name).accept(value)
        result = run(self._on_file())
        self._failures += 1
        if not self._has_run and self._failures >= _MOST_FAILURES:
            self._retire(f"the optimised one does not run ({error})")
        elif _RERUN not in self._sentences:
            self._sentences.append(_RERUN)
        return result
