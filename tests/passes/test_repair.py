"""Old graphs are repaired, say so, and keep their meaning."""

import numpy as np
import pytest

import tfc
from tests.models.builders import X, Y, add_node, dense_graph, node_named, typed


def repaired(graph_def, says, *values, **arguments):
    """Check that libtensorflow needs the repair, and return its repaired result."""
    with pytest.raises(tfc.Error):
        tfc.load(graph_def, repair=False, optimize=False, **arguments)(*values)
    with tfc.load(graph_def, **arguments) as model:
        result = model(*values)
        assert model.graph is not None  # What only its import needs is repaired now.
        assert any(says in sentence for sentence in model.repairs), model.repairs
        return result


def test_a_healthy_graph_is_left_alone():
    assert tfc.load(dense_graph().to_bytes()).repairs == []


@pytest.mark.parametrize("device", ["/device:GPU:7", "/job:ps/task:3", "/cpu:5", "nonsense"])
def test_absent_devices(device):
    graph_def = dense_graph().to_graph_def()
    node_named(graph_def, "y").device = device
    np.testing.assert_array_equal(repaired(graph_def, device, X), Y)


def test_dangling_colocation():
    graph_def = dense_graph().to_graph_def()
    node_named(graph_def, "y").attr["_class"].list.s.extend([b"loc:@gone", b"loc:@w"])
    model = tfc.load(graph_def)
    assert "colocation" in model.repairs[0]
    assert model.graph["y"].get_attr("_class") == ["loc:@w"]
    np.testing.assert_array_equal(model(X), Y)


@pytest.mark.parametrize(("node", "sizes"), [("x", (1, 3)), ("product", (5, 7, 9))])
def test_stale_shapes(node, sizes):
    graph_def = dense_graph().to_graph_def()
    shape = node_named(graph_def, node).attr["_output_shapes"].list.shape.add()
    for size in sizes:
        shape.dim.add(size=size)
    result = repaired(graph_def, "_output_shapes", np.repeat(X, 2, 0))
    np.testing.assert_array_equal(result, np.repeat(Y, 2, 0))


def frozen_mean(g):
    g.placeholder(tfc.float32, (), name="x")
    g.constant(10.0, name="mean")
    return g.to_graph_def()


def test_batch_norm_updates_left_by_freezing(g):
    g.placeholder_with_default(False, (), name="training")
    graph_def = frozen_mean(g)
    for text in (
        typed("data", "Switch", ["x", "training"]),
        typed("ref", "RefSwitch", ["mean", "training"]),
        typed("update", "AssignSub", ["ref:1", "data:1"]),
        typed("reset", "Assign", ["ref:1", "data:1"]),
        typed("train", "Identity", ["data:1", "^update", "^reset"]),
        typed("infer", "Sub", ["data", "ref"]),
        typed("y", "Merge", ["train", "infer"], 'attr { key: "N" value { i: 2 } }'),
    ):
        add_node(graph_def, text)
    assert repaired(graph_def, "RefSwitch", 3.0) == -7
    assert tfc.load(graph_def)(x=3.0, training=True) == 3


def test_resource_ops_left_by_freezing(g):
    g.constant([5.0, 6.0], name="table")
    g.constant(1, name="index")
    graph_def = frozen_mean(g)
    indices = 'attr { key: "Tindices" value { type: DT_INT32 } }'
    for text in (
        typed("read", "ReadVariableOp", ["mean"], key="dtype"),
        typed("row", "ResourceGather", ["table", "index"], indices, key="dtype"),
        typed("update", "AssignSubVariableOp", ["mean", "x"], key="dtype"),
        typed("sum", "Add", ["read", "row"]),
        typed("y", "Mul", ["sum", "x", "^update"]),
    ):
        add_node(graph_def, text)
    assert repaired(graph_def, "AssignSubVariableOp", 2.0) == 32


@pytest.mark.parametrize(
    "nodes",
    [
        [typed("set", "Assign", ["mean", "x"]), typed("y", "Identity", ["mean", "^set"])],
        [typed("count", "AssignAdd", ["mean", "x"]), typed("y", "Identity", ["count"])],
        [
            typed("set", "AssignVariableOp", ["mean", "x"], key="dtype"),
            typed("y", "ReadVariableOp", ["mean", "^set"], key="dtype"),
        ],
    ],
)
def test_refuses_a_repair_that_changes_an_output(g, nodes):
    graph_def = frozen_mean(g)
    for text in nodes:
        add_node(graph_def, text)
    with pytest.raises(tfc.ModelFormatError, match="would change that output"):
        tfc.load(graph_def, outputs="y")


