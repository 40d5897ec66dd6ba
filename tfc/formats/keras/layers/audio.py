"""Spectrograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfc.arrays.sizes import dim, dims
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.scaling import EPSILON
from tfc.formats.keras.layers.shaping import is_channels_first, rank_of, reshape
from tfc.formats.keras.layers.windows import convolve
from tfc.formats.keras.rules import rule
from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.handles.convert import Array

_WINDOWS = {"hann": 0.5, "hamming": 0.54}  # The mean of each raised cosine.


def frames(x: Output, length: int, step: int) -> Output:
    """Return the windows that fit into the last axis, on a new axis before it."""
    graph, size = x.graph, dim(x, -1)
    count = (size - length) // step + 1
    count = max(count, 0) if isinstance(count, int) else graph.maximum(count, 0)
    places = graph.range(0, count, 1)[:, None] * step + np.arange(length, dtype=np.int32)
    return graph.gather_v2(x, places, rank_of(x) - 1)


def window_of(name: Any, length: int) -> Array:
    """Return a window by name, TensorFlow's periodic one, or else the numbers given."""
    if not isinstance(name, str):
        return np.ones(length) if name is None else np.asarray(name)
    if length == 1:
        return np.ones(1)
    # TensorFlow makes a window of odd length symmetric.
    mean, period = _WINDOWS[name], length - length % 2
    return mean - (1 - mean) * np.cos(2 * np.pi * np.arange(length) / period)


def spectrum(x: Output, length: int) -> Output:
    """Return the complex Fourier transform of the last axis, cut or padded to `length`."""
    graph, missing = x.graph, length - dim(x, -1)
    if not isinstance(missing, int) or missing > 0:
        x = graph.pad(x, [[0, 0]] * (rank_of(x) - 1) + [[0, graph.maximum(missing, 0)]])
    kind = dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64
    return graph.rfft(x, [length], Tcomplex=kind)


def stft(
    x: Output,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Output:
    """Return the complex spectra of windows of the last axis, as Keras lays them out."""
    if center:
        padding = [[0, 0]] * (rank_of(x) - 1) + [[fft_length // 2] * 2]
        x = x.graph.mirror_pad(x, padding, "REFLECT")
    windows, spare = frames(x, fft_length, sequence_stride), fft_length - sequence_length
    if window is not None:
        weights = np.pad(window_of(window, sequence_length), (spare // 2, spare - spare // 2))
        windows *= weights.astype(x.dtype.numpy)
    return spectrum(windows, fft_length)


@rule(
    "MelSpectrogram",
    options={
        "fft_length": 2048,
        "sequence_stride": 512,
        "sequence_length": None,
        "window": "hann",
        "sampling_rate": 16000,
        "num_mel_bins": 128,
        "min_freq": 20.0,
        "max_freq": None,
        "power_to_db": True,
        "top_db": 80.0,
        "mag_exp": 2.0,
        "min_power": 1e-10,
        "ref_power": 1.0,
    },
)
def mel_spectrogram(layer: Layer, x: Output) -> Output:
    graph, length = layer.graph, layer["fft_length"]
    window = layer.config.get("window", "hann")  # Null means none.
    spectra = stft(
        layer.floats(x),
        layer["sequence_length"] or length,
        layer["sequence_stride"],
        length,
        window,
    )
    powers = abs(spectra) ** float(layer["mag_exp"])
    y = graph.batch_mat_mul_v2(_mel_bands(layer).astype(layer.dtype.numpy), powers, adj_y=True)
    if not layer["power_to_db"]:
        return y
    floor = layer["min_power"]
    y = graph.log(graph.maximum(y, floor)) * (10 / math.log(10))
    y -= 10 * math.log10(max(abs(layer["ref_power"]), floor))
    # The loudest value of the whole batch sets the limit, as in Keras.
    return graph.maximum(y, graph.max(y, [*range(rank_of(y))]) - float(layer["top_db"]))


def _mel_bands(layer: Layer) -> Array:
    """Return a triangle over the frequencies for each band, evenly spaced in mels."""

    def mels(hertz: Any) -> Any:
        return np.log1p(hertz / 700)  # The scale's factor cancels out.

    top = layer["sampling_rate"] / 2
    places = mels(np.linspace(0, top, layer["fft_length"] // 2 + 1))
    ends = mels(layer["min_freq"]), mels(layer["max_freq"] or int(top))
    edges, step = np.linspace(*ends, layer["num_mel_bins"] + 2, retstep=True)
    bands: Array = np.maximum(0, 1 - np.abs(places - edges[1:-1, None]) / step)
    bands[:, 0] = 0
    return bands


@rule(
    "STFTSpectrogram",
    options={
        "mode": "log",
        "frame_length": 256,
        "frame_step": None,
        "fft_length": None,
        "padding": "valid",
        "expand_dims": False,
        "data_format": "channels_last",
    },
    ignored=["window", "periodic", "scaling"],  # They shaped the kernels, which are stored.
)
def stft_spectrogram(layer: Layer, x: Output) -> Output:
    graph, mode, length = layer.graph, layer["mode"], layer["frame_length"]
    is_first = is_channels_first(layer)
    x = x if is_first else graph.transpose(x, [0, 2, 1])
    batch, channels, samples = dims(x)
    signals = reshape(layer.floats(x), [batch * channels, samples, 1])
    bins = (layer["fft_length"] or 2 ** math.ceil(math.log2(length))) // 2 + 1
    step = layer["frame_step"] or length // 2
    parts = [
        convolve(
            signals,
            layer.weight(f"{part}_kernel", (length, 1, bins)),
            [step],
            layer["padding"],
            [1],
        )
        for part in ([mode] if mode in ("real", "imag") else ["real", "imag"])
    ]
    y = _combined(layer, parts, bins)
    steps, bins = dims(y)[1:]
    y = reshape(y, [batch, channels, steps, bins])
    if layer["expand_dims"]:
        return y if is_first else graph.transpose(y, [0, 2, 3, 1])
    if is_first:
        return reshape(graph.transpose(y, [0, 1, 3, 2]), [batch, channels * bins, steps])
    return reshape(graph.transpose(y, [0, 2, 1, 3]), [batch, steps, channels * bins])


def _combined(layer: Layer, parts: list[Output], bins: int) -> Output:
    graph, mode = layer.graph, layer["mode"]
    if mode in ("real", "imag", "stft"):
        return graph.concat_v2(parts, -1) if len(parts) > 1 else parts[0]
    real, imaginary = parts
    if mode == "angle":
        return graph.atan2(imaginary, real)
    power = graph.square(real) + graph.square(imaginary)
    if mode == "psd":  # All but the outer frequencies stand for their negatives too.
        return power * np.array([1, *[2] * (bins - 2), 1], layer.dtype.numpy)
    if mode not in ("magnitude", "log"):
        layer.refuse(f"has the unknown mode {mode!r}")
    magnitude = graph.sqrt(graph.maximum(power, EPSILON))
    return graph.log(magnitude) if mode == "log" else magnitude
