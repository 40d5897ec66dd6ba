import gc
import os
import stat
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.saved import (
    LOCKS,
    break_locks,
    imported,
    killed_at_each_step,
    random_arrays,
    session_of,
)
from tests.support import run_python
from tfc.train import restore_checkpoint, save_checkpoint

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")


def holding(**values):
    g = tfc.Graph()
    for name, value in values.items():
        g.variable(value, name=name)
    return session_of(g)


def values_of(session):
    return {v.name: session.run(v).tolist() for v in session.graph.variables}


def test_every_dtype_comes_back_and_tensorflow_reads_it(tf, tmp_path, rng):
    arrays, path = random_arrays(rng), tmp_path / "deep" / "er" / "m"
    session = holding(**arrays)
    assert save_checkpoint(session, path) == str(path)
    assert tf.train.latest_checkpoint(str(path.parent)) == str(path)
    for name, array in arrays.items():
        theirs = np.asarray(tf.train.load_variable(str(path), name), array.dtype)
        np.testing.assert_array_equal(theirs, array)
    fresh = tfc.Session(session.graph)
    assert restore_checkpoint(fresh, path.parent) == str(path)
    assert values_of(fresh) == values_of(session)


def test_a_resumed_run_equals_an_unbroken_one(g, tmp_path):
    w = g.variable([3.0, -2.0], name="w")
    step = tfc.train.Adam(0.1).minimize(g.sum(w * w, 0))
    first, second = session_of(g), tfc.Session(g)
    first.run(step)
    restore_checkpoint(second, save_checkpoint(first, tmp_path / "m"))
    for session in (first, second):
        session.run(step)
    assert values_of(first) == values_of(second)


def test_our_own_variables_need_no_new_ops(tmp_path):
    session = holding(a=1.0, b=[1, 2])
    before = session.graph.to_graph_def()
    restore_checkpoint(session, save_checkpoint(session, tmp_path / "m"))
    assert session.graph.to_graph_def() == before


