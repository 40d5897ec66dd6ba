"""`freeze`: one self-contained GraphDef from a session, a model or a model file."""

from __future__ import annotations

from collections.abc import Mapping, ValuesView
from functools import partial
from typing import Any

from tfc.capi import protos
from tfc.checkpoint.values import HELPER_SCOPE
from tfc.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    ModelWarning,
    ResourceExhaustedError,
    listing,
    warn,
)
from tfc.formats.source import SourceLike
from tfc.graph import internals
from tfc.graph.operation import Output
from tfc.graphdef import kinds, messages, stated_gradients
from tfc.graphdef.editor import Editor
from tfc.graphdef.names import tensor_name
from tfc.handles.pointer import check_open
from tfc.loading import guessing
from tfc.loading.arguments import LoadArguments
from tfc.loading.signatures import choose_signature, read_signatures
from tfc.models.model import Model, load_model, router_of
from tfc.passes.freeze import driver
from tfc.runtime.session import Session
from tfc.saving.freeze_names import EndpointNames
from tfc.saving.tensor_keys import Tensors, by_key


def freeze(
    source: Session | Model | SourceLike,
    outputs: Tensors | None = None,
    clear_devices: bool = True,
    *,
    inputs: Tensors | None = None,
    **load_options: Any,
) -> bytes:
    """Return a serialized GraphDef that computes `outputs` with the variables as constants.

    `source` is a session, a model, or what `tfc.load` opens with `load_options`. `outputs` and
    `inputs` are tensors, names, or a model's keys or layers; a mapping also renames them. By
    default they are the model's own. An input that is not a placeholder becomes one, and what fed
    it is dropped. If an output has an input's key, a `ModelWarning` names its new one.

    Raises `FailedPreconditionError` or `UnimplementedError` with the node that cannot be frozen,
    such as a write to a variable, and `ResourceExhaustedError` past protobuf's 2 GiB.
    """
    if not isinstance(source, Session | Model):
        # A signature's keys are looked up in the loaded model; anything else guides the loading.
        with _open(source, inputs, outputs, load_options) as model:
            return freeze(model, outputs, clear_devices, inputs=inputs)
    if load_options:
        raise TypeError(
            f"{listing(load_options)} can only be given with a file, not a loaded model"
        )
    session = source.session if isinstance(source, Model) else source
    check_open(session)
    # A layer inside a function adds to the graph.
    layers = _layers(source, inputs, outputs) if isinstance(source, Model) else {}
    graph_def = session.graph.to_graph_def()
    own_inputs, own_outputs = _own_endpoints(source, graph_def, guess=outputs is None)
    known = {**layers, **own_inputs, **own_outputs}
    wanted = own_outputs if outputs is None else by_key(session, outputs, "outputs", known)
    if not wanted:
        raise InvalidArgumentError("there is nothing to freeze: name the results with outputs=")
    fed = own_inputs if inputs is None else by_key(session, inputs, "inputs", layers | own_inputs)
    if layers and isinstance(source, Model):
        moved = iter(router_of(source).on_file.together([*fed.values(), *wanted.values()]))
        fed, wanted = ({key: next(moved) for key in side} for side in (fed, wanted))
    if inputs is None and outputs is not None:
        fed = _needed(graph_def, fed, wanted)
    frozen = _frozen(session, graph_def, fed, wanted)
    messages.settle_devices(frozen, clear=clear_devices)
    return messages.serialize(frozen, "the frozen graph")


def _open(
    source: SourceLike, inputs: Tensors | None, outputs: Tensors | None, options: dict[str, Any]
) -> Model:
    def names(given: Any) -> Any:
        return list(given.values()) if isinstance(given, Mapping) else given

    ends = {"inputs": names(inputs), "outputs": names(outputs)}
    # No call will run, so there is nothing to optimise or to cache.
    arguments = LoadArguments.checked(**ends, **options)
    if arguments.quantize:
        raise InvalidArgumentError(
            "a frozen graph keeps its weights as they are; leave quantize= out"
        )
    return load_model(source, arguments._replace(optimize=False, cache=None))


