"""Judging a node by the conditions of the table.

A condition is a Python expression over the op's attributes and inputs. An input stands for its
elements as a flat vector of integers. A list input `xs` stands for each of its tensors in turn,
and `next_xs` for the one after it. `rank(x)`, `size(x)`, `dim(x, axis)` and `same_shape(x, y, ...)`
ask about shapes, and `len`, `sum`, `prod` and `all` about vectors. An index past the end gives -1,
and vectors can be sliced. `rows(x, T)` is for a sparse matrix, `invertible(x)` for complex ones.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfc.graphdef.checks import table, terms
from tfc.graphdef.checks.terms import Read, Term
from tfc.graphdef.registry import OpRecord
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, shape_text

_OPS = {
    ast.Add: "AddV2",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.FloorDiv: "FloorDiv",
    ast.Mod: "FloorMod",
    ast.Eq: "Equal",
    ast.NotEq: "NotEqual",
    ast.Lt: "Less",
    ast.LtE: "LessEqual",
    ast.Gt: "Greater",
    ast.GtE: "GreaterEqual",
    ast.And: "LogicalAnd",
    ast.Or: "LogicalOr",
}
_SHOWN_VALUES = 8


class Open(NamedTuple):
    """A condition that only a run can settle."""

    text: str
    holds: Term
    reads: dict[str, Read]  # The inputs that it mentions.


class NodeView(Protocol):
    """An op that is about to be added or run. Its tensors are whatever the view makes them."""

    name: str
    record: OpRecord

    def attribute(self, name: str) -> Any:
        """Return an attribute, given or default, in the form of `attributes.decode`."""

    def tensors(self, argument: str) -> Sequence[Any]:
        """Return the tensors of an input: one, unless it is a list."""

    def dtype(self, tensor: Any) -> DType:
        """Return a tensor's type."""

    def shape(self, tensor: Any) -> Shape:
        """Return what is known of a tensor's shape; for a variable's handle, of the variable's."""

    def value(self, tensor: Any) -> Array | None:
        """Return a tensor's value, or None if only a run can tell."""


class Finding(NamedTuple):
    """`problem` ends a sentence that starts with the node. Without one, `open` needs a guard."""

    problem: str | None
    open: list[Open]


def judge(view: NodeView) -> Finding:
    """Apply the table to a node. With all shapes and values known, only `rows` stays open."""
    unsettled = []
    for check in table.checks_of(view.record.type):
        if not check.conditions:
            return Finding(check.says, [])
        for text in check.conditions:
            for reading in _readings(view, text):
                holds = reading.holds()
                if isinstance(holds, Term):
                    if check.guarded:
                        unsettled.append(Open(text, holds, reading.reads))
                elif not holds:
                    lead = f"{reading.filled(check.says)}: it " if check.says else ""
                    return Finding(f"{lead}needs {text}, but {reading.facts()}", [])
    return Finding(None, unsettled)


@cache
def _parsed(text: str) -> tuple[ast.expr, tuple[str, ...]]:
    tree = ast.parse(text, mode="eval").body
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called)
    return tree, tuple(dict.fromkeys(names))


def _readings(view: NodeView, text: str) -> Iterator[_Reading]:
    arguments = {argument.name for argument in view.record.inputs}
    names = _parsed(text)[1]
    given = {name: view.tensors(name) for name in names if name in arguments}
    for name, items in list(given.items()):
        if f"next_{name}" in names:
            given[name], given[f"next_{name}"] = items[:-1], items[1:]
    for index in range(max(map(len, given.values()), default=1) if all(given.values()) else 0):
        tensors = {name: items[min(index, len(items) - 1)] for name, items in given.items()}
        yield _Reading(view, text, {n: Read(x, view.dtype(x)) for n, x in tensors.items()})


