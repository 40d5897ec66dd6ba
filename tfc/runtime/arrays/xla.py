"""Having XLA compile a builder, where this libtensorflow has XLA."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from tfc import errors
from tfc.errors import warn
from tfc.graph.function import Function
from tfc.graph.operation import Output
from tfc.graphdef import registry
from tfc.graphdef.kernels import kernels
from tfc.runtime import gpu

_T = TypeVar("_T")
# For a GPU, XLA needs CUDA's compiler and math library, and lacks them with one of these.
_COMPILER_ERRORS = (
    errors.FailedPreconditionError,
    errors.InternalError,
    errors.NotFoundError,
    errors.UnimplementedError,
    errors.UnknownError,
)
_failed_devices: set[str] = set()


@cache
def available() -> bool:
    """Whether libtensorflow was built with XLA. It makes no session, so a fork stays safe."""
    return registry.find("XlaLaunch") is not None and bool(kernels("XlaLaunch", "CPU"))


def add_compiled(builder: Callable[..., Any], inputs: Sequence[Output]) -> Any:
    """Add `builder(*inputs)` to the inputs' graph as one function that XLA compiles."""

    def body(*arguments: Output) -> Any:
        # A function's arguments have no device, and builders choose their ops by it.
        g = arguments[0].graph
        with g.device(inputs[0].device):
            return builder(*map(g.identity, arguments))

    return Function(body, inputs, "compiled", xla=True)(*inputs)


def with_fallback(compute: Callable[[bool], _T], jit: bool, device: str | None) -> _T:
    """Return `compute(jit)`, or `compute(False)` from now on if XLA cannot compile for a GPU."""
    if not (jit and available()):
        return compute(False)
    kind = gpu.likely_device_type(device or "")
    if kind == "CPU":
        return compute(True)
    if kind in _failed_devices:
        return compute(False)
    try:
        return compute(True)
    except _COMPILER_ERRORS as error:
        result = compute(False)  # If this fails too, the fault is not XLA's.
        _failed_devices.add(kind)
        warn(
            f"XLA cannot compile for the {kind}, so plain ops run in its place. Install tfc with "
            f"its 'gpu' extra, which has CUDA's compiler. The cause: {error}",
            RuntimeWarning,
        )
        return result
