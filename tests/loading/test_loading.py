"""What `tfc.load` finds by itself, and what it refuses."""

import numpy as np
import pytest

import tfc
from tests.models.builders import X, Y, add_node, dense_graph, node_named, typed
from tests.support import Case, run_python


def test_specs():
    model = tfc.load(dense_graph().to_bytes())
    assert dict(model.inputs) == {"x": tfc.TensorSpec("x", tfc.float32, (None, 3))}
    assert dict(model.outputs) == {"y": ("y", np.float32, (None, 2))}
    assert "'x' (float32, [?, 3]) -> 'y'" in repr(model)


def test_given_names_are_the_keys_and_any_tensor_will_do():
    model = tfc.load(dense_graph().to_bytes(), inputs="product:0", outputs=["y:0", "w"])
    assert (list(model.inputs), list(model.outputs)) == (["product:0"], ["y:0", "w"])
    assert model.run({"product": [[-1.0, 2.0]]})["y:0"].tolist() == [[0, 2]]


def test_unknown_names_get_the_nearest():
    data = dense_graph().to_bytes()
    with pytest.raises(KeyError, match=r"Did you mean 'product:0' \(float32"):
        tfc.load(data, outputs="prodcut")
    with pytest.raises(tfc.NotFoundError, match="has 1 outputs"):
        tfc.load(data, outputs="y:1")
    with pytest.raises(tfc.InvalidArgumentError, match="need a value for 'x'"):
        tfc.load(data, inputs=[], outputs="y")


def test_savers_summaries_asserts_and_initialisers_are_not_outputs(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, (None,), name="x")
        y = tf.multiply(x, v1.Variable(2.0, use_resource=False), name="y")
        v1.summary.histogram("seen", y)
        v1.summary.scalar("mean", tf.reduce_mean(x))
        v1.summary.merge_all()
        v1.assert_positive(x)
        v1.train.Saver()
        v1.global_variables_initializer()
    model = tfc.load(graph.as_graph_def(), init_ops=["init"])
    assert (list(model.inputs), list(model.outputs)) == (["x"], ["y"])
    assert model([4.0]) == 8


def test_an_input_with_a_default_may_be_left_out(g):
    scale = g.placeholder_with_default(2.0, (), name="scale")
    g.mul(g.placeholder(tfc.float32, name="x"), scale, name="y")
    model = tfc.load(g.to_bytes())
    assert list(model.inputs) == ["scale", "x"]
    assert (model(5.0), model(3.0, 5.0), model(5.0, scale=4.0), model(x=1.0)) == (10, 15, 20, 2)
    with pytest.raises(TypeError, match="need a value for 'x'"):
        model(scale=1.0)


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_an_empty_shape_means_unknown_only_in_old_files(g, producer, shape):
    g.neg(g.placeholder(tfc.float32, (), name="x"))
    graph_def = g.to_graph_def()
    graph_def.versions.producer = producer
    assert tfc.load(graph_def).inputs["x"].shape == shape


@pytest.mark.parametrize("repair", [True, False])
@pytest.mark.parametrize(
    "junk",
    [
        typed("junk", "NotAnOp", ["x"]),
        typed("junk", "Relu", ["nowhere"]),
        typed("junk", "MatMul", ["w", "w"]),
        typed("junk", "Relu", ["x"], dtype="DT_INT32"),
        typed("junk", "Relu", ["junk"]),
        typed("bad name", "Relu", ["x"]),
        typed("junk", "PyFunc", [], 'attr { key: "token" value { s: "f" } }'),
        typed("junk", "VariableV2", [], 'attr { key: "shape" value { shape { } } }', key="dtype"),
        'name: "junk" op: "Const"',
    ],
)
def test_unneeded_nodes_cannot_make_it_fail(junk, repair):
    graph_def = dense_graph().to_graph_def()
    add_node(graph_def, junk)
    np.testing.assert_array_equal(tfc.load(graph_def, outputs="y", repair=repair)(X), Y)


