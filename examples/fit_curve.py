"""Fit a small network to noisy points with RMSProp, and plot the curve.

python examples/fit_curve.py curve.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tfc

STEPS = 3000
NOISE = 0.1


def true_curve(x):
    return np.sin(2 * x) * np.exp(-(x**2) / 8)


def fit(xs, ys, grid):
    """Return the fitted values at `grid`, and the loss at each step."""
    g, weights = tfc.Graph(), tfc.train.initializers.glorot_uniform(seed=0)

    def dense(x, width):
        return x @ g.variable(weights((x.shape[1], width))) + g.variable(np.zeros(width, "f"))

    x, target = g.placeholder(tfc.float32, (None, 1)), g.placeholder(tfc.float32, (None, 1))
    y = dense(g.tanh(dense(g.tanh(dense(x, 24)), 24)), 1)
    loss = g.mean(g.square(y - target), [0, 1])
    update = tfc.train.RMSProp(lambda step: 0.02 * 0.02 ** (step / STEPS)).minimize(loss)

    with tfc.Session(g) as session:
        session.run(g.initializer())
        step = session.prepare([x, target], [loss, update])
        losses = [step(xs, ys)[0] for _ in range(STEPS)]
        return session.run(y, {x: grid}), losses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", type=Path, nargs="?", default=Path("curve.png"))
    picture = parser.parse_args().picture

    rng = np.random.default_rng(0)
    xs = rng.uniform(-4, 4, (200, 1)).astype("f")
    ys = (true_curve(xs) + rng.normal(0, NOISE, xs.shape)).astype("f")
    grid = np.linspace(-4, 4, 300, dtype="f")[:, None]
    fitted, losses = fit(xs, ys, grid)

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    left.scatter(xs, ys, s=8, color="0.6", label="samples")
    left.plot(grid, true_curve(grid), "--", color="0.2", label="true curve")
    left.plot(grid, fitted, linewidth=2, label="fit")
    left.set(xlabel="x", ylabel="y")
    left.legend()
    right.semilogy(losses)
    right.set(xlabel="step", ylabel="mean squared error")
    figure.savefig(picture)

    error = np.sqrt(np.mean((fitted - true_curve(grid)) ** 2))
    print(f"distance from the true curve: {error:.3f} (noise: {NOISE})")
    print(f"wrote {picture}")


if __name__ == "__main__":
    main()
