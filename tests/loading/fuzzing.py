"""Load and run damaged copies of valid files: `python -m tests.loading.fuzzing FIRST LAST`.

Each seed is printed before its turn, so the last line names the one that killed the process.
"""

import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import tfc
from tests.models.builders import as_text


def network():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 4, 4, 1), name="x")
    kernel = g.variable(np.ones((2, 2, 1, 2), "f"), name="kernel")
    y = g.relu(g.bias_add(g.conv2d(x, kernel, [1, 1, 1, 1], "SAME"), [1.0, 2.0]))
    y = g.reshape(g.max_pool(y, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"), [-1, 8])
    y = g.concat_v2(g.split(1, y, 2), 1)[:, 1:] @ np.ones((7, 2), "f")
    y = g.cond(g.sum(y, [0, 1]) > 0, lambda: g.softmax(y), lambda: -y)
    return g, x, g.identity(y, name="y")


def write_originals(folder):
    g, x, y = network()
    with tfc.Session(g) as session:
        session.run(g.initializer())
        frozen = tfc.freeze(session, [y])
        tfc.export_saved_model(session, folder / "saved", {"x": x}, {"y": y})
    (folder / "binary").write_bytes(frozen)
    (folder / "text").write_text(as_text(tfc.capi.protos.GraphDef.FromString(frozen)))
    shutil.make_archive(folder / "packed", "gztar", folder / "saved")
    saved = [path for path in sorted((folder / "saved").rglob("*")) if path.is_file()]
    singles = [*[folder / "binary"] * 6, folder / "text", folder / "packed.tar.gz"]
    return [(path, path) for path in singles] + [(path, folder / "saved") for path in saved]


def damaged(data, rng):
    data, at = bytearray(data), rng.integers(len(data))
    kind = rng.integers(8)
    if kind == 0:
        del data[at:]
    elif kind == 1:
        del data[at : at + rng.integers(1, 9)]
    else:
        # Small numbers are lengths, types and sizes; changing letters only breaks names.
        numbers = np.flatnonzero(np.frombuffer(data, np.uint8) < 32)
        for at in rng.choice(
            numbers if kind > 3 and len(numbers) else len(data), rng.integers(1, 3)
        ):
            data[at] = rng.choice([0, 1, 2, 3, 7, 20, 21, 127, 255, rng.integers(256)])
    return data


def replace(path, data):
    path.unlink()  # A file that is truncated and written again waits for the disk.
    path.write_bytes(data)


def main(first, last):
    warnings.simplefilter("ignore", tfc.ModelWarning)
    results = 0
    with tempfile.TemporaryDirectory() as folder:
        files = write_originals(Path(folder))
        for seed in range(first, last):
            print(seed, flush=True)
            path, source = files[seed % len(files)]
            original = path.read_bytes()
            replace(path, damaged(original, np.random.default_rng(seed)))
            with suppress(tfc.Error), tfc.load(source) as model:
                model.run(dict.fromkeys(model.inputs, np.ones((1, 4, 4, 1), "f")), timeout=20)
                results += 1
            replace(path, original)
    print(f"{results} of {last - first} gave a result")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
