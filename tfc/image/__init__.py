"""Images and volumes in each library's convention. Builders take an `Output`, or an array."""

from tfc.image.conventions import METHODS
from tfc.image.decoding import decode, read, to_float
from tfc.image.fitting import FITS
from tfc.image.resizing import resize
from tfc.image.volumes import resize_3d, resize_volumes

__all__ = [
    "FITS",
    "METHODS",
    "decode",
    "read",
    "resize",
    "resize_3d",
    "resize_volumes",
    "to_float",
]
