"""Each library's way to resize, as rows of data."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Literal, NamedTuple

from tfc.errors import ConversionError, InvalidArgumentError, listing
from tfc.handles.dtypes import DType, float32, float64, int32, uint8, uint16
from tfc.image import filters
from tfc.image.filters import Filter
from tfc.image.onnx_modes import Sampling
from tfc.runtime.arrays.operands import one_of


class Coordinates(NamedTuple):
    """Where output pixel i is sampled. Even the rounding counts: it picks the nearest pixel."""

    # "centre" is (i + 0.5) * scale, "corner" is i * scale, "stepped" adds up the scale i times.
    # "fused" is "centre", but rounded only after half a pixel has been taken off.
    origin: Literal["centre", "corner", "stepped", "fused"]
    precision: DType
    inverted: bool = False  # The scale is 1 / (new / old), not old / new.
    aligned: bool = False  # The scale is (old - 1) / (new - 1).
    steps: int | None = None  # Samples snap to this many positions between two pixels.
    stored: DType | None = None  # Samples are rounded to this type once they are computed.


class Convention(NamedTuple):
    """One way to resize.

    In place of a filter, `kernel` may be "nearest", "overlap" (pixels weigh by the share that the
    output pixel covers), "opencv_overlap" (the same, unless an axis grows) or "touched" (all
    pixels that it touches weigh the same).
    """

    coordinates: Coordinates
    kernel: Filter | Literal["nearest", "overlap", "opencv_overlap", "touched"]
    edge: Literal["repeat", "drop"] = "repeat"  # What becomes of taps outside the image.
    stock: str | None = None  # An op that computes the same, or a kernel of ScaleAndTranslate.
    antialias: bool = False  # The filter widens when shrinking.
    # "pillow" and "torch" round and clip integers after each pass; all three round the weights.
    rounding: Literal["pillow", "torch", "opencv"] | None = None
    result: DType = float32
    large: Coordinates | None = None  # PyTorch picks by this for volumes and large images.
    votes: bool = False  # Values are labels: the weights choose one, rather than mix them.
    exact: bool = False  # Not even one level may be off. Stock ops are much faster without.
    sampling: Sampling | None = None  # ONNX's options, which stand in for `coordinates`.

    @property
    def staged(self) -> bool:
        """Whether to round between passes. Without overshoot that moves at most one level."""
        overshoots = isinstance(self.kernel, Filter) and self.kernel.overshoots
        return (overshoots or self.exact) and self.rounding in ("pillow", "torch")

    @property
    def working(self) -> DType:
        """The type that sums are taken in. Pillow's 22-bit weights are exact only in float64."""
        wide = self.result.size > (4 if self.result.is_floating else 2)
        return float64 if wide or (self.staged and self.rounding == "pillow") else float32


_CENTRE, _CORNER = Coordinates("centre", float32), Coordinates("corner", float32)
_SCALED = Coordinates("centre", float32, inverted=True)
_PILLOW = Coordinates("centre", float64)
_OPENCV = Coordinates("centre", float64, inverted=True, stored=float32)
_OPENCV_CORNER = Coordinates("corner", float64, inverted=True)

_NEAREST = Convention(_CORNER, "nearest", stock="ResizeNearestNeighbor")
_BILINEAR = Convention(_CENTRE, filters.TRIANGLE, stock="ResizeBilinear")
_AREA = Convention(_CORNER, "overlap", stock="ResizeArea")

# A name that ends in "+" is the row for antialias=True, where that differs by more than width.
_TABLE: dict[str, dict[str, Convention]] = {
    "tensorflow": {
        "nearest": _NEAREST._replace(coordinates=_CENTRE),
        "bilinear": _BILINEAR,
        "bilinear+": Convention(_SCALED, filters.TRIANGLE, "drop", "triangle"),
        "bicubic": Convention(_CENTRE._replace(steps=1024), filters.CUBIC, "drop", "ResizeBicubic"),
        "bicubic+": Convention(_SCALED, filters.CUBIC, "drop", "keyscubic"),
        "area": _AREA,
        "lanczos3": Convention(_SCALED, filters.LANCZOS3, "drop", "lanczos3"),
        "lanczos5": Convention(_SCALED, filters.LANCZOS5, "drop", "lanczos5"),
        "gaussian": Convention(_SCALED, filters.GAUSSIAN, "drop", "gaussian"),
        "mitchellcubic": Convention(_SCALED, filters.MITCHELL, "drop", "mitchellcubic"),
    },
    "tensorflow1": {
        "nearest": _NEAREST,
        "bilinear": _BILINEAR._replace(coordinates=_CORNER),
        "bicubic": Convention(
            _CORNER._replace(steps=1024), filters.SHARP_CUBIC, stock="ResizeBicubic"
        ),
        "area": _AREA,
    },
    "pillow": {
        "nearest": Convention(Coordinates("stepped", float64), "nearest"),
        "box": Convention(_PILLOW, filters.BOX, "drop"),
        "bilinear": Convention(_PILLOW, filters.TRIANGLE, "drop", "triangle"),
        "hamming": Convention(_PILLOW, filters.HAMMING, "drop"),
        "bicubic": Convention(_PILLOW, filters.CUBIC, "drop"),
        "lanczos3": Convention(_PILLOW, filters.LANCZOS3, "drop"),
    },
    "opencv": {
        "nearest": Convention(_OPENCV_CORNER, "nearest"),
        "bilinear": _BILINEAR._replace(coordinates=_OPENCV._replace(stored=None)),
        "bicubic": Convention(_OPENCV, filters.SHARP_CUBIC),
        "area": Convention(_OPENCV_CORNER, "opencv_overlap"),
        "lanczos4": Convention(_OPENCV, filters.LANCZOS4),
    },
    "torch": {
        "nearest": _NEAREST._replace(large=_CORNER),
        "nearest_exact": Convention(
            _CENTRE, "nearest", large=Coordinates("fused", float32, stored=float32)
        ),
        "bilinear": _BILINEAR,
        "bilinear+": Convention(_CENTRE, filters.TRIANGLE, "drop"),
        "bicubic": Convention(_CENTRE, filters.SHARP_CUBIC),
        "bicubic+": Convention(_CENTRE, filters.CUBIC, "drop"),
        "area": Convention(_CORNER, "touched"),
    },
    "onnx": {
        "nearest": Convention(_CENTRE, "nearest"),
        "bilinear": Convention(_CENTRE, filters.TRIANGLE),
        "bicubic": Convention(_CENTRE, filters.SHARP_CUBIC),
    },
}

