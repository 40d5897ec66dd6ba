import numpy as np
import pytest

import tfc
from tests.support import ROOT, run_process


def check_products(folder):
    datasets, pillow = pytest.importorskip("sklearn.datasets"), pytest.importorskip("PIL.Image")
    digits = datasets.load_digits()
    images = (digits.images[..., None] / 16).astype("f")
    held_out = np.random.default_rng(0).permutation(len(images))[:360]
    picture = np.asarray(pillow.open(folder / "digit.png"), "f")[None, ..., None] / 255
    with tfc.load(folder / "digits.pb") as model:
        assert (list(model.inputs), list(model.outputs)) == (["image"], ["probabilities"])
        assert {"conv1", "lrn", "conv2"} <= {op.name.split("/")[0] for op in model.graph}
        assert np.mean(model(images[held_out]).argmax(1) == digits.target[held_out]) >= 0.97
        assert model(picture).argmax() == digits.target[held_out[0]]
    assert len((folder / "digit_labels.txt").read_text().split()) == 10


def test_a_new_model_reaches_97_percent(tmp_path):
    pytest.importorskip("sklearn")
    result = run_process("examples/train_digits.py", tmp_path / "new")
    assert "held-out" in result.stdout
    assert "15/15" in result.stderr
    check_products(tmp_path / "new")


def test_so_does_the_committed_one():
    check_products(ROOT / "examples")
