"""Run a model on Dask's local cluster. Unpickling loads it, so it is sent once to each worker."""

import os
from pathlib import Path

import numpy as np
from dask.distributed import Client, LocalCluster, WorkerPlugin, get_worker

import tfc


class SharedModel(WorkerPlugin):
    """Dask gives each worker one copy of a plugin, also a worker that joins later."""

    name = "model"

    def __init__(self, model):
        self.model = model


def classify(images):
    model = get_worker().plugins["model"].model
    return model(images).argmax(1), (os.getpid(), id(model))


def main():
    model = tfc.load(Path(__file__).with_name("digits.pb"), threads=1)
    batches = list(np.random.default_rng(0).random((64, 16, 8, 8, 1), "f"))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **loopback) as cluster, Client(cluster) as client:
        client.register_plugin(SharedModel(model))
        digits, loads = zip(*client.gather(client.map(classify, batches)), strict=True)
    np.testing.assert_array_equal(digits, [model(batch).argmax(1) for batch in batches])
    workers = {pid for pid, _ in loads}
    print(f"{len(digits)} batches on {len(workers)} workers, with {len(set(loads))} loads")


if __name__ == "__main__":
    main()
