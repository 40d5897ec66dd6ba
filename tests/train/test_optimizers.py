import numpy as np
import pytest

import tfc
from tests.saved import session_of
from tfc import train

# Each optimiser, the name of TensorFlow 1's, and settings that both take by these keywords.
CASES = [
    (train.SGD, "GradientDescent", {}),
    (train.Momentum, "Momentum", {"momentum": 0.8}),
    (train.Momentum, "Momentum", {"momentum": 0.8, "use_nesterov": True}),
    (train.Adagrad, "Adagrad", {}),
    (train.Adagrad, "Adagrad", {"initial_accumulator_value": 0.5}),
    (train.Adadelta, "Adadelta", {}),
    (train.Adadelta, "Adadelta", {"rho": 0.7, "epsilon": 1e-2}),
    (train.RMSProp, "RMSProp", {}),
    (train.RMSProp, "RMSProp", {"decay": 0.7, "momentum": 0.5, "epsilon": 0.1, "centered": True}),
    (train.Adam, "Adam", {}),
    (train.Adam, "Adam", {"beta1": 0.6, "beta2": 0.8, "epsilon": 0.1}),
    (train.Ftrl, "Ftrl", {}),
    (train.Ftrl, "Ftrl", {"l1_regularization_strength": 0.5, "l2_regularization_strength": 2.0}),
    (train.Ftrl, "Ftrl", {"learning_rate_power": -0.7, "beta": 0.3}),
    (train.Ftrl, "Ftrl", {"l2_shrinkage_regularization_strength": 0.2}),
]
ALL = [*dict.fromkeys(kind for kind, _, _ in CASES), train.Adamax, train.Nadam]
X, W, V = (np.random.default_rng(1).normal(size=s).astype("f") for s in [(5, 3), (3, 4), (4, 2)])


def problem(g):
    w, v = g.variable(W, name="w"), g.variable(V, name="v")
    return g.sum(g.square(g.tanh(X @ w) @ v - 1.0), [0, 1])


def trained(g, update, steps=1, feeds=None, **options):
    with tfc.Session(g, **options) as session:
        session.run(g.initializer())
        for _ in range(steps):
            session.run(update, feeds)
        return session.run({variable.name: variable for variable in g.variables})


@pytest.mark.parametrize(("kind", "peer", "settings"), CASES)
def test_ten_steps_match_tensorflow_in_every_variable(g, tf, kind, peer, settings):
    ours = trained(g, kind(0.05, **settings).minimize(problem(g)), 10)
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        w, v = v1.Variable(W, name="w"), v1.Variable(V, name="v")
        loss = tf.reduce_sum(tf.square(tf.tanh(X @ w) @ v - 1.0))
        optimizer = getattr(v1.train, f"{peer}Optimizer")(0.05, **settings)
        update = optimizer.minimize(loss, v1.train.get_or_create_global_step())
        session.run(v1.global_variables_initializer())
        for _ in range(10):
            session.run(update)
        theirs = session.run({x.op.name: x for x in v1.global_variables()})
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert ours[name].dtype == value.dtype
        np.testing.assert_allclose(ours[name], value, rtol=2e-4, atol=1e-6, err_msg=name)
    assert np.abs(ours["w"] - W).max() > 1e-5


@pytest.mark.parametrize("kind", ALL)
def test_resumed_training_goes_on_as_if_unbroken(kind, tmp_path):
    def run(steps, restore=None, save=None):
        g = tfc.Graph()
        update = kind(lambda step: 0.05 / (1 + step)).minimize(problem(g))
        with tfc.Session(g) as session:
            train.restore_checkpoint(session, restore) if restore else session.run(g.initializer())
            for _ in range(steps):
                session.run(update)
            if save:
                train.save_checkpoint(session, save)
            return session.run(g.variables)

    run(4, save=tmp_path / "half")
    for resumed, unbroken in zip(run(6, restore=tmp_path / "half"), run(10), strict=True):
        np.testing.assert_array_equal(resumed, unbroken)


