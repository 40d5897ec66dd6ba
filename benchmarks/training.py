"""Training and LSTM steps, beside the same model in Python TensorFlow's two graph modes.

Each contender runs in a process of its own, with default settings, and is fed NumPy arrays.
"""

import json
import sys

import numpy as np

from benchmarks.harness import duration, in_child, print_table, seconds_per_call

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.random((32, 8, 8, 1), "f"), RNG.integers(0, 10, 32)
UNITS = 128
SEQUENCES = RNG.normal(size=(32, 100, UNITS)).astype("f")
TABLE_SHAPE, ROWS = (500_000, 64), RNG.integers(0, 500_000, 256)
CASES = {
    "classifier": "Digit classifier, Adam step, batch 32",
    "forward": "LSTM 32 x 100 x 128, forward",
    "training": "LSTM 32 x 100 x 128, Adam step",
    "embedding": "Embedding 500,000 x 64, SGD step on 256 rows",
}
ROUNDS = 2


def with_tfc(case):
    import tfc
    from examples.train_digits import classifier

    g = tfc.Graph()
    if case == "classifier":
        net = classifier(g)
        feeds, loss = {net.image: IMAGES, net.label: LABELS}, net.loss
    elif case == "embedding":
        ids, table = g.placeholder(tfc.int64, (None,)), g.variable(g.fill(TABLE_SHAPE, 0.5))
        feeds, loss = {ids: ROWS}, g.l2_loss(g.gather_v2(table, ids, 0))
    else:
        x = g.placeholder(tfc.float32, (None, None, UNITS))
        outputs, _ = tfc.rnn.dynamic_rnn(tfc.rnn.LSTMCell(UNITS), x)
        feeds, loss = {x: SEQUENCES}, g.mean(g.square(outputs), [0, 1, 2])
    optimizer = tfc.train.SGD(0.01) if case == "embedding" else tfc.train.Adam()
    fetches = outputs if case == "forward" else [loss, optimizer.minimize(loss)]
    session = tfc.Session(g)
    session.run(g.initializer())
    return lambda: session.run(fetches, feeds)


def tensorflow_model(tf, case):
    """Return the arrays to feed, their shapes, and a function from them to the loss or outputs."""
    if case == "embedding":
        table = tf.Variable(tf.fill(TABLE_SHAPE, 0.5))
        return [ROWS], [(None,)], lambda ids: tf.nn.l2_loss(tf.gather(table, ids))
    if case != "classifier":
        from tf_keras.src.layers.rnn.legacy_cells import LSTMCell

        cell = LSTMCell(UNITS)

        def lstm(x):
            outputs, _ = tf.compat.v1.nn.dynamic_rnn(cell, x, dtype=tf.float32)
            return outputs if case == "forward" else tf.reduce_mean(tf.square(outputs))

        return [SEQUENCES], [(None, None, UNITS)], lstm

    shapes = [(3, 3, 1, 16), (3, 3, 16, 32), (512, 10)]
    kernels = [tf.Variable(RNG.normal(0, 0.1, shape).astype("f")) for shape in shapes]
    biases = [tf.Variable(np.zeros(shape[-1], "f")) for shape in shapes]

    def classifier(image, label):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(image, kernels[0], 1, "SAME"), biases[0]))
        x = tf.nn.lrn(x, depth_radius=2, bias=1.0, alpha=0.1 / 5, beta=0.75)
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernels[1], 1, "SAME"), biases[1]))
        x = tf.reshape(tf.nn.max_pool(x, 2, 2, "VALID"), [-1, 512])
        logits = tf.nn.bias_add(x @ kernels[2], biases[2])
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits))

    return [IMAGES, LABELS], [(None, 8, 8, 1), (None,)], classifier


def tensorflow_optimizer(tf, case):
    train = tf.compat.v1.train
    return train.GradientDescentOptimizer(0.01) if case == "embedding" else train.AdamOptimizer()


def with_session(case):
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_eager_execution()
    arrays, shapes, model = tensorflow_model(tf, case)
    feeds = {v1.placeholder(a.dtype, shape): a for a, shape in zip(arrays, shapes, strict=True)}
    fetches = model(*feeds)
    if case != "forward":
        fetches = [fetches, tensorflow_optimizer(tf, case).minimize(fetches)]
    session = v1.Session()
    session.run(v1.global_variables_initializer())
    return lambda: session.run(fetches, feeds)


def with_function(case):
    import tensorflow as tf

    arrays, shapes, model = tensorflow_model(tf, case)
    optimizer = tensorflow_optimizer(tf, case)

    def train(*inputs):
        with tf.GradientTape() as tape:
            loss = model(*inputs)
        weights = tape.watched_variables()
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    signature = [tf.TensorSpec(shape, a.dtype) for a, shape in zip(arrays, shapes, strict=True)]
    step = tf.function(model if case == "forward" else train, input_signature=signature)
    return lambda: step(*arrays).numpy()


CONTENDERS = {"tfc": with_tfc, "Session.run": with_session, "tf.function": with_function}


def measure(contender, case):
    """Return the seconds per step."""
    step = CONTENDERS[contender](case)
    step()  # The first call also builds and optimises the graph.
    return seconds_per_call(step, seconds=2.0)


def main():
    rows = []
    for case, title in CASES.items():
        # Taking turns spreads any drift of the machine over all contenders.
        rounds = [
            [in_child("benchmarks.training", name, case) for name in CONTENDERS]
            for _ in range(ROUNDS)
        ]
        ours, *peers = times = np.min(rounds, axis=0)
        rows.append([title, *map(duration, times), f"{ours / min(peers):.2f}"])
    print_table("Training", ["Step", *CONTENDERS, "tfc / faster peer"], rows)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
