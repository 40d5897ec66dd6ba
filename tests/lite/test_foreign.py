"""Files that TensorFlow's converter wrote, whole and damaged."""

import os
import signal
import threading

import numpy as np
import pytest

import tfc
from tests.lite.opening import open_tflite
from tests.passes.lower.test_ops import weights
from tests.support import Case, python_tensorflow
from tfc.lite import flatbuffer, schema
from tfc.lite.foreign import describe

plain = pytest.importorskip("ai_edge_litert.interpreter")
generated = pytest.importorskip("ai_edge_litert.schema_py_generated")
KERNEL, IMAGE = weights(3, 3, 2, 4), weights(1, 6, 6, 2)


@pytest.fixture(scope="module")
def tf():
    return python_tensorflow()


def converted(tf, function, *specs, holder=None, **settings):
    holder = holder or tf.Module()
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], holder)
    for name, value in settings.items():
        setattr(converter, name, value)
    return converter.convert()


def network(tf):
    def call(image):
        x = tf.nn.max_pool(tf.nn.relu(tf.nn.conv2d(image, KERNEL, 1, "SAME")), 2, 2, "VALID")
        return {"scores": tf.nn.softmax(tf.reshape(x, [-1, 36]) @ weights(36, 3))}

    return call, tf.TensorSpec([None, 6, 6, 2], name="image")


@pytest.fixture(scope="module")
def data(tf):
    return converted(tf, *network(tf))


def test_the_schema_is_litert_s():
    for name, (code, _) in schema.BUILTINS.items():
        assert getattr(generated.BuiltinOperator, name) == code
    for name, number in schema.OPTION_NUMBERS.items():
        assert getattr(generated.BuiltinOptions, f"{name}Options") == number
    for number, name in enumerate(schema.TYPE_NAMES):
        assert getattr(generated.TensorType, name.lstrip("-").upper()) == number


def test_a_real_file_gives_what_litert_gives():
    path = Case("wrong_tflite").path
    ((inputs, outputs),) = describe(memoryview(path.read_bytes()), "it").values()
    assert [(x.key, x.shape) for x in (*inputs, *outputs)] == [("X", ()), ("pred", ())]
    value = np.array(3, np.float32)
    wanted = plain.Interpreter(str(path)).get_signature_runner()(X=value)["pred"]
    assert open_tflite(path.read_bytes()).run([value]) == [wanted]


def test_any_batch_runs_and_another_size_is_refused(tf, data):
    interpreter, (call, _) = open_tflite(data, trial=False), network(tf)
    assert interpreter.inputs[0].shape == (None, 6, 6, 2)
    for count in (1, 9000, 0, 2):
        images = IMAGE.repeat(count, 0)
        np.testing.assert_allclose(interpreter.run([images])[0], call(images)["scores"], atol=1e-5)
    with pytest.raises(tfc.InvalidArgumentError, match=r"'image' must have shape \(None, 6, 6, 2"):
        interpreter.run([IMAGE[:, 1:]])


def test_keys_keep_their_tensors_and_outputs_of_every_kind_come_out(tf):
    def call(z, a):
        chosen = tf.boolean_mask(z - a, z > 0)
        return {"some": tf.tanh(chosen) * 2, "same": a, "size": tf.shape(z), "fixed": tf.ones(2)}

    specs = (tf.TensorSpec([None], name=name) for name in "za")
    interpreter = open_tflite(converted(tf, call, *specs), trial=False)
    for count in (3, 100_000, 1, 400_000):
        feeds = {"z": weights(count), "a": weights(count) * 3}
        found = interpreter.run([feeds[spec.key] for spec in interpreter.inputs])
        wanted = call(**feeds)
        for spec, value in zip(interpreter.outputs, found, strict=True):
            np.testing.assert_allclose(value, wanted[spec.key], atol=1e-5)


def test_one_of_several_signatures_is_chosen(tf, tmp_path):
    spec = tf.TensorSpec([2], name="x")
    functions = {"double": lambda x: {"y": x * 2}, "negate": lambda x: {"y": -x}}
    concrete = {
        key: tf.function(f, autograph=False).get_concrete_function(spec)
        for key, f in functions.items()
    }
    tf.saved_model.save(tf.Module(), str(tmp_path), concrete)
    data = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    assert sorted(describe(memoryview(data), "it")) == ["double", "negate"]
    for key, function in functions.items():
        found = open_tflite(data, key, trial=False).run([weights(2)])[0]
        np.testing.assert_array_equal(found, function(weights(2))["y"])
    with pytest.raises(tfc.NotFoundError, match="signature= one of: 'double', 'negate'"):
        open_tflite(data)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantised_ends_tell_their_scales(tf, dtype):
    settings = {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: ([IMAGE * factor] for factor in (1, -1)),
        "inference_input_type": tf.as_dtype(dtype),
        "inference_output_type": tf.as_dtype(dtype),
    }
    data = converted(tf, *network(tf), **settings)
    interpreter = open_tflite(data, trial=False)
    (fed,), (fetched,) = interpreter.inputs, interpreter.outputs
    steps = fed.quantized(IMAGE)
    assert steps.dtype == dtype and np.abs(fed.dequantized(steps) - IMAGE).max() <= fed.scale
    (found,) = interpreter.run([steps])
    wanted = plain.Interpreter(model_content=data).get_signature_runner()(image=steps)["scores"]
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_allclose(
        fetched.dequantized(found), network(tf)[0](IMAGE)["scores"], atol=0.1
    )


