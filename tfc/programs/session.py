"""A Program on a session, which takes any of its graph's tensors as an input or an output."""

from __future__ import annotations

import threading
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import (
    CallError,
    InvalidArgumentError,
    ModelFormatError,
    NotFoundError,
    listing,
    nearest,
)
from tfc.graph import walk
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.names import node_name
from tfc.graphdef.structure import Structure
from tfc.handles.convert import Array
from tfc.handles.pointer import check_open
from tfc.handles.shapes import Shape, merged_shape
from tfc.inputs.specs import Keys, TensorSpec, Traits
from tfc.programs.program import Feeds, Program, Results, unfed_error
from tfc.runtime.feeds import Feed
from tfc.runtime.plan import Plan
from tfc.runtime.session import Session

_CACHED_PLANS = 64
_STAGING_AREA = ""  # It has no op of its own to be named by.


class Signature(NamedTuple):
    """Tensor names (as "op:0") by key, and the shapes that the file declares for them."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    shapes: dict[str, Shape]
    structure: Structure | None = None  # Of all that the file declares, whichever keys are here.

    @property
    def fed(self) -> set[str]:
        """The input tensors."""
        return set(self.inputs.values())

    @property
    def fetched(self) -> list[str]:
        """The output tensors."""
        return list(self.outputs.values())


class _TwinPlan(Plan):
    """For two keys of one tensor. Only one value is fed, so they must agree."""

    twins: Mapping[int, int]  # For the position of each unread feed, that of the one that is read.

    def run(self, session: Session, values: Sequence[Any], *rest: Any, **named: Any) -> list[Array]:
        for unread, read in self.twins.items():
            one, other = (self.feeds[i].accept(values[i]) for i in (unread, read))
            if not np.array_equal(one, other, equal_nan=one.dtype.kind in "fc"):
                raise CallError(
                    f"{self.feeds[unread].label} and {self.feeds[read].label} are one tensor in "
                    "this signature, but their values differ. Give one of them, or the same value."
                )
        return super().run(session, values, *rest, **named)


class SessionProgram(Program):
    """Runs the tensors of `chosen`, and keeps a plan for each way of calling.

    `declared` is the file's signature, if one is in use: its keys also name tensors that are not
    chosen. `init_ops` have run on the session. `flags` are the training flags, by their nodes.
    """

    def __init__(
        self,
        session: Session,
        chosen: Signature,
        declared: Signature | None,
        init_ops: Iterable[str],
        label: str,
        flags: Mapping[str, str],
    ) -> None:
        def specs(tensors: dict[str, Output]) -> dict[str, TensorSpec]:
            return {
                key: TensorSpec(key, x.dtype, merged_shape(x.shape, chosen.shapes.get(x.name)))
                for key, x in tensors.items()
            }

        super().__init__()
        graph, self.session = session.graph, session
        self._declared, self._flags = declared or Signature({}, {}, {}), flags
        self.fed = {key: graph.output(name) for key, name in chosen.inputs.items()}
        self.fetched = {key: graph.output(name) for key, name in chosen.outputs.items()}
        self.inputs, self.outputs, self._keys = (
            specs(self.fed),
            specs(self.fetched),
            tuple(self.fetched),
        )
        self._lock = threading.Lock()
        self._plans: dict[tuple[Keys, Keys | None], Plan] = {}
        self._filled = _filled_by(walk.ancestors(graph[node_name(name)] for name in init_ops))
        required = tuple(key for key, tensor in self.fed.items() if not self._can_go_unfed(tensor))
        self.traits = Traits(label, required, changes_state=True, may_wait=True)
        try:
            plan = self.plan(required)
        except InvalidArgumentError:  # Such a signature runs only with more feeds than its own.
            return
        self.traits = Traits(label, required, plan.traits.changes_state, plan.may_wait)
        if len(required) == len(self.fetched) == 1:
            self.unary = partial(plan.run_one, session)

    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        inputs = tuple(feeds)
        plan = self._plans.get((inputs, outputs)) or self.plan(inputs, outputs)
        results = plan.run(self.session, tuple(feeds.values()), timeout)
        keys = outputs or self._keys
        if len(results) == 1:  # `zip` would add a twentieth to a small model's call.
            return {keys[0]: results[0]}
        return dict(zip(keys, results, strict=False))

    def spec(self, name: str) -> TensorSpec:
        tensor = self._find("input", name)
        return self.inputs.get(name) or TensorSpec(name, tensor.dtype, tensor.shape)

    def prepare(self, inputs: Keys | None = None) -> None:
        self.plan(self.traits.required if inputs is None else inputs).compile(self.session)

    def is_bounded(self, inputs: Keys, outputs: Keys | None) -> bool:
        return self.plan(inputs, outputs).is_bounded

    def count_ops(self) -> int:
        """Return how many of the graph's ops the outputs need, constants and inputs aside."""
        ops = walk.ancestors((x.operation for x in self.fetched.values()), set(self.fed.values()))
        return sum(op.type not in kinds.CONSTANTS for op in ops)

    def tensor(self, name: str) -> Output:
        """Do `Model.tensor`."""
        inputs, outputs = (
            {*self.fed, *self._declared.inputs},
            {*self.fetched, *self._declared.outputs},
        )
        return self._find("input" if name in inputs - outputs else "output", name)

    def plan(self, inputs: Keys, outputs: Keys | None = None) -> Plan:
        """Return the plan for these keys or names. Raises if `inputs` do not suffice."""
        if (plan := self._plans.get((inputs, outputs))) is not None:
            return plan
        fetches = [
            self._find("output", name) for name in (self._keys if outputs is None else outputs)
        ]
        feeds, twins = (
            [Feed.of(self._find("input", name), name) for name in inputs],
            self._twins(inputs),
        )
        for i in twins:
            unread = self.session.graph.placeholder(feeds[i].dtype, name="tfc_unread")
            feeds[i] = feeds[i]._replace(output=unread)
        moved = self.together([*(feed.output for feed in feeds), *fetches])
        feeds = [feed._replace(output=x) for feed, x in zip(feeds, moved, strict=False)]
        plan = (_TwinPlan if twins else Plan)(self.session, feeds, moved[len(feeds) :])
        if isinstance(plan, _TwinPlan):
            plan.twins = twins
        self._refuse_unfed(plan)
        with self._lock:
            plans = self._plans
            if len(plans) >= _CACHED_PLANS:
                del plans[next(iter(plans))]
            plans[inputs, outputs] = plan
        return plan

    def together(self, tensors: list[Output]) -> list[Output]:
        """Return the tensors that stand for these in one run."""
        return tensors

    def _find_layer(self, name: str) -> Output | None:
        return None

    def _layer_names(self) -> list[str]:
        return []

    def _release(self) -> None:
        """Let go of all that keeps the graph's memory alive."""
        super()._release()
        self._plans, self.fed, self.fetched = {}, {}, {}

    def _find(self, noun: str, name: str) -> Output:
        if not isinstance(name, str):
            raise TypeError(f"an {noun} is named by a str, got {name!r}")
        check_open(self.session)
        graph, is_input = self.session.graph, noun == "input"
        tensors, specs = (self.fed, self.inputs) if is_input else (self.fetched, self.outputs)
        if name in tensors:
            return tensors[name]
        declared = self._declared.inputs if is_input else self._declared.outputs
        if (tensor := declared.get(name, name)) in graph:
            return graph.output(tensor)
        if (layer := self._find_layer(name)) is not None:
            return layer
        hint = ""
        if best := nearest(name, specs):
            hint = f" Did you mean {specs[best]}?"
        elif best := nearest(name, (*self._layer_names(), *(op.name for op in graph))):
            hint = f" Did you mean {best!r}?"
        raise NotFoundError(
            f"no {noun} or tensor named {name!r} in {self.traits.label}.{hint} "
            f"The {noun}s are: {listing(specs)}."
        )

    def _twins(self, names: Keys) -> dict[int, int]:
        """Some signatures give one tensor two keys. Map the earlier position to the last one."""
        tensors = self.fed if self._declared.inputs else {}
        keyed = {i: tensors[name] for i, name in enumerate(names) if name in tensors}
        last = {tensor: i for i, tensor in keyed.items()}
        return {i: last[tensor] for i, tensor in keyed.items() if last[tensor] != i}

    def _can_go_unfed(self, tensor: Output) -> bool:
        """Whether an input has a default, or a pipeline that works."""
        op, others = tensor.operation, set(self.fed.values()) - {tensor}
        if op.type != "PlaceholderWithDefault" and op.type not in kinds.ITERATOR_READS:
            return False
        by_type: dict[str, list[Operation]] = {}
        for ancestor in walk.ancestors([op], others):
            by_type.setdefault(ancestor.type, []).append(ancestor)
        return not _unfed_ops(by_type, others, self._filled)

    def _refuse_unfed(self, plan: Plan) -> None:
        fed = {feed.output for feed in plan.feeds}
        if not (lacking := _unfed_ops(plan.traits.operations, fed, self._filled)):
            return
        running = {op for ops in plan.traits.operations.values() for op in ops}
        specs = [
            self.inputs[key]
            for key in self.traits.required
            if self.fed[key] not in fed and self.fed[key].operation in running
        ]
        names = listing(specs or [repr(op.name) for op in lacking])
        if queues := [op for op in lacking if op.type in kinds.QUEUE_READS]:
            raise ModelFormatError(
                f"the run would wait forever on the input queue behind {queues[0].name!r}, which "
                f"only a training program fills. Feed {names} instead, naming it in inputs=."
            )
        flags = {op.name: self._flags[op.name] for op in lacking if op.name in self._flags}
        raise unfed_error(names if specs else f"{names}, so feed that too", flags)


