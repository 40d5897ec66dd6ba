"""Simplifying and lowering a part of a model's graph, to plain values that a cache can hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from tfc.capi import protos
from tfc.errors import Error, UnimplementedError
from tfc.graph.graph import Graph
from tfc.graphdef import kinds, messages
from tfc.graphdef.devices import parse_device
from tfc.graphdef.messages import Node, Nodes
from tfc.graphdef.names import edge_to, node_name, split_name, tensor_name
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import Shape, merged_shape
from tfc.inputs.specs import Keys, TensorSpec
from tfc.lite import library
from tfc.loading.arguments import LoadArguments
from tfc.loading.own_graph import OwnGraph
from tfc.programs.session import Signature
from tfc.programs.stages import KERNEL, LITERT, TENSORFLOW, Stage
from tfc.runtime import gpu

if TYPE_CHECKING:
    from tfc.passes.optimize.network import Network
    from tfc.passes.optimize.pipeline import Optimizer

_MOST_SMALL_OPS = 2**13
_TELLING = (kinds.CHANGES_STATE - kinds.RANDOM) | kinds.LOOPS | kinds.MAY_BLOCK


Flags = tuple[tuple[str, bool], ...]  # Inputs that are one bool, each with its value.


class Step(NamedTuple):
    """A stage, with the tensors that it reads and gives."""

    stage: Stage
    inputs: list[str]
    outputs: list[str]
    targets: list[str]
    code: Any = None  # LiteRT's flatbuffer, our kernels' calls, or libtensorflow's placeholders.


class Ends(NamedTuple):
    """What a part of a model takes and gives, by key."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    required: Keys
    needs: Keys  # Those of them that the outputs read.
    fed: Keys  # The inputs that were compiled as such. The others keep their defaults,
    flags: Flags = ()  # or have to be given these values.


class Compiled(NamedTuple):
    """All that it takes to start a Program, as plain values."""

    ends: Ends
    arguments: list[str]  # The tensor of each input that is fed,
    results: list[str]  # and of each output.
    steps: list[Step]
    graph_def: protos.Message  # For the stages that libtensorflow runs, if there are any.
    weights: dict[str, Array]  # Its placeholders that are fed in each run.
    initializers: list[str]
    holds_state: bool  # Whether a write to the file's own graph outdates it.
    changes_state: bool
    may_wait: bool
    sentences: list[str]


def is_on_cpu(arguments: LoadArguments) -> bool:
    """Whether libtensorflow would run the model on its own kernels for the CPU."""
    config = arguments.options.config
    if config.graph_options.optimizer_options.global_jit_level > 0:  # XLA has kernels of its own.
        return False
    hides_gpus = config.device_count.get("GPU") == 0
    return hides_gpus or gpu.likely_device_type(arguments.device or "") == "CPU"


def compile_part(
    own: OwnGraph,
    graph_defs: list[protos.Message],
    tensors: Signature,
    fed: Keys | None = None,
    flags: Flags = (),
) -> Compiled | str:
    """Optimise and lower what the outputs need, or say why the file's own graph has to run.

    The message is taken out of `graph_defs`, and freed early. `fed` are the inputs that calls will
    give besides `flags`, by default those of the usual call.
    """
    arguments, can_lower = own.arguments, bool(library.installation())
    try:
        found = simplified(own, graph_defs, tensors, fed, flags)
        if isinstance(found, str):
            compiled: Compiled | str = found
        else:
            compiled = _lowered(own, *found, lowers=can_lower and is_on_cpu(arguments))
    except Error as error:  # libtensorflow refuses a part, or its state cannot be taken.
        compiled = f"it could not be optimised ({error})"
    except Exception:
        own.import_and_restore()  # If the file is to blame and not tfc, this says how.
        raise
    steps = [] if isinstance(compiled, str) else compiled.steps
    if arguments.quantize and not any(step.stage.engine == LITERT for step in steps):
        cause = compiled if isinstance(compiled, str) else _first_cause(steps)
        raise UnimplementedError(
            f"quantize= is for what LiteRT runs, which is no part of {own.source.label}, since "
            f"{cause}. Load it without."
        )
    return compiled


def _first_cause(steps: list[Step]) -> str:
    return next((x.stage.cause for x in steps if x.stage.cause), "tfc's own kernels run all of it")


