"""A million calls of one model on 8 threads: every result is checked, and memory must stay flat."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import tfc
from benchmarks.harness import duration, print_table
from benchmarks.small_network import SIZES, write_networks

THREADS, CALLS, STAGES = 8, 1_000_000, 10
ALLOWED_GROWTH_MIB = 8


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_networks(folder)
        model = tfc.load(Path(folder, "net.pb"))
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(1 + i % 3, SIZES[0])).astype("f") for i in range(64)]
    expected = [model(x).tobytes() for x in inputs]

    def wrong_results(seed):
        picks = np.random.default_rng(seed).integers(len(inputs), size=CALLS // THREADS // STAGES)
        return sum(model(inputs[i]).tobytes() != expected[i] for i in picks.tolist())

    wrong, sizes, start = 0, [], time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        for stage in range(STAGES):
            wrong += sum(pool.map(wrong_results, range(stage * THREADS, (stage + 1) * THREADS)))
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    growth = sizes[-1] - sizes[0]
    print_table(
        "Soak",
        ["calls", "threads", "time", "wrong results", "memory growth after the first tenth"],
        [
            [
                f"{CALLS:,}",
                THREADS,
                duration(time.perf_counter() - start),
                wrong,
                f"{growth:.1f} MiB",
            ]
        ],
    )
    if wrong or growth > ALLOWED_GROWTH_MIB:
        raise SystemExit("the soak failed")


if __name__ == "__main__":
    main()
