"""The LRN kernel, on every machine, against libtensorflow's ops."""

from functools import cache

import numpy as np
import pytest

import tfc
from tests.native.remote import scrambled
from tfc.native import lrn as kernel
from tfc.nn import LRNConfig, lrn, lrn_grad, lrn_grad_plain, lrn_plain


@cache
def cases():
    rng, found = np.random.default_rng(0), []
    for number in range(48):
        config = LRNConfig(
            n=rng.choice([1, 2, 3, 4, 5, 5, 9, 20]),
            alpha=rng.choice([1e-4, 0.7]),
            beta=(0.75, 0.5, 1.0, 0.3, 2.0, -0.4)[number % 6],
            k=rng.choice([0.5, 2.0]),
            like=str(rng.choice(["cudnn", "torch"])),
            within_channel=rng.random() < 0.4,
        )
        shape = list(rng.choice([1, 2, 3, 7], rng.integers(3, 6)))
        shape[rng.integers(len(shape))] = rng.choice([8, 17, 96, 301])
        data_format = rng.choice(["channels_first", "channels_last"])
        x, dy = rng.standard_normal((2, *shape), "f")
        if number % 5 == 0:
            x.flat[rng.integers(0, x.size, 3)] = np.nan, np.inf, 1e12
        y, dx = (
            f(*a, config, data_format, device="cpu") for f, a in ((lrn, [x]), (lrn_grad, [x, dy]))
        )
        found.append((x, dy, (config, data_format), y, dx))
    return found


def test_any_strides_and_threads_give_the_graphs_values(every_machine, rng):
    for x, dy, arguments, *expected in cases():
        about = str((x.shape, arguments))
        results = [lrn(x, *arguments, threads=1), lrn_grad(x, dy, *arguments, threads=1)]
        np.testing.assert_allclose(results, expected, 2e-5, 1e-5, err_msg=about)
        y, dx = x.copy(), dy.copy()
        lrn_plain(y, y, *arguments, threads=3)
        lrn_grad_plain(scrambled(rng, x), dx, dx, *arguments, threads=3)
        np.testing.assert_array_equal([y, dx], results, about)


@pytest.mark.parametrize("beta", [0.75, 0.5, 0.3, 1.0, 2.0, 7.3, -0.6, 0.0, 1e9])
def test_powers_are_right_over_the_whole_range(beta, every_machine):
    x = np.concatenate([np.geomspace(1e-18, 1e19, 997), [0, np.inf, np.nan]]).astype("f")[:, None]
    for k in 0.0, -3.0:
        with np.errstate(all="ignore"):
            power = ((x * x + np.float32(k)).astype("d") ** -beta).astype("f")
            expected = x * np.where(np.abs(power) < np.finfo("f").tiny, 0, power)
        result = kernel.lrn(kernel.Window((1,), 0, 0, k, 1.0, beta), x)
        np.testing.assert_allclose(result, expected, 1e-6, 1e-37)


def test_a_result_that_overlaps_its_input(rng):
    memory = rng.standard_normal(9001, "f")
    x, result = memory[:-1].reshape(1, 1000, 9), memory[1:].reshape(1, 1000, 9)
    expected = lrn(x, LRNConfig(alpha=1.0))
    np.testing.assert_array_equal(lrn_plain(x, result, LRNConfig(alpha=1.0)), expected)


def test_c_sees_nothing_that_does_not_fit():
    x, window = np.ones((2, 3, 4), "f"), kernel.Window((2,), 1, 1, 1.0, 1.0, 0.5)
    for call, message in [
        (lambda: kernel.lrn(window, x.astype("d")), "float32"),
        (lambda: kernel.lrn(window, x, x[:1]), "one shape"),
        (lambda: kernel.lrn(window, x, result=np.ones_like(x, order="F")), "contiguous"),
        (lambda: kernel.lrn(window._replace(axes=(0, 2)), x), "in a row"),
        (lambda: kernel.lrn(window._replace(axes=(3,)), x), "in a row"),
        (lambda: kernel.lrn(window._replace(axes=(-1,)), x), "in a row"),
        (lambda: kernel.lrn(window._replace(before=-1), x), "not negative"),
    ]:
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            call()
    assert kernel.lrn(window, x[:, :, :0]).shape == (2, 3, 0)
