"""Turning a sound file into what an input wants: its rate, channels, length and type."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

import numpy as np

from tfc.errors import InvalidArgumentError, warn
from tfc.handles.convert import Array
from tfc.handles.shapes import Shape, shape_text
from tfc.io import audio

if TYPE_CHECKING:
    from tfc.models.signature import TensorSpec

_MOST_CHANNELS = 8  # A longer axis is time.
_SPEECH_RATE = 16_000  # Above it, a file's rate is seldom the model's.


def as_wav(data: bytes, path: str, args: argparse.Namespace) -> bytes:
    """Return a sound at `--rate`, for a graph that decodes WAV files itself."""
    return audio.encode_wav(*audio.decode_audio(data, path, args.rate, mono=args.channels == 1))


def prepare(data: bytes, path: str, spec: TensorSpec, args: argparse.Namespace) -> Array:
    """Return a sound file as an array for `spec`."""
    axes = _axes(spec.shape)
    if axes is None or not (spec.dtype.is_floating or spec.dtype.size > 1):
        raise InvalidArgumentError(
            f"{path} is a sound, but the input {spec} takes no samples. If it takes a "
            "spectrogram, give that in a .npy file."
        )
    sizes = dict(zip(axes, spec.shape or (None,) * len(axes), strict=True))
    channels = sizes.get("C", 1) or args.channels
    samples, rate = audio.decode_audio(data, path, args.rate, mono=channels == 1)
    if args.rate is None and rate > _SPEECH_RATE:
        warn(f"feeding sound at its own {rate} Hz; --rate resamples it to the model's")
    if channels and samples.shape[1] not in (1, channels):
        raise InvalidArgumentError(
            f"{path} has {samples.shape[1]} channels, but the input {spec.name!r} takes "
            f"{shape_text(spec.shape)}"
        )
    if channels:
        samples = np.broadcast_to(samples, (len(samples), channels))
    if frames := sizes["T"]:
        samples = _with_length(samples, frames, f"{path} has {len(samples)} frames", spec, args)
    if not spec.dtype.is_floating:
        samples = audio.to_pcm16(samples)
    samples = samples.T if axes.endswith("CT") else samples if "C" in axes else samples[:, 0]
    return samples[None] if axes.startswith("N") else samples


def _axes(shape: Shape) -> str | None:
    """Name the axes: N for the batch, T for time and C for channels."""
    if shape is None:
        return "NT"
    candidates = {1: ("T",), 2: ("NT", "TC", "CT"), 3: ("NTC", "NCT")}
    for axes in candidates.get(len(shape), ()):
        sizes = dict(zip(axes, shape, strict=True))
        is_time = sizes["T"] is None or sizes["T"] > _MOST_CHANNELS
        if is_time and sizes.get("N") in (None, 1) and (sizes.get("C") or 1) <= _MOST_CHANNELS:
            return axes
    return None


def _with_length(
    samples: Array, frames: int, found: str, spec: TensorSpec, args: argparse.Namespace
) -> Array:
    if len(samples) > frames and args.fit != "crop":
        raise InvalidArgumentError(
            f"{found}, but the input {spec.name!r} takes {frames}. Give the model's rate with "
            "--rate, or add '--fit crop' to use the start only."
        )
    if len(samples) < frames and args.fit not in ("pad", "crop"):
        warn(
            f"padding sound with silence to {frames} frames for {spec.name!r}; '--fit pad' "
            "does so without this warning"
        )
    return np.pad(samples[:frames], [(0, max(frames - len(samples), 0)), (0, 0)])
