"""Following the rows through a whole graph, with its calls, branches and loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, reduce

from tfc.capi import protos
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Body
from tfc.graphdef.editor.outline import outline
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import node_name, split_name
from tfc.passes.freeze.seeds import drop_updates, idle_seeds
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim, Size
from tfc.programs.rows import stepping
from tfc.programs.rows.values import (
    BATCH,
    DOUBT,
    MIXING,
    POSITION,
    Fault,
    Op,
    Rows,
    Value,
    either,
    of_items,
    worst,
)
from tfc.programs.verdicts import Axis, Given, Question, Recipe, Step, Verdict

_MOST_ROUNDS = 64
_MOST_NESTING = 32
_Outputs = Sequence[Value | None]  # None is on a branch that is not taken.


class Outline:
    """A graph without its weights, which answers any number of questions about its rows.

    `inputs` and `outputs` give the tensor of each key. `others` are the outputs of the signatures
    that share its variables.
    """

    def __init__(
        self,
        graph_def: protos.Message,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        others: Sequence[str] = (),
    ) -> None:
        self._main, inliner = outline(graph_def, outputs.values(), arguments=inputs.values())
        drop_updates(self._main, idle_seeds(graph_def, [*outputs.values(), *others]))
        self._main.prune()
        self._inputs = dict(zip(inputs, self._main.arguments, strict=True))
        self._outputs = dict(zip(outputs, self._main.results, strict=True))
        self.functions, self.body = inliner.functions, cache(inliner.body)

    def follow(self, question: Question) -> Verdict:
        """Tell whether each row of such a call gets what it would get alone."""
        keys = {given.key for given in question.inputs} - self._inputs.keys()
        if inner := sorted(keys | (set(question.outputs) - self._outputs.keys())):
            return Verdict("dependent", f"nothing is known of the rows of {inner[0]!r}")
        walk = _Walk(self, question.batch or BATCH)
        fed = {self._inputs[given.key]: _fed(given, walk.batch) for given in question.inputs}
        results = walk.through(self._main, fed, [self._outputs[key] for key in question.outputs])
        outputs = dict(zip(question.outputs, results, strict=True))
        faults = {key: _output_fault(key, x, walk.batch) for key, x in outputs.items()}
        shared = frozenset(
            key
            for key, x in outputs.items()
            if x.is_shared and (x.shape or ())[:1] != (walk.batch,)
        )
        axes = _open_axes(question)
        recipes = {
            k: tuple(_recipe(dim, axes) for dim in x.shape or ()) for k, x in outputs.items()
        }
        ties = (frozenset(axes[dim] for dim in _members(tie) if dim in axes) for tie in walk.ties)
        verdict = Verdict("independent", "", shared, recipes, frozenset(ties), walk.moves_windows)
        if fault := next(filter(_is_sure, [walk.effect, *faults.values()]), None):
            return verdict._replace(kind="dependent", reason=fault.text)
        if fault := worst(faults.values()):
            return verdict._replace(kind="unknown", reason=fault.text)
        return verdict


def _open_axes(question: Question) -> dict[Dim, Axis]:
    shapes = ((given.key, given.shape or ()) for given in question.inputs)
    axes = (Axis(key, i) for key, shape in shapes for i, dim in enumerate(shape) if dim is None)
    return {sizes.unknown(axis): axis for axis in axes}


def _members(dim: Size) -> set[Dim]:
    """Return the sizes that were broadcast to this one."""
    keys = (key for key, _ in dim.unknowns if isinstance(key, sizes.Formula))
    return {member for key in keys if key.operation == "broadcast" for member in key.operands}


def _recipe(dim: Dim, axes: Mapping[Dim, Axis]) -> Recipe | None:
    """Return how a size follows from those of the inputs, if it does."""
    if not sizes.leaves([dim]) <= axes.keys():
        return None
    steps: list[Step] = []

    def added(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    def given(dim: Dim) -> int | None:
        return added(dim) if isinstance(dim, int) else added(axes[dim]) if dim in axes else None

    sizes.fold(dim, given, lambda *step: added(step), {})
    return tuple(steps)


def _is_sure(fault: Fault | None) -> bool:
    return fault is not None and fault.level != DOUBT


def _fed(given: Given, batch: Dim) -> Value:
    if given.value is not None:
        return of_items(given.value)
    if given.shape is None:
        doubt = Fault(DOUBT, f"input {given.key!r} has an unknown rank")
        return Value(fault=doubt if given.is_stacked else None)
    dims = enumerate(given.shape)
    shape = tuple(sizes.unknown(Axis(given.key, i)) if dim is None else dim for i, dim in dims)
    return Value((batch, *shape[1:]), rows=Rows(0)) if given.is_stacked else Value(shape)


def _output_fault(key: str, x: Value, batch: Dim) -> Fault | None:
    if x.fault or x.rows == Rows(0):
        return x.fault
    if x.is_shared:
        is_by_place = (x.shape or ())[:1] == (batch,) and not x.is_uniform
        return Fault(DOUBT, f"output {key!r} may differ by a row's place") if is_by_place else None
    if x.counts_rows:
        return Fault(POSITION, f"output {key!r} has no batch axis, but the number of rows")
    may_have = x.entries or (x.rows and not x.rows.axis and isinstance(x.rows.inner, sizes.Size))
    text = f"output {key!r} has no batch axis (a first axis with one entry for each row)"
    return Fault(DOUBT if may_have else MIXING, text)


class _Walk:
    """One question's way through the bodies. `effect` is a write to state that it has passed."""

    def __init__(self, outline: Outline, batch: Dim) -> None:
        self._outline, self.batch = outline, batch
        self.effect: Fault | None = None
        self.ties: set[Size] = set()
        self.moves_windows = False
        self._nesting = 0

    def through(self, body: Body, fed: Mapping[str, Value], results: list[str]) -> list[Value]:
        """Return the results of a body whose nodes in `fed` have these values."""
        cut = {f"{name}:0" for name in fed}
        needed = messages.ancestors(body.nodes, [*results, *body.effects], cut) - fed.keys()
        nodes = [node for name, node in body.nodes.items() if name in needed]
        frames = _Frames(self, fed)
        has_loop = any(node.op in kinds.BACK_EDGES for node in nodes)
        for _ in range(_MOST_ROUNDS):
            if not sum(map(frames.visit, nodes)) or not has_loop:
                lacking = Value(fault=Fault(DOUBT, "an output is on a branch that is not taken"))
                return [frames.value(edge) or lacking for edge in results]
        return [Value(fault=Fault(DOUBT, "its loops cannot be followed"))] * len(results)

    def outputs(self, op: Op) -> list[Value]:
        """Return the outputs of an op that is not part of a frame."""
        name = op.node.op
        if name in kinds.WHILES or name in kinds.BRANCHES:
            return self._loop(op) if name in kinds.WHILES else self._branch(op)
        if name in self._outline.functions.defs:
            return self._call(op, name, op.inputs)
        if name in kinds.INLINED:
            return self._call(op, op.attr("f"), op.inputs)
        if name in ("Select", "SelectV2") and op.inputs[0].shape == () and op.inputs[0].is_shared:
            return [_selected(op)]
        self._note_effects(op)
        self.moves_windows |= _moves_windows(op)
        return stepping.step(op)

    def _note_effects(self, op: Op) -> None:
        called = self._outline.functions.called([op.node]) if op.node.op in kinds.CALLERS else ()
        if any(node.op in kinds.WRITES_STATE for node in (op.node, *called)):
            self.effect = op.fault("changes the model's state once for a whole batch", MIXING)

    def _call(self, op: Op, function: str, inputs: Sequence[Value]) -> list[Value]:
        definition = self._outline.functions.defs.get(function)
        if definition is None or definition.signature.attr or self._nesting >= _MOST_NESTING:
            self._note_effects(op)
            return [Value(fault=op.fault("calls a function that cannot be followed", DOUBT))]
        body = self._outline.body(function)
        self._nesting += 1
        results = self.through(body, dict(zip(body.arguments, inputs, strict=False)), body.results)
        self._nesting -= 1
        return results

    def _branch(self, op: Op) -> list[Value]:
        choice, *inputs = op.inputs
        is_if = op.node.op in kinds.IFS
        names = [op.attr("else_branch"), op.attr("then_branch")] if is_if else op.attr("branches")
        if (index := _known(choice)) is not None:
            taken = bool(index) if is_if else index if 0 <= index < len(names) else -1
            return self._call(op, names[taken], inputs)
        outcomes = [self._call(op, name, inputs) for name in names]
        if fault := _steering(op, choice):
            return [Value(fault=fault)]
        return [_one_of(op, values) for values in zip(*outcomes, strict=False)]

    def _loop(self, op: Op) -> list[Value]:
        state, place = op.inputs, object()
        clash = op.fault("changes where the rows are from step to step", DOUBT)
        for _ in range(_MOST_ROUNDS):
            after = self._call(op, op.attr("body"), state)
            if len(after) != len(state):
                break
            pairs = enumerate(zip(state, after, strict=True))
            before, state = state, [either(a, b, (place, i), clash) for i, (a, b) in pairs]
            if all(map(Value.same_as, before, state)):
                if fault := _steering(op, self._call(op, op.attr("cond"), state)[0]):
                    # Steps beyond a row's own end may leave it as it is.
                    return [Value(fault=worst([x.fault, fault.doubted()])) for x in state]
                return state
        return [Value(fault=clash)]


