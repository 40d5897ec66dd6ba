"""Turning an image file into what an input wants: its size, channels, axes and range."""

from __future__ import annotations

import argparse
import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import tfc
from tfc.errors import Error, InvalidArgumentError, warn
from tfc.handles.convert import Array
from tfc.handles.shapes import compatible, shape_text

if TYPE_CHECKING:
    from tfc.models.signature import TensorSpec

_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif", ".heic")
_CHANNELS = (1, 3, 4)


class _Layout(NamedTuple):
    """How an input holds an image. `axes` has letters of "NHWC", or F for all pixels in a row."""

    axes: str
    height: int | None = None
    width: int | None = None
    channels: int | None = None


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for resizing and scaling images."""
    group = parser.add_argument_group("images")
    group.add_argument(
        "--resize", type=_size, metavar="HxW", help="height and width (default: the model's own)"
    )
    group.add_argument(
        "--like",
        metavar="LIBRARY",
        help="whose resize to match: pillow (default), tensorflow, tensorflow1, opencv, torch",
    )
    group.add_argument("--method", help="bilinear (default), nearest, bicubic, area, ...")
    group.add_argument("--antialias", action="store_true", default=None, help="filter to shrink")
    group.add_argument("--align-corners", action="store_true", help="keep the corner pixels")
    group.add_argument(
        "--fit",
        choices=("stretch", "pad", "crop"),
        help="pad and crop keep the aspect ratio; they also fit a sound's length",
    )
    group.add_argument(
        "--scale",
        choices=("unit", "signed", "none"),
        help="the range for a float input: 0..1 (default), -1..1, or the pixels as they are",
    )
    group.add_argument("--mean", type=_numbers, metavar="R,G,B", help="subtract after scaling")
    group.add_argument("--std", type=_numbers, metavar="R,G,B", help="then divide by this")
    group.add_argument(
        "--channels", type=int, choices=_CHANNELS, help="where the model does not say how many"
    )
    group.add_argument("--bgr", action="store_true", help="at the end, put blue first")
    group.add_argument("--as-stored", action="store_true", help="do not turn photos upright")


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,4})(?:\s*[xX,\xd7]\s*([1-9]\d{0,4}))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size like 224x224 or 224, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected numbers like 0.5,0.4,0.4, got {text!r}"
        ) from None


def is_image(data: bytes, suffix: str) -> bool:
    """Whether a file is an image, or at least claims to be."""
    is_marked = data[:2] + data[6:8] == b"BM\0\0" or data[:4] + data[8:12] == b"RIFFWEBP"
    return is_marked or data.startswith(_SIGNATURES) or suffix in _SUFFIXES


def prepare(data: bytes, path: str, spec: TensorSpec, args: argparse.Namespace) -> Array:
    """Return an encoded image as an array for `spec`."""
    layout = _layout(spec, path)
    channels = layout.channels or args.channels
    try:
        bits = 8 if spec.dtype.size == 1 else None
        pixels: Array = tfc.image.decode(data, channels, bits=bits, upright=not args.as_stored)
        if channels is None and pixels.shape[-1] in (2, 4):  # Models rarely want alpha.
            pixels = pixels[..., :-1]
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    pixels = _scaled(_resized(pixels, layout, spec, args), pixels.dtype, spec, args)
    if args.bgr and pixels.shape[-1] >= 3:
        pixels = pixels[..., [2, 1, 0, *range(3, pixels.shape[-1])]]
    if layout.axes.endswith("CHW"):
        pixels = pixels.transpose(2, 0, 1)
    elif layout.axes.endswith("HW"):
        pixels = pixels[..., 0]
    elif layout.axes.endswith("F"):
        pixels = pixels.ravel()
    return pixels[None] if layout.axes.startswith("N") else pixels


def _layout(spec: TensorSpec, path: str) -> _Layout:
    shape = spec.shape
    if shape is None:
        return _Layout("NHWC")
    candidates = {4: ("NHWC", "NCHW"), 3: ("HWC", "NHW", "CHW"), 2: ("NF", "HW"), 1: ("F",)}
    layouts = []
    for axes in candidates.get(len(shape), ()):
        sizes = dict(zip(axes, shape, strict=True))
        if sizes.get("N") not in (None, 1) or sizes.get("C") not in (None, *_CHANNELS):
            continue
        if "F" not in axes:
            layouts.append(_Layout(axes, sizes["H"], sizes["W"], sizes.get("C", 1)))
        elif count := sizes["F"]:
            sides = [(math.isqrt(count // channels), channels) for channels in (1, 3)]
            square = [_Layout(axes, n, n, c) for n, c in sides if n * n * c == count]
            layouts.append(square[0] if square else _Layout(axes, channels=1))
    if not layouts:
        raise InvalidArgumentError(
            f"{path} is one image, but the input {spec.name!r} takes {shape_text(shape)}. "
            "Give an array in a .npy file, or choose another tensor with --inputs."
        )
    # In [?, 3, ?, ?], the axis that is known to hold channels wins.
    known = (layout for layout in layouts if "C" in layout.axes and layout.channels)
    return next(known, layouts[0]) if len(shape) == 4 else layouts[0]


def _resized(pixels: Array, layout: _Layout, spec: TensorSpec, args: argparse.Namespace) -> Array:
    size = args.resize or (layout.height or pixels.shape[0], layout.width or pixels.shape[1])
    if layout.axes.endswith("F"):
        if not args.resize and spec.shape and pixels.size == spec.shape[-1]:
            return pixels
    elif not compatible(size, (layout.height, layout.width)):
        raise InvalidArgumentError(
            f"--resize asks for {size[0]}x{size[1]} (height x width), "
            f"but the input {spec.name!r} takes {shape_text(spec.shape)}"
        )
    if size == pixels.shape[:2]:
        return pixels
    if not (args.resize or args.like or args.method or args.fit):
        warn(
            f"resizing to {size[0]}x{size[1]} for {spec.name!r} as Pillow's bilinear does; "
            "--like, --method and --fit choose another way"
        )
    resized: Array = tfc.image.resize(
        pixels,
        size,
        args.method or "bilinear",
        like=args.like or "pillow",
        antialias=args.antialias,
        align_corners=args.align_corners,
        fit=args.fit or "stretch",
    )
    return resized


def _scaled(pixels: Array, stored: Any, spec: TensorSpec, args: argparse.Namespace) -> Array:
    brightest = np.iinfo(stored).max
    if not spec.dtype.is_floating:
        if args.scale not in (None, "none") or args.mean or args.std:
            raise InvalidArgumentError(
                f"--scale, --mean and --std are for float inputs; {spec.name!r} takes {spec.dtype}"
            )
        return np.asarray(np.clip(np.rint(pixels), 0, brightest), stored)
    values: Array = pixels.astype(np.float32)
    if args.scale == "signed":
        values = values / np.float32(brightest / 2) - 1
    elif args.scale != "none":
        values = values / np.float32(brightest)
    for flag, numbers in (("--mean", args.mean), ("--std", args.std)):
        if numbers and len(numbers) not in (1, values.shape[-1]):
            raise InvalidArgumentError(
                f"{flag} has {len(numbers)} numbers, for {values.shape[-1]} channels"
            )
    if args.std and not all(args.std):
        raise InvalidArgumentError("--std is a divisor, so it cannot be 0")
    values -= np.array(args.mean or 0, np.float32)
    values /= np.array(args.std or 1, np.float32)
    return values