def test_other_state_adds_ops_only_once_and_under_no_scope(g, tmp_path):
    table = g.op("MutableHashTableV2", key_dtype=tfc.string, value_dtype=tfc.int32, name="t")
    ragged = g.op("VarHandleOp", dtype=tfc.int32, shape=None, shared_name="r", name="r")
    fill = [g.lookup_table_insert_v2(table, [b"a"], [7]), g.assign_variable_op(ragged, [1, 2])]
    reads = [g.lookup_table_find_v2(table, [b"a"], 0), g.read_variable_op(ragged, tfc.int32)]
    never, session, sizes = g.placeholder(tfc.float32), tfc.Session(g), set()
    session.run(fill)
    for _ in range(3):
        fresh = tfc.Session(g)
        with g.name_scope("s"), g.device("/cpu:9"), g.control_dependencies(never):
            restore_checkpoint(fresh, save_checkpoint(session, tmp_path / "m"))
        assert [x.tolist() for x in fresh.run(reads)] == [[7], [1, 2]]
        sizes.add(len(g))
    assert len(sizes) == 1
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "m.data-00000-of-00001", "m.index"]


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_both_ways_with_a_tensorflow_saver(tf, tmp_path, resource, version):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as theirs:
        w = v1.get_variable("layer/w", [2, 3], use_resource=resource)
        saver = v1.train.Saver(write_version=version)
        theirs.run(w.initializer)
        expected = theirs.run(w)
        ours = imported(graph)
        restore_checkpoint(ours, saver.save(theirs, str(tmp_path / "theirs")))
        theirs.run(w.initializer)
        saver.restore(theirs, save_checkpoint(ours, tmp_path / "ours"))
        np.testing.assert_array_equal(theirs.run(w), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_renamed_and_partitioned_variables_follow_the_graphs_saver(tf, tmp_path, version):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as theirs:
        split = v1.get_variable("split", [5, 2], partitioner=v1.fixed_size_partitioner(2))
        total = tf.add(split, other := v1.get_variable("other", [2]), name="total")
        saver = v1.train.Saver({"split": split, "renamed": other}, write_version=version)
        theirs.run(v1.global_variables_initializer())
        ours = imported(graph)
        restore_checkpoint(ours, saver.save(theirs, str(tmp_path / "m")))
        np.testing.assert_array_equal(ours.run("total"), theirs.run(total))


def test_an_object_checkpoint_is_matched_by_variable_name(tf, tmp_path):
    path = tf.train.Checkpoint(a=tf.Variable(5.0, name="w")).save(str(tmp_path / "m"))
    restore_checkpoint(session := holding(w=0.0), path)
    assert values_of(session) == {"w": 5}


def test_variables_can_be_chosen_and_renamed(tmp_path):
    source, target = holding(a=1.0, b=2.0), holding(a=0.0, c=0.0)
    path = save_checkpoint(source, tmp_path / "m", {"key": "b"})
    assert list(tfc.CheckpointReader(path)) == ["key"]
    restore_checkpoint(target, path, {"key": target.graph.variables[1]})
    assert values_of(target) == {"a": 0, "c": 2}
    restore_checkpoint(target, save_checkpoint(source, path), target.graph.variables[0])
    assert values_of(target) == {"a": 1, "c": 2}


def test_a_misfit_names_every_variable_and_changes_nothing(tmp_path):
    path = save_checkpoint(holding(a=1.0, b=[1.0], c=1, kernel=1.0), tmp_path / "m")
    target = holding(a=0.0, b=[0.0, 0.0], c=0.0, kernal=0.0)
    before = values_of(target)
    words = r"lacks 'kernal'.*mean 'kernel'.*'b' is float32 \[2\].*\[1\].*'c'.*int32"
    with pytest.raises(tfc.NotFoundError, match=words):
        restore_checkpoint(target, path)
    with pytest.raises(tfc.InvalidArgumentError, match="'b' is"):
        restore_checkpoint(target, path, ["a", "b"])
    assert values_of(target) == before


def test_a_cut_data_file_changes_nothing(tmp_path):
    path = save_checkpoint(holding(a=1.0, b=2.0), tmp_path / "m")
    os.truncate(f"{path}.data-00000-of-00001", 6)
    with pytest.raises(tfc.DataLossError, match="'b'"):
        restore_checkpoint(target := holding(a=0.0, b=0.0), path)
    assert values_of(target) == {"a": 0, "b": 0}


def test_mistakes_are_errors_and_write_nothing(g, tmp_path):
    variables = [g.variable(1.0, name=name) for name in "abc"]
    session = tfc.Session(g)
    session.run(variables[1].initializer)
    with pytest.raises(tfc.FailedPreconditionError, match=r"session: 'a', 'c'\."):
        save_checkpoint(session, tmp_path / "m")
    with pytest.raises(tfc.InvalidArgumentError, match="is a folder"):
        save_checkpoint(session, f"{tmp_path}/")
    with pytest.raises(tfc.InvalidArgumentError, match="not a variable"):
        save_checkpoint(session, tmp_path / "m", [g.constant(1)])
    with pytest.raises(tfc.InvalidArgumentError, match="no variables"):
        save_checkpoint(holding(), tmp_path / "m")
    with pytest.raises(tfc.InvalidArgumentError, match="another graph"):
        save_checkpoint(holding(a=1.0), tmp_path / "m", variables)
    assert not os.listdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(tfc.Error, match="cannot write"):
        save_checkpoint(holding(a=1.0), tmp_path / "file" / "m")


def test_saves_from_several_threads_take_turns(tmp_path):
    sessions = [holding(a=float(i), b=float(i)) for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda session: save_checkpoint(session, tmp_path / "m"), sessions * 3))
    assert len({float(x) for x in tfc.CheckpointReader(tmp_path).values()}) == 1


@posix
@pytest.mark.parametrize("locks", LOCKS)
def test_threads_keep_to_their_own_prefixes_whatever_locks_do(tmp_path, monkeypatch, locks):
    break_locks(monkeypatch.setattr, locks)

    def work(number):
        session = holding(a=float(number))
        for _ in range(8):
            path = save_checkpoint(session, tmp_path / f"m{number}")
            assert tfc.CheckpointReader(path)["a"] == number

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert len(os.listdir(tmp_path)) == 7
    assert (tmp_path / "checkpoint").read_text().count("all_model_checkpoint_paths") == 3


