"""Giving a gradient the values that the tensors of a body had in the forward pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tfc.errors import GradientError
from tfc.graph import building, effects, internals
from tfc.graph.effects import Effect
from tfc.graph.flow import bodies, function_graph
from tfc.graph.flow.function_graph import FunctionGraph
from tfc.graph.gradients import reverse
from tfc.graph.gradients.paths import origin
from tfc.graph.operation import Operation, Output
from tfc.graphdef.editor import Functions
from tfc.handles import dtypes

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

Sources = dict[Output, Callable[[], Output]]


class Replay:
    """Stands between an op's body and the graph where its gradient is built.

    A rule uses the body's tensors as it would any others. Each is then taken from where the forward
    pass kept it (`kept`), from the op's inputs (`passed`), or is computed again from those. A
    random draw, a side effect, or a read of a variable that has since changed is never repeated.
    """

    def __init__(
        self,
        op: Operation,
        body: FunctionGraph,
        passed: Mapping[Output, Output],
        kept: Sources,
        siblings: Sequence[str] = (),
    ) -> None:
        """`siblings` are functions that the op runs between runs of `body`, on the same inputs."""
        self._op, self._body, self._passed, self._kept = op, body, passed, kept
        self._functions = [body.name, *siblings]
        self._target = building.target(op.graph)
        self._scope = building.pinned_scope(op.graph)._replace(devices=())
        self._known: dict[Output, Output] = {}

    def __enter__(self) -> Replay:
        self._body.graph._replay = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._body.graph._replay = None

    def recall(self, tensor: Output) -> Output:
        """Return the value of one of the body's tensors. Raises `GradientError` if it is lost."""
        known, pending = self._known, [tensor]
        with building.resume(self._target, self._scope):
            while pending:
                x = pending[-1]
                if x in known or self._take(x):
                    pending.pop()
                    continue
                inputs = x.operation.inputs
                if missing := [source for source in inputs if source not in known]:
                    pending += missing
                    continue
                self._check_repeatable(x.operation)
                copy = function_graph.copy_op(self._target, x.operation, [known[i] for i in inputs])
                known.update(zip(x.operation, copy, strict=True))
        return known[tensor]

    def _take(self, x: Output) -> bool:
        """Find a value without repeating its op, if that can be done."""
        target, op_type = self._target, x.operation.type
        with building.only_on(target, x.device):
            if x in self._passed:
                value = building.capture(target, self._argument(self._passed[x]))
            elif op_type == "Shape" and None not in (
                shape := x.operation.inputs[0].shape or [None]
            ):
                value = target.constant(shape, x.dtype)
            elif x in self._kept and op_type != "Const":
                try:
                    value = building.capture(target, self._kept.pop(x)())
                except GradientError:  # The body around the op has lost it; this one may not have.
                    return False
                if value.operation.type == "Placeholder":  # Its shape may hold in here only.
                    value = target.identity(value)
            else:
                return False
        self._known[x] = function_graph.copy_static_info(value, x)
        return True

    def _argument(self, value: Output) -> Output:
        op = self._op
        is_outermost = value.graph is op.graph and op.graph._replay is None
        if not (value.dtype is dtypes.resource and is_outermost and op.control_inputs):
            return value
        # Reading the variable again must not overtake what the op itself waited for.
        with building.inside(op.graph), op.graph.control_dependencies(op.control_inputs):
            return bodies.identity(value)

    def _check_repeatable(self, op: Operation) -> None:
        effect = effects.of_operation(op)
        handles = [x for x in op.inputs if x.dtype is dtypes.resource]
        if effect & Effect.DRAWS:
            reason = "draws random numbers"
        elif effect & Effect.WRITES:
            reason = "has side effects"
        elif effect & Effect.READS and any(map(self._may_change, handles)):
            reason = "reads state that the forward pass also changes"
        elif op.type == "Placeholder":
            reason = "changes from step to step"
        else:
            return
        raise GradientError(
            f"the gradient of {self._op.type} {self._op.name!r} needs the result of {op.type} "
            f"{op.name!r} in its body. That op {reason}, so it cannot run again, and the forward "
            "pass did not keep its result. Build this part with Graph.while_loop, Graph.cond or "
            "Function, without XLA, or cut the path with Graph.stop_gradient."
        )

    @cached_property
    def _written(self) -> set[Output]:
        functions = Functions(internals.function_defs(self._op.graph).values())
        parameters = self._body.parameters
        found = [function_graph.written_parameters(name, functions) for name in self._functions]
        return {parameters[i] for positions in found for i in positions}

    def _may_change(self, handle: Output) -> bool:
        handle = origin(handle)
        if handle not in self._passed:
            return bool(effects.of_functions(self._op.graph, self._functions) & Effect.WRITES)
        around, parameters = self._op.graph._replay, self._body.parameters
        outer = self._op.inputs[parameters.index(handle) - len(parameters)]
        return handle in self._written or bool(around and around._may_change(outer))


def through(
    op: Operation,
    body: FunctionGraph,
    arguments: Sequence[Output],
    grads: Sequence[Output | None],
    wanted: Sequence[bool],
) -> list[Output | None]:
    """Return the gradients of `arguments`, on which `op` ran `body` once to get its outputs."""
    graph: Graph = op.graph
    passed = dict(zip(body.parameters, arguments, strict=True))
    kept: Sources = {
        origin(result): partial(op.__getitem__, i)
        for i, result in enumerate(body.results)
        if result.dtype is not dtypes.resource
    }
    xs = [x for x, is_wanted in zip(body.parameters, wanted, strict=True) if is_wanted]
    with Replay(op, body, passed, kept):
        found = iter(reverse.backpropagate(graph, body.results, grads, xs))
    return [next(found) if is_wanted else None for is_wanted in wanted]
