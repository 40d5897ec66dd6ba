import json
import os
import shutil

import numpy as np
import pytest

import tfc
from tests.models.builders import dense_graph, write_v1
from tests.saved import vocabulary_model
from tests.serving.models import save_version
from tests.support import ROOT
from tfc.formats import fingerprints
from tfc.formats.fingerprints import Fingerprint
from tfc.formats.source import open_source
from tfc.models.model import fingerprint_of

SHIPPED = ROOT.parent / "shared" / "shipped"


def taken(path, checkpoint=None):
    with open_source(path, checkpoint=checkpoint) as source:
        return Fingerprint.from_plain(json.loads(json.dumps(source.fingerprint.to_plain())))


def names(fingerprint):
    return [os.path.basename(path) for path in fingerprint.paths]


def flip_a_byte(path):
    """Change the content, but neither the size nor the time of the last write."""
    before, data = os.stat(path), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_every_file_of_a_saved_model_counts_by_its_content(tf, tmp_path):
    folder = vocabulary_model(tf, tmp_path / "words", ["z", "a"])
    found = taken(folder)
    assert {file.role for file in found.files} == {"model", "weights", "asset"}
    for file in found.files:
        path = folder / os.path.relpath(file.path, folder)
        flip_a_byte(path)
        assert path.name in found.change() and not found.is_current()
        flip_a_byte(path)
        os.utime(path, (1, 1))
        assert found.is_current()
    assert found.difference(taken(shutil.copytree(folder, tmp_path / "copy"))) is None


def test_an_archive_stands_for_what_it_holds(tf, tmp_path):
    write_v1(tf, tmp_path / "run", "checkpoint")
    archive = shutil.make_archive(tmp_path / "run", "zip", tmp_path / "run")
    assert taken(archive).paths == [archive]
    assert names(taken(tmp_path / "run/net-7.meta", archive)) == ["net-7.meta", "run.zip"]
    assert taken((tmp_path / "run.zip").read_bytes()).paths == []


@pytest.mark.parametrize("name", ["dl4j_lstm_json", "tfjs_gru_written_by_js", "tfjs_prefetch"])
def test_weights_beside_a_json_file(name):
    if not (SHIPPED / name).is_dir():
        pytest.skip("../shared/shipped is absent")
    found = taken(SHIPPED / name)
    assert [file.role for file in found.files][:2] == ["model", "weights"]
    assert found.is_current()


def test_a_vocabulary_that_a_constant_names(tf, tmp_path):
    (words := tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default() as graph:
        fill = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        word = tf.compat.v1.placeholder(tf.string, (None,))
        tf.identity(tf.lookup.StaticHashTable(fill, -1).lookup(word), "y")
    assert fingerprint_of(tfc.load(graph.as_graph_def(), outputs="y")).paths == [str(words)]


@pytest.mark.parametrize("given", ["", "checkpoint", "net-7.meta"])
def test_a_newer_checkpoint_ends_it(tf, tmp_path, given):
    run = write_v1(tf, tmp_path / "run", "checkpoint").parent
    for file in run.glob("net-7.[id]*"):
        shutil.copy(file, run / file.name.replace("7", "8"))
    by_graph, by_weights = taken(run / given), taken(run / "net-7.meta", run / given)
    assert by_graph.is_current() and by_weights.is_current()
    (run / "checkpoint").write_text('model_checkpoint_path: "net-8"\n')
    assert not by_graph.is_current() and not by_weights.is_current()
    assert by_graph.change() is None


def test_a_newer_version_or_a_moved_link_ends_it(tmp_path):
    save_version(tmp_path / "base/1", 1)
    (link := tmp_path / "link").symlink_to(tmp_path / "base/1")
    base, linked = taken(tmp_path / "base"), taken(link)
    save_version(tmp_path / "base/2", 2)
    assert (base.is_current(), linked.is_current()) == (False, True)
    link.unlink()
    link.symlink_to(tmp_path / "base/2")
    assert not linked.is_current()


def test_a_settled_file_is_not_read_again_and_its_neighbours_do_not_count(tmp_path, monkeypatch):
    (path := tmp_path / "net.pb").write_bytes(dense_graph().to_bytes())
    monkeypatch.setattr(fingerprints.time, "time_ns", lambda: os.stat(path).st_ctime_ns + 10**10)
    found = taken(path)
    np.save(tmp_path / "result.npy", 1)
    monkeypatch.setattr(fingerprints, "_checksum", None)
    assert found.is_current()
