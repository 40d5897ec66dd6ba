"""`Model`: a loaded graph with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

from numpy import ndarray

from tfc.errors import Error, NotFoundError, listing
from tfc.formats.fingerprints import MODEL, Fingerprint
from tfc.formats.source import SourceLike
from tfc.graph import walk
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.graph.variable import Variable
from tfc.models import copying
from tfc.models.arguments import LoadArguments
from tfc.models.front import Calls, ModelFront
from tfc.models.importing import Loaded
from tfc.models.inner_tensors import InnerTensors
from tfc.models.optimizing.building import Outcome, optimize_signature
from tfc.models.optimizing.runner import OptimizedRunner
from tfc.models.runner import Runner
from tfc.models.signature import Signature
from tfc.models.steps import open_model
from tfc.models.versions import Place, place_of
from tfc.runtime.session import Session


class Model(ModelFront):
    """A loaded model; `tfc.load` makes one. Threads may share it.

    A pickle or a copy has the variables and tables as they are then. It opens the model's files
    again, and raises `FailedPreconditionError` if their content has changed.

    `inputs` and `outputs` map each key to a `TensorSpec`, in order. `signature` is the name of the
    SavedModel signature in use, if any. `repairs` says in sentences what loading changed, and
    `optimizations` how the graph that calls run on differs from the file's, or why it does not.
    """

    _runner: Runner

    def __init__(
        self,
        loaded: Loaded,
        outcome: Outcome | None = None,
        signature: str | None = None,
        shared: tuple[Calls, Place] | None = None,
    ) -> None:
        """The model is what the load chose, unless `signature` names another part of the file.

        That part has what is `shared` in common with the model that was loaded.
        """
        choice = loaded.choice
        self._calls, self._place = shared or (
            Calls(),
            Place(checkpoint=loaded.arguments.checkpoint),
        )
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
        parsed, inputs = self._loaded.prepared.features, self._tensors.inputs
        self._runner.features = {
            key: parsed[name] for key, name in inputs.items() if name in parsed
        }

    @property
    def session(self) -> Session:
        """The session on the file's own graph. For a large model, the first use builds it."""
        return self._loaded.session

    @property
    def graph(self) -> Graph:
        """The file's own graph, as repaired. For a large model, the first use builds it."""
        return self._loaded.session.graph

    def tensor(self, name: str) -> Output:
        """Return the `Output` in `graph` for a key, a layer or a tensor's name.

        A key that is both an input's and an output's means the output. A layer inside a function
        adds an inlined copy of the model to `graph`. Raises `NotFoundError` for an unknown name.
        """
        return self._on_file().tensor(name)

    @property
    def variables(self) -> list[Variable]:
        """The variables of `graph` that came with the file. A frozen graph has none."""
        return list(self._variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that are trainable, to give to an optimiser's `minimize`."""
        return [variable for variable in self._variables if variable.trainable]

    @cached_property
    def _variables(self) -> list[Variable]:
        from tfc.models.variables import loaded_variables

        source = self._loaded.source
        return loaded_variables(self.graph, source.meta_graph, source.weights)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Run on inputs given in order or by key. Returns one array, or a tuple of several.

        Inputs with a default may be left out. Raises as `run` does.
        """
        runner, calls = self._runner, self._calls
        running = calls.running
        try:
            running.append(None)
            if calls.refusing:
                raise self._refusal()
            if len(values) != 1:
                if named and runner.features:
                    values, named = runner.as_arguments(values, named)
                return runner.call(values, named)
            if type(values[0]) is not ndarray or named:
                values, named = runner.as_arguments(values, named)
            if (plan := runner.unary_plan) is None or named or not values:
                return runner.call(values, named)
            try:
                return plan.run_one(runner.session, values[0])
            except Error as error:
                failure = error
            return runner.retry_call(failure, values, named)
        finally:
            running.pop()

    def warm_up(self, feeds: Any = None) -> None:
        """Pay the cost of the first run now, on example `feeds` or on zeros. No state changes.

        If variables or tables were written to, this optimises the graph again with their new
        values. No other thread may be in the middle of writing them.
        """
        self._optimize_again()
        super().warm_up(feeds)

    def _optimize_again(self) -> None:
        old = self._runner
        if isinstance(old, OptimizedRunner) and (writes := old.writes) and not self.closed:
            self._use(optimize_signature(self._loaded, self._tensors))
            if isinstance(self._runner, OptimizedRunner) and old.writes != writes:
                self._runner.session_changed()

    @property
    def path(self) -> str | None:
        """The absolute path of the file or folder that was opened; None for bytes."""
        return self._place.path

    @property
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""
        return self._place.version

    @cached_property
    def signatures(self) -> Mapping[str, Model]:
        """A SavedModel's signatures by name, each a `Model` with this same session."""
        arguments, known, shared = self._loaded.arguments, {}, (self._calls, self._place)
        is_outdated = isinstance(self._runner, OptimizedRunner) and self._runner.writes
        is_whole = arguments.inputs is arguments.outputs is None
        if self.signature and self._outcome and is_whole and not is_outdated:
            known[self.signature] = Model(self._loaded, self._outcome, self.signature, shared)
        return _Signatures(self._loaded, known, shared)

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._calls.refusing or self._loaded.is_closed

    def _release(self) -> None:
        """The signatures of one load are closed together."""
        self._loaded.close()
        signatures = vars(self).get("signatures")
        for model in (self, *(signatures.made.values() if signatures is not None else ())):
            model._runner.release()
            model._outcome = None
            if model._on_file.cache_info().currsize:
                model._on_file().release()
        self._loaded.give_memory_back()

    def __reduce__(self) -> tuple[Any, ...]:
        source, place = self._loaded.source, self._place
        arguments = self._loaded.arguments._replace(
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            signature=self.signature,
            tags=source.tags if source.kind == "SavedModel" else None,
            checkpoint=place.checkpoint,
        )
        origin, files = source.origin and (place.origin or source.origin), source.fingerprint
        if not origin:  # A frozen graph travels whole, with all that has been added to it.
            origin, files = self._loaded.graph_bytes(), files.without(MODEL)
        copying.refuse_change(files.change())  # Now, while the model can still be saved.
        state = copying.own_state(self._loaded, with_added=not source.origin)
        known = origin, arguments._asdict(), self.repairs, place.path, place.version
        return _unpickle, (*known, files.to_plain(), state)

    @property
    def _input_tensors(self) -> dict[str, Output]:
        return self._on_file().inputs.tensors

    @property
    def _output_tensors(self) -> dict[str, Output]:
        return self._on_file().outputs.tensors


class _Signatures(Mapping[str, Model]):
    """Only a name that is not `made` yet needs the file's graph, and only its use optimises it."""

    def __init__(self, loaded: Loaded, made: dict[str, Model], shared: tuple[Calls, Place]) -> None:
        self._loaded, self.made, self._shared = loaded, made, shared

    @cached_property
    def _all(self) -> dict[str, Model]:
        loaded, signatures = self._loaded, self._loaded.choice.signatures
        for name in signatures.keys() - self.made.keys():
            tensors = (*signatures[name].fed, *signatures[name].fetched)
            if all(tensor in loaded.session.graph for tensor in tensors):
                self.made[name] = Model(loaded, None, name, self._shared)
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


def load_model(given: SourceLike, arguments: LoadArguments) -> Model:
    """Do `tfc.load` in this process."""
    loaded, outcome = open_model(given, arguments)
    return Model(loaded, outcome, shared=(Calls(), place_of(given, loaded.source, arguments)))


def load_again(
    given: SourceLike, arguments: LoadArguments, files: Fingerprint | None, state: copying.State
) -> Model:
    """Load a model that was once read from `files`, and give it `state`. For tfc's other layers.

    Raises `FailedPreconditionError` or `MissingFileError` if the files hold something else now.
    """
    with copying.blaming(files):
        model = load_model(given, arguments)
    try:
        if files is not None:
            read = fingerprint_of(model)
            copying.refuse_change(files.difference(read) or read.change())
        if state:
            copying.set_state(model._loaded, state)
            model._optimize_again()
    except BaseException:
        model.close()
        raise
    return model


def loaded_of(model: Model) -> Loaded:
    """Return the file's own graph with its state. For tfc's other layers."""
    return model._loaded


def place_of_model(model: Model) -> Place:
    """Return where `model` came from. For tfc's other layers."""
    return model._place


def fingerprint_of(model: Model) -> Fingerprint:
    """Return the files that `model` was read from. For tfc's other layers."""
    return model._loaded.source.fingerprint


def compile_model(model: Model) -> None:
    """Build the kernels of the usual call, and run no op. For tfc's other layers."""
    model._runner.compile()


def graph_tensors(model: Model, inputs: Iterable[str]) -> tuple[list[Output], list[Output]]:
    """Return these inputs and all outputs as tensors of `model.graph`. For tfc's other layers."""
    runner = model._on_file()
    xs = [feed.output for feed in runner.plan(tuple(inputs)).feeds]
    tensors = [*xs, *runner.outputs.tensors.values()]
    if runner.inner is not None:
        tensors = runner.inner.together(tensors)
    return tensors[: len(xs)], tensors[len(xs) :]


def _runner_on_file(loaded: Loaded, tensors: Signature, declared: Signature | None) -> Runner:
    init_ops = [*(loaded.arguments.init_ops or ()), *loaded.init_ops]
    roots = [*tensors.fetched, *(declared.fetched if declared else ())]
    inner = InnerTensors(loaded.session.graph, roots, loaded.source)
    return Runner(loaded.session, tensors, declared, init_ops, loaded.source.label, inner)


def _without_unread_inputs(graph: Graph, declared: Signature) -> Signature:
    outputs = [graph.output(name) for name in declared.fetched]
    fed = {graph.output(name) for name in declared.fed}
    needed = walk.ancestors((output.operation for output in outputs if output not in fed), fed)
    read = {tensor.name for op in needed for tensor in (*op.inputs, *op.outputs)}
    read.update(declared.fetched)
    return declared._replace(inputs={key: t for key, t in declared.inputs.items() if t in read})


def _unpickle(
    source: str | bytes,
    arguments: dict[str, Any],
    repairs: list[str],
    path: str | None = None,
    version: int | None = None,
    files: list[Any] | None = None,
    state: copying.State | None = None,
) -> Model:
    """Saved pickles name this function and its arguments. Earlier ones have only the first few."""
    expected = None if files is None else Fingerprint.from_plain(files)
    model = load_again(source, LoadArguments(**arguments), expected, state or {})
    model.repairs[:] = repairs
    if path is not None:  # A frozen graph has come as bytes.
        model._place = model._place._replace(path=path, version=version)
    return model
