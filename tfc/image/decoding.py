"""From a file's bytes to pixels, and from pixels to floats."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from tfc.capi import loader
from tfc.errors import ConversionError, InvalidArgumentError, from_os_error
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes, memory
from tfc.handles.convert import Array
from tfc.handles.dtypes import float32, float64, int32, int64, uint8, uint16
from tfc.image import files, orientation
from tfc.runtime.arrays import operands
from tfc.runtime.arrays.execution import Execution
from tfc.runtime.arrays.tracing import traced

_JPEG, _BMP, _PNG = b"\xff\xd8", b"BM", b"\x89P"
_WIDENING = 257  # It takes 255 to 65535.
_LUMA = (19595, 38470, 7471)  # ITU-R 601, in 16-bit fixed point.
_BRIGHTEST = {dtypes.bool_: 1, uint8: 255, uint16: 65535}


def read(
    path: Any,
    channels: int | None = None,
    *,
    fast: bool = False,
    bits: int | None = None,
    upright: bool = True,
    page: int = 0,
) -> Any:
    """Return the pixels of an image file, as `decode` does. `path` may be a string `Output`.

    Raises `MissingFileError`, or `InvalidArgumentError` if the file is no image or is damaged.
    """
    _check_options(path, channels, bits, page)
    if isinstance(path, Symbolic):
        with operands.builder_scope(path, "read", _on_cpu(path)) as name:
            return _added(name.graph.read_file(name), channels, fast, bits, upright)
    label = os.fsdecode(path)
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise from_os_error(error, f"read {label}") from None
    return _pixels(data, label, channels, fast, bits, upright, page)


def decode(
    data: Any,
    channels: int | None = None,
    *,
    fast: bool = False,
    bits: int | None = None,
    upright: bool = True,
    page: int = 0,
) -> Any:
    """Return the HWC pixels of a PNG, JPEG, BMP, GIF, WebP or TIFF, on the CPU.

    `data` is bytes, or a scalar string `Output`, which takes TensorFlow's own formats only.
    `channels` is 1 (grey), 3 (RGB), 4 (RGBA), or None for what the file has. `bits` is 8 for uint8,
    16 for uint16, or None for whichever the file has; a graph then gives uint8, and its run fails
    on a deeper file. `upright` applies the EXIF orientation. `page` counts a TIFF's pages or an
    animation's frames from 0. The pixels are Pillow's, unless `fast` asks for a rougher JPEG
    decoder. Raises `InvalidArgumentError` if the data is no image or is damaged.
    """
    _check_options(data, channels, bits, page)
    if isinstance(data, Symbolic):
        with operands.builder_scope(data, "decode", _on_cpu(data)) as contents:
            return _added(contents, channels, fast, bits, upright)
    if isinstance(data, str | os.PathLike):
        raise ConversionError("decode takes a file's bytes; for a path, use tfc.image.read")
    try:
        encoded = bytes(memoryview(data))
    except TypeError:
        raise ConversionError(f"decode takes a file's bytes, got {type(data).__name__}") from None
    return _pixels(encoded, "the data", channels, fast, bits, upright, page)


def to_float(x: Any) -> Any:
    """Return pixels as float32 from 0 to 1: uint8 divided by 255, or uint16 by 65535.

    Floats are only cast, since their range is unknown. Raises `ConversionError` for other dtypes.
    """
    if not isinstance(x, Symbolic):
        array = operands.as_array(x, "the image")
        divisor, result = np.float32(_brightest(array)), memory.empty(array.shape, float32)
        return np.divide(array, divisor, out=result, dtype=np.float32)
    with operands.builder_scope(x, "to_float", Execution()) as pixels:
        brightest = _brightest(pixels)
        if brightest == 1:
            return operands.cast(pixels, float32)
        # Optimisers turn a division into a product, which in float32 is off in the last bit.
        return operands.cast(operands.cast(pixels, float64) * (1 / brightest), float32)


def _brightest(x: Output | Array) -> int:
    dtype = dtypes.as_dtype(x.dtype)
    if not (dtype.is_floating or dtype in _BRIGHTEST):
        raise ConversionError(f"to_float takes uint8, uint16, bool or floats; got {dtype}")
    return _BRIGHTEST.get(dtype, 1)


def _check_options(source: Any, channels: object, bits: object, page: object) -> None:
    if channels not in (None, 1, 3, 4):
        raise InvalidArgumentError(f"channels is 1, 3, 4 or None; got {channels!r}")
    if bits not in (None, 8, 16):
        raise InvalidArgumentError(f"bits is 8, 16 or None; got {bits!r}")
    if not isinstance(page, int | np.integer) or page < 0:
        raise InvalidArgumentError(f"page is a whole number from 0; got {page!r}")
    if isinstance(source, Symbolic) and page:
        raise InvalidArgumentError(
            "in a graph, TensorFlow reads only the first frame. Leave page out, or decode the "
            "bytes before feeding them."
        )


def _on_cpu(x: Symbolic) -> Execution:
    """Leave a scope's choice among CPUs alone, but override any other device."""
    if x.dtype is not dtypes.string or x.shape:
        raise InvalidArgumentError(f"expected one string, of shape []; got {x!r}")
    probe = x.graph.constant(0, name="device")
    return Execution(device=operands.cpu_device(probe))


