"""Each mistake that makes libtensorflow crash, hang or mislead, made through the public API."""

import multiprocessing
import os
import signal
import tempfile
import threading

import numpy as np
import pytest

import tfc
from tests.children import Child
from tests.support import evaluate, run_python
from tfc.capi import protos

child = Child()


def simple():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 2), name="x")
    return g, x, g.neg(x, name="y")


def blocked(g):
    return g.queue_dequeue_v2(g.fifo_queue_v2([tfc.int32]), [tfc.int32])


def endless(g):
    return g.while_loop(lambda i: i >= 0.0, lambda i: (i + 1.0,), (g.constant(0.0),))


# Mistakes that kill the process.


@pytest.mark.parametrize("index", [1, 5, -2, 2**31 - 1, 2**70])
@child
def test_an_output_or_input_out_of_range(index):
    g, _, y = simple()
    for make in tfc.Output, tfc.Input, tfc.Operation.__getitem__:
        with pytest.raises(IndexError):
            make(y.operation, index)
    with pytest.raises(tfc.NotFoundError):
        tfc.Session(g).run(f"y:{index}")


@child
def test_the_index_of_an_output_cannot_be_moved_out_of_range():
    g, x, y = simple()
    with pytest.raises((AttributeError, IndexError)):
        y.index = 2**30
        y.dtype, y.shape, g.add_gradients(y, x)


@pytest.mark.parametrize("dims", [[-1], [2, -5], [2**40, 2**40], [1] * 300, [2**70]])
@child
def test_a_tensor_of_an_impossible_shape(dims):
    for make in tfc.Tensor.allocate, lambda dtype, shape: tfc.empty(shape, dtype):
        with pytest.raises(ValueError):
            make(tfc.float32, dims)


@pytest.mark.parametrize("dtype", ["float32", "string"])
@child
def test_a_tensor_that_memory_cannot_hold(dtype):
    for size in 2**46, 2**62:
        with pytest.raises(MemoryError):
            tfc.Tensor.allocate(dtype, [size])


@child
def test_a_tensor_of_an_invalid_dtype():
    for dtype in 999, 0, tfc.DType("made_up", 999, "f", "float32"), tfc.resource, tfc.variant:
        with pytest.raises(TypeError):
            tfc.Tensor.allocate(dtype, [2])


@child
def test_a_dimension_out_of_range_and_a_null_tensor():
    with pytest.raises(IndexError):
        tfc.Tensor([1.0]).shape[3]
    with pytest.raises(TypeError):
        tfc.Tensor.from_handle(tfc.capi.ffi.NULL, owned=True)


@child
def test_new_string_cells_are_empty_and_large_ones_are_freed_once():
    for _ in range(20):
        tfc.Tensor(np.full(3000, 0xFD, np.uint8)).close()
        with tfc.Tensor.allocate(tfc.string, [125]) as tensor:
            assert tensor.numpy().tolist() == [b""] * 125
    g = tfc.Graph()
    text, kept = g.placeholder(tfc.string, ()), g.variable(b"")
    with tfc.Session(g) as session:
        session.run(kept.assign(text), {text: b"a" * 999})
        assert session.run(g.identity(text), {text: b"b" * 999}) == b"b" * 999
        assert session.run(kept) == b"a" * 999


@pytest.mark.parametrize("shape", [[2**40, 2**40], [-5], [1] * 300])
@child
def test_a_shape_attribute_that_is_impossible(shape):
    g, _, y = simple()
    for use in lambda: g.placeholder(tfc.float32, shape), lambda: y.set_shape(shape):
        with pytest.raises((ValueError, TypeError)):
            use()


@child
def test_nothing_in_place_of_a_feed_or_of_options():
    g, x, y = simple()
    closed = tfc.Tensor([[1.0, 2.0]])
    closed.close()
    for value in None, closed:
        with pytest.raises(tfc.Error):
            evaluate(y, {x: value})
    tfc.Graph().import_graph_def(g.to_bytes(), None)
    options = tfc.ImportGraphDefOptions()
    options.close()
    with pytest.raises(tfc.ClosedError):
        tfc.Graph().import_graph_def(g.to_bytes(), options)


@child
def test_a_run_after_close():
    g, x, y = simple()
    with tfc.Session(g) as session:
        step = session.prepare([x], y)
        step([[1, 2]])
    for use in lambda: step([[1, 2]]), lambda: session.run(y, {x: [[1, 2]]}), session.list_devices:
        with pytest.raises(tfc.ClosedError):
            use()


@child
def test_a_checkpoint_key_that_is_not_there():
    g = tfc.Graph()
    g.variable(1.0, name="v")
    with tfc.Session(g) as session, tempfile.TemporaryDirectory() as folder:
        session.run(g.initializer())
        reader = tfc.CheckpointReader(tfc.train.save_checkpoint(session, f"{folder}/c"))
        for read in reader.shape, reader.dtype, reader.__getitem__:
            with pytest.raises(KeyError):
                read("w")


