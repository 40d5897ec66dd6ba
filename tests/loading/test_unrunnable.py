"""An op without a kernel is refused while loading, with names that cut it out."""

import ast
import re

import numpy as np
import pytest

import tfc
from tests.models.builders import add_node, dense_graph, typed


def advice(source, keyword, **options):
    with pytest.raises(tfc.ModelFormatError) as caught:
        tfc.load(source, **options)
    return ast.literal_eval(re.search(rf"{keyword}=(\[.*?\])", str(caught.value))[1]), str(
        caught.value
    )


@pytest.mark.parametrize("has_input", [True, False])
def test_a_python_function_in_a_graph(tf, has_input):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (), name="x")
        given = [tf.negative(x, name="before")] if has_input else []
        tf.add(tf.compat.v1.py_func(np.float32, given, tf.float32, name="host"), x, name="y")
    graph_def = graph.as_graph_def()
    inputs, message = advice(graph_def, "inputs")
    assert inputs == ["x", "host:0"] and "PyFunc" in message
    assert tfc.load(graph_def, inputs=inputs)(1, 2) == 3
    if has_input:
        assert tfc.load(graph_def, outputs=advice(graph_def, "outputs")[0])(1) == -1


def test_a_python_function_in_a_saved_model(tf, tmp_path):
    def call(x):
        return 2 * tf.py_function(lambda value: value, [x + 1], tf.float32)

    module = tf.Module()
    module.call = tf.function(call, [tf.TensorSpec([])])
    tf.saved_model.save(module, str(tmp_path), module.call)
    assert tfc.load(tmp_path, inputs=advice(tmp_path, "inputs")[0])(4.0) == 8
    assert tfc.load(tmp_path, outputs=advice(tmp_path, "outputs")[0])(4.0) == 5


@pytest.mark.parametrize(
    ("op", "dtype", "extra", "words"),
    [
        ("Softplus", "DT_FLOAT", "", None),
        ("Neg", "DT_DOUBLE", "", None),
        ("Digamma", "DT_BFLOAT16", "", "no kernel for bfloat16"),
        ("NcclBroadcast", "DT_FLOAT", 'attr { key: "shape" value { shape {} } }', "kernel"),
    ],
)
def test_an_op_without_a_kernel(op, dtype, extra, words):
    graph_def = dense_graph().to_graph_def()
    add_node(graph_def, typed("z", "Placeholder", [], key="dtype", dtype=dtype))
    add_node(graph_def, typed("odd", op, ["z"], extra, dtype=dtype))
    add_node(graph_def, typed("end", "Identity", ["odd"], dtype=dtype))
    assert list(tfc.load(graph_def, outputs="y").inputs) == ["x"]
    if words is None:
        assert list(tfc.load(graph_def, outputs="end").inputs) == ["z"]
        return
    inputs, message = advice(graph_def, "inputs", outputs="end", device="cpu")
    assert inputs == ["odd:0"] and words in message
    assert tfc.load(graph_def, inputs=inputs, outputs="end")(2) == 2
