"""From a prepared or imported model to a session on its optimised graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from tfc.capi import protos
from tfc.checkpoint import finding, state
from tfc.errors import Error
from tfc.graph.graph import Graph
from tfc.graph.importing import import_screened
from tfc.graph.operation import Output
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes, mapped, shapes
from tfc.handles.convert import Array
from tfc.models import fusion
from tfc.models.importing import LARGE_BYTES, Loaded
from tfc.models.runner import merged_shape
from tfc.models.signature import Signature
from tfc.passes.optimize.records import Endpoint, Host, Optimized
from tfc.runtime import gpu
from tfc.runtime.options import SessionOptions, with_config
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.models.optimizing.cache import Entry
    from tfc.passes.optimize.pipeline import Optimizer

_Values: TypeAlias = dict[tuple[bytes, bytes], Array]
_LEAN_BYTES = 2**17
_GAINS_FROM_REWRITING = kinds.CONVOLUTIONS | kinds.BATCH_NORMS | kinds.ENTERS | kinds.Kind("MatMul")


class Engine(NamedTuple):
    """A session on an optimised graph, and what to run on it."""

    session: Session
    tensors: Signature  # By the model's own keys.
    weights: Mapping[Output, Array]
    memory: memoryview | None  # Where the weights lie.
    holds_state: bool  # Whether it has values that a run on the file's graph could outdate.


class Outcome(NamedTuple):
    """An engine, unless the file's own graph is to run, and what to tell the user."""

    engine: Engine | None
    sentences: list[str]


class _Job(NamedTuple):
    inputs: list[Endpoint]
    outputs: list[Endpoint]
    host: Host


def unoptimized(cause: str) -> str:
    return f"Ran the file's own graph, since {cause}."


def optimize_load(loaded: Loaded) -> Outcome:
    """Optimise what a load chose. A large model's own graph is left for when it is needed."""
    source, tensors = loaded.source, loaded.choice.tensors
    running = _running(source.graph_def, tensors)
    if outcome := _refusal(loaded, running):
        return outcome
    source.data = source.data or messages.serialize(source.graph_def, "the graph")
    size = len(source.data) + sum(map(os.path.getsize, finding.files_of(source.checkpoint)))
    is_lean = size < _LEAN_BYTES and all(node.op in kinds.LEAN for node in running)
    if is_lean and not loaded.arguments.cache:
        return Outcome(None, [unoptimized("it is too small and plain to gain")])
    if size < LARGE_BYTES or not _needs_only_files(loaded, running):
        del running
        return optimize_signature(loaded, tensors, size)
    job, reading = _job_from_message(loaded), _variable_reader(loaded, running)
    holds_state = any(node.op in kinds.VARIABLES for node in running)
    del running  # Any node keeps the whole message alive.
    if job is None or reading is None:
        return optimize_signature(loaded, tensors, size)
    entry, data = _entry(loaded, job), source.data
    with loaded.setting_aside() as graph_defs:
        if entry:
            entry.add(data)
            entry.add_files(finding.files_of(source.checkpoint))
        del data

        def start() -> Optimizer:
            from tfc.passes.optimize.pipeline import Optimizer

            return Optimizer(graph_defs.pop(), job.inputs, job.outputs, reading(), lambda body: [])

        return _attempt(loaded, tensors, job, entry, start, graph_defs.clear, size, holds_state)


def optimize_signature(loaded: Loaded, tensors: Signature, size: int = LARGE_BYTES) -> Outcome:
    """Optimise a part of the file's own graph, with the values that its session has now."""
    from tfc.checkpoint import values

    session = loaded.session
    graph_def = session.graph.to_graph_def()
    running = _running(graph_def, tensors)
    if outcome := _refusal(loaded, running):
        return outcome
    held = {
        state.identity(n): n
        for n in reversed(running)
        if n.op in kinds.VARIABLES or n.op in kinds.TABLES
    }
    try:
        read = values.read(session, [values.live_op(session, node) for node in held.values()])
    except Error as error:
        return Outcome(None, [unoptimized(f"its state cannot be read ({error})")])

    def endpoints(names: Iterable[str]) -> list[Endpoint]:
        found = map(session.graph.output, dict.fromkeys(names))
        return [Endpoint(tensor.name, tensor.dtype, tensor.shape) for tensor in found]

    job = _Job(endpoints(tensors.inputs.values()), endpoints(tensors.fetched), _host(loaded))
    if entry := _entry(loaded, job):
        entry.add(messages.serialize(graph_def, "the graph"))
        for parts in read:
            order = np.argsort(parts[0], axis=0) if len(parts) == 2 and parts[0].ndim == 1 else ...
            for part in parts:  # A table lists its keys in any order.
                entry.add(
                    repr(part[order].tolist()).encode()
                    if part.dtype.hasobject
                    else part[order].tobytes()
                )

    def fill(body: Body) -> list[str]:
        from tfc.passes.freeze.tables import fill_tables

        return fill_tables(session, body, [n for n in body.nodes.values() if n.op in kinds.TABLES])

    def start() -> Optimizer:
        from tfc.passes.optimize.pipeline import Optimizer

        variables = {
            key: parts[0] for key, parts in zip(held, read, strict=True) if len(parts) == 1
        }
        return Optimizer(graph_def, job.inputs, job.outputs, variables, fill)

    return _attempt(loaded, tensors, job, entry, start, lambda: None, size, bool(held))


