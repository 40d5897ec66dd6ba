import itertools
import json

import numpy as np
import pytest

import tfc


@pytest.fixture
def profile(g):
    x = g.placeholder(tfc.float32, (64, 64))
    with g.device("/cpu:1"):
        branches = [g.mat_mul(x + float(i), x, name=f"product{i}") for i in range(4)]
    with tfc.Session(g, cpu_devices=2) as session:
        return session.profile({"y": g.add_n(branches)}, {x: np.zeros((64, 64), "f")})


def test_each_op_has_its_time_and_output_size(profile):
    assert profile.results["y"].shape == (64, 64)
    (op,) = [op for op in profile.ops if op.name == "product2"]
    assert op.type in ("MatMul", "_MklMatMul")  # The second where oneDNN is on.
    assert (op.calls, op.output_bytes) == (1, 64 * 64 * 4)
    assert op.device.endswith("CPU:1") and 0 < op.seconds <= profile.seconds
    times = [op.seconds for op in profile.ops]
    assert times == sorted(times, reverse=True)
    assert sum(profile.by_type().values()) == pytest.approx(sum(times))


def test_the_table_has_the_slowest_ops(profile):
    lines = profile.table(rows=3).splitlines()
    assert [line.split()[-1] for line in lines[1:4]] == [op.name for op in profile.ops[:3]]
    assert lines[4] == f"and {len(profile.ops) - 3} more ops"


def test_the_chrome_trace_has_no_overlap_within_a_lane(profile, tmp_path):
    profile.save_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    devices = {e["pid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    spans = [e for e in events if e["ph"] == "X"]
    assert {(e["name"], devices[e["pid"]]) for e in spans} == {
        (op.name, op.device) for op in profile.ops
    }
    for a, b in itertools.combinations(spans, 2):
        if (a["pid"], a["tid"]) == (b["pid"], b["tid"]):
            assert a["ts"] + a["dur"] <= b["ts"] + 1e-6
    with pytest.raises(FileNotFoundError):
        profile.save_chrome_trace(tmp_path / "absent" / "trace.json")


def test_the_calls_of_a_loop_are_counted(g):
    x = g.placeholder(tfc.float32, ())
    _, y = g.while_loop(lambda i, _: i < 5, lambda i, v: (i + 1, g.sin(v)), (0, x))
    ops = tfc.Session(g).profile(y, {x: 1}).ops
    assert [op.calls for op in ops if op.type == "Sin"] == [5]


def test_a_run_of_nothing_has_an_empty_profile(g):
    x = g.placeholder(tfc.float32)
    profile = tfc.Session(g).profile(x, {x: 1})
    assert (profile.results, profile.ops, profile.seconds) == (1, [], 0)
    assert profile.chrome_trace()["traceEvents"] == [] and "share" in str(profile)


def test_a_loop_keeps_nothing_for_a_gradient_that_is_not_fetched(g):
    x = g.placeholder(tfc.float32, ())
    _, y = g.while_loop(lambda i, _: i < 5, lambda i, v: (i + 1, g.sin(v)), (0, x))
    dx = g.add_gradients(y, x)
    with tfc.Session(g) as session:
        assert "TensorListSetItem" not in session.profile(y, {x: 1}).by_type()
        assert "TensorListSetItem" in session.profile(dx, {x: 1}).by_type()
