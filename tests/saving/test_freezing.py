import numpy as np
import pytest

import tfc
from tests.saved import imported, random_arrays, session_of, vocabulary_model
from tests.support import Case, corpus_names
from tfc.capi import protos
from tfc.graphdef.messages import all_nodes

GONE = ("Var", "Resource", "Ref", "Assign", "PartitionedCall", "Save", "Restore")


def nodes_of(data):
    return list(all_nodes(protos.GraphDef.FromString(data)))


def opened(data):
    """Load a frozen graph, which must hold no trace of variables or calls and need no repair."""
    assert not [n.op for n in nodes_of(data) if any(word in n.op for word in GONE)]
    return tfc.load(data, repair=False)


def in_tensorflow(tf, data, output, feeds):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
        return session.run(f"{output}:0", {f"{name}:0": x for name, x in feeds.items()})


@pytest.fixture
def linear(g):
    x = g.placeholder(tfc.float32, (None, 2), name="x")
    with g.device("/cpu:0"):
        w = g.variable([2.0, 3.0], name="w")
        y = g.add_v2(g.mul(x, w, name="hidden"), 1.0, name="y")
    return session_of(g), x, w, y


def test_holds_the_present_values_and_leaves_the_graph_alone(g, linear):
    session, _, w, y = linear
    session.run(w.assign([5.0, 7.0]))
    before = g.to_graph_def()
    data = tfc.freeze(session, y)
    assert g.to_graph_def() == before
    assert data == tfc.freeze(session, "y") == tfc.freeze(session)
    model = opened(data)
    assert (list(model.inputs), list(model.outputs)) == (["x"], ["y"])
    assert model([[1, 1]]).tolist() == [[6, 8]]


def test_outputs_keep_their_order_even_where_one_feeds_another(linear):
    model = opened(tfc.freeze(linear[0], ["y", "hidden", linear[2]]))
    results = {name: x.tolist() for name, x in model.run({"x": [[1, 1]]}).items()}
    assert list(results.items())[:2] == [("y", [[3, 4]]), ("hidden", [[2, 3]])]
    assert model.run({}, outputs=["w"])["w"].tolist() == [2, 3]


def test_keys_become_names_even_where_they_clash_or_are_not_valid(linear):
    session, x, _, y = linear
    model = opened(tfc.freeze(session, {"x": y, "a b": "hidden", "w": x}, inputs={"y": x}))
    assert list(model.inputs) == ["y"]
    results = {name: x.tolist() for name, x in model.run({"y": [[1, 1]]}).items()}
    assert results == {"x": [[3, 4]], "a_b": [[2, 3]], "w": [[1, 1]]}


def test_an_inner_tensor_can_be_the_input(g, linear):
    assert opened(tfc.freeze(linear[0], "y", inputs="hidden"))([[1, 2]]).tolist() == [[2, 3]]
    top = g.op("TopKV2", linear[3], 1, name="top")
    data = tfc.freeze(linear[0], {"out": top[1] + 1}, inputs={"index": top[1]})
    assert opened(data).run({"index": [[4]]})["out"] == 5
    assert tfc.load(tfc.freeze(linear[0], top[1]), outputs="top:1")([[1, 1]]) == 1


def test_every_dtype(g, rng):
    arrays = random_arrays(rng)
    variables = [g.variable(array, name=name) for name, array in arrays.items()]
    results = tfc.load(tfc.freeze(session_of(g), variables), outputs=list(arrays)).run({})
    for name, array in arrays.items():
        np.testing.assert_array_equal(results[name], array, strict=True)


def test_nested_loops_and_branches_and_their_devices(tf, g):
    x = g.placeholder(tfc.float32, (), name="x")
    a, b = g.variable(2.0), g.variable([1.0, 10.0, 100.0])

    def step(i, total):
        with g.device("/cpu:0"):
            item = g.resource_gather(b.resource, i, tfc.float32)
            return i + 1, g.cond(total > 5.0, lambda: total + item, lambda: total * a)

    y = g.identity(g.while_loop(lambda i, _: i < 3, step, (0, x))[1], name="y")
    session = session_of(g)
    data = tfc.freeze(session, y)
    assert not any(node.device for node in nodes_of(data))
    assert opened(data)(3.0) == in_tensorflow(tf, data, "y", {"x": 3.0}) == 116
    kept = tfc.freeze(session, y, clear_devices=False)
    functions = protos.GraphDef.FromString(kept).library.function
    assert any(node.device for function in functions for node in function.node_def)
    assert opened(kept)(1.0) == 8


