"""Damage that libtensorflow would end the process on is refused while loading."""

import numpy as np
import pytest

import tfc
from tfc.capi import protos
from tfc.graphdef import messages


@pytest.fixture(scope="module")
def originals(tf):
    def build(functional):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, (1, 2, 2, 1), name="x")
            (tf.compat.v1.enable_control_flow_v2 if functional else disable)()
            y = tf.while_loop(
                lambda i, _: i < tf.constant(3, name="end"),
                lambda i, h: (i + tf.constant(1, name="step"), tf.nn.avg_pool2d(h, 1, 1, "SAME")),
                [tf.constant(0, name="start"), x],
            )[1]
            y = tf.nn.conv2d_transpose(y, np.ones((1, 1, 1, 1), "f"), (1, 2, 2, 1), 1)
            y = tf.split(tf.gather(y, [0, 1], axis=1), tf.constant([1, 1], name="sizes"), 1)[0]
            array = tf.TensorArray(tf.float32, tf.constant(1, name="length"))
            tf.identity(array.write(0, y).stack(), name="y")
        return graph.as_graph_def().SerializeToString()

    disable = tf.compat.v1.disable_control_flow_v2
    try:
        return {functional: build(functional) for functional in (False, True)}
    finally:
        tf.compat.v1.enable_control_flow_v2()


def attribute(key, **value):
    return lambda node: node.attr[key].CopyFrom(protos.AttrValue(**value))


def another_axis(node):
    node.attr["value"].tensor.tensor_shape.dim.add(size=2)


def huge(node):
    node.attr["value"].tensor.int_val[:] = [2**31 - 1]


def reads(reference):
    return lambda node: node.input.__setitem__(0, reference)


BOTH = [
    ("end", another_axis, "not one value"),
    ("step", another_axis, "not one value"),
    ("start", another_axis, "not one value"),
    ("sizes", another_axis, "not a vector"),
    ("length", huge, "reserves"),
    ("AvgPool", attribute("data_format", s=b"\xff"), "unknown value"),
    ("GatherV2", attribute("batch_dims", i=5), "batch dimensions"),
    ("Conv2DBackpropInput", attribute("strides", list={"i": [1, 0, 1, 1]}), "positive"),
    *(("GatherV2", reads(name), "reads") for name in ("x:x", "x:-1", "x:99999999999")),
]


@pytest.mark.parametrize(
    ("functional", "target", "change", "says"),
    [
        *((functional, *case) for functional in (False, True) for case in BOTH),
        (False, "Enter", attribute("parallel_iterations", i=-7), "in parallel"),
        (False, "Merge", lambda node: node.input.append(node.input[0]), "several values"),
        (False, "Less", reads("while/Merge:1"), "in place of its value"),
        (False, "NextIteration_1", reads("while/Merge_1"), "whatever the loop's condition"),
        (True, "StatelessWhile", attribute("parallel_iterations", i=2**40), "in parallel"),
    ],
)
def test_refused(originals, functional, target, change, says):
    graph_def = protos.GraphDef.FromString(originals[functional])
    nodes = messages.all_nodes(graph_def)
    change(next(node for node in nodes if target in (node.op, node.name.rpartition("/")[2])))
    with pytest.raises(tfc.ModelFormatError, match=f"corrupt.*{says}"):
        tfc.load(graph_def, outputs="y")


@pytest.mark.parametrize("functional", [False, True])
def test_the_originals_run(originals, functional):
    result = tfc.load(originals[functional], outputs="y")(np.ones((1, 2, 2, 1)))
    np.testing.assert_array_equal(result, np.ones((1, 1, 1, 2, 1)))
