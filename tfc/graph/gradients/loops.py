"""The gradient of a While: a loop over the same steps, last to first."""

from __future__ import annotations

from functools import partial

from tfc.errors import GradientError
from tfc.graph import building, internals
from tfc.graph.flow import bodies, function_graph, tapes
from tfc.graph.flow.loops import Loop
from tfc.graph.gradients import accumulation, reverse
from tfc.graph.gradients.paths import Paths, origin
from tfc.graph.gradients.registry import register_selective
from tfc.graph.gradients.replay import Replay, Sources
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.handles import dtypes


class _Forward:
    """A While op's body, and the part that each position of its state plays.

    The parts are read off the ops, so a loop that was saved and imported has them too.
    """

    def __init__(self, op: Operation) -> None:
        self.op, self.inputs = op, op.inputs
        self.shapes = op.get_attr("output_shapes") or [None] * len(op)
        self.body = body = self.function("body")
        self.constant: list[int] = []
        self.counters: list[int] = []
        self.tapes: dict[Output, int] = {}  # The position of the tape of each taped tensor.
        self.state: list[int] = []
        for i, (before, after) in enumerate(zip(body.parameters, body.results, strict=True)):
            step = origin(after).operation
            extends = bool(step.inputs) and origin(step.inputs[0]) == before
            taped = tapes.appended_value(step)
            if origin(after) == before:
                self.constant.append(i)
            elif extends and _adds_one(step):
                self.counters.append(i)
            elif extends and taped is not None and _read_once(before, step[0]):
                self.tapes.setdefault(origin(taped), i)
            else:
                self.state.append(i)

    def function(self, attribute: str) -> function_graph.FunctionGraph:
        return function_graph.import_function(
            self.op.graph, self.op.get_attr(attribute), self.inputs, self.shapes
        )

    @property
    def is_taped(self) -> bool:
        """Whether the loop counts its steps and keeps the state that each began with."""
        return bool(self.counters) and all(
            self.body.parameters[i] in self.tapes for i in self.state
        )

    def replay(self, body: function_graph.FunctionGraph, kept: Sources) -> Replay:
        passed = {body.parameters[i]: self.inputs[i] for i in self.constant}
        functions = [self.op.get_attr("body"), self.op.get_attr("cond")]
        return Replay(self.op, body, passed, kept, functions)


def _adds_one(op: Operation) -> bool:
    if op.type not in kinds.ADDITIONS or not op[0].dtype.is_integer or op[0].shape != ():
        return False
    return op[0].dtype.size >= 4 and bool(internals.constant_value(op.inputs[1]) == 1)


def _read_once(*tensors: Output) -> bool:
    return all(len(x.consumers) <= 1 for x in tensors)


@register_selective("While", "StatelessWhile")
def _while(op: Operation, grads: list[Output | None], wanted: list[bool]) -> list[Output | None]:
    forward = _Forward(op)
    if any(op[i].dtype is dtypes.resource for i in forward.state):
        raise GradientError(f"loop {op.name!r} changes which variable it uses from step to step")
    if forward.is_taped:
        return _backward(forward, grads, wanted)
    if building.for_xla(op.graph):
        raise GradientError(
            f"XLA cannot compile the gradient of loop {op.name!r}. Take the gradient outside the "
            "compiled function."
        )
    return _through_second_run(forward, grads, wanted)


