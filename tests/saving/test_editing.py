import numpy as np
import pytest

import tfc
from tests.saved import session_of
from tests.support import Case


@pytest.fixture
def editor(g):
    """y = relu(x * scale + shift), with a check on the way."""
    x, scale = g.placeholder(tfc.float32, (2,), "x"), g.placeholder(tfc.float32, (), "scale")
    scaled = g.check_numerics(g.mul(x, scale, name="scaled"), "", name="checked")
    with g.control_dependencies(g.assert_(g.all(x < 100, 0), [x], name="small")):
        shifted = g.add(scaled, g.constant([1.0, -9.0], name="shift"), name="shifted")
    g.relu(shifted, name="y")
    return tfc.GraphEditor(g)


def run(editor, **feeds):
    """The load must find the ends by itself."""
    with tfc.load(editor.to_bytes()) as model:
        assert set(model.inputs) == set(feeds)
        return {key: value.tolist() for key, value in model.run(feeds).items()}


def test_replace_by_a_value_a_tensor_or_an_input(editor):
    assert run(editor.replace("scale", 10), x=[1, 2]) == {"y": [11, 11]}
    assert run(editor.replace("shift:0", (tfc.float32, (2,))), x=[1, 2], shift=[0, 1]) == {
        "y": [10, 21]
    }
    assert run(editor.replace("checked", "x"), x=[1, 2], shift=[0, 1]) == {"y": [1, 3]}
    assert "scale" not in editor.nodes
    assert run(editor.replace("shifted", tfc.float32).remove("small"), shifted=[-1, 2]) == {
        "y": [0, 2]
    }


def test_replace_by_what_a_function_builds(editor):
    editor.replace("x", lambda x: x + 1).replace("scale", 2.0)
    editor.replace("y", lambda y: y * y.graph.variable(-1.0, name="sign"))
    assert run(editor, x=[1, 5]) == {"y": [-5, -3]}
    editor.replace("y", lambda y: y.graph.cond(y[0] < 0, lambda: -y, lambda: y))
    assert run(editor, x=[1, 5]) == {"y": [5, 3]}
    assert [v.name for v in tfc.load(editor.to_bytes()).variables] == ["y/new/sign"]


def test_replace_one_of_several_outputs_or_by_a_later_tensor(g):
    first, second = g.split(0, g.placeholder(tfc.float32, (2,), "x"), 2, name="halves")
    g.neg(second, name="negated")
    g.sub(first, second, name="y")
    editor = tfc.GraphEditor(g).replace(second, "negated")
    assert run(editor, x=[5, 2]) == {"y": [7]}
    assert run(editor.replace(first, [1.0]), x=[5, 2]) == {"y": [3]}


def test_rename(g):
    x = g.placeholder(tfc.float32, (), "x")
    with g.colocate_with(x), g.control_dependencies(x):
        g.neg(x, name="y")
    editor = tfc.GraphEditor(g.to_bytes()).rename("x:0", "in/put").rename("y", "x")
    assert run(editor, **{"in/put": 2}) == {"x": -2}
    assert editor.to_graph_def().node[1].attr["_class"].list.s == [b"loc:@in/put"]
    assert g["x"].type == "Placeholder"


def test_remove(editor):
    assert run(editor.remove("checked", "small"), x=[200, np.inf], scale=1) == {"y": [201, np.inf]}
    assert run(editor.remove("y"), x=[1, 2], scale=1) == {"shifted": [2, -7]}
    assert run(editor.remove("shift", dependents=True), x=[1, 2], scale=3) == {"scaled": [3, 6]}


