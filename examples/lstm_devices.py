"""Train a two-layer LSTM with each layer on its own device, then on its own worker process.

    python examples/lstm_devices.py --listen-on-all-interfaces

TensorFlow's workers take work from anyone who can reach their ports, so the second part runs only
with that flag. Use it on a network that you trust.
"""

import argparse

import numpy as np

import tfc

BATCH, STEPS, DELAY = 32, 10, 3
UPDATES = 80


def train(devices, **options):
    """Teach the stack to repeat its input `DELAY` steps later, and print where it ran."""
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, None, 1), name="x")
    layers = [tfc.rnn.LSTMCell(16, seed=0), tfc.rnn.LSTMCell(16, num_proj=1, seed=1)]
    stack = tfc.rnn.MultiRNNCell(map(tfc.rnn.DeviceWrapper, layers, devices))
    outputs, _ = tfc.rnn.dynamic_rnn(stack, x)
    loss = g.mean(g.square(outputs[:, DELAY:] - x[:, :-DELAY]), [0, 1, 2])
    update = tfc.train.Adam(0.03, global_clip_norm=1.0).minimize(loss)

    batches = np.random.default_rng(0).uniform(-1, 1, (UPDATES, BATCH, STEPS, 1)).astype("f")
    with tfc.Session(g, **options) as session:
        session.run(g.initializer())
        losses = [session.run([loss, update], {x: batch})[0] for batch in batches]
        placement = session.placement(loss, {x: batches[0]})

    print(f"  loss {losses[0]:.4f} -> {losses[-1]:.4f}")
    for layer in layers:
        products = (name for name in placement if f"{layer.scope_name}/MatMul" in name)
        used = sorted({placement[name] for name in products})
        print(f"  {layer.scope_name} ran on {', '.join(used)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", nargs=2, default=["cpu:0", "cpu:1"], metavar="DEVICE")
    parser.add_argument("--listen-on-all-interfaces", action="store_true", help="start workers")
    arguments = parser.parse_args()

    print("One device for each layer:")
    train(arguments.devices, cpu_devices=2)
    if not arguments.listen_on_all_interfaces:
        print("Add --listen-on-all-interfaces to train on worker processes too.")
        return
    print("One worker process for each layer:")
    with tfc.LocalCluster(2, listen_on_all_interfaces=True) as cluster:
        train(cluster.devices, target=cluster.target)


if __name__ == "__main__":
    main()
