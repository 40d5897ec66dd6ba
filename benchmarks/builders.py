"""Resize, LRN and recurrent kernels beside their peers, from NumPy array to NumPy array.

Give words to run only the jobs whose names hold one: `python -m benchmarks.builders LRN`.
"""

import gc
import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np

import tfc
import tfc.image  # Importing is no part of a first call.
import tfc.nn
from benchmarks.harness import duration, print_table
from tfc.native import recurrent

ROUNDS = 12
TURN_SECONDS = 0.02
FIRST_CALLS = 100


class Job(NamedTuple):
    name: str
    ours: object
    peers: dict  # The first is the one that the ratio refers to.


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_times(calls):
    """Take turns, so that a busy machine slows all alike."""

    def turn(call):
        time.sleep(0.01)  # The threads of the one before stop spinning.
        times = []
        while len(times) < 2 or sum(times) < TURN_SECONDS:
            times.append(seconds(call))
        return min(times)

    return np.min([list(map(turn, calls)) for _ in range(ROUNDS)], axis=0).tolist()


def lrn_jobs(rng, tf, torch):
    x, dy = rng.standard_normal((2, 32, 55, 55, 96), "f")
    config = tfc.nn.LRNConfig(n=5, alpha=1e-4, beta=0.75, k=2.0)
    stock = {"depth_radius": 2, "bias": 2.0, "alpha": 1e-4 / 5, "beta": 0.75}
    y = tf.nn.lrn(x, **stock).numpy()

    def in_torch():
        planes = torch.from_numpy(x).permute(0, 3, 1, 2)
        return torch.nn.functional.local_response_norm(planes, 5, 1e-4, 0.75, 2.0).numpy()

    def gradient():
        return tf.raw_ops.LRNGrad(input_grads=dy, input_image=x, output_image=y, **stock).numpy()

    peers = {"TensorFlow": lambda: tf.nn.lrn(x, **stock).numpy(), "PyTorch": in_torch}
    yield Job(
        "LRN, float32 32x55x55x96", lambda: tfc.nn.lrn(x, config), {"a copy": x.copy, **peers}
    )
    peers = {"a copy": x.copy, "TensorFlow": gradient}
    yield Job("LRN gradient", lambda: tfc.nn.lrn_grad(x, dy, config), peers)
    planes = x.reshape(32, 96, 55, 55)
    yield Job(
        "LRN, channels first",
        lambda: tfc.nn.lrn(planes, config, "channels_first"),
        {"a copy": x.copy},
    )


def interpolated(torch, x, size, mode, **options):
    planes = torch.from_numpy(x).movedim(-1, 1)
    return (
        torch.nn.functional.interpolate(planes, size, mode=mode, **options).movedim(1, -1).numpy()
    )


def photo_jobs(rng, tf, torch):
    import cv2
    from PIL import Image

    size = (224, 224)
    photo = rng.integers(0, 256, (1080, 1920, 3), "uint8")

    def in_pillow(x, method="bilinear"):
        return np.asarray(Image.fromarray(x).resize(size, Image.Resampling[method.upper()]))

    for method in ("bilinear", "bicubic"):
        peers = {
            "PyTorch": lambda m=method: interpolated(torch, photo[None], size, m, antialias=True),
            "Pillow": lambda m=method: in_pillow(photo, m),
            "TensorFlow": lambda m=method: tf.image.resize(photo, size, m, antialias=True).numpy(),
            "OpenCV (area)": lambda: cv2.resize(photo, size, interpolation=cv2.INTER_AREA),
        }
        name = f"uint8 1080p to 224x224, like Pillow, {method}"
        yield Job(name, lambda m=method: tfc.image.resize(photo, size, m, "pillow"), peers)

    def unseen():
        height, width = rng.integers(0, 40, 2)
        return photo.reshape(-1)[: (1040 + height) * (1880 + width) * 3].reshape(
            -1, 1880 + width, 3
        )

    yield Job(
        "the same, bilinear, a new size each time",
        lambda: tfc.image.resize(unseen(), size, like="pillow"),
        {"Pillow": lambda: in_pillow(unseen())},
    )