def test_an_input_may_cut_off_an_unknown_op():
    graph_def = dense_graph().to_graph_def()
    add_node(graph_def, 'name: "reader" op: "PrivateReader"')
    node_named(graph_def, "product").input[0] = "reader:2"
    np.testing.assert_array_equal(tfc.load(graph_def, inputs="reader:2", outputs="y")(X), Y)


def test_missing_ops_are_listed_at_once():
    graph_def = dense_graph().to_graph_def()
    for name, op, source in (
        ("a", "GatherTree", "y"),
        ("b", "SentencepieceOp", "a"),
        ("c", "Mine", "b"),
    ):
        add_node(graph_def, typed(name, op, [source]))
    with pytest.raises(tfc.ModelFormatError) as caught:
        tfc.load(graph_def)
    words = ("GatherTree", "contrib", "SentencepieceOp", "tensorflow-text", "Mine", "op_libraries")
    assert all(word in str(caught.value) for word in words)


def test_tables_are_initialised(g):
    table = g.hash_table_v2(tfc.string, tfc.int32)
    g.initialize_table_v2(table, ["a", "b"], [1, 2])
    g.lookup_table_find_v2(table, g.placeholder(tfc.string, name="words"), -1, name="ids")
    assert tfc.load(g.to_bytes())(["b", "z"]).tolist() == [2, -1]


def test_a_run_never_waits_on_an_input_queue(g):
    queue = g.fifo_queue_v2([tfc.float32])
    g.neg(g.queue_dequeue_v2(queue, [tfc.float32], name="batch")[0], name="y")
    model = tfc.load(g.to_bytes())
    assert model(2.0) == -2
    with pytest.raises(tfc.ModelFormatError, match=r"wait forever.*queue.*'batch'"):
        model.run({})
    with pytest.raises(tfc.ModelFormatError, match="wait forever"):
        tfc.load(g.to_bytes(), inputs=[], outputs="y")


def test_a_large_graph_gets_fewer_optimiser_passes(monkeypatch):
    monkeypatch.setattr("tfc.loading.importing._HUGE_BYTES", 10)
    model = tfc.load(dense_graph().to_bytes(), threads=1)
    config = model.session._options.config
    assert "remap" in config.graph_options.rewrite_options.optimizers
    assert config.intra_op_parallelism_threads == 1 and config.allow_soft_placement
    np.testing.assert_array_equal(model(X), Y)


def test_device_moves_the_whole_model():
    options = tfc.SessionOptions(cpu_devices=2)
    model = tfc.load(dense_graph().to_bytes(), device="cpu:1", options=options)
    assert model.session.placement("y", {"x": X})["y"].endswith("CPU:1")
    with pytest.raises(tfc.InvalidArgumentError, match=r"GPU:9.*CPU:0"):
        tfc.load(dense_graph().to_bytes(), device="gpu:9")


def test_signatures_share_one_session():
    path = Case("serving_counter").path
    with pytest.raises(tfc.ModelFormatError, match=r"signature=.*get_counter, incr_counter"):
        tfc.load(path)
    with pytest.raises(tfc.NotFoundError, match=r"no graph with tags \['train'\].*serve"):
        tfc.load(path, tags="train")
    with tfc.load(path, signature="get_counter") as model:
        model.signatures["incr_counter_by"](delta=4.0)
        assert model() == 4
        with pytest.raises(KeyError, match="reset_counter"):
            model.signatures["reset"]
    assert model.signatures["incr_counter"].closed


def test_saved_model_with_an_asset_table(tf, tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    module = tf.Module()
    source = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(source, -1)
    spec = tf.TensorSpec([None], tf.string, "word")
    serve = tf.function(lambda word: {"id": module.table.lookup(word)}, input_signature=[spec])
    tf.saved_model.save(module, str(tmp_path / "model"), serve)
    (tmp_path / "words.txt").unlink()
    assert tfc.load(tmp_path / "model").run({"word": ["dog", "eel"]})["id"].tolist() == [1, -1]


def test_keras_3_export(tf, tmp_path, rng):
    keras = pytest.importorskip("keras")
    network = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dropout(0.5)]
    )
    network.export(str(tmp_path))
    x = rng.normal(size=(2, 4)).astype("f")
    np.testing.assert_allclose(tfc.load(tmp_path)(x), network(x), atol=1e-5)