def _running(graph_def: protos.Message, tensors: Signature) -> list[Node]:
    nodes = messages.index(graph_def)
    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    outer = [node for name, node in nodes.items() if name in needed]
    return [*outer, *called_nodes(outer, messages.functions(graph_def))]


def _refusal(loaded: Loaded, running: list[Node]) -> Outcome | None:
    if loaded.choice.options.target:
        return Outcome(None, [unoptimized("it runs on a server, whose kernels are not known")])
    # State that a run changes must stay in the one session that the user can reach.
    for op in dict.fromkeys(node.op for node in running):
        if op in kinds.WRITES_STATE:
            return Outcome(None, [unoptimized(f"its {op} op has state of its own")])
    return None


def _host(loaded: Loaded) -> Host:
    config = loaded.choice.options.config
    device_type = gpu.likely_device_type(loaded.arguments.device or "")
    on_cpu = device_type == "CPU" or config.device_count.get("GPU") == 0
    # XLA cannot compile oneDNN's ops, and folds constants itself.
    compiles = config.graph_options.optimizer_options.global_jit_level > 0
    forced = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("1", "true")
    return Host(on_cpu and not compiles, forced)


def _needs_only_files(loaded: Loaded, running: list[Node]) -> bool:
    """Whether the restore would do nothing for the outputs but set variables from a checkpoint."""
    plan, nodes = loaded.prepared.restore, messages.index(loaded.source.graph_def)
    initializing = messages.ancestors(nodes, [*plan.given, *plan.init_ops, *plan.spare])
    return (
        all(nodes[name].op == "NoOp" for name in initializing)
        and not (plan.assets or (plan.weights and plan.weights.opaque))
        and not any(node.op in kinds.TABLES for node in running)
    )


def _job_from_message(loaded: Loaded) -> _Job | None:
    """Describe the inputs as an import would, which is possible for placeholders."""
    graph_def, tensors = loaded.source.graph_def, loaded.choice.tensors
    nodes, inputs = messages.index(graph_def), []
    for tensor in dict.fromkeys(tensors.inputs.values()):
        node = nodes.get(tensor.removesuffix(":0"))
        if node is None or node.op not in kinds.FEEDABLE:
            return None
        shape = messages.attribute(node, "shape")
        if shape == () and node.op == "Placeholder" and graph_def.versions.producer < 22:
            shape = None  # Old files wrote [] for unknown.
        for recorded in messages.attribute(node, "_output_shapes", [])[:1]:
            shape = merged_shape(shape, recorded)
        inputs.append(Endpoint(tensor, messages.attribute(node, "dtype"), shape))
    specs = loaded.prepared.outputs
    outputs = {
        name: Endpoint(name, specs[key].dtype, None) for key, name in tensors.outputs.items()
    }
    if not all(dtypes.is_known(output.dtype) for output in outputs.values()):
        return None
    return _Job(inputs, list(outputs.values()), _host(loaded))


