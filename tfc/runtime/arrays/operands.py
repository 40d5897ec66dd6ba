"""What the builders that take either an `Output` or an array have in common."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from tfc.errors import InvalidArgumentError, did_you_mean, listing
from tfc.graph import building
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.graphdef.devices import parse_device
from tfc.handles.convert import Array, to_array
from tfc.handles.shapes import shape_text
from tfc.runtime import gpu
from tfc.runtime.arrays import xla
from tfc.runtime.arrays.execution import Execution
from tfc.runtime.arrays.results import like_inputs as like_inputs

Value = TypeVar("Value", Output, Array)
_Rest = ParamSpec("_Rest")

_FEW_CHANNELS = 4
_COMPILE_ELEMENTS = 4 * 1024 * 1024


if TYPE_CHECKING:
    from tfc.runtime.eager.handle import TensorHandle


class Builder(Protocol[_Rest]):
    """For type checkers: a function whose result is of the same kind as its first argument."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        x: Symbolic | list[Output] | tuple[Symbolic, ...],
        *args: _Rest.args,
        **keywords: _Rest.kwargs,
    ) -> Output: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        x: TensorHandle | list[TensorHandle] | tuple[TensorHandle, ...],
        *args: _Rest.args,
        **keywords: _Rest.kwargs,
    ) -> TensorHandle: ...
    @overload
    def __call__(self, x: object, *args: _Rest.args, **keywords: _Rest.kwargs) -> Array: ...


def typed_builder(function: Callable[Concatenate[Any, _Rest], Any]) -> Builder[_Rest]:
    """Give a builder its return types. It is returned unchanged."""
    return function  # type: ignore[return-value]


class _Unstated(str):
    """A default that can be told from the same word given by the caller."""


CHANNELS_LAST: str = _Unstated("channels_last")


def one_of(value: object, choices: Collection[str], what: str) -> str:
    """Return `value` if it is among `choices`, or raise an error that lists them."""
    if isinstance(value, str) and value in choices:
        return value
    hint = did_you_mean(value, choices) if isinstance(value, str) else ""
    raise InvalidArgumentError(f"{what} is one of {listing(choices)}; got {value!r}.{hint}")


def channels_first(data_format: str) -> bool:
    """Check a data format, and return whether its channels come before the positions."""
    formats = ("channels_last", "channels_first")
    return one_of(data_format, formats, "data_format") == "channels_first"


def check_layout(x: Any, data_format: str, *, batched: bool = False) -> None:
    """Refuse a PyTorch tensor, whose channels usually come first, if `data_format` is not given.

    With `batched`, the first axis is the batch also at rank 3.
    """
    torch = sys.modules.get("torch")
    if data_format is not CHANNELS_LAST or torch is None:
        return
    for item in x if isinstance(x, list | tuple) else [x]:
        shape = tuple(item.shape) if isinstance(item, torch.Tensor) else ()
        if len(shape) < 3:
            continue
        # A short last axis after two or more long ones holds channels.
        positions = shape[1:-1] if batched or len(shape) > 3 else shape[:-1]
        if len(positions) < 2 or not shape[-1] <= _FEW_CHANNELS < min(positions):
            raise InvalidArgumentError(
                f"a PyTorch tensor of shape {shape_text(shape)} may have its channels first or "
                "last. Pass data_format='channels_first' for PyTorch's layout, or "
                f"data_format='channels_last' for {shape[-1]} channels."
            )


def as_array(value: object, what: str) -> Array:
    """Return `value` as an array of its own dtype, without a copy where it is one already."""
    return to_array(value, None, what)[0]


def shape_of(x: Output | Array, ranks: Collection[int], wanted: str) -> tuple[int | None, ...]:
    """Return the shape if its rank is among `ranks`. `wanted` says in words what is allowed."""
    shape = x.shape
    if shape is None:
        raise InvalidArgumentError(f"{wanted}; got an unknown rank. State it with x.set_shape().")
    if len(shape) not in ranks:
        raise InvalidArgumentError(f"{wanted}; got shape {shape_text(shape)}")
    return shape


def cast(x: Output, dtype: Any) -> Output:
    """Return `x` as `dtype`, adding no op if it has that already."""
    return x if x.dtype == dtype else x.graph.cast(x, dtype)


def transposed(x: Value, order: Sequence[int]) -> Value:
    """Return `x` with its axes in `order`; for an array, a view."""
    if list(order) == sorted(order):
        return x
    return x.graph.transpose(x, list(order)) if isinstance(x, Output) else x.transpose(order)


def device_type(x: Output) -> str:
    """Return the kind of device that `x` will probably be on, for choosing the faster ops."""
    return gpu.likely_device_type(x.device)


def cpu_device(x: Output) -> str | None:
    """Return the device for a scope whose ops must run on a CPU; None if `x` is pinned to one."""
    return None if parse_device(x.device).type == "CPU" else "/cpu:0"


@contextmanager
def builder_scope(x: Symbolic, name: str, execution: Execution) -> Iterator[Output]:
    """Open a builder's scopes, and yield `x` in them, so that its device is the scope's."""
    if execution.threads is not None:
        raise InvalidArgumentError("threads= is for arrays; a graph's are set on its Session")
    g = x.graph
    with g.name_scope(building.unique_name(g, name)), g.device(execution.device or ""):
        yield g.identity(x, name="input")


def should_compile(x: Output, jit: bool | None) -> bool:
    """Whether to use XLA for work on `x`: if `jit` says so, or if its shape is static and large."""
    if jit is None:
        jit = math.prod(size or 0 for size in x.shape or ()) >= _COMPILE_ELEMENTS
        # A graph cannot fall back once it runs.
        jit = jit and (device_type(x) != "GPU" or gpu.has_compiler())
    return bool(jit) and xla.available()


def add_builder(builder: Callable[..., Output], inputs: Sequence[Output], jit: bool) -> Output:
    """Add `builder(*inputs)`, as plain ops or as one compiled function."""
    result: Output = xla.add_compiled(builder, inputs) if jit else builder(*inputs)
    return result
