"""`Model`: a loaded graph with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfc.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    MissingFileError,
    UnimplementedError,
)
from tfc.formats.fingerprints import MODEL, Fingerprint, refuse_change
from tfc.formats.places import ModelPlace
from tfc.formats.records import Source
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.graph.variable import Variable
from tfc.inputs.feeding import as_feeds
from tfc.loading import steps
from tfc.loading.arguments import LoadArguments
from tfc.loading.own_graph import OwnGraph, State
from tfc.loading.starting import Optimized
from tfc.models.routing import Router
from tfc.programs.stages import LITERT, TENSORFLOW, Stage
from tfc.runtime.session import Session
from tfc.serving.batching import Batchable

if TYPE_CHECKING:
    from tfc.formats.source import SourceLike
    from tfc.loading.tflite import TFLiteSignature
    from tfc.runtime.profile import Profile


class Model(Batchable):
    """A loaded model; `tfc.load` makes one. Threads may share it.

    A pickle or a copy has the variables and tables as they are then. It opens the model's files
    again, and raises `FailedPreconditionError` if their content has changed.

    `inputs` and `outputs` map each key to a `TensorSpec`, in order. `signature` is the name of the
    SavedModel signature in use, if any. `repairs` says in sentences what loading changed.

    A TFLite model has no `graph`, `session`, `tensor` or `variables`: they raise
    `UnimplementedError`.
    """

    _program: Router | TFLiteSignature

    def __init__(self, program: Router | TFLiteSignature, signature: str | None) -> None:
        self._program, self.signature = program, signature
        program.traits = program.traits._replace(signature=signature)
        self.repairs: list[str] = program.own.repairs if isinstance(program, Router) else []
        self.tags: list[str] = source_of(self).tags

    @property
    def _own(self) -> OwnGraph:
        return router_of(self).own

    @property
    def optimizations(self) -> list[str]:
        """How the graph that calls run on differs from the file's, or why it does not."""
        if isinstance(program := self._program, Router):
            return program.optimized.sentences
        return [
            "Ran the file's own ops on LiteRT, since it is a TFLite model.",
            *program.file.notes,
        ]

    @property
    def stages(self) -> list[Stage]:
        """What a call runs, in order. Each has an `engine`, a count of `ops`, and a `cause`."""
        if not isinstance(program := self._program, Router):
            return [Stage(LITERT, program.file.ops[program.signature])]
        optimized = program.optimized
        return list(optimized.stages) or [
            Stage(TENSORFLOW, program.on_file.count_ops(), optimized.cause)
        ]

    def profile(self, feeds: Any = None) -> Profile:
        """Return the time of each kernel that `run(feeds)` runs, in all its stages.

        State changes as by one call. Raises as `run` does.
        """
        program = self._program
        with program.counted():
            return program.profile(as_feeds(program, feeds))

    @property
    def session(self) -> Session:
        """The session on the file's own graph, which the first use builds."""
        return self._own.session

    @property
    def graph(self) -> Graph:
        """The file's own graph, as repaired. The first use builds it."""
        return self._own.session.graph

    def tensor(self, name: str) -> Output:
        """Return the `Output` in `graph` for a key, a layer or a tensor's name.

        A key that is both an input's and an output's means the output. A layer inside a function
        adds an inlined copy of the model to `graph`. Raises `NotFoundError` for an unknown name.
        """
        return router_of(self).on_file.tensor(name)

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

        return loaded_variables(self.graph, self._own.source.meta_graph, self._own.source.weights)

    @property
    def path(self) -> str | None:
        """The absolute path of the file or folder that was opened; None for bytes."""
        return place_of(self).path

    @property
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""
        return place_of(self).version

    @cached_property
    def signatures(self) -> Mapping[str, Model]:
        """The file's signatures by name, each a `Model`. They share a session and a `close`."""
        from tfc.models.signature import Signatures, TFLiteSignatures

        if not isinstance(self._program, Router):
            return TFLiteSignatures(self._program.file, Model)
        is_whole = self._own.arguments.inputs is self._own.arguments.outputs is None
        return Signatures(self._program, self.signature if is_whole else None, Model)

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(program := self._program, Router):
            state_of(self)
            source, place = program.file.source, program.file.place
            refuse_change(source.fingerprint.change())
            given = program.file.arguments._replace(signature=self.signature)
            if program is not program.file.first:
                given = given._replace(inputs=None, outputs=None)
            known: tuple[Any, ...] = place.origin or source.origin, given._asdict(), [], None, None
            return _unpickle, (*known, source.fingerprint.to_plain())
        own = self._own
        source, place = own.source, own.prepared.place
        arguments = own.arguments._replace(
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            signature=self.signature,
            tags=source.tags if source.kind == "SavedModel" else None,
            checkpoint=place.checkpoint,
        )
        origin, files = source.origin and (place.origin or source.origin), source.fingerprint
        if not origin:  # A frozen graph travels whole, with all that has been added to it.
            origin, files = own.graph_bytes(), files.without(MODEL)
        refuse_change(files.change())  # Now, while the model can still be saved.
        shown = origin, arguments._asdict(), self.repairs, place.path, place.version
        return _unpickle, (*shown, files.to_plain(), own.state(with_added=not source.origin))


