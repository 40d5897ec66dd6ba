"""`Model.profile`, and what counts as state for a warm-up."""

import numpy as np
import pytest

import tfc
from tests.passes.lower.test_ops import weights
from tfc.programs.front import program_of
from tfc.programs.stages import Engine

X, W = weights(64, 256), weights(256, 256) / 16


def two_engines():
    """Return a graph that LiteRT begins and ends, and libtensorflow runs in between."""
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (64, 256), name="x")
    g.mat_mul(g.lgamma(g.mat_mul(x, W), name="middle"), W.T, name="y")
    return g.to_bytes()


def test_each_stage_s_kernels_are_timed_in_order():
    pytest.importorskip("ai_edge_litert")
    with tfc.load(two_engines()) as model:
        assert [x.engine for x in model.stages] == ["litert", "tensorflow", "litert"]
        profile = model.profile(X)
        np.testing.assert_array_equal(profile.results["y"], model(X))
        with pytest.raises(tfc.InvalidArgumentError, match="input 'x' must have shape"):
            model.profile(X[:2])
    events = [x for x in profile.chrome_trace()["traceEvents"] if x["ph"] == "X"]
    names = [x["name"] for x in events if x["cat"] == "Lgamma" or "GEMM" in x["cat"]]
    assert [name.split(" #")[0] for name in names] == ["stage 1", "middle", "stage 3"]
    assert "litert" in profile.table() and "CPU:0" in profile.table()


def test_the_file_s_own_graph_is_timed_when_it_runs():
    with tfc.load(two_engines(), optimize=False) as model:
        profile = model.profile({"x": X})
        assert {"middle", "y"} <= {op.name for op in profile.ops} and "litert" not in str(profile)
    with tfc.load(two_engines()) as model:
        assert "Lgamma" not in model.profile({"middle": X}).by_type()


def test_state_changes_as_by_one_call(g):
    count = g.variable(np.float32(0))
    with g.control_dependencies([count.assign_add(1.0)]):
        g.identity(count, name="y")
    init = g.initializer().name
    with tfc.load(g.to_bytes(), outputs="y", init_ops=init) as model:
        assert (model.profile().results, model()) == ({"y": 1}, 2)


def test_an_engine_without_a_profiler_is_one_row():
    engine = Engine(["a"], ["b"], lambda values, _: [values[0] + 1], print, print, True)
    (result,), (span,) = engine.timed([X])
    assert (result == X + 1).all() and (span.name, span.output_bytes) == ("b", X.nbytes)


def test_an_xla_module_is_no_state(tf, tmp_path, monkeypatch):
    from tensorflow.compiler.mlir.stablehlo import stablehlo
    from tensorflow.compiler.tf2xla.python import xla

    if not hasattr(stablehlo, "serialize_portable_artifact_str"):
        pytest.skip("this TensorFlow cannot write a module from its text")
    text = """module @jit_f { func.func public @main(%x: tensor<2xf32>) -> tensor<2xf32> {
        %y = stablehlo.add %x, %x : tensor<2xf32>  return %y : tensor<2xf32> } }"""
    module = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_minimum_version())

    def call(x):
        ends = {"Tout": [tf.float32], "Sout": [[2]], "platforms": ["CPU"]}
        return xla.call_module([x], module=module, version=9, **ends)[0]

    function = tf.function(call, autograph=False).get_concrete_function(tf.TensorSpec([2]))
    tf.saved_model.save(tf.Module(), str(tmp_path), function)
    for optimize in (True, False):
        with tfc.load(tmp_path, optimize=optimize) as model:
            program, runs = program_of(model), []
            monkeypatch.setattr(program, "run", lambda *x, f=program.run, to=runs: to.append(f(*x)))
            model.warm_up([1.0, 2.0])
            assert [y.tolist() for x in runs for y in x.values()] == [[2, 4]]
