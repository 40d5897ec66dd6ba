"""examples/regression.py and examples/loop.py."""

import re

import numpy as np

from tests.support import run_process


def test_regression_finds_the_coefficients():
    last = run_process("examples/regression.py").stdout.splitlines()[-1]
    found = [float(number) for number in re.findall(r"-?\d+\.\d+", last)]
    np.testing.assert_allclose(found, [2, -3, 0.5, 1], atol=0.03)


def test_loop_prints_the_sequence_and_the_derivative():
    assert run_process("examples/loop.py").stdout.splitlines() == [
        "Collatz: 6 3 10 5 16 8 4 2 1",
        f"root of 2: {2**0.5:.6f}, derivative: {0.5 / 2**0.5:.6f}",
    ]