@pytest.mark.parametrize("kind", ALL)
def test_one_optimiser_serves_several_dtypes(g, kind):
    weights = [g.variable(np.ones(2, dtype), name=dtype) for dtype in ("float32", "float64")]
    loss = g.add_n([g.cast(g.l2_loss(w), tfc.float32) for w in weights])
    values = trained(g, kind(g.constant(0.1), global_clip_norm=1.0).minimize(loss), 3)
    assert (values["float32"] < 1).all()
    np.testing.assert_allclose(values["float64"], values["float32"], rtol=1e-5)


def test_learning_rate_may_be_fed_held_or_scheduled(g):
    w = g.variable(0.0, name="w")
    fed, held = g.placeholder(tfc.float32, ()), g.variable(0.25, trainable=False)
    assert trained(g, train.SGD(fed).minimize(-w), 2, {fed: 3.0})["w"] == 6
    assert trained(g, train.SGD(held).minimize(-w), 2)["w"] == 0.5
    assert trained(g, train.SGD(lambda step: 10**step).minimize(-w), 3)["w"] == 111


def test_loss_fetched_with_the_update_is_from_before_it(g):
    w = g.variable(np.zeros(100_000, "f"))
    loss = g.mean(w, 0)
    update = train.SGD(100_000.0).minimize(loss)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        seen = [session.run([loss, update])[0] for _ in range(40)]
    np.testing.assert_allclose(seen, -np.arange(40), rtol=1e-4)


def test_step_counter_is_its_own_unless_shared(g):
    loss = problem(g)
    first, second = train.SGD(), train.SGD()
    with pytest.raises(tfc.FailedPreconditionError, match="minimize"):
        _ = first.step
    updates = [first.minimize(loss), second.minimize(loss)]
    updates.append(train.SGD(step=first.step).minimize(loss))
    values = trained(g, updates, 2)
    assert (values[first.step.name], values[second.step.name]) == (4, 2)


def test_only_chosen_trainable_and_connected_variables_move(g):
    a, b, _ = (g.variable(1.0, name=name) for name in ("a", "b", "unused"))
    loss = a * b * g.variable(1.0, name="frozen", trainable=False)
    values = trained(g, train.SGD(0.5).minimize(loss))
    assert [values[name] for name in ("a", "b", "unused", "frozen")] == [0.5, 0.5, 1, 1]
    values = trained(g, train.SGD(0.5).minimize(loss, b))
    assert (values["a"], values["b"]) == (1, 0.5)


def test_slots_are_made_once_beside_their_variable(g):
    with g.device("/cpu:1"):
        w = g.variable(W, name="w")
    adam = train.Adam()
    with g.device("/cpu:0"), g.name_scope("training"):
        update = adam.minimize(g.l2_loss(w))
        adam.minimize(g.l2_loss(w))
    assert adam.variables == [adam.step, *g.variables[-2:], adam.slot(w, "m"), adam.slot(w, "v")]
    assert {x.device for x in adam.variables} == {w.device}
    assert g.trainable_variables == [w]
    np.testing.assert_allclose(trained(g, update, cpu_devices=2)["w/Adam"], 0.1 * W, rtol=1e-5)
    with pytest.raises(tfc.NotFoundError, match="It has: m, v"):
        adam.slot(w, "momentum")


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ({"clip_value": 3.5}, [3, -3.5, 3.5]),
        ({"clip_norm": 10}, [3, -4, 10]),
        ({"global_clip_norm": 6.5}, [1.5, -2, 6]),
    ],
)
def test_clipping_options(g, option, expected):
    a, b = g.variable([0.0, 0.0], name="a"), g.variable([0.0], name="b")
    values = trained(g, train.SGD(1.0, **option).apply_gradients([([3, -4], a), ([12], b)]))
    np.testing.assert_allclose(-np.concatenate([values["a"], values["b"]]), expected, rtol=1e-6)


