"""Making a method for each registered op, when it is first asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfc.graph.ops import calls
from tfc.graphdef import registry


def _install(name: str) -> bool:
    """Put the op method called `name` on `OpMethods`. False if there is no such op."""
    op_type = None if name.startswith("_") else registry.methods().get(name)
    if op_type is None:
        return False
    if name in vars(OpMethods):
        return True
    from tfc.graph.ops import op_docs

    record = registry.record(op_type)

    def method(self: Any, /, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        return calls.results(record, calls.add_op(self, record, args, kwargs, name))

    method.__name__, method.__qualname__ = name, f"Ops.{name}"
    method.__doc__ = op_docs.docstring(record)
    vars(method)["__signature__"] = op_docs.signature(record)
    setattr(OpMethods, name, method)
    return True


def _missing(owner: type, name: str) -> AttributeError:
    from tfc.graph.ops import suggestions

    hint = "" if name.startswith("_") else suggestions.hint(name, dir(owner))
    return AttributeError(f"{owner.__name__} has no op or attribute {name!r}.{hint}")


class _OpMethodsType(type):
    """Shows the ops on the class as well, which is where `help` looks."""

    def __dir__(cls) -> list[str]:
        return sorted({*super().__dir__(), *registry.methods()})

    if not TYPE_CHECKING:  # Type checkers read the stub, and should report a misspelt op.

        def __getattr__(cls, name: str) -> Any:
            if not _install(name):
                raise _missing(cls, name)
            return type.__getattribute__(cls, name)


class OpMethods(metaclass=_OpMethodsType):
    """Holds the op methods that have been made so far."""

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *registry.methods()})

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if not _install(name):
                raise _missing(type(self), name)
            return object.__getattribute__(self, name)
