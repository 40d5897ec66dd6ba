"""Having XLA compile a builder, where this libtensorflow has XLA."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tfc.graph.flow.function import Function
from tfc.graph.operation import Output
from tfc.graphdef import registry
from tfc.graphdef.kernels import kernels


@cache
def available() -> bool:
    """Whether libtensorflow was built with XLA. It makes no session, so a fork stays safe."""
    return registry.find("XlaLaunch") is not None and bool(kernels("XlaLaunch", "CPU"))


def compiled(builder: Callable[..., Any], inputs: Sequence[Output]) -> Any:
    """Add `builder(*inputs)` to the inputs' graph as one function that XLA compiles."""
    return Function(builder, inputs, "compiled", xla=True)(*inputs)
