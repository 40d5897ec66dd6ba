"""The attributes of ONNX's Resize, and where they make an output pixel sample the input."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tfc.errors import CallError, InvalidArgumentError, did_you_mean, listing
from tfc.graph.operation import Output
from tfc.image.arithmetic import Arithmetic, for_sizes
from tfc.runtime.arrays.operands import one_of

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_POLICIES = ("stretch", "not_larger", "not_smaller")
_TIE = 1e-6  # A sample this near the middle between two pixels counts as on it.
_CROP = "tf_crop_and_resize"


class OnnxOptions(TypedDict, total=False):
    """The keywords of `resize` for `like="onnx"`, under ONNX's own names."""

    scales: float | Sequence[float] | np.ndarray[Any, Any]
    coordinate_transformation_mode: str
    nearest_mode: str
    cubic_coeff_a: float
    exclude_outside: bool | int
    keep_aspect_ratio_policy: str
    roi: Sequence[float] | np.ndarray[Any, Any]
    extrapolation_value: float


class Sampling(NamedTuple):
    """Checked options. `box` is the size that was asked for, where a policy keeps the ratio."""

    transform: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    policy: str = "stretch"
    scales: tuple[float, ...] | None = None
    roi: tuple[float, ...] = (0.0, 0.0, 1.0, 1.0)
    outside: Any = 0
    box: tuple[Any, ...] = ()

    @property
    def is_plain(self) -> bool:
        """Whether an axis that keeps its size also keeps its pixels."""
        shifts = self.transform in (_CROP, "tf_half_pixel_for_nn")
        return not (shifts or self.scales or self.policy != "stretch")


def checked(options: Mapping[str, Any], like: str, align_corners: bool) -> Sampling | None:
    """Return the options for `like="onnx"`, else None. Raises for one that would be ignored."""
    known = OnnxOptions.__annotations__
    for name in options:
        if name not in known:
            raise CallError(f"resize has no keyword {name!r}.{did_you_mean(name, known)}")
    given = {name: _text(value) for name, value in options.items() if value is not None}
    if like != "onnx":
        if given:
            raise InvalidArgumentError(f"{listing(given)}= is for like='onnx', got like={like!r}")
        return None
    name = "coordinate_transformation_mode"
    transform = given.get(name, "align_corners" if align_corners else "half_pixel")
    if align_corners and transform != "align_corners":
        raise InvalidArgumentError(f"align_corners=True contradicts {name}={transform!r}")
    if "roi" in given and transform != _CROP:
        raise InvalidArgumentError(f"roi needs {name}={_CROP!r}, got {transform!r}")
    policy = given.get("keep_aspect_ratio_policy", "stretch")
    if "scales" in given and policy != "stretch":
        raise InvalidArgumentError("keep_aspect_ratio_policy is for size, and scales were given")
    scales = given.get("scales")
    if scales is not None:
        wanted = "scales is one positive number, or two: (height, width)"
        scales = _floats([scales] * 2 if np.ndim(scales) == 0 else scales, 2, wanted, above=0)
    exclude = given.get("exclude_outside", False)
    if exclude not in (False, True):
        raise InvalidArgumentError(f"exclude_outside is True or False, got {exclude!r}")
    return Sampling(
        one_of(transform, _TRANSFORMS, name),
        one_of(given.get("nearest_mode", _ROUNDINGS[0]), _ROUNDINGS, "nearest_mode"),
        _floats([given.get("cubic_coeff_a", -0.75)], 1, "cubic_coeff_a is a finite number")[0],
        bool(exclude),
        one_of(policy, _POLICIES, "keep_aspect_ratio_policy"),
        scales,
        _floats(given.get("roi", (0, 0, 1, 1)), 4, "roi is (top, left, bottom, right), 0 to 1"),
        given.get("extrapolation_value", 0),
    )


def _text(value: Any) -> Any:
    """ONNX's own helpers give a string attribute as bytes."""
    return value.decode() if isinstance(value, bytes) else value


def _floats(values: Any, count: int, wanted: str, above: float = -math.inf) -> tuple[float, ...]:
    """Return numbers as a model holds them, in float32."""
    items = list(values) if np.ndim(values) == 1 else []
    if len(items) != count or not all(
        isinstance(item, numbers.Real) and above < float(item) < 2**24 for item in items
    ):
        raise InvalidArgumentError(f"{wanted}; got {values!r}")
    return tuple(float(np.float32(item)) for item in items)


