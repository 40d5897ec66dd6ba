"""The ways to call a Program, which a `Model` shares with everything that stands in for one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from numpy import ndarray

from tfc.errors import InvalidArgumentError, NotFoundError, listing
from tfc.graphdef.structure import Structure
from tfc.handles.convert import Array
from tfc.inputs.feeding import Names, as_feeds, as_names, by_name, call_feeds
from tfc.inputs.specs import Keys, TensorSpec
from tfc.programs.program import Program
from tfc.runtime.deadline import Deadline

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.programs.batches import BatchResult

_Self = TypeVar("_Self", bound="Front")


class Front(ABC):
    """What a `Model`, a `Batcher`, a `Watcher` and an `IsolatedModel` have in common."""

    _program: Program

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """The `TensorSpec` of each input by key, in order."""
        return self._program.inputs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """The `TensorSpec` of each output by key, in order."""
        return self._program.outputs

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """The keys of the inputs that a call must give; the others have defaults."""
        return self._program.traits.required

    @property
    def features(self) -> Mapping[str, tuple[Feature, ...]]:
        """For each input that takes `tf.Example`s, the name, dtype and shape of its features."""
        return self._program.traits.features

    @property
    @abstractmethod
    def path(self) -> str | None:
        """The absolute path of the file or folder that was opened; None for bytes."""

    @property
    @abstractmethod
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Run on inputs given in order or by key. Returns one array, or a tuple of several.

        A saved function returns what it was saved with. A ragged output is a list of arrays, and a
        sparse one a `SparseValue`. Inputs with a default may be left out. Raises as `run` does.
        """
        program, thread = self._program, get_ident()
        calls = program.calls
        try:  # This is `program.counted()`, which would cost as much as a small model's run.
            calls.running.append(thread)
            if calls.refusing:
                raise program.refusal()
            is_unary = len(values) == 1 and type(values[0]) is ndarray and not named
            if is_unary and (unary := program.unary):
                return unary(values[0])
            if structure := program.traits.structure:
                from tfc.inputs.structured import Binder, packed

                feeds = call_feeds(program, *Binder.of(program, structure).call(values, named))
                return packed(structure.result, program.run(feeds))
            results = tuple(program.run(call_feeds(program, values, named)).values())
            return results[0] if len(results) == 1 else results
        finally:
            calls.running.remove(thread)

    def run(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Run on a mapping of inputs or on a table, and return the outputs by key.

        Any tensor or layer may be named in `feeds` or `outputs`. Raises `NotFoundError` for an
        unknown name, `InvalidArgumentError` for a missing input or a wrong shape or dtype, and
        `DeadlineExceededError` when `timeout` seconds have passed since the call, waiting included.
        """
        deadline = None if timeout is None else Deadline(timeout)
        program, thread = self._program, get_ident()
        calls = program.calls
        try:
            calls.running.append(thread)
            if calls.refusing:
                raise program.refusal()
            if (traits := program.traits).structure:
                return _run_structured(program, traits.structure, feeds, outputs, deadline)
            if type(feeds) is not dict or traits.features:
                feeds = as_feeds(program, feeds)
            wanted = None if outputs is None else _keys(outputs)
            try:
                if deadline is None:
                    return program.run(feeds, wanted)
                return program.run_in_time(dict(feeds), wanted, deadline)
            except (InvalidArgumentError, NotFoundError):
                # Only now is a dict looked at as columns, so that one of arrays pays nothing.
                columns = as_feeds(program, feeds)
                if all(key in columns and columns[key] is feeds[key] for key in feeds):
                    raise
            if deadline is None:
                return program.run(columns, wanted)
            return program.run_in_time(columns, wanted, deadline)
        finally:
            calls.running.remove(thread)

    async def run_async(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """`run` in one of this model's own threads.

        A call that is cancelled or times out before its turn does not run. A cancelled run that has
        started goes on until it ends.
        """
        deadline, program = Deadline(timeout), self._program
        with program.counted():
            wanted, structure = (
                None if outputs is None else _keys(outputs),
                program.traits.structure,
            )
            future = program.submit(as_feeds(program, feeds), _parts(structure, wanted), deadline)
            program.calls.running.append(None)
        # Not when this coroutine resumes: the event loop may be the one that waits in `close`.
        future.add_done_callback(lambda _: program.calls.running.remove(None))
        try:
            results = await deadline.wait_async(future)
        finally:
            del future  # An error's traceback refers back to this frame.
        return by_name(structure, results, wanted)

    def run_batches(
        self,
        items: Iterable[Any],
        batch_size: int | None = None,
        *,
        read: Callable[[Any], Any] | None = None,
        errors: str = "keep",
        progress: bool = False,
        pad: Mapping[str, Any] | None = None,
        buckets: Iterable[int] | None = None,
    ) -> Iterator[BatchResult]:
        """Lazily yield a `BatchResult` for each item, in order, holding one batch at a time.

        An item is what `run` takes, or something that `read` turns into that, such as a path. With
        `batch_size`, items are single examples without a batch axis, and are stacked; a scalar
        input is passed once. Items that would change each other's results run singly. If `items`
        is a table, its rows are the items. A failing item gets its `error` set; `errors="raise"`
        raises it. `progress` draws a bar on a terminal. `pad` and `buckets` join items of different
        lengths, as in `batched`.
        """
        from tfc.programs.batches import run_batches

        return run_batches(self._program, items, batch_size, read, errors, progress, pad, buckets)

    def warm_up(self, feeds: Any = None) -> None:
        """Pay the cost of the first run now, on example `feeds` or on zeros. No state changes.

        If variables or tables were written to, this optimises the graph again with their new
        values. No other thread may be in the middle of writing them.
        """
        program = self._program
        with program.counted():
            program.warm_up(None if feeds is None else as_feeds(program, feeds))

    def reset_states(self) -> None:
        """Set the state that stateful recurrent layers keep between calls to zero, as Keras does.

        Weights and all else stay as they are. An `IsolatedModel` that has lost its state with its
        child takes calls again after this, with the values that it was loaded with.
        """
        program = self._program
        with program.counted():
            program.reset_states()

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._program.calls.refusing

    def close(self, wait: bool = False) -> None:
        """Refuse new calls with `ClosedError`, and free what this object holds.

        The calls in flight or queued are cancelled, or with `wait` they finish first.
        """
        self._program.close(wait)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        specs = f"{listing(self.inputs.values())} -> {listing(self.outputs.values())}"
        state = "closed" if self.closed else specs
        return f"<tfc.{type(self).__name__} {self._program.traits.label}: {state}>"


def program_of(model: Front) -> Program:
    """Return what stands behind `model`. For tfc's other layers."""
    return model._program


def _run_structured(
    program: Program, structure: Structure, feeds: Any, outputs: Names, deadline: Deadline | None
) -> dict[str, Array]:
    wanted = None if outputs is None else _keys(outputs)
    given = as_feeds(program, feeds), _parts(structure, wanted)
    results = program.run(*given) if deadline is None else program.run_in_time(*given, deadline)
    return by_name(structure, results, wanted)


def _parts(structure: Structure | None, wanted: Keys | None) -> Keys | None:
    return tuple(structure.output_keys(wanted)) if structure and wanted else wanted


def _keys(outputs: Names) -> Keys:
    return tuple(as_names(outputs, "outputs") or ())
