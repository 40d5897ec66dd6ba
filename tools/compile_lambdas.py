"""Compile the tests' Lambda functions with real Pythons, and run some in old releases of Keras.

    python tools/compile_lambdas.py code PYTHON...
    python tools/compile_lambdas.py keras NAME PYTHON PACKAGE

`code` takes interpreters from 2.7 on, as `micromamba create -p DIR python=3.5` makes them. `keras`
adds one release: PACKAGE is `keras` or `tensorflow.keras`, and the environment is passed on.
"""

import hashlib
import json
import lzma
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "tests" / "formats" / "keras" / "lambdas"

# What the other interpreters run, which Python 2.7 must be able to read.
COMPILE = """
import base64, json, marshal, opcode, sys
source, found = sys.stdin.read(), {}
if sys.version_info < (3, 5):
    source = source.partition("#: 3.5")[0]
scope = {}
exec(compile(source, "/bodies.py", "exec"), scope)
for name, f in scope.items():
    if not name.startswith("_"):
        closure = f.__closure__ and [cell.cell_contents for cell in f.__closure__]
        code = base64.b64encode(marshal.dumps(f.__code__)).decode()
        found[name] = [code, f.__defaults__, closure]
print(json.dumps({"%d.%d" % sys.version_info[:2]: {"functions": found, "opcodes": opcode.opmap}}))
"""
RUN = """
import importlib, json, sys
import numpy as np
keras = importlib.import_module(sys.argv[1])
K, scope = keras.backend, {}
names = {"K": K}
if K.backend() == "tensorflow":
    names["tf"] = importlib.import_module("tensorflow")
exec(compile(sys.stdin.read(), "/backend.py", "exec"), names, scope)
feeds = list(np.random.RandomState(0).normal(size=(2, 2, 4, 4, 3)).astype("float32"))
inputs = [keras.layers.Input((4, 4, 3), name=name) for name in "ab"]
outputs = {}
shape = None if "tf" in names else (1,)  # Theano needs one, and is content with a wrong one.
for name, function in scope.items():
    try:
        outputs[name] = keras.layers.Lambda(function, shape, name=name)(inputs)
    except Exception as error:
        sys.stderr.write("left out %s: %.80r\\n" % (name, error))
model = keras.models.Model(inputs, list(outputs.values()))
results = dict(zip(outputs, (y.tolist() for y in model.predict(feeds))))
print(json.dumps({"model": model.to_json(), "backend": K.backend(), "results": results}))
"""


def run(python, program, source, *args):
    """Return the JSON that a program prints last, given a file of functions."""
    text = (FOLDER / source).read_text()
    command = [python, "-c", program, *args]
    done = subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def update(source, entries):
    """Add entries to the fixture of a file of functions, and drop those made from another text."""
    path = (FOLDER / source).with_suffix(".json.xz")
    digest = hashlib.sha256((FOLDER / source).read_text().encode()).hexdigest()
    old = json.loads(lzma.decompress(path.read_bytes())) if path.exists() else {}
    kept = old["entries"] if old.get("source") == digest else {}
    document = {"source": digest, "entries": {**kept, **entries}}
    path.write_bytes(lzma.compress(json.dumps(document, sort_keys=True).encode()))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["code", *pythons]:
            for python in pythons:
                update("bodies.txt", run(python, COMPILE, "bodies.txt"))
        case ["keras", name, python, package]:
            update("backend.txt", {name: run(python, RUN, "backend.txt", package)})
        case _:
            sys.exit(__doc__)
