"""Steps on embeddings, which touch only the rows that were looked up."""

import numpy as np
import pytest

import tfc
from tests.saved import session_of
from tfc import train
from tfc.graph import walk

TABLE = np.random.default_rng(0).normal(size=(10, 3)).astype("f")
IDS = np.array([[4, 1], [4, 7]])


def _called(g, table, ids):
    return tfc.Function(lambda ids: g.gather_v2(table, ids, 0), [ids])(ids)


LOOK_UPS = {
    "gather": lambda g, table, ids: g.gather_v2(table, ids, 0),
    "index": lambda g, table, ids: table[ids],
    "take": lambda g, table, ids: tfc.xp.take(table, g.reshape(ids, [-1]), axis=0),
    "resource": lambda g, table, ids: g.resource_gather(table, ids, table.dtype),
    "elements": lambda g, table, ids: g.gather_nd(table, ids % [9, 3]),
    "bags": lambda g, table, ids: g.sparse_segment_mean(table, ids[0], [0, 0]),
    "twice": lambda g, table, ids: table[ids] * g.gather_v2(table, g.cast(ids, tfc.int32) + 1, 0),
    "cast": lambda g, table, ids: g.cast(g.gather_v2(g.cast(table, tfc.float64), ids, 0), "f"),
    "call": _called,
}


def stepped(look_up, make, how, dtype="f"):
    """Return all variables after three steps, and whether a step makes a table-sized gradient."""
    g = tfc.Graph()
    table, ids = g.variable(TABLE.astype(dtype), name="table"), g.placeholder(tfc.int64, (2, 2))
    loss, optimizer = g.sin(look_up(g, table, ids) * g.variable(np.array(2, dtype))), make()
    pairs = optimizer.compute_gradients(loss)
    update = optimizer.minimize(loss) if how is None else optimizer.apply_gradients(pairs, **how)
    needed = walk.ancestors([update])
    is_dense = any(table.resource in op.inputs for op in needed if "Apply" in op.type)
    with session_of(g) as session:
        for shift in range(3):
            session.run(update, {ids: IDS - shift % 2})
        return session.run(g.variables), is_dense


@pytest.mark.parametrize("kind", [train.SGD, train.Adagrad])
@pytest.mark.parametrize("name", LOOK_UPS)
def test_rows_give_the_numbers_of_the_whole_table(name, kind):
    found, is_dense = stepped(LOOK_UPS[name], lambda: kind(0.1), None)
    expected, was_dense = stepped(LOOK_UPS[name], lambda: kind(0.1), {})
    assert was_dense and not is_dense
    assert not np.array_equal(found[0], TABLE) and np.array_equal(found[0][9], TABLE[9])
    for ours, whole in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, whole, 1e-5, 1e-6)


@pytest.mark.parametrize("option", ["clip_value", "clip_norm", "global_clip_norm"])
def test_repeated_rows_are_summed_before_clipping(option):
    (found, is_dense), (expected, _) = (
        stepped(LOOK_UPS["gather"], lambda: train.SGD(0.1, **{option: 0.5}), {"by_rows": by_rows})
        for by_rows in (True, False)
    )
    assert not is_dense
    np.testing.assert_allclose(found[0], expected[0], 1e-5, 1e-6)


def test_rows_of_16_bits():
    (found, _), (expected, _) = (
        stepped(LOOK_UPS["gather"], lambda: train.Adagrad(0.1), how, "float16")
        for how in (None, {})
    )
    np.testing.assert_array_equal(found[0], expected[0])


@pytest.mark.parametrize(
    ("look_up", "make"),
    [
        (LOOK_UPS["gather"], train.Momentum),
        (LOOK_UPS["gather"], train.Adam),
        (LOOK_UPS["gather"], train.Ftrl),
        (LOOK_UPS["gather"], lambda: train.SGD(weight_decay=0.1)),
        (lambda g, table, ids: table[ids] + g.l2_loss(table), train.SGD),
        (lambda g, table, ids: g.gather_v2(table, ids % 3, 1), train.SGD),
    ],
)
def test_the_whole_table_is_updated_where_rows_would_differ(look_up, make):
    assert stepped(look_up, make, None)[1]


def test_a_gradient_that_is_fed_still_counts(g):
    table, sgd = g.variable(TABLE), train.SGD(1.0)
    ((gradient, _),) = pairs = sgd.compute_gradients(g.gather_v2(table, [1], 0))
    update = sgd.apply_gradients(pairs)
    with session_of(g) as session:
        session.run(update, {gradient: TABLE})
        assert not session.run(table).any()


def test_rows_that_a_negative_number_leaves_out(g):
    table = g.variable(np.zeros((3, 1), "f"))
    gradient = 2 * g.unsorted_segment_sum([[1.0], [10.0], [100.0]], [2, -1, 2], 3)
    update = train.SGD(1.0).apply_gradients([(gradient, table)], by_rows=True)
    with session_of(g) as session:
        session.run(update)
        assert session.run(table).ravel().tolist() == [0, 0, -202]


def test_a_step_changes_neither_earlier_results_nor_the_initial_value(g):
    table = g.variable(TABLE)
    update, start = train.SGD(1.0).minimize(g.gather_v2(table, [1], 0)), g.initializer()
    with session_of(g) as session:
        for _ in range(2):
            before = session.run(table)
            session.run(update)
            np.testing.assert_array_equal(before, TABLE)
            session.run(start)


def test_rows_of_a_reference_variable(g, tf):
    with tf.Graph().as_default() as graph:
        table = tf.compat.v1.get_variable("table", initializer=TABLE, use_resource=False)
        tf.identity(tf.nn.embedding_lookup(table, [1, 1]), "y")
    (table,) = g.import_graph_def(graph.as_graph_def()).variables
    update = train.Adagrad(1.0, 5.0).minimize(g["y:0"], table)
    assert "ScatterSub" in {op.type for op in walk.ancestors([update])}
    with session_of(g) as session:
        session.run(table.initializer)
        session.run(update)
        np.testing.assert_allclose((TABLE - session.run(table))[:, 0], np.eye(10)[1] * 2 / 3, 1e-5)
