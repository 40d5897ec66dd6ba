"""TensorFlow's element types, and their NumPy counterparts."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tfc.errors import ConversionError, did_you_mean

DTypeLike: TypeAlias = "DType | np.dtype[Any] | type | str"

REF_OFFSET = 100  # TensorFlow 1's reference types are their value type plus this.
_BY_CODE: dict[int, DType] = {}
_BY_NAME: dict[str, DType] = {}


class DType:
    """An element type, such as `tfc.float32`. It equals the NumPy dtype of the same name.

    `code` is the TF_DataType. NumPy has no quantized types, so their arrays are plain integers.
    """

    __slots__ = ("_kind", "_numpy", "_storage", "code", "name")

    def __init__(self, name: str, code: int, kind: str, storage: str | None = None) -> None:
        self.name = name
        self.code = code
        self._kind = kind
        self._storage = storage or name
        self._numpy: np.dtype[Any] | None = None

    @property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of this type's arrays. Raises `ConversionError` for opaque types."""
        if self._numpy is None:
            if self.is_opaque:
                raise ConversionError(f"{self.name} tensors are opaque and have no NumPy form")
            if self._storage in np.sctypeDict:
                self._numpy = np.dtype(self._storage)
            else:
                import ml_dtypes

                self._numpy = np.dtype(getattr(ml_dtypes, self._storage))
        return self._numpy

    dtype = numpy  # NumPy looks for this name, so `np.zeros(3, tfc.float32)` works.

    @property
    def size(self) -> int:
        """Bytes per element; 0 for strings and opaque types."""
        return 0 if self._kind in "so" else self.numpy.itemsize

    @property
    def is_floating(self) -> bool:
        """Whether this is a real floating-point type."""
        return self._kind == "f"

    @property
    def is_complex(self) -> bool:
        """Whether this is a complex type."""
        return self._kind == "c"

    @property
    def is_integer(self) -> bool:
        """Whether this is an integer type that is not quantized."""
        return self._kind == "i"

    @property
    def is_quantized(self) -> bool:
        """Whether this is a quantized type."""
        return self._kind == "q"

    @property
    def is_opaque(self) -> bool:
        """Whether values exist only inside TensorFlow, as resources and variants do."""
        return self._kind == "o"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self.code == other.code
        if isinstance(other, np.dtype | type | str):
            try:
                return as_dtype(other) is self
            except TypeError:
                return False
        return NotImplemented

    def __hash__(self) -> int:
        return self.code

    def __reduce__(self) -> tuple[Any, ...]:
        return from_code, (self.code,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tfc.{self.name}"


def _define(name: str, code: int, kind: str, storage: str | None = None) -> DType:
    dtype = _BY_CODE[code] = _BY_NAME[name] = DType(name, code, kind, storage)
    return dtype


float32 = _define("float32", 1, "f")
float64 = _define("float64", 2, "f")
int32 = _define("int32", 3, "i")
uint8 = _define("uint8", 4, "i")
int16 = _define("int16", 5, "i")
int8 = _define("int8", 6, "i")
string = _define("string", 7, "s", "object")
complex64 = _define("complex64", 8, "c")
int64 = _define("int64", 9, "i")
bool_ = _define("bool", 10, "b")
qint8 = _define("qint8", 11, "q", "int8")
quint8 = _define("quint8", 12, "q", "uint8")
qint32 = _define("qint32", 13, "q", "int32")
bfloat16 = _define("bfloat16", 14, "f")
qint16 = _define("qint16", 15, "q", "int16")
quint16 = _define("quint16", 16, "q", "uint16")
uint16 = _define("uint16", 17, "i")
complex128 = _define("complex128", 18, "c")
float16 = _define("float16", 19, "f")
resource = _define("resource", 20, "o")
variant = _define("variant", 21, "o")
uint32 = _define("uint32", 22, "i")
uint64 = _define("uint64", 23, "i")
float8_e5m2 = _define("float8_e5m2", 24, "f")
float8_e4m3fn = _define("float8_e4m3fn", 25, "f")

_BY_NUMPY: dict[np.dtype[Any], DType] = {}


def from_code(code: int) -> DType:
    """Return the type for a TF_DataType. A reference type gives its value type."""
    code = code - REF_OFFSET if code > REF_OFFSET else code
    # A type that tfc does not know can still be walked past in a graph.
    return _BY_CODE.get(code) or DType(f"dtype_{code}", code, "o")


def is_known(dtype: DType) -> bool:
    """Whether it is safe to hand this type to libtensorflow."""
    return _BY_CODE.get(dtype.code) is dtype


def as_dtype(value: DTypeLike) -> DType:
    """Return the `DType` for a NumPy dtype, a type or a name. Raises `ConversionError`."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    try:
        if value is None:  # NumPy would read it as float64.
            raise TypeError
        numpy = np.dtype(value)
    except (TypeError, ValueError):
        hint = did_you_mean(value, _BY_NAME) if isinstance(value, str) else ""
        raise ConversionError(
            f"{value!r} is not a dtype; give one like tfc.float32 or np.float32.{hint}"
        ) from None
    if numpy.kind in "SUT" or (numpy.kind == "O" and (value is object or value is numpy)):
        return string
    found = _BY_NUMPY.get(numpy)
    if found is None:
        # Python TensorFlow spells a quantized type as a record with one field of that name.
        fields = numpy.names or ()
        found = _BY_NAME.get(fields[0] if len(fields) == 1 else numpy.name)
        if found is None:
            raise ConversionError(f"TensorFlow has no type for {value!r}; convert the data first")
        _BY_NUMPY[numpy] = found
    return found