def simplified(
    own: OwnGraph,
    graph_defs: list[protos.Message],
    tensors: Signature,
    fed: Keys | None,
    flags: Flags = (),
) -> tuple[Optimizer, Ends, bool] | str:
    """Return the simplified network, its ends, and whether it holds state; or why there is none."""
    from tfc.passes.optimize.pipeline import Endpoint, Optimizer

    graph_def = graph_defs.pop()
    nodes = messages.index(graph_def)
    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    ends = _ends(own, graph_def, nodes, needed, tensors, fed)._replace(flags=flags)
    given = {tensors.inputs[key] for key in (*ends.fed, *dict(flags))}
    if given != tensors.fed:
        needed = messages.ancestors(nodes, tensors.fetched, given)
    running = [node for name, node in nodes.items() if name in needed]
    if unfed := [
        x.name for x in running if x.op in kinds.PLACEHOLDERS and f"{x.name}:0" not in given
    ]:
        return f"nothing feeds {unfed[0]!r}"
    running += list(called_nodes(running, messages.functions(graph_def)))
    ops = dict.fromkeys(node.op for node in running)
    if "AssignVariableOp" in ops:
        ops = _without_idle_writes(own, graph_def, tensors, given) or ops
    if cause := _refusal(own, ops):
        return cause
    # What the program tells of its state and loops has to hold for every value of a flag.
    if fed is None and not any(op in _TELLING for op in ops):
        ends = _for_inference(ends, graph_def, tensors)
    holds_state = bool(own.source.weights) or any(
        op in kinds.VARIABLES | kinds.TABLES for op in ops
    )
    inputs = [Endpoint(tensors.inputs[key], *ends.inputs[key][1:]) for key in ends.fed]
    outputs = [Endpoint(name, *ends.outputs[key][1:]) for key, name in tensors.outputs.items()]
    fixed = {tensors.inputs[key]: value for key, value in ends.flags}
    read = own.variable_reader(graph_def, running)
    optimizer = Optimizer(
        graph_def, inputs, outputs, read, lambda: own.session, own.take_contents(), fixed
    )
    del graph_def, nodes, running, read  # Any node keeps the whole message alive.
    optimizer.simplify(on_cpu=is_on_cpu(own.arguments))
    return optimizer, ends, holds_state


def may_be_flag(spec: TensorSpec) -> bool:
    return spec.dtype is dtypes.bool_ and not spec.shape


def _for_inference(ends: Ends, graph_def: protos.Message, tensors: Signature) -> Ends:
    """Expect the value for inference of each training flag, so that its branches can go."""
    every = list(tensors.inputs.values())
    keys = {
        node_name(tensor): key
        for key in ends.fed
        if may_be_flag(ends.inputs[key])
        and (tensor := tensors.inputs[key]).endswith(":0")
        and every.count(tensor) == 1
    }
    if not keys:
        return ends
    from tfc.graph.inference import TrialImport
    from tfc.graphdef.editor import Body
    from tfc.loading.training_flags import inference_values

    flags = {
        keys[name]: x for name, x in inference_values(graph_def, keys, tensors.fetched).items()
    }
    if not flags:
        return ends
    # The shapes have to hold for the other value too.
    inference = TrialImport(Graph, graph_def.versions.producer, Body(graph_def.node), {}, ())
    shapes = (inference.shape(edge_to(*split_name(name))) for name in tensors.outputs.values())
    fed = tuple(key for key in ends.fed if key not in flags)
    return _with_shapes(ends, shapes)._replace(fed=fed, flags=tuple(flags.items()))


def _with_shapes(ends: Ends, shapes: Iterable[Shape]) -> Ends:
    """Add what is known of each output's shape."""
    pairs = zip(ends.outputs.items(), shapes, strict=True)
    outputs = {key: x._replace(shape=merged_shape(shape, x.shape)) for (key, x), shape in pairs}
    return ends._replace(outputs=outputs)


def _without_idle_writes(
    own: OwnGraph, graph_def: protos.Message, tensors: Signature, given: set[str]
) -> dict[str, None] | None:
    """Return the ops that run once idle seeds stand still, as freezing makes them; if any are."""
    from tfc.graphdef.editor.outline import outline
    from tfc.passes.freeze.seeds import drop_updates, idle_seeds

    if not (seeds := idle_seeds(graph_def, [*tensors.fetched, *own.shared_outputs()])):
        return None
    body, inliner = outline(graph_def, tensors.fetched, given)
    drop_updates(body, seeds)
    nodes = list(body.nodes.values())
    return dict.fromkeys(node.op for node in (*nodes, *inliner.functions.called(nodes)))


def _refusal(own: OwnGraph, ops: Iterable[str]) -> str | None:
    if own.arguments.options.target:
        return "it runs on a server, whose kernels are not known"
    # State that a run changes must stay in the one session that the user can reach.
    return next(
        (f"its {op} op has state of its own" for op in ops if op in kinds.WRITES_STATE), None
    )


