"""`--custom-layers`."""

from pathlib import Path

import numpy as np
import pytest

from tests.formats.keras.test_files import layer, sequential, write
from tests.support import CORPUS


@pytest.fixture
def model(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 3), np.float32))
    config = sequential(layer("Activation", "same", activation="linear"), layer("Mine", "own", k=3))
    return write(tmp_path / "net.h5", config, {})


@pytest.mark.parametrize(
    "text",
    [
        "from math import pi\ndef Mine(x, config, weights):\n    return x * config['k']\n",
        "custom_layers = {'own': lambda x, config, weights: x * config['k']}\n",
    ],
)
def test_functions_by_name_or_in_a_dict(cli, model, text):
    Path("layers.py").write_text(text)
    assert cli("run", model, "x.npy", "--custom-layers", "layers.py", "--save", "y.npy").code == 0
    assert np.load("y.npy").tolist() == [[3, 3, 3]]
    for command in ("inspect", "draw"):
        assert "own" in cli(command, model, "--custom-layers", "layers.py").out


def test_the_refusal_names_the_flag(cli, model):
    cli("run", model, "x.npy").failed_with(
        "--custom-layers FILE.py, with custom_layers = {'Mine'", "--outputs", "{'k': 3}"
    )
    assert cli("run", model, "x.npy", "--outputs", "same").code == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def Mine(:", "does not run: SyntaxError"),
        ("import no_such_module", "does not run: ModuleNotFoundError"),
        ("x = 1", "must define"),
        ("custom_layers = {'Mine': 1}", "must define"),
    ],
)
def test_a_faulty_file(cli, model, text, words):
    Path("layers.py").write_text(text)
    done = cli("run", model, "x.npy", "--custom-layers", "layers.py")
    done.failed_with("--custom-layers layers.py", words)


def test_an_option_that_keras_left_out(cli):
    folder = CORPUS.parent / "releases" / "tfkeras_1_14_bilinear"
    if not folder.is_dir():
        pytest.skip(f"the files of old releases are not at {folder.parent}")
    Path("layers.py").write_text("UpSampling2D = {'interpolation': 'bilinear'}")
    with np.load(folder / "io.npz") as data:
        np.save("x.npy", data["x0"])
        words = "run", folder / "model.h5", "x.npy", "--save", "y.npy"
        cli(*words).failed_with("--custom-layers", "interpolation")
        assert cli(*words, "--custom-layers", "layers.py").code == 0
        np.testing.assert_allclose(np.load("y.npy"), data["y0"], atol=2e-4)
