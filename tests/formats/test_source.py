"""Files are recognised by their content, wherever and however they are packed."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import tfc
from tests.models.builders import X, Y, as_text, dense_graph, saved_model_message, write_v1
from tests.support import run_python
from tfc.graphdef import limits


def works(source, **arguments):
    with tfc.load(source, **arguments) as model:
        np.testing.assert_array_equal(model(X), Y)


@pytest.fixture(scope="module")
def originals(tf, tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    write_v1(tf, root / "saved", "saved_model")
    write_v1(tf, root / "run", "checkpoint")
    write_v1(tf, root / "old", "checkpoint", version=1)
    return root


@pytest.fixture
def files(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "files")


def test_bytes_files_and_messages(tmp_path):
    graph = dense_graph()
    path = tmp_path / "looks like.onnx"
    path.write_bytes(data := graph.to_bytes())
    with path.open("rb") as file:
        for source in (
            path,
            str(path),
            data,
            bytearray(data),
            file,
            graph.to_graph_def(),
            tmp_path,
        ):
            works(source)
    assert path.read_bytes() == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_in_any_encoding(encoding, newline):
    text = "# Written by someone else, café\n\n" + as_text(dense_graph().to_graph_def())
    works(text.replace("\n", newline).encode(encoding))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed(compress):
    works(compress(dense_graph().to_bytes()))


@pytest.mark.parametrize(
    "path",
    [
        *("saved", "saved/saved_model.pb", "saved/variables/variables.index"),
        *("run", "run/net-7", "run/net-7.meta", "run/net-7.index", "run/checkpoint"),
        *("run/net-7.data-00000-of-00001", "old", "old/net-7", "old/net-7.meta"),
    ],
)
def test_any_part_names_the_whole(files, path):
    works(files / path)


def test_checkpoint_file_from_another_machine(files):
    for ending in ("meta", "index", "data-00000-of-00001"):
        (files / f"run/net-3.{ending}").write_bytes(
            (files / f"run/net-7.{ending}").read_bytes()[:-9]
        )
    (files / "run/checkpoint").write_text('model_checkpoint_path: "C:\\\\Users\\\\a\\\\net-7"\r\n')
    works(files / "run")


def test_graph_and_checkpoint_given_apart(files):
    graph_def = saved_model_message(files / "saved").meta_graphs[0].graph_def
    with pytest.raises(tfc.ModelFormatError, match=r"never frozen.*checkpoint=.*init_ops="):
        tfc.load(graph_def)
    works(graph_def, checkpoint=files / "run")
    works(graph_def, init_ops="init")


def test_text_saved_model(files):
    (files / "saved/saved_model.pbtxt").write_text(as_text(saved_model_message(files / "saved")))
    (files / "saved/saved_model.pb").unlink()
    works(files / "saved")


def test_highest_version_wins(files, tmp_path):
    shutil.copytree(files / "saved", tmp_path / "served/10")
    shutil.copytree(files / "saved", tmp_path / "served/9", ignore=lambda *_: ["variables"])
    works(tmp_path / "served")
    with pytest.raises(tfc.ModelFormatError, match="without its variables"):
        tfc.load(tmp_path / "served/9")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("folder", ["saved", "run"])
def test_archives(files, tmp_path, monkeypatch, kind, folder):
    archive = shutil.make_archive(tmp_path / "zoo", kind, files, folder)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    works(archive)
    with open(archive, "rb") as file, tfc.load(file) as model:
        works_again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(works_again(X), Y)
    works_again.close()
    assert not os.listdir(scratch)


def test_several_candidates_are_listed_and_can_be_named(files, tmp_path):
    (files / "frozen.pb").write_bytes(dense_graph().to_bytes())
    archive = shutil.make_archive(tmp_path / "zoo", "gztar", files)
    with pytest.raises(tfc.ModelFormatError, match="several models") as caught:
        tfc.load(archive)
    assert all(
        name in str(caught.value) for name in ("frozen.pb", "saved/saved_model.pb", "run/net-7")
    )
    works(f"{archive}/frozen.pb")
    works(f"{archive}/run/net-7")


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_unpacking_stays_inside(tmp_path):
    outside = tmp_path / "outside"
    for name in (str(outside), "../" * 20 + str(outside)):
        with pytest.raises(tfc.ModelFormatError, match="outside the archive"):
            tfc.load(zipped(**{name: "x"}))
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        link, through = tarfile.TarInfo("link"), tarfile.TarInfo("link/outside")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(through, io.BytesIO())
    with pytest.raises(tfc.ModelFormatError):
        tfc.load(data.getvalue())
    assert not outside.exists()


def test_limits(tmp_path, monkeypatch):
    data = dense_graph().to_bytes()
    for _ in range(limits.ARCHIVE_DEPTH):
        data = gzip.compress(data)
    works(data)
    with pytest.raises(tfc.ModelFormatError, match="nests archives"):
        tfc.load(gzip.compress(data))
    with pytest.raises(tfc.ModelFormatError, match="nested more than"):
        tfc.load(b'node { name: "a" op: "NoOp" ' + b"attr { value { func { " * 2000)
    with (tmp_path / "huge.pb").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(tfc.ModelFormatError, match="2 GiB"):
        tfc.load(tmp_path / "huge.pb")
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(tfc.ModelFormatError, match="unpacks to more"):
        tfc.load(zipped(a="x" * 2000))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html><html></html>", "HTML page"),
        (b'{"format": "graph-model", "modelTopology": {}}', r"TF\.js"),
        (zipped(**{"config.json": "{}", "model.weights.h5": ""}), "not a GraphDef"),
        (b'item {\n name: "cat"\n}', "label map"),
        (b"just some words", "not a GraphDef"),
        (b'node { name: "x" op: ', "truncated"),
        (zipped(a="b")[:-5], "cannot be unpacked"),
        (
            b'node { name: "c" op: "Conv2D" input: "image" input: "weights" }',
            "without its weights.*OpenCV",
        ),
    ],
)
def test_says_what_else_it_is(content, says):
    with pytest.raises(tfc.ModelFormatError, match=says):
        tfc.load(content)


@pytest.mark.parametrize("zip_format", [True, False])
def test_recognises_pytorch(zip_format):
    torch = pytest.importorskip("torch")
    torch.save(
        {"w": torch.ones(2)}, data := io.BytesIO(), _use_new_zipfile_serialization=zip_format
    )
    with pytest.raises(tfc.ModelFormatError, match="PyTorch"):
        tfc.load(data.getvalue())


def test_truncated_graph():
    with pytest.raises(tfc.ModelFormatError, match="truncated"):
        tfc.load(dense_graph().to_bytes()[:70])


def test_missing_file(tmp_path):
    (tmp_path / "model.pb").touch()
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'model\.pb'") as caught:
        tfc.load(tmp_path / "modle.pb")
    assert isinstance(caught.value, tfc.Error)


def test_checkpoint_without_graph(files):
    (files / "run/net-7.meta").unlink()
    with pytest.raises(tfc.ModelFormatError, match="weights but no graph"):
        tfc.load(files / "run")


def test_the_checkpoint_may_be_in_an_archive(files, tmp_path):
    graph_def = saved_model_message(files / "saved").meta_graphs[0].graph_def
    archive = shutil.make_archive(tmp_path / "weights", "gztar", files, "run")
    for path in (archive, f"{archive}/run", f"{archive}/run/net-7"):
        works(graph_def, checkpoint=path)


def test_a_compressed_graph_finds_the_weights_beside_it(files):
    for name in ("run/net-7.meta", "saved/saved_model.pb"):
        (files / f"{name}.gz").write_bytes(gzip.compress((files / name).read_bytes()))
        (files / name).unlink()
        works(files / f"{name}.gz")


def test_errors_spell_paths_as_inside_the_archive(files, tmp_path):
    (files / "run/net-7.meta").unlink()
    archive = shutil.make_archive(tmp_path / "zoo", "zip", files, "run")
    with pytest.raises(tfc.ModelFormatError, match=r"zoo\.zip/run/net-7 is a checkpoint"):
        tfc.load(archive)
    with pytest.raises(tfc.MissingFileError, match=r"zoo\.zip/run holds: checkpoint"):
        tfc.load(f"{archive}/run/frozen.pb")


def test_a_hard_link_in_a_tar_is_a_copy(tmp_path):
    (tmp_path / "first").write_bytes(dense_graph().to_bytes())
    os.link(tmp_path / "first", tmp_path / "second")
    with tarfile.open(tmp_path / "zoo.tar", "w") as archive:
        for name in ("first", "second"):
            archive.add(tmp_path / name, name)
    works(tmp_path / "zoo.tar/second")


def test_versions_may_be_links_and_an_unfinished_export_is_ignored(files, tmp_path):
    shutil.copytree(files / "saved", tmp_path / "served/temp-2")
    (tmp_path / "served/1").symlink_to(files / "saved")
    (tmp_path / "served/again").symlink_to(tmp_path / "served")
    works(tmp_path / "served")


def test_a_saved_model_may_start_with_any_field(files):
    meta_graph = saved_model_message(files / "saved").meta_graphs[0].SerializeToString()
    body = b"\x3a\x02\x0a\x00" + meta_graph  # An object graph with one empty node.
    assert 2**7 <= len(body) < 2**14
    length = bytes([len(body) & 127 | 128, len(body) >> 7])
    folder = shutil.move(files / "saved", files / "served/1")
    (folder / "saved_model.pb").rename(folder / "model.bin")
    (folder / "model.bin").write_bytes(b"\x08\x01\x12" + length + body)
    np.savez(files / "served/examples.npz", x=X)
    works(files / "served")


def test_tags_with_commas(files):
    message = saved_model_message(files / "saved")
    message.meta_graphs[0].meta_info_def.tags.append("gpu")
    (files / "saved/saved_model.pb").write_bytes(message.SerializeToString())
    works(files / "saved", tags="serve,gpu")


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_weights_that_are_a_git_lfs_pointer(files, name):
    (files / "saved/variables" / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tfc.ModelFormatError, match="git lfs pull"):
        tfc.load(files / "saved")


def test_a_damaged_saver_is_done_without(files):
    message = saved_model_message(files / "saved")
    message.meta_graphs[0].saver_def.filename_tensor_name = "a\0b"
    (files / "saved/saved_model.pb").write_bytes(message.SerializeToString())
    works(files / "saved")


def test_a_forked_child_leaves_the_unpacked_files(files, tmp_path):
    code = """
import os, sys
from tfc.formats.source import open_source
source = open_source(sys.argv[1])
if not os.fork():
    sys.exit()
os.wait()
print(os.path.exists(source.checkpoint + ".index"))
"""
    archive = shutil.make_archive(tmp_path / "zoo", "zip", files, "saved")
    assert run_python(code, archive).stdout.strip() == "True"
