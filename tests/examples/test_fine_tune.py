import re

import numpy as np
import pytest

import tfc
from tests.support import ROOT, run_process


def test_the_tuned_model_reads_dark_digits(tmp_path):
    pytest.importorskip("sklearn")
    printed = run_process("examples/fine_tune.py", tmp_path).stdout
    before, after = map(float, re.findall(r"([\d.]+)%", printed))
    assert before < 40 and after > 90
    assert (tmp_path / "saliency.png").read_bytes().startswith(b"\x89PNG")


def test_the_saliency_is_the_slope_of_the_best_score(rng):
    pytest.importorskip("sklearn")
    from examples.fine_tune import saliency

    image = rng.random((1, 8, 8, 1), "f")
    nudged = image + 1e-3 * np.eye(64, dtype="f").reshape(64, 8, 8, 1)
    with tfc.load(ROOT / "examples" / "digits.pb") as model:
        logits = model.tensor("probabilities").operation.inputs[0].name
        before, after = (model.run({"image": x}, logits)[logits].max(1) for x in (image, nudged))
        found = saliency(model, image).ravel()
    assert np.median(np.abs(found - np.abs(after - before) / 1e-3)) < 0.01 * found.max()
