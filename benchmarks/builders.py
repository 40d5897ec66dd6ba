"""Resize and LRN beside TensorFlow, PyTorch, Pillow and OpenCV, from NumPy array to NumPy array.

Give words to run only the jobs whose names hold one: `python -m benchmarks.builders LRN`.
"""

import sys
import time
from typing import NamedTuple

import numpy as np

import tfc
from benchmarks.harness import duration, print_table

ROUNDS = 12
WARM_CALLS = 24  # tfc decides on XLA, and on an executor, by watching the first calls.


class Job(NamedTuple):
    name: str
    ours: object
    peers: dict  # The first is the one that the ratio refers to.


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_times(calls):
    """Take turns, so that a busy machine slows all alike; each turn has a call to warm caches."""
    turns = [[min(seconds(call), seconds(call)) for call in calls] for _ in range(ROUNDS)]
    return np.min(turns, axis=0).tolist()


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
    yield Job("LRN, float32 32x55x55x96", lambda: tfc.nn.lrn(x, config), peers)
    yield Job("LRN gradient", lambda: tfc.nn.lrn_grad(x, dy, config), {"TensorFlow": gradient})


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
            "Pillow": lambda m=method: in_pillow(photo, m),
            "PyTorch": lambda m=method: interpolated(torch, photo[None], size, m, antialias=True),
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
        "TensorFlow": lambda: tf.image.resize(x, size).numpy(),
        "PyTorch": lambda: interpolated(torch, x, size, "bilinear"),
        "OpenCV": lambda: np.stack([cv2.resize(image, size) for image in x]),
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
    peers = {
        "TensorFlow": lambda: tf.repeat(tf.repeat(tf.repeat(x, 2, 1), 2, 2), 2, 3).numpy(),
        "PyTorch": lambda: interpolated(torch, x, size, "nearest"),
    }
    yield Job("resize_volumes, 64³x8 by 2", lambda: tfc.image.resize_volumes(x, 2, 2, 2), peers)
    peers = {"PyTorch": lambda: interpolated(torch, x, size, "trilinear")}
    yield Job("trilinear, 64³x8 to 128³", lambda: tfc.image.resize_3d(x, size), peers)


def measure(job):
    warming = [seconds(job.ours) for _ in range(WARM_CALLS)]
    ours, *others = best_times([job.ours, *job.peers.values()])
    times = dict(zip(job.peers, others, strict=True))
    reference, fastest = next(iter(times)), min(times, key=times.get)
    ratio = ours / times[reference]
    return (
        job.name,
        *map(duration, (ours, warming[0], max(warming))),
        f"{reference}: {ratio:.2f}",
        f"{fastest}: {ours / times[fastest]:.2f}",
        ", ".join(f"{name} {duration(time)}" for name, time in times.items()),
    )


def main(words=()):
    tfc.Session(tfc.Graph()).close()  # Opening the library is no part of a first call.
    import tensorflow as tf
    import torch

    rng = np.random.default_rng(0)
    rows = [
        measure(job)
        for jobs in (lrn_jobs, photo_jobs, batch_jobs, volume_jobs)
        for job in jobs(rng, tf, torch)
        if not words or any(word in job.name for word in words)
    ]
    header = ("job", "tfc", "first call", "slowest call", "ratio", "to the fastest peer", "peers")
    print_table("Builders", header, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