METHODS: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {like: tuple(name for name in rows if "+" not in name) for like, rows in _TABLE.items()}
)

# The methods that take each option. TensorFlow accepts antialias where it has no effect.
_ANTIALIAS = {
    "tensorflow": METHODS["tensorflow"],
    "pillow": METHODS["pillow"],
    "torch": ("bilinear", "bicubic"),
    "onnx": ("bilinear", "bicubic"),
}
_ALIGN_CORNERS = {
    "tensorflow1": METHODS["tensorflow1"],
    "torch": ("bilinear", "bicubic"),
    "onnx": METHODS["onnx"],
}
_ONNX_NAMES = {"linear": "bilinear", "cubic": "bicubic"}


def choose(
    like: str,
    method: str,
    antialias: bool | None,
    align_corners: bool,
    dtype: DType,
    sampling: Sampling | None = None,
) -> Convention:
    """Return the convention for pixels of `dtype`, or raise an error that lists what is allowed."""
    one_of(like, METHODS, "like")
    if like == "onnx" and isinstance(method, str):
        method = _ONNX_NAMES.get(method, method)
    one_of(method, METHODS[like], f"with like={like!r}, method")
    for option, value, takers in (
        ("antialias", antialias, _ANTIALIAS),
        ("align_corners", align_corners, _ALIGN_CORNERS),
    ):
        if value not in (None, False, True):
            raise InvalidArgumentError(f"{option} is True or False, got {value!r}")
        if value and method not in takers.get(like, ()):
            allowed = "; ".join(f"{name} ({listing(methods)})" for name, methods in takers.items())
            raise InvalidArgumentError(
                f"like={like!r} has no {option} for method={method!r}. These have: {allowed}."
            )
    if like == "pillow" and antialias is not None and not antialias and method != "nearest":
        raise InvalidArgumentError(
            "Pillow always antialiases. Leave antialias out, or choose like='tensorflow', "
            "'tensorflow1', 'opencv' or 'torch'."
        )
    row = _completed(like, method, bool(antialias) or like == "pillow", bool(align_corners), dtype)
    if sampling is None:
        return row
    return row._replace(
        kernel=filters.cubic(sampling.cubic_a) if method == "bicubic" else row.kernel,
        edge="drop" if sampling.exclude_outside else "repeat",
        rounding=None,
        sampling=sampling,
    )


@lru_cache(maxsize=256)
def _completed(like: str, method: str, antialias: bool, aligned: bool, dtype: DType) -> Convention:
    rows = _TABLE[like]
    row = rows.get(f"{method}+", rows[method]) if antialias else rows[method]
    coordinates = row.coordinates
    if aligned:
        # With antialias, PyTorch takes the aligned scale and yet keeps to pixel centres.
        origin = coordinates.origin if antialias else "corner"
        coordinates = coordinates._replace(origin=origin, aligned=True)
    if coordinates.origin == "stepped" and dtype is uint16:
        coordinates = _PILLOW  # Pillow takes its general transform for 16 bits, which multiplies.
    if row.large and dtype is float64:
        row = row._replace(large=row.large._replace(precision=float64, stored=float32))
    if row.kernel == "nearest":
        return row._replace(coordinates=coordinates, result=dtype)
    if not (dtype.is_integer or dtype.is_floating):
        raise ConversionError(
            f"method={method!r} takes integers or floats, got {dtype}. Cast it, or use 'nearest'."
        )
    if (like == "torch" and dtype is uint8) or (like in ("torch", "onnx") and dtype is float64):
        coordinates = coordinates._replace(precision=float64)
    result = _result_type(like, dtype)
    row = row._replace(coordinates=coordinates, antialias=antialias, result=result)
    if result is uint8 or (like == "pillow" and result.is_integer):
        row = row._replace(rounding=like)  # type: ignore[arg-type]
    # Stock ops place their samples in float32, which only 8 bits are too coarse to show.
    alike = row.working is float32 and (coordinates.precision is float32 or result is uint8)
    return row if alike else row._replace(stock=None)


def _result_type(like: str, dtype: DType) -> DType:
    if like.startswith("tensorflow") or (like == "pillow" and dtype.is_floating):
        return float32
    # Pillow holds the other small integers in its 32-bit mode.
    widened = like == "pillow" and dtype not in (uint8, uint16) and dtype.size < 4
    return int32 if widened else dtype
