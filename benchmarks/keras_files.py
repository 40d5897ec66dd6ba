"""MobileNetV2 from Keras files: its first result beside Keras, a call beside the frozen graph."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import duration, in_child, print_table, seconds_per_call
from benchmarks.small_network import first_result

FILES = ("net.keras", "net.h5")
PROGRAMS = {
    "tfc": "import tfc\nmodel = tfc.load(path)\n",
    "Keras": "import keras\nmodel = keras.saving.load_model(path, compile=False)\n",
}


def write(folder):
    """Save the network with seeded weights, and an input with its features."""
    import keras

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(weights=None)
    x = np.random.default_rng(0).uniform(-1, 1, (8, 224, 224, 3)).astype(np.float32)
    for layer in model.layers:  # Fresh statistics would let the signal die away.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(x, training=True)
    np.savez(folder / "example.npz", x=x[:1], y=model(x[:1]))
    for name in FILES:
        model.save(folder / name)


def program(side, path):
    start = f"import numpy as np\npath = {str(path)!r}\n"
    start += f"x = np.load({str(path.parent / 'example.npz')!r})['x']\n"
    return f"{start}{PROGRAMS[side]}call = lambda: model(x)\n"


def row(path):
    import tfc

    starts = {side: [] for side in PROGRAMS}
    for _ in range(3):
        for side, found in starts.items():
            found.append(first_result(f"{program(side, path)}call()")[0])
    ours, theirs = (statistics.median(found) for found in starts.values())
    example = np.load(path.parent / "example.npz")
    x, y = example["x"], example["y"]
    with tfc.load(path) as model, tfc.load(tfc.freeze(path)) as frozen:
        np.testing.assert_allclose(model(x), y, atol=1e-3 * y.max())
        rounds = [
            [seconds_per_call(lambda m=m: m(x), seconds=0.5) for m in (model, frozen)]
            for _ in range(4)
        ]
    call, frozen_call = map(min, zip(*rounds, strict=True))
    first = [duration(ours), duration(theirs), f"{ours / theirs:.2f}"]
    return [path.suffix, *first, duration(call), duration(frozen_call), f"{call / frozen_call:.2f}"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        in_child("benchmarks.keras_files", folder)
        print_table(
            "MobileNetV2 from Keras files",
            ["File", "First result", "In Keras", "Ratio", "Call", "Frozen", "Ratio"],
            [row(Path(folder, name)) for name in FILES],
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        write(Path(sys.argv[1]))
        print("null")
    else:
        main()
