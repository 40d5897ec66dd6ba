"""From a FunctionDef back to a graph, and copying ops from one graph to another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfc.capi import protos
from tfc.errors import UnimplementedError
from tfc.graph import building, effects, internals
from tfc.graph.description import OperationDescription
from tfc.graph.importing import ImportGraphDefOptions
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import as_name
from tfc.graphdef import attributes
from tfc.graphdef.editor import ARGUMENT, Functions
from tfc.graphdef.messages import data_inputs, parameter_shapes
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes, shapes
from tfc.handles.shapes import Shape

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


class FunctionGraph(NamedTuple):
    """A function as a graph of its own."""

    name: str
    graph: Graph
    parameters: list[Output]
    results: list[Output]
    must_run: list[Operation]


def import_function(
    around: Graph, name: str, arguments: Sequence[Output | None], known: Sequence[Shape]
) -> FunctionGraph:
    """Return a function of `around` as a graph, with what its caller knows of the parameters."""
    functions = internals.function_defs(around)
    function = functions[name]
    if function.signature.attr:
        raise UnimplementedError(f"function {name!r} is a template: it has attributes of its own")
    graph, parameters = type(around)(), []
    stated = parameter_shapes(function)
    for i, argument in enumerate(function.signature.input_arg):
        dtype = dtypes.from_code(argument.type)
        shape = () if dtype is dtypes.resource else known[i]
        parameters.append(
            building.add_parameter(graph, f"parameter.{i}", dtype, shape, arguments[i])
        )
        # TensorFlow states the shape of a variable for its handle.
        if not dtype.is_opaque and shapes.compatible(shape, stated[i]):
            parameters[-1].set_shape(stated[i])
    body = Functions(functions.values()).body(name)
    graph_def = protos.GraphDef(node=[node for node in body.nodes.values() if node.op != ARGUMENT])
    graph_def.versions.producer = building.root(around).producer
    for node in graph_def.node:
        node.attr.pop("_class", None)
    called = {node.op for node in graph_def.node} & functions.keys()
    graph_def.library.function.extend(functions[callee] for callee in called)
    mapped = dict(zip(body.arguments, parameters, strict=True))
    waits = {f"^{argument}": parameter for argument, parameter in mapped.items()}
    graph.import_graph_def(graph_def, ImportGraphDefOptions(input_map=mapped | waits))
    results = [mapped[edge] if edge in mapped else graph.output(edge) for edge in body.results]
    must_run = [graph.operation(node) for node in body.effects]
    graph._outer, graph._scopes = around, around._scopes
    return FunctionGraph(name, graph, parameters, results, must_run)


def written_parameters(name: str, functions: Functions) -> set[int]:
    """Return the positions of the resources that a function may change."""
    body, written = functions.body(name), list[str]()
    for node in body.nodes.values():
        inputs = data_inputs(node)
        if effects.of_type(node.op) is effects.Effect.WRITES:
            written += inputs
            continue
        for callee in {node.op, *attributes.function_names(node)} & functions.defs.keys() - {name}:
            # A branch's parameters come after the op's own input, the predicate.
            skipped = len(inputs) - len(functions.defs[callee].signature.input_arg)
            written += [inputs[skipped + i] for i in written_parameters(callee, functions)]

    def aliased(edge: str) -> list[str]:
        node = body.source(edge)
        return data_inputs(node) if node is not None and node.op == "Identity" else []

    origins = set(map(node_name, closure(written, aliased)))
    return {i for i, argument in enumerate(body.arguments) if argument in origins}


def copy_op(
    graph: Graph, op: Operation, inputs: Sequence[Output], waits: Sequence[Operation] = ()
) -> Operation:
    """Add an op like `op`, with other inputs, to what `graph` is building."""
    node = op.node_def
    description = OperationDescription(
        graph, node.op, building.unique_name(graph, as_name(node.name))
    )
    start = 0
    for argument in description._record.inputs:
        if key := argument.number_attr or argument.type_list_attr:
            count = node.attr[key].i or len(node.attr[key].list.type)
            description.add_input_list(inputs[start : start + count])
        else:
            count = 1
            description.add_input(inputs[start])
        start += count
    for key in node.attr.keys() - {"_class"}:
        if key.startswith("_") or key in description._record.attributes:
            description.set_attr(key, node.attr[key])
    copy = description.set_device(node.device).add_control_input(waits).finish()
    for original, output in zip(op, copy, strict=True):
        copy_static_info(output, original)
    return copy


def copy_static_info(output: Output, original: Output) -> Output:
    """Give `output` what is known of `original`, which has the same value, and return it."""
    if (shape := original.shape) != output.shape:
        output.set_shape(shape)
    output._share_contents(original)
    return output