def sizes(sampling: Sampling, old: Sequence[Any]) -> list[Any]:
    """Return the new height and width, for scales or for a policy that keeps the ratio."""
    m = for_sizes(*old, *sampling.box)
    found = []
    for axis, size in enumerate(map(m.number, old)):
        scale = _scale(m, sampling, old, axis)
        if sampling.scales:
            # In float32, 10 times 0.7 is 7.
            exact = m.cast(size, np.float32) * m.cast(scale, np.float32)
        else:
            exact = size * scale + 0.5
        new = m.floor(exact)
        found.append(m.cast(new, np.int32) if isinstance(new, Output) else int(new[0]))
    return found


def _scale(m: Arithmetic, sampling: Sampling, old: Sequence[Any], axis: int) -> Any:
    if sampling.scales:
        return m.number(old[axis]) * 0.0 + sampling.scales[axis]
    ratios = (m.divide(m.number(b), m.number(a)) for a, b in zip(old, sampling.box, strict=True))
    return m.minimum(*ratios) if sampling.policy == "not_larger" else m.maximum(*ratios)


class Samples(NamedTuple):
    """Along one axis: where each output pixel samples, as a column, and new size over old."""

    places: Any
    scale: Any
    inside: Any = None  # Whether each sample lies in the image, where that is in question.


def samples(
    m: Arithmetic, sampling: Sampling, old: Sequence[Any], new: Any, axis: int, dtype: Any
) -> Samples:
    """Return the samples along `axis`, 0 or 1, where pixel j lies at j, computed in `dtype`."""
    count = m.number(new)
    i = m.cast(m.count(count)[:, None], dtype)
    length, count = m.cast(m.number(old[axis]), dtype), m.cast(count, dtype)
    stated = sampling.scales or sampling.box
    scale = m.cast(_scale(m, sampling, old, axis), dtype) if stated else m.divide(count, length)
    transform, gaps = sampling.transform, m.maximum(count - 1.0, 1.0)
    if transform == _CROP:
        start, end = (np.asarray(edge, dtype) for edge in sampling.roi[axis::2])
        last = length - 1.0
        spread = last * start + m.divide(i * (end - start) * last, gaps)
        places = m.where(count > 1.0, spread, i * 0.0 + last * ((start + end) / 2))
        inside = (places >= 0.0) & (places <= last)
        return Samples(m.minimum(m.maximum(places, 0.0), last), scale, inside)
    if transform == "align_corners":
        return Samples(m.divide(i * (length - 1.0), gaps), scale)
    if transform == "asymmetric":
        return Samples(m.divide(i, scale), scale)
    places = m.divide(i + 0.5, scale)
    if transform == "tf_half_pixel_for_nn":
        return Samples(places, scale)
    if transform == "half_pixel_symmetric":
        offset = length * 0.5 * (1.0 - m.divide(count, scale * length))
        i, wide, offset = (m.cast(part, np.float64) for part in (i, scale, offset))
        return Samples(m.cast(offset + m.divide(i + 0.5, wide) - 0.5, dtype), scale)
    places = places - 0.5
    if transform == "pytorch_half_pixel":
        places = m.where(count > 1.0, places, i * 0.0)
    return Samples(places, scale)


def nearest(m: Arithmetic, sampling: Sampling, places: Any) -> Any:
    """Return the pixel that each sample picks, which may lie outside the image."""
    places, rounding = m.cast(places, np.float64), sampling.rounding
    if rounding == "round_prefer_floor":
        return m.ceil(places - (0.5 + _TIE))
    if rounding == "round_prefer_ceil":
        return m.floor(places + (0.5 + _TIE))
    return m.floor(places) if rounding == "floor" else m.ceil(places)


def inside(sampling: Sampling, old: Sequence[Any], new: Sequence[Any]) -> Any:
    """Return which pixels of an NHWC result have a sample in the image; None if all do."""
    if sampling.transform != _CROP or all(0 <= edge <= 1 for edge in sampling.roi):
        return None
    m = for_sizes(*old, *new)
    rows, columns = (samples(m, sampling, old, new[a], a, np.float32).inside for a in (0, 1))
    return rows[:, :, None] & columns[None, :, :]