def test_low_level_saved_model():
    with tfc.Session.from_saved_model(Case("serving_half_plus_two_tf2").path) as session:
        keys = session.meta_graph.signature_def["serving_default"]
        assert session.run(keys.outputs["y"].name, {keys.inputs["x"].name: [6.0]}) == 5


def test_a_dead_end_in_a_branch_is_not_an_output(g):
    x, flag = g.placeholder(tfc.float32, (), name="x"), g.placeholder(tfc.bool, (), name="flag")
    graph_def = x.graph.to_graph_def()
    for text in (
        typed("fork", "Switch", ["x", flag.name]),
        typed("negative", "Neg", ["fork:1"]),
        typed("unused", "Square", ["fork:1"]),
        typed("y", "Merge", ["fork", "negative"], 'attr { key: "N" value { i: 2 } }'),
    ):
        add_node(graph_def, text)
    assert tfc.load(graph_def).run({"x": 2.0, "flag": False}) == {"y": 2}


def test_a_loops_unused_state_is_not_an_output(tf):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (), name="x")
        tf.identity(tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, 2 * h), [0, x])[1], "y")
    assert tfc.load(graph.as_graph_def()).run(1.0) == {"y": 8}


def test_refuses_variables_that_the_saver_left_out(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        early, saver = v1.Variable(2.0, name="early"), v1.train.Saver()
        tf.multiply(v1.placeholder(tf.float32, ()) * early, v1.Variable(3.0, name="late"), "y")
        session.run(early.initializer)
        saver.save(session, str(tmp_path / "net"))
    with pytest.raises(tfc.ModelFormatError, match=r"no values for late.*init_ops="):
        tfc.load(tmp_path, outputs="y")
    assert tfc.load(tmp_path, outputs="y", init_ops="late/Assign")(1.0) == 6


def test_names_a_missing_asset(tf, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), "string", -2, "int64", -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    module.find = tf.function(lambda x: module.table[x], [tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, str(tmp_path / "saved"), module.find)
    assert tfc.load(tmp_path / "saved")(["b"]) == 1
    (tmp_path / "saved/assets/words.txt").unlink()
    with pytest.raises(tfc.MissingFileError, match=r"words\.txt.*assets/"):
        tfc.load(tmp_path / "saved")


@pytest.mark.parametrize("isolated", [False, True])
def test_a_checkpoint_for_a_frozen_graph_is_refused(isolated, tmp_path):
    frozen = dense_graph().to_bytes()
    thawed = tfc.GraphEditor(frozen).unfreeze().to_bytes()
    with tfc.load(thawed) as model:
        model.session.run([each.assign(0 * each) for each in model.trainable_variables])
        saved = tfc.train.save_checkpoint(model.session, tmp_path / "tuned")
    with pytest.raises(tfc.InvalidArgumentError, match=r"no variables.*unfreeze"):
        tfc.load(frozen, checkpoint=saved, isolated=isolated)
    assert not tfc.load(thawed, checkpoint=saved)(X).any()


def test_nothing_waits_for_the_dynamic_loader_while_the_library_opens(tf, tmp_path):
    holder = tf.Module()
    holder.w = tf.Variable(np.ones((1024, 1024), "f"))  # Enough to be copied to a file.
    serve = tf.function(lambda x: x @ holder.w, input_signature=[tf.TensorSpec((1, 1024))])
    tf.saved_model.save(holder, str(tmp_path), signatures=serve)
    code = """
        import contextlib, importlib.machinery, sys
        from tfc import workers

        def extensions():
            kind = importlib.machinery.ExtensionFileLoader
            loaders = {name: getattr(x, "__loader__", None) for name, x in sys.modules.items()}
            return {name for name, loader in loaders.items() if isinstance(loader, kind)}

        @contextlib.contextmanager
        def first(job):
            workers.meanwhile, before = meanwhile, extensions()
            with meanwhile(job):
                yield
            print(sorted(extensions() - before))

        meanwhile, workers.meanwhile = workers.meanwhile, first
        tfc.load(sys.argv[1])
    """
    assert run_python(code, tmp_path).stdout == "[]\n"
