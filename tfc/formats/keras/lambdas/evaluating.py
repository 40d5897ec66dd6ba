"""Building the ops that a function's statements stand for."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfc.formats.keras.lambdas import calls, constants, names, operators, values
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.following import IMPORT, Function
from tfc.formats.keras.lambdas.values import Named
from tfc.formats.keras.layer import Layer

# The items of all the values that are used. Short code can make lists that double in each line.
_MAX_ITEMS = 2**19
_ELEMENTS_PER_ITEM = 64


class Evaluator:
    """One call of a function, whose `scope` starts with its arguments and its closure."""

    def __init__(
        self, layer: Layer, function: Function, scope: dict[str, Any], stated: Mapping[str, Any]
    ) -> None:
        self.layer, self.function, self.scope, self.stated = layer, function, scope, stated
        self.items = 0

    def result(self, block: list[ast.stmt]) -> Any:
        """Return what the statements return."""
        *statements, last = block
        for statement in statements:
            self._do(statement)
        match last:
            case ast.If(test, body, orelse):
                return self.result(body if values.truth(self._value(test)) else orelse)
            case ast.Return(ast.expr() as node) | ast.Expr(node):
                return self._value(node)
        raise Unreadable("raises an error for this input")

    def _do(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([target], node):
                self._assign(target, self._value(node))
            case ast.AugAssign(ast.Name() as target, op, node):
                old = self._value(target)
                new = self._binary(op, old, self._value(node))
                if isinstance(old, list) and isinstance(new, list):
                    old[:] = new
                elif isinstance(old, np.ndarray | values.Saved):
                    raise Unreadable(f"changes the array `{target.id}` in place")
                else:
                    self._assign(target, new)
            case ast.Expr(ast.Call(ast.Attribute(node, "append"), [item], [])):
                self._own_list(node).append(self._value(item))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "set_shape"), [shape], [])):
                self.scope[name] = calls.with_shape(self._named(name), self._value(shape))
            case ast.Expr(node):
                self._value(node)

    def _own_list(self, node: ast.expr) -> list[Any]:
        if not isinstance(found := self._value(node), list):
            raise Unreadable(f"changes `{ast.unparse(node)}`, which is no list of its own")
        return found

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.scope[name] = value
            case ast.Subscript(owner, key):
                self._own_list(owner)[int(values.constant(self._value(key)))] = value
            case ast.Tuple(targets):
                items = constants.items_of(value)
                for at, part in enumerate(targets):
                    if isinstance(part, ast.Starred) and len(items) >= len(targets) - 1:
                        end = at + len(items) - len(targets) + 1
                        items[at:end] = [items[at:end]]
                if len(items) != len(targets):
                    raise Unreadable(f"unpacks {len(items)} values into {len(targets)} names")
                for part, item in zip(targets, items, strict=True):
                    self._assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _value(self, node: ast.expr) -> Any:
        value = self._computed(node)
        pending = [value]
        while pending:
            item = pending.pop()
            self.items += 1 + (item.size // _ELEMENTS_PER_ITEM if type(item) is np.ndarray else 0)
            if self.items > _MAX_ITEMS or (isinstance(item, int) and item.bit_length() > 1024):
                raise Unreadable("works with more data than tfc follows")
            if isinstance(item, dict):
                pending += item.values()
            elif isinstance(item, slice):
                pending += item.start, item.stop, item.step
            elif isinstance(item, list | tuple):
                pending += item
        return value

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name)
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.List(items):
                return self._items(items)
            case ast.Dict(keys, items):
                return self._dict([None if k is None else self._value(k) for k in keys], items)
            case ast.Slice(start, stop, step):
                return slice(*(part and self._value(part) for part in (start, stop, step)))
            case ast.Subscript(owner, key):
                return operators.index(self._value(owner), self._value(key))
            case ast.Attribute(owner, name):
                return calls.attribute(self.layer, self._value(owner), name)
            case ast.UnaryOp(op, operand):
                return operators.unary(self.layer, type(op), self._value(operand))
            case ast.BinOp(left, op, right):
                return self._binary(op, self._value(left), self._value(right))
            case ast.Compare(left, [op], [right]):
                return operators.compare(self.layer, type(op), *self._items([left, right]))
            case ast.IfExp(test, body, orelse):
                return self._value(body if values.truth(self._value(test)) else orelse)
            case ast.Call(ast.Name(name), [ast.Constant(str(path))], []) if name == IMPORT:
                if not names.PATH.fullmatch(path):
                    raise Unreadable(f"imports `{path}`, which tfc does not know")
                return names.module(path, path)
            case ast.Call(function, args, keywords):
                called, given = self._value(function), self._items(args)
                named = self._dict([k.arg for k in keywords], [k.value for k in keywords])
                return calls.call(self.layer, called, given, named)
        raise Unreadable(f"has `{ast.unparse(node)}`, which tfc does not follow")

    def _binary(self, op: ast.operator, x: Any, y: Any) -> Any:
        return operators.binary(self.layer, type(op), x, y, self.function.floors)

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            is_spread = isinstance(node, ast.Starred)
            value = self._value(node.value if isinstance(node, ast.Starred) else node)
            items += constants.items_of(value) if is_spread else [value]
        return items

    def _dict(self, keys: list[Any], nodes: list[ast.expr]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in zip(keys, map(self._value, nodes), strict=True):
            if key is None and not isinstance(value, dict):
                raise Unreadable("has a dict whose keys are not all text")
            found.update(value if key is None else {key: value})
        return found

    def _named(self, name: str) -> Any:
        code = self.function.code
        if name.startswith("<"):
            raise Unreadable(f"has {name.strip('<>')}")
        if name in self.scope:
            return self.scope[name]
        if name in code.locals or name in code.cells:
            raise Unreadable(f"uses `{name}`, which has no value")
        found = self.stated[name] if name in self.stated else names.global_named(self.layer, name)
        return calls.resolved(found) if isinstance(found, Named) else found