class _Reading:
    """One condition, on one choice of tensors."""

    def __init__(self, view: NodeView, text: str, reads: dict[str, Read]) -> None:
        self._view, self.reads = view, reads
        self._tree, self._names = _parsed(text)
        self._values: dict[str, Any] = {}

    def holds(self) -> Any:
        """Return True, False or a `Term`."""
        try:
            return self._evaluate(self._tree)
        except (ZeroDivisionError, ValueError):  # A stride of 0, or vectors of unequal lengths.
            return False

    def filled(self, words: str) -> str:
        """Replace each expression in braces by its value."""
        return re.sub(r"{(.*?)}", lambda match: str(self._evaluate(_parsed(match[1])[0])), words)

    def facts(self) -> str:
        """Say what the names in the condition stand for."""
        facts = []
        for name in self._names:
            if name not in self.reads:
                facts.append(f"{name} is {self._view.attribute(name)}")
                continue
            value = self._values.get(name)
            shown = isinstance(value, np.ndarray) and value.size <= _SHOWN_VALUES
            shape = shape_text(self._view.shape(self.reads[name].tensor))
            facts.append(f"{name} has shape {shape}" + (f" and holds {value}" if shown else ""))
        return ", ".join(facts)

    def _evaluate(self, node: ast.expr) -> Any:
        evaluate = self._evaluate
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._elements(name) if name in self.reads else self._view.attribute(name)
            case ast.UnaryOp(ast.USub(), operand):
                return terms.binary("Sub", 0, evaluate(operand))
            case ast.BinOp(left, op, right):
                return terms.binary(_OPS[type(op)], evaluate(left), evaluate(right))
            case ast.BoolOp(op, [first, *others]):
                result = evaluate(first)
                for other in others:
                    result = terms.logical(_OPS[type(op)], result, partial(evaluate, other))
                return result
            case ast.Compare(left, [op], [right]):
                return terms.binary(_OPS[type(op)], evaluate(left), evaluate(right))
            case ast.Compare(left, [op, *ops], [middle, *rest]):
                first = evaluate(ast.Compare(left, [op], [middle]))
                remainder = ast.Compare(middle, ops, rest)
                return terms.logical("LogicalAnd", first, partial(evaluate, remainder))
            case ast.IfExp(about_attributes, body, otherwise):
                return evaluate(body if evaluate(about_attributes) else otherwise)
            case ast.Subscript(vector, ast.Slice(start, stop, step)):
                bounds = (None if part is None else evaluate(part) for part in (start, stop, step))
                return terms.sliced(evaluate(vector), *bounds)
            case ast.Subscript(vector, index):
                return terms.item(evaluate(vector), evaluate(index))
            case ast.Call(ast.Name("rows"), [ast.Name(name), dtype]):
                return terms.rows_of(self.reads[name], evaluate(dtype))
            case ast.Call(ast.Name("invertible"), [ast.Name(name)]):
                read = self.reads[name]
                return terms.invertible(read, self._view.value(read.tensor))
            case ast.Call(ast.Name("len"), [vector]):
                return terms.length(evaluate(vector))
            case ast.Call(ast.Name("sum" | "prod" | "all" as name), [vector]):
                return terms.reduced(name.title(), evaluate(vector))
            case ast.Call(ast.Name("same_shape"), [ast.Name(name), *others]):
                result = True
                for peer in map(ast.unparse, others):
                    result = terms.logical("LogicalAnd", result, partial(self._same, name, peer))
                return result
            case ast.Call(ast.Name("rank" | "size" | "dim" as measure), [ast.Name(name), *axes]):
                return self._measure(measure, name, *map(evaluate, axes))
        raise SyntaxError(f"a condition cannot hold {ast.unparse(node)}")

    def _elements(self, name: str) -> Any:
        if name not in self._values:
            value = self._view.value(self.reads[name].tensor)
            known = None if value is None else np.ravel(value).astype(np.int64)
            self._values[name] = terms.values_of(self.reads[name]) if known is None else known
        return self._values[name]

    def _measure(self, measure: str, name: str, axis: int = 0) -> Any:
        shape: Any = self._view.shape(self.reads[name].tensor)
        at_run = terms.shape_of(self.reads[name])
        if measure == "rank":
            return terms.length(at_run if shape is None else shape)
        if measure == "dim":
            size = None if shape is None else terms.item(shape, axis)
            return terms.item(at_run, axis) if size is None else size
        if shape is None or None in shape:
            return 0 if 0 in (shape or ()) else terms.reduced("Prod", at_run)
        return math.prod(shape)

    def _same(self, *names: str) -> Any:
        reads = [self.reads[name] for name in names]
        one, other = (self._view.shape(read.tensor) for read in reads)
        if reads[0] == reads[1]:
            return True
        if one is None or other is None or None in one or None in other:
            return terms.same(*map(terms.shape_of, reads))
        return one == other
