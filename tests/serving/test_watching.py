import gc
import pickle
import shutil
import threading
import weakref

import numpy as np
import pytest

import tfc
from tests.serving.models import FOREVER, ONES, in_thread, save_version, scaling, spinning, until

HOUR = 3600


@pytest.fixture
def base(tmp_path):
    save_version(tmp_path / "base/1", 1)
    return tmp_path / "base"


@pytest.mark.filterwarnings("ignore::tfc.ModelWarning")
def test_no_call_fails_while_versions_change(base):
    stop = threading.Event()

    def client(call):
        seen = []
        while not stop.is_set():
            seen.append(call()[0, 0])
        return seen

    with tfc.watch(base, interval=0.01) as live, live.batched(max_wait=0) as batcher:
        ways = (lambda: live(ONES), lambda: live.run(ONES, timeout=60)["y"], lambda: batcher(ONES))
        clients = [in_thread(client, way) for way in ways]
        for version in (2, 9, 10):
            old = live.model
            save_version(base / str(version), version)
            until(lambda: live.version == version and old.closed)  # noqa: B023
        stop.set()
        for each in clients:
            seen = each.result(60)
            assert seen == sorted(seen) and set(seen) <= {1, 2, 9, 10}
        assert live(ONES)[0, 0] == 10 and live.path.endswith("10")


def test_a_run_on_the_old_version_goes_on_until_the_watcher_closes(tmp_path):
    (tmp_path / "1.pb").write_bytes(spinning())
    with tfc.watch(tmp_path, HOUR) as live:
        old, running = live.model, in_thread(live, FOREVER)
        until(lambda: old._program.calls.running)
        (tmp_path / "2.pb").write_bytes(spinning(2.0))
        assert live.refresh() == 2 and live([1.0]) == 2 and not running.done()
    assert isinstance(running.exception(30), tfc.CancelledError)


@pytest.mark.parametrize(
    "part", ["saved_model.pb", "variables/variables.index", "variables/*.data*"]
)
@pytest.mark.parametrize("state", ["missing", "cut"])
def test_a_half_copied_version_is_reported_and_taken_once_it_is_whole(base, part, state):
    with tfc.watch(base, HOUR) as live:
        save_version(base / "2", 2)
        file = next((base / "2").glob(part))
        data = file.read_bytes()
        file.unlink()
        if state == "cut":
            file.write_bytes(data[: len(data) // 2])
        with pytest.warns(tfc.ModelWarning, match="version 2 is skipped") as reports:
            assert (live.refresh(), live.refresh()) == (1, 1)
        assert len(reports) == 1 and isinstance(live.skipped[2], tfc.Error)
        assert live(ONES)[0, 0] == 1
        file.write_bytes(data)
        assert live.refresh() == 2 and live(ONES)[0, 0] == 2 and not live.skipped


def test_a_broken_version_does_not_hide_a_good_one_below_it(base):
    (base / "5").mkdir()
    (base / "notes.txt").write_text("no version")
    with pytest.warns(tfc.ModelWarning, match="version 5"):
        live = tfc.watch(base, HOUR)
    save_version(base / "3", 3)
    assert (live.version, live.refresh(), list(live.skipped)) == (1, 3, [5])


@pytest.mark.parametrize("changed", [{"width": 4}, {"output": "z"}])
def test_a_version_that_would_break_calls(tmp_path, changed):
    (tmp_path / "1.pb").write_bytes(scaling())
    strict, lenient = tfc.watch(tmp_path, HOUR), tfc.watch(tmp_path, HOUR, same_interface=False)
    (tmp_path / "2.pb").write_bytes(scaling(**changed))
    with pytest.warns(tfc.ModelWarning, match="calls that work now would fail"):
        assert (strict.refresh(), lenient.refresh()) == (1, 2)
    assert (lenient.inputs, lenient.outputs) != (strict.inputs, strict.outputs)


def test_a_version_whose_inputs_change_places(tmp_path):
    def save(name, order):
        g = tfc.Graph()
        inputs = {key: g.placeholder(tfc.float32, (), name=key) for key in order}
        g.identity(inputs["a"] - inputs["b"], name="y")
        (tmp_path / name).write_bytes(g.to_bytes())

    save("1.pb", "ab")
    with tfc.watch(tmp_path, HOUR) as live:
        save("2.pb", "ba")
        with pytest.warns(tfc.ModelWarning, match="inputs are in the order"):
            assert live.refresh() == 1
        assert live(5, 3) == 2


@pytest.mark.parametrize("example", [None, ONES])
def test_a_version_that_loads_and_cannot_run(tmp_path, example):
    (tmp_path / "1.pb").write_bytes(scaling())
    live = tfc.watch(tmp_path, HOUR)
    live.warm_up(example)
    g = tfc.Graph()
    g.check_numerics(g.placeholder(tfc.float32, (None, 3), name="x") * np.nan, "weights", name="y")
    (tmp_path / "2.pb").write_bytes(g.to_bytes())
    with pytest.warns(tfc.ModelWarning, match="NaN"):
        assert live.refresh() == 1


def test_removing_a_version_rolls_back_and_removing_all_changes_nothing(base):
    save_version(base / "2", 2)
    with tfc.watch(base, 0.01) as live:
        copy = pickle.loads(pickle.dumps(live))
        (base / "2").rename(base / "withdrawn")
        until(lambda: live.version == 1)
        with pytest.warns(tfc.ModelWarning, match="version 1 stays") as reports:
            shutil.move(base, base.with_name("gone"))
            until(lambda: len(reports))
        assert (live(ONES)[0, 0], copy.version) == (1, 2)


def test_a_first_version_that_was_caught_half_copied(tmp_path):
    g = tfc.Graph()
    inner = g.neg(g.placeholder(tfc.float32, (None, 3), name="x"), name="inner")
    (tmp_path / "1.pb").write_bytes(g.to_bytes())
    live = tfc.watch(tmp_path, HOUR)
    g.square(inner, name="y")
    (tmp_path / "1.pb").write_bytes(g.to_bytes())
    assert live.refresh() == 1 and list(live.outputs) == ["y"]


@pytest.mark.parametrize(("failures", "version"), [(2, 2), (3, 1)])
def test_a_failure_that_may_pass_is_tried_again(base, monkeypatch, failures, version):
    live, errors = tfc.watch(base, HOUR), [tfc.AbortedError("killed")] * failures

    def load(path):
        if errors:
            raise errors.pop()
        return tfc.load(path)

    monkeypatch.setattr(live, "_load", load)
    save_version(base / "2", 2)
    with pytest.warns(tfc.ModelWarning, match="killed"):
        assert [live.refresh() for _ in range(5)][-1] == version


def test_a_dropped_watcher_ends(base):
    live = weakref.ref(tfc.watch(base, 0.01))
    until(lambda: gc.collect() is None or live() is None)


def test_mistakes(base):
    with pytest.raises(tfc.MissingFileError, match="no numbered version"):
        tfc.watch(base / "1")
    with pytest.raises(tfc.MissingFileError, match="cannot watch"):
        tfc.watch(base / "absent")
    with pytest.raises(tfc.InvalidArgumentError, match="interval"):
        tfc.watch(base, 0)
    with pytest.raises(tfc.NotFoundError, match="no signature"):
        tfc.watch(base, signature="other")
    with pytest.raises(TypeError, match="thread"):
        tfc.watch(base, thread=1)
