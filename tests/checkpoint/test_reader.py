from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.saved import random_arrays
from tests.support import Case, run_python


def write(tf, prefix, arrays, old=False):
    tensors = [tf.constant(array) for array in arrays.values()]
    if old:
        tf.raw_ops.Save(filename=str(prefix), tensor_names=list(arrays), data=tensors)
    else:
        names = {"tensor_names": list(arrays), "shape_and_slices": [""] * len(arrays)}
        tf.raw_ops.SaveV2(prefix=str(prefix), tensors=tensors, **names)
    return prefix


@pytest.fixture
def small(tf, tmp_path):
    return write(tf, tmp_path / "m", {"bias": np.arange(3.0), "w": np.eye(2, dtype="f")})


def test_reads_every_dtype_that_tensorflow_wrote(tf, tmp_path, rng):
    arrays = random_arrays(rng)
    with tfc.CheckpointReader(write(tf, tmp_path / "m", arrays)) as reader:
        assert list(reader) == sorted(arrays)
        for name, array in arrays.items():
            assert (reader.shape(name), reader.dtype(name).numpy) == (array.shape, array.dtype)
            np.testing.assert_array_equal(reader[name], array, strict=True)


@pytest.mark.parametrize("name", ["ffn_conv3d_ckpt", "serving_v1_checkpoint", "basic_pitch"])
def test_agrees_with_tensorflow_on_real_checkpoints(tf, name):
    case = Case(name)
    reader = tfc.CheckpointReader(case.path)
    theirs = tf.train.load_checkpoint(reader.prefix)
    assert {key: list(reader.shape(key)) for key in reader} == theirs.get_variable_to_shape_map()
    for key, value in reader.items():
        assert value.tolist() == np.asarray(theirs.get_tensor(key), value.dtype).tolist()


def test_reads_the_shards_of_an_old_checkpoint(tf, tmp_path):
    write(tf, tmp_path / "m-00000-of-00002", {"a": np.float32(1)}, old=True)
    write(tf, tmp_path / "m-00001-of-00002", {"b": np.float32(2)}, old=True)
    for path in ("m", "m-00001-of-00002", "m-?????-of-00002"):
        assert dict(tfc.CheckpointReader(tmp_path / path)) == {"a": 1, "b": 2}


@pytest.mark.parametrize("path", ["m", "m.index", "m.data-00000-of-00001", ""])
def test_is_found_from_any_of_its_paths(small, path):
    assert tfc.CheckpointReader(small.parent / path).prefix == str(small)


def test_a_folder_means_the_recorded_checkpoint_or_lists_the_choices(tf, small):
    write(tf, small.with_name("n"), {"other": np.float32(1)})
    with pytest.raises(tfc.InvalidArgumentError, match=r"several.*/m, .*/n"):
        tfc.CheckpointReader(small.parent)
    small.with_name("checkpoint").write_text('model_checkpoint_path: "C:\\\\runs\\\\n"')
    assert list(tfc.CheckpointReader(small.parent)) == ["other"]


def test_mistakes_are_errors(small):
    with pytest.raises(tfc.MissingFileError, match=r"holds: .*/m"):
        tfc.CheckpointReader(small.with_name("absent"))
    reader = tfc.CheckpointReader(small)
    for use in (reader.shape, reader.dtype, reader.__getitem__):
        with pytest.raises(tfc.NotFoundError, match="Did you mean 'bias'"):
            use("bais")
    assert reader.get("bais") is None
    reader.close()
    with pytest.raises(tfc.ClosedError):
        reader["bias"]


def test_a_lost_data_file_is_not_taken_for_an_absent_name(small):
    small.with_name("m.data-00000-of-00001").unlink()
    with pytest.raises(tfc.DataLossError, match=r"'bias'.*missing"):
        tfc.CheckpointReader(small).get("bias")


def test_threads_may_share_one(tf, tmp_path):
    arrays = {f"v{i}": np.full(999, i) for i in range(50)}
    reader = tfc.CheckpointReader(write(tf, tmp_path / "m", arrays))
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda name: reader[name].sum(), [*arrays] * 9))
    assert sums == [999 * i for i in range(50)] * 9


def test_any_cut_or_changed_byte_gives_the_right_values_or_an_error(tf, tmp_path):
    arrays = {"a": np.arange(6, dtype="f"), "s": np.array([b"x", b"yz" * 9], object)}
    write(tf, tmp_path / "new", arrays)
    write(tf, tmp_path / "old", arrays, old=True)
    code = """
        import pathlib, sys
        def contents(path):
            return {k: v.tolist() for k, v in tfc.CheckpointReader(path).items()}
        refused = 0
        for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
            data, right = path.read_bytes(), contents(path)
            for i in range(len(data)):
                changed = [data[:i] + bytes([b]) + data[i + 1 :] for b in (data[i] ^ 1, 0xFF)]
                for bad in (data[:i], (data[:i] + b"\\xff" * 8 + data[i + 8 :]), *changed):
                    path.write_bytes(bad)
                    try:
                        assert contents(path) == right, (path, i)
                    except tfc.DataLossError:
                        refused += 1
            path.write_bytes(data)
        print(refused)
    """
    assert int(run_python(code, tmp_path).stdout) > 1000
