"""Put Pillow-style preprocessing in front of a frozen graph, so that it takes a file's bytes.

    python examples/preprocess.py examples/digits.pb from_bytes.pb examples/digit.png
    python examples/preprocess.py mobilenet.pb from_bytes.pb photo.jpg --fit crop --range -1 1

The new graph decodes, resizes and scales as the training code did with Pillow. It holds stock ops
only, so any TensorFlow runtime can serve it.
"""

import argparse
import sys
from pathlib import Path

import tfc


def with_preprocessing(path, method, fit, low, high):
    """Return a GraphDef from the string "encoded" to "result", the model's first output."""
    with tfc.load(path) as model:
        inputs, output = list(model.inputs.values()), next(iter(model.outputs.values()))
        frozen = model.graph.to_bytes()
    shape = inputs[0].shape or () if len(inputs) == 1 else ()
    if len(shape) != 4 or None in shape[1:]:
        sys.exit(f"expected one NHWC input with a fixed image size, found {inputs}")
    _, height, width, channels = shape

    g = tfc.Graph()
    encoded = g.placeholder(tfc.string, (), name="encoded")
    with g.name_scope("preprocess"):
        pixels = tfc.image.decode(encoded, channels)
        pixels = tfc.image.resize(pixels, (height, width), method, like="pillow", fit=fit)
        batch = (tfc.image.to_float(pixels) * (high - low) + low)[None]
    options = tfc.ImportGraphDefOptions("model", {inputs[0].name: batch}, output.name)
    (result,) = g.import_graph_def(frozen, options).return_outputs
    with tfc.Session(g) as session:  # Freezing drops the model's own placeholder.
        return tfc.freeze(session, {"result": result})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a frozen graph with one float32 NHWC input")
    parser.add_argument("output", type=Path, help="where to write the new graph")
    parser.add_argument("images", nargs="*", type=Path, help="files to try it on")
    parser.add_argument("--method", default="bicubic", choices=tfc.image.METHODS["pillow"])
    parser.add_argument("--fit", default="stretch", choices=("stretch", "pad", "crop"))
    parser.add_argument("--range", nargs=2, type=float, default=(0, 1), metavar=("BLACK", "WHITE"))
    args = parser.parse_args()

    data = with_preprocessing(args.model, args.method, args.fit, *args.range)
    args.output.write_bytes(data)
    with tfc.load(args.output) as model:
        for path in args.images:
            scores = model(path.read_bytes()).ravel()
            print(f"{path}: class {scores.argmax()} ({scores.max():.3f})")


if __name__ == "__main__":
    main()
