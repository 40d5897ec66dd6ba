"""Every layer and function that Keras has is either built or refused by name."""

import inspect

from tests.support import python_tensorflow
from tfc.formats.keras import configs, rules
from tfc.formats.keras.layers.ops import tensorflow

# The layers without a rule, for the reason why none can be written.
REFUSED = {
    "its code is not in the file": {
        "FlaxLayer",
        "JaxLayer",
        "TorchModuleWrapper",
        "AbstractRNNCell",
        "PreprocessingLayer",
        "Wrapper",
    },
    "its table of ids changes as it runs": {"DynamicEmbedding", "DynamicLookup"},
    "it points to a SavedModel outside the file": {"TFSMLayer"},
}


def layer_classes(module):
    found = {}
    for name in dir(module):
        item = getattr(module, name)
        if name in ("experimental", "preprocessing"):
            found.update(layer_classes(item))
        elif inspect.isclass(item) and hasattr(item, "compute_mask"):
            found[item.__name__] = item
    return found


def test_every_layer_has_a_rule_or_a_reason(keras):
    classes = layer_classes(keras.layers)
    assert len(classes) > 100
    version = (2, 15) if keras.__name__ == "tf_keras" else (3, 16)
    entries = [{"class_name": name, "config": {"trainable": True}} for name in classes]
    specs = [configs.spec_of(entry, version) for entry in entries]
    lacking = {spec.saved_class for spec in specs if rules.find(spec.class_name) is None}
    assert lacking == classes.keys() & set().union(*REFUSED.values())


def public_function(name):
    """Return the functions of TensorFlow 2 and 1 that a row of the table stands for."""
    tf, found = python_tensorflow(), []
    for root in ("", "compat.v1."):
        for module in ("", "math.", "nn.", "linalg.", "dtypes.", "bitwise.", "debugging."):
            path = f"{root}{module}{name}"
            if tensorflow.function_for(path) is tensorflow.FUNCTIONS[name]:
                item = tf
                for part in path.split("."):
                    item = getattr(item, part, None)
                found += [item] if callable(item) else []
    return found


def test_the_table_names_tensorflow_s_functions_and_their_required_arguments():
    problems = []
    for name, ours in tensorflow.FUNCTIONS.items():
        taken = inspect.signature(ours).parameters
        if not (functions := public_function(name)):
            problems.append(name)
        if any(p.kind is p.VAR_KEYWORD for p in taken.values()):
            continue
        for function in functions:
            _, *rest = inspect.signature(function).parameters.values()
            needed = [
                p.name
                for p in rest
                if p.name not in ("name", "input")
                and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            ]  # The first, renamed.
            problems += [f"{name}({key})" for key in needed if key not in taken]
    assert not problems, " ".join(sorted(set(problems)))