@child
def test_the_gradient_of_the_c_loop_builder():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, ())
    loop = tfc.WhileParams(g, [g.constant(0), x])
    i, value = loop.body_inputs
    loop.cond_output = loop.cond_inputs[0] < 3
    loop.body_outputs = [i + 1, value * 2.0]
    # The C struct keeps a pointer to the inputs, which this would overwrite had they been freed.
    junk = [tfc.capi.ffi.new("char[]", b"\xff" * 31) for _ in range(1000)]
    _, y = loop.finish()
    del junk
    assert evaluate(y, {x: 1}) == 8
    with pytest.raises(tfc.GradientError):
        g.add_gradients(y, x)


@pytest.mark.parametrize(
    "code",
    [
        "tfc.library_version()",
        "kept = tfc.Tensor([b'x' * 99]), tfc.Session(tfc.Graph()), tfc.Tensor([1.0]).numpy()",
    ],
)
def test_exit_is_clean_and_silent(code):
    assert run_python(code).stderr == ""


# Mistakes that mislead.


@child
def test_a_tensor_of_another_graph():
    (g, x, y), (_, other_x, other_y) = simple(), simple()
    session = tfc.Session(g)
    for use in (
        lambda: g.neg(other_x),
        lambda: g.control_dependencies(other_y).__enter__(),
        lambda: session.run(other_y, {x: [[1, 2]]}),
        lambda: session.run(y, {other_x: [[1, 2]]}),
        lambda: g.add_gradients(other_y, x),
        lambda: g.add_gradients(y, other_x),
    ):
        with pytest.raises(tfc.InvalidArgumentError, match="another graph"):
            use()
    assert session.run(y, {x: [[1, 2]]}).tolist() == [[-1, -2]]


@child
def test_gradients_that_are_cut_repeated_or_unconnected():
    g, x, y = simple()
    for cut in g.stop_gradient(x), g.shape(x), g.cast(x, tfc.int32):
        assert g.add_gradients(g.cast(cut, tfc.float32), x) is None
    first, second, apart = g.add_gradients(y, [x, x, g.placeholder(tfc.float32)])
    assert apart is None
    assert np.array_equal(evaluate([first, second], {x: [[1, 2]]}), -np.ones((2, 1, 2)))


@pytest.mark.parametrize(
    ("op_type", "shape", "attrs"),
    [
        ("LRN", [1, 1, 2, 4], {"bias": 2.0, "alpha": 1.0, "beta": 1.0, "depth_radius": 1}),
        ("LogSoftmax", [2, 2, 2], {}),
        ("Conv2D", [1, 4, 4, 1], {"padding": "SAME", "dilations": [1, 2, 2, 1]}),
        ("Conv2D", [1, 4, 4, 1], {"padding": "VALID", "dilations": [1, 2, 2, 1]}),
        ("SoftmaxCrossEntropyWithLogits", [2, 3], {}),
    ],
)
@child
def test_gradients_that_are_silently_wrong(op_type, shape, attrs):
    rng, g = np.random.default_rng(0), tfc.Graph()
    x, value = g.placeholder(tfc.float32, shape), rng.normal(size=shape).astype("f")
    others = {
        "Conv2D": [rng.normal(size=(2, 2, 1, 1)).astype("f"), [1, 1, 1, 1]],
        "SoftmaxCrossEntropyWithLogits": [rng.uniform(size=shape).astype("f")],
    }
    y = g.op(op_type, x, *others.get(op_type, ()), **attrs)[0]
    y = y * rng.normal(size=y.shape).astype("f")
    with tfc.Session(g) as session:
        run = session.prepare([x], y)
        nudges = np.eye(value.size, dtype="f").reshape(-1, *shape) / 100
        expected = [(run(value + d) - run(value - d)).sum() * 50 for d in nudges]
        found = session.run(g.add_gradients(y, x), {x: value})
    np.testing.assert_allclose(found.ravel(), expected, atol=2e-3)


@child
def test_one_bad_op_does_not_break_the_session():
    g, x, y = simple()
    session = tfc.Session(g)
    session.run(y, {x: [[1, 2]]})
    with pytest.raises(ValueError, match="a b"):
        g.neg(x, name="a b")
    with pytest.raises(ValueError, match="not a device name"), g.device("/cpu:zero"):
        pass
    with pytest.raises(tfc.Error, match="nonsense"):
        g.neg(x, nonsense=1)
    with g.device("/gpu:99"):
        misplaced = g.neg(x)
    quantized = g.placeholder(tfc.qint8)
    no_kernel = g.add_n([quantized, quantized])
    with pytest.raises(ValueError, match="not there"):
        session.run(misplaced, {x: [[1, 2]]})
    with pytest.raises(tfc.Error, match="OpKernel"):
        session.run(no_kernel, {quantized: np.int8(1)})
    assert session.run(-y, {x: [[1, 2]]}).tolist() == [[1, 2]]


@child
def test_a_feed_of_the_wrong_shape_and_one_that_is_fetched():
    _, x, y = simple()
    with pytest.raises(ValueError, match=r"shape \[\?, 2\], got \[1, 3\]"):
        evaluate(y, {x: [[1, 2, 3]]})
    assert evaluate(x, {x: [[1, 2]]}).tolist() == [[1, 2]]


