"""`Model`: a loaded graph with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from tfc.errors import Error, NotFoundError, listing
from tfc.graph import walk
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.handles.convert import Array
from tfc.models.arguments import LoadArguments, Names, as_names
from tfc.models.importing import Loaded
from tfc.models.optimizing.building import Outcome, optimize_signature
from tfc.models.optimizing.runner import OptimizedRunner
from tfc.models.runner import Runner
from tfc.models.signature import Signature, TensorSpec
from tfc.models.steps import open_model
from tfc.runtime import workers
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.models.batches import BatchResult


class Model:
    """A loaded model; `tfc.load` makes one. Threads may share it, and it can be pickled.

    `inputs` and `outputs` map each key to a `TensorSpec`, in order. `signature` is the name of the
    SavedModel signature in use, if any. `repairs` says in sentences what loading changed, and
    `optimizations` how the graph that calls run on differs from the file's, or why it does not.
    """

    def __init__(
        self, loaded: Loaded, outcome: Outcome | None = None, signature: str | None = None
    ) -> None:
        """The model is what the load chose, unless `signature` names another part of the file."""
        choice = loaded.choice
        self.signature = choice.signature if signature is None else signature
        self.repairs: list[str] = loaded.repairs
        self.optimizations: list[str] = []
        self.tags: list[str] = loaded.source.tags
        self._loaded, self._tensors = loaded, choice.tensors
        if outcome is None and signature is not None:
            self._tensors = _without_unread_inputs(self.graph, choice.signatures[signature])
        declared = None if self.signature is None else choice.signatures[self.signature]
        self._on_file = cache(partial(_runner_on_file, loaded, self._tensors, declared))
        self._use(outcome)
        self.inputs: Mapping[str, TensorSpec] = self._runner.inputs.specs
        self.outputs: Mapping[str, TensorSpec] = self._runner.outputs.specs
        if signature is None:
            try:  # Raises if the inputs do not suffice.
                (self._on_file() if loaded.is_imported else self._runner).plan(tuple(self.inputs))
            except BaseException:
                self.close()
                raise

    def _use(self, outcome: Outcome | None) -> None:
        """Send calls to the outcome's engine, or without one to the file's own graph."""
        self._outcome = outcome
        engine, self.optimizations = outcome or (None, [])
        if engine is None:
            self._runner = self._on_file()
        else:
            self._runner = OptimizedRunner(
                engine,
                self._loaded,
                self._tensors,
                bool(self.signature),
                self._on_file,
                self.optimizations,
            )

    @property
    def session(self) -> Session:
        """The session on the file's own graph. For a large model, the first use builds it."""
        return self._loaded.session

    @property
    def graph(self) -> Graph:
        """The file's own graph, as repaired. For a large model, the first use builds it."""
        return self._loaded.session.graph

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Run on inputs given in order or by key. Returns one array, or a tuple of several.

        Inputs with a default may be left out. Raises as `run` does.
        """
        runner = self._runner
        if (plan := runner.unary_plan) is not None and len(values) == 1 and not named:
            try:
                return plan.run_one(runner.session, values[0])
            except Error as error:
                failure = error
            return runner.retry_call(failure, values, named)
        return runner.call(values, named)

    def run(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Run on a mapping of inputs, and return the outputs by key.

        Any tensor of the graph may be named in `feeds` or `outputs`. Raises `NotFoundError` for an
        unknown name, `InvalidArgumentError` for a missing input or a wrong shape or dtype, and
        `DeadlineExceededError` after `timeout` seconds.
        """
        if type(feeds) is not dict:
            feeds = self._runner.as_feeds(feeds)
        wanted = None if outputs is None else tuple(as_names(outputs, "outputs") or ())
        return self._runner.run(feeds, wanted, timeout)

    async def run_async(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """`run` in a worker thread. A cancelled run that has started goes on until it ends."""
        feeds = self._runner.as_feeds(feeds)
        return await workers.awaitable(partial(self.run, feeds, outputs, timeout))

    def run_batches(
        self,
        items: Iterable[Any],
        batch_size: int | None = None,
        *,
        read: Callable[[Any], Any] | None = None,
        errors: str = "keep",
        progress: bool = False,
    ) -> Iterator[BatchResult]:
        """Lazily yield a `BatchResult` for each item, in order, holding one batch at a time.

        An item is what `run` takes, or something that `read` turns into that, such as a path. With
        `batch_size`, items are single examples without a batch axis, and are stacked. A failing
        item gets its `error` set; `errors="raise"` raises it. `progress` draws a bar on a terminal.
        """
        from tfc.models.batches import run_batches

        return run_batches(self._runner, items, batch_size, read, errors, progress)

    def warm_up(self, feeds: Any = None) -> None:
        """Pay the cost of the first run now, on example `feeds` or on zeros. No state changes."""
        self._runner.warm_up(None if feeds is None else self._runner.as_feeds(feeds))

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """The keys of the inputs that a call must give; the others have defaults."""
        return self._runner.required

    @cached_property
    def signatures(self) -> Mapping[str, Model]:
        """A SavedModel's signatures by name, each a `Model` with this same session."""
        arguments, known = self._loaded.arguments, {}
        if self.signature and self._outcome and arguments.inputs is arguments.outputs is None:
            known[self.signature] = Model(self._loaded, self._outcome, self.signature)
        return _Signatures(self._loaded, known)

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._loaded.is_closed

    def close(self) -> None:
        """Cancel the runs in flight and free the model, with all its signatures."""
        self._loaded.close()
        signatures = vars(self).get("signatures")
        for model in (self, *(signatures.made.values() if signatures is not None else ())):
            model._runner.release()
            model._outcome = None
            if model._on_file.cache_info().currsize:
                model._on_file().release()
        self._loaded.give_memory_back()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._loaded.source
        arguments = self._loaded.arguments._replace(
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            signature=self.signature,
            tags=source.tags if source.kind == "SavedModel" else None,
        )
        origin = source.origin or self._loaded.graph_bytes()
        return _unpickle, (origin, arguments._asdict(), self.repairs)

    def __repr__(self) -> str:
        specs = f"{listing(self.inputs.values())} -> {listing(self.outputs.values())}"
        return f"<tfc.Model {self._loaded.source.label}: {'closed' if self.closed else specs}>"

    @property
    def _input_tensors(self) -> dict[str, Output]:
        return self._on_file().inputs.tensors

    @property
    def _output_tensors(self) -> dict[str, Output]:
        return self._on_file().outputs.tensors


class _Signatures(Mapping[str, Model]):
    """Only a name that is not `made` yet needs the file's graph, and only its use optimises it."""

    def __init__(self, loaded: Loaded, made: dict[str, Model]) -> None:
        self._loaded, self.made = loaded, made

    @cached_property
    def _all(self) -> dict[str, Model]:
        loaded, signatures = self._loaded, self._loaded.choice.signatures
        for name in signatures.keys() - self.made.keys():
            tensors = (*signatures[name].fed, *signatures[name].fetched)
            if all(tensor in loaded.session.graph for tensor in tensors):
                self.made[name] = Model(loaded, None, name)
        return {name: self.made[name] for name in signatures if name in self.made}

    def __getitem__(self, name: str) -> Model:
        if name not in self:
            raise NotFoundError(
                f"the model has no signature {name!r}. It has: {listing(self, 30)}."
            )
        loaded, model = self._loaded, self.made[name]
        if model._outcome is None and loaded.arguments.optimize and not loaded.is_closed:
            model._use(optimize_signature(loaded, model._tensors))
        return model

    def __contains__(self, name: object) -> bool:
        return name in self.made or name in self._all

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        return repr(dict(self))


def _runner_on_file(loaded: Loaded, tensors: Signature, declared: Signature | None) -> Runner:
    init_ops = [*(loaded.arguments.init_ops or ()), *loaded.init_ops]
    return Runner(loaded.session, tensors, declared, init_ops, loaded.source.label)


def _without_unread_inputs(graph: Graph, declared: Signature) -> Signature:
    outputs = [graph.output(name) for name in declared.fetched]
    fed = {graph.output(name) for name in declared.fed}
    needed = walk.ancestors((output.operation for output in outputs if output not in fed), fed)
    read = {tensor.name for op in needed for tensor in (*op.inputs, *op.outputs)}
    read.update(declared.fetched)
    return declared._replace(inputs={key: t for key, t in declared.inputs.items() if t in read})


def _unpickle(source: str | bytes, arguments: dict[str, Any], repairs: list[str]) -> Model:
    """Saved pickles name this function and its arguments."""
    model = Model(*open_model(source, LoadArguments(**arguments)))
    model.repairs[:] = repairs
    return model