@posix
@pytest.mark.parametrize("mode", [0o600, 0o440])
def test_saving_and_exporting_keep_every_files_mode(tmp_path, mode):
    def save(session):
        save_checkpoint(session, tmp_path / "m")
        tfc.export_saved_model(session, tmp_path / "saved", outputs=session.graph["a/Read"][0])
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    for path in save(holding(a=1.0)):
        path.chmod(mode)
    assert [stat.S_IMODE(path.stat().st_mode) for path in save(holding(a=[2, 3]))] == [mode] * 6


def test_a_checkpoint_manager_goes_on_cleaning_up(tf, tmp_path):
    def manager():
        return tf.train.CheckpointManager(tf.train.Checkpoint(a=tf.Variable(1.0)), tmp_path, 2)

    first = manager()
    first.save(1), first.save(2)
    before = tf.train.get_checkpoint_state(str(tmp_path))
    for _ in range(2):
        save_checkpoint(holding(a=1.0), tmp_path / "ours")
    after = tf.train.get_checkpoint_state(str(tmp_path))
    assert after.all_model_checkpoint_timestamps[:-1] == before.all_model_checkpoint_timestamps[:]
    assert after.last_preserved_timestamp == before.last_preserved_timestamp
    manager().save(3)
    assert sorted(path.name for path in tmp_path.glob("*.index")) == ["ckpt-3.index", "ours.index"]


def test_a_variable_made_after_a_save_is_in_the_next(tmp_path):
    save_checkpoint(session := holding(a=1.0), tmp_path / "m")
    session.run(session.graph.variable(2.0, name="b").initializer)
    assert dict(tfc.CheckpointReader(save_checkpoint(session, tmp_path / "m"))) == {"a": 1, "b": 2}


def test_large_values_are_saved_and_nothing_keeps_the_session(tmp_path, rng):
    arrays = {**random_arrays(rng), "large": rng.random(2**20 + 1)}
    restore_checkpoint(session := holding(**arrays), save_checkpoint(session, tmp_path / "m"))
    for variable in session.graph.variables:
        np.testing.assert_array_equal(session.run(variable), arrays[variable.name])
    gone = [weakref.ref(session), weakref.ref(session.graph)]
    del session, variable
    gc.collect(), gc.collect()
    assert [reference() for reference in gone] == [None, None]


def test_it_works_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for value in (1.0, 2.0):
        assert tfc.CheckpointReader(save_checkpoint(holding(a=value), tmp_path / "m"))["a"] == value


@posix
def test_a_full_disk_leaves_the_earlier_checkpoint(tmp_path):
    path = save_checkpoint(holding(a=1.0), tmp_path / "m")
    code = """
        import resource, sys
        g = tfc.Graph()
        g.variable(np.ones(10**5), name="a")
        session = tfc.Session(g)
        session.run(g.initializer())
        resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
        try:
            tfc.train.save_checkpoint(session, sys.argv[1])
        except tfc.Error as error:
            print("refused:", error)
    """
    assert "refused" in run_python(code, path).stdout
    assert dict(tfc.CheckpointReader(path)) == {"a": 1}
    assert len(os.listdir(tmp_path)) == 3


@posix
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tf, tmp_path):
    save_checkpoint(holding(a=1.0, b=1.0), tmp_path / "old" / "m")
    code = """
        def prepare(folder):
            g = tfc.Graph()
            g.variable([2.0, 2.0], name="a"), g.variable(2.0, name="b")
            session = tfc.Session(g)
            session.run(g.initializer())
            return lambda: tfc.train.save_checkpoint(session, f"{folder}/m")
    """
    seen, again = [], holding(a=3.0)
    for folder in killed_at_each_step(code, tmp_path / "old", tmp_path / "runs"):
        theirs = tf.train.load_checkpoint(str(folder))
        seen.append([theirs.get_tensor(name).tolist() for name in "ab"])
        assert [value.tolist() for value in tfc.CheckpointReader(folder).values()] == seen[-1]
        assert dict(tfc.CheckpointReader(save_checkpoint(again, folder / "m"))) == {"a": 3}
        assert len(os.listdir(folder)) == 3
    old = seen.count([1, 1])
    assert 1 < old < len(seen) - 1
    assert seen[old:] == [[[2, 2], 2]] * (len(seen) - old)