def test_embedding_rows_that_are_looked_up_move(g):
    table = g.variable(np.ones((4, 2), "f"), name="table")
    values = trained(g, train.SGD(0.25).minimize(g.gather_v2(table, [1, 3, 1], 0)))
    assert values["table"][:, 0].tolist() == [1, 0.5, 1, 0.75]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda g, w: train.SGD(-1), "at least 0"),
        (lambda g, w: train.SGD(float("nan")), "at least 0"),
        (lambda g, w: train.SGD(g.constant([0.1, 0.2])), "scalar"),
        (lambda g, w: train.Adam(beta1=1), "below 1"),
        (lambda g, w: train.SGD(clip_norm=0), "above 0"),
        (lambda g, w: train.SGD(weight_decay=-1), "at least 0"),
        (lambda g, w: train.SGD(exclude_from_weight_decay="("), "regular expression"),
        (lambda g, w: train.Ftrl(0), "above 0"),
        (lambda g, w: train.Ftrl(learning_rate_power=0.5), "at most 0"),
        (lambda g, w: train.SGD(step=w), "integer Variable"),
        (lambda g, w: train.SGD().minimize(g.constant(1)), "floating-point"),
        (lambda g, w: train.SGD().minimize(g.constant(1.0)), r"no variable has .*tried: w"),
        (lambda g, w: train.SGD().minimize(tfc.Graph().constant(1.0)), "no trainable"),
        (lambda g, w: train.SGD().apply_gradients([([1.0], w)]), r"shape \[3, 4\], got \[1\]"),
        (lambda g, w: train.SGD().apply_gradients([(W, w), (W, w)]), "two gradients"),
        (lambda g, w: train.SGD(step=tfc.Graph().variable(0)).minimize(+w), "one graph"),
    ],
)
def test_mistakes_are_explained(g, make, message):
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        make(g, g.variable(W, name="w"))


def test_steps_in_a_graph_loop_equal_steps_in_runs(g):
    w, adam = g.variable(W, name="w"), train.Adam(0.1)

    def body(i):
        adam.minimize(g.l2_loss(g.sin(w)))
        return i + 1

    looped = trained(g, g.while_loop(lambda i: i < 5, body, [0]))
    stepped = trained(g, adam.minimize(g.l2_loss(g.sin(w))), 5)
    assert looped["global_step"] == 5
    np.testing.assert_allclose(looped["w"], stepped["w"], rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (train.Adamax, {}),
        (train.Adamax, {"beta1": 0.6, "beta2": 0.8, "epsilon": 0.1}),
        (train.Nadam, {}),
        (train.Nadam, {"beta1": 0.6, "beta2": 0.8, "epsilon": 0.1, "weight_decay": 0.5}),
        (train.Ftrl, {"l1_regularization_strength": 0.5, "beta": 0.3}),
        (train.Adam, {"epsilon": 1e-7, "weight_decay": 0.5}),
        (train.SGD, {"weight_decay": 0.5}),
    ],
)
def test_ten_steps_match_keras(g, tf, kind, settings):
    keras = pytest.importorskip("keras")
    ours = kind(0.05, exclude_from_weight_decay="^v", **settings)
    found = trained(g, ours.minimize(problem(g)), 10)
    keywords = {
        key.replace("beta1", "beta_1").replace("beta2", "beta_2"): x for key, x in settings.items()
    }
    theirs = getattr(keras.optimizers, kind.__name__)(0.05, **keywords)
    w, v = weights = [keras.Variable(W, name="w"), keras.Variable(V, name="v")]
    theirs.exclude_from_weight_decay([v])
    for _ in range(10):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.tanh(X @ w.value) @ v.value - 1.0))
        theirs.apply(tape.gradient(loss, weights), weights)
    for name, weight in zip("wv", weights, strict=True):
        np.testing.assert_allclose(found[name], weight.numpy(), rtol=2e-4, atol=1e-5)


