"""The recurrent kernel, on every machine, against TensorFlow's ops and against Keras."""

from functools import cache

import numpy as np
import pytest

import tfc
from tests.native.remote import scrambled
from tfc import eager
from tfc.native import recurrent
from tfc.native.recurrent import ACTIVATIONS, GATES, Cell

KINDS = [("lstm", False), ("gru", False), ("gru", True), ("simple", False)]
BY_OPS = {
    **{name: getattr(eager, name) for name in ("tanh", "sigmoid", "relu", "relu6", "elu", "selu")},
    "softsign": eager.softsign,
    "linear": lambda x: x,
    "silu": lambda x: x * np.asarray(eager.sigmoid(x)),
    "hard_sigmoid_fifth": lambda x: eager.maximum(eager.minimum(x * 0.2 + 0.5, 1.0), 0.0),
    "hard_sigmoid_sixth": lambda x: eager.relu6(x + 3) * (1 / 6),
}


def weights_for(rng, kind, reset_after, features, units):
    width = GATES[kind] * units
    shapes = (features, width), (units, width), (2, width) if reset_after else (width,)
    return [
        (rng.standard_normal(shape) * 0.5 / (1 + shape[0]) ** 0.5).astype("f") for shape in shapes
    ]


@np.errstate(all="ignore")
def step_by_step(kind, weights, options, x, mask, state, masked):
    """Keras's formulas, with TensorFlow's activations."""
    (kernel, feedback, bias), units = weights, len(weights[1])

    def act(x, option="activation"):
        return np.asarray(BY_OPS[options[option]](np.ascontiguousarray(x)))

    def gate(x):
        return act(x, "recurrent_activation")

    y, previous = np.zeros((*x.shape[:2], units), "f"), 0
    for step in range(x.shape[1]):
        h, driven = state[0], x[:, step] @ kernel + np.atleast_2d(bias)[0]
        fed = h @ feedback + (bias[1] if options["reset_after"] else 0)
        if kind == "simple":
            new = [act(driven + fed)]
        elif kind == "lstm":
            write, keep, candidate, show = np.hsplit(driven + fed, 4)
            memory = gate(keep) * state[1] + gate(write) * act(candidate)
            new = [gate(show) * act(memory), memory]
        else:
            update, reset = np.hsplit(gate((driven + fed)[:, : 2 * units]), 2)
            last = np.s_[:, 2 * units :]
            inner = reset * fed[last] if options["reset_after"] else (reset * h) @ feedback[last]
            new = [update * h + (1 - update) * act(driven[last] + inner)]
        counts = mask[:, step, None]
        state = [np.where(counts, *pair) for pair in zip(new, state, strict=True)]
        otherwise = {"state": state[0], "zero": 0, "previous": previous}[masked]
        y[:, step] = previous = np.where(counts, state[0], otherwise)
    return y, state


