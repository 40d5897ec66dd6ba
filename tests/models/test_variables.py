"""Training what was loaded or imported."""

import numpy as np
import pytest

import tfc
from tests.saved import session_of
from tests.support import Case, corpus_names, evaluate
from tfc import train

X = np.random.default_rng(0).normal(size=(6, 3)).astype("f")
KERNEL = np.random.default_rng(1).normal(size=(3, 2)).astype("f")


def _tensorflow_1(tf, folder, use_resource):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        kernel = v1.get_variable("kernel", initializer=KERNEL * 9, use_resource=use_resource)
        fixed = v1.get_variable("fixed", (), None, v1.ones_initializer, None, False)
        y = tf.multiply(x @ kernel, fixed, "y")
        v1.train.AdamOptimizer().minimize(y, v1.train.get_or_create_global_step())
        session.run(v1.global_variables_initializer())
        session.run(kernel.assign(KERNEL))
        v1.saved_model.simple_save(session, str(folder / "saved"), {"x": x}, {"y": y})
        v1.train.Saver().save(session, str(folder / "run" / "model"))
        v1.train.write_graph(session.graph, str(folder), "graph.pb", as_text=False)


def _tensorflow_2(tf, folder):
    module = tf.Module()
    # The same name twice, and the objects in another order than the ops.
    module.b, module.a = tf.Variable(KERNEL, name="v"), tf.Variable(1.0, trainable=False, name="v")
    inner = tf.function(lambda x: x @ module.b)
    module.f = tf.function(lambda x: inner(x) * module.a, [tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(module, str(folder), module.f)


@pytest.fixture(scope="module")
def files(tf, tmp_path_factory):
    """How to load `x @ KERNEL * 1` from each kind of file."""
    import keras

    folder, found = tmp_path_factory.mktemp("kinds"), {}
    ends = {"inputs": "x", "outputs": "y"}
    for kind in ("reference", "resource"):
        _tensorflow_1(tf, own := folder / kind, kind == "resource")
        found[f"{kind} SavedModel"] = own / "saved", {}
        found[f"{kind} MetaGraph"] = own / "run" / "model.meta", ends
    _tensorflow_2(tf, folder / "objects")
    found["objects"] = folder / "objects", {}
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, use_bias=False)])
    model.add(keras.layers.Dense(2, use_bias=False, trainable=False))
    model.set_weights([KERNEL, np.eye(2)])
    model.save(folder / "net.keras")
    model.export(str(folder / "exported"), verbose=False)
    found |= {"keras": (folder / "net.keras", {}), "keras export": (folder / "exported", {})}
    # Keras before 3.16 exports both its own variables and TensorFlow's inside them.
    twice, model = tf.Module(), keras.Sequential([keras.Input((3,)), model.layers[0]])
    twice.own, twice.inside = list(model.weights), [weight.value for weight in model.weights]
    twice.f = tf.function(lambda x: model(x), [tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(twice, str(folder / "twice"), twice.f)
    found["variables twice"] = folder / "twice", {}
    g = tfc.Graph()
    g.mat_mul(g.placeholder(tfc.float32, (None, 3), "x"), KERNEL, name="y")
    found["unfrozen"] = tfc.GraphEditor(g).unfreeze().to_bytes(), {}
    return found


KINDS = [f"{a} {b}" for a in ("reference", "resource") for b in ("SavedModel", "MetaGraph")]
KINDS += ["objects", "keras", "keras export", "variables twice", "unfrozen"]


def ends(model):
    return *model._program.on_file.fed.values(), *model._program.on_file.fetched.values()


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_each_kind_is_fine_tuned_and_then_frozen_and_exported(tf, files, kind, tmp_path):
    source, arguments = files[kind]
    g = tfc.Graph()
    w = g.variable(KERNEL)
    step = train.Adam(0.1).minimize(g.l2_loss(X @ w))
    with session_of(g) as session:
        session.run(step), session.run(step)
        expected = X @ session.run(w)
    with tfc.load(source, **arguments) as model:
        np.testing.assert_allclose(model(X), X @ KERNEL, 1e-5)
        (x, y), g, session = ends(model), model.graph, model.session
        loss, adam = g.l2_loss(y), train.Adam(0.1)
        with pytest.raises(tfc.InvalidArgumentError, match=r"model\.trainable_variables"):
            adam.minimize(loss)
        update = adam.minimize(loss, model.trainable_variables)
        for values in session.run(model.trainable_variables):
            np.testing.assert_array_equal(values, KERNEL)
        session.run(g.initializer())
        session.run(update, {x: X}), session.run(update, {x: X})
        np.testing.assert_allclose(model(X), expected, 1e-4)
        session.run(adam.initializer())
        assert session.run(adam.step) == 0
        assert not set(model.variables) & set(adam.variables)
        np.testing.assert_allclose(tfc.load(tfc.freeze(model))(X), expected, 1e-4)
        tfc.export_saved_model(model, tmp_path)
        count = len(model.trainable_variables)
    assert b"l2_loss" not in (tmp_path / "saved_model.pb").read_bytes().lower()
    with tfc.load(tmp_path) as again:
        np.testing.assert_allclose(again(X), expected, 1e-4)
        assert len(again.trainable_variables) == count
        (key,) = again.inputs
    served = (loaded := tf.saved_model.load(str(tmp_path))).signatures["serving_default"]
    np.testing.assert_allclose(*served(**{key: tf.constant(X)}).values(), expected, 1e-4)
    del loaded


@pytest.mark.parametrize("kind", KINDS)
def test_every_variable_of_each_kind_has_a_value_to_save(files, kind, tmp_path):
    source, arguments = files[kind]
    with tfc.load(source, **arguments) as model:
        saved = tfc.CheckpointReader(train.save_checkpoint(model.session, tmp_path / "c"))
        assert model.variables
        for variable in model.variables:
            np.testing.assert_array_equal(saved[variable.name], model.session.run(variable))


def test_without_a_list_only_a_new_head_is_trained(files):
    with tfc.load(files["objects"][0]) as model:
        (x, y), g = ends(model), model.graph
        head = g.variable(1.0)
        update = train.SGD(0.01).minimize(g.l2_loss(y * head))
        model.session.run(g.initializer())
        model.session.run(update, {x: X})
        assert model.session.run(head) < 1
        assert g.variables[0] is head and head not in model.variables
        np.testing.assert_allclose(model(X), X @ KERNEL, 1e-5)
        assert model.signatures["serving_default"].variables[0] is model.variables[0]


@pytest.mark.parametrize("kind", ["reference", "resource"])
def test_imported_variables(g, files, kind):
    data = (files[f"{kind} SavedModel"][0].parent / "graph.pb").read_bytes()
    own = g.variable(0.0, name="kernel")
    results = g.import_graph_def(data, tfc.ImportGraphDefOptions("m"))
    # A GraphDef does not say that "fixed" was not trainable.
    assert [v.name for v in results.trainable_variables] == ["m/kernel", "m/fixed"]
    assert len(results.variables) == 7 and g.variables == [own]
    kernel = results.trainable_variables[0]
    assert (kernel.dtype, kernel.shape) == (tfc.float32, (3, 2))
    before = kernel.read()
    with g.control_dependencies(before):
        doubled = kernel.assign_add(kernel)
    with tfc.Session(g) as session:
        session.run([g.initializer(), [v.initializer for v in results.variables]])
        np.testing.assert_array_equal(session.run([before, doubled])[0], 9 * KERNEL)
        np.testing.assert_array_equal(session.run(kernel), 18 * KERNEL)
    if kind == "reference":
        with pytest.raises(tfc.InvalidArgumentError, match="Read it outside"):
            g.cond(g.placeholder(tfc.bool, ()), lambda: +kernel, lambda: -kernel)


@pytest.mark.parametrize(
    "name", corpus_names(kind=("saved_model", "meta_checkpoint"), expect=("runs", "needs_repair"))
)
def test_real_models_list_variables_that_can_be_read(name):
    with Case(name).load() as model:
        trained = model.trainable_variables
        for variable, value in zip(trained, model.session.run(trained), strict=True):
            assert value.shape == variable.shape and "moving_" not in variable.name


def counter(first):
    """A graph with a variable, a table, and a variable that only a function names."""
    g = tfc.Graph()

    def plus_w(x):
        handle = x.graph.var_handle_op(tfc.float32, (), shared_name="w")
        return x + x.graph.read_variable_op(handle, tfc.float32)

    w = g.variable(first, name="w")
    table = g.mutable_hash_table_v2(tfc.int64, tfc.float32, shared_name="table")
    g.group([w.initializer, g.lookup_table_insert_v2(table, np.int64([0]), [first])], "start")
    found = g.lookup_table_find_v2(table, np.int64(0), 0.0)
    called = tfc.Function(plus_w, [tfc.float32])(g.constant(0.0))
    g.pack([w, found, called], name="all")
    return g.to_bytes()


@pytest.mark.parametrize("how", ["prefix", "scope", "uniquify_names", "uniquify_prefix"])
def test_namesakes_of_two_imports_stay_apart(g, how):
    imports = []
    for label, first in (("a", 1.0), ("b", 100.0)):
        prefix = {"prefix": label, "uniquify_prefix": "p"}.get(how, "")
        flags = {how: True} if how.startswith("uniquify") else {}
        options = tfc.ImportGraphDefOptions(prefix, None, "all", return_operations="start", **flags)
        with g.name_scope(label if how == "scope" else None):
            imports.append(g.import_graph_def(counter(first), options))
    with tfc.Session(g) as session:
        for results in imports:
            session.run(results.return_operations)
        found = session.run([results.return_outputs[0] for results in imports])
    assert [values.tolist() for values in found] == [[1] * 3, [100] * 3]


def test_namesakes_are_restored_saved_and_frozen_apart(g, tmp_path):
    for label, value in (("a", 1.0), ("b", 100.0)):
        source = tfc.Graph()
        source.identity(source.variable(value, name="w"), name="y")
        train.save_checkpoint(session_of(source), tmp_path / label)
        g.import_graph_def(source.to_bytes(), tfc.ImportGraphDefOptions(label))
    both = g.pack([g["a/y:0"], g["b/y:0"], g.variable(7.0, name="w")], name="both")
    with session_of(g) as session:
        for label in "ab":
            train.restore_checkpoint(session, tmp_path / label, f"{label}/w")
        assert session.run(both).tolist() == [1, 100, 7]
        assert tfc.load(tfc.freeze(session, both), outputs="both")().tolist() == [1, 100, 7]
        tfc.export_saved_model(session, tmp_path / "m", outputs=both)
    assert tfc.load(tmp_path / "m")().tolist() == [1, 100, 7]


def test_functions_of_one_name_and_different_bodies_are_imported_under_prefixes(g):
    for label, factor in (("a", 2.0), ("b", 3.0)):
        source = tfc.Graph()
        f = tfc.Function(lambda x, factor=factor: x * factor, [tfc.float32])
        source.identity(f(source.constant(1.0)), name="y")
        graph_def = source.to_graph_def()
        graph_def.library.function[0].signature.name = "f"
        next(n for n in graph_def.node if "f" in n.attr).attr["f"].func.name = "f"
        g.import_graph_def(graph_def, tfc.ImportGraphDefOptions(label))
    assert evaluate([g["a/y:0"], g["b/y:0"]]) == [2, 3]
