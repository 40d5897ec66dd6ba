"""The layers that Keras 2 makes when TensorFlow's functions are called on its tensors."""

from __future__ import annotations

import re
from typing import Any

from tfc.capi import protos
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.ops import (
    tensorflow_1,
    tensorflow_arrays,
    tensorflow_creation,
    tensorflow_networks,
)
from tfc.formats.keras.layers.ops.calling import Function, call
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph import nest
from tfc.graphdef import kinds, messages, registry

FUNCTIONS: dict[str, Function] = {
    **tensorflow_arrays.FUNCTIONS,
    **tensorflow_creation.FUNCTIONS,
    **tensorflow_networks.FUNCTIONS,
    **tensorflow_1.FUNCTIONS,
}

# Releases have moved functions between these modules. Where the function of TensorFlow 1 differs
# by more than the names of its arguments, it has a row of its own.
_PATH = re.compile(r"^(compat\.v[12]\.|)((?:math|nn|linalg|dtypes|bitwise|manip|debugging)\.|)")


def function_for(name: str) -> Function | None:
    """Return what stands for a function, by its path below `tf`."""
    version, module, rest = _PATH.split(name, maxsplit=1)[1:]
    paths = name, version + rest, module + rest, rest
    return next((FUNCTIONS[path] for path in paths if path in FUNCTIONS), None)


@rule("TFOpLambda", "SlicingOpLambda", options={"function": REQUIRED}, casts=False)
def op_lambda(layer: Layer, /, *args: Any, mask: Any = None, **kwargs: Any) -> Any:
    name = layer["function"]
    function = function_for(name)
    if name.endswith(("einsum", "__operators__.eq", "__operators__.ne")) and not kwargs:
        layer.refuse(f"calls tf.{name}, whose operands Keras did not save")
    if function is None:
        layer.refuse(f"calls tf.{name}, which tfc lacks")
    return call(layer, name, function, args, kwargs, mask)


@rule("TensorFlowOpLayer", options={"node_def": REQUIRED, "constants": {}}, casts=False)
def op_layer(layer: Layer, x: Any) -> Any:
    """Before TensorFlow 2.4, a layer holds one op, and the values of its constant inputs."""
    node = _node_of(layer["node_def"])
    if node.op in (kinds.CHANGES_STATE - kinds.RANDOM) | kinds.REACHES_OUTSIDE:
        layer.refuse(f"holds a {node.op} op, which does more than compute")
    record, values = registry.record(node.op), nest.flatten(x)
    for index, value in sorted((int(key), value) for key, value in layer["constants"].items()):
        values.insert(index, value)
    inputs = []
    for argument in record.inputs:
        count = messages.attribute(node, argument.number_attr or argument.type_list_attr, 1)
        count = count if isinstance(count, int) else len(count)
        inputs.append(values[:count] if argument.is_list else values[0])
        del values[:count]
    if values:
        raise ValueError(f"it has {len(values)} inputs too many for {node.op}")
    attributes = {
        name: messages.attribute(node, name) if name in record.inferred else value
        for name, value in node.attr.items()
        if not name.startswith("_")
    }
    results = list(layer.graph.op(node.op, *inputs, **attributes))
    return results[0] if len(results) == 1 else results


def _node_of(stated: Any) -> protos.Message:
    from google.protobuf import json_format

    if not isinstance(stated, dict):
        return protos.parse(protos.NodeDef, stated.encode() if isinstance(stated, str) else stated)
    try:
        return json_format.ParseDict(stated, protos.NodeDef())
    except json_format.ParseError as error:
        raise ValueError(f"its node_def is damaged: {error}") from None


@rule("InstanceProperty", "InstanceMethod", "ClassMethod", ignored=None, casts=False)
def composite(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
    member = layer.config.get("attr_name") or layer.config.get("method_name")
    layer.refuse(f"uses {member!r} of a ragged or sparse tensor, and tfc has only dense ones")
