"""Pillow's part in decoding: the files that TensorFlow reads badly or not at all, and EXIF."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import Any

import numpy as np

from tfc.errors import InvalidArgumentError, warn
from tfc.handles.convert import Array

# Pillow knows many more, but starts other programs for some.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "PPM")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
_DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N")
# For each orientation: swap the axes, then step along the rows and along the columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def is_deep_png(data: bytes) -> bool:
    """Whether a file is a PNG of 16 bits, whose colours Pillow would cut to 8."""
    return data.startswith(b"\x89PNG") and data[24:25] == b"\x10"


def needs_pillow(data: bytes) -> bool:
    """Whether TensorFlow would refuse a file, or give other pixels than it has."""
    if data.startswith(b"\x89PNG"):
        has_transparency = data.find(b"tRNS", 0, max(data.find(b"IDAT"), 0)) > 0
        return has_transparency and not is_deep_png(data)
    if data.startswith(b"\xff\xd8"):
        with suppress(Exception):  # TensorFlow says what is wrong with it.
            return b"\0\x0eAdobe" in data and _opened(data).mode == "CMYK"
        return False
    return True


def decode(data: bytes, label: str, *, keep_depth: bool) -> Array:
    """Return HWC pixels as they are stored: uint8, or with `keep_depth` uint16 for a deep file."""
    from PIL import UnidentifiedImageError

    try:
        with _opened(data) as image:
            return np.atleast_3d(_pixels(image, label, keep_depth))
    except UnidentifiedImageError:
        found = f"starts with {data[:12]!r}" if data else "is empty"
        raise InvalidArgumentError(
            f"{label} is not a PNG, JPEG, BMP or GIF image, nor WebP or TIFF: it {found}"
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's readers has its own.
        raise InvalidArgumentError(f"cannot decode {label}: {error}") from None


def _opened(data: bytes) -> Any:
    from PIL import Image, features

    known = [name for name in _FORMATS if name != "AVIF" or "avif" in features.modules]
    return Image.open(io.BytesIO(data), formats=known)


def _pixels(image: Any, label: str, keep_depth: bool) -> Array:
    if image.format == "TIFF":  # Of all formats, Pillow would turn this one by itself.
        image.getexif()[_ORIENTATION] = 1
    if image.mode in (*_DEEP_MODES, "I", "F"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError(f"it holds {values.dtype} values. Save them as a .npy file.")
        return values.astype(np.uint16) if keep_depth else (values >> 8).astype(np.uint8)
    if keep_depth and image.format == "TIFF" and 16 in image.tag_v2.get(_BITS_PER_SAMPLE, ()):
        warn(f"{label} is a colour TIFF of 16 bits, of which only 8 are read; a PNG keeps all")
    has_alpha = image.mode in ("LA", "La", "PA", "RGBA", "RGBa") or "transparency" in image.info
    is_grey = image.mode in ("1", "L", "LA", "La") and image.format != "GIF"
    return np.array(image.convert(("L" if is_grey else "RGB") + "A" * has_alpha))


def turned_upright(pixels: Array, data: bytes) -> Array:
    """Apply the orientation that the file `data` records. A damaged record counts as none."""
    if data.startswith((b"\xff\xd8", b"\x89PNG")):
        marks = (b"Exif\0", b"eXIf", b"Orientation", b"Raw profile type exif")
        if not any(mark in data for mark in marks):
            return pixels
    orientation = None
    with suppress(Exception):
        orientation = _opened(data).getexif().get(_ORIENTATION)
    if orientation not in _TURNS:
        return pixels
    swaps, down, across = _TURNS[orientation]
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across])
