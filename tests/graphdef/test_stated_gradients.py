"""Gradients that a graph states for itself, through freezing, exporting and loading."""

import shutil
import warnings

import numpy as np
import pytest

import tfc
from tests.models.builders import saved_model_message
from tests.saved import session_of

X = np.float32([1, -2, 3])
# Each forward pass is `2 * x`: its name, its stated gradient, and that gradient's value for dy = 1.
OWN = {
    "reversed": (lambda x, n, dy: [-dy, None], -np.ones(3)),
    "of the inputs": (lambda x, n, dy: [dy * x * x.graph.cast(n, x.dtype), None], 7 * X),
}


def slope(source, **options):
    with warnings.catch_warnings(), tfc.load(source, **options) as model:
        warnings.simplefilter("error")
        (x,), (y,) = model._program.on_file.fed.values(), model._program.on_file.fetched.values()
        return model.session.run(model.graph.add_gradients(y, x), {x: X})


def slope_in_tensorflow(tf, function):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        (y,) = tf.nest.flatten(function(x=x))
    return tape.gradient(y, x).numpy()


def with_own_gradient(g, kind, place="top"):
    gradient, expected = OWN[kind]
    f = tfc.Function(lambda x, n: 2 * x, [(tfc.float32, (None,)), tfc.int32], gradient=gradient)
    x, w = g.placeholder(tfc.float32, (None,), name="x"), g.variable(5.0, name="w")
    y = f(x, 7) if place == "top" else g.cond(g.size(x) > 0, lambda: f(x, 7), lambda: x)
    return session_of(g), g.mul(y, w, name="y"), 5 * expected


@pytest.mark.parametrize("place", ["top", "branch"])
@pytest.mark.parametrize("kind", OWN)
def test_a_functions_own_gradient_survives_freezing_and_export(tf, g, tmp_path, kind, place):
    session, y, expected = with_own_gradient(g, kind, place)
    frozen = tfc.freeze(session, y)
    np.testing.assert_array_equal(slope(frozen), expected)
    np.testing.assert_array_equal(slope(tfc.freeze(frozen)), expected)
    tfc.export_saved_model(session, tmp_path / "first", outputs=y)
    tfc.export_saved_model(tfc.load(tmp_path / "first"), tmp_path / "again")
    tfc.export_saved_model(tfc.load(frozen), tmp_path / "frozen")
    for folder in tmp_path.iterdir():
        np.testing.assert_array_equal(tfc.load(folder)(X), 10 * X)
        np.testing.assert_array_equal(slope(folder), expected)
        served = (loaded := tf.saved_model.load(str(folder))).signatures["serving_default"]
        np.testing.assert_array_equal(served(x=tf.constant(X))["y"], 10 * X)
        del loaded


def test_an_export_of_the_released_form_still_opens(tf, g, tmp_path):
    """The release left the function's attribute as it was, which TensorFlow refuses."""
    x = g.placeholder(tfc.float32, (None,), name="x")
    y = g.identity(tfc.Function(lambda x: +x, [x], gradient=lambda x, dy: -dy)(x), name="y")
    tfc.export_saved_model(tfc.Session(g), tmp_path, outputs=y)
    model = saved_model_message(tmp_path)
    model.meta_graphs[0].graph_def.CopyFrom(g.to_graph_def())
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    assert slope(tmp_path).tolist() == [-1] * 3
    tfc.export_saved_model(tfc.load(tmp_path), tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_array_equal(loaded.signatures["serving_default"](x=tf.constant(X))["y"], X)


def test_a_gradient_of_tensorflow_1_survives_freezing(tf):
    from tensorflow.python.framework.function import Defun

    backward = Defun(tf.float32, tf.float32, func_name="backward")(lambda x, dy: -x * dy)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3], "x")
        tf.identity(Defun(tf.float32, grad_func=backward, func_name="f")(lambda x: x + 1)(x), "y")
    data = graph.as_graph_def().SerializeToString()
    for source in (data, tfc.freeze(data)):
        np.testing.assert_array_equal(slope(source), -X)


