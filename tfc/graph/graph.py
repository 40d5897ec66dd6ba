"""`Graph`: the front door for building. The work is done in the modules beside this one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, overload

from tfc.capi import protos
from tfc.graph import building, constants, internals
from tfc.graph.core import GraphCore
from tfc.graph.importing import ImportGraphDefOptions, ImportGraphDefResults
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.ops import Ops, calls
from tfc.graph.scopes import DeviceFunction, check_name
from tfc.graph.variable import Variable
from tfc.graphdef.devices import parse_device
from tfc.handles.dtypes import DType, DTypeLike, as_dtype
from tfc.handles.shapes import ShapeLike

if TYPE_CHECKING:
    import numpy as np
    from typing_extensions import Unpack

    from tfc.graph import nest
    from tfc.graph.symbolic import Symbolic
    from tfc.handles.convert import Array

    _Key = TypeVar("_Key")
    _Leaf: TypeAlias = Symbolic | complex | Array | np.generic
    _Step: TypeAlias = Callable[..., Any]

    class _LoopOptions(TypedDict, total=False):
        maximum_iterations: Any
        parallel_iterations: int
        name: str | None


def _optional(dtype: DTypeLike | None) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


class Graph(GraphCore, Ops):
    """A computation as a graph of ops. Every registered op is a method, in snake_case.

    Scopes belong to the graph and the thread that opened them.
    """

    def op(self, op_type: str, /, *args: Any, name: str | None = None, **attrs: Any) -> Operation:
        """Add an op by its type, with the arguments of its method, and return the `Operation`."""
        return calls.add_op(
            self, internals.op_record(building.target(self), op_type), args, attrs, name
        )

    def placeholder(
        self, dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None
    ) -> Output:
        """Add an input. None is an unknown size or, in place of the shape, an unknown rank."""
        return self.op("Placeholder", dtype, shape=shape, name=name)[0]

    def constant(
        self, value: Any, dtype: DTypeLike | None = None, name: str | None = None
    ) -> Output:
        """Add a constant. Arrays keep their dtype; Python's numbers are float32 or int32."""
        name = "Const" if name is None else name
        return constants.constant(self, value, _optional(dtype), name, "the constant")

    def convert(self, value: Any, dtype: DTypeLike | None = None) -> Output:
        """Return an output, a variable, a value or a list of those as one `Output`.

        Raises `ConversionError` if it cannot have `dtype`; no cast is added.
        """
        return constants.convert(self, value, _optional(dtype), "Const", "the value")

    def variable(
        self,
        value: Any,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        trainable: bool | None = None,
    ) -> Variable:
        """Add a variable whose initial value is data, an `Output`, or a function that gives one.

        It is trainable by default if it holds floating-point or complex numbers. One that is made
        inside a body belongs to the outermost graph, and keeps its value from step to step.
        """
        make = partial(Variable, self, value, _optional(dtype), name, trainable)
        scope = building.scope(self)
        if scope.variables is None:
            return make()
        return scope.variables.get(f"{scope.prefix}{name}", make)

    @property
    def variables(self) -> list[Variable]:
        """The variables made with `variable`, oldest first."""
        return list(building.root(self)._variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that are trainable."""
        return [variable for variable in self.variables if variable.trainable]

    def initializer(self) -> Operation:
        """Return an op that gives every variable made so far its initial value."""
        from tfc.graph import initializing

        with building.outermost(self), building.scoped(self, prefix="", devices=()):
            return self.group(initializing.assignments(self, self.variables), name="init")

    def group(self, operations: Any, name: str = "group") -> Operation:
        """Return one op that is done when all of `operations` are."""
        with self.control_dependencies(operations):
            return self.op("NoOp", name=name)

    def import_graph_def(
        self, data: protos.ProtoLike, options: ImportGraphDefOptions | None = None
    ) -> ImportGraphDefResults:
        """Add the ops of a GraphDef, given as bytes or a message. On an error nothing is added.

        Raises `ModelFormatError` for a damaged graph, or for another kind of file.
        """
        from tfc.graph import gate

        return gate.import_graph_def(self, data, options)

    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: nest.Record,
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> Any: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: _Leaf,
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> Output: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: tuple[_Leaf, _Leaf],
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> tuple[Output, Output]: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: tuple[_Leaf, _Leaf, _Leaf],
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> tuple[Output, Output, Output]: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: tuple[_Leaf, ...],
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> tuple[Output, ...]: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: list[_Leaf],
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> list[Output]: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: list[Output],
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> list[Output]: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: Mapping[_Key, _Leaf],
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> dict[_Key, Output]: ...
    @overload
    def while_loop(
        self,
        cond: _Step,
        body: _Step,
        loop_vars: object,
        shape_invariants: Any = ...,
        **options: Unpack[_LoopOptions],
    ) -> Any: ...
    def while_loop(
        self,
        cond: Callable[..., Any],
        body: Callable[..., Any],
        loop_vars: Any,
        shape_invariants: Any = None,
        *,
        maximum_iterations: Any = None,
        parallel_iterations: int = 10,
        name: str | None = None,
    ) -> Any:
        """Repeat `state = body(*state)` while `cond(*state)`, and return the final state.

        `loop_vars` is the first state, a nest; one that is no list or tuple is passed whole. Both
        functions may use outer tensors and variables, and their side effects run in program order.
        If a step changes a static shape, `body` is called again with that size unknown, unless
        `shape_invariants` states the shapes. Raises `InvalidArgumentError` if the body's result
        has another form or dtype than the state.
        """
        from tfc.graph.flow import loops

        return loops.while_loop(
            self,
            cond,
            body,
            loop_vars,
            shape_invariants=shape_invariants,
            maximum_iterations=maximum_iterations,
            parallel_iterations=parallel_iterations,
            name=name or "while",
        )

    def cond(
        self,
        pred: Any,
        true_fn: Callable[[], Any],
        false_fn: Callable[[], Any],
        name: str | None = None,
    ) -> Any:
        """Return what `true_fn()` gives if the scalar `pred` holds, else what `false_fn()` gives.

        Only the ops of the chosen branch run, side effects included. Branches that return None or
        an `Operation` give an `Operation`. Raises `InvalidArgumentError` if the results differ in
        form or dtype.
        """
        from tfc.graph.flow import branches

        return branches.cond(self, pred, true_fn, false_fn, name or "cond")

    @overload
    def add_gradients(self, ys: Any, xs: nest.Record, grad_ys: Any = ...) -> Any: ...
    @overload
    def add_gradients(self, ys: Any, xs: Symbolic, grad_ys: Any = ...) -> Output | None: ...
    @overload
    def add_gradients(
        self, ys: Any, xs: tuple[Symbolic, ...], grad_ys: Any = ...
    ) -> tuple[Output | None, ...]: ...
    @overload
    def add_gradients(
        self, ys: Any, xs: Sequence[Symbolic], grad_ys: Any = ...
    ) -> list[Output | None]: ...
    @overload
    def add_gradients(
        self, ys: Any, xs: Mapping[_Key, Symbolic], grad_ys: Any = ...
    ) -> dict[_Key, Output | None]: ...
    @overload
    def add_gradients(self, ys: Any, xs: object, grad_ys: Any = ...) -> Any: ...
    def add_gradients(self, ys: Any, xs: Any, grad_ys: Any = None) -> Any:
        """Add the gradient of the sum of `ys` for each of `xs`, and return them nested like `xs`.

        An `x` is an `Output` or a `Variable`; one that no `y` depends on gets None. `grad_ys`
        weighs each `y`, by ones where it is None. Raises `GradientError`, naming the op, if a
        path has no gradient.
        """
        from tfc.graph.gradients import reverse

        return reverse.add_gradients(self, ys, xs, grad_ys)

    def to_dot(self, depth: int | None = None, max_nodes: int = 60) -> str:
        """Return a Graphviz picture, with name scopes below `depth` folded into one box each.

        Without `depth`, scopes are opened as far as `max_nodes` boxes allow.
        """
        from tfc.graphdef.drawing import dot

        return dot.draw_graph(
            self.to_graph_def(), lambda name: self.output(name).shape, depth, max_nodes
        )

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Put `name/` before the names of new ops, and yield the whole prefix.

        A name that ends in "/" is a whole prefix already; None or "" leaves all scopes.
        """
        if not name:
            prefix = ""
        elif isinstance(name, str) and name.endswith("/"):
            prefix = check_name(name)
        else:
            prefix = check_name(name, building.scope(self).prefix) + "/"
        with building.scoped(self, prefix=prefix):
            yield prefix

    @contextmanager
    def device(self, device: str | DeviceFunction | None) -> Iterator[None]:
        """Ask for a device for new ops. Inner scopes replace outer ones field by field.

        A function is given each `OperationDescription` (`type`, `name`, `device`) and returns a
        device name or None. None in place of the device leaves all device scopes.
        """
        devices = building.scope(self).devices
        if device is not None:
            devices += (device if callable(device) else parse_device(device),)
        with building.scoped(self, devices=() if device is None else devices):
            yield

    @contextmanager
    def control_dependencies(self, operations: Any) -> Iterator[None]:
        """Make new ops wait for an op, or for a sequence of them. None leaves all such scopes."""
        waits: tuple[Operation, ...] = ()
        if operations is not None:
            own = building.control_inputs_for(building.target(self), operations)
            waits = (*building.scope(self).control_inputs, *own)
        with building.scoped(self, control_inputs=waits):
            yield

    @contextmanager
    def colocate_with(self, item: Operation | Output | Variable) -> Iterator[None]:
        """ModelPlace new ops on whichever device `item` ends up on."""
        (op,) = as_operations(item.resource if isinstance(item, Variable) else item)
        # A body cannot refer to an op outside it, so there the device alone is taken over.
        links = (op,) if op.graph is building.target(self) else ()
        with building.only_on(self, op.device), building.scoped(self, colocated=links):
            yield
