"""What the standard lets a program ask about the namespace."""

from __future__ import annotations

from typing import Any

from tfc.arrays.emitting import constant, to_device
from tfc.arrays.promotion import DEFAULTS, INDEX, isdtype
from tfc.handles.dtypes import DType, as_dtype
from tfc.handles.shapes import MAX_RANK
from tfc.runtime.eager.context import Context, device_names

_STANDARD = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
"""


class Info:
    """The capabilities, devices and dtypes of `tfc.xp`."""

    def capabilities(self) -> dict[str, Any]:
        """Return which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        """Return the device on which new handles are made now."""
        return str(constant(0, INDEX, None).device)

    def devices(self) -> list[str]:
        """Return the devices of the default context."""
        return device_names(Context.default())

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        """Return the dtypes for Python's numbers and for indices, the same on each device."""
        _check(device)
        return {
            "real floating": DEFAULTS["f"],
            "complex floating": DEFAULTS["c"],
            "integral": DEFAULTS["i"],
            "indexing": INDEX,
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """Return the standard's dtypes by name: all, or those of a `kind` as in `isdtype`."""
        _check(device)
        names = _STANDARD.split()
        return {name: as_dtype(name) for name in names if kind is None or isdtype(name, kind)}


def _check(device: str | None) -> None:
    if device is not None:
        to_device(constant(0, INDEX, None), device)


def __array_namespace_info__() -> Info:
    """Return an object that tells the namespace's capabilities, devices and dtypes."""
    return Info()
