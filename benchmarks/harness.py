"""Timing and reporting that the benchmarks share."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def seconds_per_call(call, seconds=1.0, rounds=7):
    """Warm `call` up, then return its mean time in the fastest of several rounds."""
    # tfc settles on an executor within its first 20 calls.
    for _ in range(20):
        start = time.perf_counter()
        call()
        once = time.perf_counter() - start
        if once > seconds / 4:
            break
    count = max(1, int(seconds / rounds / once))
    best = float("inf")
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(count):
            call()
        best = min(best, (time.perf_counter() - start) / count)
    return best


def serve_turns(call, seconds):
    """For each line of input, repeat `call` for a while and print its median time."""
    for _ in range(20):  # tfc settles on an executor within these.
        call()
    print(flush=True)
    for _ in sys.stdin:
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 3:
            call()
            times.append(time.perf_counter() - start)
        time.sleep(0.02)  # Its threads stop spinning before the next turn.
        print(statistics.median(times), flush=True)


def taking_turns(programs, rounds=15, seconds=0.15):
    """Return the median time of each program's `call`. Each has its own process.

    They take short turns, so a machine whose speed drifts treats them alike.
    """
    serve = f"\nfrom benchmarks.harness import serve_turns\nserve_turns(call, {seconds})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        children = []
        for program in programs:
            command = [sys.executable, "-c", program + serve]
            children.append(stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)))
            if not children[-1].stdout.readline():
                raise RuntimeError(f"this program failed:\n{program}")

        def turn(child):
            child.stdin.write(b"\n")
            child.stdin.flush()
            return float(child.stdout.readline())

        times = [list(map(turn, children)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def in_child(module, *arguments):
    """Run `python -m module arguments` and return the JSON on its last line of output."""
    result = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=ROOT,
        env={k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(f"{module} {arguments} failed:\n{result.stderr[-2000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def duration(seconds):
    """Spell a time with three digits and a fitting unit."""
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"999 {unit}"


def print_table(title, header, rows):
    """Print a Markdown table, ready for docs/performance.md."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
