"""Gradients through real models, against Python TensorFlow's."""

import numpy as np
import pytest

import tfc
from tests.support import Case


@pytest.mark.parametrize("name", ["dl4j_lrn", "espcn_x3", "konduit_lenet", "tract_hey_snips"])
def test_input_gradient_of_a_frozen_model(tf, rng, name):
    case, g = Case(name), tfc.Graph()
    data, feeds = case.path.read_bytes(), case.feed_values()
    g.import_graph_def(data)
    x, y = g.output(case.feeds[0]), g.output(case.fetches[-1])
    feeds = {g.output(key).name: value for key, value in feeds.items()}
    with tfc.Session(g) as session:
        weights = rng.normal(size=session.run(y, feeds).shape).astype(y.dtype.numpy)
        found = session.run(g.add_gradients(y, x, g.constant(weights)), feeds)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        definition = tf.compat.v1.GraphDef.FromString(data)
        ends = tf.import_graph_def(definition, {}, [y.name, x.name], name="")
        (expected,) = session.run(tf.gradients(*ends, weights), feeds)
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
