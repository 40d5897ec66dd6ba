"""Which rule gives the gradient of which op type."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

__all__ = ["not_differentiable", "register_gradient"]

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_BUILT_IN = ("rules", "variables", "lists", "calls", "branches", "loops")


class Entry(NamedTuple):
    rule: Callable[..., Any] | None  # None: no gradient flows through the op.
    zeros: bool
    selective: bool = False


_entries: dict[str, Entry] = {}


def register_gradient(*op_types: str, zeros: bool = True) -> Callable[[_Rule], _Rule]:
    """Return a decorator that makes `rule(op, *grads)` the gradient of these op types.

    The rule gets one gradient per output of `op`, and returns one gradient or None per input.
    A float output that leads to no `y` has zeros, or None if `zeros` is false; other outputs
    have None. A `GradientError` in place of a gradient is raised only if that input needs one.
    The latest registration wins, and any wins over tfc's own.
    """
    _check(op_types)

    def register(rule: _Rule) -> _Rule:
        _add(op_types, Entry(rule, zeros))
        return rule

    return register


def register_selective(*op_types: str) -> Callable[[_Rule], _Rule]:
    """Register `rule(op, grads, wanted)`, which is also told which inputs need a gradient."""

    def register(rule: _Rule) -> _Rule:
        _add(op_types, Entry(rule, zeros=False, selective=True))
        return rule

    return register


def not_differentiable(*op_types: str) -> None:
    """Say that no gradient flows through these op types, so that meeting one is no error."""
    _check(op_types)
    _add(op_types, Entry(None, zeros=False))


def entries() -> dict[str, Entry]:
    """Return the entry of every op type that has one."""
    for name in _BUILT_IN:
        importlib.import_module(f"{__package__}.{name}")
    return _entries


def _add(op_types: tuple[str, ...], entry: Entry) -> None:
    # Our own rules load first, so that they never replace a user's.
    entries().update(dict.fromkeys(op_types, entry))


def _check(op_types: tuple[str, ...]) -> None:
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise TypeError(f"expected op types, as in @register_gradient('MyOp'), got {op_types!r}")
