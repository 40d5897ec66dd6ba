"""Real files, as packages ship them."""

import json

import numpy as np
import pytest

import tfc
from tests.support import CORPUS
from tfc.graph import nest

SHIPPED = CORPUS.parent / "shipped"


@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in SHIPPED.glob("*/case.json")) or ["absent"]
)
def test_case_meets_its_expectation(name):
    folder = SHIPPED / name
    if not folder.is_dir():
        pytest.skip(f"the shipped models are not at {SHIPPED}")
    case = json.loads((folder / "case.json").read_text())
    path = folder / case["model"]
    if name == "dl4j_space_to_depth":  # Its case expects a refusal, and so has no values.
        x = np.arange(288, dtype=np.float32).reshape(2, 6, 6, 4)
        blocks = x.reshape(2, 3, 2, 3, 2, 4).swapaxes(2, 3).reshape(2, 3, 3, 16)
        with tfc.load(path) as model:
            np.testing.assert_array_equal(model(x), blocks)
            assert "tf.space_to_depth(x, block_size=2)" in model.repairs[0]
        return
    if case["expect"] == "refused":
        with pytest.raises(tfc.Error) as raised:
            tfc.load(path)
        message = str(raised.value).replace(str(path), "").lower()
        assert all(word.lower() in message for word in case["must_mention"]), message
        assert "corrupt" not in message
        return
    weights = folder / case["checkpoint"] if "checkpoint" in case else None
    with tfc.load(path, checkpoint=weights) as model, np.load(folder / "io.npz") as data:
        feeds = [data[f"feed_{i}"] for i in range(len(case["feeds"]))]
        if case["kind"] == "saved_model":
            found = model.run(dict(zip(case["feeds"], feeds, strict=True)))
            results = [found[key] for key in case["fetches"]]
        else:
            results = nest.flatten(model(*feeds))
        assert len(results) == len(case["fetches"])
        for i, result in enumerate(results):
            expected = data[f"fetch_{i}"]
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(result, expected, rtol=case["rtol"], atol=case["atol"])
