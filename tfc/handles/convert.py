"""Turning Python values into arrays of a TensorFlow dtype, without changing their meaning."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tfc.errors import ConversionError, Error
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

Array: TypeAlias = npt.NDArray[Any]

_KIND_ORDER = {"b": 0, "i": 1, "q": 1, "f": 2, "c": 3}
_PYTHON_VALUES = (list, tuple, int, float, complex, range)


def to_array(value: object, dtype: DType | None, what: str) -> tuple[Array, DType]:
    """Return `value` as an array of `dtype`, or of its own type, together with that type.

    The array may be `value` itself, and need not be contiguous. Strings become an object array of
    bytes. Raises `ConversionError`, which names `what`, where the conversion would lose a kind of
    number (float to int) or a value does not fit.
    """
    if dtype is not None and dtype.is_opaque:
        raise ConversionError(f"{what} is a {dtype} tensor, which no Python value can stand for")
    if dtype is dtypes.string:
        return _strings(value, what), dtype
    if isinstance(value, bytes) and dtype is dtypes.uint8:
        value = memoryview(value)
    array = _as_numpy(value, what)
    if array.dtype.kind in "OSUT":
        if dtype is None and not (array.dtype.kind == "O" and array.size and _numbers(array)):
            return _strings(value, what), dtypes.string
        array = _from_objects(array, dtype, what)
    try:
        given = dtypes.as_dtype(array.dtype)
    except ConversionError as error:
        raise ConversionError(f"{what}: {error}") from None
    if array.dtype.names:
        array = array[array.dtype.names[0]]
    dtype = dtype or given
    if array.dtype == dtype.numpy:
        return array, dtype
    literal = isinstance(value, _PYTHON_VALUES)
    if literal and not array.size:  # NumPy calls an empty list float64.
        return array.astype(dtype.numpy), dtype
    if literal and given.is_floating and dtype is dtypes.uint64:
        # NumPy reads a list that mixes small integers with those past int64 as floats.
        return _from_objects(np.array(value, object), dtype, what), dtype
    return _cast(array, given, dtype, what), dtype


def _as_numpy(value: Any, what: str) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray) and np.any(value.mask):
        raise ConversionError(f"{what} has masked values; choose their value with .filled(value)")
    try:
        if hasattr(value, "detach") and hasattr(value, "is_cuda"):
            return _from_torch(value)
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return _from_dlpack(value)
        return np.asarray(value)
    except Error as error:
        raise type(error)(f"{what}: {error}") from None
    except BufferError as error:
        raise ConversionError(f"{what}: {error}") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConversionError(f"{what} is not a rectangular array of one type: {error}") from None


def _from_torch(tensor: Any) -> Array:
    """PyTorch's own conversion refuses tensors that track gradients, and narrow floats."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_cuda:
        tensor = tensor.cpu()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")):
        return np.asarray(tensor.float()).astype(dtypes.as_dtype(name).numpy)
    return np.asarray(tensor)


def _from_dlpack(value: Any) -> Array:
    """A library's own conversion comes first, since DLPack has no strings."""
    if hasattr(value, "__array__"):
        try:
            return np.asarray(value)
        except Error:
            raise
        except (TypeError, RuntimeError):  # Arrays on a GPU refuse it.
            pass
    from tfc.handles import dlpack

    return dlpack.to_numpy(value)


def _numbers(array: Array) -> bool:
    return all(isinstance(item, int | float | complex | np.number) for item in array.flat)


def _from_objects(array: Array, dtype: DType | None, what: str) -> Array:
    wanted = dtype or "a number type"
    if array.dtype.kind != "O" or not _numbers(array):
        found = "text" if array.dtype.kind != "O" else _first_stranger(array)
        raise ConversionError(f"{what} must be {wanted}, got {found}")
    items = array.ravel().tolist()
    integers = all(isinstance(item, int | np.integer) for item in items)
    if integers and dtype is not None and (dtype.is_integer or dtype.is_quantized):
        if items:
            _check_range(min(items), max(items), dtype, what)
        return array.astype(dtype.numpy)
    try:
        numbers = np.array(items, np.float64 if integers and dtype else None)
    except OverflowError:
        numbers = array
    if numbers.dtype.kind == "O":
        raise ConversionError(f"{what} holds an integer that is too large for {wanted}")
    return numbers.reshape(array.shape)


def _first_stranger(array: Array) -> str:
    item = next(x for x in array.flat if not isinstance(x, int | float | complex | np.number))
    return "None" if item is None else f"a {type(item).__name__}"


def _cast(array: Array, given: DType, dtype: DType, what: str) -> Array:
    if _KIND_ORDER[given._kind] > _KIND_ORDER[dtype._kind]:
        raise ConversionError(
            f"{what} must be {dtype}, got {given}, which would lose values. "
            f"If that is meant, convert it with .astype('{dtype.numpy}')."
        )
    if np.can_cast(array.dtype, dtype.numpy, "safe") or not array.size:
        return array.astype(dtype.numpy)
    if _KIND_ORDER[dtype._kind] == 1:
        _check_range(int(array.min()), int(array.max()), dtype, what)
        return array.astype(dtype.numpy)
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy)
        finite = np.isfinite(result)
        if not finite.all() and (lost := np.isfinite(array) & ~finite).any():
            raise ConversionError(f"{what} must be {dtype}, and {array[lost][0]} does not fit")
    return result


def _check_range(low: int, high: int, dtype: DType, what: str) -> None:
    limits = np.iinfo(dtype.numpy)
    if low < limits.min or high > limits.max:
        raise ConversionError(
            f"{what} must be {dtype} ({limits.min} to {limits.max}), "
            f"and {low if low < limits.min else high} does not fit"
        )


def _strings(value: object, what: str) -> Array:
    # Going through objects keeps trailing NULs, which NumPy's own string types drop.
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    try:
        items = np.array(value, dtype=object)
    except ValueError as error:
        raise ConversionError(f"{what} is not a rectangular array of strings: {error}") from None
    result = np.empty(items.size, object)
    for index, item in enumerate(items.flat):
        if isinstance(item, np.ndarray) and not item.ndim:
            item = item.item()
        if isinstance(item, str):
            item = item.encode("utf-8", "surrogateescape")
        elif not isinstance(item, bytes):
            raise ConversionError(
                f"{what} must be a rectangular array of bytes or str, got {type(item).__name__}"
            )
        result[index] = bytes(item)
    return result.reshape(items.shape)
