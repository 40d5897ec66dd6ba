"""Pillow's part in decoding: the files that TensorFlow reads badly or not at all, and EXIF."""

from __future__ import annotations

import io
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array
from tfc.image import orientation

# Pillow knows many more, but starts other programs for some.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "PPM")
_BITS_PER_SAMPLE, _PLANES, _SUBFILE_TYPE = 0x0102, 0x011C, 0x00FE
_DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N")
# How Pillow unpacks the high bytes of 16-bit colours, and the ending that gives the low ones.
_HIGH_BYTES = re.compile(r"(RGB[AX]?);16([LBN])")
_OTHER_ORDER = {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep_png(data: bytes) -> bool:
    """Whether a file is a PNG of 16 bits, whose colours Pillow would cut to 8."""
    return data.startswith(b"\x89PNG") and data[24:25] == b"\x10"


def needs_pillow(data: bytes, label: str) -> bool:
    """Whether TensorFlow would refuse a file, or give other pixels than it has."""
    if data.startswith(b"\x89PNG"):
        has_transparency = data.find(b"tRNS", 0, max(data.find(b"IDAT"), 0)) > 0
        return has_transparency and not is_deep_png(data)
    if data.startswith(b"\xff\xd8"):
        if b"\0\x0eAdobe" not in data:
            return False
        with _reading(data, label) as image:
            return bool(image.mode == "CMYK")
    return True


def pages(data: bytes) -> list[int]:
    """Return the positions of a TIFF's pages or an animation's frames, without thumbnails."""
    is_still_png = data.startswith(b"\x89PNG") and data.find(b"acTL", 0, data.find(b"IDAT")) < 0
    if is_still_png or data.startswith(b"\xff\xd8"):  # A JPEG's further images are previews.
        return [0]
    with _reading(data, "the image") as image:
        found = [0]
        for position in range(1, getattr(image, "n_frames", 1)):
            if image.format == "TIFF":
                image.seek(position)
                if image.tag_v2.get(_SUBFILE_TYPE, 0) & 1:
                    continue
            found.append(position)
        return found


def decode(data: bytes, label: str, position: int, *, keep_depth: bool) -> Array:
    """Return HWC pixels as they are stored: uint8, or with `keep_depth` uint16 for a deep file."""
    with _reading(data, label, position) as image:
        if not (keep_depth and _has_deep_colours(image)):
            return np.atleast_3d(_pixels(image, keep_depth))
        with _opened(data, position) as again:
            _unpack_low_bytes(again)
            high, low = _pixels(image, False), _pixels(again, False)
            return np.asarray(high.astype(np.uint16) << 8 | low)


@contextmanager
def _reading(data: bytes, label: str, position: int = 0) -> Iterator[Any]:
    from PIL import UnidentifiedImageError

    try:
        with _opened(data, position) as image:
            yield image
    except UnidentifiedImageError:
        found = f"starts with {data[:12]!r}" if data else "is empty"
        raise InvalidArgumentError(
            f"{label} is not a PNG, JPEG, BMP or GIF image, nor WebP or TIFF: it {found}"
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's readers has its own.
        raise InvalidArgumentError(f"cannot decode {label}: {error}") from None


def _opened(data: bytes, position: int = 0) -> Any:
    from PIL import Image, features

    known = [name for name in _FORMATS if name != "AVIF" or "avif" in features.modules]
    image = Image.open(io.BytesIO(data), formats=known)
    if position:
        image.seek(position)
    return image


def _has_deep_colours(image: Any) -> bool:
    """Whether Pillow, whose colours have 8 bits, would cut an image's."""
    if image.mode in (*_DEEP_MODES, "I", "F"):
        return False
    if image.format == "PPM":
        return isinstance(last := image.tile[0][3][-1], int) and last > 255
    return bool(image.format == "TIFF" and 16 in image.tag_v2.get(_BITS_PER_SAMPLE, ()))


def _unpack_low_bytes(image: Any) -> None:
    """Told the other byte order, Pillow keeps the half of each value that it would drop."""
    tiles = []
    for tile in image.tile:
        mode, *rest = tile[3]
        match = _HIGH_BYTES.fullmatch(mode)
        # libtiff reads separate planes without regard to the mode.
        if not match or image.tag_v2.get(_PLANES, 1) != 1:
            raise ValueError(
                "only 8 of the 16 bits of its colours can be read. Pass bits=8 for those, or "
                "save it as a PNG."
            )
        changed = (*tile[:3], (f"{match[1]};16{_OTHER_ORDER[match[2]]}", *rest))
        tiles.append(getattr(tile, "_make", tuple)(changed))  # Older Pillows have plain tuples.
    image.tile = tiles


def _pixels(image: Any, keep_depth: bool) -> Array:
    if image.format == "TIFF":  # Of all formats, Pillow would turn this one by itself.
        image.getexif()[orientation.TAG] = 1
    if image.mode in (*_DEEP_MODES, "I", "F"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ValueError(f"it holds {values.dtype} values. Save them as a .npy file.")
        return values.astype(np.uint16) if keep_depth else (values >> 8).astype(np.uint8)
    has_alpha = image.mode in ("LA", "La", "PA", "RGBA", "RGBa") or "transparency" in image.info
    is_grey = image.mode in ("1", "L", "LA", "La") and image.format != "GIF"
    return np.array(image.convert(("L" if is_grey else "RGB") + "A" * has_alpha))


def recorded_orientation(data: bytes, label: str, position: int) -> object:
    """Return the EXIF orientation of a file, or None. A damaged record counts as none."""
    if data.startswith((b"\xff\xd8", b"\x89PNG")):
        marks = (b"Exif\0", b"eXIf", b"Orientation", b"Raw profile type exif")
        if not any(mark in data for mark in marks):
            return None
    with _reading(data, label, position) as image, suppress(SyntaxError, ValueError, struct.error):
        return image.getexif().get(orientation.TAG)
    return None