@cache
def cases():
    rng, found = np.random.default_rng(0), []
    for number in range(44):
        kind, reset_after = KINDS[number % 4]
        batch, steps = [(1, 53), (2, 7), (3, 1), (8, 9), (13, 5), (27, 3), (1, 4)][number % 7]
        features, units = rng.choice([1, 3, 16, 21]), rng.choice([1, 5, 16, 33, 48])
        options = {
            "activation": ACTIVATIONS[number % len(ACTIVATIONS)],
            "recurrent_activation": rng.choice([a for a in ACTIVATIONS if "sigmoid" in a]),
            "reset_after": reset_after,
        }
        weights = weights_for(rng, kind, reset_after, features, units)
        x = rng.standard_normal((batch, steps, features), "f")
        if number % 3 == 0:
            x[0, steps // 2, 0] = rng.choice([np.nan, np.inf, -np.inf])
        mask = rng.random((batch, steps)) < rng.choice([0.6, 1])
        state = [*rng.standard_normal((1 + (kind == "lstm"), batch, units), "f")]
        given = x, mask, state, rng.choice(["state", "zero", "previous"])
        expected = step_by_step(kind, weights, options, *given)
        found.append((Cell(kind, *weights, **options), *given, expected, str((number, options))))
    return found


def test_any_strides_and_threads_give_tensorflows_values(every_machine, rng):
    for cell, x, mask, state, masked, expected, about in cases():
        y, last = recurrent.run(
            cell, x, mask, state, return_sequences=True, masked=masked, threads=1
        )
        np.testing.assert_allclose(y, expected[0], 1e-5, 1e-5, err_msg=about)
        np.testing.assert_allclose(last, expected[1], 1e-5, 1e-5, err_msg=about)
        backwards = [scrambled(rng, array[:, ::-1]) for array in (x, mask)]
        again = recurrent.run(cell, *backwards, state, go_backwards=True, masked=masked, threads=3)
        np.testing.assert_array_equal([again.output, *again.state], [y[:, -1], *last], about)


def test_both_ways_are_two_runs(every_machine):
    for cell, x, mask, state, masked, _, about in cases()[::3]:
        for each_step in False, True:
            options = {"return_sequences": each_step, "masked": masked}
            other = [part + 1 for part in state]
            forward = recurrent.run(cell, x, mask, state, **options)
            backward = recurrent.run(cell, x, mask, other, go_backwards=True, **options)
            both = recurrent.run_both_ways(cell, cell, x, mask, state + other, **options)
            turned = backward.output[:, ::-1] if each_step else backward.output
            np.testing.assert_array_equal(both.output, np.concatenate([forward.output, turned], -1))
            np.testing.assert_array_equal(both.state, forward.state + backward.state, about)


def test_activations_over_the_whole_range(every_machine):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 300), np.linspace(0, 100, 999), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype("f")
    for name in ACTIVATIONS:
        cell = Cell("simple", np.ones((1, 1), "f"), np.zeros((1, 1), "f"), activation=name)
        with np.errstate(all="ignore"):
            expected = np.asarray(BY_OPS[name](x))
        result = recurrent.run(cell, x[:, None, None]).output[:, 0]
        np.testing.assert_allclose(
            result, expected, 2e-6, 0 if name == "tanh" else 3e-7, err_msg=name
        )


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize(("kind", "reset_after"), KINDS)
@pytest.mark.filterwarnings("ignore:.*mask attached")
def test_matches_keras(package, kind, reset_after, tf, rng):
    layers, is_old = pytest.importorskip(package).layers, package == "tf_keras"
    options = {"reset_after": reset_after} if kind == "gru" else {}
    ours = {"recurrent_activation": "hard_sigmoid_fifth" if is_old else "hard_sigmoid_sixth"}
    theirs = {} if kind == "simple" else {"recurrent_activation": "hard_sigmoid"}
    weights = weights_for(rng, kind, reset_after, 3, 5)
    cell = Cell(kind, *weights, **options, **ours)
    x, mask = rng.standard_normal((4, 6, 3), "f") * 3, rng.random((4, 6)) < 0.6
    mask[0] = False
    state = [*rng.standard_normal((cell.parts, 4, 5), "f")]
    for backwards, zeros in (False, False), (True, False), (True, True):
        flags = {"return_sequences": True, "go_backwards": backwards}
        layer = getattr(layers, "SimpleRNN" if kind == "simple" else kind.upper())(
            5, return_state=True, zero_output_for_mask=zeros, **flags, **options, **theirs
        )
        given = {"mask": tf.constant(mask), "initial_state": [*map(tf.constant, state)]}
        layer(tf.constant(x), **given)
        layer.set_weights(weights)
        y, *last = layer(tf.constant(x), **given)
        masked = "zero" if zeros else "previous"
        result = recurrent.run(cell, x, mask, state, masked=masked, **flags)
        np.testing.assert_allclose(result.output, y, atol=1e-5)
        np.testing.assert_allclose(result.state, last, atol=1e-5)


def test_sizes_of_zero(every_machine, rng):
    cell, state = Cell("gru", *weights_for(rng, "gru", False, 0, 2)), [np.ones((3, 2), "f")]
    assert recurrent.run(cell, np.zeros((0, 4, 0), "f")).output.shape == (0, 2)
    y, last = recurrent.run(cell, np.zeros((3, 0, 0), "f"), state=state)
    np.testing.assert_array_equal([y, *last], [np.zeros((3, 2)), *state])
    assert np.isfinite(recurrent.run(cell, np.zeros((3, 2, 0), "f")).output).all()


def test_c_sees_nothing_that_does_not_fit(rng):
    weights, x = weights_for(rng, "lstm", False, 3, 2), np.zeros((1, 4, 3), "f")
    cell, part = Cell("lstm", *weights), np.zeros((1, 2), "f")
    for call, message in [
        (lambda: Cell("gru", *weights), "3 columns for each unit"),
        (lambda: Cell("lstm", *weights[:2], weights[2][1:]), "4 columns for each unit"),
        (lambda: Cell("lstm", weights[0].astype("d"), *weights[1:]), "float32"),
        (lambda: Cell("lstm", *weights, activation="gelu"), "tanh, sigmoid"),
        (lambda: Cell("lstm", *weights, reset_after=True), "for a GRU"),
        (lambda: recurrent.run(cell, x[..., :2]), r"\[batch, steps, 3\]"),
        (lambda: recurrent.run(cell, x, np.ones((1, 3), bool)), r"bool \[1, 4\]"),
        (lambda: recurrent.run(cell, x, state=[part]), "state's parts"),
        (lambda: recurrent.run(cell, x, masked="none"), "'previous'"),
    ]:
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            call()
