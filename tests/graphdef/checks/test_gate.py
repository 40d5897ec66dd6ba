"""What would end the process is an error, by every way in, and what is valid still runs."""

import os
import tempfile
from unittest import mock

import numpy as np
import pytest

import tfc
from tests.children import Child
from tests.support import python_tensorflow
from tfc.capi import protos
from tfc.graphdef.checks import guards, table

child = Child()


def ones(*shape):
    return np.ones(shape, "float32")


def suppression(g, boxes, scores):
    return g.combined_non_max_suppression(boxes, scores, 2, 2, 0.5, 0.0)[1]


def pool_gradient(g, shape, gradient):
    return g.avg_pool_grad(g.cast(shape, tfc.int32), gradient, [1, 2, 2, 1], [1, 2, 2, 1], "VALID")


def deconvolution(g, filters, x):
    return g.conv2d_backprop_input([1, 2, 2, 1], filters, x, [1, 1, 1, 1], "SAME")


SIZES = np.array([1, 4, 4, 1], "float32")
# The op, sound inputs, the sum of its result on those, and inputs that it would not survive.
CASES = {
    "suppression": (
        suppression,
        [ones(1, 3, 1, 4), ones(1, 3, 2)],
        2,
        [ones(1, 3, 1, 4), ones(1, 3)],
    ),
    "pooling": (pool_gradient, [SIZES, ones(1, 2, 2, 1)], 4, [SIZES, ones(5000, 2, 2, 1)]),
    "deconvolution": (
        deconvolution,
        [ones(1, 1, 1, 1), ones(1, 2, 2, 1)],
        4,
        [ones(), ones(1, 2, 2, 1)],
    ),
}


def directly(g, op, xs):
    return op(g, *map(g.abs, xs))


def in_a_function(g, op, xs):
    return tfc.Function(lambda *ys: op(g, *ys), xs)(*xs)


def in_a_loop(g, op, xs):
    def step(i, _):
        return i + 1, g.sum(g.reshape(op(g, *xs), [-1]), 0)

    return g.while_loop(lambda i, _: i < 2, step, (0, 0.0))[1]


PLACES = {place.__name__: place for place in (directly, in_a_function, in_a_loop)}


def built(case, place):
    g = tfc.Graph()
    xs = [g.placeholder(tfc.float32, name=name) for name in "ab"]
    g.identity(PLACES[place](g, CASES[case][0], xs), name="y")
    return g


def is_guard(name):
    return guards.NAME in name


def unguarded(case, place):
    """Return the graph as another program would have written it."""
    with mock.patch.object(table, "checks_of", lambda op: ()):
        graph_def = built(case, place).to_graph_def()
    assert guards.NAME.encode() not in graph_def.SerializeToString()
    return graph_def


def imported(graph_def, folder):
    graph = tfc.Graph()
    graph.import_graph_def(graph_def)
    return tfc.Session(graph).prepare(["a:0", "b:0"], "y:0")


def loaded(graph_def, folder):
    return tfc.load(graph_def, inputs=["a", "b"], outputs="y")


def write_saved_model(graph_def, folder):
    meta_graph = {"meta_info_def": {"tags": ["serve"]}, "graph_def": graph_def}
    saved = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    with open(os.path.join(folder, "saved_model.pb"), "wb") as file:
        file.write(saved.SerializeToString())


def from_saved_model(graph_def, folder):
    write_saved_model(graph_def, folder)
    return tfc.Session.from_saved_model(folder).prepare(["a:0", "b:0"], "y:0")


WAYS = {way.__name__: way for way in (imported, loaded, from_saved_model)}


def check_run(case, run):
    _, good, total, bad = CASES[case]
    assert run(*good).sum() == total
    with pytest.raises(tfc.InvalidArgumentError, match="needs"):
        run(*bad)
    assert run(*good).sum() == total


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", CASES)
@child
def test_feeds_to_open_shapes(case, place):
    graph = built(case, place)
    check_run(case, tfc.Session(graph).prepare(["a:0", "b:0"], "y:0"))
    for way in WAYS.values():
        with tempfile.TemporaryDirectory() as folder:
            check_run(case, way(unguarded(case, place), folder))


