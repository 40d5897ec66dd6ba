"""`export_tflite`, whose files LiteRT's own interpreter runs."""

import os

import numpy as np
import pytest

import tfc
from tests.passes.lower.test_ops import weights
from tests.support import Case

plain = pytest.importorskip("ai_edge_litert.interpreter")
X, W = weights(3, 64), weights(64, 256)


def run_plainly(path, **feeds):
    return plain.Interpreter(str(path)).get_signature_runner("serving_default")(**feeds)


@pytest.fixture
def saved(g, tmp_path):
    x = g.placeholder(tfc.float32, (None, 64))
    y = g.mat_mul(x, g.variable(W, name="w"))
    with tfc.Session(g) as session:
        session.run(g.initializer())
        outputs = {"scores": y, "flipped": -y, "again": y}
        return tfc.export_saved_model(session, tmp_path / "saved", {"rows": x}, outputs)


def test_it_has_the_model_s_keys_and_present_variables(saved, tmp_path):
    path = tmp_path / "net.tflite"
    with tfc.load(saved) as model:
        for factor in (1, 2):
            assert tfc.export_tflite(model, path) == str(path)
            found = run_plainly(path, rows=X)
            assert found.keys() == {"scores", "flipped", "again"}
            for key, sign in (("scores", 1), ("flipped", -1), ("again", 1)):
                np.testing.assert_allclose(found[key], sign * factor * X @ W, atol=1e-4)
            model.session.run(model.variables[0].assign(2 * W))
        with tfc.load(path) as again:
            assert (again.inputs, again.outputs) == (model.inputs, model.outputs)
            assert list(again.outputs) == list(model.outputs)


def test_int8_is_smaller_and_close(saved, tmp_path):
    with tfc.load(saved) as model:
        path = tfc.export_tflite(model, tmp_path / "net.tflite", "int8")
        with pytest.raises(tfc.InvalidArgumentError, match="int8"):
            tfc.export_tflite(model, path, "int4")
    assert os.path.getsize(path) < W.nbytes / 2
    error = run_plainly(path, rows=X)["scores"] - X @ W
    assert np.abs(error).max() < np.abs(X @ W).max() / 30


def test_no_file_of_the_model_is_replaced(saved, tmp_path):
    index = tmp_path / "saved" / "variables" / "variables.index"
    (tmp_path / "link.tflite").symlink_to(index)
    with tfc.load(saved) as model:
        for path in (index, tmp_path / "link.tflite", tmp_path / "saved" / "saved_model.pb"):
            with pytest.raises(tfc.InvalidArgumentError, match="was read from"):
                tfc.export_tflite(model, path)
    with pytest.raises(tfc.ClosedError):
        tfc.export_tflite(model, tmp_path / "late.tflite")
    tfc.load(saved).close()


def test_a_refusal_names_the_ops_and_leaves_the_file(g, tmp_path):
    x, path = g.placeholder(tfc.float32, (None, 3), name="x"), tmp_path / "net.tflite"
    g.as_string(x, name="text")
    with g.control_dependencies([g.variable(np.float32(0)).assign_add(1.0)]):
        g.identity(x, name="counted")
    init = g.initializer().name
    path.write_bytes(b"old")
    for output, words in (("text", "these ops: AsString"), ("counted", "AssignAdd")):
        with (
            tfc.load(g.to_bytes(), outputs=output, init_ops=init) as model,
            pytest.raises(tfc.UnimplementedError, match=words),
        ):
            tfc.export_tflite(model, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_an_input_of_unknown_rank_gets_a_way_out(tmp_path):
    case, path = Case("konduit_lenet"), tmp_path / "net.tflite"
    (images,) = case.feed_values().values()
    with case.load() as model:
        with pytest.raises(tfc.UnimplementedError, match=r"replace\('input', \(tfc.float32, SHAPE"):
            tfc.export_tflite(model, path)
        editor = tfc.GraphEditor(model).replace("input", (tfc.float32, (None, *images.shape[1:])))
    with tfc.load(editor.to_bytes(), outputs=case.fetches) as model:
        found = run_plainly(tfc.export_tflite(model, path), input=images)
    case.check(found[key] for key in case.fetches)


def test_a_real_model(tmp_path):
    case = Case("minigo")
    with case.load() as model:
        path = tfc.export_tflite(model, tmp_path / "net.tflite")
        found = run_plainly(
            path, **dict(zip(model.inputs, case.feed_values().values(), strict=True))
        )
        case.check(found[key] for key in model.outputs)