def test_keep(editor):
    editor.unfreeze().keep("scaled")
    assert list(editor.nodes.values()).count("Placeholder") == 2 and len(editor.nodes) == 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda e: e.rename("scaeld", "z"), tfc.NotFoundError, "Did you mean 'scale"),
        (lambda e: e.rename("x", "y"), tfc.AlreadyExistsError, "'y' already"),
        (lambda e: e.rename("x", "a b"), tfc.InvalidArgumentError, "a b"),
        (lambda e: e.replace("x:1", 0), tfc.NotFoundError, "has 1 outputs"),
        (lambda e: e.replace("x", tfc.int32), tfc.InvalidArgumentError, "is float32"),
        (lambda e: e.replace("x", lambda x: x > 0), tfc.InvalidArgumentError, "that is bool"),
        (lambda e: e.remove(["y", "scaled"]), tfc.FailedPreconditionError, "'checked' still"),
        (lambda e: e.unfreeze(["shift", "x"]), tfc.InvalidArgumentError, "'x' is a Placeholder"),
        (lambda e: e.unfreeze([]), tfc.InvalidArgumentError, "no constant"),
        (lambda e: e.remove([3]), TypeError, "name of a node"),
    ],
)
def test_mistakes_change_nothing(editor, change, error, message):
    before = editor.to_bytes()
    with pytest.raises(error, match=message):
        change(editor)
    assert editor.to_bytes() == before


def test_an_op_that_the_library_lacks_can_be_edited_away(editor):
    graph_def = editor.to_graph_def()
    next(node for node in graph_def.node if node.name == "checked").op = "NotInThisLibrary"
    mended = tfc.GraphEditor(graph_def).replace("checked", "scaled")
    assert run(mended, x=[1, 2], scale=10) == {"y": [11, 11]}


def test_a_model_with_variables_is_frozen_first_and_can_be_unfrozen(g, tmp_path):
    x = g.placeholder(tfc.float32, (1, 1, 1, 2), "x")
    a, b, mean, spread = (g.variable([1.0, 4.0], name=name) for name in ("a", "b", "m", "s"))
    normal = g.fused_batch_norm_v3(x, a, b, mean, spread, epsilon=1e-9, is_training=False)[0]
    y = g.mul(normal * g.variable(2.0, name="gain"), 0.5, name="y")
    tfc.export_saved_model(session_of(g), tmp_path, outputs=y)
    for source in (tmp_path, tfc.load(tmp_path)):
        with tfc.load(tfc.GraphEditor(source).unfreeze().to_bytes()) as model:
            assert {v.name for v in model.trainable_variables} == {"a", "b", "gain"}
            assert len(model.variables) == 5
            np.testing.assert_allclose(model([[[[2, 6]]]]), [[[[2, 8]]]], 1e-4)


def test_constants_in_the_loops_and_branches_of_tensorflow_1(tf):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x, w = v1.placeholder(tf.float32, [1], "x"), tf.constant([2.0], name="w")
            y = tf.while_loop(
                lambda t: t[0] < 9, lambda t: [t * w + tf.constant([1.0], name="k")], [x]
            )[0]
            tf.identity(tf.cond(y[0] > 0, lambda: y * tf.constant([3.0], name="c"), lambda: y), "y")
    finally:
        v1.enable_control_flow_v2()
    editor = tfc.GraphEditor(graph.as_graph_def())
    with pytest.raises(tfc.InvalidArgumentError, match="inside a loop"):
        editor.unfreeze("while/k")
    assert run(editor.unfreeze(), x=[1]) == {"y": [45]}
    assert {v.name for v in tfc.load(editor.to_bytes()).variables} == {"w", "cond/c"}
    assert run(editor.replace("while/k", [0.0]), x=[1]) == {"y": [48]}
    assert run(editor.replace("while/mul", [10.0]), x=[1]) == {"y": [30]}


@pytest.mark.parametrize("name", ["konduit_lenet", "espcn_x3", "tract_hey_snips"])
def test_a_real_frozen_model_is_unfrozen_and_trained(name):
    case = Case(name)
    data, feeds = tfc.GraphEditor(case.path).unfreeze().to_bytes(), case.feed_values()
    with tfc.load(data, inputs=case.feeds, outputs=case.fetches) as model:
        case.check(model.run(feeds).values())
        g, fed = model.graph, {model.tensor(key): value for key, value in feeds.items()}
        loss = g.l2_loss(model.tensor(case.fetches[-1]))
        step = tfc.train.SGD(1e-3, global_clip_norm=1).minimize(loss, model.trainable_variables)
        model.session.run(g.initializer())
        assert model.session.run([loss, step], fed)[0] > model.session.run(loss, fed)