def _backward(
    forward: _Forward, grads: list[Output | None], wanted: list[bool]
) -> list[Output | None]:
    op, body, inputs, graph = forward.op, forward.body, forward.inputs, forward.op.graph
    changing = sorted(set(range(len(op))) - set(forward.constant))
    live = Paths(
        ys=[body.results[i] for i in changing if grads[i] is not None],
        xs=[x for x, is_wanted in zip(body.parameters, wanted, strict=True) if is_wanted],
        feedback={body.parameters[i]: body.results[i] for i in changing},
    ).live
    carried = [i for i in changing if body.parameters[i] in live or body.results[i] in live]
    summed = [i for i in forward.constant if body.parameters[i] in live]
    if not carried:
        return grads
    counter = forward.counters[0]
    steps = op[counter] - inputs[counter]
    steps = steps if steps.dtype is dtypes.int32 else graph.cast(steps, dtypes.int32)
    loop = Loop(graph, building.unique_name(graph, "while"))
    state: dict[int, Output] = {}
    for i in carried:
        with building.only_on(graph, body.results[i].device or op.device):
            grad = grads[i]
            start = bodies.identity(accumulation.zeros_for(op[i]) if grad is None else grad)
        state[i] = loop.carry(start, body.parameters[i].shape)

    kept: Sources = {x: partial(_popped, loop, op[i], x) for x, i in forward.tapes.items()}
    kept |= {body.parameters[i]: partial(_counted, loop, op[i]) for i in forward.counters}
    with loop.body.entered(), graph.name_scope(None), forward.replay(body, kept):
        ys, xs = [body.results[i] for i in carried], [body.parameters[i] for i in carried + summed]
        found = reverse.backpropagate(graph, ys, list(state.values()), xs)
        for i, x, grad in zip(carried + summed, xs, found, strict=True):
            if i in state:
                loop.update(state[i], accumulation.zeros_for(x) if grad is None else grad)
            elif grad is not None:
                state[i] = _accumulated(loop, inputs[i], grads[i], grad)
    finals = loop.finish(lambda step, *_: step < steps, op.get_attr("parallel_iterations"))
    return [finals[state[i]] if i in state else grad for i, grad in enumerate(grads)]


def _popped(loop: Loop, tape: Output, like: Output) -> Output:
    graph = loop.body.graph
    state = loop.carry(tape, ())
    rest, value = graph.tensor_list_pop_back(state, -1, like.dtype)
    loop.update(state, rest)
    return value


def _counted(loop: Loop, final: Output) -> Output:
    return final - loop.body.graph.cast(loop.step + 1, final.dtype)


def _accumulated(loop: Loop, x: Output, start: Output | None, part: Output) -> Output:
    """Add state that sums, over all steps, the gradient of a tensor that the steps share."""
    graph, device = loop.body.graph, part.device
    if start is None:
        with loop.outside(), building.only_on(graph, x.device or device):
            start = accumulation.zeros_for(x, part.dtype)
    total = loop.carry(start, part.shape if x.dtype is dtypes.resource else x.shape)
    with building.only_on(graph, device):
        loop.update(total, accumulation.add_up(graph, [total, part]))
    return total


def _through_second_run(
    forward: _Forward, grads: list[Output | None], wanted: list[bool]
) -> list[Output | None]:
    """Differentiate a taping copy of a loop that came without tapes. It has no side effects."""
    op, body, graph = forward.op, forward.body, forward.op.graph
    # Each position gets a tensor of its own, so that one that is passed twice is told apart.
    forward.inputs = inputs = tuple(map(bodies.identity, forward.inputs))
    changing = sorted(set(range(len(op))) - set(forward.constant))
    loop = Loop(graph, building.unique_name(graph, "rerun"))
    state = [loop.carry(inputs[i], forward.shapes[i]) for i in changing]

    def run(
        function: function_graph.FunctionGraph, current: tuple[Output, ...], at: list[int]
    ) -> list[Output]:
        parameters = [function.parameters[i] for i in changing]
        kept: Sources = {x: partial(current.__getitem__, k) for k, x in enumerate(parameters)}
        with graph.name_scope(None), forward.replay(function, kept) as replay:
            return [replay.recall(function.results[i]) for i in at]

    with loop.body.entered():
        for part, value in zip(state, run(body, tuple(state), changing), strict=True):
            loop.update(part, value)
    test = forward.function("cond")
    finals = loop.finish(lambda _, *current: run(test, current, [0])[0])
    ys = list(inputs)
    for i, part in zip(changing, state, strict=True):
        ys[i] = finals[part]
    xs = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    found = iter(reverse.backpropagate(graph, ys, grads, xs))
    return [next(found) if is_wanted else None for is_wanted in wanted]
