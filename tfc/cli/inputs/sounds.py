"""Turning a sound file into what an input wants: its rate, channels, length and type."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

import numpy as np

from tfc.cli.flags import MissingFlagError
from tfc.cli.inputs import ranges
from tfc.errors import InvalidArgumentError, warn
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.io import audio

if TYPE_CHECKING:
    from tfc.inputs.specs import TensorSpec

_MOST_CHANNELS = 8  # A longer axis is time.
_AXES = ("T", "NT", "TC", "CT", "NTC", "NCT")  # The batch, time and channels.
_OWN_RATE = "file"
_PLAIN_WAV = re.compile(rb"RIFF....WAVEfmt ....\x01\0.{12}\x10\0", re.DOTALL)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for sounds. They also follow `--fit` and `--channels`."""
    group = parser.add_argument_group("sounds")
    group.add_argument(
        "--rate",
        type=lambda text: text if text == _OWN_RATE else _hertz(text),
        metavar="HZ|file",
        help="the rate that the model was trained on, or 'file' to keep each sound's own",
    )
    group.add_argument(
        "--axes",
        type=str.upper,
        choices=_AXES,
        help="the input's axes (N batch, T time, C channels), if its shape reads several ways",
    )


def _hertz(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a rate like 16000, or 'file'; got {text!r}")
    return int(text)


def as_wav(data: bytes, path: str, args: argparse.Namespace) -> bytes:
    """Return a sound at `--rate`, for a graph that decodes WAV files itself."""
    if args.rate == _OWN_RATE and args.channels != 1 and _PLAIN_WAV.match(data):
        return data
    return audio.encode_wav(*_decoded(data, path, args, mono=args.channels == 1))


def _decoded(data: bytes, path: str, args: argparse.Namespace, *, mono: bool) -> tuple[Array, int]:
    wanted = None if args.rate == _OWN_RATE else args.rate
    samples, rate = audio.decode_audio(data, path, wanted, mono=mono)
    if args.rate is None:
        raise MissingFlagError(
            f"{path} is a sound at {rate} Hz, and a model does not record the rate that it was "
            "trained on. Give that, as in '--rate 16000', or '--rate file' to feed it as it is."
        )
    return samples, rate


def prepare(data: bytes, path: str, spec: TensorSpec, args: argparse.Namespace) -> Array:
    """Return a sound file as an array for `spec`."""
    samples, _ = _decoded(data, path, args, mono=args.channels == 1)
    axes = _axes(samples.shape, path, spec, args)
    sizes = dict(zip(axes, spec.shape or (None,) * len(axes), strict=True))
    channels = sizes.get("C", 1) or args.channels or samples.shape[1]
    if channels == 1:
        samples = samples.mean(axis=1, keepdims=True)
    if samples.shape[1] not in (1, channels):
        raise InvalidArgumentError(
            f"{path} has {samples.shape[1]} channels, but the input {spec.name!r} takes "
            f"{shape_text(spec.shape)}"
        )
    samples = np.broadcast_to(samples, (len(samples), channels))
    if frames := sizes["T"]:
        samples = _with_length(samples, frames, f"{path} has {len(samples)} frames", spec, args)
    if not spec.dtype.is_floating:
        samples = audio.to_pcm16(samples)
    elif args.shown_range(spec.name) == ranges.SAMPLES:
        samples = samples * np.float32(-ranges.SAMPLES[0])
    samples = samples.T if axes.endswith("CT") else samples if "C" in axes else samples[:, 0]
    return samples[None] if axes.startswith("N") else samples


def _axes(found: tuple[int, ...], path: str, spec: TensorSpec, args: argparse.Namespace) -> str:
    """Return the one way in which the input's shape holds `found`, (frames, channels)."""
    shape, readings = spec.shape, list[str]()
    if spec.dtype.is_floating or spec.dtype.size > 1:
        if shape is None:
            return str(args.axes or "NT")
        readings = [
            axes
            for axes in ([args.axes] if args.axes else _AXES)
            if len(axes) == len(shape)
            and (axes[0] != "N" or shape[0] in (None, 1))
            and (args.axes or _is_plausible(dict(zip(axes, shape, strict=True)), *found))
        ]
    if not readings:
        raise InvalidArgumentError(
            f"{path} is a sound, but the input {spec} takes no samples"
            f"{f' as {args.axes}' if args.axes else ''}. If it takes a spectrogram, give that in "
            "a .npy file."
        )
    if "NT" in readings and shape:
        # One row of samples is a batch of one, and channels of any number need more than one.
        is_lone = found[1] == 1 or shape[0] == 1 or shape[1] is not None
        readings = [
            axes
            for axes in readings
            if not (is_lone and "C" in axes and shape[axes.index("C")] in (None, 1))
        ]
    if len(readings) > 1:
        raise InvalidArgumentError(
            f"{path} fits the input {spec} in several ways. Say which with "
            f"{' or '.join(f'--axes {axes}' for axes in readings)}, where N is the batch, T time "
            "and C the channels."
        )
    return readings[0]


def _is_plausible(sizes: dict[str, int | None], frames: int, channels: int) -> bool:
    """A short axis is time only for as short a sound, or if it is neither stereo nor the file's."""
    length = sizes["T"]
    is_time = length is None or length > _MOST_CHANNELS or frames <= length
    is_time = is_time or length not in (1, 2, channels)
    return is_time and (sizes.get("C") or 1) <= max(_MOST_CHANNELS, channels)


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
