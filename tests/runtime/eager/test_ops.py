"""Ops that run at once: their arguments, results, devices and refusals."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import tfc
from tests.support import evaluate, run_python
from tfc import TensorHandle, eager
from tfc.graph import nest
from tfc.graphdef import registry

RNG = np.random.default_rng(0)
IMAGES, MATRIX = RNG.random((2, 6, 6, 3), "f"), RNG.random((4, 6), "f")
CALLS = {
    "add_v2": ((MATRIX, 2), {}),
    "mat_mul": ((MATRIX, MATRIX), {"transpose_b": True}),
    "conv2d": ((IMAGES, RNG.random((3, 3, 3, 2), "f"), [1, 2, 2, 1], "SAME"), {}),
    "sum": ((MATRIX,), {"axis": [1], "keep_dims": True}),
    "cast": ((MATRIX * 9, "int8"), {}),
    "concat_v2": (([MATRIX, MATRIX, [[1] * 6]], 0), {}),
    "split": ((1, MATRIX, 3), {}),
    "top_kv2": ((MATRIX, 2), {}),
    "identity_n": (([MATRIX, np.arange(3)],), {}),
    "gather_v2": ((MATRIX, [[1], [0], [5], [2]], 1), {"batch_dims": 1}),
    "string_split_v2": ((["a b", "c\0 d"], " "), {}),
    "quantize_v2": ((MATRIX, 0.0, 1.0, tfc.quint8), {}),
    "range": ((0, 5, 2), {}),
    "const": (([1, 2], tfc.float64), {}),
    "stateless_random_normal": (([3], [1, 2]), {"dtype": tfc.float64}),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_function_gives_what_the_graph_s_method_does(g, name):
    args, keywords = CALLS[name]
    built = getattr(g, name)(*args, **keywords)
    handles = nest.map_leaves(lambda x: TensorHandle(x) if isinstance(x, np.ndarray) else x, args)
    for given in args, handles, handles:
        result = getattr(eager, name)(*given, **keywords)
        assert type(result) is (TensorHandle if isinstance(built, tfc.Output) else type(built))
        pairs = zip(*map(nest.flatten, (result, built, evaluate(built))), strict=True)
        for handle, output, expected in pairs:
            assert (handle.dtype, handle.shape) == (output.dtype, expected.shape)
            if handle.dtype.is_floating:
                np.testing.assert_allclose(handle, expected, rtol=1e-5)
            else:
                np.testing.assert_array_equal(handle.numpy(), expected)


def test_against_python_tensorflow_in_the_same_process(tf):
    args = CALLS["conv2d"][0]
    np.testing.assert_allclose(eager.conv2d(*args), tf.nn.conv2d(*args), rtol=1e-5)
    theirs = tf.constant(MATRIX)
    take = eager.from_dlpack if hasattr(theirs, "__dlpack__") else TensorHandle  # 2.16 lacks it.
    np.testing.assert_array_equal(take(theirs), MATRIX)


def test_every_op_is_offered_with_the_signature_of_its_method():
    assert registry.methods().keys() <= set(dir(eager))
    method = list(inspect.signature(tfc.Graph.conv2d).parameters.values())
    assert list(inspect.signature(eager.conv2d).parameters.values()) == method[1:]
    assert eager.conv2d.__doc__.split("\n")[1:] == tfc.Graph.conv2d.__doc__.split("\n")[1:]
    assert eager.op("AddV2", 1, 2, name="ignored").numpy() == 3
    assert eager.no_op() is None


def test_calls_that_differ_only_in_an_attribute_or_a_length_do_not_share_a_kernel():
    x = TensorHandle([-1.0])
    signs = [np.signbit(eager.leaky_relu(x, alpha=a).numpy()[0]) for a in (0.0, -0.0, 0.0)]
    assert signs == [True, False, True]
    assert [eager.add_n([x] * n).numpy()[0] for n in (1, 3, 2)] == [-1, -3, -2]
    assert [eager.const([n], "int32").numpy()[0] for n in (1, 2)] == [1, 2]
    assert [eager.cast(x, t).dtype for t in (np.int8, "int16", tfc.int64)] == [
        tfc.int8,
        tfc.int16,
        tfc.int64,
    ]


def test_a_list_that_holds_handles_is_packed():
    size = eager.size(MATRIX)
    assert eager.reshape(MATRIX, [size, 1]).shape == (24, 1)


def test_no_op_changes_its_input():
    x = TensorHandle([[1.0], [2.0]])
    assert eager.inplace_add(x, [0], [[5.0]]).numpy().tolist() == [[6], [2]]
    eager.neg(x)
    assert x.numpy().tolist() == [[1], [2]]
    x.numpy()[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[:] = 0
    assert x.numpy().tolist() == [[1], [2]]


def test_each_resource_is_new_unless_it_is_named():
    one, other = (eager.var_handle_op(tfc.int32, ()) for _ in range(2))
    eager.assign_variable_op(one, 1)
    eager.assign_variable_op(other, 2)
    assert [eager.read_variable_op(v, tfc.int32).numpy() for v in (one, other)] == [1, 2]
    tables = [eager.mutable_hash_table_v2(tfc.int64, tfc.int64) for _ in range(2)]
    eager.lookup_table_insert_v2(tables[0], np.int64([1]), np.int64([2]))
    assert [eager.lookup_table_size_v2(table).numpy() for table in tables] == [1, 0]
    eager.assign_variable_op(eager.var_handle_op(tfc.int32, (), shared_name="n"), 7)
    assert eager.read_variable_op(eager.var_handle_op(tfc.int32, (), shared_name="n"), "int32") == 7


def test_random_ops_draw_anew():
    assert len({float(eager.random_uniform([], tfc.float64, seed=1)) for _ in range(5)}) == 5


def test_functions_as_attributes():
    square = tfc.Function(lambda x: x * x, [(tfc.int64, ())])
    assert eager.partitioned_call([np.int64(3)], [tfc.int64], square)[0] == 9
    types = {"output_types": [tfc.int64], "output_shapes": [()]}
    dataset = eager.map_dataset(eager.range_dataset(0, 3, 1, **types), [], square, **types)
    iterator = eager.anonymous_iterator_v3(**types)
    eager.make_iterator(dataset, iterator)
    assert [int(eager.iterator_get_next(iterator, **types)[0]) for _ in range(3)] == [0, 1, 4]
    with pytest.raises(tfc.OutOfRangeError):
        eager.iterator_get_next(iterator, **types)


def variable_of(value):
    variable = eager.var_handle_op(tfc.float32, None)
    eager.assign_variable_op(variable, value)
    return variable


def adadelta_on_a_short_slot():
    slots = [variable_of(np.ones(size, "f")) for size in (900, 900, 1)]
    eager.resource_apply_adadelta(*slots, 1.0, 1.0, 1.0, np.ones(900, "f"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: eager.add_v2(TensorHandle(1.0), TensorHandle(1)), TypeError, "tfc.eager.cast"),
        (lambda: eager.add_v2(TensorHandle(1), 0.5), TypeError, "would lose values"),
        (lambda: eager.add_v2(1), TypeError, "also needs: y"),
        (lambda: eager.neg(tfc.Graph().constant(1)), TypeError, "part of a graph"),
        (lambda: eager.mat_mul(MATRIX, MATRIX, transpose=True), TypeError, "Did you mean"),
        (lambda: eager.mat_mul(MATRIX, MATRIX), ValueError, "(?i)matrix size"),
        (lambda: eager.add_n(TensorHandle(1.0) for _ in ()), ValueError, "at least 1"),
        (lambda: eager.max_pool(IMAGES, [1, 0, 0, 1], [1] * 4, "SAME"), ValueError, "positive"),
        (lambda: eager.max_pool(IMAGES, [1] * 4, [1] * 4, "same"), ValueError, "It takes"),
        (lambda: eager.rfft(MATRIX, [0]), ValueError, "fft_length"),
        (adadelta_on_a_short_slot, ValueError, "same_shape"),
        (lambda: eager.abort(), ValueError, "end this process"),
        (lambda: eager.switch(1.0, True), NotImplementedError, "only in a graph"),
        (lambda: eager.variable_v2((), tfc.float32), NotImplementedError, "only in a graph"),
        (lambda: eager.xla_replica_id(), NotImplementedError, "only in a graph"),
        (lambda: eager.fill([2**20] * 3, 1.0), MemoryError, "OOM"),
        (lambda: eager.op("AddV3", 1, 1), KeyError, "Did you mean"),
        (lambda: eager.reduce_sum, AttributeError, "Did you mean 'sum'"),
        (lambda: eager.constant, AttributeError, "tfc.TensorHandle"),
        (lambda: variable_of(1.0).numpy(), TypeError, "opaque"),
        (lambda: TensorHandle(1.0, device="cpu:7"), ValueError, "cpu_devices=8"),
        (lambda: tfc.Context(target="grpc://localhost:1"), ValueError, "no target="),
    ],
)
def test_mistakes(call, error, message):
    for _ in range(2):
        with pytest.raises(error, match=message):
            call()
    assert eager.add_v2(1, 2) == 3


def test_a_condition_on_values_is_judged_in_every_call():
    assert eager.rfft(MATRIX, [6]).shape == (4, 4)
    with pytest.raises(tfc.InvalidArgumentError, match="fft_length"):
        eager.rfft(MATRIX, [0])


def test_printing():
    x = TensorHandle([1.5, 2])
    assert repr(x) == "<tfc.TensorHandle float32 [2]: [1.5, 2. ]>"
    assert (str(x), f"{x[0]:.2f}") == ("[1.5 2. ]", "1.50")
    assert repr(TensorHandle("a")) == "<tfc.TensorHandle string []: b'a'>"
    assert len(repr(TensorHandle(np.zeros((999, 999))))) < 400
    assert repr(variable_of(1.0)) == "<tfc.TensorHandle resource []>"
    x.close()
    assert repr(x) == "<tfc.TensorHandle closed>"
    with pytest.raises(tfc.ClosedError):
        eager.neg(x)


@pytest.mark.parametrize("dtype", [tfc.bool, tfc.bfloat16, tfc.qint8, tfc.complex128, tfc.string])
def test_copies_and_pickles_keep_dtype_and_values(dtype):
    x = TensorHandle([b"a\0", b""] if dtype is tfc.string else [True, False], dtype)
    for other in copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), TensorHandle(x):
        assert (other.dtype, other.numpy().tolist()) == (dtype, x.numpy().tolist())


def test_a_handle_stays_on_its_device():
    with tfc.Context(cpu_devices=2) as context, context.as_default():
        x = TensorHandle(MATRIX, device="cpu:1")
        for result in eager.neg(x), 1 + x, eager.add_v2(TensorHandle(1.0), x)[0], copy.copy(x):
            assert result.device.endswith("CPU:1") and "on CPU:1" in repr(result)
        assert tfc.image.resize(x, (2, 2)).device == x.device
        with eager.device("cpu:0"):
            assert eager.neg(x).device.endswith("CPU:0")
        with eager.device("cpu:1"):
            assert TensorHandle(1).device == eager.range(0, 3, 1).device == x.device
        assert eager.range(0, 3, 1).device.endswith("CPU:0")
    assert tfc.Context.default() is not context


def test_contexts_do_not_mix_and_handles_outlive_theirs():
    with tfc.Context() as context:
        x = TensorHandle([1.0], context=context)
        with pytest.raises(tfc.InvalidArgumentError, match="two contexts"):
            eager.add_v2(x, TensorHandle(1.0))
        y = eager.add_v2(x, 1)
        assert y.context is context
    assert y.numpy() == 2 and TensorHandle(y) + 1 == 3
    with pytest.raises(tfc.ClosedError, match="Context"):
        eager.add_v2(x, 1)


@pytest.mark.parametrize(
    "builder",
    [
        lambda x: tfc.image.resize(x, (70, 90), "bicubic", "torch"),
        lambda x: tfc.image.resize([x[0], x[1]], TensorHandle([3, 4])),
        lambda x: tfc.image.resize_3d(x[None], (3, 3, 3)),
        lambda x: tfc.image.resize_volumes(x[None], 1, 2, 2),
        lambda x: tfc.nn.lrn(x, tfc.nn.LRNConfig()),
        lambda x: tfc.nn.lrn_grad(IMAGES, x, tfc.nn.LRNConfig()),
        lambda x: tfc.traced(lambda v: {"dx": v.graph.add_gradients(v * v, v)})(x)["dx"],
    ],
)
def test_builders_give_handles_for_handles(builder):
    result, expected = builder(TensorHandle(IMAGES)), builder(IMAGES)
    assert (type(result), type(expected)) == (TensorHandle, np.ndarray)
    np.testing.assert_array_equal(result, expected)


def test_handles_are_feeds_and_constants(g):
    x, text = g.placeholder(tfc.float32, (None, 6)), g.placeholder(tfc.string)
    feeds = {x: TensorHandle(MATRIX), text: TensorHandle([b"a\0"])}
    total, echo = evaluate([g.add_v2(x, TensorHandle(MATRIX)), g.identity(text)], feeds)
    np.testing.assert_array_equal(total, 2 * MATRIX)
    assert echo.tolist() == [b"a\0"]
    assert g.constant(TensorHandle([1], tfc.qint8)).dtype is tfc.qint8


def test_a_model_s_first_result_imports_none_of_it():
    run_python(
        """
        import sys
        tfc.load("examples/digits.pb")(np.zeros((1, 8, 8, 1), "f"))
        words = ("eager", "dlpack", "non_finite", "suggestions", "captures")
        assert not [m for m in sys.modules if m.startswith("tfc") and any(w in m for w in words)]
        """
    )


def test_a_remembered_call_sees_changed_arguments():
    x, axes, ksize = TensorHandle(IMAGES), np.array([0]), [1, 2, 2, 1]
    for axis in 0, 1, 0:
        axes[0] = axis
        np.testing.assert_allclose(eager.sum(x, axes), IMAGES.sum(axis), rtol=1e-5)
    for size in 2, 3, 2:
        ksize[1] = size
        assert eager.max_pool(x, ksize, [1] * 4, "VALID").shape[1] == 7 - size
    for keep in True, False:
        assert eager.sum(x, 0, keep_dims=keep).ndim == 3 + keep
    for size in 2, 3:
        assert eager.space_to_depth(x, TensorHandle(size)).shape[1] == 6 // size
