"""Long runs in which every result is checked: on 8 threads, and across versions and crashes."""

import argparse
import os
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import tfc
from benchmarks.harness import duration, print_table
from benchmarks.small_network import SIZES, write_networks

THREADS, STAGES = 8, 10
ALLOWED_GROWTH_MIB = 8


def on_threads(calls):
    with tempfile.TemporaryDirectory() as folder:
        write_networks(folder)
        model = tfc.load(Path(folder, "net.pb"))
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(1 + i % 3, SIZES[0])).astype("f") for i in range(64)]
    expected = [model(x).tobytes() for x in inputs]

    def wrong_results(seed):
        picks = np.random.default_rng(seed).integers(len(inputs), size=calls // THREADS // STAGES)
        return sum(model(inputs[i]).tobytes() != expected[i] for i in picks.tolist())

    rows, is_sound = [], True
    for threads in (1, THREADS):
        wrong, sizes, start = 0, [], time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            for stage in range(STAGES):
                wrong += sum(pool.map(wrong_results, range(stage * THREADS, (stage + 1) * THREADS)))
                sizes.append(psutil.Process().memory_info().rss / 2**20)
        each, growth = (time.perf_counter() - start) / calls, sizes[-1] - sizes[0]
        rows.append([f"{calls:,}", threads, duration(each), wrong, f"{growth:.1f} MiB"])
        is_sound &= not wrong and growth <= ALLOWED_GROWTH_MIB
    header = ["calls", "threads", "a call", "wrong results", "memory growth after the first tenth"]
    print_table("Soak", header, rows)
    return is_sound


def publish(folder, version):
    """Write y = x + version."""
    g = tfc.Graph()
    g.add_v2(g.placeholder(tfc.int64, (None, 2048), name="x"), version, name="y")
    staged = Path(folder, "staged")
    staged.write_bytes(g.to_bytes())
    staged.rename(Path(folder, f"{version}.pb"))


def client(front, live, seed, is_over):
    """Count the outcomes. An answer is right if its version was served during the call."""
    rng, counts = np.random.default_rng(seed), Counter()
    while not is_over():
        x = rng.integers(2**40, size=(rng.integers(1, 4), 2048))
        oldest = live.version
        try:
            versions = np.unique(front.run(x, timeout=120)["y"] - x)
            is_right = len(versions) == 1 and oldest <= versions[0] <= live.version + 1
            counts["right" if is_right else "wrong"] += 1
        except tfc.AbortedError:
            counts["aborted"] += 1
        except Exception as error:
            print(repr(error))
            counts["lost"] += 1
    return counts


def across_versions(switches):
    """Half of the clients go through a batcher. Each version's child is killed twice."""
    kills, is_done = 0, False
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as pool:
        publish(folder, 0)
        with tfc.watch(folder, 0.05, isolated=True) as live, live.batched() as batcher:
            fronts = [live, batcher] * (THREADS // 2)
            clients = [
                pool.submit(client, front, live, seed, lambda: is_done)
                for seed, front in enumerate(fronts)
            ]
            try:
                for version in range(1, switches + 1):
                    for _ in range(2):
                        time.sleep(0.3)
                        os.kill(live.model.pid, signal.SIGKILL)
                        kills += 1
                        with suppress(tfc.AbortedError):
                            live.warm_up()  # Returns once the new child serves.
                    publish(folder, version)
                    while live.version < version and not live.skipped:
                        time.sleep(0.01)
            finally:
                is_done = True
            counts = sum((each.result() for each in clients), Counter())
            is_sound = live.version == switches
    left = len(psutil.Process().children())
    outcomes = [f"{counts[name]:,}" for name in ("right", "aborted", "wrong", "lost")]
    print_table(
        "Soak with versions and crashes",
        [
            "switches",
            "children killed",
            "right",
            "`AbortedError`",
            "wrong",
            "lost",
            "children left",
        ],
        [[switches, kills, *outcomes, left]],
    )
    # A kill hits one run: a single call, or a batch of at most half the clients.
    is_sound &= counts["aborted"] <= kills * THREADS // 2
    return is_sound and not (counts["wrong"] or counts["lost"] or left)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--switches", type=int, default=20)
    arguments = parser.parse_args()
    if not all([on_threads(arguments.calls), across_versions(arguments.switches)]):
        raise SystemExit("the soak failed")
