"""What a name in a Lambda means. A file has the names, but not the imports that bound them."""

from __future__ import annotations

import re
from typing import Any

from tfc.formats.keras import releases
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.values import Dtype, Named
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.ops import keras_backend, keras_functions, tensorflow, tensorflow_1
from tfc.formats.keras.layers.ops.calling import Function

PATH = re.compile(r"(tensorflow|tf|keras|tf_keras|numpy|math)(\.\w+)*")

# The names under which modules are imported by convention.
_MODULES = {
    "tf": "tensorflow",
    "ktf": "tensorflow",  # From `from keras.backend import tf as ktf`.
    "np": "numpy",
    **{name: name for name in ("tensorflow", "keras", "tf_keras", "numpy", "math")},
    **{name: f"keras.{name}" for name in ("backend", "activations", "applications", "losses")},
    "imagenet_utils": "keras.applications.imagenet_utils",
}
_BUILTINS = (
    "True False None Ellipsis abs bool float int isinstance len list max min pow print range slice "
    "sum tuple"
)
_SPELLINGS = (
    (r"^tf\b", "tensorflow"),
    (r"^(tensorflow(\.compat\.v[12]|\.python|\.contrib)?\.keras|tf_keras)\b", "keras"),
    (r"^keras\.backend\.(tensorflow_backend\.)?tf\b", "tensorflow"),
)
_DTYPES = re.compile(
    r"(tensorflow(\.compat\.v[12])?(\.dtypes)?|numpy)\."
    r"(?P<name>bool|string|float(16|32|64)|u?int(8|16|32|64)|complex(64|128))"
)
_METHODS = re.compile(r"tensorflow(\.compat\.v[12])?\.image\.ResizeMethod\.(?P<name>[A-Z0-9_]+)")

# The modules that define functions, which is how a file names them, and those that offer them.
_DEFINING = (
    (
        r"tensorflow(_core)?\.python\.ops\.((gen_)?(array|math|nn)_ops|nn_impl|clip_ops|sort_ops"
        r"|array_ops_stack)",
        "tensorflow.{}nn",
    ),
    (r"tensorflow(_core)?\.python\.ops\.(image_ops_impl|gen_image_ops)", "tensorflow.{}image"),
)
_KERAS = re.compile(
    r"(keras|tf_keras|tensorflow(_core)?\.python\.keras(\._impl\.keras)?)(\.src)?(\._?legacy)?\."
    r"(?P<module>activations|backend|ops(\.nn|\.numpy|\.image|\.linalg)?|applications\.\w+)"
    r"(\.(tensorflow|theano)_backend)?"
)


def global_named(layer: Layer, name: str) -> Named:
    """Return what a global name stands for by convention."""
    if name == "K":  # Since Keras 3, people also import `keras.ops` so, to keep their code.
        others = ["keras.ops"] if layer.version >= (3,) else []
        return Named(name, "keras.backend", *others, "keras")
    if name == "ops" and layer.version >= (3,):
        return Named(name, "keras.ops")
    if name in _MODULES:
        return module(name, _MODULES[name])
    if name in _BUILTINS.split():
        return Named(name, f"builtins.{name}")
    raise Unreadable(
        f"uses the global name `{name}`, whose value is not in the file", globals={name: ...}
    )


def module(text: str, *paths: str) -> Named:
    """Return a name with its paths in one spelling."""
    for pattern, usual in _SPELLINGS:
        paths = tuple(re.sub(pattern, usual, path) for path in paths)
    return Named(text, *dict.fromkeys(paths))


def value_at(path: str) -> Any:
    """Return the dtype or the resizing method that a path names, or None."""
    if match := _DTYPES.fullmatch(path):
        return Dtype(match["name"])
    if match := _METHODS.fullmatch(path):
        return match["name"].lower().removesuffix("_neighbor")
    return None


def public(defining: str, name: str) -> Named | None:
    """Return a library's function, from its `__module__` and its `__name__`."""
    text = f"{defining}.{name}"
    if match := _KERAS.fullmatch(defining):
        return Named(text, f"keras.{match['module']}.{name}")
    if defining.startswith("keras_applications."):
        return Named(text, text.replace("_", ".", 1))
    for pattern, offering in _DEFINING:
        if re.fullmatch(pattern, defining):
            # Where TensorFlow 2 changed a function, the new one's name ends in _v2.
            version = "compat.v2." if name.endswith("_v2") else "compat.v1."
            name = re.sub(r"_v[12]$", "", name).replace("resize_images", "resize")
            return Named(text, f"{offering.format(version)}.{name}")
    return None


def tensorflow_of(layer: Layer) -> tuple[int, ...]:
    """Return the major versions that the TensorFlow beside the writer may have had."""
    if layer.has(releases.RUNS_ON_EITHER_TENSORFLOW):
        return 1, 2
    return tuple({2 if releases.RUNS_EAGERLY.of(r) else 1 for r in layer.build.writers})


def functions_at(layer: Layer, path: str) -> list[Function]:
    """Return each function of TensorFlow or Keras that a path may name."""
    package, _, rest = path.partition(".")
    found: list[Function | None] = []
    if package == "keras" and rest.startswith("backend."):
        found = [keras_backend.FUNCTIONS.get(rest.removeprefix("backend."))]
    elif package == "keras":
        found = [keras_functions.function_for(rest)]
    elif package == "tensorflow" and rest.startswith("compat."):
        found = [tensorflow.function_for(rest)]
    elif package == "tensorflow":
        rest = tensorflow_1.EARLIEST.get(rest, rest)
        found = [tensorflow.function_for(f"compat.v{v}.{rest}") for v in tensorflow_of(layer)]
        if not any(found):  # Only TensorFlow 1 has it, so that is what was imported.
            found = [tensorflow.function_for(f"compat.v1.{rest}")]
    return [*dict.fromkeys(function for function in found if function is not None)]
