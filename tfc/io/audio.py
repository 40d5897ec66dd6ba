"""Sound files, read by soundfile and resampled by soxr."""

from __future__ import annotations

import importlib
import io
import os
from typing import Any

import numpy as np

from tfc.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from tfc.files import read_bytes
from tfc.handles.convert import Array

_SIGNATURES = (b"fLaC", b"OggS", b"ID3\x02", b"ID3\x03", b"ID3\x04")
_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".m4a")
_BLOCK = 2**20
_HEADER_BYTES = 64  # Some writers miscount their header.
_STREAMED_BYTES = 0x7F00_0000  # One that cannot seek states a size near 2 or 4 GiB.


def read_audio(
    path: str | os.PathLike[str], rate: int | None = None, *, mono: bool = False
) -> tuple[Array, int]:
    """Return a sound's float32 samples from -1 to 1, shaped [frames, channels], and their rate.

    It reads WAV, FLAC, Ogg, MP3 and AIFF, and needs the extra `audio`. `rate` resamples to that
    many frames a second, and `mono` averages the channels. Raises `MissingFileError`,
    `DataLossError` for a cut WAV file, or `InvalidArgumentError` if the file is no sound.
    """
    label = os.fsdecode(path)
    return decode_audio(read_bytes(label), label, rate, mono=mono)


def decode_audio(data: bytes, label: str, rate: int | None, *, mono: bool) -> tuple[Array, int]:
    """As `read_audio`, on a file's bytes."""
    if rate is not None and not (
        isinstance(rate, int | float | np.number) and rate >= 1 and not rate % 1
    ):
        raise InvalidArgumentError(f"rate is a whole number of frames a second, got {rate!r}")
    _require_whole(data, label)
    soundfile = _library("soundfile")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            # In blocks, since the header of a streamed file claims any length.
            own_rate, blocks = int(sound.samplerate), [np.zeros((0, sound.channels), np.float32)]
            while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
                blocks.append(block)
    except RuntimeError as error:
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        raise InvalidArgumentError(
            f"cannot decode {label}: {cause}. Expected a WAV, FLAC, Ogg, MP3 or AIFF file."
        ) from None
    samples = np.concatenate(blocks)
    if mono:
        samples = samples.mean(axis=1, keepdims=True)
    if rate is not None and rate != own_rate:
        samples = _library("soxr").resample(samples, own_rate, int(rate))
    return samples, int(rate or own_rate)


def _require_whole(data: bytes, label: str) -> None:
    """soundfile reads what there is of a cut WAV file, and says nothing."""
    stated = int.from_bytes(data[4:8], "little") if data[:4] + data[8:12] == b"RIFFWAVE" else 0
    if len(data) + _HEADER_BYTES < stated < _STREAMED_BYTES:
        raise DataLossError(
            f"{label} is cut short: it has {len(data):,} of {stated + 8:,} bytes. Get the whole "
            "file, or write it again with a sound editor."
        )


def is_audio(data: bytes, suffix: str) -> bool:
    """Whether a file is a sound, or at least claims to be."""
    is_chunked = data[:4] + data[8:12] in (b"RIFFWAVE", b"RF64WAVE", b"FORMAIFF", b"FORMAIFC")
    return is_chunked or data.startswith(_SIGNATURES) or suffix in _SUFFIXES


def to_pcm16(samples: Array) -> Array:
    """Return samples as int16, which gives a 16-bit file's own numbers back."""
    return np.asarray(np.clip(np.rint(samples * 32768), -32768, 32767), np.int16)


def encode_wav(samples: Array, rate: int) -> bytes:
    """Return a 16-bit WAV file, the only kind that TensorFlow's DecodeWav reads."""
    file = io.BytesIO()
    _library("soundfile").write(file, to_pcm16(samples), rate, "PCM_16", format="WAV")
    return file.getvalue()


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise FailedPreconditionError(
            f"reading audio needs {name} ({error}). Install tfc's extra 'audio', or run "
            "'pip install soundfile soxr'."
        ) from None
