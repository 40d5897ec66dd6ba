"""Local response normalisation of outputs and of arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfc.errors import CallError, ConversionError, InvalidArgumentError
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes, memory
from tfc.handles.convert import Array, to_array
from tfc.handles.shapes import compatible, shape_text
from tfc.handles.tensor import Tensor
from tfc.native import lrn as kernel
from tfc.nn import lrn_ops
from tfc.nn.lrn_config import LRNConfig
from tfc.nn.lrn_ops import LRNSetup
from tfc.runtime.arrays import operands
from tfc.runtime.arrays.execution import Execution, in_tensorflow

_DTYPES = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


@operands.typed_builder
def lrn(
    x: Any,
    config: LRNConfig,
    data_format: str = operands.CHANNELS_LAST,
    *,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Return `x` normalised, in its shape and dtype: an `Output` or handle for one, else an array.

    `x` is floating-point, of rank 3 to 5, with the batch first. `jit` forces XLA on or off.
    Raises `InvalidArgumentError` for another rank, dtype or format.
    """
    operands.check_layout(x, data_format, batched=True)
    execution = Execution(jit, device, threads)
    if isinstance(x, Symbolic):
        with operands.builder_scope(x, "lrn", execution) as x:
            return _add(lrn_ops.forward, [x], config, data_format, jit)
    result = _compute([_array(x)], None, config, data_format, execution)
    return operands.like_inputs(result, [x])


