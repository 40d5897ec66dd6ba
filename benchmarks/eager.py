"""What one eager op costs, beside Python TensorFlow in the same process.

The two take turns, and each figure is the fastest round. Run as `python -m benchmarks.eager`.
"""

import timeit

import numpy as np

import tfc
from benchmarks.harness import duration, print_table

ROUNDS, ROUND_SECONDS = 15, 0.03


def fastest(calls):
    counts = []
    for call in calls:
        call()
        counts.append(max(1, int(ROUND_SECONDS * 20 / timeit.timeit(call, number=20))))
    rounds = [
        [timeit.timeit(call, number=n) / n for call, n in zip(calls, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return np.min(rounds, axis=0)


def cases(tf):
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, "f") for shape in (16, (256, 256), (1, 32, 32, 8), (3, 3, 8, 8))]
    a, m, x, w = map(tfc.TensorHandle, arrays)
    b, n, y, v = map(tf.constant, arrays)
    eager, ones = tfc.eager, [1, 1, 1, 1]
    return {
        "`a + a`, 16 floats": (lambda: a + a, lambda: b + b),
        "`a * 2.0`": (lambda: a * 2.0, lambda: b * 2.0),
        "`a[2:5]`": (lambda: a[2:5], lambda: b[2:5]),
        "`relu(a)`": (lambda: eager.relu(a), lambda: tf.nn.relu(b)),
        "`sum(a, 0)`": (lambda: eager.sum(a, 0), lambda: tf.reduce_sum(b, 0)),
        "`conv2d`, 32x32x8": (
            lambda: eager.conv2d(x, w, ones, "SAME"),
            lambda: tf.nn.conv2d(y, v, ones, "SAME"),
        ),
        "`m @ m`, 256x256": (lambda: m @ m, lambda: n @ n),
        "From NumPy, 16 floats": (
            lambda: tfc.TensorHandle(arrays[0]),
            lambda: tf.constant(arrays[0]),
        ),
        "To NumPy": (a.numpy, b.numpy),
    }


def main():
    import tensorflow as tf

    rows = []
    for name, calls in cases(tf).items():
        ours, theirs = fastest(calls)
        rows.append([name, duration(ours), duration(theirs), f"{ours / theirs:.2f}"])
    print_table("Eager ops", ["Call", "tfc", "Python TensorFlow", "Ratio"], rows)


if __name__ == "__main__":
    main()
