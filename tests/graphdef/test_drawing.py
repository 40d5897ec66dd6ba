import json
import shutil
import subprocess

import numpy as np
import pytest

import tfc
from tests.support import Case
from tfc.capi import protos
from tfc.graphdef.drawing import dot, nodes
from tfc.graphdef.drawing.nodes import Vertex


def laid_out(text):
    """Return the boxes and edges as Graphviz understood them, each with the `lines` it shows."""
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    done = subprocess.run(["dot", "-Tjson"], input=text.encode(), capture_output=True, check=True)
    assert not done.stderr
    picture = json.loads(done.stdout)
    for item in (*picture.get("objects", ()), *picture.get("edges", ())):
        item["lines"] = [step["text"].strip() for step in item.get("_ldraw_", ()) if "text" in step]
    boxes = [item for item in picture.get("objects", ()) if item["name"].startswith("n")]
    return boxes, picture.get("edges", [])


def layers(g, count):
    x = g.placeholder(tfc.float32, (None, 4), name="x")
    for index in range(count):
        with g.name_scope(f"net/layer{index}"), g.device(f"/cpu:{index % 2}"):
            x = g.relu(x @ g.constant(np.ones((4, 4), "f")))
    return x


def test_a_small_graph_shows_every_op_with_shapes_and_devices(g):
    with g.control_dependencies(layers(g, 2)):
        g.no_op()
    boxes, edges = laid_out(g.to_dot())
    assert len(boxes) == len(g)
    assert {"?\xd74", "4\xd74"} == {line for edge in edges for line in edge["lines"]}
    assert [edge.get("style") for edge in edges].count("dashed") == 1
    colours = {(g[box["tooltip"]].device, box["fillcolor"]) for box in boxes}
    assert len(colours) == len({colour for _, colour in colours}) == 3


def test_scopes_fold(g):
    layers(g, 30)
    assert [box["lines"][0] for box in laid_out(g.to_dot(depth=1))[0]] == ["x", "net"]
    boxes, edges = laid_out(g.to_dot(max_nodes=31))
    assert (len(boxes), len(edges)) == (31, 30)
    assert boxes[1]["lines"] == ["layer0", "2 ops: MatMul, Relu", "16 weights"]


@pytest.mark.parametrize("scope", ["", "one/two"])
@pytest.mark.parametrize("limit", [1, 2, 5, 60])
def test_a_long_chain_without_scopes_keeps_to_the_limit(g, scope, limit):
    x = g.placeholder(tfc.float32, (2,))
    with g.name_scope(scope):
        for _ in range(1500):
            x = -x
    boxes, edges = laid_out(g.to_dot(max_nodes=limit))
    assert len(boxes) == len(edges) + 1 == limit


def test_names_stay_text():
    names = ['a"]; b -> c [x="', "<b>&lt;", "\\N\\", "{x|y}", "node"]
    boxes, edges = laid_out(dot.draw({n: Vertex(n, n, n) for n in names}, None, 60))
    assert [box["lines"] for box in boxes] == [[name] for name in names] and not edges


def test_real_graphs_with_loops_and_functions(g):
    g.import_graph_def(Case("mtcnn").path.read_bytes())
    assert 30 < len(laid_out(g.to_dot())[0]) <= 60
    with tfc.Session.from_saved_model(Case("tfnet_keras_lstm").path) as session:
        assert "Sigmoid" in session.graph.to_dot(max_nodes=500)


def test_limits(g):
    assert laid_out(g.to_dot()) == ([], [])
    with pytest.raises(tfc.InvalidArgumentError, match="depth"):
        g.to_dot(depth=0)


def test_a_call_is_drawn_as_its_body_with_the_recorded_shapes(tf):
    inner = tf.function(lambda x: tf.nn.relu(x, name="relu"))
    outer = tf.function(lambda x: tf.negative(inner(x), name="minus"))
    whole = tf.function(lambda x: outer(x)).get_concrete_function(tf.TensorSpec((None, 3)))
    graph_def = protos.parse(protos.GraphDef, whole.graph.as_graph_def(add_shapes=True))
    drawn = nodes.read(graph_def, lambda tensor: (7,))
    chain = [node for node in nodes.needed(drawn, drawn).values() if node.type != "Identity"]
    assert [node.type for node in chain] == ["Placeholder", "Relu", "Neg", "PartitionedCall"]
    assert chain[2].name == "PartitionedCall/minus"
    assert [edge.shape for node in chain for edge in node.inputs] == [(7,), *[(None, 3)] * 2]
    assert all(edge.source in drawn for node in drawn.values() for edge in node.inputs)
