"""`tfc.load` of TFLite files from TensorFlow's converter, against LiteRT's own interpreter."""

import copy
import gzip
import pickle
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import tfc
from tests.lite.test_foreign import IMAGE, converted, network
from tests.passes.lower.test_ops import weights
from tests.support import Case, python_tensorflow, run_process, run_python
from tfc.lite import foreign

plain = pytest.importorskip("ai_edge_litert.interpreter")
IMAGES = np.concatenate([IMAGE, -IMAGE, IMAGE / 2])
KINDS = ("float", "dynamic", "float16", "int8", "uint8")


@pytest.fixture(autouse=True)
def trials(monkeypatch):
    """Count the trials in a child process, which tests/lite covers, in place of making them."""
    made = []
    monkeypatch.setattr(foreign, "_crashes", made.append)
    return made


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    tf, folder = python_tensorflow(), tmp_path_factory.mktemp("tflite")
    small = {"optimizations": [tf.lite.Optimize.DEFAULT]}
    settings = {"float": {}, "dynamic": small}
    settings["float16"] = {**small, "target_spec": tf.lite.TargetSpec(supported_types=[tf.float16])}
    for name in ("int8", "uint8"):
        ends = dict.fromkeys(("inference_input_type", "inference_output_type"), tf.as_dtype(name))
        settings[name] = {
            **small,
            **ends,
            "representative_dataset": lambda: ([x] for x in IMAGES[:, None]),
        }
    made = {name: converted(tf, *network(tf), **each) for name, each in settings.items()}
    holder = tf.Module()
    holder.total = tf.Variable([1.0])
    made["counter"] = converted(
        tf, lambda x: holder.total.assign_add(x), tf.TensorSpec([1]), holder=holder
    )
    specs = [tf.TensorSpec([None], name=name) for name in "ab"]
    functions = {
        "serving_default": lambda a, b: {"sum": a + b, "difference": a - b},
        "product": lambda a, b: {"y": a * b},
    }
    concrete = {
        k: tf.function(f, autograph=False).get_concrete_function(*specs)
        for k, f in functions.items()
    }
    tf.saved_model.save(tf.Module(), str(folder / "saved"), concrete)
    made["two"] = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert()
    for name, data in made.items():
        (folder / f"{name}.tflite").write_bytes(data)
    return {name: folder / f"{name}.tflite" for name in made}


def expected(path, images):
    """Return what to feed plain LiteRT, and the real numbers that it gives."""
    run = plain.Interpreter(str(path)).get_signature_runner()
    fed, fetched = run.get_input_details()["image"], run.get_output_details()["scores"]
    if not fed["quantization"][0]:
        return images, run(image=images)["scores"]
    (scale, zero), limits = fed["quantization"], np.iinfo(fed["dtype"])
    steps = np.clip(np.rint(images / scale) + zero, limits.min, limits.max).astype(fed["dtype"])
    scale, zero = fetched["quantization"]
    return steps, (run(image=steps)["scores"].astype(np.float32) - zero) * scale