@pytest.fixture(scope="module", params=["plain", "intermediate", "variable", "outer", "silu"])
def custom(request, tf, tmp_path_factory):
    """A SavedModel with a `tf.custom_gradient`, and the gradient that TensorFlow gives."""
    module = tf.Module()
    module.w = tf.Variable(3.0)

    @tf.custom_gradient
    def plain(x):
        return 2 * x, lambda dy: -dy

    @tf.custom_gradient
    def intermediate(x, n):
        e = tf.exp(x)
        return e + 1, lambda dy: (dy * e * x, None)

    @tf.custom_gradient
    def variable(x):
        return x * module.w, lambda dy, variables: (dy * module.w**2, [tf.reduce_sum(dy)])

    def outer(x):
        square = x * x
        scaled = tf.custom_gradient(lambda t: (t + square, lambda dy: dy * square))
        return tf.cond(x[0] > 0, lambda: scaled(x), lambda: x)

    bodies = {"plain": plain, "intermediate": lambda x: intermediate(x, 2), "variable": variable}
    body = (bodies | {"outer": outer, "silu": tf.nn.silu})[request.param]
    module.f = tf.function(lambda x: body(x) * module.w, [tf.TensorSpec([None], name="x")])
    folder = tmp_path_factory.mktemp("custom")
    tf.saved_model.save(module, str(folder), module.f)
    if request.param == "outer":  # TensorFlow saves this, but cannot differentiate it.
        return request.param, folder, 3 * X * X
    return request.param, folder, slope_in_tensorflow(tf, module.f)


def test_the_gradients_that_a_saved_model_stores_are_used(custom, tmp_path):
    kind, folder, expected = custom
    np.testing.assert_allclose(slope(folder), expected, 1e-6)
    tfc.export_saved_model(tfc.load(folder), tmp_path, outputs={"renamed": "output_0"})
    np.testing.assert_allclose(slope(tmp_path), expected, 1e-6)
    if kind == "variable":
        with pytest.raises(tfc.GradientError, match="frozen since"):
            slope(tfc.freeze(folder))
    else:
        np.testing.assert_allclose(slope(tfc.freeze(folder)), expected, 1e-6)


@pytest.mark.parametrize("opened", [tfc.load, tfc.Session.from_saved_model])
def test_an_export_keeps_stored_gradients(tf, custom, tmp_path, opened):
    kind, folder, expected = custom
    tfc.export_saved_model(opened(folder), tmp_path)
    np.testing.assert_allclose(slope(tmp_path), expected, 1e-6)
    libraries = [
        saved_model_message(x).meta_graphs[0].graph_def.library for x in (folder, tmp_path)
    ]
    assert libraries[0].registered_gradients == libraries[1].registered_gradients
    if kind != "outer":
        loaded = tf.saved_model.load(str(tmp_path))
        np.testing.assert_allclose(slope_in_tensorflow(tf, loaded.f), expected, 1e-6)


@pytest.mark.parametrize("outputs", [None, {"renamed": "y"}])
@pytest.mark.parametrize("has_variables", [True, False])
def test_an_export_keeps_the_extra_assets(g, tmp_path, outputs, has_variables):
    y = g.placeholder(tfc.float32, (), name="x") * (g.variable(2.0) if has_variables else 2.0)
    source, target = tmp_path / "m", tmp_path / "out"
    tfc.export_saved_model(session_of(g), source, outputs={"y": y})
    (source / "assets.extra" / "inner").mkdir(parents=True)
    (source / "assets.extra" / "inner" / "warm_up").write_text("requests")
    with tfc.load(source) as model:
        for folder in (source, target, target):
            tfc.export_saved_model(model, folder, outputs=outputs)
            assert (folder / "assets.extra" / "inner" / "warm_up").read_text() == "requests"
    shutil.rmtree(source)
    assert tfc.load(target)(3.0) == 6
