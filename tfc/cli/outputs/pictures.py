"""Turning an output into PNG files' bytes, by undoing what the flags do to an input image."""

from __future__ import annotations

import argparse
import io

import numpy as np

import tfc
from tfc.cli.inputs.ranges import BY_FLAG, of_flags
from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text

_CHANNELS = (1, 2, 3, 4)


def encode(key: str, array: Array, args: argparse.Namespace) -> list[bytes]:
    """Return a PNG for each image of an output. Raises if it holds none."""
    images = _as_nhwc(array)
    if images is None or array.dtype.kind in "Oc" or not array.size:
        raise InvalidArgumentError(
            f"a .png file holds an image, but the output {key!r} is {tfc.as_dtype(array.dtype)} "
            f"{shape_text(array.shape)}. Save as .npy, or choose another with --outputs."
        )
    if args.bgr and images.shape[-1] >= 3:
        images = images[..., [2, 1, 0, *range(3, images.shape[-1])]]
    return list(map(_png, _pixels(key, images, args)))


def _png(image: Array) -> bytes:
    if image.dtype != np.uint8:  # Pillow writes no colours of 16 bits.
        return bytes(_encoder(image)[()])
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, "PNG")
    return file.getvalue()


def _as_nhwc(array: Array) -> Array | None:
    if array.ndim == 2 and len(array) > 1:
        return array[None, :, :, None]
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and len(array) != 3:
        return array[..., None]  # A batch of masks.
    if array.ndim == 3:
        array = array[None]
    if array.ndim == 4 and array.shape[3] in _CHANNELS:
        return array
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 and array.shape[1] in _CHANNELS else None


def _pixels(key: str, images: Array, args: argparse.Namespace) -> Array:
    if images.dtype.kind == "b":
        return np.asarray(images * np.uint8(255))
    if images.dtype.kind in "iu":
        if images.min() < 0 or images.max() > 65535:
            raise InvalidArgumentError(
                f"a .png file holds 0 to 65535, but the output {key!r} runs from {images.min()} "
                f"to {images.max()}. Save as .npy."
            )
        is_deep = images.dtype == np.uint16 or images.max() > 255
        return images.astype(np.uint16 if is_deep else np.uint8)
    if np.isnan(values := images.astype(np.float64)).any():
        raise InvalidArgumentError(f"the output {key!r} has NaN, which is no colour. Save as .npy.")
    low, high = BY_FLAG[args.save_scale or args.scale or "unit"]
    counts = {len(numbers) for numbers in (args.mean, args.std) if numbers}
    if not args.save_scale and counts <= {1, values.shape[-1]}:
        values = values * (args.std or 1) + (args.mean or 0)
        if counts and not args.scale:
            low, high = of_flags(args.mean, args.std) or (low, high)
    values = (values - low) / (high - low)
    if not args.save_scale and not _suits(values, high):
        raise InvalidArgumentError(
            f"the output {key!r} runs from {images.min():.4g} to {images.max():.4g}, which does "
            f"not suit {low}..{high}. Give its range with --save-scale: unit (0..1), signed "
            "(-1..1) or none (0..255). Or save as .npy."
        )
    return np.asarray(np.rint(np.clip(values, 0, 1) * 255), np.uint8)


def _suits(shares: Array, high: int) -> bool:
    """A network overshoots a little, at a few pixels; only a wrong range misses by more."""
    is_black = high == 255 and 0 < np.abs(shares).max() <= 1.5 / 255
    misses = np.abs(shares - 0.5) - 0.5
    return bool(not is_black and misses.max() < 0.5 and np.mean(misses > 0.1) <= 0.02)


_encoder = tfc.traced(lambda image: image.graph.encode_png(image), device="cpu", gpu_devices=0)
