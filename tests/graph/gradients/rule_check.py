"""Checks gradient rules against central differences along random directions."""

import dataclasses
import zlib
from collections.abc import Callable
from itertools import chain

import numpy as np

import tfc

VIEWS = {
    "static": lambda shape: shape,
    "unknown batch": lambda shape: (None, *shape[1:]) if shape else (),
    "unknown sizes": lambda shape: (None,) * len(shape),
    "unknown rank": lambda shape: None,
}


@dataclasses.dataclass
class Case:
    name: str
    build: Callable  # Given the graph and one tensor per input, returns outputs.
    inputs: tuple  # Arrays, or shapes to be filled from `span`.
    dtype: type = np.float64
    span: tuple = (-1.0, 1.0)
    order: int = 2
    views: tuple = tuple(VIEWS)
    step: float | None = None

    def arrays(self, rng):
        return [
            x.astype(self.dtype) if isinstance(x, np.ndarray) else self._random(rng, x)
            for x in self.inputs
        ]

    def _random(self, rng, shape):
        # Evenly spaced and shuffled, so that no step crosses a tie.
        count, (low, high) = int(np.prod(shape)), self.span
        places = (rng.permutation(count) + rng.uniform(0.2, 0.4)) / max(count, 1)
        values = (low + (high - low) * places).reshape(shape)
        if np.issubdtype(self.dtype, np.complexfloating):
            values = values + 1j * rng.uniform(0.2, 0.8, shape)
        return np.asarray(values, self.dtype)


def case(name, build, *inputs, **options):
    return Case(name, build, inputs, **options)


def op(op_type, *inputs, then=(), pick=None, **keywords):
    """A case of one op. `then` are its arguments after the inputs; `pick` chooses outputs."""
    fields = {field.name for field in dataclasses.fields(Case)}
    options = {key: keywords.pop(key) for key in fields & set(keywords)}

    def build(g, *xs):
        outputs = g.op(op_type, *xs, *then, **keywords).outputs
        return outputs if pick is None else [outputs[i] for i in pick]

    return Case(op_type, build, inputs, **options)


def _noise(rng, like):
    values = rng.uniform(-1, 1, like.shape)
    if np.iscomplexobj(like):
        values = values + 1j * rng.uniform(-1, 1, like.shape)
    return np.asarray(values, like.dtype)


def _dot(firsts, seconds):
    pairs = zip(firsts, seconds, strict=True)
    return sum(np.vdot(a.astype(complex), b.astype(complex)).real for a, b in pairs)


def tower(g, case, arrays, view):
    """Return placeholders and levels. Each level is the gradient of the one before it.

    A level is (outputs, their weights), and the weights are inputs of the levels after it.
    """
    xs = [g.placeholder(a.dtype, VIEWS[view](a.shape)) for a in arrays]
    ys = case.build(g, *xs)
    ys = [ys] if isinstance(ys, tfc.Output) else list(ys)
    ys = [y for y in ys if y.dtype.is_floating or y.dtype.is_complex]
    levels = []
    for _ in range(case.order):
        weights = [g.placeholder(y.dtype, y.shape) for y in ys]
        levels.append((ys, weights))
        grads = g.add_gradients(ys, xs, weights)
        ys = [g.zeros_like(x) if d is None else d for x, d in zip(xs, grads, strict=True)]
        xs = xs + weights
    return xs, [*levels, (ys, [])]


def check(case):
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    arrays = case.arrays(rng)
    g = tfc.Graph()
    towers = [tower(g, case, arrays, view) for view in case.views]
    xs, levels = towers[0]
    with tfc.Session(g) as session:
        # Later levels have the shapes of the inputs so far, so one run gives all the weights'.
        values = arrays + [
            _noise(rng, np.asarray(y))
            for y in session.run(levels[0][0], dict(zip(xs, arrays, strict=False)))
        ]
        counts = [len(arrays), len(values)]
        for _ in range(case.order - 1):
            values += [_noise(rng, value) for value in values[: counts[-2]]]
            counts.append(len(values))
        feeds = [x for inputs, _ in towers for x in inputs]
        fetches = [[ys for ys, _ in its_levels] for _, its_levels in towers]
        prepared = session.prepare(feeds=feeds, fetches=fetches)

        def run(values):
            return prepared(*values * len(towers))

        results = run(values)
        single = any(np.finfo(v.dtype).bits < 64 for v in values)
        tolerance = 5e-3 if single else 1e-6
        for view, found in zip(case.views[1:], results[1:], strict=True):
            for got, expected in zip(chain(*found), chain(*results[0]), strict=True):
                assert got.shape == expected.shape, view
                np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=view)
        step = case.step or (2e-3 if single else 1e-6)
        for i, value in enumerate(values[: counts[-2]]):
            direction = _noise(rng, value)
            ahead, behind = (
                run([*values[:i], np.asarray(value + s * direction), *values[i + 1 :]])[0]
                for s in (step, -step)
            )
            for level in range(case.order):
                if i >= counts[level]:
                    continue
                weights = values[counts[level] : counts[level + 1]]
                slope = (_dot(weights, ahead[level]) - _dot(weights, behind[level])) / (2 * step)
                grad = results[0][level + 1][i]
                assert grad.shape == value.shape, f"order {level + 1}, input {i}"
                np.testing.assert_allclose(
                    _dot([grad], [direction]),
                    slope,
                    rtol=tolerance,
                    atol=tolerance,
                    equal_nan=False,
                    err_msg=f"order {level + 1}, input {i}",
                )
