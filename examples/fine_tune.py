"""Fine-tune a frozen digit classifier on dark digits on white, and draw what it looks at.

    python examples/fine_tune.py out

digits.pb has seen only light digits on black. The folder gets the tuned model, dark_digits.pb, and
saliency.png: ten held-out digits, and under each how much its pixels sway the answer.

The data is that of train_digits.py.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import tfc

BATCH = 32
HELD_OUT = 360


def fine_tune(model, images, labels, steps, rng):
    """Train the model's own weights. Its calls use the new values from then on."""
    g, image = model.graph, model.tensor("image")
    logits = model.tensor("probabilities").operation.inputs[0]
    label = g.placeholder(tfc.int64, (None,))
    loss = g.mean(g.sparse_softmax_cross_entropy_with_logits(logits, label).loss, 0)
    adam = tfc.train.Adam(3e-3, weight_decay=0.01, exclude_from_weight_decay="bias")
    update = adam.minimize(loss, model.trainable_variables)
    model.session.run(adam.initializer())
    step = model.session.prepare([image, label], update)
    for batch in rng.integers(len(images), size=(steps, BATCH)):
        step(images[batch], labels[batch])


def saliency(model, images):
    """Return the size of the gradient of each image's best score, pixel by pixel."""
    g, image = model.graph, model.tensor("image")
    logits = model.tensor("probabilities").operation.inputs[0]
    slopes = g.add_gradients(g.max(logits, 1), image)
    return np.abs(model.session.run(slopes, {image: images}))


def picture(images, maps):
    rows = [images, maps / maps.max(axis=(1, 2, 3), keepdims=True)]
    pixels = np.vstack([np.hstack(row[..., 0]) for row in rows])
    return Image.fromarray(np.round(pixels * 255).astype("u1").repeat(8, 0).repeat(8, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("out"))
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    digits, rng = load_digits(), np.random.default_rng(0)
    images, labels = (1 - digits.images[..., None] / 16).astype(np.float32), digits.target
    held_out, seen = np.split(rng.permutation(len(images)), [HELD_OUT])

    def accuracy(model):
        return np.mean(model(images[held_out]).argmax(1) == labels[held_out])

    editor = tfc.GraphEditor(Path(__file__).with_name("digits.pb"))
    with tfc.load(editor.unfreeze().to_bytes()) as model:
        print("training", ", ".join(variable.name for variable in model.trainable_variables))
        print(f"accuracy before: {accuracy(model):.1%}")
        fine_tune(model, images[seen], labels[seen], arguments.steps, rng)
        shown = images[held_out[:10]]
        picture(shown, saliency(model, shown)).save(folder / "saliency.png")
        (folder / "dark_digits.pb").write_bytes(tfc.freeze(model))

    with tfc.load(folder / "dark_digits.pb") as tuned:
        print(f"accuracy after: {accuracy(tuned):.1%}")


if __name__ == "__main__":
    main()
