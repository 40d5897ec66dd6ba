"""`Model`: a loaded graph with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfc.errors import Error, FailedPreconditionError, MissingFileError
from tfc.formats.fingerprints import MODEL, Fingerprint, refuse_change
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.graph.variable import Variable
from tfc.loading import steps
from tfc.loading.arguments import LoadArguments
from tfc.loading.compiling import Optimized
from tfc.loading.own_graph import OwnGraph, State
from tfc.models.routing import Router
from tfc.programs.stages import TENSORFLOW, Stage
from tfc.runtime.session import Session
from tfc.serving.batching import Batchable

if TYPE_CHECKING:
    from tfc.formats.source import SourceLike


class Model(Batchable):
    """A loaded model; `tfc.load` makes one. Threads may share it.

    A pickle or a copy has the variables and tables as they are then. It opens the model's files
    again, and raises `FailedPreconditionError` if their content has changed.

    `inputs` and `outputs` map each key to a `TensorSpec`, in order. `signature` is the name of the
    SavedModel signature in use, if any. `repairs` says in sentences what loading changed.
    """

    _program: Router

    def __init__(self, program: Router, signature: str | None) -> None:
        self._program, self._own, self.signature = program, program.own, signature
        self.repairs: list[str] = self._own.repairs
        self.tags: list[str] = self._own.source.tags

    @property
    def optimizations(self) -> list[str]:
        """How the graph that calls run on differs from the file's, or why it does not."""
        return self._program.optimized.sentences

    @property
    def stages(self) -> list[Stage]:
        """What a call runs, in order. Each has an `engine`, a count of `ops`, and a `cause`."""
        optimized = self._program.optimized
        return list(optimized.stages) or [
            Stage(TENSORFLOW, self._program.on_file.count_ops(), optimized.cause)
        ]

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
        return self._program.on_file.tensor(name)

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
        return self._own.prepared.place.path

    @property
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""
        return self._own.prepared.place.version

    @cached_property
    def signatures(self) -> Mapping[str, Model]:
        """A SavedModel's signatures by name, each a `Model` with this same session."""
        from tfc.models.signature import Signatures

        is_whole = self._own.arguments.inputs is self._own.arguments.outputs is None
        return Signatures(self._program, self.signature if is_whole else None, Model)

    def __reduce__(self) -> tuple[Any, ...]:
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
        known = origin, arguments._asdict(), self.repairs, place.path, place.version
        return _unpickle, (*known, files.to_plain(), own.state(with_added=not source.origin))


def load_model(given: SourceLike, arguments: LoadArguments) -> Model:
    """Do `tfc.load` in this process."""
    return model_of(*steps.load(given, arguments))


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
        model = load_model(given, arguments)
    except Error as error:  # A changed file is the cause to name.
        kind = MissingFileError if isinstance(error, MissingFileError) else FailedPreconditionError
        refuse_change(files and files.change(), kind)
        raise
    try:
        if files is not None:
            read = model._own.source.fingerprint
            refuse_change(files.difference(read) or read.change())
        if state:
            model._own.set_state(state)
            if arguments.optimize:
                model._program.optimize()
    except BaseException:
        model.close()
        raise
    return model


def router_of(model: Model) -> Router:
    """Return what stands behind `model`, with the file's `own` graph. For tfc's other layers."""
    return model._program


def fingerprint_of(model: Model) -> Fingerprint:
    """Return the files that `model` was read from. For tfc's other layers."""
    return model._own.source.fingerprint


def graph_tensors(model: Model, inputs: Iterable[str]) -> tuple[list[Output], list[Output]]:
    """Return these inputs and all outputs as tensors of `model.graph`. For tfc's other layers."""
    program = model._program.on_file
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
