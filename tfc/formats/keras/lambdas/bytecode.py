"""Decoding instructions as one version of Python would, into a few that all versions share."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tfc.formats.keras.lambdas import opcodes
from tfc.formats.keras.lambdas.errors import Damaged
from tfc.formats.keras.lambdas.opcodes import Version
from tfc.formats.keras.lambdas.unmarshal import Code

_Item = TypeVar("_Item")

# In the order of BINARY_OP's argument, which then repeats them for the forms in place.
_OPERATORS = {
    "ADD": ast.Add,
    "AND": ast.BitAnd,
    "FLOOR_DIVIDE": ast.FloorDiv,
    "LSHIFT": ast.LShift,
    "MATRIX_MULTIPLY": ast.MatMult,
    "MULTIPLY": ast.Mult,
    "MODULO": ast.Mod,
    "OR": ast.BitOr,
    "POWER": ast.Pow,
    "RSHIFT": ast.RShift,
    "SUBTRACT": ast.Sub,
    "TRUE_DIVIDE": ast.Div,
    "XOR": ast.BitXor,
}
_UNARY = {"POSITIVE": ast.UAdd, "NEGATIVE": ast.USub, "NOT": ast.Not, "INVERT": ast.Invert}
_ORDERS = (ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE)
_OUTCOMES = (2, 10, 8, 7, 4, 12)  # From 3.12 on, the argument repeats which outcomes are true.
_TESTS = (ast.In, ast.NotIn, ast.Is, ast.IsNot)
_IDLE = ("NOP", "RESUME", "PRECALL", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS", "PRINT_NEWLINE")
_UNREAD = {
    "a loop": (
        "GET_ITER FOR_ITER SETUP_LOOP BREAK_LOOP POP_BLOCK END_FOR POP_ITER MAP_ADD "
        "LOAD_FAST_AND_CLEAR"
    ),
    "a function of its own": "MAKE_FUNCTION MAKE_CLOSURE LOAD_CLOSURE SET_FUNCTION_ATTRIBUTE",
    "formatted text": "FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE BUILD_STRING",
}
_REASONS = {name: reason for reason, names in _UNREAD.items() for name in names.split()}
_ALIASES: dict[str, list[tuple[str, Any]]] = {
    "POP_TOP": [("pop", None)],
    "PRINT_ITEM": [("pop", None)],
    "DUP_TOP": [("copy", 1)],
    "DUP_TOP_TWO": [("copy", 2), ("copy", 2)],
    "ROT_TWO": [("swap", 2)],
    "ROT_THREE": [("swap", 3), ("swap", 2)],
    "ROT_FOUR": [("swap", 4), ("swap", 3), ("swap", 2)],
    "PUSH_NULL": [("null", None)],
    "BINARY_SUBSCR": [("index", None)],
    "BINARY_SLICE": [("slice", 2), ("index", None)],
    "SLICE+0": [("constant", slice(None)), ("index", None)],
    "SLICE+1": [("constant", None), ("slice", 2), ("index", None)],
    "SLICE+2": [("constant", None), ("swap", 2), ("slice", 2), ("index", None)],
    "SLICE+3": [("slice", 2), ("index", None)],
    "STORE_SUBSCR": [("store_item", None)],
    "STORE_MAP": [("swap", 2), ("dict", 1), ("merge", None)],
    "LIST_TO_TUPLE": [("as_tuple", None)],
    "LOAD_ASSERTION_ERROR": [("load", "AssertionError")],
    "TO_BOOL": [("truth", None)],
    "RETURN_VALUE": [("return", None)],
}
_COUNTED = {
    "COPY": "copy",
    "SWAP": "swap",
    "BUILD_TUPLE": "tuple",
    "BUILD_LIST": "list",
    "BUILD_SLICE": "slice",
    "BUILD_CONST_KEY_MAP": "keyed_dict",
    "RAISE_VARARGS": "raise",
}


class Step(NamedTuple):
    """One thing that an instruction does. `following` has a method for each action."""

    offset: int
    action: str
    value: Any


class Instruction(NamedTuple):
    """An instruction as the bytes have it."""

    offset: int
    name: str
    argument: int
    end: int


def versions_of(code: Code) -> list[Version]:
    """Return the Pythons that write this layout. Their instructions narrow that down."""
    if code.layout == (3, 8):
        # The two sides count jumps in different units, and only 3.10's lines span all of the code.
        spans = sum(code.lines[::2]) == len(code.bytecode)
        return [(3, 10)] if spans and code.lines[:1] != b"\0" else [(3, 8), (3, 9)]
    last = {(2, 7): (2, 7), (3, 5): (3, 7)}.get(code.layout, opcodes.VERSIONS[-1])
    return [version for version in opcodes.VERSIONS if code.layout <= version <= last]


def instructions(data: bytes, version: Version) -> Iterator[Instruction]:
    """Split the bytes. Raises `Damaged` for a number that tfc does not know in this version."""
    table, at, start, extension = opcodes.table(version), 0, 0, 0
    while at < len(data):
        if data[at] not in table:
            raise Damaged
        name, words = table[data[at]]
        width = 1 if version >= (3, 6) else 2 if data[at] >= 90 else 0
        argument = extension << 8 * width | int.from_bytes(data[at + 1 : at + 1 + width], "little")
        at += 1 + width + 2 * words
        if at > len(data) or any(data[at - 2 * words : at]) or argument >> 24:
            raise Damaged
        extension = argument if name == "EXTENDED_ARG" else 0
        if name != "EXTENDED_ARG":
            yield Instruction(start, name, argument, at)
            start = at


def decode(code: Code, version: Version) -> list[Step]:
    """Return the steps of the code. Raises `Damaged` if this version did not write it."""
    found = list(instructions(code.bytecode, version))
    if version >= (3, 11) and not any(item.name == "RESUME" for item in found):
        raise Damaged
    steps = [
        Step(item.offset, action, value)
        for item in found
        for action, value in _actions(code, version, item) or [("idle", None)]
    ]
    targets = {step.value for step in steps if step.action.startswith("jump")}
    if not targets <= {item.offset for item in found}:
        raise Damaged
    return steps


def _at(items: Sequence[_Item], index: int) -> _Item:
    if index >= len(items):
        raise Damaged
    return items[index]


def _actions(code: Code, version: Version, item: Instruction) -> list[tuple[str, Any]]:
    name, n = item.name, item.argument
    group, _, rest = name.partition("_")
    if name in _IDLE:
        return []
    if name in _REASONS or "BACKWARD" in name:
        return [("unread", _REASONS.get(name, "a loop"))]
    if name in _ALIASES:
        return _ALIASES[name]
    if name in _COUNTED:
        return [(_COUNTED[name], n)]
    if "JUMP" in name:
        return _jump(version, item)
    if group in ("LOAD", "STORE", "IMPORT", "RETURN"):
        return _access(code, version, name, n)
    if group == "CALL":
        return _call(version, name, n)
    if group == "UNARY":
        return [("unary", _UNARY[rest])]
    if name == "BINARY_OP":
        if n == 2 * len(_OPERATORS) and version >= (3, 14):
            return [("index", None)]
        in_place, index = divmod(n, len(_OPERATORS))
        return [(_at(("binary", "in_place"), in_place), [*_OPERATORS.values()][index])]
    if group in ("BINARY", "INPLACE"):
        action = "binary" if group == "BINARY" else "in_place"
        return (
            [("floors", None), (action, ast.Div)]
            if rest == "DIVIDE"
            else [(action, _OPERATORS[rest])]
        )
    match name:
        case "COMPARE_OP" if version >= (3, 12):
            index = n >> (4 if version == (3, 12) else 5)
            if _at(_OUTCOMES, index) != n & 15:
                raise Damaged
            return [("compare", _ORDERS[index])]
        case "COMPARE_OP":
            return [("compare", _at(_ORDERS + _TESTS if version < (3, 9) else _ORDERS, n))]
        case "CONTAINS_OP" | "IS_OP":
            return [("compare", _at(_TESTS[2:] if name == "IS_OP" else _TESTS[:2], n))]
        case "KW_NAMES":
            return [("constant", _at(code.constants, n)), ("keywords", None)]
        case "UNPACK_SEQUENCE":
            return [("unpack", (n, None))]
        case "UNPACK_EX":
            return [("unpack", ((n & 255) + (n >> 8) + 1, n & 255))]
        case "BUILD_MAP":
            return [("dict", n if version >= (3, 5) else 0)]
        case "LIST_EXTEND" | "LIST_APPEND" if n == 1:
            return [("extend", name == "LIST_EXTEND")]
        case "DICT_MERGE" | "DICT_UPDATE" if n == 1:
            return [("merge", None)]
        case "BUILD_MAP_UNPACK" | "BUILD_MAP_UNPACK_WITH_CALL":
            return [("joined_dict", n & 255)]
        case "BUILD_LIST_UNPACK":
            return [("joined", n)]
        case "BUILD_TUPLE_UNPACK" | "BUILD_TUPLE_UNPACK_WITH_CALL":
            return [("joined", n), ("as_tuple", None)]
    return [("unread", "a loop")]  # What is left adds to a comprehension.


def _jump(version: Version, item: Instruction) -> list[tuple[str, Any]]:
    name = item.name
    is_relative = version >= (3, 11) or name == "JUMP_FORWARD"
    target = item.argument * (2 if version >= (3, 10) else 1) + (item.end if is_relative else 0)
    if "_IF_" not in name:
        return [("jump", target)]
    if name.endswith("NONE"):
        test = ast.IsNot if "NOT" in name else ast.Is
        return [("constant", None), ("compare", test), ("jump_if", target)]
    jump = ("jump_if" if "TRUE" in name else "jump_unless", target)
    return [("copy", 1), jump, ("pop", None)] if name.endswith("OR_POP") else [jump]


def _access(code: Code, version: Version, name: str, n: int) -> list[tuple[str, Any]]:
    action = "store" if name.startswith("STORE") else "load"
    if name.count("FAST") == 2:
        second = "store" if name.endswith("STORE_FAST") else "load"
        return [(action, _at(code.locals, n >> 4)), (second, _at(code.locals, n & 15))]
    if "FAST" in name or "DEREF" in name:
        return [(action, _at(code.locals if "FAST" in name else code.cells, n))]
    match name:
        case "LOAD_CONST":
            return [("constant", _at(code.constants, n))]
        case "RETURN_CONST":
            return [("constant", _at(code.constants, n)), ("return", None)]
        case "LOAD_SMALL_INT":
            return [("constant", n)]
        case "LOAD_COMMON_CONSTANT":
            return [("load", "AssertionError")] if n == 0 else [("unread", "a loop")]
        case "IMPORT_NAME" | "IMPORT_FROM":
            return [(name.lower(), _at(code.names, n))]
    # A call in 3.11 and later takes one more place on the stack, which the low bit asks for.
    is_global = name == "LOAD_GLOBAL"
    has_bit = version >= ((3, 11) if is_global else (3, 12))
    load = ("load" if is_global else "attribute", _at(code.names, n >> has_bit))
    adds_place = n & 1 if has_bit else name == "LOAD_METHOD" and version >= (3, 11)
    if not adds_place:
        return [load]
    return [("null", None), load] if is_global and version < (3, 13) else [load, ("null", None)]


def _call(version: Version, name: str, n: int) -> list[tuple[str, Any]]:
    places = 2 if version >= (3, 11) else 1
    if version < (3, 6):
        return [("old_call", (n & 255, n >> 8, "VAR" in name, "KW" in name))]
    if name == "CALL_INTRINSIC_1":
        known: dict[int, tuple[str, Any]] = {5: ("unary", ast.UAdd), 6: ("as_tuple", None)}
        if n not in known:
            raise Damaged
        return [known[n]]
    if name == "CALL_FUNCTION_EX":
        return [("spread_call", (version >= (3, 14) or bool(n & 1), places))]
    call = ("call", (n, places))
    return [("keywords", None), call] if name.endswith("KW") else [call]
