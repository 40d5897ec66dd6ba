"""A Lambda gives arguments by position and leaves defaults out, so the tables must have both."""

import inspect

import pytest

from tests.formats.keras.comparing import import_keras
from tests.support import python_tensorflow
from tfc.formats.keras.lambdas import names
from tfc.formats.keras.layers.ops import keras_backend, keras_functions, tensorflow
from tfc.formats.keras.layers.ops.tensorflow_arrays import parameters_of

SYNONYMS = [
    {"x", "y", "x2", "b", "other"},
    {"filter", "filters"},
    {"stride", "strides"},
    {"alpha", "negative_slope"},
    {"paddings", "padding"},
]


def members(root, modules):
    for module in modules:
        owner = root
        for part in filter(None, module.split(".")):
            owner = getattr(owner, part, None)
        for name in dir(owner):
            if inspect.isfunction(item := getattr(owner, name)):
                yield f"{module}.{name}".lstrip("."), item


def positional(function):
    """Return each parameter after the first, with its default."""
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in found if p.kind is p.POSITIONAL_OR_KEYWORD][1:]


def differences(path, ours, real):
    mine, own = positional(ours), inspect.getclosurevars(ours).nonlocals
    if "op_type" in own and "parameters_of" in ours.__code__.co_names:
        mine = [(name, None) for name in parameters_of(own["op_type"])[1:]]
    if "names" in own:
        mine = [(name, None) for name in own["names"].split()]
    problems = []
    for (name, default), (wanted, usual) in zip(mine, positional(real), strict=False):
        if name != wanted and not any({name, wanted} <= group for group in SYNONYMS):
            problems.append(f"{path}: {name} for {wanted}")
        elif not any(v is None or v is inspect.Parameter.empty for v in (default, usual)):
            usual = getattr(usual, "__name__", getattr(usual, "name", usual))
            problems += [f"{path}: {name}={default} for {usual}"] if default != usual else []
    return problems


def tensorflow_functions():
    modules = ["", "math", "nn", "linalg", "dtypes", "bitwise", "debugging", "manip", "image"]
    modules += ["signal", "strings", "quantization", "random"]
    return list(
        members(
            python_tensorflow(), [f"compat.v{v}.{m}".rstrip(".") for v in "12" for m in modules]
        )
    )


def test_tensorflow_s_functions():
    rows = [(path, tensorflow.function_for(path), real) for path, real in tensorflow_functions()]
    rows = [row for row in rows if row[1] is not None]
    assert len(rows) > 500
    assert " | ".join(problem for row in rows for problem in differences(*row)) == ""


def test_a_function_s_own_name_leads_to_the_row_of_its_public_one():
    rows, problems = {}, []
    for path, real in tensorflow_functions():
        rows.setdefault(real, set()).add(tensorflow.function_for(path))
    for real, wanted in rows.items():
        named = names.public(real.__module__, real.__name__)
        found = named and tensorflow.function_for(named.paths[0].removeprefix("tensorflow."))
        problems += [f"{real.__module__}.{real.__name__}"] if found and found not in wanted else []
    assert not problems, " | ".join(problems)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_keras_s_functions(package):
    keras = import_keras(package)
    families = [f"applications.{name}" for name in dir(keras.applications) if name.islower()]
    modules = ["ops", "ops.image", "ops.linalg", "activations", *families]
    found = members(keras, [*modules, "random"] if package == "keras" else modules)
    rows = [(path, keras_functions.function_for(path), real) for path, real in found]
    backend = python_tensorflow().keras.backend if package == "keras" else keras.backend
    rows += [(f"K.{n}", keras_backend.FUNCTIONS.get(n), real) for n, real in members(backend, [""])]
    rows = [row for row in rows if row[1] is not None]
    assert len(rows) > 90
    assert " | ".join(problem for row in rows for problem in differences(*row)) == ""


def test_a_name_in_both_the_backend_and_ops_has_both_rows_or_neither(keras3):
    """With one of the two, `K` would be read as if there were no doubt."""
    backend = python_tensorflow().keras.backend
    both = {name for name, _ in members(backend, [""])} & set(dir(keras3.ops))
    known = [
        {*keras_backend.FUNCTIONS},
        {n for n in both if keras_functions.function_for(f"ops.{n}")},
    ]
    assert both & known[0] ^ known[1] == {"switch"}  # That of ops takes functions.
