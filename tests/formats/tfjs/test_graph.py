import base64
import json
import pickle
import shutil

import numpy as np
import pytest

import tfc
from tests.formats.tfjs.converting import edit, take_weights, write_model, write_weights
from tests.models.builders import X, Y, dense_graph, node_named
from tests.support import ROOT
from tfc.cli import main
from tfc.graphdef import messages, tensors


@pytest.mark.parametrize("name", ["human_facemesh", "human_movenet", "tfjs_prefetch"])
def test_a_real_model_survives_all_that_is_done_to_models(name, tmp_path, capsys):
    folder = ROOT.parent / "shared" / "shipped" / name
    if not folder.is_dir():
        pytest.skip(f"the real model is not at {folder}")
    case, io = json.loads((folder / "case.json").read_text()), np.load(folder / "io.npz")
    model = tfc.load(folder)
    assert (list(model.inputs), list(model.outputs)) == (case["feeds"], case["fetches"])
    assert main(["freeze", str(folder), str(tmp_path / "frozen.pb")]) == 0
    tfc.export_saved_model(model, tmp_path / "saved")
    feeds = [io[f"feed_{i}"] for i in range(len(model.inputs))]
    results = [
        other.run(dict(zip(other.inputs, feeds, strict=True))).values()
        for other in (model, pickle.loads(pickle.dumps(model)), tfc.load(tmp_path / "frozen.pb"))
    ]
    exported = tfc.load(tmp_path / "saved").run(dict(zip(case["feeds"], feeds, strict=True)))
    for found in (*results, [exported[key] for key in case["fetches"]]):
        for i, value in enumerate(found):
            np.testing.assert_allclose(value, io[f"fetch_{i}"], case["rtol"], case["atol"])
    capsys.readouterr()
    assert main(["inspect", "--tensors", str(folder)]) == main(["draw", str(folder)]) == 0
    assert "TensorFlow.js graph" in capsys.readouterr().out


