"""What a Pillow image's mode means for resizing it, which its array alone does not tell."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array

_PREMULTIPLIED = {"RGBA": "RGBa", "LA": "La"}


class Pixels(NamedTuple):
    """An image's array, and how Pillow would treat it."""

    array: Array
    only_picked: bool = False  # Its values are palette indices or bits, which cannot be mixed.
    premultiplied: Array | None = None  # What to resample, if it has an alpha channel.


def is_image(value: object) -> bool:
    """Whether `value` is a Pillow image. Pillow is not imported for that."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def pixels_of(image: Any, like: str, mixes: bool) -> Pixels:
    """Raises `InvalidArgumentError` where another library's method would mix palette indices."""
    array = np.asarray(image)
    if like != "pillow":
        if mixes and image.mode in ("P", "PA"):
            raise InvalidArgumentError(
                "the image holds palette indices, and mixing those gives unrelated colours. Use "
                "image.convert('RGB') for its colours, or method='nearest' to keep the indices."
            )
        return Pixels(array)
    if mixes and image.mode in _PREMULTIPLIED:
        return Pixels(array, premultiplied=np.asarray(image.convert(_PREMULTIPLIED[image.mode])))
    return Pixels(array, only_picked=image.mode in ("1", "P"))


def divide_by_alpha(batch: Array) -> None:
    """Undo the premultiplication in place, rounding down as Pillow does."""
    colours, alpha = batch[..., :-1].astype(np.uint16), batch[..., -1:]
    divided = np.minimum(colours * np.uint16(255) // np.maximum(alpha, 1), 255)
    batch[..., :-1] = np.where(alpha == 0, colours, divided)