def _unfed_ops(
    operations: Mapping[str, list[Operation]], fed: Container[Output], filled: Container[str]
) -> list[Operation]:
    """Return those of a run's ops (given by type) that nothing supplies with data.

    `filled` names the queues and iterators that an init op has filled.
    """
    fillers = (op for t in operations if t in kinds.PIPELINE_FILLERS for op in operations[t])
    filled_now = _filled_by(fillers)

    def has_data(reader: Operation) -> bool:
        stores = walk.producers(reader)
        names = [store.name for store in stores] or [_STAGING_AREA]
        starts_itself = any(store.type == "OneShotIterator" for store in stores)
        return starts_itself or any(name in filled or name in filled_now for name in names)

    found: list[Operation] = []
    for op_type, ops in operations.items():
        if op_type in kinds.PLACEHOLDERS:
            # Waiting for a placeholder is satisfied by feeding it.
            found += (op for op in ops if op[0] not in fed)
        elif op_type in kinds.ITERATOR_READS or op_type in kinds.QUEUE_READS:
            found += (op for op in ops if not has_data(op))
    return found


def _filled_by(operations: Iterable[Operation]) -> set[str]:
    """Name the queues and iterators that these ops fill."""
    names: set[str] = set()
    for op in operations:
        if op.type in kinds.STAGING:
            names.add(_STAGING_AREA)
        elif op.type in kinds.PIPELINE_FILLERS:
            names.update(store.name for store in walk.producers(op))
    return names