def _layers(model: Model, *given: Any) -> dict[str, Output]:
    """Return the tensors for those of the names that the graph itself does not know."""
    items = []
    for side in given:
        several = side.values() if isinstance(side, Mapping) else side
        items += list(several) if isinstance(several, list | tuple | ValuesView) else [side]
    names = (item for item in items if isinstance(item, str))
    return {name: model.tensor(name) for name in names if name not in model.graph}


def _own_endpoints(
    source: Session | Model, graph_def: protos.Message, *, guess: bool
) -> tuple[dict[str, Output], dict[str, Output]]:
    """Return the inputs and outputs that hold when the caller names none."""
    if isinstance(source, Model):
        program = router_of(source).on_file
        return dict(program.fed), dict(program.fetched)
    signatures = read_signatures(source.meta_graph)
    chosen = choose_signature(signatures, None, "the session's model", required=False)
    if chosen is not None and all(t in source.graph for t in signatures[chosen].fetched):
        inputs, outputs = signatures[chosen][:2]
        return by_key(source, inputs, "inputs"), by_key(source, outputs, "outputs")
    if not guess:
        return {}, {}
    aside = {internals.fetched_read(variable).operation.name for variable in source.graph.variables}
    nodes = {
        name: node
        for name, node in messages.index(graph_def).items()
        if not name.startswith(HELPER_SCOPE) and name not in aside
    }
    return {}, by_key(source, guessing.likely_outputs(nodes, None), "outputs")


def _needed(
    graph_def: protos.Message, inputs: dict[str, Output], outputs: dict[str, Output]
) -> dict[str, Output]:
    """Return those of a model's inputs that the chosen outputs depend on."""
    nodes, roots = messages.index(graph_def), [tensor.name for tensor in outputs.values()]
    reached = messages.ancestors(nodes, roots, {tensor.name for tensor in inputs.values()})
    read = {*roots, *(tensor_name(e) for name in reached for e in nodes[name].input)}
    return {key: tensor for key, tensor in inputs.items() if tensor.name in read}


def _frozen(
    session: Session,
    graph_def: protos.Message,
    inputs: dict[str, Output],
    outputs: dict[str, Output],
) -> protos.Message:
    editor = Editor(graph_def)
    stated_gradients.mark_functions(editor)
    names = EndpointNames(editor.main, inputs, outputs)
    if dropped := driver.freeze(editor, partial(_values, session), lambda: session):
        warn(
            f"a frozen graph does not update moving averages: {listing(dropped, 3)}",
            ModelWarning,
        )
    names.name()
    for key, name in names.clashes.items():
        warn(
            f"a graph cannot have two tensors called {key!r}, so the later one, such as an output "
            f"with an input's key, is {name!r} in the frozen graph",
            ModelWarning,
        )
    frozen = protos.GraphDef()
    editor.extract(frozen)
    return frozen


def _refuse_outside_data(nodes: list[protos.Message]) -> None:
    self_started = any(node.op == "MakeIterator" for node in nodes)
    for node in nodes:
        if node.op in kinds.RUNS_PYTHON:
            cause = "it calls Python code, which a graph does not hold"
        elif node.op in kinds.PIPELINES and not self_started:
            cause = "it is an input pipeline, which nothing in a frozen graph would start"
        else:
            continue
        raise FailedPreconditionError(
            f"cannot freeze {node.name!r} ({node.op}): {cause}. "
            "Name the tensors that come out of it as inputs=."
        )


def _values(session: Session, nodes: list[protos.Message]) -> driver.Values:
    _refuse_outside_data(nodes)
    values = driver.values_in(session, nodes)
    if (size := sum(array.nbytes for array in values.values())) > protos.MAX_BYTES:
        raise ResourceExhaustedError(
            f"the variables hold {size / 2**30:.1f} GiB, and a GraphDef at most 2 GiB. "
            "Use tfc.export_saved_model, which keeps them apart."
        )
    return values