def _pixels(
    data: bytes,
    label: str,
    channels: int | None,
    fast: bool,
    bits: int | None,
    upright: bool,
    page: int,
) -> Any:
    channels, is_deep = channels and int(channels), files.is_deep_png(data)
    positions = files.pages(data) if page else [0]
    if page >= len(positions):
        raise InvalidArgumentError(
            f"{label} has no page {page}: it has {len(positions)}, counted from 0"
        )
    position = positions[page]
    # Both give the same pixels, and a model on LiteRT need not open the library for its images.
    is_spared = not (loader.is_open() or fast or is_deep)
    if position or is_spared or files.needs_pillow(data, label):
        pixels = with_channels(files.decode(data, label, position, keep_depth=bits != 8), channels)
    else:
        depth = 16 if is_deep and bits != 8 else 8
        try:
            pixels = _decoder(data, channels=channels, fast=bool(fast), bits=depth)
        except InvalidArgumentError as error:
            cause = str(error).splitlines()[0].rpartition("}} ")[2]
            raise InvalidArgumentError(f"cannot decode {label}: {cause}") from None
    if bits == 16 and pixels.dtype == np.uint8:
        pixels = pixels * np.uint16(_WIDENING)
    if upright:
        pixels = orientation.turned(pixels, files.recorded_orientation(data, label, position))
    return pixels


def with_channels(pixels: Array, channels: int | None) -> Array:
    """Return HWC pixels as grey, RGB or RGBA; with None, as they are."""
    if channels in (None, pixels.shape[2]):
        return pixels
    count = pixels.shape[2]
    colour = pixels[..., [0, 0, 0] if count < 3 else [0, 1, 2]]
    if channels == 1:
        luma = (colour @ np.array(_LUMA, np.uint32) + 2**15) >> 16
        return np.asarray(luma[..., None], pixels.dtype)
    if channels == 3:
        return np.ascontiguousarray(colour)
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, opaque if count % 2 else pixels[..., -1:]], 2)


def _added(
    data: Output, channels: int | None, fast: bool, bits: int | None, upright: bool
) -> Output:
    g = data.graph
    if bits is None:  # A graph's dtype cannot follow the file.
        header = g.substr(g.string_join([g.substr(data, 0, 25), bytes(25)]), [0, 24], [2, 1])
        is_shallow = g.any(g.not_equal(header, [_PNG, b"\x10"]), 0)
        cause = "the image has 16 bits. Pass bits=16 to keep them, or bits=8 for the upper 8."
        with g.control_dependencies([g.op("Assert", is_shallow, [g.constant(cause)])]):
            data = g.identity(data)
    image = _decoded(data, channels, fast, bits or 8)
    if upright:
        image = orientation.add_turn(image, data, g.equal(g.substr(data, 0, 2), _JPEG))
    return g.ensure_shape(image, (None, None, channels))


def _decoded(data: Output, channels: int | None, fast: bool, bits: int) -> Output:
    g = data.graph
    start = g.substr(data, 0, 2)

    def jpeg() -> Output:
        method = "INTEGER_FAST" if fast else "INTEGER_ACCURATE"
        return g.decode_jpeg(data, dct_method=method, fancy_upscaling=not fast)

    def other() -> Output:
        image = g.decode_image(data, expand_animations=False)
        return g.cond(g.equal(start, _BMP), lambda: _repaired_bmp(data, image), lambda: image)  # type: ignore[no-any-return]

    def narrow() -> Output:
        return g.cond(g.equal(start, _JPEG), jpeg, other)  # type: ignore[no-any-return]

    def widened() -> Output:
        return g.cast(g.cast(narrow(), int32) * _WIDENING, uint16)

    if bits == 16:
        image: Output = g.cond(
            g.equal(start, _PNG), lambda: g.decode_png(data, dtype=uint16), widened
        )
    else:
        image = narrow()
    if channels:
        own = image
        same = g.equal(g.shape(own)[2], channels)
        image = g.cond(same, lambda: own, lambda: _with_channels(own, channels))
    return g.ensure_shape(image, (None, None, channels))


def _repaired_bmp(data: Output, image: Output) -> Output:
    """TensorFlow gives palette indices as if they were grey, and padding as if it were alpha."""
    g = data.graph
    header = g.cast(g.decode_raw(g.substr(data, 0, 14 + 124 + 1024), uint8), int32)

    def from_palette() -> Output:
        start = 14 + header[14]
        palette = g.reshape(g.pad(header, [[0, 2048]])[start : start + 1024], [256, 4])[:, 2::-1]
        colours = g.gather_v2(g.cast(palette, uint8), g.cast(image[..., 0], int32), 0)
        grey = g.all(g.equal(colours, colours[..., :1]), [0, 1, 2])
        return colours[..., : g.select_v2(grey, 1, 3)]

    def from_colours() -> Output:
        uncompressed = g.equal(header[30], 0)  # Alpha needs bit fields, a kind of compression.
        return image[..., : g.select_v2(uncompressed, 3, 4)]

    result: Output = g.cond(g.equal(g.shape(image)[2], 1), from_palette, from_colours)
    return result


def _with_channels(image: Output, channels: int) -> Output:
    """Convert between grey and colour, with or without alpha, as Pillow does."""
    g = image.graph
    count = g.shape(image)[2]
    grey = count < 3
    planes = (image[..., g.select_v2(grey, 0, index)] for index in range(3))
    colour = g.pack(list(planes), axis=2)
    if channels == 1:
        luma = g.sum(g.cast(colour, int64) * _LUMA, 2, keep_dims=True)
        return g.cast((luma + 2**15) // 2**16, image.dtype)
    if channels == 3:
        return colour
    least = count % 2 * _BRIGHTEST[image.dtype]  # With one channel or three, all is opaque.
    alpha = g.maximum(g.cast(image[..., -1:], int32), least)
    return g.concat_v2([colour, g.cast(alpha, image.dtype)], 2)


_decoder = traced(_decoded, device="cpu", gpu_devices=0, intra_op_threads=1)
