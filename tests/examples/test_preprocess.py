import numpy as np
import pytest

import tfc
from tests.support import ROOT, run_process

EXAMPLES = ROOT / "examples"


def test_the_new_graph_gives_what_pillow_and_the_old_one_give(tmp_path, tf):
    pillow = pytest.importorskip("PIL.Image")
    photo, written = tmp_path / "large.jpg", tmp_path / "from_bytes.pb"
    pillow.open(EXAMPLES / "digit.png").convert("RGB").resize((131, 97)).save(photo)
    printed = run_process(EXAMPLES / "preprocess.py", EXAMPLES / "digits.pb", written, photo).stdout

    pixels = pillow.open(photo).convert("L").resize((8, 8), pillow.Resampling.BICUBIC)
    with tfc.load(EXAMPLES / "digits.pb") as model:
        expected = model(np.asarray(pixels, "f").reshape(1, 8, 8, 1) / 255)
    assert f"class {expected.argmax()} " in printed

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(written.read_bytes()), name="")
        result = session.run("result:0", {"encoded:0": photo.read_bytes()})
    np.testing.assert_allclose(result, expected, rtol=1e-4)
