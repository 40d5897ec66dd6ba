"""Which ops are swept, and the attributes and inputs that they are given."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import tfc
from tfc.graphdef import kinds, registry
from tfc.graphdef.kernels import kernels, lacks_kernel
from tfc.graphdef.registry import Argument, Attribute, OpRecord

# These wait for a peer or a device, or make and take handles only.
_NOT_COMPUTE = kinds.Kind(
    r"\w*(Collective|Nccl|TPU|Xla|Debug|Iterator|Accumulator|Barrier|Reader|Queue|Mutex)\w*"
    r" Send Recv (Ordered)?Map\w+ Batch Unbatch\w*"
    r" Ref\w+ TensorArray\w* Stack\w* Lookup\w+ InitializeTable\w*"
    r" \w*Stage\w* \w*Unstage\w* \w*SessionTensor GetSessionHandle\w* DestroyTemporaryVariable"
)
_LEFT_OUT = kinds.REACHES_OUTSIDE | kinds.CALLERS | kinds.DATASETS | kinds.FRAMING | _NOT_COMPUTE
_ON_VARIABLES = kinds.Kind(r"Resource\w+ Assign\w+ Stateful\w+ Rng\w+ ReadVariableOp VariableShape")
ON_LISTS = kinds.Kind(r"TensorList\w+")
ON_MATRICES = kinds.Kind(r"(CSR)?SparseMatrix\w+")
_TYPES = "float32 int32 int64 quint8 qint8 qint32 complex64 string float64 uint8 bool float16"
_SIZES = (0, 1, 1, 2, 2, 3, 4, 5)
_LARGE = 1000  # Far enough past the end of a buffer to be noticed.
TOO_MANY_AXES = (300,)  # For an input that is itself a shape.
_MAX_ELEMENTS = 40_000


class Value(NamedTuple):
    """An input: its shape, and the numbers that are repeated to fill it."""

    shape: tuple[int, ...]
    fill: tuple[int, ...] = (1,)

    def __repr__(self) -> str:
        return f"{list(self.shape)}:{','.join(map(str, self.fill))}".replace(" ", "")


Case = tuple[Value, ...]


def swept_ops() -> list[str]:
    """Name the ops that compute on the CPU from tensors, variables, lists or sparse matrices."""

    def can_feed(op_type: str, argument: Argument) -> bool:
        if argument.dtype is tfc.resource:
            return op_type in _ON_VARIABLES
        return argument.dtype is not tfc.variant or op_type in ON_LISTS or op_type in ON_MATRICES

    return [
        op_type
        for op_type in sorted(registry.methods().values())
        if op_type not in _LEFT_OUT
        and (inputs := registry.record(op_type).inputs)
        and all(can_feed(op_type, argument) for argument in inputs)
        and any(kernels(op_type, device) for device in ("CPU", "DEFAULT"))
    ]


def eager_ops() -> list[str]:
    """Name the swept ops, and those left out that might miss a session when they run at once."""
    left_out = kinds.REACHES_OUTSIDE | kinds.CALLERS
    return sorted(
        {*swept_ops()}
        | {
            op_type
            for op_type in registry.methods().values()
            if op_type not in left_out
            and (op_type in _LEFT_OUT or not registry.record(op_type).inputs)
            and kernels(op_type, "CPU")
        }
    )


def choose_attributes(record: OpRecord, rng: random.Random, plain: bool) -> dict[str, Any]:
    """Return attributes for which there is a kernel. `plain` keeps to defaults and usual types."""
    values: dict[str, Any] = {}
    for attempt in range(60):
        for name, attribute in record.attributes.items():
            usual = (plain or rng.random() < 0.6) and attempt < 2
            if attribute.required or not usual:
                values[name] = _attribute(record, attribute, rng, usual)
            else:
                values[name] = attribute.default
        if not lacks_kernel(record.type, values.get):
            break
    return values


def _attribute(record: OpRecord, attribute: Attribute, rng: random.Random, usual: bool) -> Any:
    name, kind, least = attribute.name, attribute.kind, attribute.minimum or 0
    if "type" in kind:
        types = [t for t in map(tfc.as_dtype, _TYPES.split()) if t in (attribute.allowed or [t])]
        types = types or list(attribute.allowed)
        dtype = types[0] if usual else rng.choice(types)
        return dtype if kind == "type" else [dtype] * max(least, 1)
    if kind == "string" and attribute.allowed:
        return rng.choice([item for item in attribute.allowed if item != "EXPLICIT"])
    if kind == "bool":
        return rng.random() < 0.5
    if kind == "int" and not name.endswith(("seed", "seed2")):
        return max(least, 2 if usual else rng.randrange(4))
    if not attribute.required:
        return attribute.default
    if kind == "list(int)":
        length = least or (5 if "3D" in record.type else 4)
        return [1, *[rng.choice((1, 1, 2))] * (length - 2), 1][:length]
    simple = {
        "float": 0.0 if "min" in name else 1.0,
        "int": 1,
        "string": "ab,bc->ac" if name == "equation" else "a",
        "shape": None,
        "list(shape)": [(2,)],
        "list(float)": [1.0, 1.5, 1.5, 1.0] if name == "pooling_ratio" else [0.0, 1.0],
        "list(string)": ["a"],
    }
    return simple.get(kind, [])


def flat_inputs(record: OpRecord, attributes: dict[str, Any]) -> list[tuple[Argument, tfc.DType]]:
    """Return the argument and the type of each tensor that the op reads."""
    found = []
    for argument in record.inputs:
        if argument.type_list_attr:
            types = attributes[argument.type_list_attr]
        else:
            count = attributes[argument.number_attr] if argument.number_attr else 1
            types = [argument.dtype or attributes[argument.type_attr]] * count
        found += [(argument, dtype) for dtype in types]
    return found


def first_cases(names: list[str], ranks: list[list[int]], rng: random.Random) -> list[Case]:
    """Return likely valid cases, given the ranks that shape inference takes for each input."""
    cases = []
    for rank in range(6):
        for size in 1, 2, 4:
            plain = [
                _plain(name, rank, size, taken, rng)
                for name, taken in zip(names, ranks, strict=True)
            ]
            named = [
                _by_name(name, rank, size) or value
                for name, value in zip(names, plain, strict=True)
            ]
            cases += dict.fromkeys([tuple(plain), tuple(named)])
    return cases


def _plain(name: str, rank: int, size: int, taken: list[int], rng: random.Random) -> Value:
    near = min(taken or [rank], key=lambda other: abs(other - rank))
    if name.endswith(("shape", "sizes", "dims")) and near:
        return Value((rank,), (size,))
    return Value(
        (size,) * near, (0 if "min" in name or "ind" in name else rng.choice((1, 1, size)),)
    )


def _by_name(name: str, rank: int, size: int) -> Value | None:
    """Return what an input of this name usually is: part of a sparse tensor, for instance."""
    usual = {
        "element_shape": Value((), (-1,)),
        r"\w*indices(_in|_t)?": Value(
            (size, rank), tuple(i for i in range(size) for _ in range(rank)) or (0,)
        ),
        r"\w*values(_in)?|weights": Value((size,)),
        r"\w*splits": Value((2,), (0, size)),
        r"\w*(axis|axes|_dim|index)|begin|start": Value(
            (1,) * name.endswith(("es", "begin", "start")), (0,)
        ),
        r"seed|counter": Value((2,)),
        r"key|end|strides": Value((1,)),
        r"\w*min\w*": Value((), (0,)),
        r"\w*(max\w*|threshold|scales?|zero_points?)|num_\w+|alg|k": Value(()),
        r"bias|b|wc[ifo]|offset|mean|variance": Value((size,)),
    }
    return next((value for sign, value in usual.items() if re.fullmatch(sign, name)), None)


def is_large(case: Case) -> bool:
    """Whether a case may ask for much time or memory."""
    return any(
        max(value.shape, default=0) >= TOO_MANY_AXES[0]
        or _LARGE in value.fill
        or len(value.shape) > 8
        for value in case
    )


def neighbours(case: Case) -> Iterator[Case]:
    """Yield the case with each input in turn a scalar, empty, long, or an axis more or less."""
    for position, (shape, fill) in enumerate(case):
        emptied = [(*shape[:axis], 0, *shape[axis + 1 :]) for axis in range(len(shape))]
        for other in dict.fromkeys(
            [(), (0,), (2,), TOO_MANY_AXES, shape[1:], (*shape, 2), *emptied]
        ):
            if other != shape:
                yield (*case[:position], Value(other, fill), *case[position + 1 :])


def mutated(case: Case, rng: random.Random, blamed: Sequence[int] = ()) -> Case:
    """Give one input another rank, size or contents, or resize an axis in all that share it.

    It is usually one of the `blamed` positions, if there are any.
    """
    position = rng.choice(blamed if blamed and rng.random() < 0.7 else range(len(case)))
    (shape, fill), other = case[position], rng.choice(case)
    size = _LARGE if rng.random() < 0.15 else rng.choice(_SIZES)
    axis, move = rng.randrange(len(shape) or 1), rng.randrange(12)
    if move == 0:
        shape = (rng.choice(_SIZES),) * rng.choice((0, 0, 1, 1, 2, 3, 4, 5, 9))
    elif move == 1:
        shape = shape[:axis] + shape[axis + 1 :]
    elif move == 2:
        shape = (*shape[:axis], rng.choice(_SIZES), *shape[axis:])
    elif move == 3:
        shape = other.shape
    elif move == 4:
        shape, fill = (len(other.shape),), other.shape or (0,)
    elif move == 5:
        fill = rng.choice(((0,), (1,), (2,), (0, 1, 2, 3, 4), (0, 2), (0, 0, 1, 1)))
    elif move == 6:
        items = list(np.resize(fill, min(math.prod(shape), 6) or 1).tolist())
        items[rng.randrange(len(items))] = rng.choice(_SIZES)
        fill = tuple(items)
    elif move in (7, 8) and shape:
        old = shape[axis]
        changed = tuple(
            Value((*s[:axis], size, *s[axis + 1 :]) if s[axis : axis + 1] == (old,) else s, f)
            for s, f in case
        )
        return changed if all(math.prod(v.shape) <= _MAX_ELEMENTS for v in changed) else case
    else:
        shape = (*shape[:axis], 0 if move == 9 else size, *shape[axis + 1 :])
    if math.prod(shape) > _MAX_ELEMENTS:
        return case
    return (*case[:position], Value(shape, fill), *case[position + 1 :])


@lru_cache(maxsize=512)
def array_of(value: Value, dtype: tfc.DType) -> Any:
    """Return the array that `value` stands for."""
    count = math.prod(value.shape)
    numbers = np.tile(value.fill, count // len(value.fill) + 1)[:count].reshape(value.shape)
    if dtype is tfc.string:
        return np.array([b"%d" % n for n in numbers.flat], object).reshape(value.shape)
    return numbers.astype(dtype.numpy)
