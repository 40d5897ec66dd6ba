"""A model's call path: from values by position or key to arrays, on one session."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.capi import protos
from tfc.errors import (
    CallError,
    Error,
    InvalidArgumentError,
    ModelFormatError,
    NotFoundError,
    listing,
    nearest,
)
from tfc.graph import walk
from tfc.graph.operation import Output
from tfc.graphdef import kinds
from tfc.graphdef.names import node_name
from tfc.handles.convert import Array
from tfc.handles.pointer import check_open
from tfc.handles.shapes import Shape, compatible
from tfc.models import unfed
from tfc.models.base_runner import BaseRunner, Keys, RunTraits
from tfc.models.inner_tensors import InnerTensors
from tfc.models.signature import Signature, TensorSpec
from tfc.runtime.deadline import Deadline
from tfc.runtime.feeds import Feed
from tfc.runtime.plan import Plan
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.programs.rows.following import Outline
    from tfc.programs.verdicts import Question, Verdict

_CACHED_PLANS = 64
_QUICK_SECONDS = 1e-3


class Side(NamedTuple):
    """The inputs, or the outputs."""

    noun: str
    tensors: dict[str, Output]
    specs: dict[str, TensorSpec]
    # The signature's keys, which also name tensors that are not in use.
    declared: Mapping[str, str]


class _TwinPlan(Plan):
    """For two keys of one tensor. Only one value is fed, so they must agree."""

    twins: Mapping[int, int]  # For the position of each unread feed, that of the one that is read.

    def run(self, session: Session, values: Sequence[Any], *rest: Any, **named: Any) -> list[Array]:
        for unread, read in self.twins.items():
            one, other = (self.feeds[i].accept(values[i]) for i in (unread, read))
            if not np.array_equal(one, other, equal_nan=one.dtype.kind in "fc"):
                raise CallError(
                    f"{self.feeds[unread].label} and {self.feeds[read].label} are one tensor in "
                    "this signature, but their values differ. Give one of them, or the same value"
                )
        return super().run(session, values, *rest, **named)


class Runner(BaseRunner):
    """Runs the tensors of `chosen` on `session`, and keeps a plan for each way of calling.

    `declared` is the file's signature, if one is in use. `init_ops` have run on the session.
    `label` is what errors call the model.
    """

    features: Mapping[str, tuple[Feature, ...]] = {}  # Its model sets them.
    _outline: Outline | None = None

    def __init__(
        self,
        session: Session,
        chosen: Signature,
        declared: Signature | None,
        init_ops: Iterable[str],
        label: str,
        inner: InnerTensors | None = None,
    ) -> None:
        def side(noun: str, names: dict[str, str], keys: dict[str, str]) -> Side:
            tensors = {key: session.graph.output(name) for key, name in names.items()}
            specs = {
                key: TensorSpec(key, t.dtype, merged_shape(t.shape, chosen.shapes.get(t.name)))
                for key, t in tensors.items()
            }
            return Side(noun, tensors, specs, keys)

        self.session, self.inner = session, inner
        self.bound: Mapping[Output, Array] = {}  # Fed in every run.
        self.inputs = side("input", chosen.inputs, declared.inputs if declared else {})
        self.outputs = side("output", chosen.outputs, declared.outputs if declared else {})
        self._init_ops, self._label = list(init_ops), label
        self._output_keys = tuple(chosen.outputs)
        self._has_one_output = len(chosen.outputs) == 1
        self._lock = threading.Lock()
        self._plans: dict[tuple[Keys, Keys | None], Plan] = {}
        self._positional_plans: dict[int, Plan] = {}  # By the number of values.
        self.unary_plan: Plan | None = None  # For one value and one result, once it was called so.

    @property
    def label(self) -> str:
        return self._label

    @property
    def input_specs(self) -> Mapping[str, TensorSpec]:
        return self.inputs.specs

    @property
    def output_specs(self) -> Mapping[str, TensorSpec]:
        return self.outputs.specs

    @cached_property
    def traits(self) -> RunTraits:
        try:
            plan = self.plan(self.required)
        except InvalidArgumentError:  # Such a signature runs only with more feeds than its own.
            return RunTraits(changes_state=True, may_wait=True)
        return RunTraits(plan.traits.changes_state, plan.may_wait)

    def spec(self, name: str) -> TensorSpec:
        feed = self.feed(name)
        return self.inputs.specs.get(name) or TensorSpec(name, feed.dtype, feed.shape)

    def follow_rows(self, question: Question) -> Verdict:
        if self._outline is None:
            from tfc.programs.rows.following import Outline

            self._outline = Outline(*self._graph_and_ends())
        return self._outline.follow(question)

    def _graph_and_ends(self) -> tuple[protos.Message, Mapping[str, str], Mapping[str, str]]:
        """Return a copy of the file's graph, and the tensor of each input and output."""
        check_open(self.session)
        inputs, outputs = (
            {key: tensor.name for key, tensor in side.tensors.items()}
            for side in (self.inputs, self.outputs)
        )
        return self.session.graph.to_graph_def(), inputs, outputs

    def compile(self) -> None:
        """Build the kernels of the usual call, and run no op."""
        self.plan(self.required).compile(self.session)

    def call(self, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Do `Model.__call__`."""
        plan = None if named else self._positional_plans.get(len(values))
        if plan is None:
            plan = self.plan((*self.positional_keys(len(values), named), *named))
            if named:
                values += tuple(named.values())
            elif self._has_one_output and len(values) == 1:
                self.unary_plan = plan
            else:
                self._positional_plans[len(values)] = plan
        results = plan.run(self.session, values)
        return results[0] if self._has_one_output else tuple(results)

    def retry_call(self, error: Exception, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Answer a call that failed with `error` in another way. Here there is none."""
        raise error

    def run(
        self, feeds: dict[str, Any], outputs: Keys | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Do `Model.run`."""
        inputs = tuple(feeds)
        plan = self._plans.get((inputs, outputs)) or self.plan(inputs, outputs)
        results = plan.run(self.session, tuple(feeds.values()), timeout)
        keys = outputs or self._output_keys
        if len(results) == 1:  # `zip` would add a twentieth to a small model's call.
            return {keys[0]: results[0]}
        return dict(zip(keys, results, strict=False))

    def run_in_time(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> dict[str, Array]:
        """A run that is sure to be quick is not worth the trip to another thread."""
        plan = self._plans.get((tuple(feeds), outputs))
        size = sum([x.nbytes if type(x) is np.ndarray else math.inf for x in feeds.values()])
        if plan is not None and size <= plan.quick_bytes:
            deadline.remaining()
            return self.run(feeds, outputs)
        start = time.monotonic()
        results = super().run_in_time(feeds, outputs, deadline)
        is_quick = time.monotonic() - start < _QUICK_SECONDS
        if plan is not None and is_quick and size < math.inf and plan.is_bounded:
            plan.quick_bytes = size
        return results

    def warm_up(self, example: dict[str, Any] | None) -> None:
        """Do `Model.warm_up`."""
        plan = self.plan(self.required if example is None else tuple(example))
        plan.compile(self.session)
        if plan.traits.changes_state:
            return
        if example is not None:
            self.run(example)
        # Made-up values could keep a loop going, and made-up sizes need not suit the model.
        elif not plan.traits.loops and all(map(_only_batch_is_open, plan.feeds)):
            with suppress(Error):
                plan.run(self.session, [_zeros(feed) for feed in plan.feeds])

    def release(self) -> None:
        """Let go of all that keeps the graph's memory alive."""
        super().release()
        self._forget_plans()
        self.bound, self.inner, self._outline = {}, None, None
        self.inputs = self.inputs._replace(tensors={})
        self.outputs = self.outputs._replace(tensors={})

    @cached_property
    def required(self) -> Keys:
        """The keys of the inputs that have no default."""
        check_open(self.session)
        tensors = set(self.inputs.tensors.values())
        return tuple(
            key
            for key, tensor in self.inputs.tensors.items()
            if not unfed.can_go_unfed(tensor, tensors - {tensor}, self._filled_pipelines)
        )

    @cached_property
    def training_flags(self) -> Keys:
        tensors = self.inputs.tensors
        return tuple(key for key in tensors if unfed.inference_value(tensors[key].operation))

    def feed(self, name: str) -> Feed:
        """Describe what a key or a tensor's name accepts."""
        check_open(self.session)
        return Feed.of(self._find_tensor(self.inputs, name), name)

    def tensor(self, name: str) -> Output:
        """Do `Model.tensor`."""
        check_open(self.session)
        inputs, outputs = ({*side.tensors, *side.declared} for side in (self.inputs, self.outputs))
        return self._find_tensor(self.inputs if name in inputs - outputs else self.outputs, name)

    def plan(self, inputs: Keys, outputs: Keys | None = None) -> Plan:
        """Return the plan for these keys or names. Raises if `inputs` do not suffice."""
        plan = self._plans.get((inputs, outputs))
        if plan is None:
            check_open(self.session)
            names = self._output_keys if outputs is None else outputs
            fetches = [self._find_tensor(self.outputs, name) for name in names]
            feeds = self._feeds(inputs)
            if self.inner is not None:
                moved = self.inner.together([*(feed.output for feed in feeds), *fetches])
                feeds = [f._replace(output=t) for f, t in zip(feeds, moved, strict=False)]
                fetches = moved[len(feeds) :]
            if twins := self._twins(inputs):
                plan = _TwinPlan(self.session, feeds, fetches, bound=self.bound)
                plan.twins = twins
            else:
                plan = Plan(self.session, feeds, fetches, bound=self.bound)
            self._refuse_unfed(plan)
            with self._lock:
                plans = self._plans
                if len(plans) >= _CACHED_PLANS:
                    del plans[next(iter(plans))]
                plans[inputs, outputs] = plan
        return plan

    def _forget_plans(self) -> None:
        self._plans, self._positional_plans, self.unary_plan = {}, {}, None

    @cached_property
    def _filled_pipelines(self) -> set[str]:
        graph = self.session.graph
        return unfed.filled_by(walk.ancestors(graph[node_name(name)] for name in self._init_ops))

    def _find_tensor(self, side: Side, name: str) -> Output:
        if not isinstance(name, str):
            raise TypeError(f"an {side.noun} is named by a str, got {name!r}")
        graph = self.session.graph
        if name in side.tensors:
            return side.tensors[name]
        if (tensor := side.declared.get(name, name)) in graph:
            return graph.output(tensor)
        if self.inner is not None and (layer := self.inner.find(name)) is not None:
            return layer
        layers = self.inner.names() if self.inner else ()
        hint = ""
        if best := nearest(name, side.specs):
            hint = f" Did you mean {side.specs[best]}?"
        elif best := nearest(name, (*layers, *(op.name for op in graph))):
            hint = f" Did you mean {best!r}?"
        raise NotFoundError(
            f"no {side.noun} or tensor named {name!r} in {self._label}.{hint} "
            f"The {side.noun}s are: {listing(side.specs)}."
        )

    def _twins(self, names: Keys) -> dict[int, int]:
        """Some signatures give one tensor two keys. Map the earlier position to the last one."""
        tensors = self.inputs.tensors if self.inputs.declared else {}
        keyed = {i: tensors[name] for i, name in enumerate(names) if name in tensors}
        last = {tensor: i for i, tensor in keyed.items()}
        return {i: last[tensor] for i, tensor in keyed.items() if last[tensor] != i}

    def _feeds(self, names: Keys) -> list[Feed]:
        feeds = list(map(self.feed, names))
        for i in self._twins(names):
            unread = self.session.graph.placeholder(feeds[i].dtype, name="tfc_unread")
            feeds[i] = feeds[i]._replace(output=unread)
        return feeds

    def _refuse_unfed(self, plan: Plan) -> None:
        fed = {*(feed.output for feed in plan.feeds), *self.bound}
        lacking = unfed.unfed_ops(plan.traits.operations, fed, self._filled_pipelines)
        if not lacking:
            return
        running = {op for ops in plan.traits.operations.values() for op in ops}
        tensors = self.inputs.tensors
        specs = [
            self.inputs.specs[key]
            for key in self.required
            if tensors[key] not in fed and tensors[key].operation in running
        ]
        names = listing(specs or [repr(op.name) for op in lacking])
        if queues := [op for op in lacking if op.type in kinds.QUEUE_READS]:
            raise ModelFormatError(
                f"the run would wait forever on the input queue behind {queues[0].name!r}, which "
                f"only a training program fills. Feed {names} instead, naming it in inputs=."
            )
        raise CallError(
            f"the outputs need a value for {names}{'' if specs else ', so feed that too'}"
            + unfed.advice(lacking)
        )


def merged_shape(static: Shape, declared: Shape) -> Shape:
    """A signature may know more than the graph, but old ones are also plain wrong."""
    if static is None or declared is None or not compatible(static, declared):
        return declared if static is None else static
    return tuple(b if a is None else a for a, b in zip(static, declared, strict=True))


def _only_batch_is_open(feed: Feed) -> bool:
    return feed.shape is not None and None not in feed.shape[1:] and feed.dtype.size > 0


def _zeros(feed: Feed) -> Array:
    return np.zeros([1 if size is None else size for size in feed.shape or ()], feed.dtype.numpy)