@pytest.mark.parametrize("case", CASES)
@child
def test_constants_are_refused_at_once_or_need_no_guard(case):
    op, good, total, bad = CASES[case]
    g = tfc.Graph()
    with pytest.raises(tfc.InvalidArgumentError):
        directly(g, op, map(g.constant, bad))
    assert tfc.Session(g).run(directly(g, op, map(g.constant, good))).sum() == total
    assert not any(is_guard(op.name) for op in g)


@child
def test_shapes_that_only_inference_tells_need_no_guard():
    g = tfc.Graph()
    boxes = g.placeholder(tfc.float32, (None, 3, 4))
    suppression(g, g.expand_dims(boxes, 2), g.sigmoid(g.mat_mul(boxes[0], ones(4, 2)))[None])
    again = tfc.Graph()
    again.import_graph_def(g.to_bytes())
    assert len(again) == len(g)
    assert not any(is_guard(op.name) for op in g)


@pytest.mark.parametrize("place", PLACES)
@child
def test_guards_are_added_once(place):
    g = built("pooling", place)
    again = tfc.Graph()
    again.import_graph_def(g.to_bytes())
    assert again.to_bytes().count(guards.NAME.encode()) == g.to_bytes().count(guards.NAME.encode())
    for prefix in "one", "two":  # The functions of both copies must stay equal.
        (g if prefix == "one" else again).import_graph_def(
            g.to_bytes(), tfc.ImportGraphDefOptions(prefix)
        )


@child
def test_a_function_from_bytes_is_guarded():
    library = unguarded("suppression", "in_a_function").library
    (definition,) = (f for f in library.function if len(f.signature.output_arg) == 1)
    g = tfc.Graph()
    xs = [g.placeholder(tfc.float32) for _ in range(2)]
    y = tfc.Function.from_function_def(definition, library)(*xs)
    check_run("suppression", tfc.Session(g).prepare(xs, y))


@child
def test_a_guard_in_a_switch_merge_loop():
    tf = python_tensorflow()
    with tf.Graph().as_default() as graph:
        tf.compat.v1.disable_control_flow_v2()
        a, b = (tf.compat.v1.placeholder(tf.float32, name=name) for name in "ab")

        def step(i, total):
            found = tf.image.combined_non_max_suppression(a, b + total * 0, 2, 2, 0.5, 0.0)
            return i + 1, tf.reduce_sum(found[1])

        tf.identity(tf.while_loop(lambda i, _: i < 2, step, (0, 0.0))[1], name="y")
    for way in imported, loaded:
        check_run("suppression", way(graph.as_graph_def(), None))


@child
def test_a_guard_follows_the_assignment_that_shapes_a_variable():
    g = tfc.Graph()
    value = g.placeholder(tfc.float32)
    handle = g.var_handle_op(tfc.float32, None, shared_name="v")
    with g.control_dependencies(g.assign_variable_op(handle, value)):
        update = g.resource_scatter_add(handle, [0], [1.0])
    session = tfc.Session(g)
    session.run(update, {value: ones(2)})
    with pytest.raises(tfc.InvalidArgumentError, match="needs dim"):
        session.run(update, {value: ones(0)})


@child
def test_the_graph_optimiser_cannot_fold_a_guard_away():
    g = tfc.Graph()
    decay, (v, m) = g.placeholder(tfc.float32), (g.variable([1.0]) for _ in range(2))
    step = g.resource_apply_add_sign(v, m, 1.0, 1.0, decay, 0.5, [1.0])
    session = tfc.Session(g, whole_graph=True)
    session.run(g.initializer())
    session.run(step, {decay: 1.0})
    assert session.run(v) == [-1.0]
    with pytest.raises(tfc.InvalidArgumentError, match=r"size\(sign_decay\) == 1"):
        session.run(step, {decay: ones(2)})


@child
def test_a_sparse_matrix_without_rows():
    g = tfc.Graph()
    dense = g.placeholder(tfc.float32, (None, 2))
    product = g.sparse_matrix_mat_mul(
        g.dense_to_csr_sparse_matrix(dense, g.where(dense)), ones(2, 1)
    )
    run = tfc.Session(g).prepare([dense], product)
    assert run(ones(1, 2)) == [[2]]
    with pytest.raises(tfc.InvalidArgumentError, match="needs rows"):
        run(ones(0, 2))


