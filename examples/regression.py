"""Fit a linear regression with gradient steps that are built by hand."""

import numpy as np

import tfc


def main():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 3)).astype(np.float32)
    targets = features @ [2.0, -3.0, 0.5] + 1.0 + rng.normal(0, 0.1, 500)

    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    y = g.placeholder(tfc.float32, (None,), name="y")
    weights = g.variable(np.zeros(3, np.float32), name="weights")
    bias = g.variable(0.0, name="bias")
    loss = g.mean(g.square(x @ weights + bias - y), 0)

    variables = [weights, bias]
    gradients = g.add_gradients(loss, variables)
    # No variable may change while the loss or another gradient still has to read it.
    with g.control_dependencies([loss, gradients]):
        updates = [v.assign_sub(0.1 * dv) for v, dv in zip(variables, gradients, strict=True)]

    with tfc.Session(g) as session:
        session.run(g.initializer())
        step = session.prepare(feeds=[x, y], fetches=[loss, updates])
        for number in range(101):
            value, _ = step(features, targets)
            if number % 25 == 0:
                print(f"step {number:3}: loss {value:.4f}")
        found_weights, found_bias = session.run(variables)
    print("weights:", *(f"{weight:.2f}" for weight in found_weights), f"bias: {found_bias:.2f}")


if __name__ == "__main__":
    main()
