"""The command line on large text files, beside NumPy's reader and Python's writer."""

import tempfile
from pathlib import Path

import numpy as np

import tfc
from benchmarks.harness import duration, print_table
from benchmarks.small_network import first_result

SHAPE = (90_000, 100)


def main():
    with tempfile.TemporaryDirectory() as folder:
        model, table, array, out = (
            str(Path(folder, name)) for name in ("echo.pb", "in.csv", "in.npy", "out")
        )
        g = tfc.Graph()
        g.identity(g.placeholder(tfc.float32, (None, SHAPE[1])), name="y")
        Path(model).write_bytes(g.to_bytes())
        values = np.random.default_rng(0).normal(size=SHAPE).astype("f")
        np.save(array, values)
        np.savetxt(table, values, "%.6f", ",")

        def command(source, suffix):
            words = ["run", model, source, "--save", out + suffix]
            quietly = "with contextlib.redirect_stdout(None):"
            return f"import contextlib, tfc.cli\n{quietly} assert not tfc.cli.main({words!r})"

        jobs = {
            f"Read {Path(table).stat().st_size / 2**20:.0f} MiB of CSV": (
                command(table, ".npy"),
                "numpy.loadtxt",
                f"import numpy\nnumpy.loadtxt({table!r}, delimiter=',')",
            ),
            f"Save {values.size:,} values as JSON": (
                command(array, ".json"),
                "json.dumps",
                f"import json, numpy\njson.dumps(numpy.load({array!r}).tolist())",
            ),
        }
        rows = []
        for job, (ours, name, theirs) in jobs.items():
            rounds = [[first_result(ours), first_result(theirs)] for _ in range(3)]
            (seconds, peak), (peer, _) = np.min(rounds, axis=0)
            times = duration(seconds), f"{peak:.0f} MiB", f"`{name}`: {duration(peer)}"
            rows.append([job, *times, f"{seconds / peer:.2f}"])
        np.testing.assert_allclose(np.load(out + ".npy"), values, atol=1e-6)
    print_table("Large text files", ["", "`tfc run`", "its peak memory", "peer", "ratio"], rows)


if __name__ == "__main__":
    main()
