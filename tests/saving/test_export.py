import os
import re
import shutil
import sys

import numpy as np
import pytest

import tfc
from tests.models.builders import saved_model_message
from tests.saved import imported, killed_at_each_step, session_of, vocabulary_model
from tests.support import Case, corpus_names


def in_v2(tf, folder, feeds, signature="serving_default", tags=None):
    loaded = tf.saved_model.load(str(folder), tags)
    function = loaded.signatures[signature]
    specs = function.structured_input_signature[1]
    tensors = {key: tf.constant(feeds.get(key, 0), spec.dtype) for key, spec in specs.items()}
    return {key: result.numpy() for key, result in function(**tensors).items()}


def in_v1(tf, folder, feeds, signature="serving_default", tags=None):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        meta_graph = tf.compat.v1.saved_model.load(session, tags or ["serve"], str(folder))
        ends = meta_graph.signature_def[signature]
        fetches = {key: info.name for key, info in ends.outputs.items()}
        return session.run(fetches, {ends.inputs[key].name: x for key, x in feeds.items()})


def in_tfc(tf, folder, feeds, signature="serving_default", tags=None):
    with tfc.load(folder, signature=signature, tags=tags) as model:
        return model.run(feeds)


def everywhere(tf, folder, feeds, **choice):
    """Return the results as lists, which the three loaders must agree on."""
    first, *others = (
        {key: np.asarray(x).tolist() for key, x in run(tf, folder, feeds, **choice).items()}
        for run in (in_tfc, in_v1, in_v2)
    )
    assert others == [first, first]
    return first


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def looping(g):
    x = g.placeholder(tfc.float32, (None,), name="x")
    with g.device("/cpu:0"):
        w = g.variable(2.0, name="w")
        y = g.while_loop(lambda i, t: i < 2, lambda i, t: (i + 1, t * w), (0, x))[1]
    return session_of(g), x, w, y


def test_a_session_opens_everywhere_and_its_graph_is_left_alone(tf, g, looping, tmp_path):
    session, x, w, y = looping
    for value in (2.0, 3.0):
        session.run(w.assign(value))
        before = g.to_graph_def()
        assert tfc.export_saved_model(session, tmp_path, {"a": x}, {"out": y}) == str(tmp_path)
        assert g.to_graph_def() == before
        assert everywhere(tf, tmp_path, {"a": [1.0]}) == {"out": [value**2]}
    assert len(files(tmp_path)) == 3
    assert [v.numpy() for v in tf.saved_model.load(str(tmp_path)).variables] == [3]
    with tfc.Session.from_saved_model(tmp_path) as native:
        assert native.run(y.name, {"x": [1.0]}) == 9


def test_signatures_tags_and_devices(tf, looping, tmp_path):
    session, x, w, y = looping
    signatures = {"a": (None, {"y": y}), "b": ([x], {"w": x + w})}
    tfc.export_saved_model(session, tmp_path, signatures=signatures, tags=["p", "q"])
    assert everywhere(tf, tmp_path, {"x": [1.0]}, signature="a", tags=["p", "q"]) == {"y": [4]}
    assert everywhere(tf, tmp_path, {"x": [1.0]}, signature="b", tags=["p", "q"]) == {"w": [3]}
    assert b"CPU:0" not in (tmp_path / "saved_model.pb").read_bytes()
    tfc.export_saved_model(session, tmp_path, outputs=y, clear_devices=False)
    assert b"CPU:0" in (tmp_path / "saved_model.pb").read_bytes()


def test_a_graph_without_variables_replaces_one_with(tf, looping, tmp_path):
    session, x, _, y = looping
    (tmp_path / "notes.txt").write_text("the user's own")
    tfc.export_saved_model(session, tmp_path, x, y)
    tfc.export_saved_model(session, tmp_path, x, {"y": -x})
    assert everywhere(tf, tmp_path, {"x": [1.0]}) == {"y": [-1]}
    assert files(tmp_path) == ["notes.txt", "saved_model.pb"]


def test_reference_variables_and_tables_of_a_plain_session(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.int64, [1], "x")
        pairs = tf.lookup.KeyValueTensorInitializer([1], [10], tf.int64, tf.int64)
        fixed = tf.lookup.StaticHashTable(pairs, -1)
        mutable = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        w = v1.get_variable("w", initializer=np.int64(1), use_resource=False)
        tf.add(fixed[x] + mutable[x], w, name="y")
        insert = mutable.insert(np.int64([1]), np.int64([100]))
        session = imported(graph, w.initializer, v1.tables_initializer(), insert)
    tfc.export_saved_model(session, tmp_path, outputs="y")
    size = len(session.graph)
    tfc.export_saved_model(session, tmp_path, outputs="y")
    assert len(session.graph) == size
    assert everywhere(tf, tmp_path, {"x": [1]}) == {"y": [111]}


def test_a_changed_model_keeps_its_objects_assets_and_signatures(tf, tmp_path):
    source, target = vocabulary_model(tf, tmp_path / "m", ["a", "b"]), tmp_path / "out"
    with tfc.load(source) as model:
        model.signatures["set"](5.0)
        tfc.export_saved_model(model, target)
        tfc.export_saved_model(model, tmp_path / "renamed", outputs={"n": "rank"})
        tfc.export_saved_model(model.session, tmp_path / "bare", *model_ends(model))
        tfc.export_saved_model(model, source)
    assert everywhere(tf, source, {"word": ["b"]}) == {"rank": [5]}
    shutil.rmtree(source)
    assert everywhere(tf, target, {"word": ["b"]}) == {"rank": [5]}
    assert everywhere(tf, target, {"value": 7.0}, signature="set") == {"scale": 7}
    assert everywhere(tf, tmp_path / "renamed", {"word": ["b"]}) == {"n": [5]}
    assert everywhere(tf, tmp_path / "bare", {"word": ["b"]}) == {"rank": [5]}
    loaded = tf.saved_model.load(str(target))
    assert loaded.scale == loaded.rank(["b"])["rank"] == 5