def _variable_reader(loaded: Loaded, running: list[Node]) -> Callable[[], _Values] | None:
    """Return a function that reads the variables, if the checkpoint plainly holds them all."""
    wanted = {
        state.identity(node): state.parts(node)[0] for node in running if node.op in kinds.VARIABLES
    }
    plan, graph_def = loaded.prepared.restore.weights, loaded.source.graph_def
    if not wanted or plan is None:
        return None if wanted else dict
    from tfc.checkpoint import keys, restoring
    from tfc.checkpoint.reader import CheckpointReader

    nodes, functions = messages.index(graph_def), messages.functions(graph_def)
    saved = keys.saver_entries(nodes, functions, [plan.declared_op] if plan.declared_op else None)
    entries = {key: saved[key, ""][0] for key in wanted if (key, "") in saved}
    try:
        reader = CheckpointReader(plan.prefix)
    except Error:
        return None  # The restore will say what is wrong.
    if len(entries) < len(wanted) or any(
        entry.key not in reader
        or reader.dtype(entry.key) != wanted[key].dtype
        or not (entry.piece or shapes.compatible(reader.shape(entry.key), wanted[key].shape))
        for key, entry in entries.items()
    ):
        return None

    def read() -> _Values:
        with reader:
            return {key: restoring.read(reader, entry) for key, entry in entries.items()}

    return read


def _entry(loaded: Loaded, job: _Job) -> Entry | None:
    if not loaded.arguments.cache:
        return None
    from tfc.models.optimizing.cache import Entry

    entry = Entry(loaded.arguments.cache)
    entry.add(repr(job).encode())
    return entry


def _attempt(
    loaded: Loaded,
    tensors: Signature,
    job: _Job,
    entry: Entry | None,
    start: Callable[[], Optimizer],
    free_message: Callable[[], None],
    size: int,
    holds_state: bool,
) -> Outcome:
    """Take the optimised graph from the cache or make it, and import it."""
    from tfc.models.optimizing import storage

    notes = []
    try:
        if entry and (memory := entry.read()):
            free_message()
            notes.append(f"Mapped the prepared model from {entry.path}.")
        else:
            is_large = size >= LARGE_BYTES
            optimized = start().finish(job.host, feed_weights=job.host.on_cpu and is_large)
            if loaded.is_imported and not (optimized.sentences or optimized.weights or entry):
                return Outcome(None, [unoptimized("no rule applies to it")])
            memory = entry.write(optimized) if entry else None
            if memory is None and optimized.weights:
                memory = mapped.spooled(partial(storage.write, optimized))
        if memory is not None:
            optimized = storage.read(memory)
        engine = _engine(loaded, tensors, optimized, memory, holds_state)
    except Warning:  # The user has made warnings errors.
        raise
    except Exception as error:  # The file's graph may well run, and will say why if it cannot.
        return Outcome(None, [unoptimized(f"it could not be optimised ({error!r})")])
    finally:
        free_message()
        if size >= LARGE_BYTES:
            mapped.trim_heap()
    return Outcome(engine, [*optimized.sentences, *notes])


def _is_finished(graph_def: protos.Message) -> bool:
    """Whether oneDNN has every layer, so that TensorFlow's optimiser would only delay the start."""
    ops = {node.op for node in graph_def.node}
    is_left = any(op in _GAINS_FROM_REWRITING for op in ops)
    return any(op.startswith("_Mkl") for op in ops) and not (is_left or graph_def.library.function)


def _without_rewriting(options: SessionOptions) -> SessionOptions:
    config = options.config
    if config.graph_options.HasField("rewrite_options"):  # The user has chosen.
        return options
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return with_config(options, config)


def _engine(
    loaded: Loaded,
    tensors: Signature,
    optimized: Optimized,
    memory: memoryview | None,
    holds_state: bool,
) -> Engine:
    graph = Graph()
    import_screened(graph, optimized.graph_def)
    options = loaded.arguments.options
    if fusion.Convolutions(optimized.graph_def).cannot_be_fused(graph):
        options = fusion.without_fusion(options)
    elif _is_finished(optimized.graph_def):
        options = _without_rewriting(options)
    session = Session(graph, options)
    weights = {graph.output(name): array for name, array in optimized.weights.items()}
    if optimized.initializers:
        session.run([graph.operation(name) for name in optimized.initializers], weights)
    renamed = {**optimized.inputs, **optimized.outputs}
    stated = {renamed[name]: shape for name, shape in tensors.shapes.items() if name in renamed}
    own = Signature(
        {key: optimized.inputs[name] for key, name in tensors.inputs.items()},
        {key: optimized.outputs[name] for key, name in tensors.outputs.items()},
        {n: merged_shape(optimized.shapes.get(n), stated.get(n)) for n in renamed.values()},
    )
    return Engine(session, own, weights, memory, holds_state)