def load_model(given: SourceLike, arguments: LoadArguments) -> Model:
    """Do `tfc.load` in this process."""
    return with_checkpoint_used(_load(given, arguments))


def with_checkpoint_used(model: Model) -> Model:
    """Return a new model, unless it was given a `checkpoint=` that set nothing."""
    if isinstance(program := model._program, Router) and program.own.arguments.checkpoint:
        plan = program.own.prepared.restore.weights
        if plan and not plan.state and not plan.saver:
            model.close()
            raise InvalidArgumentError(
                f"{plan.label} has no variables, so checkpoint= would change nothing: its weights "
                "are constants. Leave it out, or load the graph that the checkpoint was saved "
                "from, such as `tfc.GraphEditor(path).unfreeze().to_bytes()`."
            )
    return model


def _load(given: SourceLike, arguments: LoadArguments) -> Model:
    loaded = steps.load(given, arguments)
    return (
        model_of(*loaded)
        if isinstance(loaded, tuple)
        else Model(loaded.first, loaded.first.signature)
    )


def model_of(own: OwnGraph, optimized: Optimized) -> Model:
    """Return the model that a load chose. Raises if its inputs do not suffice."""
    prepared = own.prepared
    declared = prepared.signatures[prepared.signature] if prepared.signature else None
    try:
        router = Router(own, prepared.tensors, declared, optimized)
        if optimized.program is None:
            router.on_file.plan(tuple(router.inputs))
    except BaseException:
        own.close()
        raise
    own.give_memory_back()
    return Model(router, prepared.signature)


def load_again(
    given: SourceLike, arguments: LoadArguments, files: Fingerprint | None, state: State
) -> Model:
    """Load a model that was once read from `files`, and give it `state`.

    Raises `FailedPreconditionError` or `MissingFileError` if the files hold something else now.
    """
    try:
        model = _load(given, arguments)
    except Error as error:  # A changed file is the cause to name.
        kind = MissingFileError if isinstance(error, MissingFileError) else FailedPreconditionError
        refuse_change(files and files.change(), kind)
        raise
    try:
        if files is not None:
            read = fingerprint_of(model)
            refuse_change(files.difference(read) or read.change())
        if state:
            model._own.set_state(state)
            if arguments.optimize:
                router_of(model).optimize()
    except BaseException:
        model.close()
        raise
    return model


def router_of(model: Model) -> Router:
    """Return what stands behind `model`, with the file's `own` graph. For tfc's other layers."""
    if not isinstance(model._program, Router):
        raise UnimplementedError(
            f"{source_of(model).label} is a TFLite model, which has no graph, session or variables "
            "and is only for calls. Load the model that it was converted from."
        )
    return model._program


def source_of(model: Model) -> Source:
    """Return what was read. For tfc's other layers."""
    program = model._program
    return program.own.source if isinstance(program, Router) else program.file.source


def place_of(model: Model) -> ModelPlace:
    """Return where `model` came from. For tfc's other layers."""
    program = model._program
    return program.own.prepared.place if isinstance(program, Router) else program.file.place


def fingerprint_of(model: Model) -> Fingerprint:
    """Return the files that `model` was read from. For tfc's other layers."""
    return source_of(model).fingerprint


def writes_of(model: Model) -> int:
    """Return how many runs may have written to the state. For tfc's other layers."""
    program = model._program
    return program.own.writes if isinstance(program, Router) else program.writes


def state_of(model: Model) -> State:
    """Return the state that a new load would lack. For tfc's other layers."""
    if isinstance(program := model._program, Router):
        return program.own.state()
    if program.writes:
        raise FailedPreconditionError(
            f"calls have changed the state of {program.traits.label}, which LiteRT does not give "
            "out. Pickle or copy it before the first call, or after reset_states()."
        )
    return {}


def graph_tensors(model: Model, inputs: Iterable[str]) -> tuple[list[Output], list[Output]]:
    """Return these inputs and all outputs as tensors of `model.graph`. For tfc's other layers."""
    program = router_of(model).on_file
    xs = [feed.output for feed in program.plan(tuple(inputs)).feeds]
    tensors = program.together([*xs, *program.fetched.values()])
    return tensors[: len(xs)], tensors[len(xs) :]


def _unpickle(
    source: str | bytes,
    arguments: dict[str, Any],
    repairs: list[str],
    path: str | None = None,
    version: int | None = None,
    files: list[Any] | None = None,
    state: State | None = None,
) -> Model:
    """Saved pickles name this function and its arguments. Earlier ones have only the first few."""
    expected = None if files is None else Fingerprint.from_plain(files)
    model = load_again(source, LoadArguments(**arguments), expected, state or {})
    model.repairs[:] = repairs
    if path is not None:  # A frozen graph has come as bytes.
        own = model._own
        own.prepared = own.prepared._replace(
            place=own.prepared.place._replace(path=path, version=version)
        )
    return model
