"""Choosing between branches, with If and Case ops that keep what their gradient will need."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.graph import building, constants, nest
from tfc.graph.flow import bodies, loops
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def cond(
    graph: Graph, pred: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], name: str
) -> Any:
    """See `Graph.cond`."""
    if not (callable(if_true) and callable(if_false)):
        raise TypeError("the branches of cond are functions without arguments, such as lambda: x")
    name = building.unique_name(graph, name)
    selector = loops.predicate(graph, pred, "the predicate of cond")
    branches, returned = [BodyGraph(graph), BodyGraph(graph)], []
    for body, build in zip(branches, (if_true, if_false), strict=True):
        with body.entered():
            returned.append(build())
    form = _shared_form(*returned)
    sides = [nest.flatten_like(form, side, "what the false branch returns") for side in returned]
    pairs = list(zip(*sides, strict=True))
    results: list[list[Output]] = [[], []]
    for i, pair in enumerate(pairs):
        if _is_action(pair[0]) != _is_action(pair[1]):
            raise InvalidArgumentError(
                f"result {i} of cond is a value in one branch only: {pair[0]!r} and {pair[1]!r}"
            )
        dtype = _shared_dtype(pair)
        for body, leaf, found in zip(branches, pair, results, strict=True):
            with body.entered():
                if not _is_action(leaf):
                    what = f"result {i} of each branch of cond"
                    found.append(constants.convert(graph, leaf, dtype, "Const", what))
                elif leaf is not None:
                    body.require(leaf)
    *outputs, done = choose(graph, selector, branches, results, name)
    values = iter(outputs)
    if form is None:
        return done.operation
    actions = [None if a is None and b is None else done.operation for a, b in pairs]
    leaves = [a if _is_action(p[0]) else next(values) for p, a in zip(pairs, actions, strict=True)]
    return nest.pack_like(form, leaves)


def _shared_form(first: Any, second: Any) -> Any:
    """Return `first`, less its lists that spell a tensor which `second` has in their place."""
    for items, tensor in ((first, second), (second, first)):
        if isinstance(items, list | tuple) and isinstance(tensor, Symbolic | np.ndarray):
            has_tensors = next(constants.symbols_in(items), None) is not None
            if has_tensors and (tensor.shape is None or len(tensor.shape) != _rank(items)):
                raise InvalidArgumentError(
                    f"what the branches of cond return: expected {len(items)} items from both, "
                    f"got {items!r} and {tensor!r}"
                )
            return tensor
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        if len(first) == len(second):
            return nest.sequence_like(first, list(map(_shared_form, first, second)))
    elif isinstance(first, Mapping) and isinstance(second, Mapping):
        return {key: _shared_form(item, second.get(key)) for key, item in first.items()}
    return first


def _rank(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + max(map(_rank, value), default=0)
    return len(getattr(value, "shape", None) or ())


def _shared_dtype(pair: tuple[Any, Any]) -> dtypes.DType | None:
    """Choose by a tensor, else by a NumPy value, else by the wider of Python's numbers."""
    if _is_action(pair[0]):
        return None
    if (symbol := next(constants.symbols_in(pair), None)) is not None:
        return symbol.dtype
    typed = list(filter(constants.is_typed, pair))
    found = [constants.natural_dtype(leaf, "a result of cond") for leaf in typed[:1] or pair]
    return max(found, key=lambda d: (d.is_complex, d.is_floating, d is dtypes.int64))


def _is_action(leaf: Any) -> bool:
    return leaf is None or (isinstance(leaf, Operation) and not len(leaf))


def choose(
    graph: Graph,
    selector: Output,
    branches: Sequence[BodyGraph],
    results: Sequence[Sequence[Output]],
    name: str,
    op_type: str = "If",
) -> list[Output]:
    """Add an If or a Case. Return its results, then a tensor that waits for its side effects."""
    columns = []
    for body, values in zip(branches, results, strict=True):
        with body.entered():
            columns.append(body.after_side_effects([*values, graph.constant(True, name="done")]))
    count = len(columns[0])
    if not building.for_xla(graph):  # XLA wants equal shapes from all branches.
        for owner, kept in [(body, bodies.values_to_keep(body.graph)) for body in branches]:
            for body, column in zip(branches, columns, strict=True):
                column += kept if body is owner else [_filler(body, value) for value in kept]
    rows = list(zip(*columns, strict=True))
    captured = bodies.captured_by(branches)
    names = [b.install("branch", c, captured) for b, c in zip(branches, columns, strict=True)]
    functions: dict[str, Any] = {"branches": names}
    if op_type == "If":
        functions = {"then_branch": names[0], "else_branch": names[1]}
    op = bodies.control_flow_op(
        graph,
        op_type,
        name,
        [selector, captured],
        Tout=[row[0].dtype for row in rows],
        output_shapes=[reduce(bodies.common_shape, [y.shape for y in row]) for row in rows],
        **functions,
    )
    for output, row in zip(op[:count], rows, strict=False):
        if len({value._contents() for value in row}) == 1:
            output._share_contents(row[0])
    return bodies.visible_outputs(op, range(count), name, witness=None)


def _filler(body: BodyGraph, like: Output) -> Output:
    """Return what a branch gives in the place where another one keeps `like`."""
    with body.entered(), building.only_on(body.graph, like.device):
        if like.dtype is dtypes.variant:
            return body.graph.empty_tensor_list(-1, -1, dtypes.float32, name="filler")
        return body.graph.constant(np.empty(0, like.dtype.numpy), like.dtype, name="filler")