@pytest.mark.parametrize(("kind", "settings"), [*((k, s) for k, _, s in CASES), (train.Adamax, {})])
def test_the_spelt_out_rule_is_the_fused_one(kind, settings):
    results = []
    for fused in (True, False):
        g, optimizer = tfc.Graph(), kind(0.05, weight_decay=0.3, **settings)
        optimizer._is_fused = fused
        results.append(trained(g, optimizer.minimize(problem(g)), 5))
        assert any("Apply" in op.type for op in g) == fused
    for name, value in results[0].items():
        np.testing.assert_allclose(results[1][name], value, rtol=2e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("dtype", [tfc.float16, tfc.bfloat16])
@pytest.mark.parametrize("kind", ALL)
def test_16_bit_weights_follow_float32_ones(g, kind, dtype):
    """The last element has no gradient."""
    weights = [g.variable(g.cast([1.0, -0.5, 0.75], t), name=t.name) for t in (dtype, tfc.float32)]
    loss = g.add_n([g.cast(g.square(w[:2]), tfc.float32) for w in weights])
    values = trained(g, kind(20.0 if kind is train.Adadelta else 0.1).minimize(loss), 8)
    assert values[dtype.name].dtype == dtype.numpy and abs(values["float32"][0]) < 0.99
    np.testing.assert_allclose(values[dtype.name].astype("f"), values["float32"], atol=0.03)
    assert kind is train.Ftrl or values[dtype.name][2] == 0.75


def test_adam_in_bfloat16_converges(g):
    w = g.variable(g.cast(1.0, tfc.bfloat16), name="w")
    assert abs(float(trained(g, train.Adam(0.1).minimize(w * w), 200)["w"])) < 1e-3


def test_slots_that_were_saved_in_16_bits_are_restored(g, tmp_path):
    old = tfc.Graph()
    for name in ("w", "w/Momentum"):
        old.variable(np.float16([0.5]), name=name)
    old.variable(np.int64(3), name="global_step")
    train.save_checkpoint(session_of(old), tmp_path / "old")
    w, optimizer = g.variable(np.float16([0]), name="w"), train.Momentum(1.0, 0.5)
    update = optimizer.minimize(0 * w)
    with tfc.Session(g) as session:
        train.restore_checkpoint(session, tmp_path / "old")
        session.run(update)
        assert session.run([w, optimizer.slot(w, "momentum")]) == [0.25, 0.25]


def test_the_initializer_resets_only_the_optimisers_own_state(g):
    w, step = g.variable(1.0), g.variable(0)
    optimizer = train.Momentum(0.25, step=step)
    update = optimizer.minimize(+w)
    with session_of(g) as session:
        session.run(update)
        session.run(optimizer.initializer())
        assert session.run([w, step, optimizer.slot(w, "momentum")]) == [0.75, 1, 0]


def test_weight_decay_may_be_fed_and_spares_the_excluded(g):
    a, b, c = (g.variable(1.0, name=name) for name in ("a", "dense/bias", "c"))
    fed = g.placeholder(tfc.float32, ())
    sgd = train.SGD(0.5, weight_decay=fed, exclude_from_weight_decay=["bias", c])
    values = trained(g, sgd.minimize(0 * (a + b + c)), feeds={fed: 0.5})
    assert [values[x.name] for x in (a, b, c)] == [0.75, 1, 1]


@pytest.mark.parametrize("dtype", [tfc.float16, tfc.bfloat16])
@pytest.mark.parametrize("kind", ALL)
def test_steps_below_the_spacing_of_16_bits_add_up(g, kind, dtype):
    weights = [g.variable(g.cast([1.0, -3.0], t), name=t.name) for t in (dtype, tfc.float32)]
    loss = g.add_n([g.cast(w[np.arange(2)], tfc.float32) for w in weights])
    rate = {train.Adadelta: 0.3, train.Momentum: 2e-5}.get(kind, 2e-4)
    values = trained(g, kind(rate).minimize(loss), 100)
    np.testing.assert_allclose(values[f"{dtype.name}/float32_copy"], values["float32"], 1e-5)
    assert values[dtype.name].tolist() == values["float32"].astype(dtype.numpy).tolist()
    assert values[dtype.name][0] != 1


def test_the_float32_copy_is_saved_and_never_undoes_an_assignment(g, tmp_path):
    w = g.variable(g.cast(1.0, tfc.bfloat16), name="w")
    optimizer = train.SGD(2.0**-12)
    update, copy = optimizer.minimize(+w), optimizer.slot(w, "float32_copy")
    with session_of(g) as session:
        session.run(update)
        train.save_checkpoint(session, tmp_path / "saved")
    with tfc.Session(g) as session:
        train.restore_checkpoint(session, tmp_path / "saved")
        session.run(update)
        assert session.run([w, copy]) == [1, 1 - 2.0**-11]
        session.run(w.assign(g.cast(4.0, tfc.bfloat16)))
        session.run(update)
        assert session.run([w, copy]) == [4, 4 - 2.0**-12]
