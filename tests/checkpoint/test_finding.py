"""Every reader takes a path to mean the same checkpoint, and never a pattern."""

import os
import shutil
import sys
import tempfile

import pytest

import tfc
from tests.saved import table_model, vocabulary_model
from tfc.train import restore_checkpoint, save_checkpoint

NAMES = ["m[1] copy", *(["m*", "m?", "m\\1"] if sys.platform != "win32" else [])]


def write(tf, prefix, value, meta=True, **options):
    v1 = tf.compat.v1
    os.makedirs(os.path.dirname(prefix), exist_ok=True)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        w = v1.Variable(value, name="w")
        tf.multiply(v1.placeholder(tf.float32, (), "x"), w, "y")
        session.run(w.initializer)
        v1.train.Saver(**options).save(session, str(prefix), write_meta_graph=meta)
    return graph.as_graph_def()


def every_reading(graph_def, path):
    graph = tfc.Graph()
    graph.import_graph_def(graph_def)
    restore_checkpoint(session := tfc.Session(graph), path)
    return {
        float(tfc.CheckpointReader(path)["w"]),
        float(session.run("y", {"x": 1.0})),
        float(tfc.load(graph_def, outputs="y", checkpoint=path)(1.0)),
        float(tfc.load(path, outputs="y")(1.0)),
    }


@pytest.mark.parametrize("meta", [True, False])
@pytest.mark.parametrize("named", ["best/new", "{}/best/new", "/gone/run/best/new", r"best\\new"])
def test_the_record_may_name_a_subfolder(tf, tmp_path, named, meta):
    write(tf, tmp_path / "old", 1.0)
    write(tf, tmp_path / "new", 3.0, meta=False)
    graph_def = write(tf, tmp_path / "best" / "new", 2.0, meta)
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{named.format(tmp_path)}"')
    assert every_reading(graph_def, tmp_path) == {2}
    assert every_reading(graph_def, tmp_path / "checkpoint") == {2}


def test_a_copied_folder_means_its_own_files(tf, tmp_path):
    graph_def = write(tf, tmp_path / "a" / "m", 1.0)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    write(tf, tmp_path / "a" / "m", 2.0)
    assert every_reading(graph_def, tmp_path / "b") == {1}


@pytest.mark.parametrize("record", [True, False])
def test_the_prefix_may_be_empty(tf, tmp_path, monkeypatch, record):
    graph_def = write(tf, f"{tmp_path}/m/", 2.0)
    if not record:
        (tmp_path / "m" / "checkpoint").unlink()
    for path in ("m", "m/", "m/.meta", "m/.index", *(["m/checkpoint"] if record else [])):
        assert every_reading(graph_def, f"{tmp_path}/{path}") == {2}
    monkeypatch.chdir(tmp_path / "m")
    for path in (".", ".index", ".meta"):
        assert every_reading(graph_def, path) == {2}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, {"write_version": 1, "sharded": True}])
def test_a_checkpoints_path_is_no_pattern(tf, tmp_path, name, options):
    for decoy in ("m1 copy", "m1"):
        write(tf, tmp_path / decoy / decoy, 1.0, **options)
    graph_def = write(tf, tmp_path / "plain" / "x", 2.0, **options)
    for path in list((tmp_path / "plain").glob("x*")):
        path.rename(path.with_name(name + path.name[1:]))
    folder = (tmp_path / "plain").rename(tmp_path / name)
    assert every_reading(graph_def, folder / name) == every_reading(graph_def, folder) == {2}


@pytest.fixture(scope="module")
def models(tf, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return table_model(tf, root / "table", 10.0), vocabulary_model(tf, root / "words", ["z", "a"])


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_models_path_is_no_pattern(models, tmp_path, monkeypatch, name):
    (temporary := tmp_path / "t[1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def result(folder):
        with tfc.load(folder) as model, tfc.Session.from_saved_model(folder) as session:
            ends = session.meta_graph.signature_def["serving_default"]
            (word,), (found,) = ends.inputs.values(), ends.outputs.values()
            return {model(["a"]).item(), session.run(found.name, {word.name: ["a"]}).item()}

    for original, expected in zip(models, (70, 2), strict=True):
        folder = shutil.copytree(original, tmp_path / original.name / name)
        assert result(folder) == {expected}
        with tfc.load(folder) as model:
            restore_checkpoint(model.session, save_checkpoint(model.session, folder / "c" / name))
            tfc.export_saved_model(model, folder)
            tfc.export_saved_model(model, folder / name, outputs=list(model.outputs))
        assert result(folder) == result(folder / name) == {expected}


@pytest.mark.parametrize(
    ("older", "named"),
    [("m-1", "m-2"), ("best/m-1", "m-2"), ("m-1", "/gone/m-2"), ("first", "{}/m-2")],
)
def test_an_older_checkpoint_does_not_stand_in_for_one_that_is_gone(tf, tmp_path, older, named):
    graph_def = write(tf, tmp_path / older, 1.0)
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{named.format(tmp_path)}"')
    readers = tfc.CheckpointReader, tfc.load, lambda path: tfc.load(graph_def, checkpoint=path)
    for read in readers:
        for path in (tmp_path, tmp_path / "checkpoint"):
            with pytest.raises(tfc.MissingFileError, match=r"latest checkpoint is '.*m-2'"):
                read(path)
    assert every_reading(graph_def, tmp_path / older) == {1}
    assert tfc.load(tmp_path, outputs="y", checkpoint=tmp_path / older)(1.0) == 1


def test_nor_does_its_namesake_in_another_folder(tf, tmp_path):
    write(tf, tmp_path / "m", 1.0)
    (tmp_path / "best").mkdir()
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "best/m"')
    with pytest.raises(tfc.MissingFileError, match="best/m"):
        tfc.load(tmp_path)
