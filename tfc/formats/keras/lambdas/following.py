"""Following a function's steps with expressions in place of values, which gives its statements.

The statements are nodes of `ast`, which here serves only to hold and to print them. Each side of
a branch is followed to the function's end. What is not understood becomes a name in angle
brackets, so that all before it can be shown, and so that it matters only if it is reached.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfc.formats.keras.lambdas import bytecode
from tfc.formats.keras.lambdas.backslashes import Doubt
from tfc.formats.keras.lambdas.bytecode import Step
from tfc.formats.keras.lambdas.errors import Damaged, Unreadable
from tfc.formats.keras.lambdas.unmarshal import Code

IMPORT = "import_module"
_MAX_BYTES = 2**15
_MAX_STEPS = 20_000  # Over all the ways through a function.
_MAX_NODES = 50_000
_SUSPENDS = 0x20 | 0x80 | 0x200  # The flags of generators and coroutines.


class Function(NamedTuple):
    """What a code does."""

    code: Code
    body: list[ast.stmt]
    floors: bool  # Its `/` is that of Python 2.


def read(codes: Iterable[Code]) -> Function | None:
    """Return the function, or None if no Python that tfc knows has all of its instructions.

    Raises `Unreadable` if two that have them would read it differently.
    """
    found: dict[str, Function] = {}
    for code in codes:
        if len(code.bytecode) > _MAX_BYTES:
            raise Unreadable("has code that is too long to follow")
        for version in bytecode.versions_of(code) if not code.flags & _SUSPENDS else ():
            try:
                follower = _Follower(code, bytecode.decode(code, version))
                function = Function(code, follower.path(0, []), follower.floors)
            except Damaged:
                continue
            found.setdefault("\n".join(map(ast.dump, function.body)), function)
    if len(found) > 1:
        first, second = (text_of(function) for function in [*found.values()][:2])
        raise Unreadable(
            f"has code that may be `{first}` or `{second}`, depending on the Python and the "
            "system that saved it"
        )
    return next(iter(found.values()), None)


def parameters_of(code: Code) -> tuple[list[str], list[str], str | None, str | None]:
    """Return the usual parameters, those by name only, and the names for * and **."""
    end = code.arguments + code.keywords
    rest = iter(code.locals[end:])
    star, stars = (next(rest) if code.flags & flag else None for flag in (4, 8))
    return [*code.locals[: code.arguments]], [*code.locals[code.arguments : end]], star, stars


def text_of(function: Function) -> str:
    """Return the function as Python would spell it."""
    usual, named, star, stars = parameters_of(function.code)
    middle = [f"*{star or ''}"] if star or named else []
    parameters = ", ".join([*usual, *middle, *named, *([f"**{stars}"] if stars else [])])
    if isinstance(first := function.body[0], ast.Return) and first.value is not None:
        return f"lambda {parameters}: {ast.unparse(first.value)}"
    lines = ast.unparse(ast.fix_missing_locations(ast.Module(function.body, []))).splitlines()
    name = function.code.name.strip("<>").replace("lambda", "function")
    return "\n    ".join([f"def {name}({parameters}):", *lines])


def _unread(reason: str) -> ast.Name:
    return ast.Name(f"<{reason}>")


def _literal(value: Any, is_old: bool) -> ast.expr:
    if isinstance(value, Code):
        return _unread("a function of its own")
    if isinstance(value, Doubt):
        return _unread(value.text)
    if isinstance(value, tuple):
        return ast.Tuple([_literal(item, is_old) for item in value])
    if isinstance(value, slice):
        return _slice([_literal(item, is_old) for item in (value.start, value.stop, value.step)])
    if isinstance(value, int | float) and math.copysign(1, value) < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    is_text = is_old and isinstance(value, bytes)
    return ast.Constant(value.decode(errors="replace") if is_text else value)


def _slice(parts: list[ast.expr]) -> ast.Slice:
    return ast.Slice(*(None if _is_none(part) else part for part in parts))


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _is_import(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == IMPORT


def _strings(node: ast.expr) -> list[str]:
    found = [getattr(item, "value", None) for item in getattr(node, "elts", [node])]
    if not all(isinstance(item, str) for item in found):
        raise Damaged
    return [*map(str, found)]


def _spread(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [ast.Starred(node)]


class _Follower:
    """Each action of a step is a method, which changes `stack` and may add to `block`."""

    def __init__(self, code: Code, steps: list[Step]) -> None:
        self.code, self.steps = code, steps
        self.places = {step.offset: i for i, step in reversed([*enumerate(steps)])}
        self.floors = False
        self.taken = self.nodes = self.temporaries = self.at = 0
        self.stack: list[ast.expr | None] = []  # None is the empty place beside what is called.
        self.block: list[ast.stmt] = []
        self.keywords: list[str] = []  # Of the next call.

    def path(self, at: int, stack: list[ast.expr | None]) -> list[ast.stmt]:
        """Return the statements from a step to the function's end."""
        block: list[ast.stmt] = []
        self.at, self.stack, self.block = at, list(stack), block
        while True:
            self.taken += 1
            if self.taken > _MAX_STEPS or self.nodes > _MAX_NODES:
                raise Unreadable("has code that is too long to follow, or has too many branches")
            if self.at >= len(self.steps) or len(self.stack) > self.code.stack + 1:
                raise Damaged
            offset, action, value = self.steps[self.at]
            self.at += 1
            if action.startswith("jump") and value <= offset:
                action, value = "unread", "a loop"
            if last := getattr(self, f"_{action}")(value):
                return [*block, last]

    def _take(self, count: int) -> list[ast.expr]:
        items = [item for item in self._places(count) if item is not None]
        if len(items) != count:
            raise Damaged
        return items

    def _places(self, count: int) -> list[ast.expr | None]:
        if count > len(self.stack):
            raise Damaged
        start = len(self.stack) - count
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _temporary(self) -> ast.Name:
        self.temporaries += 1
        name = f"_{self.temporaries}"
        is_taken = name in (*self.code.locals, *self.code.cells, *self.code.names)
        return self._temporary() if is_taken else ast.Name(name)

    def _keep(self, place: int) -> None:
        """Compute what waits on the stack now, under a name."""
        if (node := self.stack[place]) is not None and not isinstance(node, ast.Constant):
            self.stack[place] = name = self._temporary()
            self.block.append(ast.Assign([name], node))

    def _keep_all(self) -> None:
        for place, node in enumerate(self.stack):
            if node is not None and not _is_import(node):
                self._keep(place)

    def _keep_readers(self, name: str) -> None:
        for place, node in enumerate(self.stack):
            parts = [] if node is None else [*ast.walk(node)]
            self.nodes += len(parts)
            if any(isinstance(part, ast.Name) and part.id == name for part in parts):
                self._keep(place)

    # The ends of a path.

    def _return(self, _: None) -> ast.stmt:
        (value,) = self._take(1)
        if self.stack:
            raise Damaged
        return ast.Return(value)

    def _raise(self, count: int) -> ast.stmt:
        return ast.Raise(next(iter(self._take(count)), None))

    def _unread(self, reason: str) -> ast.stmt:
        return ast.Expr(_unread(reason))

    def _jump_if(self, target: int) -> ast.stmt:
        return self._branch(self.places[target], self.at)

    def _jump_unless(self, target: int) -> ast.stmt:
        return self._branch(self.at, self.places[target])

    def _branch(self, if_true: int, if_false: int) -> ast.stmt:
        (test,), stack = self._take(1), self.stack
        self.nodes += sum(len([*ast.walk(node)]) for node in stack if node is not None)
        first, second = self.path(if_true, stack), self.path(if_false, stack)
        match first, second:
            case [ast.Return(ast.expr() as a)], [ast.Return(ast.expr() as b)]:
                return ast.Return(ast.IfExp(test, a, b))
        return ast.If(test, first, second)

    # The stack.

    def _idle(self, _: None) -> None:
        pass

    def _floors(self, _: None) -> None:
        self.floors = True

    def _jump(self, target: int) -> None:
        self.at = self.places[target]

    def _null(self, _: None) -> None:
        self.stack.append(None)

    def _pop(self, _: None) -> None:
        (node,) = self._take(1)
        if isinstance(node, ast.Call) and not _is_import(node):  # Only a call has effects.
            self._keep_all()
            self.block.append(ast.Expr(node))

    def _copy(self, depth: int) -> None:
        if not 0 < depth <= len(self.stack):
            raise Damaged
        if not isinstance(self.stack[-depth], ast.Name):
            self._keep(-depth)
        self.stack.append(self.stack[-depth])

    def _swap(self, depth: int) -> None:
        if not 0 < depth <= len(self.stack):
            raise Damaged
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    # Names.

    def _constant(self, value: Any) -> None:
        self.stack.append(node := _literal(value, self.code.layout == (2, 7)))
        self.nodes += len([*ast.walk(node)])

    def _load(self, name: str) -> None:
        self.stack.append(ast.Name(name))

    def _store(self, name: str) -> None:
        (value,) = self._take(1)
        self._keep_readers(name)
        match self.block[-1:]:
            case [ast.Assign([ast.Tuple(targets)])] if value not in self.stack:
                # The parts of what was just unpacked take their own names.
                for target in targets:
                    if getattr(target, "value", target) is value and isinstance(value, ast.Name):
                        value.id = name
                        return
        self.block.append(ast.Assign([ast.Name(name)], value))

    def _store_item(self, _: None) -> None:
        value, owner, key = self._take(3)
        self._keep_all()
        self.block.append(ast.Assign([ast.Subscript(owner, key)], value))

    def _unpack(self, form: tuple[int, int | None]) -> None:
        (value,), (count, star) = self._take(1), form
        if count > self.code.stack or count > 256:
            raise Damaged
        names = [self._temporary() for _ in range(count)]
        targets = [ast.Starred(name) if i == star else name for i, name in enumerate(names)]
        self.block.append(ast.Assign([ast.Tuple([*targets])], value))
        self.stack += reversed(names)

    def _import_name(self, name: str) -> None:
        level, parts = self._take(2)
        if (
            isinstance(level, ast.Constant) and level.value
        ):  # Python 2 has -1, which is no constant.
            name = f".{name}"
        name = name.partition(".")[0] if _is_none(parts) else name
        self.stack.append(ast.Call(ast.Name(IMPORT), [ast.Constant(name)], []))

    def _import_from(self, name: str) -> None:
        (module,) = self._take(1)
        if not _is_import(module):
            raise Damaged
        self.stack += [module, ast.Attribute(module, name)]

    def _attribute(self, name: str) -> None:
        self.stack.append(ast.Attribute(self._take(1)[0], name))

    # Operators.

    def _unary(self, operator: type[ast.unaryop]) -> None:
        self.stack.append(ast.UnaryOp(operator(), self._take(1)[0]))

    def _binary(self, operator: type[ast.operator]) -> None:
        left, right = self._take(2)
        self.stack.append(ast.BinOp(left, operator(), right))

    def _in_place(self, operator: type[ast.operator]) -> ast.stmt | None:
        (left, right), following = self._take(2), self.steps[self.at : self.at + 1]
        if not isinstance(left, ast.Name) or [s[1:] for s in following] != [("store", left.id)]:
            return self._unread("a change of an item in place")
        self._keep_all()
        self.block.append(ast.AugAssign(left, operator(), right))
        self.at += 1
        return None

    def _compare(self, operator: type[ast.cmpop]) -> None:
        left, right = self._take(2)
        self.stack.append(ast.Compare(left, [operator()], [right]))

    def _truth(self, _: None) -> None:
        following = [step[1:] for step in self.steps[self.at : self.at + 1]]
        if not any(action.startswith("jump_") or value is ast.Not for action, value in following):
            self._unary(ast.Not)
            self._unary(ast.Not)

    def _index(self, _: None) -> None:
        owner, key = self._take(2)
        self.stack.append(ast.Subscript(owner, key))

    # Containers.

    def _slice(self, count: int) -> None:
        if count not in (2, 3):
            raise Damaged
        self.stack.append(_slice([*self._take(count), ast.Constant(None)][:3]))

    def _tuple(self, count: int) -> None:
        self.stack.append(ast.Tuple(self._take(count)))

    def _list(self, count: int) -> None:
        self.stack.append(ast.List(self._take(count)))

    def _joined(self, count: int) -> None:
        items = [item for part in self._take(count) for item in _spread(part)]
        self.stack.append(ast.List(items))

    def _extend(self, is_several: bool) -> None:
        first, more = self._take(2)
        self.stack.append(ast.List([*_spread(first), *(_spread(more) if is_several else [more])]))

    def _as_tuple(self, _: None) -> None:
        (items,) = self._take(1)
        self.stack.append(ast.Tuple(_spread(items)))

    def _dict(self, count: int) -> None:
        items = self._take(2 * count)
        self.stack.append(ast.Dict([*items[::2]], items[1::2]))

    def _keyed_dict(self, count: int) -> None:
        *values, keys = self._take(count + 1)
        if not isinstance(keys, ast.Tuple) or len(keys.elts) != count:
            raise Damaged
        self.stack.append(ast.Dict([*keys.elts], values))

    def _joined_dict(self, count: int) -> None:
        parts = [p if isinstance(p, ast.Dict) else ast.Dict([None], [p]) for p in self._take(count)]
        keys, values = [k for p in parts for k in p.keys], [v for p in parts for v in p.values]
        self.stack.append(ast.Dict(keys, values))

    def _merge(self, _: None) -> None:
        self._joined_dict(2)

    # Calls.

    def _keywords(self, _: None) -> None:
        self.keywords = _strings(self._take(1)[0])

    def _call(self, form: tuple[int, int]) -> None:
        names, self.keywords = self.keywords, []
        if len(names) > form[0]:
            raise Damaged
        named = [*map(ast.keyword, names, self._take(len(names)))]
        self._finish_call(self._take(form[0] - len(names)), named, form[1])

    def _spread_call(self, form: tuple[bool, int]) -> None:
        named = [ast.keyword(None, node) for node in self._places(form[0]) if node is not None]
        self._finish_call(_spread(self._take(1)[0]), named, form[1])

    def _old_call(self, form: tuple[int, int, bool, bool]) -> None:
        stars, star = self._take(form[3]), self._take(form[2])
        pairs = self._take(2 * form[1])
        names = _strings(ast.Tuple(pairs[::2]))
        named = [*map(ast.keyword, names, pairs[1::2]), *(ast.keyword(None, s) for s in stars)]
        self._finish_call([*self._take(form[0]), *map(ast.Starred, star)], named, 1)

    def _finish_call(self, args: list[ast.expr], named: list[ast.keyword], places: int) -> None:
        called = [node for node in self._places(places) if node is not None]
        if not called:
            raise Damaged
        self.stack.append(ast.Call(called[0], [*called[1:], *args], named))
