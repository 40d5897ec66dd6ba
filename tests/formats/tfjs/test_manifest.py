import numpy as np
import pytest

import tfc
from tests.formats.tfjs.converting import write_weights
from tfc.formats.tfjs.manifest import read_weights
from tfc.graphdef import limits


def read(folder, manifest):
    return read_weights(manifest, str(folder / "model.json"), "model.json")


def group(path="w.bin", shape=(2,), dtype="float32", **more):
    return {
        "paths": [path],
        "weights": [{"name": "w", "shape": list(shape), "dtype": dtype, **more}],
    }


def test_reads_every_type_across_shards(tmp_path, rng):
    weights = {
        "flags": np.array([True, False, True]),
        "matrix": rng.normal(size=(3, 5)).astype("f"),
        "words": np.array([[b"", "\u00e9t\u00e9".encode()]], object),
        "none": np.zeros((0, 4), "i"),
        "count": np.array(-7, "i"),
        "waves": np.array([1 + 2j], "complex64"),
    }
    found = read(tmp_path, write_weights(tmp_path, weights, shard_bytes=7))
    assert list(found) == list(weights)
    for name, value in weights.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


@pytest.mark.parametrize(
    ("stored", "dtype", "expected"),
    [
        (np.array([0, 255], "u1"), "float32", [-1, 126.5]),
        (np.array([3, 65535], "u2"), "float32", [0.5, 32766.5]),
        (np.array([1, 7], "u1"), "int32", [0, 3]),
        (np.array([0.25, -3], "f2"), "float32", [0.25, -3]),
    ],
)
def test_expands_quantised_weights(tmp_path, stored, dtype, expected):
    stored.tofile(tmp_path / "w.bin")
    quantization = {"dtype": stored.dtype.name, "min": -1, "scale": 0.5}
    found = read(tmp_path, [group(dtype=dtype, quantization=quantization)])["w"]
    assert (found.tolist(), found.dtype) == (expected, dtype)


def test_a_shard_must_lie_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "parts").mkdir(parents=True)
    for path in (tmp_path / "w.bin", folder / "parts/w.bin"):
        np.ones(2, "f").tofile(path)
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    for path in ("../w.bin", "..\\w.bin", str(tmp_path / "w.bin"), "link.bin", "file://w.bin"):
        with pytest.raises(tfc.ModelFormatError, match="outside the model's folder"):
            read(folder, [group(path)])
    assert read(folder, [group("./parts/w.bin")])["w"].tolist() == [1, 1]
    (tmp_path / "blob").touch()
    (folder / "model.json").symlink_to(tmp_path / "blob")  # As in a download cache.
    assert read(folder, [group("link.bin")])["w"].tolist() == [1, 1]


def test_says_what_is_wrong_with_the_shards(tmp_path, monkeypatch):
    with pytest.raises(tfc.MissingFileError, match=r"w\.bin.*whole folder"):
        read(tmp_path, [group()])
    with pytest.raises(tfc.ModelFormatError, match="by its path"):
        read_weights([group()], None, "the data")
    (tmp_path / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tfc.ModelFormatError, match="git lfs pull"):
        read(tmp_path, [group()])
    np.ones(4, "f").tofile(tmp_path / "w.bin")
    with pytest.raises(tfc.ModelFormatError, match="truncated"):
        read(tmp_path, [group(shape=(2**40,))])
    with pytest.raises(tfc.ModelFormatError, match=r"8 bytes.*hold 16"):
        read(tmp_path, [group()])
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 20)
    with pytest.raises(tfc.ModelFormatError, match="limit"):
        read(tmp_path, [group(shape=(4,))] * 2)


@pytest.mark.parametrize(
    "manifest", [7, [{}], [group(shape=(-1,))], [group(dtype="int3")], [group(path=None)]]
)
def test_a_malformed_manifest_is_called_that(tmp_path, manifest):
    np.ones(2, "f").tofile(tmp_path / "w.bin")
    with pytest.raises(tfc.ModelFormatError, match="malformed"):
        read(tmp_path, manifest)
