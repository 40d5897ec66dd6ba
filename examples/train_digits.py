"""Train a digit classifier in tfc alone, then checkpoint it, freeze it and load it again.

    python examples/train_digits.py out

The folder gets digits.pb, a held-out digit.png, digit_labels.txt and a checkpoint. The three files
of those names beside this script were made this way.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI
Machine Learning Repository, in the copy that scikit-learn ships.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from tqdm import trange

import tfc

LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
BATCH = 32
HELD_OUT = 360


class Classifier(NamedTuple):
    image: tfc.Output
    label: tfc.Output
    probabilities: tfc.Output
    loss: tfc.Output


def classifier(g):
    """Add two convolutions with LRN between them, a pooling and a dense layer to `g`."""
    weights = tfc.train.initializers.he_normal(seed=0)

    def layer(name, shape, product):
        with g.name_scope(name):
            kernel = g.variable(weights(shape), name="kernel")
            bias = g.variable(np.zeros(shape[-1], np.float32), name="bias")
            return g.bias_add(product(kernel), bias)

    def convolution(name, x, channels):
        shape = (3, 3, x.shape[-1], channels)
        return g.relu(layer(name, shape, lambda w: g.conv2d(x, w, [1, 1, 1, 1], "SAME")))

    image = g.placeholder(tfc.float32, (None, 8, 8, 1), name="image")
    label = g.placeholder(tfc.int64, (None,), name="label")
    x = convolution("conv1", image, 16)
    x = tfc.nn.lrn(x, tfc.nn.LRNConfig(n=5, alpha=0.1, beta=0.75, k=1.0))
    x = convolution("conv2", x, 32)
    x = g.reshape(g.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"), [-1, 4 * 4 * 32])
    logits = layer("dense", (4 * 4 * 32, len(LABELS)), lambda w: x @ w)
    losses, _ = g.sparse_softmax_cross_entropy_with_logits(logits, label)
    return Classifier(image, label, g.softmax(logits, name="probabilities"), g.mean(losses, 0))


def train(folder, images, labels, epochs, rng):
    """Train a new classifier, and return the prefix of its checkpoint."""
    g = tfc.Graph()
    net = classifier(g)
    batches = len(images) // BATCH
    optimizer = tfc.train.Adam(lambda step: 5e-3 * (1 - step / (epochs * batches)))
    update = optimizer.minimize(net.loss)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        step = session.prepare([net.image, net.label], [net.loss, update])
        for _ in (bar := trange(epochs, unit="epoch")):
            order = rng.permutation(len(images))[: batches * BATCH].reshape(batches, BATCH)
            losses = [step(images[batch], labels[batch])[0] for batch in order]
            bar.set_postfix(loss=f"{np.mean(losses):.4f}")
        prefix = folder / "checkpoints" / "digits"
        prefix.parent.mkdir(parents=True, exist_ok=True)
        tfc.train.save_checkpoint(session, prefix)
    return prefix


def frozen(checkpoint):
    """Return the classifier as GraphDef bytes, with the checkpoint's weights as constants."""
    g = tfc.Graph()
    net = classifier(g)
    with tfc.Session(g) as session:
        tfc.train.restore_checkpoint(session, checkpoint)
        return tfc.freeze(session, [net.probabilities])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("out"))
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    folder = arguments.folder

    digits, rng = load_digits(), np.random.default_rng(0)
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    held_out, seen = np.split(rng.permutation(len(images)), [HELD_OUT])
    checkpoint = train(folder, images[seen], labels[seen], arguments.epochs, rng)

    (folder / "digits.pb").write_bytes(frozen(checkpoint))
    (folder / "digit_labels.txt").write_text("\n".join(LABELS) + "\n")
    sample = held_out[0]
    Image.fromarray(np.round(images[sample, ..., 0] * 255).astype("u1")).save(folder / "digit.png")

    with tfc.load(folder / "digits.pb") as model:
        accuracy = np.mean(model(images[held_out]).argmax(1) == labels[held_out])
    print(f"accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")
    print(f"wrote {folder / 'digits.pb'}, and {folder / 'digit.png'} ({LABELS[labels[sample]]})")


if __name__ == "__main__":
    main()
