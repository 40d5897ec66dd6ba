"""TFRecord files and Examples against Python TensorFlow."""

import gzip
import zlib

import numpy as np
import pytest

import tfc
from tfc.io import records

RECORDS = [b"", b"a\0", bytes(range(256)) * 300, b"\x1f\x8b"]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_reading_what_tensorflow_wrote(tf, tmp_path, compression):
    with tf.io.TFRecordWriter(str(tmp_path / "data"), compression) as writer:
        for record in RECORDS:
            writer.write(record)
    assert list(tfc.io.read_records(tmp_path / "data")) == RECORDS


@pytest.mark.parametrize(("name", "compression"), [("a.tfrecord", ""), ("a.tfrecord.gz", "GZIP")])
def test_tensorflow_reads_what_we_wrote(tf, tmp_path, name, compression):
    assert tfc.io.write_records(tmp_path / name, iter(RECORDS)) == len(RECORDS)
    dataset = tf.data.TFRecordDataset(str(tmp_path / name), compression)
    assert list(dataset.as_numpy_iterator()) == RECORDS


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_length_that_looks_like_compression(tmp_path, length):
    tfc.io.write_records(tmp_path / "a", [bytes(length)])
    assert list(tfc.io.read_records(tmp_path / "a")) == [bytes(length)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_all_damage_is_noticed(tmp_path, pack):
    path = tmp_path / "a.tfrecord"
    tfc.io.write_records(path, [b"first", b"second"])
    whole = path.read_bytes()
    cut = [pack(whole[:end]) for end in range(1, len(whole)) if end != 21] + [pack(whole)[:-3]]
    flipped = [pack(whole[:i] + bytes([x ^ 4]) + whole[i + 1 :]) for i, x in enumerate(whole)]
    for data in cut + flipped:
        path.write_bytes(data)
        with pytest.raises(tfc.DataLossError, match=r"a\.tfrecord"):
            list(tfc.io.read_records(path))


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "a"
    tfc.io.write_records(path, [{"n": 1}])
    with pytest.raises(TypeError, match="record 1 is a str"):
        tfc.io.write_records(path, [b"", "text"])
    with pytest.raises(TypeError, match="in a list"):
        tfc.io.write_records(path, b"one")
    assert [tfc.io.decode_example(x)["n"].tolist() for x in tfc.io.read_records(path)] == [[1]]
    with pytest.raises(FileNotFoundError):
        tfc.io.read_records(tmp_path / "absent")


def test_examples_agree_with_tensorflow(tf):
    values = {"f": np.eye(2) / 3, "i": [True, 2**62], "s": ["é", b"\0"], "none": [], "gone": None}
    theirs = tf.train.Example.FromString(tfc.io.encode_example(values))
    found = theirs.features.feature
    assert sorted(found) == ["f", "i", "none", "s"]
    assert found["f"].float_list.value == np.float32([1 / 3, 0, 0, 1 / 3]).tolist()
    assert found["i"].int64_list.value == [1, 2**62]
    assert found["s"].bytes_list.value == ["é".encode(), b"\0"]
    ours = tfc.io.decode_example(theirs.SerializeToString())
    assert [ours[name].dtype for name in "fis"] == [np.float32, np.int64, object]
    assert ours["s"].tolist() == ["é".encode(), b"\0"] and not ours["none"].size


@pytest.mark.parametrize("value", [1j, 1e300, 2**64, [1, "a"], {"a": 1}])
def test_what_no_feature_holds(value):
    with pytest.raises(tfc.ConversionError, match="'x'"):
        tfc.io.encode_example({"x": value})


def test_garbage_is_no_example():
    with pytest.raises(tfc.InvalidArgumentError, match="Example"):
        tfc.io.decode_example(b"\xff\xff")


@pytest.mark.parametrize("window", range(9, 16))
def test_zlib_with_any_window(tmp_path, window):
    tfc.io.write_records(path := tmp_path / "part", [b"one", b"two"])
    packer = zlib.compressobj(wbits=window)
    packed = packer.compress(path.read_bytes()) + packer.flush()
    path.write_bytes(packed * 2)
    assert list(tfc.io.read_records(path)) == [b"one", b"two"] * 2
    assert records.is_record_file("part", packed)
    path.write_bytes(packed[:-5])
    with pytest.raises(tfc.DataLossError, match="cut short"):
        list(tfc.io.read_records(path))
