"""Lambda layers in architectures that are written by hand, and the code of real Pythons."""

import base64
import hashlib
import json
import lzma
import marshal
from functools import cache
from pathlib import Path

import tfc

FOLDER = Path(__file__).parent


@cache
def fixture(name):
    """Return what tools/compile_lambdas.py made from a file of functions."""
    document = json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))
    digest = hashlib.sha256((FOLDER / f"{name}.txt").read_text().encode()).hexdigest()
    assert document["source"] == digest, "run tools/compile_lambdas.py"
    return document["entries"]


def dumped(function, filename=None):
    """Return a function as Keras 2 stores it. With a Windows `filename`, as tf.keras does there."""
    code = function.__code__.replace(co_filename=filename or "/model.py")
    data = marshal.dumps(code).replace(b"\\", b"/") if filename else marshal.dumps(code)
    closure = function.__closure__ and [cell.cell_contents for cell in function.__closure__]
    return [base64.encodebytes(data).decode(), function.__defaults__, closure]


def architecture(functions, version="2.15.0", shape=(4, 4, 3), dtype="float32", **options):
    """Return a model with an output for each function. One named `pair...` gets both inputs."""
    stated = {"batch_input_shape": [None, *shape], "dtype": dtype}
    inputs = "ab" if any(name.startswith("pair") for name in functions) else "a"
    layers = [
        {"class_name": "InputLayer", "name": name, "config": {"name": name, **stated}}
        for name in inputs
    ]
    outputs = []
    for name, function in functions.items():
        function = dumped(function) if callable(function) else function
        config = {"name": name, "trainable": True, "function": function, "function_type": "lambda"}
        sources = [[source, 0, 0, {}] for source in ("ab" if name.startswith("pair") else "a")]
        entry = {"class_name": "Lambda", "name": name, "inbound_nodes": [sources]}
        layers.append({**entry, "config": {**config, **options}})
        outputs += [[name, 0, i] for i in range(2 if name in ("halves", "pair_both") else 1)]
    ends = {"input_layers": [[name, 0, 0] for name in inputs], "output_layers": outputs}
    config = {"name": "model", "layers": layers, **ends}
    return json.dumps({"class_name": "Model", "config": config, "keras_version": version}).encode()


def load(function, *args, stated=None, **options):
    """Load the model of one Lambda, named `f`. `stated` is what its user says about it."""
    custom = {"f": stated} if stated else None
    return tfc.load(architecture({"f": function}, *args, **options), custom_layers=custom)
