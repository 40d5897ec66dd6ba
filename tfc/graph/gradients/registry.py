"""Which rule gives the gradient of which op type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tfc.errors import GradientError
from tfc.graph.operation import Operation
from tfc.graphdef.stated_gradients import GRADIENT, OP_TYPE, mark_of

__all__ = ["not_differentiable", "register_gradient"]

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_CUSTOM = "CustomGradient"  # TensorFlow adds a number for each use of `tf.custom_gradient`.


class Registration(NamedTuple):
    rule: Callable[..., Any] | None  # None: no gradient flows through the op.
    zeros: bool
    selective: bool = False


_entries: dict[str, Registration] = {}


def register_gradient(*op_types: str, zeros: bool = True) -> Callable[[_Rule], _Rule]:
    """Return a decorator that makes `rule(op, *grads)` the gradient of these op types.

    The rule gets one gradient per output of `op`, and returns one gradient or None per input.
    A float output that leads to no `y` has zeros, or None if `zeros` is false; other outputs
    have None. A `GradientError` in place of a gradient is raised only if that input needs one.
    The latest registration wins, and any wins over tfc's own.
    """
    _check(op_types)

    def register(rule: _Rule) -> _Rule:
        _add(op_types, Registration(rule, zeros))
        return rule

    return register


def register_selective(*op_types: str) -> Callable[[_Rule], _Rule]:
    """Register `rule(op, grads, wanted)`, which is also told which inputs need a gradient."""

    def register(rule: _Rule) -> _Rule:
        _add(op_types, Registration(rule, zeros=False, selective=True))
        return rule

    return register


def not_differentiable(*op_types: str) -> None:
    """Say that no gradient flows through these op types, so that meeting one is no error."""
    _check(op_types)
    _add(op_types, Registration(None, zeros=False))


def entries() -> dict[str, Registration]:
    """Return the entry of every op type that has one."""
    return _entries


def entry_of(op: Operation) -> Registration | None:
    """Return an op's entry: the gradient that its graph names or states, else its type's."""
    op_type = op.type
    own, noted = _entries.get(op_type), op._annotation(OP_TYPE)
    override = "" if noted is None else noted.s.decode(errors="replace")
    if (override or op_type == "IdentityN") and override not in _entries:
        mark = mark_of(op.node_def)
        if mark is not None and mark.arguments:
            return _entries[GRADIENT]
    # TensorFlow marks each call of a function so, and means its ordinary gradient.
    if not override or override.startswith("PartitionedCall"):
        return own
    is_custom = override.startswith(_CUSTOM)
    if found := _entries.get(override) or (_entries.get(_CUSTOM) if is_custom else None):
        return found

    def refuse(*_: Any) -> None:
        # The ordinary gradient would be another one, or the file would not have named its own.
        if is_custom:
            raise GradientError(
                f"{op.name!r} has a tf.custom_gradient, {override!r}, whose code is not in the "
                f"file. Give it a rule with tfc.register_gradient({override!r}). To differentiate "
                "the forward ops of all such functions instead, which is right for tf.nn.silu: "
                f"tfc.register_gradient({_CUSTOM!r})(lambda op, *grads: grads)"
            )
        raise GradientError(
            f"the graph overrides the gradient of the {op_type} {op.name!r} with {override!r}, "
            f"whose code is not in it. Give it a rule with tfc.register_gradient({override!r})."
        )

    return Registration(refuse, zeros=False)


def _add(op_types: tuple[str, ...], entry: Registration) -> None:
    _entries.update(dict.fromkeys(op_types, entry))


def _check(op_types: tuple[str, ...]) -> None:
    if not op_types or not all(isinstance(op_type, str) for op_type in op_types):
        raise TypeError(f"expected op types, as in @register_gradient('MyOp'), got {op_types!r}")
