"""Running an optimised graph: a few stages in turn, each on the engine that takes its ops."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy import ndarray

from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array
from tfc.handles.shapes import compatible
from tfc.inputs.specs import Keys, TensorSpec, Traits
from tfc.programs.program import Feeds, Program, Results
from tfc.runtime.deadline import Deadline
from tfc.runtime.feeds import accepted

if TYPE_CHECKING:
    from tfc.runtime.profile import Profile, Span

LITERT, KERNEL, TENSORFLOW = "litert", "kernel", "tensorflow"
_Run = Callable[[Sequence[Any], float | None], list[Array]]  # On inputs, with a time-out.


class Stage(NamedTuple):
    """A part of what calls run. `engine` is "litert", "kernel" or "tensorflow".

    `ops` counts the graph's ops in it. `cause` says which op kept it from LiteRT, and why.
    """

    engine: str
    ops: int
    cause: str | None = None

    def __str__(self) -> str:
        ops = f"{self.ops} op{'' if self.ops == 1 else 's'}"
        return f"{self.engine}: {ops}" + (f", since {self.cause}" if self.cause else "")


class Engine(NamedTuple):
    """A stage that is ready to run. It reads and gives tensors by name."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    run: _Run
    close: Callable[[], None]
    prepare: Callable[[], None]
    is_bounded: bool
    # One that converts and checks its inputs by itself, for one input and one output.
    run_one: Callable[[Any], Array] | None = None
    profile: Callable[[Sequence[Any]], tuple[list[Array], list[Span]]] | None = None
    reset: Callable[[], None] = lambda: None  # Back to its first state.

    def timed(self, values: Sequence[Any]) -> tuple[list[Array], list[Span]]:
        """Return the results, and the time of each kernel. Without `profile` it is one kernel."""
        if self.profile is not None:
            return self.profile(values)
        from tfc.runtime.profile import Span

        self.run(values, None)
        start = time.perf_counter_ns()
        results = self.run(values, None)
        duration, size = time.perf_counter_ns() - start, sum(x.nbytes for x in results)
        return results, [Span(", ".join(self.outputs), "Kernel", KERNEL, 0, duration, size)]


class Stages(Program):
    """Takes all its inputs, and computes all its outputs. `ends` has the tensor of each key."""

    def __init__(
        self,
        inputs: Mapping[str, TensorSpec],
        outputs: Mapping[str, TensorSpec],
        traits: Traits,
        ends: tuple[Sequence[str], Sequence[str]],
        engines: Sequence[Engine],
    ) -> None:
        super().__init__()
        self.inputs, self.outputs, self.traits = inputs, outputs, traits
        self.engines, self._keys, self._ends = engines, tuple(outputs), ends
        first, keys = engines[0], dict(zip(ends[0], inputs, strict=True))
        reads_all = len(keys) == len(inputs) and sorted(first.inputs) == sorted(keys)
        is_direct = len(engines) == 1 and reads_all and first.outputs == ends[1]
        # An only stage gets the values in its own order, with nothing in between.
        order = [keys[name] for name in first.inputs] if is_direct else list(inputs)
        self._types = [(key, inputs[key].dtype.numpy) for key in order]
        # No method, which would keep the weights until the next garbage collection.
        self._compute = first.run if is_direct else partial(_in_turn, inputs, engines, *ends)
        self._run_one = None
        if len(inputs) == len(outputs) == 1:
            (spec,) = inputs.values()
            self._run_one = first.run_one if is_direct else None
            self.unary = self._run_one or partial(_one, self._compute, spec, spec.dtype.numpy)

    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        if self._run_one and timeout is None:
            return {self._keys[0]: self._run_one(feeds[self._types[0][0]])}
        values = [
            x
            if type(x := feeds[key]) is ndarray and x.dtype is dtype
            else _accept(self.inputs[key], x)
            for key, dtype in self._types
        ]
        try:
            results = self._compute(values, timeout)
        except InvalidArgumentError:
            given = {key: x for (key, _), x in zip(self._types, values, strict=True)}
            _name_misfit(self.inputs.values(), [given[key] for key in self.inputs])
            raise
        if len(results) == 1:  # `zip` would add a twentieth to a small model's call.
            return {self._keys[0]: results[0]}
        found = dict(zip(self._keys, results, strict=True))
        return found if outputs is None else {key: found[key] for key in outputs}

    def profile(self, feeds: Feeds) -> Profile:
        """Do `Model.profile`. The stages' times are laid end to end."""
        from tfc.runtime.profile import Profile

        spans: list[Span] = []

        def timed(index: int, values: Sequence[Any], _timeout: float | None) -> list[Array]:
            results, found = self.engines[index].timed(values)
            end = max((x.start + x.duration for x in spans), default=0)
            shift = end - min((x.start for x in found), default=0)
            for x in found:  # A kernel's number counts within its stage.
                is_numbered = x.name.startswith("#") and len(self.engines) > 1
                name = f"stage {index + 1} {x.name}" if is_numbered else x.name
                spans.append(x._replace(name=name, start=x.start + shift))
            return results

        engines = [x._replace(run=partial(timed, i)) for i, x in enumerate(self.engines)]
        values = [_accept(spec, feeds[key]) for key, spec in self.inputs.items()]
        results = _in_turn(self.inputs, engines, *self._ends, values, None)
        return Profile(dict(zip(self._keys, results, strict=True)), spans)

    def prepare(self, inputs: Keys | None = None) -> None:
        for engine in self.engines:
            engine.prepare()

    def is_bounded(self, inputs: Keys, outputs: Keys | None) -> bool:
        return all(engine.is_bounded for engine in self.engines)

    def _release(self) -> None:
        super()._release()
        for engine in self.engines:
            engine.close()


def _one(compute: _Run, spec: TensorSpec, dtype: Any, value: Array) -> Array:
    values = (value if value.dtype is dtype else _accept(spec, value),)
    try:
        return compute(values, None)[0]
    except InvalidArgumentError:
        _name_misfit([spec], values)
        raise


def _in_turn(
    inputs: Mapping[str, TensorSpec],
    engines: Sequence[Engine],
    fed: Sequence[str],
    fetched: Sequence[str],
    values: Sequence[Any],
    timeout: float | None,
) -> list[Array]:
    _name_misfit(inputs.values(), values)
    deadline, known = Deadline(timeout), dict(zip(fed, values, strict=True))
    for engine in engines:
        given = [known[name] for name in engine.inputs]
        known.update(
            zip(engine.outputs, engine.run(given, deadline.remaining(started=True)), strict=True)
        )
    return [known[name] for name in fetched]


def _accept(spec: TensorSpec, value: Any) -> Array:
    return accepted(value, spec.dtype, spec.shape, f"input {spec.name!r}")


def _name_misfit(specs: Iterable[TensorSpec], values: Sequence[Array]) -> None:
    """A wrong shape gets the same words on every engine, and a right one pays for no check."""
    try:
        for spec, value in zip(specs, values, strict=True):
            if not compatible(value.shape, spec.shape):
                _accept(spec, value)
    except InvalidArgumentError as error:
        raise error from None
