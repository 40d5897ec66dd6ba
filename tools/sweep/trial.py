"""One round on one op, in a process that may not survive it."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tfc
import tfc.eager
from tfc.graphdef import registry
from tfc.graphdef.kernels import lacks_kernel
from tools.sweep import cases
from tools.sweep.cases import Case

_REFUSALS = (tfc.Error, ValueError, TypeError, MemoryError)
_FEEDS_PER_INPUT = 60
_RANDOM_CONSTANTS = 8


class Trial:
    """An op with fixed attributes. `note` is told of each step before it is taken."""

    def __init__(self, op_type: str, seed: int, number: int, note: Callable[..., None]) -> None:
        self._record = registry.record(op_type)
        self._rng = random.Random(f"{seed} {op_type} {number}")
        self._attributes = cases.choose_attributes(self._record, self._rng, plain=not number)
        self._optimised = number % 2 == 1
        self._inputs = cases.flat_inputs(self._record, self._attributes)
        self._names = [argument.name for argument, _ in self._inputs]
        held = (self._attributes.get(key) for key in ("dtype", "T", "element_dtype", "type"))
        content = (
            tfc.int64
            if op_type.startswith(("Stateful", "Rng"))
            else next(filter(None, held), tfc.float32)
        )
        self._dtypes = [content if dtype.is_opaque else dtype for _, dtype in self._inputs]
        changed = {
            k: v for k, v in self._attributes.items() if v != self._record.attributes[k].default
        }
        self._note = lambda how, case=(): note(how, changed, self._names, case)

    def run(self) -> bool:
        """Try the op as fed and on constants, and return whether it ever gave a result."""
        if not self._inputs or lacks_kernel(self._record.type, self._attributes.get):
            return False
        try:
            found = self._feed(cases.first_cases(self._names, self._ranks(), self._rng))
        except _REFUSALS:
            return False
        starts, rng = list(found.values()), self._rng
        tried = list(cases.neighbours(found.get("", starts[-1])))
        rng.shuffle(tried)
        tried += [cases.mutated(rng.choice(starts), rng) for _ in range(_RANDOM_CONSTANTS)]
        for step, case in enumerate(tried):
            self._note("constants", case)
            with suppress(*_REFUSALS), tfc.Graph() as graph:
                op = self._add(
                    graph,
                    [
                        graph.constant(a, t)
                        for a, t in zip(self._arrays(case), self._dtypes, strict=True)
                    ],
                )
                # The kernel is the one that was fed; the optimiser is new.
                if step % 16 == 1 or any(
                    value.shape == cases.TOO_MANY_AXES and dtype.is_integer
                    for value, dtype in zip(case, self._dtypes, strict=True)
                ):
                    with tfc.Session(graph, threads=1, whole_graph=True) as session:
                        session.run(_fetches(op))
        return "" in found

    def _ranks(self) -> list[list[int]]:
        graph = tfc.Graph()
        unknown = [graph.placeholder(dtype) for dtype in self._dtypes]
        ranks: list[list[int]] = [[] for _ in unknown]
        for position, dtype in enumerate(self._dtypes):
            for rank in range(6):
                self._note(f"rank {rank} for {self._names[position]}")
                given = list(unknown)
                given[position] = graph.placeholder(dtype, [None] * rank)
                with suppress(*_REFUSALS):
                    self._add(graph, given)
                    ranks[position].append(rank)
        return ranks

    @contextmanager
    def _runner(self) -> Iterator[Callable[..., Any]]:
        """Yield the op as a function of one array for each input."""
        graph = tfc.Graph()
        feeds = [graph.placeholder(dtype) for dtype in self._dtypes]
        op = self._add(graph, feeds)
        with tfc.Session(graph, threads=1, whole_graph=self._optimised) as session:
            yield session.prepare(feeds, _fetches(op))

    def _feed(self, planned: list[Case]) -> dict[str, Case]:
        """Search from the cases that gave a new answer, and so got past one more of the checks."""
        self._note("open shapes")
        rng = self._rng
        found: dict[str, Case] = {}
        valid: list[Case] = []
        with self._runner() as call:
            for _ in range(len(planned) + _FEEDS_PER_INPUT * (min(len(self._dtypes), 10) + 1)):
                if planned:
                    case = planned.pop(rng.randrange(len(planned)))
                else:
                    answers = list(found)
                    answer = rng.choice(rng.choice((answers, answers[-2:])))
                    if valid and rng.random() < 0.6:
                        case = cases.mutated(rng.choice(rng.choice((valid, valid[:4]))), rng)
                    else:
                        blamed = [i for i, name in enumerate(self._names) if name in answer]
                        case = cases.mutated(found[answer], rng, blamed)
                self._note("feeds", case)
                try:
                    call(*self._arrays(case))
                except _REFUSALS as error:
                    if not (found and cases.is_large(case)):
                        found.setdefault(re.sub(r"\[[\d, ]*\]|[\d-]+", "", str(error)[:160]), case)
                else:
                    found.setdefault("no error", case)
                    if "" not in found and all(0 not in value.shape for value in case):
                        found[""] = case
                        planned += cases.neighbours(case)
                    if all(sum(value.shape) < 30 for value in case):
                        valid.append(case)
            self._note("closing")
        return found

    def _arrays(self, case: Case) -> list[Any]:
        return list(map(cases.array_of, case, self._dtypes))

    def _add(self, graph: Any, tensors: list[tfc.Output]) -> tfc.Operation:
        held = [
            self._held(graph, tensor, dtype, argument.is_ref)
            for (argument, dtype), tensor in zip(self._inputs, tensors, strict=True)
        ]
        op: tfc.Operation = self._apply(graph, held)
        return op

    def _apply(self, ops: Any, tensors: list[Any]) -> Any:
        given: dict[str, list[Any]] = {argument.name: [] for argument in self._record.inputs}
        for (argument, _), tensor in zip(self._inputs, tensors, strict=True):
            given[argument.name].append(tensor)
        inputs = [given[a.name] if a.is_list else given[a.name][0] for a in self._record.inputs]
        attributes = {
            self._record.parameters[name]: value
            for name, value in self._attributes.items()
            if name not in self._record.inferred
        }
        return ops.op(self._record.type, *inputs, **attributes)

    def _held(self, graph: Any, tensor: tfc.Output, dtype: tfc.DType, is_ref: bool) -> Any:
        """Put a tensor into the variable, list or sparse matrix that the op takes."""
        if is_ref:
            variable = graph.op("VariableV2", None, tensor.dtype)[0]
            return graph.assign(variable, tensor, validate_shape=False)
        if dtype is tfc.resource:
            name = f"v{self._rng.random()}"
            handle = graph.var_handle_op(tensor.dtype, None, shared_name=name)
            with graph.control_dependencies(graph.assign_variable_op(handle, tensor)):
                return graph.identity(handle)
        if dtype is tfc.variant and self._record.type in cases.ON_MATRICES:
            tensor = graph.ensure_shape(tensor, (None, None))
            present = graph.where(graph.ones_like(graph.cast(tensor, tfc.float32)))
            return graph.dense_to_csr_sparse_matrix(tensor, present)
        return graph.tensor_list_from_tensor(tensor, -1) if dtype is tfc.variant else tensor


class EagerTrial(Trial):
    """The same search on an op that runs at once, where no shape inference comes first."""

    def run(self) -> bool:
        """Try the op, and return whether it ever gave a result."""
        if lacks_kernel(self._record.type, self._attributes.get):
            return False
        with suppress(*_REFUSALS):
            if self._inputs:
                return "" in self._feed(cases.first_cases(self._names, self._ranks(), self._rng))
            self._note("no inputs")
            with self._runner() as call:
                call()
            return True
        return False

    @contextmanager
    def _runner(self) -> Iterator[Callable[..., Any]]:
        def call(*arrays: Any) -> None:
            handles = map(tfc.TensorHandle, arrays, self._dtypes)
            held = [self._holder(x, t) for x, (_, t) in zip(handles, self._inputs, strict=True)]
            repr(self._apply(tfc.eager, held))  # Printing reads the results.

        with tfc.Context(threads=1, timeout=0.05) as context, context.as_default():
            yield call

    def _holder(self, handle: Any, dtype: tfc.DType) -> Any:
        if dtype is tfc.resource:
            variable = tfc.eager.var_handle_op(handle.dtype, None)
            tfc.eager.assign_variable_op(variable, handle)
            return variable
        return self._held(tfc.eager, handle, dtype, is_ref=False)


def _fetches(op: tfc.Operation) -> list[Any]:
    return [output for output in op if not output.dtype.is_opaque] or [op]
