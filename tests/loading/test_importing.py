"""What a load gives up when libtensorflow refuses the whole graph."""

import numpy as np
import pytest

import tfc
from tests.models.builders import X, Y, add_node, dense_graph, node_named, typed


def damaged(stale_shape, bad_node):
    graph_def = dense_graph().to_graph_def()
    shape = node_named(graph_def, "product").attr["_output_shapes"].list.shape.add()
    for size in (-1, 5 if stale_shape else 2):
        shape.dim.add(size=size)
    if bad_node:  # The error speaks of shapes, but none of them is stale.
        add_node(graph_def, typed("unused", "MatMul", ["x", "y"]))
        add_node(graph_def, typed("worse", "MatMul", ["w", "w"]))
    return graph_def


@pytest.mark.parametrize("stale_shape", [False, True])
@pytest.mark.parametrize("bad_node", [False, True])
def test_only_the_cures_that_are_needed_are_applied(stale_shape, bad_node):
    model = tfc.load(damaged(stale_shape, bad_node), outputs="y")
    np.testing.assert_array_equal(model(X), Y)
    assert "y" in model.graph  # The cures are for the file's own graph.
    said = " ".join(model.repairs)
    assert ("_output_shapes" in said, "Left out 2" in said) == (stale_shape, bad_node)


def test_a_needed_node_that_is_refused_is_named():
    with pytest.raises(tfc.ModelFormatError, match=r"not a valid graph.*worse"):
        tfc.load(damaged(stale_shape=True, bad_node=True), outputs="worse")


def test_a_model_knows_its_tensors_before_the_import():
    with tfc.load(dense_graph().to_bytes()) as model:
        assert model.inputs == {"x": tfc.TensorSpec("x", tfc.float32, (None, 3))}
        assert model.outputs == {"y": tfc.TensorSpec("y", tfc.float32, (None, 2))}
        assert not model._own.is_imported


def test_a_warning_points_at_the_call_of_load(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(tfc.ModelWarning, match="not cached") as caught:
        tfc.load(dense_graph().to_graph_def(), cache=tmp_path / "file")
    assert [warning.filename for warning in caught] == [__file__]