@pytest.fixture
def old_control_flow(tf):
    tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize("resource", [False, True])
def test_switch_and_merge_loops(tf, old_control_flow, resource):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        a = v1.get_variable("a", initializer=2.0, use_resource=resource)
        b = v1.get_variable("b", initializer=[1.0, 10.0, 100.0], use_resource=resource)
        scaled = tf.function(lambda t: t * 0.5 * 2.0 * (a if resource else 2.0))

        def step(i, t):
            ready = tf.cast(v1.is_variable_initialized(a), tf.float32)
            return i + 1, tf.cond(t > 5.0, lambda: t + tf.gather(b, i) * ready, lambda: scaled(t))

        tf.identity(tf.while_loop(lambda i, _: i < 3, step, (0, x))[1], name="y")
        session = imported(graph, v1.global_variables_initializer())
    data = tfc.freeze(session, "y")
    assert "Enter" in {node.op for node in nodes_of(data)}
    for value, expected in ((3.0, 116), (0.5, 4)):
        assert opened(data)(value) == in_tensorflow(tf, data, "y", {"x": value}) == expected


@pytest.mark.parametrize("resource", [False, True])
def test_an_old_batch_norm_loses_only_its_updates(tf, old_control_flow, resource):
    from tensorflow.python.training.moving_averages import assign_moving_average

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x, training = v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.bool, [], "training")
        mean = v1.get_variable("mean", initializer=2.0, use_resource=resource)

        def learn():
            with tf.control_dependencies([assign_moving_average(mean, x, 0.9, zero_debias=False)]):
                return tf.identity(x)

        tf.subtract(x, tf.cond(training, learn, lambda: tf.identity(mean)), name="y")
        session = imported(graph, mean.initializer)
    with pytest.warns(tfc.ModelWarning, match="AssignMovingAvg"):
        model = opened(tfc.freeze(session, "y"))
    assert [model(x=5, training=flag) for flag in (True, False)] == [0, 3]


def test_every_way_to_read_and_checks_survive(tf, tmp_path, rng):
    module = tf.Module()
    module.v = tf.Variable(rng.normal(size=(3, 4)).astype("f"), shape=(None, 4))
    inner = tf.function(lambda i: tf.gather(module.v, tf.fill([3, 1], i), batch_dims=1))

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "i")])
    def call(i):
        tf.debugging.assert_less(i, 3, "too large")
        branches = [lambda: module.v[0], lambda: module.v.sparse_read(1), lambda: inner(i)[:, 0]]
        return {
            "case": tf.switch_case(i, branches),
            "nd": module.v.gather_nd([[i, 1]]),
            "shape": tf.raw_ops.VariableShape(input=module.v.handle),
            "twice": inner(i) + inner(i + 1),
            "compiled": tf.function(lambda: module.v * 2, jit_compile=True)(),
        }

    tf.saved_model.save(module, str(tmp_path), call)
    model = opened(tfc.freeze(tmp_path))
    for i in range(3):
        expected = call(i)
        results = model.run({"i": i}, outputs=list(expected))
        for key, result in results.items():
            np.testing.assert_array_equal(result, expected[key])
    with pytest.raises(tfc.InvalidArgumentError, match="too large"):
        model.run({"i": 3})


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_keras_recurrent_and_batch_norm_exports(tf, tmp_path, rng, package):
    keras = pytest.importorskip(package)
    layers = keras.layers
    words = keras.Input((5,), dtype="int32", name="words")
    hidden = layers.Embedding(9, 4, mask_zero=True)(words)
    hidden = layers.GRU(3, return_sequences=True, dropout=0.3)(hidden)
    hidden = layers.LSTM(3, dropout=0.2, recurrent_dropout=0.2)(hidden)
    hidden = layers.Dropout(0.5)(layers.BatchNormalization()(hidden))
    net = keras.Model(words, layers.Dense(2)(hidden))
    net.set_weights([rng.uniform(0.1, 0.6, weight.shape) for weight in net.get_weights()])
    net.export(str(tmp_path))
    x = rng.integers(0, 9, (4, 5), "int32")
    with tfc.load(tmp_path) as model:
        data, (key,), (output,) = tfc.freeze(model), model.inputs, model.outputs
    for result in (opened(data).run({key: x})[output], in_tensorflow(tf, data, output, {key: x})):
        np.testing.assert_allclose(result, net(x), rtol=1e-4)