def model_ends(model):
    return model._program.on_file.fed, model._program.on_file.fetched


def test_init_ops_of_a_graph_do_not_undo_its_training(tf, g, looping, tmp_path):
    _, _, w, y = looping
    bump = w.assign(3.0)
    with tfc.load(g.to_bytes(), inputs="x", outputs=y.name, init_ops="init") as model:
        model.session.run(bump.name)
        tfc.export_saved_model(model, tmp_path)
    assert everywhere(tf, tmp_path, {"x": [1.0]}) == {y.name: [9]}


def test_mistakes_are_errors_and_write_nothing(g, looping, tmp_path):
    session, x, _, y = looping
    extra = g.placeholder(tfc.float32, name="extra")
    with pytest.raises(tfc.InvalidArgumentError, match="also need 'extra'"):
        tfc.export_saved_model(session, tmp_path / "m", x, y + extra)
    with pytest.raises(tfc.InvalidArgumentError, match="outputs="):
        tfc.export_saved_model(session, tmp_path / "m")
    with pytest.raises(tfc.FailedPreconditionError, match="'w'"):
        tfc.export_saved_model(tfc.Session(g), tmp_path / "m", x, y)
    with pytest.raises(TypeError, match="Graph"):
        tfc.export_saved_model(g, tmp_path / "m", x, y)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "name", corpus_names(kind=("saved_model", "meta_checkpoint"), expect=("runs", "needs_repair"))
)
def test_real_models(tf, name, tmp_path):
    case = Case(name)
    with case.load() as model:
        tfc.export_saved_model(model, tmp_path, tags="serve")
        signature = model.signature or "serving_default"
    for run in (in_tfc, in_v1, in_v2):
        try:
            results = run(tf, tmp_path, case.feed_values(), signature)
        except (AttributeError, tf.errors.InvalidArgumentError) as error:
            # Excused only where TensorFlow 2 refuses the original in the same words.
            with pytest.raises(type(error), match=re.escape(str(error)[:40])):
                tf.saved_model.load(str(case.path))
            continue
        arrays = [results[key] for key in case.fetches]
        case.check([np.asarray(x, object if isinstance(x, bytes) else None) for x in arrays])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("kind", ["objects", "graph"])
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tf, tmp_path, kind):
    old = vocabulary_model(tf, tmp_path / "old", ["a", "b"])
    new = vocabulary_model(tf, tmp_path / "new", ["x", "y", "z", "b"])
    code = f"""
        def prepare(folder):
            model = tfc.load({str(new)!r})
            model.signatures["set"](5.0)
            outputs = {"rank" if kind == "graph" else None!r}
            return lambda: tfc.export_saved_model(model, folder, outputs=outputs)
    """
    folders = killed_at_each_step(code, old, tmp_path / "runs")
    seen = [everywhere(tf, folder, {"word": ["b"]})["rank"] for folder in folders]
    count = seen.count([2])
    assert 1 < count < len(seen) - 1
    assert seen[count:] == [[15]] * (len(seen) - count)
    with tfc.load(folders[count]) as survivor:
        tfc.export_saved_model(survivor, folders[count])
    assert everywhere(tf, folders[count], {"word": ["b"]}) == {"rank": [15]}
    assert not [name for name in files(folders[count]) if "pending" in name or "saving" in name]
    assert len(files(folders[-1])) == 4


@pytest.fixture
def two_signatures(g, tmp_path):
    x = g.placeholder(tfc.float32, (), name="x")
    first, second = x * g.variable(2.0), g.identity(g.tanh(x * g.variable(3.0)))
    with session_of(g) as session:
        signatures = {"second": ({"x": x}, {"y": second})}
        tfc.export_saved_model(
            session, tmp_path / "m", {"x": x}, {"y": first}, signatures=signatures
        )
    return tmp_path / "m"


def _needs_a_missing_op(model):
    next(n for n in model.meta_graphs[0].graph_def.node if n.op == "Tanh").op = "NotInThisLibrary"


def _has_other_tags(model):
    model.meta_graphs.append(model.meta_graphs[0])
    model.meta_graphs[1].meta_info_def.tags[:] = ["train"]


@pytest.mark.parametrize(
    ("change", "lost"), [(_needs_a_missing_op, "signature 'second'"), (_has_other_tags, "'train'")]
)
def test_exporting_in_place_loses_nothing(two_signatures, change, lost):
    model = saved_model_message(two_signatures)
    change(model)
    (two_signatures / "saved_model.pb").write_bytes(model.SerializeToString())
    before = {name: (two_signatures / name).read_bytes() for name in files(two_signatures)}
    with tfc.load(two_signatures, tags="serve") as loaded:
        with pytest.raises(tfc.FailedPreconditionError, match=f"would lose .*{lost}"):
            tfc.export_saved_model(loaded, two_signatures)
        if change is _needs_a_missing_op:
            with pytest.warns(tfc.ModelWarning, match=lost):
                tfc.export_saved_model(loaded, two_signatures.parent / "part")
            assert tfc.load(two_signatures.parent / "part")(4.0) == 8
    assert {name: (two_signatures / name).read_bytes() for name in files(two_signatures)} == before
