"""Values used where they lie, against what TensorFlow wrote."""

import sys

import numpy as np
import pytest

import tfc
from tests.checkpoint.test_reader import write
from tests.saved import random_arrays
from tests.support import Case, run_python
from tfc.checkpoint import finding
from tfc.checkpoint.in_place import MappedCheckpoint
from tfc.loading.snapshots import copy_checkpoint


def mapped(prefix):
    return MappedCheckpoint(copy_checkpoint(str(prefix)))


def test_every_dtype_of_numbers_at_any_offset(tf, tmp_path, rng):
    arrays = random_arrays(rng) | {f"layer/{i}/w": rng.random(i + 1, "f") for i in range(40)}
    copy = mapped(write(tf, tmp_path / "m", {"a": np.ones(3, bool), **arrays}))
    for name, array in arrays.items():
        if array.dtype.hasobject or not array.size:
            assert copy.get(name) is None
        else:
            np.testing.assert_array_equal(copy.get(name), array, strict=True)
            assert not copy.get(name).flags.writeable
    assert copy.get("absent") is None and copy.get("") is None


def test_a_real_checkpoint():
    with tfc.CheckpointReader(Case("ffn_conv3d_ckpt").path) as reader:
        copy = mapped(reader.prefix)
        for key in reader:
            np.testing.assert_array_equal(copy.get(key), reader[key], strict=True)


def test_the_old_format_and_slices_are_left_to_the_reader(tf, tmp_path):
    assert mapped(write(tf, tmp_path / "old", {"w": np.ones(4)}, old=True)).get("w") is None
    piece = {"tensor_names": ["w"], "shape_and_slices": ["4 0,2"], "tensors": [tf.ones(2)]}
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "piece"), **piece)
    assert mapped(tmp_path / "piece").get("w") is None


def test_no_damage_gives_another_value(tf, tmp_path):
    value = np.arange(6, dtype="f")
    files = copy_checkpoint(str(write(tf, tmp_path / "m", {"w": value})))
    for ending, data in files.items():
        for position in range(len(data)):
            flipped = bytearray(data)
            flipped[position] ^= 0x41
            for damaged in (flipped, data[:position]):
                found = MappedCheckpoint({**files, ending: memoryview(damaged)}).get("w")
                assert found is None or (ending == ".index" and found.tolist() == value.tolist())


@pytest.fixture
def heavy(tmp_path, rng):
    g = tfc.Graph()
    x = y = g.placeholder(tfc.float32, (None, 2048), name="x")
    for _ in range(4):
        y = g.tanh(y @ g.variable(rng.random((2048, 2048), "f") / 1024))
    with tfc.Session(g) as session:
        session.run(g.initializer())
        tfc.export_saved_model(session, tmp_path / "m", {"x": x}, {"y": y})
    return tmp_path / "m"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_saved_model_leaves_no_copy_of_its_64_mib_behind(heavy):
    code = """
import sys, numpy, tfc
private = lambda: int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) >> 10
g = tfc.Graph()
g.tanh(g.placeholder(tfc.float32, (None, 4)) @ numpy.ones((4, 4), "f"))
tfc.load(g.to_bytes()).close()
before = private()
tfc.load(sys.argv[1]).close()
print(private() - before)
"""
    assert int(run_python(code, heavy).stdout) < 30


def test_a_load_names_a_damaged_value(heavy):
    (path,) = finding.data_files(str(heavy / "variables" / "variables"))
    with open(path, "r+b") as file:
        file.seek(2**20)
        file.write(b"damage")
    with pytest.raises(tfc.DataLossError, match=r"corrupt|checksum"):
        tfc.load(heavy)