TAILS = {
    "BiasAdd": lambda x, bias: x + bias,
    "Prelu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "Relu": lambda x: x.clip(0),
    "Relu6": lambda x: x.clip(0, 6),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "LeakyRelu": lambda x: np.where(x > 0, x, 0.3 * x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "FusedBatchNorm": lambda x, scale, shift, mean, var: (
        (x - mean) / (var + 0.1) ** 0.5 * scale + shift
    ),
    "NoOp": lambda x: x,
}


@pytest.mark.parametrize(
    ("op", "tail"),
    [
        ("_FusedConv2D", ["BiasAdd", "Prelu"]),
        ("_FusedConv2D", ["BiasAdd", "LeakyRelu"]),
        ("_FusedConv2D", ["FusedBatchNorm", "Relu6"]),
        ("_FusedMatMul", ["BiasAdd"]),
        ("_FusedMatMul", ["BiasAdd", "Sigmoid"]),
        ("FusedDepthwiseConv2dNative", ["NoOp", "Relu"]),
        ("FusedDepthwiseConv2dNative", ["BiasAdd", "Elu"]),
    ],
)
def test_fused_ops(g, tf, rng, tmp_path, op, tail):
    x = rng.normal(0, 3, (2, 3) if op == "_FusedMatMul" else (2, 5, 5, 3)).astype("f")
    attrs = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    if op == "_FusedMatMul":
        kernel, attrs = rng.normal(size=(3, 3)).astype("f"), {"transpose_b": True}
        expected = x @ kernel.T
    else:
        kernel = rng.normal(size=(2, 2, 3, 3 if op == "_FusedConv2D" else 1)).astype("f")
        convolve = tf.nn.conv2d if op == "_FusedConv2D" else tf.nn.depthwise_conv2d
        expected = convolve(x, kernel, **attrs).numpy()
    inputs = [g.placeholder(tfc.float32, x.shape, name="x"), g.constant(kernel)]
    for step in tail:
        more = rng.uniform(0.1, 3, (TAILS[step].__code__.co_argcount - 1, 3)).astype("f")
        inputs += map(g.constant, more)
        expected = TAILS[step](expected, *more)
    graph_def = g.to_graph_def()
    node = graph_def.node.add(name="y", op=op, input=[tensor.name for tensor in inputs])
    messages.set_attributes(
        node, {"fused_ops": tail, "epsilon": 0.1, "leakyrelu_alpha": 0.3, **attrs}
    )
    np.testing.assert_allclose(tfc.load(write_model(tmp_path, graph_def))(x), expected, atol=1e-5)
    messages.set_attributes(node, {"fused_ops": ["Unheard"]})
    with pytest.raises(tfc.ModelFormatError, match="Unheard"):
        tfc.load(write_model(tmp_path, graph_def))


@pytest.mark.parametrize("alpha", [[-0.5, 1.0], [0.5, 2.0]])
def test_prelu_and_a_broadcast_bias_inside_a_function(g, tmp_path, alpha):
    def body(x):
        return x.graph.bias_add(x * x.graph.constant(alpha), x.graph.constant([1.0, 1.0]))

    g.identity(tfc.Function(body, [tfc.float32])(g.placeholder(tfc.float32, (None, 2))), name="y")
    graph_def = g.to_graph_def()
    for node in graph_def.library.function[0].node_def:
        node.input[:] = [edge.replace(":z:", ":activations:") for edge in node.input]
        if node.op == "Mul":
            node.op = "Prelu"
            node.ClearField("attr")
        elif node.op == "BiasAdd":
            bias = next(
                n for n in graph_def.library.function[0].node_def if f"{n.name}:" in node.input[1]
            )
            bias.attr["value"].tensor.tensor_shape.dim.add(size=1)  # One for each row.
    x = np.array([[-2, -2], [3, 3]], "f")
    assert (
        tfc.load(write_model(tmp_path, graph_def))(x).tolist()
        == (TAILS["Prelu"](x, alpha) + 1).tolist()
    )


@pytest.mark.parametrize("lowered", [False, True])
def test_loops_and_wide_types(tf, tmp_path, lowered):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def collatz(x):
        for _ in tf.range(3):
            x = tf.where(x % 2 == 0, x // 2, 3 * x + 1)
        return tf.cast(x, tf.float64) * 0.5

    frozen = convert_variables_to_constants_v2(collatz.get_concrete_function(), lowered)
    found = tfc.load(write_model(tmp_path, frozen.graph.as_graph_def()))([2**40, 7])
    np.testing.assert_array_equal(found, collatz([2**40, 7]).numpy(), strict=True)


def test_the_old_spelling_of_json(g, tmp_path):
    x = g.placeholder(tfc.float32, (None, 2, 2, 1), name="x")
    g.squeeze(g.max_pool(x * 2.0, [1, 2, 2, 1], [1, 1, 1, 1], "VALID"), axis=[1, 2], name="y")

    def old(value, key=None):
        if isinstance(value, dict):
            empty = {"s": [], "i": [], "shape": [], "func": []} if key == "list" else {}
            return {
                **empty,
                **{k.replace("squeeze_dims", "axis"): old(v, k) for k, v in value.items()},
            }
        if isinstance(value, list):
            return [old(item, key) for item in value]
        if key == "s":
            return list(base64.b64decode(value))
        return 1 if value == "DT_FLOAT" else -5 if (key, value) == ("size", "-1") else value

    path = write_model(tmp_path, g.to_graph_def())
    edit(path, lambda document: document.update(modelTopology=old(document["modelTopology"])))
    assert tfc.load(path)(np.arange(4).reshape(1, 2, 2, 1)).tolist() == [[6]]


def test_the_first_format_has_its_manifest_beside_a_binary_graph(tmp_path):
    graph_def, path = dense_graph().to_graph_def(), tmp_path / "tensorflowjs_model.pb"
    manifest = write_weights(tmp_path, take_weights(graph_def.node))
    path.write_bytes(graph_def.SerializeToString())
    with pytest.raises(tfc.ModelFormatError, match="weights_manifest"):
        tfc.load(path)
    (tmp_path / "weights_manifest.json").write_text(json.dumps(manifest))
    assert tfc.load(path)(X).tolist() == Y.tolist()


def test_a_signature_gives_the_keys_in_its_order(tmp_path):
    outputs = {"z": {"name": "y:0"}, "gone": {"name": "gone:0"}, "a": {"name": "product:0"}}
    signature = {"inputs": {"features": {"name": "x:0"}}, "outputs": outputs}
    graph_def = dense_graph().to_graph_def()
    for where in ({"signature": signature}, {"userDefinedMetadata": {"signature": signature}}):
        model = tfc.load(write_model(tmp_path, graph_def, **where))
        assert list(model.run({"features": X})) == ["z", "a"]
    packed = shutil.make_archive(tmp_path.parent / f"{tmp_path.name}-packed", "zip", tmp_path)
    assert tfc.load(packed, outputs="a").run(X, outputs="z")["z"].tolist() == Y.tolist()


@pytest.mark.parametrize("captured", [False, True])
def test_tables_are_filled_once_while_loading(g, tmp_path, captured):
    first = tfc.Graph()
    table = first.hash_table_v2(tfc.string, tfc.int64, name="table")
    words, numbers = first.constant(["a", "b"], name="words"), np.array([4, 5], "int64")
    fill = first.lookup_table_import_v2(table, words, first.constant(numbers, name="numbers"))
    with first.control_dependencies(fill):
        first.identity(table, name="Identity")
    more, initializer = {}, first.to_graph_def()
    text = node_named(initializer, "words").attr["value"].tensor
    tensors.fill(text, np.array([b"a", b"b"], object), tfc.string)
    if captured:
        handle = g.placeholder(tfc.resource, (), name="unknown")
        inputs = {"x": {"name": "x:0"}, "unknown:0": {"name": "unknown:0", "resourceId": 9}}
        more["signature"] = {"inputs": inputs, "outputs": {"id": {"name": "Identity:0"}}}
        more["initializerSignature"] = {"outputs": {"t": {"name": "Identity:0", "resourceId": 9}}}
    else:
        handle = g.hash_table_v2(tfc.string, tfc.int64, name="table")
    x = g.placeholder(tfc.string, (None,), name="x")
    g.identity(g.lookup_table_find_v2(handle, x, np.int64(-1)), name="Identity")
    model = tfc.load(write_model(tmp_path, g.to_graph_def(), initializer, **more))
    assert len(model.outputs) == 1
    for each in (model, tfc.load(tfc.freeze(model))):
        assert each(["b", "z"]).tolist() == [5, -1]
    ran = model.session.placement(model.tensor("Identity"), {model.tensor("x"): ["a"]})
    assert not any("Import" in name for name in ran)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.pop("weightsManifest"), "no values for w"),
        (lambda d: d["modelTopology"].update(node=[7]), "malformed graph"),
        (lambda d: d["modelTopology"]["node"][0]["attr"]["dtype"].update(type="?"), "malformed"),
        (lambda d: d["modelTopology"]["node"][1]["attr"]["dtype"].update(type=7), "is string"),
        (lambda d: d.update(signature={"inputs": 3}), "malformed"),
    ],
)
def test_damage_is_named(tmp_path, change, words):
    edit(path := write_model(tmp_path, dense_graph().to_graph_def()), change)
    with pytest.raises(tfc.ModelFormatError, match=words):
        tfc.load(path)
    path.write_text(path.read_text()[:-9])
    with pytest.raises(tfc.ModelFormatError, match="truncated"):
        tfc.load(path)