def same(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_the_corpus_s_file():
    path = Case("wrong_tflite").path
    wanted = plain.Interpreter(str(path)).get_signature_runner()(X=np.array(3, np.float32))
    with tfc.load(path) as model:
        assert model.run({"X": 3}) == wanted and model.path == str(path.resolve())
        assert model.stages == [tfc.Stage("litert", 2)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_of_calling_gives_what_litert_gives(files, kind):
    raw, wanted = expected(files[kind], IMAGES)
    with tfc.load(files[kind]) as model, model.batched() as batcher:
        assert model.inputs == {"image": ("image", tfc.float32, (None, 6, 6, 2))}
        model.warm_up()
        for given in (IMAGES, raw):
            same(model(given), wanted)
            same(model.run({"image": given}, timeout=30)["scores"], wanted)
            same(batcher(given), wanted)
            same([x.outputs["scores"] for x in model.run_batches(list(given), 2)], wanted)
            same(model.profile(given).results["scores"], wanted)
        same(model(IMAGES.tolist()), wanted)
        assert model(IMAGES[:0]).shape == (0, 3) and model(IMAGES).dtype == np.float32


def test_an_isolated_model_and_its_pickle(files):
    raw, wanted = expected(files["int8"], IMAGES)
    with tfc.load(files["int8"], isolated=True) as model, model.batched() as batcher:
        same(model(IMAGES), wanted)
        same(batcher(raw), wanted)
        assert model.stages[0].engine == "litert" and model.signature == "serving_default"
        with pickle.loads(pickle.dumps(model)) as again:
            same(again(raw), wanted)


def test_bytes_open_files_folders_and_archives(files, tmp_path):
    data, (_, wanted) = files["float"].read_bytes(), expected(files["float"], IMAGES)
    (tmp_path / "7").mkdir()
    (tmp_path / "7" / "labels.txt").write_text("cat\n")
    shutil.copy(files["float"], tmp_path / "7")
    (tmp_path / "net.tflite.gz").write_bytes(gzip.compress(data))
    with tarfile.open(tmp_path / "net.tgz", "w:gz") as archive:
        archive.add(tmp_path / "7", "net")
    with files["float"].open("rb") as file:
        for source in (data, file, *(tmp_path / x for x in ("7", "net.tflite.gz", "net.tgz"))):
            with tfc.load(source) as model, copy.copy(model) as again:
                same(again(IMAGES), wanted)
                assert (again.path, again.version) == (model.path, model.version)
    shutil.copy(files["int8"], tmp_path / "7")
    with pytest.raises(tfc.ModelFormatError, match=r"several models: float.tflite, int8.tflite"):
        tfc.load(tmp_path / "7")


def test_a_pickle_notices_another_file(files, tmp_path):
    path = shutil.copy(files["float"], tmp_path / "net.tflite")
    with tfc.load(path) as model:
        stored = pickle.dumps(model)
        shutil.copy(files["int8"], path)
        same(model(IMAGES), expected(files["float"], IMAGES)[1])
    with pytest.raises(tfc.FailedPreconditionError, match="has been changed"):
        pickle.loads(stored)


def test_watching(files, tmp_path):
    shutil.copy(files["float"], tmp_path / "1.tflite")
    with tfc.watch(tmp_path, 1000) as watcher:
        same(watcher(IMAGES), expected(files["float"], IMAGES)[1])
        shutil.copy(files["int8"], tmp_path / "2.tflite")
        assert watcher.refresh() == 2
        same(watcher(IMAGES), expected(files["int8"], IMAGES)[1])


def test_the_cache_spares_the_trial_until_the_file_changes(files, tmp_path, trials):
    path = tmp_path / "net.tflite"
    for count, kind in enumerate(("float", "int8"), 1):
        shutil.copy(files[kind], path)
        for is_cached in (False, True):
            with tfc.load(path, cache=tmp_path / "cache") as model:
                same(model(IMAGES), expected(files[kind], IMAGES)[1])
                assert ("Mapped" in model.optimizations[-1], len(trials)) == (is_cached, count)


@pytest.mark.parametrize("cached", [False, True])
def test_signatures_and_chosen_ends(files, tmp_path, cached):
    a, b = weights(3), weights(3) + 2
    choices = {"inputs": ["b", "a"], "outputs": "difference", "cache": tmp_path if cached else None}
    tfc.load(files["two"], **choices).close()
    with tfc.load(files["two"], **choices) as model:
        same(model(b, a), a - b)
        same(copy.copy(model)(b, a), a - b)
        assert sorted(model.signatures) == ["product", "serving_default"]
        assert sorted(model.signatures["serving_default"].outputs) == ["difference", "sum"]
        product = model.signatures["product"]
        same(copy.copy(product)(a=a, b=b), a * b)
        with pytest.raises(tfc.NotFoundError, match="no signature 'other'"):
            model.signatures["other"]
    with pytest.raises(tfc.ClosedError):
        product(a, b)
    same(tfc.load(files["two"], signature="product")(a, b), a * b)


def test_a_state_is_kept_and_never_lost_in_silence(files):
    with tfc.load(files["counter"]) as model:
        model.warm_up([1.0])
        assert copy.copy(model)([5.0]) == 6 and model([1.0]) == 2
        assert list(model.profile([1.0]).results.values()) == [3] and model([1.0]) == 4
        with pytest.raises(tfc.FailedPreconditionError, match="changed the state"):
            pickle.dumps(model)
        rows = [x.outputs for x in model.run_batches([1.0, 1.0], 2)]
        assert [next(iter(row.values())) for row in rows] == [5, 6]
        model.reset_states()
        assert copy.copy(model)([1.0]) == model([1.0]) == 2


def test_what_needs_a_graph_says_that_there_is_none(files, tmp_path):
    uses = [lambda m, name=name: getattr(m, name) for name in ("graph", "session", "variables")]
    uses += [tfc.freeze, tfc.GraphEditor, lambda m: m.tensor("image")]
    uses += [
        lambda m, f=f: f(m, tmp_path / "x") for f in (tfc.export_saved_model, tfc.export_tflite)
    ]
    with tfc.load(files["float"]) as model:
        for use in uses:
            with pytest.raises(tfc.UnimplementedError, match="TFLite model, which has no graph"):
                use(model)
    with pytest.raises(tfc.ModelFormatError, match="has no TensorFlow graph"):
        tfc.GraphEditor(files["float"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tags": "serve"}, "tags="),
        ({"init_ops": "init"}, "init_ops="),
        ({"checkpoint": "weights"}, "checkpoint="),
        ({"custom_layers": {"a": print}}, "custom_layers="),
        ({"quantize": "int8"}, "quantize="),
        ({"device": "gpu"}, "device="),
        ({"device": "/job:worker/cpu:0"}, "device="),
        ({"options": tfc.SessionOptions(xla=True)}, "xla="),
        ({"options": tfc.SessionOptions(target="grpc://localhost:1")}, "target="),
        ({"inputs": "a"}, "lacks 'b'"),
        ({"outputs": "summ"}, "Did you mean 'sum'"),
        ({"signature": "other"}, "no signature 'other'"),
    ],
)
def test_an_argument_that_cannot_be_obeyed_is_refused(files, arguments, words):
    with pytest.raises(tfc.Error, match=words):
        tfc.load(files["two"], **arguments)


def test_mistakes_in_a_call(files):
    with tfc.load(files["int8"], device="cpu", threads=1, repair=False, optimize=False) as model:
        for feeds, outputs, words in [
            ({}, None, "need a value for 'image'"),
            ({"imag": IMAGE}, None, "Did you mean 'image'"),
            (IMAGE, "Relu", "no output named 'Relu'"),
            (IMAGE[0], None, "Add a batch axis"),
            (IMAGE * np.nan, None, "has no NaN"),
        ]:
            with pytest.raises(tfc.Error, match=words):
                model.run(feeds, outputs)


def test_images_go_in_and_out_where_there_is_no_libtensorflow(g, tmp_path):
    g.identity(1.0 - g.placeholder(tfc.float32, (1, 8, 8, 1)), name="y")
    with tfc.load(g.to_bytes()) as model:
        path = tfc.export_tflite(model, tmp_path / "net.tflite")
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    photo.save(tmp_path / "photo.jpg")
    words = "run", path, tmp_path / "photo.jpg", "--scale", "unit", "-o", tmp_path / "out.png"
    run_process("-m", "tfc", *words, env={"TFC_LIBRARY": "absent.so"})
    with Image.open(tmp_path / "photo.jpg") as given, Image.open(tmp_path / "out.png") as found:
        wanted = given.convert("L").resize((8, 8), Image.Resampling.BILINEAR)
        np.testing.assert_array_equal(found, 255 - np.array(wanted))


def test_a_file_is_served_where_there_is_no_libtensorflow(files, tmp_path):
    """A load that tried to open the library would fail, and one that succeeded would map it."""
    code = """
        import pickle, sys
        from tfc.cli import main
        path, folder = sys.argv[1:]
        x = np.ones((2, 6, 6, 2), np.uint8)
        for _ in range(2):
            with tfc.load(path, cache=folder) as model, model.batched() as batcher:
                assert (batcher(x) == pickle.loads(pickle.dumps(model))(x)).all()
        np.save(f"{folder}/x.npy", x)
        assert main(["inspect", path]) == main(["run", path, f"{folder}/x.npy"]) == 0
        assert main(["bench", path, "--runs", "1", "--profile"]) == 0
        if sys.platform == "linux":
            assert "libtensorflow" not in open("/proc/self/maps").read()
    """
    for name, library in (("with", None), ("without", "absent.so")):
        done = run_python(code, files["uint8"], tmp_path / name, env={"TFC_LIBRARY": library})
        assert "kept as uint8" in done.stdout and not done.stderr
