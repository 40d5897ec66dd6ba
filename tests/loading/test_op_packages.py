"""Ops from installed packages. Loaded ops stay for good, so each load is in a new process."""

import importlib.util
import os
import shutil

import pytest

import tfc
from tests.compiling import add_offset_library
from tests.support import run_python

WRITE = """
    import pathlib, sys
    tfc.Library(sys.argv[1])
    g = tfc.Graph()
    g.tfc_add_offset(g.placeholder(tfc.float32) * 2.0 * 0.5, offset=0.5)
    pathlib.Path(sys.argv[2]).write_bytes(g.to_bytes())
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    run_python(WRITE, library := add_offset_library(folder), folder / "custom.pb")
    return library, folder / "custom.pb"


def install(site, name, library, requirement):
    """Lay a package out as pip does. Importing it fails."""
    (site / name / "ops").mkdir(parents=True)
    (site / name / "__init__.py").write_text("raise SystemExit('imported')")
    (site / name / "helper.so").write_text("an extension module, which has no ops")
    shutil.copy(library, site / name / "ops")
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\nRequires-Dist: {requirement}\n")


def test_a_package_or_a_folder_by_name(built, tmp_path):
    install(tmp_path, "my_ops", built[0], f"tensorflow=={tfc.library_version()}")
    code = """
        import pathlib, pickle, sys
        path, given, cache = sys.argv[1:]
        model = tfc.load(path, op_libraries=given, cache=cache)
        print(model([1.0]), "Mapped" in str(model.optimizations))
        pathlib.Path(cache, "model.pickle").write_bytes(pickle.dumps(model))
    """
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    for given, is_cached in ((tmp_path / "my_ops", False), ("my-ops", False), ("my-ops", True)):
        done = run_python(code, built[1], given, tmp_path / "cache", env=env)
        assert done.stdout == f"[1.5] {is_cached}\n"
    code = """
        import pickle, sys
        print(tfc.load(sys.argv[1], op_libraries="my_ops", isolated=True)([1.0]))
        print(pickle.load(open(sys.argv[2], "rb"))([1.0]))
    """
    done = run_python(code, built[1], tmp_path / "cache" / "model.pickle", env=env)
    assert done.stdout == "[1.5]\n" * 2


def needing(g, op):
    g.identity(g.neg(g.placeholder(tfc.float32)), name="y")
    graph_def = g.to_graph_def()
    graph_def.node[1].op = op
    return graph_def.SerializeToString()


@pytest.mark.parametrize("requirement", ["tensorflow<2.11,>=2.10.0", "tensorflow (~=2.10.1)"])
def test_a_package_for_another_tensorflow_is_not_loaded(
    g, built, tmp_path, monkeypatch, requirement
):
    install(tmp_path, "tensorflow_text", built[0], requirement)
    monkeypatch.syspath_prepend(tmp_path)
    words = r"tensorflow-text 1.0 is built for TensorFlow 2.10.*'tensorflow==2.10.\*'"
    with pytest.raises(tfc.ModelFormatError, match=f"TFText>New.*{words}"):
        tfc.load(needing(g, "TFText>New"))
    folder = tmp_path / "tensorflow_text" / "ops"
    for given in ("tensorflow_text", folder, folder / "add_offset.so"):
        with pytest.raises(tfc.LibraryError, match=words):
            tfc.load(built[1], op_libraries=given)
    assert not hasattr(g, "tfc_add_offset")


def test_what_is_missing_is_named(g, tmp_path):
    with pytest.raises(tfc.MissingFileError, match="pip install no-such-ops"):
        tfc.load(g.to_bytes(), op_libraries="no_such_ops")
    with pytest.raises(tfc.MissingFileError, match="no op library in or below"):
        tfc.load(g.to_bytes(), op_libraries=tmp_path)
    if importlib.util.find_spec("tensorflow_decision_forests") is None:
        with pytest.raises(tfc.ModelFormatError, match="pip install tensorflow-decision-forests"):
            tfc.load(needing(g, "SimpleMLInferenceOpWithHandle"))


TEXT = """
    import tensorflow_text as text
    words = ["[UNK]", "the", "un", "##known", "fox", "!"]
    module = tf.Module()
    pairs = tf.lookup.KeyValueTensorInitializer(words, tf.range(6, dtype=tf.int64))
    module.slow = text.BertTokenizer(tf.lookup.StaticVocabularyTable(pairs, 1), lower_case=True)
    module.fast = text.FastWordpieceTokenizer(words)
    both = lambda x: [module.slow.tokenize(x).merge_dims(1, 2), module.fast.tokenize(x)]
    function = lambda x: {"y": tf.concat(both(x), 1)}
    function = tf.function(function, [tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, sys.argv[1], signatures=function)
    given = ["The unknown fox!", "", "the cat"]
    print(json.dumps([given, function(given)["y"].to_list()]))
"""
FORESTS = """
    import tensorflow_decision_forests as tfdf
    x = np.random.default_rng(0).normal(size=(60, 3)).astype("float32")
    net = tfdf.keras.GradientBoostedTreesModel(num_trees=5, verbose=0)
    net.fit(x, (x[:, 0] > x[:, 1]).astype("int32"), verbose=0)
    net.save(sys.argv[1])
    print(json.dumps([x[:4].tolist(), net.predict(x[:4], verbose=0).tolist()]))
"""
CHECK = """
    import json, pathlib, pickle, sys
    path, way, (given, expected) = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    stored = pathlib.Path(path + ".pickle")
    if way == "pickle":
        model = pickle.loads(stored.read_bytes())
    else:
        model = tfc.load(path, cache=path + ".cache", isolated=way == "isolated")
    for row, wanted in zip(model(given), expected, strict=True):
        np.testing.assert_allclose(row, wanted, rtol=1e-5)
    if way == "first":
        stored.write_bytes(pickle.dumps(model))
    assert not any(name.startswith("tensorflow") for name in sys.modules)
    if sys.platform == "linux":
        mapped = pathlib.Path("/proc/self/maps").read_text()
        assert "training.so" not in mapped and "sentencepiece" not in mapped
    print("right")
"""


@pytest.mark.parametrize("package", ["tensorflow_text", "tensorflow_decision_forests"])
def test_the_real_packages(tmp_path, package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}, which is not made for each version of TensorFlow")
    code = "    import json, sys, tensorflow as tf" + (TEXT if "text" in package else FORESTS)
    results = run_python(code, tmp_path / "m").stdout.splitlines()[-1]
    for way in ("first", "cached", "isolated", "pickle"):
        assert run_python(CHECK, tmp_path / "m", way, results).stdout == "right\n"
