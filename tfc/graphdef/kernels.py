"""Kernel look-up: which devices can run an op, and with which dtypes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from tfc.capi import lib, protos
from tfc.graphdef import attributes, registry
from tfc.handles import op_list
from tfc.handles.buffer import take_bytes
from tfc.handles.pointer import c_string
from tfc.handles.status import checked


class Kernel(NamedTuple):
    """One implementation of an op.

    `device_type` is "CPU", "GPU", or "DEFAULT" for any device without a kernel of its own.
    `constraints` has the values that it takes for an attribute, as in `{"T": (tfc.float32,)}`; an
    attribute that is not named is free. `host_memory` names the inputs and outputs that stay in
    the CPU's memory. A kernel with a `label` is used only by ops that ask for that label.
    """

    device_type: str
    constraints: dict[str, tuple[Any, ...]]
    host_memory: tuple[str, ...]
    label: str

    def accepts(self, **attrs: Any) -> bool:
        """Whether the constraints allow these attribute values, as in `accepts(T=tfc.float16)`."""
        return all(
            item in self.constraints[name]
            for name, value in attrs.items()
            if name in self.constraints
            for item in (value if isinstance(value, list | tuple) else [value])
        )


def kernels(op_type: str, device_type: str | None = None) -> list[Kernel]:
    """Return the kernels that libtensorflow has for an op type, or those for one kind of device.

    A kernel is listed whether or not this machine has its device. XLA's kernels appear once a
    session has compiled something. Raises `NotFoundError` for an op that is not registered.
    """
    registry.record(op_type)
    handle = checked(lib.TF_GetRegisteredKernelsForOp, c_string(op_type, "an op type"))
    found = [_kernel(kernel) for kernel in protos.KernelList.FromString(take_bytes(handle)).kernel]
    if device_type is not None:
        found = [kernel for kernel in found if kernel.device_type == device_type.upper()]
    # The registry is a hash table, whose order changes from process to process.
    return sorted(found, key=repr)


def lacks_kernel(op_type: str, attribute: Callable[[str], Any], on_gpu: bool = False) -> bool:
    """Whether an op has kernels, but none for its attributes on the CPU (or, if asked, a GPU)."""
    options = _constraints(op_type, on_gpu, op_list.generation)
    return options is not None and not any(
        kernel.accepts(**{name: attribute(name) for name in kernel.constraints})
        for kernel in options
    )


@lru_cache(maxsize=2048)
def _constraints(op_type: str, on_gpu: bool, _generation: int) -> list[Kernel] | None:
    # An op without any kernel is a function, or is rewritten before it is placed.
    found = kernels(op_type) if registry.find(op_type) else []
    devices = ("CPU", "DEFAULT", "GPU") if on_gpu else ("CPU", "DEFAULT")
    return [kernel for kernel in found if kernel.device_type in devices] if found else None


def _kernel(kernel: protos.Message) -> Kernel:
    constraints = {
        constraint.name: tuple(attributes.decode(constraint.allowed_values) or ())
        for constraint in kernel.constraint
    }
    return Kernel(kernel.device_type, constraints, tuple(kernel.host_memory_arg), kernel.label)