def _ends(
    own: OwnGraph,
    graph_def: protos.Message,
    nodes: Nodes,
    needed: set[str],
    tensors: Signature,
    fed: Keys | None,
) -> Ends:
    def spec(key: str, tensor: str, is_input: bool) -> TensorSpec:
        node, dtype = nodes[node_name(tensor)], messages.tensor_type(nodes, tensor)
        is_stated = node.op in kinds.FEEDABLE or not is_input
        if own.is_imported or not is_stated or dtype is None or not dtypes.is_known(dtype):
            found = own.session.graph.output(tensor)
            dtype, shape = found.dtype, found.shape
        else:
            shape = messages.stated_shape(node, tensor, graph_def.versions.producer)
        return TensorSpec(key, dtype, merged_shape(shape, tensors.shapes.get(tensor)))

    def has_default(tensor: str) -> bool:
        if (node := nodes[node_name(tensor)]).op != "PlaceholderWithDefault":
            return False
        behind = messages.ancestors(nodes, node.input, tensors.fed - {tensor})
        return not any(name not in nodes or nodes[name].op in kinds.PLACEHOLDERS for name in behind)

    inputs = {key: spec(key, tensor, True) for key, tensor in tensors.inputs.items()}
    outputs = {key: spec(key, tensor, False) for key, tensor in tensors.outputs.items()}
    required = tuple(key for key, tensor in tensors.inputs.items() if not has_default(tensor))
    edges = {edge for name in needed if name in nodes for edge in nodes[name].input[:]}
    read = {*map(tensor_name, edges), *tensors.fetched}
    first_keys = {tensor: key for key, tensor in reversed(tensors.inputs.items())}
    if fed is None:  # A flag that keeps its default takes its branches along.
        is_named = own.arguments.inputs is not None or not required
        usual = (key for key in inputs if is_named or key in required or inputs[key].shape != ())
        fed = tuple(key for key in usual if first_keys[tensors.inputs[key]] == key)
    needs = tuple(
        key
        for key, tensor in tensors.inputs.items()
        if key in required and tensor in read and list(tensors.inputs.values()).count(tensor) == 1
    )
    return Ends(inputs, outputs, required, needs, fed)


def _lowered(
    own: OwnGraph, optimizer: Optimizer, ends: Ends, holds_state: bool, *, lowers: bool
) -> Compiled:
    network, shell = optimizer.network, optimizer.shell
    arguments, results = list(network.arguments), list(network.results)
    nodes = [
        *network.nodes.values(),
        *called_nodes(network.nodes.values(), messages.functions(shell)),
    ]
    ops = {node.op for node in network.needed(results).values()} if network.effects else set()
    ops = ops | {x.op for x in nodes[len(network.nodes) :]} if ops else {x.op for x in nodes}
    if not ends.flags:
        ends = _with_shapes(ends, map(network.static_shape, results))
    if cause := _why_not_litert(nodes, lowers) or _why_not_worth_it(network):
        count = len(network.nodes) - len(network.arrays) - len(arguments) - len(results)
        steps = [Step(Stage(TENSORFLOW, count, cause), arguments, results, [])]
    else:
        from tfc.passes.lower.stages import lower

        steps = []
        for x in lower(network, shell, quantize=own.arguments.quantize):
            why = x.cause and f"{x.cause.node!r} ({x.cause.op}) is not for LiteRT: {x.cause.reason}"
            count = sum(node.name not in results for node in x.nodes)
            steps.append(
                Step(
                    Stage(x.engine, count, why),
                    x.inputs,
                    x.outputs,
                    x.targets,
                    x.calls or x.flatbuffer or x.fed,
                )
            )
        if not ends.flags:  # Lowering has asked libtensorflow where our own rules did not know.
            ends = _with_shapes(ends, map(network.static_shape, results))
    graph_def, weights = None, dict[str, Array]()
    if any(step.stage.engine == TENSORFLOW for step in steps):
        graph_def, weights = optimizer.as_stock_graph(feed_weights=is_on_cpu(own.arguments))
    return Compiled(
        ends=ends,
        arguments=arguments,
        results=results,
        steps=steps,
        graph_def=graph_def,
        weights=weights,
        initializers=list(network.effects),
        holds_state=holds_state,
        changes_state=any(op in kinds.CHANGES_STATE for op in ops),
        may_wait=graph_def is not None
        and any(op in kinds.LOOPS or op in kinds.MAY_BLOCK for op in ops),
        sentences=[
            *(
                f"Expected {key!r} to be {x}; another value is compiled at its first call."
                for key, x in ends.flags
            ),
            *optimizer.changes.sentences(),
            *_lowering_sentences(steps),
        ],
    )


def _why_not_litert(nodes: Iterable[Node], lowers: bool) -> str | None:
    if not library.installation():
        return "LiteRT is not installed"
    if not lowers:
        return "it is to run on a GPU or with XLA"
    for name in {node.device for node in nodes} - {""}:
        if (device := parse_device(name)).type not in (None, "CPU") or device.number:
            return f"it has ops on {name}"
    return None


def _why_not_worth_it(network: Network) -> str | None:
    """Lowering takes some 0.3 ms an op, which only weights make up for in a graph so long."""
    count = len(network.nodes) - len(network.arrays)
    if count < _MOST_SMALL_OPS or sum(x.nbytes for x in network.arrays.values()) > count * 256:
        return None
    return f"lowering {count:,} small ops would take longer than all the rest of the load"


def _lowering_sentences(steps: list[Step]) -> list[str]:
    total, sentences = sum(step.stage.ops for step in steps), []
    for engine, name in ((LITERT, "LiteRT"), (KERNEL, "tfc's own kernels")):
        if counts := [step.stage.ops for step in steps if step.stage.engine == engine]:
            sentences.append(f"Gave {sum(counts)} of {total} ops to {name}.")
    return sentences
