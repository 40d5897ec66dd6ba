import numpy as np
import pytest

import tfc
from tests.support import Case, corpus_names
from tfc.capi import protos
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.editor import Editor, Inliner, Rule, rewrite_everywhere


def run(graph_def, x):
    with tfc.load(graph_def.SerializeToString(), "x", "y", repair=False) as model:
        return model(x).tolist()


@pytest.fixture
def nested(g):
    """y = relu(second half of x) + relu(second half of x), once of them inside a loop."""

    def half(x):
        return g.relu(g.split(0, x, 2)[1])

    x = g.placeholder(tfc.float32, (4,), name="x")
    _, looped = g.while_loop(lambda i, _: i < 1, lambda i, _: (i + 1, half(x)), (0, x[:2]))
    g.add(half(x), looped, name="y")
    return g.to_graph_def()


def test_one_rule_serves_the_graph_and_its_functions(nested):
    def to_abs(body, node):
        # Relu's output is called "activations" in a function, and Abs's "y".
        body.become(node, "Abs", messages.data_inputs(node), T=tfc.float32)
        return "Changed {nodes:relu}."

    assert run(nested, [0, 0, -1, 2]) == [0, 4]
    (said,) = rewrite_everywhere(nested, [Rule({"Relu"}, to_abs)])
    assert said.startswith("Changed 2 relus (")
    assert run(nested, [0, 0, -1, 2]) == [2, 4]


def test_readers_follow_every_change(nested):
    body = Editor(nested).main
    relu = next(node for node in body.nodes.values() if node.op == "Relu")
    assert [node.name for node in body.readers(relu.name)] == ["y"]
    negated = body.add_beside(relu, "Neg", [], T=tfc.float32)
    body.rewire({relu.name: negated})
    body.set_inputs(body.nodes[negated], [relu.name])
    body.rename(negated, "minus")
    assert [node.name for node in body.readers(relu.name)] == ["minus"]
    assert [node.name for node in body.readers("minus")] == ["y"]


def test_saving_adds_and_removes_nodes(nested):
    editor = Editor(nested)
    body = editor.main
    body.become(
        body.nodes["y"], "Mul", ["x", body.add_constant("k", 3, tfc.float32)], T=tfc.float32
    )
    body.results = ["y"]
    body.prune()
    editor.drop_functions(list(editor.functions.defs))
    editor.save()
    assert [node.name for node in nested.node] == ["x", "y", "k"] and not nested.library.function
    assert run(nested, [1, 2, 3, 4]) == [3, 6, 9, 12]


@pytest.mark.parametrize("name", corpus_names(kind=["saved_model"]))
def test_real_functions_survive_the_round_trip(name):
    path = Case(name).path / "saved_model.pb"
    if not path.exists():
        pytest.skip("a text file")
    graph_def = protos.SavedModel.FromString(path.read_bytes()).meta_graphs[0].graph_def
    before = protos.parse(protos.GraphDef, graph_def)
    editor = Editor(graph_def)
    for function, body in editor.function_bodies(kinds.Kind(".*")):
        editor.functions.replace(function, body)
    assert graph_def.library == before.library


def test_calls_that_multiply_stay_calls(monkeypatch):
    monkeypatch.setattr("tfc.graphdef.editor.inlining._MAX_NODES", 300)
    graph_def = protos.GraphDef(node=[{"name": "y", "op": "f40"}])
    for depth in range(41):
        function = graph_def.library.function.add(signature={"name": f"f{depth}"})
        for name in "ab":
            function.node_def.add(name=name, op=f"f{depth - 1}" if depth else "NoOp")
            function.control_ret[name] = name
    editor = Editor(graph_def)
    Inliner(editor.functions).inline(editor.main)
    assert 1 < len(editor.main.nodes) < 400


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "int8",
        "uint16",
        "int32",
        "uint64",
        "bool",
    ],
)
@pytest.mark.parametrize("listed", [[], [3], [3, 0], [3, 0, 1, 2]])
def test_constants_read_as_tensorflow_reads_them(tf, dtype, listed):
    kind = tfc.as_dtype(dtype).numpy
    values = (np.array(listed) * (1 if dtype[0] == "u" else -1)).astype(kind)
    theirs = tf.make_tensor_proto(np.zeros(1, kind), shape=[2, 2])
    ((field, _),) = (pair for pair in theirs.ListFields() if pair[0].name.endswith("_val"))
    theirs.ClearField(field.name)
    for value in values:
        getattr(theirs, field.name).extend(getattr(tf.make_tensor_proto(value), field.name))
    ours = tensors.to_array(protos.parse(protos.TensorProto, theirs))
    np.testing.assert_array_equal(ours, tf.make_ndarray(theirs), strict=True)


def test_strings_as_libtensorflow_packs_them(g):
    value = np.array([[b"", b"a\0"], [b"\xff" * 300, b"\x80" * 20000]], object)
    tensor = g.constant(value).operation.node_def.attr["value"].tensor
    assert tensor.tensor_content and tensors.to_array(tensor).tolist() == value.tolist()
    tensor.tensor_content = tensor.tensor_content[:-1]
    with pytest.raises(tfc.InvalidArgumentError, match="holds"):
        tensors.to_array(tensor)