def test_a_state_lasts_from_call_to_call_in_all_threads(tf):
    holder = tf.Module()
    holder.total = tf.Variable([1.0])
    data = converted(tf, lambda x: holder.total.assign_add(x), tf.TensorSpec([1]), holder=holder)
    interpreter, one = open_tflite(data, trial=False), [np.ones(1, np.float32)]
    threads = [
        threading.Thread(target=lambda: [interpreter.run(one) for _ in range(50)]) for _ in range(4)
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert interpreter.is_stateful and interpreter.run(one)[0] == 202
    interpreter.reset()
    assert interpreter.run(one)[0] == 2


def test_an_endless_loop_ends_by_deadline_ctrl_c_and_close(tf):
    def call(x):
        return tf.while_loop(lambda y: y > 0, lambda y: [y - 1], [x])

    interpreter = open_tflite(converted(tf, call, tf.TensorSpec([])), trial=False)
    endless = [np.array(np.inf, np.float32)]
    with pytest.raises(tfc.DeadlineExceededError):
        interpreter.run(endless, timeout=0.05)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        interpreter.run(endless)
    assert interpreter.run([np.array(2.5, np.float32)])[0] == -0.5
    threading.Timer(0.1, interpreter.close).start()
    with pytest.raises(tfc.CancelledError, match="closed"):
        interpreter.run(endless)


def test_what_litert_cannot_run_is_named(tf):
    sets = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    spec = tf.lite.TargetSpec(sets)
    data = converted(tf, tf.linalg.det, tf.TensorSpec([2, 2]), target_spec=spec)
    with pytest.raises(tfc.UnimplementedError, match="FlexMatrixDeterminant"):
        open_tflite(data)
    text = converted(tf, lambda x: tf.gather(x, [0]), tf.TensorSpec([2], tf.string, "words"))
    with pytest.raises(tfc.UnimplementedError, match=r"'words' .* is string"):
        open_tflite(text)


def test_weights_beyond_an_offset_s_reach_follow_the_flatbuffer(data, monkeypatch):
    from tests.passes.lower.test_export import exported

    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [1, 36])
    monkeypatch.setattr(flatbuffer, "_MOST_BYTES", 0)
    data = exported({"x": x}, {"y": g.mat_mul(x, weights(36, 3))})
    assert any(buffer.offset for buffer in generated.ModelT.InitFromPackedBuf(data).buffers)
    (found,) = open_tflite(data, trial=False).run([weights(1, 36)])
    np.testing.assert_allclose(found, weights(1, 36) @ weights(36, 3), atol=1e-5)


def test_a_file_that_is_cut_short_says_so(data):
    for size in range(8, len(data) - 8, 37):
        with pytest.raises(tfc.ModelFormatError, match="damaged or cut short"):
            open_tflite(data[:size])
    with pytest.raises(tfc.ModelFormatError, match="not a TFLite file"):
        open_tflite(b"")


def changed(data, change):
    import flatbuffers

    model, builder = generated.ModelT.InitFromPackedBuf(bytearray(data)), flatbuffers.Builder()
    change(model.subgraphs[0])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: setattr(graph.operators[0], "inputs", [0, 99, 1]),
        lambda graph: setattr(graph.operators[0], "inputs", [-1, -1, -1]),
        lambda graph: setattr(graph.operators[1], "inputs", []),
        lambda graph: setattr(graph.operators[0], "builtinOptions", None),
        lambda graph: setattr(graph.tensors[graph.operators[0].inputs[1]], "shape", [9, 3, 3, 2]),
        lambda graph: graph.operators.reverse(),
    ],
)
def test_a_graph_that_makes_no_sense_is_an_error(data, change):
    with pytest.raises(tfc.Error, match=r"damaged|failed"):
        open_tflite(changed(data, change)).run([IMAGE])


def test_changed_bytes_crash_nothing(data):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(25):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(8, len(data), 6)] = rng.choice([0, 1, 2, 7, 127, 255], 6)
        try:
            interpreter = open_tflite(damaged.tobytes())
            shapes = ([n or 1 for n in spec.shape] for spec in interpreter.inputs)
            interpreter.run(
                [np.ones(s, x.dtype) for s, x in zip(shapes, interpreter.inputs, strict=True)], 20
            )
        except tfc.Error:
            refused += 1
    assert refused