class _Frames:
    """The values in one body so far, with the branches and loops of TensorFlow 1."""

    def __init__(self, walk: _Walk, fed: Mapping[str, Value]) -> None:
        self._walk = walk
        self._outputs: dict[str, _Outputs] = {name: [x] for name, x in fed.items()}
        self._seen: dict[str, list[Value | Fault | None]] = {}  # Each node's inputs last time.
        self._steered: dict[str, Fault] = {}  # The nodes in a branch that the rows choose.

    def value(self, edge: str) -> Value | None:
        name, index = split_name(edge)
        outputs = self._outputs.get(name)
        return outputs[min(index, len(outputs) - 1)] if outputs else None

    def visit(self, node: Node) -> bool:
        """Bring a node's outputs up to date, and return whether that was needed."""
        inputs, sources = list(map(self.value, data_inputs(node))), list(map(node_name, node.input))
        steered = worst(map(self._steered.get, sources)) if self._steered else None
        live = [x for x in inputs if x is not None]
        is_merge = node.op in kinds.MERGES
        waits = all(name in self._outputs for name in sources[len(inputs) :])
        if not live if is_merge else len(live) < len(inputs) or not waits:
            return False
        if self._seen.get(node.name) == (seen := [*inputs, steered]):
            return False
        self._seen[node.name] = seen
        op = Op(node, live, self._walk.batch, self._walk.ties)
        outputs: _Outputs
        if is_merge:
            merged = self._merge(op, steered)
            if (old := self.value(node.name)) is not None and old.same_as(merged):
                return False
            outputs, steered = [merged, Value((), fault=merged.fault)], None
        elif node.op in kinds.SWITCHES:
            x, choice = live
            if fault := _steering(op, choice):
                x, steered = Value(fault=worst([x.fault, fault])), fault
            index = _known(choice) if node.op != "_SwitchN" else None
            outputs = [x] if index is None else [None, x] if index else [x, None]
        elif node.op == "LoopCond":
            fault = _steering(op, live[0])
            outputs = [Value((), fault=fault and fault.doubted())]
        else:
            outputs = self._walk.outputs(op)
        self._outputs[node.name] = outputs
        if steered:
            self._steered[node.name] = steered
        return True

    def _merge(self, op: Op, steered: Fault | None) -> Value:
        if steered:
            return Value(fault=worst([steered, *(x.fault for x in op.inputs)]))
        old = self.value(op.node.name)
        if old is None:
            return _one_of(op, op.inputs)
        clash, place = op.fault("changes where the rows are", DOUBT), (id(self), op.node.name)
        return reduce(lambda a, b: either(a, b, place, clash), op.inputs, old)


