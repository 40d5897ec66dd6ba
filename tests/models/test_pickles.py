"""The files in released/ are models that earlier releases pickled.

Those "by path" are of commits f562854 and e443d1a. They use protocol 0, which does not state the
length of a string, so that a test can put its own folder in the place of FOLDER.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tfc
from tests.models.builders import X, Y, dense_graph, write_v1


def released(name):
    return pickle.loads((Path(__file__).parent / "released" / f"{name}.pickle").read_bytes())


def test_a_released_graph_keeps_its_outputs_and_repairs():
    model = released("graph")
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.run([1.0, 2.0])["double"].tolist() == [2, 4]
        assert len(each.repairs) == 1 and "GPU:7" in each.repairs[0]


def test_a_released_saved_model_keeps_its_signature_and_variables():
    model = released("saved_model")
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert (each.signature, each.tags) == ("add", ["serve"])
        assert each.run({"in": [1.0]})["sum"].tolist() == [4]
        assert each.signatures["serving_default"]([2.0]).tolist() == [6]


def test_a_checkpoint_in_the_home_folder_is_found_again(tf, tmp_path, monkeypatch):
    prefix = write_v1(tf, tmp_path / "run", "checkpoint")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    model = tfc.load(f"{prefix}.meta", checkpoint="~/run/net-7")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X), Y)


@pytest.mark.parametrize(("release", "count"), [("first", 4), ("second", 6)])
def test_released_pickles_that_name_files(tf, tmp_path, release, count):
    write_v1(tf, tmp_path / "saved", "saved_model")
    write_v1(tf, tmp_path / "run", "checkpoint")
    data = (Path(__file__).parent / "released" / f"{release}_by_path.pickle").read_bytes()
    folder = tmp_path.as_posix().encode()
    (tmp_path / "net.pb").write_bytes(dense_graph().to_bytes())
    models = pickle.loads(data.replace(b"FOLDER", folder))
    assert len(models) == count
    for model in models.values():
        with model:
            np.testing.assert_array_equal(model(X), Y)