def scalar_split(through):
    g = tfc.Graph()
    x, sizes = g.placeholder(tfc.float32, (4,), name="a"), g.constant([2, 2], name="sizes")
    g.placeholder(tfc.float32, name="b")
    g.identity(g.split_v(x, g.abs(sizes) if through else sizes, 0, num_split=2)[0], name="y")
    graph_def = g.to_graph_def()
    tensor = next(node for node in graph_def.node if node.name == "sizes").attr["value"].tensor
    tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape={}, int_val=[2]))
    return graph_def


@pytest.mark.parametrize("through", [False, True])
@child
def test_what_would_crash_shape_inference(through):
    g = tfc.Graph()
    with pytest.raises(tfc.InvalidArgumentError, match="not a vector"):
        g.split_v(g.placeholder(tfc.float32, (4,)), g.abs(2) if through else 2, 0, num_split=2)
    for way in WAYS.values():
        refused = pytest.raises(tfc.ModelFormatError, match="not a vector")
        with tempfile.TemporaryDirectory() as folder, refused:
            way(scalar_split(through), folder)


@child
def test_a_mapped_input_is_checked_in_place_of_the_file_s():
    source = tfc.Graph()
    source.split_v(ones(4), source.constant([2, 2], name="sizes"), 0, num_split=2)
    g = tfc.Graph()
    options = tfc.ImportGraphDefOptions(input_map={"sizes:0": g.constant(2)})
    with pytest.raises(tfc.ModelFormatError, match="not a vector"):
        g.import_graph_def(source.to_bytes(), options)
    assert len(g) == 1


@child
def test_an_abort_that_the_loader_would_run():
    g = tfc.Graph()
    g.abort(name="restore")
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(g.to_graph_def(), folder)
        path = os.path.join(folder, "saved_model.pb")
        with open(path, "r+b") as file:
            saved = protos.SavedModel.FromString(file.read())
            saved.meta_graphs[0].collection_def["legacy_init_op"].node_list.value.append("restore")
            file.seek(0)
            file.write(saved.SerializeToString())
        with pytest.raises(tfc.ModelFormatError, match="Abort"):
            tfc.Session.from_saved_model(folder)


def test_a_saved_model_without_its_checkpoint(tmp_path):
    g = tfc.Graph()
    g.mutable_hash_table_v2(tfc.string, tfc.int64)
    meta_graph = {"meta_info_def": {"tags": ["serve"]}, "graph_def": g.to_graph_def()}
    saved = protos.SavedModel(meta_graphs=[{**meta_graph, "saver_def": {"restore_op_name": "r"}}])
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(tfc.MissingFileError, match=r"variables\.index"):
        tfc.Session.from_saved_model(tmp_path)


WRONG_FILES = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML": b"<!DOCTYPE html><html></html>",
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(20),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(20),
    "ONNX": b"\x08\x07\x3a\x02\x12\x00",
    "zip archive": b"PK\x03\x04" + bytes(30),
    "text GraphDef": b'node { name: "x" op: "NoOp" }',
}


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_low_level_calls_name_a_wrong_file(kind, tmp_path):
    with pytest.raises(tfc.ModelFormatError, match=kind):
        tfc.Graph().import_graph_def(WRONG_FILES[kind])
    (path := tmp_path / "saved_model.pb").write_bytes(WRONG_FILES[kind])
    for given in tmp_path, path:
        with pytest.raises(tfc.Error, match=kind):
            tfc.Session.from_saved_model(given)


def test_low_level_calls_tell_a_graph_from_a_saved_model(tmp_path):
    graph_def = built("suppression", "directly").to_graph_def()
    write_saved_model(graph_def, tmp_path)
    data, path = graph_def.SerializeToString(), tmp_path / "saved_model.pb"
    with pytest.raises(tfc.ModelFormatError, match="is a SavedModel"):
        tfc.Graph().import_graph_def(path.read_bytes())
    with pytest.raises(tfc.ModelFormatError, match="truncated"):
        tfc.Graph().import_graph_def(data[:-9])
    path.write_bytes(data)
    with pytest.raises(tfc.ModelFormatError, match="is a GraphDef"):
        tfc.Session.from_saved_model(tmp_path)
