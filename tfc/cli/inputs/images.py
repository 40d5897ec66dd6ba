"""Turning an image file into what an input wants: its size, channels, axes and range."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import tfc
from tfc.cli import flags
from tfc.cli.inputs import ranges
from tfc.errors import Error, InvalidArgumentError, warn
from tfc.handles.convert import Array
from tfc.handles.shapes import compatible, shape_text

if TYPE_CHECKING:
    from tfc.inputs.specs import TensorSpec
    from tfc.models.model import Model

_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif", ".heic")
_CHANNELS = (1, 3, 4)
_NO_BACKGROUND = "none"
_FAMILIES = (
    "'--scale unit' (0..1) suits most small networks, YOLO and TF Hub; '--scale signed' (-1..1) "
    "MobileNet, Inception, Xception and ResNetV2; '--scale none --mean 123.68,116.779,103.939 "
    "--bgr' VGG and ResNet50; '--scale unit --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225' "
    "DenseNet and models from PyTorch; '--scale none' (0..255) those that scale pixels themselves"
)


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
        choices=ranges.BY_FLAG,
        help="the range for a float input: 0..1, -1..1, or the pixels as they are (default: what "
        "the graph's first ops show)",
    )
    group.add_argument("--mean", type=_numbers, metavar="R,G,B", help="subtract after scaling")
    group.add_argument("--std", type=_numbers, metavar="R,G,B", help="then divide by this")
    group.add_argument(
        "--channels", type=int, choices=_CHANNELS, help="where the model does not say how many"
    )
    group.add_argument("--bgr", action="store_true", help="at the end, put blue first")
    group.add_argument("--as-stored", action="store_true", help="do not turn photos upright")
    group.add_argument(
        "--background",
        type=_colour,
        metavar="COLOUR",
        help="behind transparent pixels: white, black, #rrggbb, R,G,B; or none, to drop the alpha",
    )
    group.add_argument(
        "--page", type=flags.count, metavar="N", help="of a TIFF or an animation, counted from 1"
    )
    group.add_argument("--bits", type=int, choices=(8,), help="reduce 16-bit images to 8 bits")


def follow(model: Model, args: argparse.Namespace) -> None:
    """Let `prepare` ask the model's graph for an input's range. It is read only if need be."""

    @cache
    def shown_range(key: str) -> ranges.Range | None:
        from tfc.cli.inputs import first_ops

        return first_ops.shown_range(model, key)

    args.shown_range = shown_range


def _colour(text: str) -> tuple[int, ...] | str:
    from PIL import ImageColor

    if text == _NO_BACKGROUND:
        return text
    spelt = (
        f"rgb({text})"
        if "," in text
        else f"rgb({text},{text},{text})"
        if text.isdecimal()
        else text
    )
    with suppress(ValueError):
        if len(colour := ImageColor.getrgb(spelt)) == 3 and max(colour) <= 255:
            return colour
    raise argparse.ArgumentTypeError(
        f"expected a colour like white, #ff8000 or 255,128,0, or 'none'; got {text!r}"
    )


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
    if args.channels and layout.channels not in (None, args.channels):
        raise flags.MissingFlagError(
            f"--channels asks for {args.channels}, but the input {spec.name!r} takes "
            f"{shape_text(spec.shape)}. Leave it out: the shape decides."
        )
    try:
        pixels = _decoded(data, layout.channels or args.channels, args)
        pixels = _narrowed(pixels, spec, args)
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    scale = _scaler(pixels, spec, args)  # It may ask for a flag, and then nothing is resized.
    pixels = scale(_resized(pixels, layout, spec, args))
    if args.bgr and pixels.shape[-1] >= 3:
        pixels = pixels[..., [2, 1, 0, *range(3, pixels.shape[-1])]]
    if layout.axes.endswith("CHW"):
        pixels = pixels.transpose(2, 0, 1)
    elif layout.axes.endswith("HW"):
        pixels = pixels[..., 0]
    elif layout.axes.endswith("F"):
        pixels = pixels.ravel()
    return pixels[None] if layout.axes.startswith("N") else pixels


def _decoded(data: bytes, channels: int | None, args: argparse.Namespace) -> Array:
    from tfc.image import decoding, files

    count, page = len(files.pages(data)), args.page or 1
    if page > count or (count > 1 and not args.page):
        raise InvalidArgumentError(
            f"it has {count} pages or frames. Choose one with --page, from 1 to {count}."
        )
    upright = not args.as_stored
    pixels: Array = tfc.image.decode(data, bits=args.bits, upright=upright, page=page - 1)
    if pixels.shape[-1] in (2, 4) and (channels != 4 or args.background):
        colours = decoding.with_channels(pixels, 3)
        flat = _on_background(colours, pixels[..., -1:], args.background)
        return decoding.with_channels(flat, channels or pixels.shape[-1] - 1)
    return decoding.with_channels(pixels, channels)


def _on_background(colours: Array, alpha: Array, background: Any) -> Array:
    brightest = np.iinfo(alpha.dtype).max
    if background == _NO_BACKGROUND or alpha.min() == brightest:
        return colours
    if background is None:
        raise InvalidArgumentError(
            "it has transparent pixels, and the input takes none. Say what lies behind them, as "
            "in '--background white' or '--background black'."
        )
    share = alpha / np.float32(brightest)
    behind = np.array(background, np.float32) * (brightest // 255)
    return np.asarray(np.rint(colours * share + behind * (1 - share)), colours.dtype)


def _narrowed(pixels: Array, spec: TensorSpec, args: argparse.Namespace) -> Array:
    """Bring 16 bits to an input of 8."""
    if pixels.dtype == np.uint8 or spec.dtype.size > 1:
        return pixels
    if args.scale != "none":
        _refuse_faint(pixels)
        return np.asarray(pixels >> 8, np.uint8)
    if (largest := pixels.max()) > 255:
        raise InvalidArgumentError(
            f"its values reach {largest}, but the input {spec.name!r} takes {spec.dtype}. Add "
            "'--bits 8' to keep their upper 8 bits."
        )
    return pixels.astype(np.uint8)


def _refuse_faint(pixels: Array) -> None:
    """Such a file is more likely a mask than a black photo."""
    if pixels.dtype == np.uint16 and 0 < (largest := pixels.max()) <= 255:
        raise InvalidArgumentError(
            f"the image has 16 bits but no value above {largest}, so in 8 bits it is black. Add "
            "'--scale none' to feed the values as they are, or '--bits 8' to reduce them."
        )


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


def _range(pixels: Array, spec: TensorSpec, args: argparse.Namespace) -> ranges.Range:
    """Return what black and white are to become in a float input."""
    if args.scale == "none":
        return 0, np.iinfo(pixels.dtype).max
    if args.scale:
        return ranges.BY_FLAG[args.scale]
    shown: ranges.Range | None = args.shown_range(spec.name)
    if args.mean or args.std:
        if shown:
            raise flags.MissingFlagError(
                f"the model scales {spec.name!r} itself, from {shown[0]}..{shown[1]}, so --mean "
                "and --std would do that twice. Leave them out, or add --scale to use them."
            )
        shown = ranges.of_flags(args.mean, args.std)
    if shown is None or shown == ranges.SAMPLES:
        raise flags.MissingFlagError(
            f"the input {spec.name!r} takes floats, and the model does not show in what range. "
            f"Give it with --scale, as the model's documentation says: {_FAMILIES}."
        )
    if shown == ranges.BYTES:
        _refuse_faint(pixels)
    return shown


def _scaler(stored: Array, spec: TensorSpec, args: argparse.Namespace) -> Callable[[Array], Array]:
    """Return the step that brings an image's pixels, once resized, to the input's range."""
    brightest = np.iinfo(stored.dtype).max
    if not spec.dtype.is_floating:
        if args.scale not in (None, "none") or args.mean or args.std:
            raise InvalidArgumentError(
                f"--scale, --mean and --std are for float inputs; {spec.name!r} takes {spec.dtype}"
            )
        return lambda pixels: np.asarray(np.clip(np.rint(pixels), 0, brightest), stored.dtype)
    for flag, numbers in (("--mean", args.mean), ("--std", args.std)):
        if numbers and len(numbers) not in (1, stored.shape[-1]):
            raise InvalidArgumentError(
                f"{flag} has {len(numbers)} numbers, for {stored.shape[-1]} channels"
            )
    if args.std and not all(args.std):
        raise InvalidArgumentError("--std is a divisor, so it cannot be 0")
    low, high = _range(stored, spec, args)
    mean, std = np.array(args.mean or 0, np.float32), np.array(args.std or 1, np.float32)
    divisor = np.float32(brightest / (high - low))
    return lambda pixels: (pixels.astype(np.float32) / divisor + np.float32(low) - mean) / std
