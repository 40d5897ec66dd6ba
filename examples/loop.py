"""Run loops inside a graph: a Collatz sequence, and a square root with its derivative."""

import numpy as np

import tfc


def collatz(start):
    """Return the sequence from `start` down to 1. The state grows by one number a step."""
    g = start.graph

    def extend(numbers):
        n = numbers[-1:]
        following = g.cond(g.equal(n[0] % 2, 0), lambda: n // 2, lambda: 3 * n + 1)
        return g.concat_v2([numbers, following], 0)

    return g.while_loop(lambda numbers: numbers[-1] > 1, extend, start[None])


def square_root(a):
    """Return the root of `a` by Newton's method, in as many steps as it takes."""
    return a.graph.while_loop(
        lambda x: abs(x * x - a) > 1e-12 * a, lambda x: (x + a / x) / 2, np.float64(1)
    )


def main():
    g = tfc.Graph()
    start, a = g.placeholder(tfc.int64, ()), g.placeholder(tfc.float64, ())
    sequence, root = collatz(start), square_root(a)
    slope = g.add_gradients(root, a)
    with tfc.Session(g) as session:
        print("Collatz:", *session.run(sequence, {start: 6}))
        value, derivative = session.run([root, slope], {a: 2})
        print(f"root of 2: {value:.6f}, derivative: {derivative:.6f}")


if __name__ == "__main__":
    main()