def lrn_grad(
    x: Any,
    dy: Any,
    config: LRNConfig,
    data_format: str = operands.CHANNELS_LAST,
    *,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Return the gradient with respect to `x`, given `dy`, the one with respect to `lrn(x)`.

    Raises as `lrn` does, and if `dy` has another shape than `x`.
    """
    operands.check_layout([x, dy], data_format, batched=True)
    execution = Execution(jit, device, threads)
    if symbol := [value for value in (x, dy) if isinstance(value, Symbolic)]:
        g, dtype = symbol[0].graph, symbol[0].dtype
        with operands.builder_scope(g.convert(x, dtype), "lrn_grad", execution) as x:
            return _add(lrn_ops.backward, [x, g.convert(dy, dtype)], config, data_format, jit)
    result = _compute(_pair(x, dy), None, config, data_format, execution)
    return operands.like_inputs(result, [x, dy])


def lrn_plain(
    x: Any,
    result: Array | Tensor,
    config: LRNConfig,
    data_format: str = operands.CHANNELS_LAST,
    *,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Array | Tensor:
    """Write `lrn(x)` into `result`, which may be `x` itself, and return `result`.

    Raises `InvalidArgumentError` unless it is a writable C-contiguous array, or a `Tensor`, with
    the shape and dtype of `x`.
    """
    operands.check_layout(x, data_format, batched=True)
    inputs, execution = [_array(x)], Execution(jit, device, threads)
    _compute(inputs, _writable(result, inputs[0]), config, data_format, execution)
    return result


def lrn_grad_plain(
    x: Any,
    dy: Any,
    result: Array | Tensor,
    config: LRNConfig,
    data_format: str = operands.CHANNELS_LAST,
    *,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Array | Tensor:
    """Write `lrn_grad(x, dy)` into `result`, and return `result`. Raises as `lrn_plain` does."""
    operands.check_layout([x, dy], data_format, batched=True)
    inputs, execution = _pair(x, dy), Execution(jit, device, threads)
    _compute(inputs, _writable(result, inputs[0]), config, data_format, execution)
    return result


def _array(x: object) -> Array:
    if isinstance(x, Symbolic):
        raise CallError(
            "lrn_plain and lrn_grad_plain take arrays; for an Output use lrn or lrn_grad"
        )
    return operands.as_array(x, "x")


def _pair(x: object, dy: object) -> list[Array]:
    array = _array(x)
    return [array, to_array(dy, _floating(array), "dy")[0]]


def _floating(x: Output | Array) -> dtypes.DType:
    dtype = dtypes.as_dtype(x.dtype)
    if dtype not in _DTYPES:
        raise ConversionError(f"LRN takes float16, bfloat16, float32 or float64; got {dtype}")
    return dtype


def _writable(result: object, x: Array) -> Array:
    array = result.numpy() if isinstance(result, Tensor) else result
    if not isinstance(array, np.ndarray):
        raise ConversionError(
            f"result must be a NumPy array or a Tensor, got {type(result).__name__}"
        )
    if array.dtype != x.dtype:
        raise ConversionError(f"result must have the dtype of x, {x.dtype}; got {array.dtype}")
    if array.shape != x.shape:
        raise InvalidArgumentError(
            f"result must have the shape of x, {shape_text(x.shape)}; got {shape_text(array.shape)}"
        )
    if not (array.flags.c_contiguous and array.flags.writeable):
        raise InvalidArgumentError(
            "result must be writable and C-contiguous, such as tfc.empty(x.shape, x.dtype) gives"
        )
    return array


def _window_axes(inputs: list[Any], config: LRNConfig, data_format: str) -> tuple[int, ...]:
    """Check the arguments, and return the axes that the window lies along."""
    if not isinstance(config, LRNConfig):
        raise CallError(f"config must be a tfc.nn.LRNConfig, got {type(config).__name__}")
    _floating(inputs[0])
    shape = operands.shape_of(
        inputs[0], (3, 4, 5), "LRN takes rank 3, 4 or 5, with the batch first"
    )
    for dy in inputs[1:]:
        if not compatible(shape, dy.shape):
            raise InvalidArgumentError(
                f"dy must have the shape of x, {shape_text(shape)}; got {shape_text(dy.shape)}"
            )
    channel = 1 if operands.channels_first(data_format) else len(shape) - 1
    if config.within_channel:
        return tuple(axis for axis in range(1, len(shape)) if axis != channel)
    return (channel,)


def _add(
    builder: Callable[..., Output],
    inputs: list[Output],
    config: LRNConfig,
    data_format: str,
    jit: bool | None,
) -> Output:
    layer = LRNSetup(config, _window_axes(inputs, config, data_format))
    if jit is None and lrn_ops.stock_attributes(layer, inputs[0]):
        jit = False
    result = operands.add_builder(
        partial(builder, layer), inputs, operands.should_compile(inputs[0], jit)
    )
    result.set_shape(inputs[0].shape)
    return result


def _compute(
    inputs: list[Array],
    result: Array | None,
    config: LRNConfig,
    data_format: str,
    execution: Execution,
) -> Array:
    """Return the LRN of x alone, and the gradient for x and dy."""
    x, axes = inputs[0], _window_axes(inputs, config, data_format)
    if result is None:
        result = memory.empty(x.shape, x.dtype)
    if execution.allows_kernels and x.dtype == np.float32:
        window = kernel.Window(
            axes, *config.window, config.k, LRNSetup(config, axes).alpha, config.beta
        )
        dy = inputs[1] if len(inputs) > 1 else None
        return kernel.lrn(window, x, dy, result, execution.threads)
    if not result.size:
        return result
    # One run could read what an earlier one has written.
    inputs = [a.copy() if np.may_share_memory(a, result) else a for a in inputs]
    # The axes before the window's, and those after it, hold independent values.
    inner = math.prod(x.shape[axes[-1] + 1 :])
    folded = (-1, *x.shape[axes[0] : axes[-1] + 1], *([inner] if inner > 1 else []))
    *sources, target = [array.reshape(folded) for array in (*inputs, result)]
    layer = LRNSetup(config, tuple(range(1, len(axes) + 1)))
    in_tensorflow(_by_ops, layer, sources, [], target, execution)
    return result


def _by_ops(layer: LRNSetup, jit: bool, x: Output, dy: Output | None = None) -> Output:
    return lrn_ops.forward(layer, x) if dy is None else lrn_ops.backward(layer, x, dy)