@pytest.mark.parametrize("size", [4, 100_000])
@child
def test_a_variable_or_queue_does_not_keep_the_callers_memory(size):
    g = tfc.Graph()
    x, v = g.placeholder(tfc.float32, (size,)), g.variable(np.zeros(size, "f"))
    queue = g.fifo_queue_v2([tfc.float32])
    session, array = tfc.Session(g), tfc.empty(size)
    store = session.prepare([x], [v.assign(x), g.queue_enqueue_v2(queue, [x])])
    for value in 1, 2:
        array[:] = value
        store(array)
    array[:] = 3
    assert (session.run(v) == 2).all()
    assert (session.run(g.queue_dequeue_v2(queue, [tfc.float32]))[0] == 1).all()


@pytest.mark.parametrize("size", [4, 100_000])
@child
def test_writing_to_a_result_changes_nothing_else(size):
    g, ones = tfc.Graph(), np.ones(size, "f")
    x, constant, v = g.placeholder(tfc.float32, (size,)), g.constant(ones), g.variable(ones)
    fresh = x * 1.0
    fetches = [
        constant,
        constant * 1.0,
        v,
        g.identity(x),
        g.slice(x, [0], [size - 1]),
        fresh,
        fresh,
    ]
    session, array = tfc.Session(g), tfc.empty(size)
    array[:] = 1
    session.run(g.initializer())
    for _ in range(2):
        for result in session.run(fetches, {x: array}):
            assert (result == 1).all()
            result[:] = 9
    assert (array == 1).all()


@child
def test_a_held_result_does_not_follow_its_variable():
    g, zeros = tfc.Graph(), np.zeros(100_000, "f")
    v = g.variable_v2(zeros.shape, tfc.float32)
    session = tfc.Session(g)
    session.run(g.assign(v, zeros).operation)
    held = session.run(v)
    session.run(g.assign_add(v, zeros + 1).operation)
    assert not held.any()


@pytest.mark.parametrize("whole_graph", [False, True])
@child
def test_a_loop_that_doubles_keeps_its_device_and_gains_a_gradient_later(whole_graph):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, ())

    def body(i, value):
        with g.device("/cpu:1"):
            return i + 1, g.sin(g.add(value, value), name="far")

    _, y = g.while_loop(lambda i, _: i < 3, body, (0, x))
    session = tfc.Session(g, cpu_devices=2, whole_graph=whole_graph)
    placement = session.placement(y, {x: 0})
    assert [device[-5:] for name, device in placement.items() if "far" in name] == ["CPU:1"]
    assert session.run(g.add_gradients(y, x), {x: 0}) == 8


def test_the_first_sessions_thread_count_does_not_bind_later_ones():
    code = """
        import os
        def started(threads):
            before = len(os.listdir("/proc/self/task"))
            kept.append(tfc.Session(tfc.Graph(), intra_op_threads=threads))
            return len(os.listdir("/proc/self/task")) - before
        kept = []
        started(1)
        print(started(6))
    """
    if not os.path.isdir("/proc/self/task"):
        pytest.skip("counts threads through /proc")
    assert int(run_python(code).stdout) >= 6


# Mistakes that hang.


@child
def test_inter_op_threads_that_would_ignore_time_outs():
    config = protos.ConfigProto(inter_op_parallelism_threads=-1)
    for keywords in {"threads": -1}, {"inter_op_threads": -1}, {"options": config}:
        with pytest.raises(ValueError, match="got -1"):
            tfc.Session(tfc.Graph(), **keywords)


@pytest.mark.parametrize("kind", ["blocked", "endless"])
@child
def test_a_run_that_never_ends_can_be_timed_out_interrupted_and_cancelled(kind):
    g, x, y = simple()
    forever, session = globals()[kind](g), tfc.Session(g)
    with pytest.raises(TimeoutError):
        session.run(forever, timeout=0.1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        session.run(forever)
    assert session.run(y, {x: [[1, 2]]}).tolist() == [[-1, -2]]
    threading.Timer(0.3, session.close).start()
    with pytest.raises((tfc.CancelledError, tfc.ClosedError)):
        session.run(forever)


@child
def test_a_run_in_a_forked_child():
    g, x, y = simple()
    session = tfc.Session(g)
    step = session.prepare([x], y)
    step([[1, 2]])

    def forked():
        for use in lambda: step([[1, 2]]), lambda: tfc.Session(g), tfc.list_devices:
            with pytest.raises(tfc.ForkError, match="spawn"):
                use()
        session.close()

    process = multiprocessing.get_context("fork").Process(target=forked, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert step([[1, 2]]).tolist() == [[-1, -2]]


def test_a_fork_before_the_first_session_is_harmless():
    code = """
        import os
        g = tfc.Graph()
        y = g.constant(2) * 3
        if not os.fork():
            print(tfc.Session(g).run(y), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code).stdout == "6\n"


# Mistakes around servers are in tests/runtime/cluster/test_server.py, which has its own network.


def test_the_process_that_made_these_mistakes_exits_cleanly():
    assert child.stop() == 0