def _known(choice: Value) -> int | None:
    item = choice.items.item() if choice.items is not None and choice.items.size == 1 else None
    return item if isinstance(item, int) else None


def _steering(op: Op, choice: Value) -> Fault | None:
    """Return the fault of letting `choice` decide what runs for all rows."""
    if choice.fault:
        return choice.fault.doubted() if choice.fault.level == POSITION else choice.fault
    return None if choice.is_shared else op.fault("is steered by the batch", DOUBT)


def _moves_windows(op: Op) -> bool:
    """SAME centres its windows, so with a stride their start depends on the size's remainder."""
    if not op.inputs or "strides" not in op.node.attr or op.attr("padding") != "SAME":
        return False
    strides = op.attr("strides")
    pairs = zip(strides, op.inputs[0].shape or [None] * len(strides), strict=False)
    return any(stride > 1 and not isinstance(dim, int) for stride, dim in pairs)


def _selected(op: Op) -> Value:
    """A flag may choose between what is computed for training and for inference."""
    flag, *choices = op.inputs
    if not any(x.fault for x in choices):
        return stepping.step(op)[0]
    index = _known(flag)
    if index is None or op.node.op == "SelectV2":  # That op broadcasts to the other's shape.
        taken = choices if index is None else [choices[not index]]
        fault = worst(x.fault for x in choices)
        is_sure = all(_is_sure(x.fault) for x in taken)
        return Value(fault=fault if is_sure or fault is None else fault.doubted())
    return choices[not index]


def _one_of(op: Op, values: Sequence[Value]) -> Value:
    """Return the result of branches between which no row chooses. A bad one may never run."""
    clash, place = op.fault("has branches that lay the rows out differently", DOUBT), object()
    result = reduce(lambda a, b: either(a, b, place, clash), values)
    if result.fault and not all(_is_sure(x.fault) for x in values):
        return Value(fault=result.fault.doubted())
    return result
