"""What batching and padding gain, and what a child process costs.

`python -m benchmarks.serving FOLDER` measures only padding, on the MiniLM that
`python -m benchmarks.sentence_encoder FOLDER` has written.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tfc
from benchmarks.harness import duration, print_table
from benchmarks.sentence_encoder import KEYS, tokens

CLIENTS, WIDTH, LAYERS = 32, 1024, 6
ROUNDS, ROUND_SECONDS = 3, 1.5
IMAGE = (1, 224, 224, 3)


def wide_network():
    rng, g = np.random.default_rng(0), tfc.Graph()
    x = g.placeholder(tfc.float32, (None, WIDTH), name="x")
    for _ in range(LAYERS):
        weights = rng.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, WIDTH)).astype("f")
        x = g.relu(g.bias_add(x @ weights, np.full(WIDTH, 0.01, "f")))
    g.identity(x, name="y")
    return g.to_bytes()


def with_coroutines(front, inputs):
    """Each client sends its next request when it has the last answer."""

    async def client(x, end):
        latencies = []
        while (start := time.perf_counter()) < end:
            y = (await front.run_async(x))["y"]
            latencies.append(time.perf_counter() - start)
        return latencies, y

    async def clients():
        end = time.perf_counter() + ROUND_SECONDS
        return await asyncio.gather(*(client(x, end) for x in inputs))

    return asyncio.run(clients())


def with_threads(front, inputs):
    def client(x):
        latencies, end = [], time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < end:
            y = front(x)
            latencies.append(time.perf_counter() - start)
        return latencies, y

    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(client, inputs))


def batching():
    inputs = np.random.default_rng(1).normal(size=(CLIENTS, 1, WIDTH)).astype("f")
    with tfc.load(wide_network()) as model, model.batched() as batcher:
        for _ in range(20):
            model(inputs[0])
            expected = model(inputs[:, 0])
        ways = {
            "`run_async`": (with_coroutines, model),
            "`batched().run_async`": (with_coroutines, batcher),
            "threads": (with_threads, model),
            "`batched()`, threads": (with_threads, batcher),
        }
        latencies, seconds = {name: [] for name in ways}, dict.fromkeys(ways, 0.0)
        for _ in range(ROUNDS):
            for name, (drive, front) in ways.items():
                start = time.perf_counter()
                outcomes = drive(front, inputs)
                seconds[name] += time.perf_counter() - start
                latencies[name] += [each for times, _ in outcomes for each in times]
                np.testing.assert_allclose([y[0] for _, y in outcomes], expected, 1e-3, 1e-3)
    rates = {name: len(latencies[name]) / seconds[name] for name in ways}
    print_table(
        f"{CLIENTS} clients on {LAYERS} layers of width {WIDTH}",
        ["way", "requests a second", "against `run_async`", "median", "99th percentile"],
        [
            [
                name,
                f"{rate:,.0f}",
                f"{rate / rates['`run_async`']:.2f}",
                *map(duration, np.percentile(latencies[name], [50, 99])),
            ]
            for name, rate in rates.items()
        ],
    )


def all_at_once(front, requests):
    async def calls():
        return await asyncio.gather(*map(front.run_async, requests))

    return asyncio.run(calls())


def padding(folder, count=128, rounds=25):
    rng, pad = np.random.default_rng(0), dict.fromkeys(KEYS, 0)
    with tfc.load(f"{folder}/MiniLM") as model:
        ways = {
            "`batched()`": model.batched(),
            "`pad`": model.batched(pad=pad),
            "`pad`, `buckets=(16, 32, 64)`": model.batched(pad=pad, buckets=(16, 32, 64)),
        }
        seconds = {name: [] for name in ways}
        for _ in range(rounds):
            requests = [tokens(1, length) for length in rng.integers(8, 41, count)]
            for request in requests:
                request["input_ids"] = rng.integers(1000, 30000, request["input_ids"].shape, "i")
            expected = [model(**request) for request in requests]
            for name, front in ways.items():
                start = time.perf_counter()
                results = all_at_once(front, requests)
                seconds[name].append(time.perf_counter() - start)
                for result, own in zip(results, expected, strict=True):
                    np.testing.assert_allclose(result["last_hidden_state"], own, atol=1e-3)
        rates = {name: count / np.median(times) for name, times in seconds.items()}
        print_table(
            f"MiniLM, {count} requests of 8 to 40 tokens at once, median of {rounds} rounds",
            ["way", "batches", "requests a second", "against `batched()`"],
            [
                [
                    name,
                    f"{ways[name].batches / rounds:.1f}",
                    f"{rate:,.0f}",
                    f"{rate / rates['`batched()`']:.2f}",
                ]
                for name, rate in rates.items()
            ],
        )


def image_network(returns_image):
    rng, g = np.random.default_rng(0), tfc.Graph()
    x = g.placeholder(tfc.float32, (None, *IMAGE[1:]), name="x")
    if returns_image:
        g.sqrt(x)
    else:
        features = g.conv2d(x, rng.normal(size=(4, 4, 3, 16)).astype("f"), [1, 4, 4, 1], "VALID")
        g.softmax(g.mean(g.relu(features), [1, 2]) @ rng.normal(size=(16, 1000)).astype("f"))
    return g.to_bytes()


def isolation():
    image, rows = np.random.default_rng(1).random(IMAGE, "f"), []
    for result, returns_image in (("1,000 scores", False), ("an image", True)):
        data = image_network(returns_image)
        with tfc.load(data) as plain, tfc.load(data, isolated=True) as isolated:
            np.testing.assert_allclose(isolated(image), plain(image), 1e-4, 1e-6)
            times = {plain: [], isolated: []}
            for _ in range(20):
                for model, own in times.items():
                    for _ in range(50):
                        start = time.perf_counter()
                        model(image)
                        own.append(time.perf_counter() - start)
        here, there = map(np.median, times.values())
        rows.append([result, *map(duration, (here, there)), f"{(there - here) * 1e3:.2f} ms"])
    print_table(
        "A 224x224 float32 image, median of 1,000 calls",
        ["result", "plain", "isolated", "difference"],
        rows,
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        padding(sys.argv[1])
    else:
        batching()
        isolation()