def channels_first_ops(g, x, functional, torch, value):
    kernel = np.random.default_rng(1).normal(size=(3, 3, 2, 2)).astype("f")
    weight = torch.from_numpy(kernel).permute(3, 2, 0, 1)
    ones, first = np.ones(2, "f"), {"data_format": "NCHW"}
    pads = [0, 0, 0, 0, 2, 2, 1, 1]
    return {
        "conv": (
            lambda: g.conv2d(x, kernel, [1, 1, 2, 1], "EXPLICIT", explicit_paddings=pads, **first),
            lambda: functional.conv2d(value, weight, stride=(2, 1), padding=(2, 1)),
        ),
        "dilated": (
            lambda: g.conv2d(x, kernel, [1] * 4, "VALID", dilations=[1, 1, 1, 2], **first),
            lambda: functional.conv2d(value, weight, dilation=(1, 2)),
        ),
        "transposed": (
            lambda: g.conv2d_backprop_input([1, 2, 8, 10], kernel, x, [1] * 4, "VALID", **first),
            lambda: functional.conv_transpose2d(value, weight),
        ),
        "max": (
            lambda: g.max_pool_v2(x, [1, 1, 2, 4], [1, 1, 2, 4], "VALID", **first),
            lambda: functional.max_pool2d(value, (2, 4)),
        ),
        "average": (
            lambda: g.avg_pool(x, [1, 1, 3, 2], [1, 1, 3, 2], "VALID", **first),
            lambda: functional.avg_pool2d(value, (3, 2)),
        ),
        "norm": (
            lambda: (
                g.fused_batch_norm(x, [2.0, 3.0], ones, ones, ones, is_training=False, **first).y
            ),
            lambda: (value - 1) / 1.0001**0.5 * torch.tensor([2.0, 3.0])[:, None, None] + 1,
        ),
    }


@pytest.mark.parametrize("name", ["conv", "dilated", "transposed", "max", "average", "norm"])
@pytest.mark.parametrize("in_branch", [False, True])
def test_channels_first_on_a_cpu(g, rng, name, in_branch):
    torch = pytest.importorskip("torch")
    value = torch.from_numpy(rng.normal(size=(1, 2, 6, 8)).astype("f"))
    x = g.placeholder(tfc.float32, value.shape, name="x")
    build, expected = channels_first_ops(g, x, torch.nn.functional, torch, value)[name]
    g.identity(g.cond(x[0, 0, 0, 0] < 99, build, build) if in_branch else build(), name="y")
    np.testing.assert_allclose(tfc.load(g.to_bytes(), outputs="y")(value), expected(), atol=1e-4)


def test_removed_ops(g):
    g.placeholder(tfc.float32, (2, 2), name="x")
    g.constant(np.ones((1, 1, 1, 2), "f"), name="image")
    for name, value in {
        "m": [0.0, 3.0],
        "v": [3.0, 15.0],
        "b": [1.0, 1.0],
        "s": [2.0, 4.0],
    }.items():
        g.constant(value, name=name)
    graph_def = g.to_graph_def()
    settings = """attr { key: "variance_epsilon" value { f: 1 } }
        attr { key: "scale_after_normalization" value { b: true } }"""
    add_node(graph_def, typed("inverse", "BatchMatrixInverse", ["x"]))
    add_node(graph_def, typed("top", "TopK", ["x"], 'attr { key: "k" value { i: 1 } }'))
    add_node(
        graph_def, typed("norm", "BatchNormWithGlobalNormalization", ["image", *"mvbs"], settings)
    )
    x = np.array([[1, 2], [4, 3]], "f")
    inverse, top, norm = repaired(graph_def, "removed op", x, outputs=["inverse", "top:1", "norm"])
    np.testing.assert_allclose(inverse, np.linalg.inv(x), rtol=1e-5)
    assert top.tolist() == [[1], [0]]
    np.testing.assert_allclose(norm.ravel(), [2, -1], rtol=1e-5)


def test_weights_quantized_over_an_empty_range(g):
    weights = g.dequantize(g.constant([0, 7, 255], tfc.quint8), 0.25, 0.25, mode="MIN_FIRST")
    g.mul(g.placeholder(tfc.float32, (), name="x"), weights, name="y")
    model = tfc.load(g.to_bytes())
    assert model(2.0).tolist() == [0.5, 0.5, 0.5]
    assert "empty range" in model.repairs[0]


def test_a_moving_average_of_resource_variables_frozen_by_tensorflow(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, training = v1.placeholder(tf.float32, (), "x"), v1.placeholder(tf.bool, (), "training")
        mean = v1.Variable(10.0, use_resource=True)
        infer, train = tf.raw_ops.Switch(data=mean.handle, pred=training)
        x_infer, x_train = tf.raw_ops.Switch(data=x, pred=training)
        update = tf.raw_ops.AssignSubVariableOp(resource=train, value=x_train)
        with tf.control_dependencies([update]):
            trained = tf.identity(x_train)
        centred = x_infer - tf.raw_ops.ReadVariableOp(resource=infer, dtype=tf.float32)
        tf.raw_ops.Merge(inputs=[trained, centred], name="y")
        session.run(mean.initializer)
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    assert repaired(frozen, "AssignSubVariableOp", 3.0, False) == -7
    assert tfc.load(frozen)(3.0, True) == 3


@pytest.mark.parametrize(("low", "high"), [(0.0, 1e-38), (-1e-37, 1e-37), (0.0, 1e-35), (2.0, 2.0)])
def test_weights_over_a_range_too_small_for_float32_are_numbers(g, low, high):
    stored = g.constant(np.array([0, 255], "u1"), tfc.quint8)
    g.dequantize(stored, low, high, mode="MIN_FIRST", name="y")
    with tfc.load(g.to_bytes(), outputs="y") as model:
        expected = [low, low if model.repairs else high]
        np.testing.assert_allclose(model(), expected, rtol=1e-6, atol=1e-42)
        assert bool(model.repairs) == (high != 1e-35)


def test_an_optimisers_symbolic_shapes_are_not_corruption():
    graph_def = dense_graph().to_graph_def()
    node_named(graph_def, "y").attr["_input_shapes"].list.shape.add(dim=[{"size": -7}, {"size": 2}])
    assert tfc.load(graph_def)(X).tolist() == Y.tolist()
