"""Finding a model's files, old notations, and what is refused. The files are written by hand."""

import contextlib
import gzip
import json
import zipfile

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import model_of, run, values
from tests.support import ROOT
from tfc.graphdef import limits

h5py = pytest.importorskip("h5py")

X, KERNEL, BIAS = values(2, 3), values(3, 2, seed=1), values(2, seed=2)
DENSE = {"dense": {"dense/kernel:0": KERNEL, "dense/bias:0": BIAS}}


def layer(class_name, name, **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def sequential(*layers, shape=(3,)):
    layers[0]["config"]["batch_input_shape"] = [None, *shape]
    return {"class_name": "Sequential", "config": list(layers)}


def dense(**options):
    return sequential(layer("Dense", "dense", units=2, **options))


def write(path, config, weights=DENSE, version="2.1.0", backend=None):
    """Write HDF5 as Keras 1 and 2 do: a whole model, or weights alone if `config` is None."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        root = file
        if config is not None:
            file.attrs["model_config"] = json.dumps(config)
            root = file.create_group("model_weights")
        if backend:
            root.attrs["backend"] = backend
        root.attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = list(arrays)
            group.update(arrays)
    return path


def assert_gives(expected, path, *feeds, **arguments):
    (result,) = run(path, *(feeds or [X]), **arguments)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def refused(path, pattern, **arguments):
    with pytest.raises(tfc.ModelFormatError, match=pattern):
        tfc.load(path, **arguments)


def test_hdf5_under_any_name_packed_or_in_a_folder(tmp_path):
    (tmp_path / "folder").mkdir()
    path = write(tmp_path / "folder" / "model.net", dense())
    (tmp_path / "model.gz").write_bytes(gzip.compress(path.read_bytes()))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(path, "deep/model.h5")
    for source in (
        path,
        path.parent,
        path.read_bytes(),
        tmp_path / "model.gz",
        tmp_path / "all.zip",
    ):
        assert_gives(X @ KERNEL + BIAS, source)


def test_weights_beside_an_architecture(tmp_path):
    path = tmp_path / "net_config.json"
    path.write_text(json.dumps(json.dumps(dense())))
    refused(path, "weights are not beside it.*checkpoint=")
    write(tmp_path / "net_a.h5", None)
    assert_gives(X @ KERNEL + BIAS, path)
    assert_gives(X @ KERNEL + BIAS, tmp_path)
    other = write(tmp_path / "net_b.h5", None, {"renamed": {"w:0": 2 * KERNEL, "b:0": BIAS}})
    refused(path, "net_a.h5, net_b.h5.*checkpoint=")
    assert_gives(2 * X @ KERNEL + BIAS, path, checkpoint=other)
    assert_gives(2 * X @ KERNEL + BIAS, write(tmp_path / "whole.h5", dense()), checkpoint=other)
    write(tmp_path / "net_weights.h5", None)
    assert_gives(X @ KERNEL + BIAS, path)
    refused(other, "weights alone")
    with pytest.raises(tfc.MissingFileError):
        tfc.load(path, checkpoint=tmp_path / "absent.h5")


@pytest.mark.parametrize(
    ("name", "others", "is_taken"),
    [
        ("cats.json", ["dogs.h5"], False),
        ("cats.json", ["weights.h5"], True),
        ("cats.json", ["cats_best.h5"], True),
        ("model.json", ["best.h5"], True),
        ("model.json", ["dogs.h5", "dogs.json"], False),
        ("cats.json", ["weights.h5", "dogs.json"], False),
        ("cats.json", ["cats_big.h5", "cats_big.json"], False),
    ],
)
def test_weights_of_another_name_are_not_taken(tmp_path, name, others, is_taken):
    for architecture in (name, *others[1:]):
        (tmp_path / architecture).write_text(json.dumps(dense()))
    write(tmp_path / others[0], None)
    if is_taken:
        assert_gives(X @ KERNEL + BIAS, tmp_path / name)
    else:
        refused(tmp_path / name, "under a name like its own.*checkpoint=")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_architecture_with_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "net.json").write_text(json.dumps(dense()), encoding)
    weights = write(tmp_path / "net.h5", None)
    assert_gives(X @ KERNEL + BIAS, tmp_path / "net.json")
    assert_gives(X @ KERNEL + BIAS, tmp_path / "net.json", checkpoint=weights)
    assert_gives(X @ KERNEL + BIAS, tmp_path)


def test_keras_folders_and_shards(keras3, tmp_path):
    layers = keras3.layers
    model = model_of(keras3, lambda x: layers.Dense(2)(layers.Dense(90)(layers.Dense(3)(x))), X)
    folder = tmp_path / "net"
    keras3.saving.save_model(model, folder, zipped=False)
    assert_gives(model(X), folder)
    (folder / "model.weights.h5").unlink()
    model.save_weights(folder / "model.weights.json", max_shard_size=1200 / 2**30)
    assert len(list(folder.glob("*.h5"))) > 1
    assert_gives(model(X), folder)
    model.save(tmp_path / "net.keras")
    assert_gives(model(X), folder / "config.json", checkpoint=tmp_path / "net.keras")
    (folder / "model.weights.json").write_text('{"weight_map": {"a": ["../other.h5"]}}')
    refused(folder, "outside the model's folder")


def test_a_subclassed_model_is_called_that(tmp_path):
    refused(write(tmp_path / "net.h5", {"class_name": "Mine", "config": {}}), "Mine.*SavedModel")


@pytest.mark.parametrize(
    ("config", "pattern"),
    [
        (dense(novel=True), "'dense'.*does not understand: novel=True"),
        (dense(activation="mine"), "activation 'mine'.*custom_layers={'mine'"),
        (dense(dtype="int4_from_float32"), "quantised to int4"),
        (dense(use_bias=False), "does not use: dense/bias:0"),
        (sequential(layer("Dense", "dense", units=5)), r"kernel of shape \[3, 5\].*\[3, 2\]"),
        (sequential(layer("Dense", "dense")), "lacks the option 'units'"),
        (sequential(layer("Lambda", "dense", function=["4wEA"])), "Lambda layer 'dense'.*never"),
        (sequential(layer("Mine>Dense", "dense", units=2)), "class that tfc lacks"),
        ({"class_name": "Sequential", "config": [layer("Dense", "dense", units=2)]}, "its input"),
        ({"class_name": "Model", "config": {"layers": 3, "input_layers": []}}, "does not write"),
    ],
)
def test_refusals(tmp_path, config, pattern):
    refused(write(tmp_path / "net.h5", config), pattern)


def test_custom_layers(tmp_path):
    config = sequential(
        layer("Scaled", "dense", factor=3), layer("Lambda", "flip"), layer("Activation", "last")
    )
    config["config"][2]["config"]["activation"] = "twice"
    custom = {
        "Scaled": lambda x, config, weights: (x @ weights[0] + weights[1]) * config["factor"],
        "flip": lambda x, config, weights: -x,
        "twice": lambda x, config, weights: 2 * x,
    }
    path = write(tmp_path / "net.h5", config)
    assert_gives(-6 * (X @ KERNEL + BIAS), path, custom_layers=custom)
    with pytest.raises(tfc.InvalidArgumentError, match="is for Keras models"):
        tfc.load(ROOT / "examples/digits.pb", custom_layers=custom)
    refused(path, "must return an Output", custom_layers={**custom, "flip": lambda *_: None})


def test_custom_layer_with_inner_layers(keras3, tmp_path):
    class Gate(keras3.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight((2,))
            self.inner = keras3.layers.Dense(2)
            self.inner.build(shape)

        def call(self, x):
            return self.inner(x) * self.gain

    model = model_of(keras3, Gate(), X)
    model.save(tmp_path / "net.keras")
    custom = {"Gate": lambda x, config, w: (x @ w[1] + w[2]) * w[0]}
    assert_gives(model(X), tmp_path / "net.keras", custom_layers=custom)


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_nothing_outside_the_file_is_read(tmp_path, how):
    other = write(tmp_path / "other.h5", None)
    with h5py.File(write(tmp_path / "net.h5", dense()), "a") as file:
        group = file["model_weights/dense/dense"]
        del group["bias:0"]
        if how == "link":
            group["bias:0"] = h5py.ExternalLink(str(other), "dense/dense/bias:0")
        elif how == "storage":
            group.create_dataset("bias:0", (2,), "f4", external=[(str(other), 0, 8)])
        else:
            layout = h5py.VirtualLayout((2,), "f4")
            layout[:] = h5py.VirtualSource(str(other), "dense/dense/bias:0", (2,))
            group.create_virtual_dataset("bias:0", layout)
    refused(tmp_path / "net.h5", "external.*another file")


def test_limits(tmp_path, monkeypatch):
    path = tmp_path / "net.h5"
    with h5py.File(write(path, dense()), "a") as file:
        del file["model_weights/dense/dense/bias:0"]
        file.create_dataset("model_weights/dense/dense/bias:0", (2**40,), "f4", chunks=(8,))
    refused(path, "limit of 2 GiB")
    config = dense()
    for _ in range(60):
        config = {"class_name": "Sequential", "config": [config]}
    refused(write(path, config), "nested more than")
    monkeypatch.setattr(limits, "LAYER_CALLS", 0)
    refused(write(path, dense()), "calls layers more than")


def test_damaged_and_foreign_hdf5(tmp_path):
    data = write(tmp_path / "net.h5", dense()).read_bytes()
    for size in range(8, len(data), 397):
        refused(data[:size], "truncated")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = X
    refused(tmp_path / "data.h5", "no Keras model.*images")


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        (b"\x1c\0\0\0TFL3" + bytes(100), "TFLite"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (b'{"labels": [{"class_name": "cat"}]}', "neither a Keras architecture"),
        (b'[{"paths": ["shard"], "weights": []}]', "JSON"),
        (b"backend: tensorflow\nclass_name: Sequential\n", "YAML"),
        (b'\n\x9d\x01\x1a\x04root"\x11_tf_keras_network', "beside saved_model.pb"),
    ],
)
def test_valid_files_of_other_kinds_are_not_called_corrupt(data, pattern):
    refused(data, f"(?!.*corrupt).*{pattern}")


def test_names_that_no_op_may_have(tmp_path):
    names = ["入力", "出力", "Identity", "_x y"]
    config = sequential(*(layer("Activation", name, activation="softsign") for name in names))
    path = write(tmp_path / "net.h5", config, {})
    for i, name in enumerate(names, 1):
        assert_gives(X / (1 + i * abs(X)), path, outputs=name)


def test_the_earliest_weights_have_only_numbers(tmp_path):
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file.attrs["nb_layers"] = 1
        file.update({"layer_0/param_0": KERNEL, "layer_0/param_1": BIAS})
    (tmp_path / "net.json").write_text(json.dumps(dense()))
    assert_gives(X @ KERNEL + BIAS, tmp_path / "net.json")


def test_tfjs_model_saved_with_its_optimizer(tmp_path):
    arrays = {"dense/bias": BIAS, "dense/kernel": KERNEL, "iter": np.float32(1)}
    specs = [{"name": n, "shape": a.shape, "dtype": "float32"} for n, a in arrays.items()]
    specs[-1]["group"] = "optimizer"
    manifest = [{"paths": ["w.bin"], "weights": specs}]
    document = {"modelTopology": dense(), "weightsManifest": manifest}
    (tmp_path / "model.json").write_text(json.dumps(document))
    (tmp_path / "w.bin").write_bytes(b"".join(a.tobytes() for a in arrays.values()))
    assert_gives(X @ KERNEL + BIAS, tmp_path)


def test_mangled_configs_load_or_raise_our_error(tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / "net.h5", []
    for _ in range(150):
        config = sequential(
            layer("Conv1D", "conv", filters=3, kernel_size=[1], strides=[1], use_bias=False),
            layer("MaxPooling1D", "pool", pool_size=[2], padding="same"),
            layer("Reshape", "flat", target_shape=[-1]),
            layer("Dense", "dense", units=2, activation="relu"),
            shape=(2, 3),
        )
        part = config
        while True:
            key = rng.choice(list(part)) if isinstance(part, dict) else rng.integers(len(part))
            if not isinstance(part[key], dict | list) or rng.random() < 0.1:
                break
            part = part[key]
        part[key] = [None, 0, -1, 2**40, 0.5, "x", [], {}, [[1]], True][rng.integers(10)]
        write(path, config, {"conv": {"conv/kernel:0": values(1, 3, 3)}, **DENSE})
        with contextlib.suppress(tfc.Error):
            outcomes += [result.shape for result in run(path, values(2, 2, 3))]
    assert 10 < len(outcomes) < 140
    assert set(outcomes) == {(2, 2)}


@pytest.mark.parametrize(("ending", "backend"), [(":0", "tensorflow"), ("", "theano")])
def test_keras_1_convolution_with_channels_first(tmp_path, ending, backend):
    signal = pytest.importorskip("torch.nn.functional")
    torch, x, kernel = pytest.importorskip("torch"), values(2, 3, 6, 6), values(2, 3, 3, 3, seed=1)
    options = {"nb_filter": 2, "nb_row": 3, "nb_col": 3, "border_mode": "same", "init": "one"}
    config = sequential(layer("Convolution2D", "c", dim_ordering="th", **options), shape=(3, 6, 6))
    weights = {"c": {f"c_W{ending}": kernel, f"c_b{ending}": BIAS}}
    used = kernel[..., ::-1, ::-1].copy() if backend == "theano" else kernel
    expected = signal.conv2d(*map(torch.tensor, (x, used, BIAS)), padding=1)
    assert_gives(expected, write(tmp_path / "net.h5", config, weights, "1.2.2"), x)


def test_keras_1_padding_has_the_layout_of_the_other_layers(tmp_path):
    pooling = layer("MaxPooling2D", "pool", pool_size=[1, 1], dim_ordering="th")
    config = sequential(layer("ZeroPadding2D", "pad", padding=[1, 2]), pooling, shape=(3, 2, 2))
    x, path = values(1, 3, 2, 2), write(tmp_path / "net.h5", config, {}, "1.1.0")
    assert_gives(np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 2)]), path, x)


def test_keras_1_sequential_that_merges_others(tmp_path):
    branches = [
        sequential(layer("Dense", "dense", output_dim=2, W_regularizer=None)),
        sequential(layer("Activation", "relu", activation="relu"), shape=(2,)),
    ]
    merge = layer("Merge", "merge", mode="mul", mode_type="raw", layers=branches)
    config = {"class_name": "Sequential", "config": [merge, layer("Dropout", "drop", p=0.5)]}
    path, y = write(tmp_path / "net.h5", config, version="1.2.2"), values(2, 2)
    assert_gives((X @ KERNEL + BIAS) * np.maximum(y, 0), path, X, y)


@pytest.mark.parametrize(
    ("version", "expected"), [("2.2.4", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4])]
)
def test_bilinear_upsampling_has_the_grid_of_its_keras(tmp_path, version, expected):
    upsampling = layer("UpSampling2D", "up", size=[1, 2], interpolation="bilinear")
    path = write(tmp_path / "net.h5", sequential(upsampling, shape=(1, 2, 1)), {}, version)
    assert_gives(np.reshape(expected, (1, 1, 4, 1)), path, np.reshape([0.0, 4], (1, 1, 2, 1)))


@pytest.mark.parametrize(
    ("version", "expected"), [("3.16.0", [0.75, 0.25, 0]), ("3.15.1", [0.25, 0, 0])]
)
def test_sparsemax_has_the_threshold_of_its_keras(tmp_path, version, expected):
    config = sequential(layer("Activation", "a", activation="sparsemax", trainable=True))
    assert_gives([expected], write(tmp_path / "net.h5", config, {}, version), [[1, 0.5, -1]])


@pytest.mark.parametrize(("version", "dtype"), [("3.11.3", "int64"), ("3.12.0", "int32")])
def test_bins_have_the_dtype_of_their_keras(tmp_path, version, dtype):
    config = sequential(layer("Discretization", "bins", bin_boundaries=[0.0, 1.0]))
    (bins,) = run(write(tmp_path / "net.h5", config, {}, version), [[-1, 0.5, 2]])
    assert (bins.tolist(), bins.dtype) == ([[0, 1, 2]], dtype)


@pytest.mark.parametrize(("version", "expected"), [("2.15.0", 4), ("3.3.3", 2), ("3.4.1", 4)])
def test_a_merge_passes_masks_on_if_its_keras_did(tmp_path, version, expected):
    def node(class_name, name, *sources, **config):
        inbound = [[[source, 0, 0, {}] for source in sources]] if sources else []
        entry = layer(class_name, name, trainable=True, **config)
        return {**entry, "name": name, "inbound_nodes": inbound}

    layers = [
        node("InputLayer", "x", batch_input_shape=[None, 2, 1]),
        node("Masking", "masked", "x"),
        node("Add", "sum", "masked", "masked"),
        node("GlobalAveragePooling1D", "mean", "sum"),
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["mean", 0, 0]]}
    config = layer("Functional", "net", layers=layers, **ends)
    assert_gives([[expected]], write(tmp_path / "net.h5", config, {}, version), [[[2.0], [0.0]]])


def test_a_class_whose_config_and_weights_have_different_names(keras3, tmp_path):
    """Keras before 3.16 writes GroupedQueryAttention's config under its public name."""
    x, attention = values(2, 4, 6), keras3.layers.GroupQueryAttention(3, 4, 2)
    model = model_of(keras3, lambda x: attention(x, x), x)
    model.save(tmp_path / "net", zipped=False)
    config = tmp_path / "net" / "config.json"
    config.write_text(config.read_text().replace("GroupedQuery", "GroupQuery"))
    assert_gives(model(x), tmp_path / "net", x)
