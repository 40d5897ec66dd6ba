"""Proving that the terms of a step are those of an LSTM, a GRU or a simple cell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tfc.handles.convert import Array
from tfc.native.calls import Weights
from tfc.passes.lower.steps import SUMS, Applied, Linear, Rows
from tfc.passes.optimize import algebra
from tfc.passes.optimize.algebra import Formula, X, call, clip

_ROUNDING = 3 * float(np.finfo(np.float32).eps)
_MOST_OPS = 8  # Of one activation.


class Found(NamedTuple):
    weights: Weights
    source: Rows  # What the kernel multiplies.
    state: list[Rows]


def cell_of(new: Mapping[Rows, Rows]) -> Found | None:
    """Return the cell that makes `new` values of some parts of a state from the old ones."""
    found = (
        one
        for output in new
        for kind in (_lstm, _gru, _simple)
        for one in kind(output, new)
        if one is not None
    )
    return next(found, None)


def _simple(output: Rows, new: Mapping[Rows, Rows]) -> Iterator[Found | None]:
    activation, total = _activation(new[output])
    yield _joined("simple", [total], [output], [output], {activation}, {"sigmoid"})


def _lstm(output: Rows, new: Mapping[Rows, Rows]) -> Iterator[Found | None]:
    """memory = keep * memory + write * candidate; output = show * activation(memory)."""
    for show, shown in _operands(new[output], "Mul"):
        activation, total = _activation(shown)
        for memory, (kept, added) in product(new, _operands(total, *SUMS)):
            pairs = product(_factor(kept, memory), _operands(added, "Mul"))
            for keep, (write, candidate) in pairs if new[memory] is total else ():
                names, sums = zip(*map(_activation, (write, keep, candidate, show)), strict=True)
                inner, gates = {activation, names[2]}, {*names[:2], names[3]}
                yield _joined("lstm", sums, [output] * 4, [output, memory], inner, gates)


def _gru(output: Rows, new: Mapping[Rows, Rows]) -> Iterator[Found | None]:
    for update, candidate in _blends(new[output], output):
        (gate, update_sum), (activation, total) = _activation(update), _activation(candidate)
        for source in total.weights if isinstance(total, Linear) else ():
            for name, reset_sum in map(_activation, _factor(source, output)):
                sums, fed_back = [update_sum, reset_sum, total], [output, output, source]
                yield _joined("gru", sums, fed_back, [output], {activation}, {gate, name})
        for driven, gated in _operands(total, *SUMS):
            for reset, own in _operands(gated, "Mul"):
                if not (isinstance(own, Linear) and list(own.weights) == [output]):
                    continue
                if not isinstance(driven, Linear) or output in driven.weights:
                    continue
                name, reset_sum = _activation(reset)
                both = Linear(own.width, driven.weights | own.weights, driven.bias)
                sums, names = [update_sum, reset_sum, both], {gate, name}
                yield _joined("gru", sums, [output] * 3, [output], {activation}, names, own.bias)


def _blends(term: Rows, old: Rows) -> Iterator[tuple[Any, Any]]:
    """Yield z and y if a term is z * old + (1 - z) * y, or y + z * (old - y)."""
    for first, second in _operands(term, *SUMS):
        for weight, other in _operands(second, "Mul"):
            if _is_difference(other, old, first):
                yield weight, first
            yield from ((z, other) for z in _factor(first, old) if _is_difference(weight, 1.0, z))


def _is_difference(term: object, first: object, second: object) -> bool:
    return isinstance(term, Applied) and term.node.op == "Sub" and term.operands == [first, second]


def _operands(term: object, *ops: str) -> list[list[Any]]:
    """Return the operands of a sum or a product, in both orders."""
    is_one = isinstance(term, Applied) and term.node.op in ops
    return [term.operands, term.operands[::-1]] if isinstance(term, Applied) and is_one else []


def _factor(term: object, other: Rows) -> list[Any]:
    return [first for first, second in _operands(term, "Mul") if second is other]


def _joined(
    kind: str,
    sums: Sequence[Any],
    fed_back: list[Rows],
    state: list[Rows],
    activations: set[str],
    gate_activations: set[str],
    last_bias: Array | None = None,
) -> Found | None:
    """Each gate's sum must be of the same input, and of its item of `fed_back`."""
    if len(activations) > 1 or len(gate_activations) > 1 or len(set(state)) < len(state):
        return None
    pairs = list(zip(sums, fed_back, strict=True))
    if not all(isinstance(x, Linear) and len(x.weights) == 2 and h in x.weights for x, h in pairs):
        return None
    sources = {source for x, h in pairs for source in x.weights if source is not h}
    if len(sources) > 1 or len({x.width for x in (*sums, *state)}) > 1:
        return None
    source, bias = sources.pop(), np.concatenate([x.bias for x in sums])
    if len({len(x.weights[source]) for x in sums}) > 1:
        return None
    if last_bias is not None:
        bias = np.stack([bias, np.pad(last_bias, (2 * len(last_bias), 0))])
    kernel = np.hstack([x.weights[source] for x in sums])
    recurrent = np.hstack([x.weights[h] for x, h in pairs])
    names = activations.pop(), gate_activations.pop()
    return Found(Weights(kind, kernel, recurrent, bias, *names, bias.ndim == 2), source, state)


@cache
def _spellings() -> dict[str, list[Formula]]:
    """The kernel's activations, by its names."""
    return {
        **{name: [call(name, X)] for name in ("tanh", "sigmoid", "elu", "selu", "softsign")},
        "hard_sigmoid_fifth": [clip(0.2 * X + 0.5, 0.0, 1.0)],
        "hard_sigmoid_sixth": [clip(X + 3, 0.0, 6.0) / 6, clip(X / 6 + 0.5, 0.0, 1.0)],
        "relu": [algebra.relu(X)],
        "relu6": [clip(X, 0.0, 6.0)],
        "silu": [X * call("sigmoid", X)],
    }


def _activation(term: Any) -> tuple[str, Any]:
    """Return the longest activation that ends at a term, and what it is applied to."""
    found, source = ("linear", term), term
    for _ in range(_MOST_OPS):  # What alone decides a term lies on every path, so on this one.
        if not isinstance(source, Applied):
            break
        source = next(x for x in source.operands if isinstance(x, Rows))
        try:
            formula = _formula(term, {source: X}, _MOST_OPS)
        except algebra.IntricateError:
            continue
        for name, spellings in _spellings().items():
            if any(algebra.is_same(formula, wanted, _ROUNDING) for wanted in spellings):
                found = name, source
    return found


def _formula(term: Rows, known: dict[Rows, Formula], depth: int) -> Formula:
    if term not in known:
        if not isinstance(term, Applied) or not depth:
            raise algebra.IntricateError
        given = [_formula(x, known, depth - 1) if isinstance(x, Rows) else x for x in term.operands]
        is_known = term.node.op in algebra.OPS
        known[term] = (
            algebra.apply(term.node, given) if is_known else call(term.node.op.lower(), *given)
        )
    return known[term]
