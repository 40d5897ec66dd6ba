"""Making a function for each registered op, when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from tfc.graph.ops import op_docs
from tfc.graphdef import registry
from tfc.runtime.eager import calls


def op(op_type: str, /, *args: Any, name: str | None = None, **attrs: Any) -> Any:
    """Run an op by its type, with the arguments and the result of its function."""
    return calls.call(registry.record(op_type), args, attrs)


@cache
def function_for(op_type: str) -> Callable[..., Any]:
    """Return the function that runs an op."""
    record = registry.record(op_type)
    function = calls.caller(record)
    function.__name__ = function.__qualname__ = registry.method_name(op_type)
    function.__module__ = "tfc.eager"
    function.__doc__ = op_docs.docstring(record, eager=True)
    vars(function)["__signature__"] = op_docs.signature(record, eager=True)
    return function
