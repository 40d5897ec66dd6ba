import numpy as np
import pytest

import tfc
from tests.support import evaluate


@pytest.mark.parametrize(("dtype", "runs"), [(tfc.float32, True), (tfc.qint8, False)])
def test_a_kernel_is_listed_exactly_if_the_op_runs(g, dtype, runs):
    assert any(kernel.accepts(T=dtype) for kernel in tfc.kernels("AddN", "cpu")) is runs
    x = g.placeholder(dtype)
    y, feeds = g.add_n([x, x]), {x: np.ones((1, 1), dtype)}
    if runs:
        assert evaluate(y, feeds) == 2
    else:
        with pytest.raises(tfc.Error, match="OpKernel"):
            evaluate(y, feeds)


@pytest.mark.parametrize("op_type", ["MatMul", "Reshape", "ResizeArea", "Cast"])
def test_the_kernels_are_those_that_python_tensorflow_lists(tf, op_type):
    from tensorflow.python.framework import kernels

    expected = [
        (
            k.device_type,
            sorted((c.name, list(c.allowed_values.list.type)) for c in k.constraint),
            tuple(k.host_memory_arg),
        )
        for k in kernels.get_registered_kernels_for_op(op_type).kernel
    ]
    found = [
        (
            k.device_type,
            sorted((name, [t.code for t in types]) for name, types in k.constraints.items()),
            k.host_memory,
        )
        for k in tfc.kernels(op_type)
    ]
    assert found and sorted(found) == sorted(expected)


def test_image_decoding_has_no_gpu_kernel():
    assert tfc.kernels("DecodePng", "CPU") and not tfc.kernels("DecodePng", "GPU")


def test_a_misspelt_op_gets_the_nearest_name():
    with pytest.raises(tfc.NotFoundError, match="'MatMul'"):
        tfc.kernels("Matmul")
