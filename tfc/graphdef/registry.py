"""One record per op type, which feeds its call, signature, docstring and type stub."""

from __future__ import annotations

import keyword
import re
from functools import cached_property
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.errors import NotFoundError, did_you_mean
from tfc.graphdef import attributes
from tfc.handles import dtypes, op_list
from tfc.handles.dtypes import DType

# TensorFlow's Python modules call these `axis`, so that keyword is taken too.
_AXES = ("reduction_indices", "split_dim", "concat_dim", "squeeze_dims", "dim")


class Argument(NamedTuple):
    """An input or output. Its type is fixed (`dtype`), or given by the attribute named."""

    name: str
    dtype: DType | None
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)


class Attribute(NamedTuple):
    name: str
    kind: str  # As the registry spells it: "int", "list(type)", ...
    required: bool
    default: Any
    allowed: tuple[Any, ...]  # Empty if anything goes.
    minimum: int | None  # Of an int's value, or of a list's length.


class OpRecord:
    """An OpDef, read once into plain Python values."""

    def __init__(self, op_def: protos.Message) -> None:
        self.type: str = op_def.name
        self.is_stateful: bool = op_def.is_stateful
        self.inputs = tuple(map(_argument, op_def.input_arg))
        self.outputs = tuple(map(_argument, op_def.output_arg))
        self.attributes = {attr.name: _attribute(attr) for attr in op_def.attr}
        self.inferred = frozenset(
            name for i in self.inputs for name in (i.type_attr, i.number_attr, i.type_list_attr)
        ) - {""}
        given = [a for a in self.attributes.values() if a.name not in self.inferred]
        self.required = tuple(a for a in given if a.required)
        self.optional = tuple(a for a in given if not a.required)
        self.takes_functions = any("func" in a.kind for a in self.attributes.values())
        self.positional = (*(i.name for i in self.inputs), *(a.name for a in self.required))

    @cached_property
    def parameters(self) -> dict[str, str]:
        """The Python parameter for each input and attribute, keyed by its registered name."""
        names = (*(argument.name for argument in self.inputs), *self.attributes)
        return {name: python_name(name) for name in names}

    @property
    def result_fields(self) -> list[str]:
        """The field for each output in the method's named tuple."""
        return [f"{a.name}_" if keyword.iskeyword(a.name) else a.name for a in self.outputs]

    @cached_property
    def keywords(self) -> dict[str, str]:
        """The registered name for each accepted keyword."""
        axis = next(({"axis": name} for name in _AXES if name in self.parameters), {})
        return axis | {n: n for n in self.parameters} | {p: n for n, p in self.parameters.items()}


def _argument(arg: protos.Message) -> Argument:
    dtype = dtypes.from_code(arg.type) if arg.type else None
    return Argument(arg.name, dtype, arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref)


def _attribute(attr: protos.Message) -> Attribute:
    required = not attr.HasField("default_value")
    default = None if required or "tensor" in attr.type else attributes.decode(attr.default_value)
    allowed = tuple(attributes.decode(attr.allowed_values) or ())
    minimum = attr.minimum if attr.has_minimum else None
    return Attribute(attr.name, attr.type, required, default, allowed, minimum)


def python_name(name: str) -> str:
    """Return a registered name as a Python identifier that clashes with nothing."""
    return f"{name}_" if keyword.iskeyword(name) or name in ("name", "self") else name


def method_name(op_type: str) -> str:
    """Spell an op type as TensorFlow's generated modules do: Conv2D is conv2d."""
    # A capital starts a word if a small letter is next to it.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^>])(?=[A-Z][a-z])", "_", op_type)
    name = words.replace(">", "_").lower()
    return f"{name}_" if keyword.iskeyword(name) else name


_listed: tuple[int, dict[str, str], list[str]] = (-1, {}, [])


def _listing() -> tuple[int, dict[str, str], list[str]]:
    global _listed
    if _listed[0] != (generation := op_list.generation):
        types = [op.name for op in op_list.all_ops().op]
        _listed = generation, {method_name(t): t for t in types if not t.startswith("_")}, types
    return _listed


def methods() -> dict[str, str]:
    """Return the op type behind each method name. This reads the whole registry, once."""
    return _listing()[1]


_records: dict[str, OpRecord] = {}


def find(op_type: str) -> OpRecord | None:
    """Return a registered op's record, reading only that op's entry."""
    found = _records.get(op_type)
    if found is None and (op_def := op_list.one_op(op_type)) is not None:
        found = _records[op_type] = OpRecord(op_def)
    return found


def record(op_type: str) -> OpRecord:
    """Return a registered op's record. Raises `NotFoundError` with the nearest name."""
    found = find(op_type)
    if found is None:
        hint = did_you_mean(op_type, _listing()[2]) or " A custom op needs its tfc.Library loaded."
        raise NotFoundError(f"no op of type {op_type!r} is registered.{hint}")
    return found