def test_a_table_goes_in_with_its_contents(tf, tmp_path):
    folder = vocabulary_model(tf, tmp_path / "m", ["a", "b", "c"])
    # Saving a loaded model moves the op that makes the table into a function.
    loaded = tf.saved_model.load(str(folder))
    tf.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures)
    for path in (folder, tmp_path / "again"):
        data = tfc.freeze(path)
        (path / "assets" / "words.txt").unlink()
        assert opened(data)(word=["c", "?"]).tolist() == [4, -2]


def test_an_unfilled_table_keeps_its_initialiser(g):
    table = g.op("HashTableV2", key_dtype=tfc.int32, value_dtype=tfc.int32, name="table")
    y = g.lookup_table_find_v2(table, g.placeholder(tfc.int32, (1,), name="x"), -1)
    with pytest.raises(tfc.FailedPreconditionError, match="'table'"):
        tfc.freeze(tfc.Session(g), y)
    g.initialize_table_v2(table, [1], g.variable([7]))
    assert opened(tfc.freeze(session_of(g), y))([1]) == 7


def test_a_write_is_refused_by_name_unless_no_output_can_tell(g, linear):
    session, x, w, _ = linear
    with g.control_dependencies(w.assign_add([1.0, 1.0], name="bump")):
        sees, blind = x * w, -x
    with pytest.raises(tfc.FailedPreconditionError, match=r"'bump'.*'w'.*export_saved_model"):
        tfc.freeze(session, sees)
    assert opened(tfc.freeze(session, blind))([[1, 2]]).tolist() == [[-1, -2]]

    def step(i):
        with g.control_dependencies(w.assign([0.0, 0.0], name="reset")):
            return i + 1

    with pytest.raises(tfc.FailedPreconditionError, match=r"reset.* inside"):
        tfc.freeze(session, g.while_loop(lambda i: i < 2, step, (0,)))


def test_other_things_that_cannot_be_frozen_are_named(g, linear):
    session, _, w, y = linear
    with pytest.raises(tfc.FailedPreconditionError, match=r"never initialised.*'w'"):
        tfc.freeze(tfc.Session(g), y)
    queue = g.op("FIFOQueueV2", component_types=[tfc.float32], name="queue")
    item = g.op("QueueDequeueV2", queue, component_types=[tfc.float32])[0]
    with pytest.raises(tfc.FailedPreconditionError, match=r"'queue'.*inputs="):
        tfc.freeze(session, item * w)
    assert opened(tfc.freeze(session, item * w, inputs=item))(2.0).tolist() == [4, 6]
    with pytest.raises(tfc.UnimplementedError, match=r"'odd' \(Size\)"):
        tfc.freeze(session, g.size(w.resource, name="odd"))
    with pytest.raises(tfc.InvalidArgumentError, match="hold data"):
        tfc.freeze(session, w.initializer)
    with pytest.raises(tfc.NotFoundError, match="hidden"):
        tfc.freeze(session, "hiden")
    with pytest.raises(TypeError, match="signature"):
        tfc.freeze(session, y, signature="s")


def test_too_much_for_protobuf_is_refused(linear, monkeypatch):
    monkeypatch.setattr(protos, "MAX_BYTES", 7)
    with pytest.raises(tfc.ResourceExhaustedError, match="export_saved_model"):
        tfc.freeze(linear[0], "y")


@pytest.mark.parametrize(
    "name", corpus_names(kind=("saved_model", "meta_checkpoint"), expect=("runs", "needs_repair"))
)
def test_real_models(name):
    case = Case(name)
    with case.load() as model:
        if name == "serving_counter":
            with pytest.raises(tfc.FailedPreconditionError, match="'counter'"):
                tfc.freeze(model)
            return
        frozen = opened(tfc.freeze(model))
        assert list(frozen.outputs) == [key.removesuffix(":0") for key in model.outputs]
        assert all(key in frozen.graph for key in model.inputs)
    case.check(frozen.run(case.feed_values(), outputs=case.fetches).values())
