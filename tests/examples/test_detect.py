import re

import numpy as np
import pytest

import tfc
from tests.support import ROOT, Case, run_process

Image = pytest.importorskip("PIL.Image")


def detect(folder, *words):
    return run_process(ROOT / "examples" / "detect.py", *words, cwd=folder).stdout


@pytest.fixture
def colours(tmp_path):
    """A classifier that names the main colour, and a blue photo with a red patch."""
    g = tfc.Graph()
    g.softmax(g.mean(g.placeholder(tfc.float32, (None, 8, 8, 3)), [1, 2]) * 20.0)
    (tmp_path / "colours.pb").write_bytes(g.to_bytes())
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    photo = Image.new("RGB", (200, 100), "blue")
    photo.paste("red", (20, 50, 80, 90))
    photo.save(tmp_path / "photo.png")


def test_classifying(tmp_path, colours):
    assert detect(tmp_path, "colours.pb", "photo.png", "--labels", "labels.txt").startswith("blue")


def test_boxes_as_fractions_are_classified_and_drawn(tmp_path, colours, g):
    image = g.placeholder(tfc.uint8, (1, None, None, 3), name="image_tensor")
    zero = g.min(g.cast(image, tfc.float32), [0, 1, 2, 3])
    g.add(g.constant([[[0.5, 0.1, 0.9, 0.4], [0, 0, 1, 1]]]), zero, name="detection_boxes")
    g.add(g.constant([[0.9, 0.1]]), zero, name="detection_scores")
    (tmp_path / "ssd.pb").write_bytes(g.to_bytes())
    flags = ("--classifier", "colours.pb", "--labels", "labels.txt")
    text = detect(tmp_path, "ssd.pb", "photo.png", *flags)
    assert "red 1.00 at top 50, left 20, bottom 90, right 80\n1 found" in text
    drawn = Image.open(tmp_path / "detected.png")
    assert drawn.getpixel((20, 70)) == (255, 212, 0) and drawn.getpixel((50, 70)) == (255, 0, 0)


def test_a_real_face_detector(tmp_path):
    case = Case("mtcnn")
    pixels, *settings = case.feed_values().items()
    Image.fromarray(pixels[1].astype(np.uint8)).save(tmp_path / "face.png")
    flags = [f"--set={name.removesuffix(':0')}={value.tolist()}" for name, value in settings]
    text = detect(tmp_path, case.path, "face.png", "--range", 0, 255, *flags)
    box = [int(edge) for edge in re.findall(r"(?:top|left|bottom|right) (\d+)", text)]
    np.testing.assert_allclose(box, np.load(case.folder / "io.npz")["fetch_2"][0], atol=2)
