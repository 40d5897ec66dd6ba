"""The inputs and outputs that a caller of `freeze` or `export_saved_model` names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Operation, Output
from tfc.graph.variable import Variable
from tfc.runtime.arguments import resolve_fetch
from tfc.runtime.session import Session

TensorLike: TypeAlias = Output | Operation | Variable | str
Tensors: TypeAlias = Mapping[str, TensorLike] | Iterable[TensorLike] | TensorLike


def by_key(
    session: Session, given: Tensors, what: str, known: Mapping[str, Output] | None = None
) -> dict[str, Output]:
    """Return tensors by key. `known` holds a model's own keys, which may stand for names.

    Without a mapping, a tensor's key is its name less ":0".
    """
    keys = known or {}

    def tensor(item: TensorLike) -> Output:
        if isinstance(item, str) and item in keys:
            return keys[item]
        found = resolve_fetch(session.graph, item)
        if isinstance(found, Operation) and len(found) == 1:
            found = found[0]
        if not isinstance(found, Output) or found.dtype.is_opaque:
            raise InvalidArgumentError(f"{what} must be tensors that hold data, got {item!r}")
        return found

    def key(item: TensorLike) -> str:
        if isinstance(item, Variable):
            return item.name
        return item if isinstance(item, str) and item in keys else short_name(tensor(item))

    if isinstance(given, Mapping):
        if not all(isinstance(name, str) and name for name in given):
            raise TypeError(f"the keys of {what} must be names, got {list(given)}")
        return {name: tensor(item) for name, item in given.items()}
    items = [given] if isinstance(given, TensorLike) else given
    return {key(item): tensor(item) for item in items}


def short_name(tensor: Output) -> str:
    """Return a tensor's name less ":0"."""
    return tensor.name.removesuffix(":0")
