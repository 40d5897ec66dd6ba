"""TF_Function: a graph with parameters, which any graph can call."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from tfc.capi import protos
from tfc.errors import CallError, InvalidArgumentError, listing
from tfc.graph import building, constants, effects, internals, nest, origins
from tfc.graph.flow import bodies, calls, function_graph, tapes
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import as_name
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import attributes, kinds
from tfc.graphdef.messages import parameter_shapes
from tfc.graphdef.stated_gradients import GRADIENT
from tfc.graphdef.walk import closure
from tfc.handles import dtypes, shapes
from tfc.handles.dtypes import DType
from tfc.handles.pointer import Pointer, check_open
from tfc.handles.shapes import Shape, shape_text


class Function(Pointer):
    """A piece of graph with inputs and outputs. Calling it on tensors adds one op to their graph.

    `name` is the name that it has in graphs: the given one, and a digest of its contents.
    It also serves as the value of an op's function attribute.
    """

    _captured: list[Output]  # Outer tensors, which each call passes after its arguments.
    _home: weakref.ref[Graph] | None  # Where it was built, for a call that names no graph.
    _origins: origins.FunctionOrigins
    _form: Any  # The results as the builder nested them, with each one's `_role` as the leaves.

    def __init__(
        self,
        builder: Callable[..., Any],
        inputs: Sequence[Any] = (),
        name: str | None = None,
        *,
        gradient: Function | Callable[..., Any] | None = None,
        xla: bool = False,
        graph: Graph | None = None,
    ) -> None:
        """Call `builder` with an `Output` for each of `inputs`, and keep the ops it adds.

        An input is a dtype, a (dtype, shape) pair, or an `Output` or array to take both from.
        The builder may use the tensors and variables of `graph`, by default that of an `Output`
        among `inputs`; if it does, the function can be called in that graph only. With neither,
        the builder is started again in the first graph that it turns to.
        `gradient(*inputs, *output_gradients)` gives one gradient per input, in place of the derived
        ones. With `xla`, calls are compiled by XLA.
        """
        if not callable(builder):
            raise TypeError("expected a Python function; Function.from_function_def takes bytes")
        if not isinstance(inputs, list | tuple):
            inputs = [inputs]
        build = partial(_built, builder, inputs, xla)
        graph = graph or next((x.graph for x in inputs if isinstance(x, Symbolic)), None)
        scratch = None
        if graph is None:
            body, results, form = building.in_its_graph(build, scratch := Graph())
        else:
            body, results, form = build(graph)
        graph, parameters = building.root(body.graph), body.parameters
        home = None if graph is scratch else weakref.ref(graph)
        captured = bodies.captured_by([body])
        label = getattr(builder, "__name__", "function") if name is None else name
        definition = body.to_function(label, results, captured)
        library = dict(internals.function_defs(graph))
        if gradient is not None:
            backward = _gradient_function(gradient, parameters, results, captured, label)
            definition.attr[GRADIENT].s = backward.name.encode()
            library.update(backward._library)
        if xla:
            calls.mark_compiled(definition, label)
        else:
            bodies.name_by_digest(definition, label)
        self._adopt(definition, library.values())
        self._form, self._captured, self._home = form, captured, home
        self._origins = origins.of_function(body.graph, self.name)

    @classmethod
    def from_graph(
        cls,
        inputs: Any,
        outputs: Any,
        name: str = "subgraph",
        *,
        gradient: Function | Callable[..., Any] | None = None,
        xla: bool = False,
    ) -> Function:
        """Return a copy of the ops between some tensors of a graph as a function.

        Variables are shared, not copied. Raises `InvalidArgumentError` if `outputs` need a
        placeholder that `inputs` do not cut off.
        """
        xs, ys = nest.flatten(inputs), nest.flatten(outputs)
        if not ys or not all(isinstance(item, Output) for item in xs + ys):
            raise TypeError(f"inputs and outputs must be Outputs, got {listing(xs + ys)}")
        if len(set(xs)) != len(xs):
            raise InvalidArgumentError(f"an input is given twice: {listing(x.name for x in xs)}")
        graph = ys[0].graph
        building.own_operations(graph, xs + ys)

        def copy(*parameters: Output) -> Any:
            given = dict(zip(xs, parameters, strict=True))
            return nest.pack_like(outputs, calls.copy_between(graph, given, ys))

        return cls(copy, xs, name, gradient=gradient, xla=xla, graph=graph)

    @classmethod
    def from_function_def(
        cls, data: protos.ProtoLike, library: protos.ProtoLike | None = None
    ) -> Function:
        """Return the function of a FunctionDef. `library`, a FunctionDefLibrary, has its callees.

        Raises `InvalidArgumentError` if the definition is not valid or a callee is missing.
        """
        from tfc.graph import gate

        given, others = protos.parse(protos.FunctionDef, data), []
        if library is not None:
            listed = protos.parse(protos.FunctionDefLibrary, library).function
            others = [other for other in listed if other.signature.name != given.signature.name]
        definition, *others = gate.guarded_functions([given, *others], Graph)
        function = cls.__new__(cls)
        function._adopt(definition, others)
        # TensorFlow itself would look at the nodes only when they run.
        found = [result.dtype for result in function._as_graph().results]
        if found != function.output_dtypes:
            raise InvalidArgumentError(
                f"function {function.name!r} gives {listing(found)}, but its signature says "
                f"{listing(function.output_dtypes)}"
            )
        return function

    @classmethod
    def from_bytes(cls, data: protos.ProtoLike) -> Function:
        """Return the function that `to_bytes` wrote."""
        library = protos.parse(protos.FunctionDefLibrary, data)
        if not library.function:
            raise InvalidArgumentError("the bytes hold no function; Function.to_bytes writes them")
        return cls.from_function_def(library.function[-1], library)

    def _adopt(self, definition: protos.Message, others: Iterable[protos.Message]) -> None:
        self.name: str = definition.signature.name
        if not self.name:
            raise InvalidArgumentError("the FunctionDef has no name, so it is empty or damaged")
        self._definition = definition
        self._library = _needed(definition, {other.signature.name: other for other in others})
        self._captured, self._home, self._origins = [], None, {}
        count = len(definition.signature.output_arg)
        self._form = Output if count == 1 else (Output,) * count or None
        Pointer.__init__(self, internals.function_handle(definition))

    @property
    def inputs(self) -> list[tuple[DType, Shape]]:
        """The dtype and static shape of each argument of a call."""
        arguments = self._definition.signature.input_arg
        stated = parameter_shapes(self._definition)
        count = len(arguments) - len(self._captured)
        return [(dtypes.from_code(arguments[i].type), stated[i]) for i in range(count)]

    @property
    def output_dtypes(self) -> list[DType]:
        """The dtype of each result."""
        return [dtypes.from_code(result.type) for result in self._definition.signature.output_arg]

    def to_function_def(self) -> protos.Message:
        """Return the FunctionDef. Tensors that the builder captured are its last inputs."""
        check_open(self)
        return protos.parse(protos.FunctionDef, self._definition)

    def to_bytes(self) -> bytes:
        """Return a serialized FunctionDefLibrary: all that this function needs, then itself."""
        check_open(self)
        library = protos.FunctionDefLibrary(function=self._library.values())
        return bytes(library.SerializeToString(deterministic=True))

    def __call__(self, *arguments: Any, graph: Graph | None = None, name: str | None = None) -> Any:
        """Add a call and return its outputs, nested as the builder returned them.

        If no argument is a tensor, the call goes to `graph`, by default the one in which the
        function was built. Without outputs, the op is returned.
        """
        symbols = constants.symbols_in([*arguments, *self._captured])
        graph = graph or next((symbol.graph for symbol in symbols), None)
        if graph is None and self._home is not None:
            graph = self._home()
        if graph is None:
            raise CallError(f"no argument of {self.name} is an Output, so give the graph as graph=")
        inputs = self._converted(graph, arguments) + self._captured
        self._add_to(graph)
        name = building.unique_name(graph, as_name(self.name.strip("_")) if name is None else name)
        if building.for_xla(graph) and GRADIENT not in self._definition.attr:
            body = function_graph.import_function(
                graph, self.name, inputs, [x.shape for x in inputs]
            )
            outputs = calls.inline(graph, body, inputs, range(len(body.results)))
            op = graph.no_op()
        else:
            op, outputs = self._call(graph, inputs, name)
        if not outputs:
            return op
        values, roles = iter(outputs), {Operation: op, None: None}
        return nest.map_leaves(lambda r: next(values) if r is Output else roles[r], self._form)

    def _call(
        self, graph: Graph, inputs: list[Output], name: str
    ) -> tuple[Operation, list[Output]]:
        recording, examples = self._recording
        internals.add_function(graph, recording)
        origins.adopt(graph, {recording.signature.name: self._origins.get(self.name, [])})
        extra = len(recording.signature.input_arg) - len(inputs)
        strides = [tapes.new_stride(graph, name)] * extra if extra else []
        op = calls.add_call(graph, recording.signature.name, inputs + strides, name)
        for output, example in zip(op, examples, strict=True):
            function_graph.copy_static_info(output, example)
        count = len(self.output_dtypes)
        return op, bodies.visible_outputs(op, range(count), name, None) if len(
            op
        ) > count else list(op)

    def _converted(self, graph: Graph, arguments: Sequence[Any]) -> list[Output]:
        inputs, converted = self.inputs, []
        if len(arguments) != len(inputs):
            raise CallError(f"{self._describe()} takes {len(inputs)} inputs, got {len(arguments)}")
        for i, (value, (dtype, shape)) in enumerate(zip(arguments, inputs, strict=True)):
            what = f"input {i} of {self.name}"
            value = getattr(value, "resource", value) if dtype is dtypes.resource else value
            converted.append(x := constants.convert(graph, value, dtype, "Const", what))
            if not dtype.is_opaque and not shapes.compatible(x.shape, shape):
                raise InvalidArgumentError(
                    f"{what} must have shape {shape_text(shape)}, got {shape_text(x.shape)}"
                )
        return converted

    def _add_to(self, graph: Graph) -> None:
        check_open(self)
        for definition in self._library.values():
            internals.add_function(graph, definition)
        origins.adopt(graph, self._origins)

    def _as_graph(self) -> function_graph.FunctionGraph:
        graph = Graph()
        self._add_to(graph)
        known = [shape for _, shape in self.inputs] + [x.shape for x in self._captured]
        return function_graph.import_function(
            graph, self.name, [None] * len(self.inputs) + self._captured, known
        )

    @cached_property
    def _recording(self) -> tuple[protos.Message, list[Output]]:
        """What is called in place of the definition, and tensors like its results.

        It also returns what the gradient could not compute again. Unused results are pruned.
        The strides of its tapes become its last parameters, so that a run can feed them.
        """
        body, attr = self._as_graph(), self._definition.attr
        kept = []
        if GRADIENT not in attr and any(map(_needs_recording, body.graph)):
            kept = bodies.values_to_keep(body.graph, costly=not calls.is_compiled(self._definition))
        strides = tapes.strides_among(body.graph)
        if not kept and not strides:
            return self._definition, body.results
        results = body.results + kept
        body.graph._refined.update(op for op in body.graph if len(op))
        parameters = body.parameters + strides
        recording = bodies.to_function_def(body.graph, "", parameters, results, body.must_run)
        for key in attr.keys() - {"_input_shapes"}:
            recording.attr[key].CopyFrom(attr[key])
        bodies.name_by_digest(recording, f"{self.name}_recording")
        return recording, results

    def _describe(self) -> str:
        inputs = ", ".join(f"{dtype} {shape_text(shape)}" for dtype, shape in self.inputs)
        return f"{self.name}({inputs})"


def _built(
    builder: Callable[..., Any], inputs: Sequence[Any], xla: bool, graph: Graph
) -> tuple[BodyGraph, list[Output], Any]:
    """Run a builder in a new body of `graph`. Return that, its results and their form."""
    body = BodyGraph(graph, compiled=xla)
    body.graph._is_function = True
    parameters = [body.parameter(*_specification(item)) for item in inputs]
    with body.entered(), building.scoped(graph, prefix="", devices=()):
        returned = builder(*parameters)
        results = []
        for leaf in nest.flatten(returned):
            if _role(leaf) is Output:
                results.append(constants.convert(graph, leaf, None, "Const", "a result"))
            elif leaf is not None:
                body.require(leaf)
        return body, body.after_side_effects(results), nest.map_leaves(_role, returned)


def _needs_recording(op: Operation) -> bool:
    return op.type in kinds.WHILES or bool(effects.of_operation(op))


def _role(leaf: Any) -> type | None:
    if leaf is None:
        return None
    return Operation if isinstance(leaf, Operation) and not len(leaf) else Output


def _specification(item: Any) -> tuple[DType, Shape, Output | None]:
    if isinstance(item, tuple) and len(item) == 2:
        return dtypes.as_dtype(item[0]), shapes.as_shape(item[1]), None
    if hasattr(item, "shape") and hasattr(item, "dtype") and not isinstance(item, type | DType):
        like = item if isinstance(item, Output) else None
        return dtypes.as_dtype(item.dtype), shapes.as_shape(item.shape), like
    return dtypes.as_dtype(item), None, None


def _gradient_function(
    gradient: Function | Callable[..., Any],
    parameters: list[Output],
    results: list[Output],
    captured: list[Output],
    label: str,
) -> Function:
    def filled(*arguments: Output) -> list[Any]:
        found = gradient(*arguments)
        found = list(found) if isinstance(found, list | tuple) else [found]
        if len(found) != len(parameters):
            raise InvalidArgumentError(
                f"the gradient of {label} must give {len(parameters)} values, got {len(found)}"
            )
        return [
            x.graph.zeros_like(x) if dx is None else x.graph.convert(dx, x.dtype)
            for x, dx in zip(arguments, found, strict=False)
        ]

    if captured:
        raise InvalidArgumentError(
            f"{label} has a gradient of its own, so it cannot capture "
            f"{listing(x.name for x in captured)}. Make inputs of them."
        )
    signature = [(x.dtype, x.shape) for x in parameters + results]
    backward = Function(filled, signature, f"{label}_gradient")
    if backward._captured:
        names = listing(x.name for x in backward._captured)
        raise InvalidArgumentError(f"the gradient of {label} can use only its inputs, not {names}")
    return backward


def _needed(
    definition: protos.Message, available: dict[str, protos.Message]
) -> dict[str, protos.Message]:
    """Return the functions that `definition` leads to by name, with itself last."""
    functions = {**available, definition.signature.name: definition}

    def callees(caller: str) -> list[str]:
        nodes, attr = functions[caller].node_def, functions[caller].attr
        names = {name for node in nodes for name in attributes.function_names(node) if name}
        names |= {node.op for node in nodes if node.op in functions}
        if GRADIENT in attr:
            names.add(attr[GRADIENT].s.decode())
        if missing := sorted(names - functions.keys()):
            raise InvalidArgumentError(
                f"function {caller!r} calls {missing[0]!r}, which is missing. "
                "Give the FunctionDefLibrary that holds it as library=."
            )
        return sorted(names)

    reached = list(closure([definition.signature.name], callees))
    return {name: functions[name] for name in reversed(reached)}