def batch_jobs(rng, tf, torch):
    import cv2

    size = (224, 224)
    x = rng.random((64, 32, 32, 3), "f")
    peers = {
        "OpenCV": lambda: np.stack([cv2.resize(image, size) for image in x]),
        "TensorFlow": lambda: tf.image.resize(x, size).numpy(),
        "PyTorch": lambda: interpolated(torch, x, size, "bilinear"),
        "a copy": np.ones((64, *size, 3), "f").copy,
    }
    yield Job("float32 64x32x32x3 to 224x224", lambda: tfc.image.resize(x, size), peers)
    view = np.ascontiguousarray(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    yield Job(
        "the same, strided, on one thread",
        lambda: tfc.image.resize(view, size, threads=1),
        {"tfc after a copy": lambda: tfc.image.resize(view.copy(), size, threads=1)},
    )


def volume_jobs(rng, tf, torch):
    x = rng.random((1, 64, 64, 64, 8), "f")
    size = (128, 128, 128)
    copy = np.ones((1, *size, 8), "f").copy
    peers = {
        "PyTorch": lambda: interpolated(torch, x, size, "nearest"),
        "TensorFlow": lambda: tf.repeat(tf.repeat(tf.repeat(x, 2, 1), 2, 2), 2, 3).numpy(),
        "a copy": copy,
    }
    yield Job("resize_volumes, 64³x8 by 2", lambda: tfc.image.resize_volumes(x, 2, 2, 2), peers)
    peers = {"PyTorch": lambda: interpolated(torch, x, size, "trilinear"), "a copy": copy}
    yield Job("trilinear, 64³x8 to 128³", lambda: tfc.image.resize_3d(x, size), peers)


def in_onnx_runtime(kind, x, kernel, feedback):
    """Return a call of its bidirectional op on one thread, with the same weights both ways."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    order, units = ([0, 3, 1, 2] if kind == "lstm" else [0, 1, 2]), len(feedback)
    weights = [
        numpy_helper.from_array(np.stack([np.vstack(w.T.reshape(-1, units, len(w))[order])] * 2), n)
        for n, w in (("kernel", kernel), ("feedback", feedback))
    ]
    options = {"direction": "bidirectional", "hidden_size": units}
    options |= {"linear_before_reset": 1} if kind == "gru" else {}
    node = helper.make_node(kind.upper(), ["x", "kernel", "feedback"], ["y"], **options)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph, opsets = helper.make_graph([node], kind, *ends, weights), [helper.make_opsetid("", 14)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, feeds = onnxruntime.InferenceSession(model, settings), {"x": x.swapaxes(0, 1).copy()}
    return lambda: session.run(None, feeds)[0]


def recurrent_jobs(rng, tf, torch):
    for kind, batch in ("lstm", 1), ("gru", 1), ("lstm", 32):
        x = rng.standard_normal((batch, 200, 64), "f")
        weights = rng.standard_normal((2, 64, 64 * recurrent.GATES[kind]), "f") / 8
        cells = [recurrent.Cell(kind, *weights, reset_after=kind == "gru") for _ in range(2)]
        ours = partial(recurrent.run_both_ways, *cells, x, return_sequences=True, threads=1)
        theirs = in_onnx_runtime(kind, x, *weights)
        expected = theirs().transpose(2, 0, 1, 3).reshape(batch, 200, 128)
        np.testing.assert_allclose(ours().output, expected, atol=1e-4)
        name = f"Bi{kind.upper()}(64) kernel, {batch}x200x64, one thread"
        yield Job(name, ours, {"ONNX Runtime": theirs})


def measure(job):
    first = [seconds(job.ours) for _ in range(FIRST_CALLS)]
    ours, *others = best_times([job.ours, *job.peers.values()])
    times = dict(zip(job.peers, others, strict=True))
    reference = next(iter(times))
    return (
        job.name,
        *map(duration, (ours, first[0])),
        f"{max(first) / np.median(first):.1f}",
        f"{reference}: {ours / times[reference]:.2f}",
        ", ".join(f"{name} {duration(time)}" for name, time in times.items()),
    )


def main(words=()):
    import tensorflow as tf
    import torch

    gc.freeze()  # Or a collection of their objects would count as a slow call.
    rng = np.random.default_rng(0)
    rows = [
        measure(job)
        for jobs in (lrn_jobs, photo_jobs, batch_jobs, volume_jobs, recurrent_jobs)
        for job in jobs(rng, tf, torch)
        if not words or any(word in job.name for word in words)
    ]
    header = ("job", "tfc", "first call", "slowest of 100 to median", "ratio", "peers")
    print_table("Builders", header, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
