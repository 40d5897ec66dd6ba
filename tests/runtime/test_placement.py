import numpy as np
import pytest

import tfc
from tests.support import Case
from tfc.capi import protos

CPU0, CPU1 = (f"/job:localhost/replica:0/task:0/device:CPU:{n}" for n in range(2))
ONES = np.ones((2, 2), "f")


@pytest.fixture
def x(g):
    return g.placeholder(tfc.float32, (None, 2), name="x")


def place(y, x, **options):
    with tfc.Session(y.graph, cpu_devices=2, **options) as session:
        return session.placement(y, {x: ONES})


def test_only_the_graphs_own_ops_that_ran_are_listed(g, x):
    with g.device("CPU:1"):
        far = g.tanh(x, name="far")
    g.exp(x, name="unused")
    assert place(g.neg(far, name="near"), x) == {"far": CPU1, "near": CPU0}


def test_an_op_whose_name_looks_generated_is_listed(g, x):
    assert place(g.neg(x, name="a/_1"), x) == {"a/_1": CPU0}


def test_a_folded_constant_keeps_its_name(g, x):
    with g.device("/cpu:1"):
        six = g.mul(2.0, 3.0, name="six")
    assert place(x * six, x)["six"] == CPU1


def test_ops_that_were_fused_are_all_listed(g, x):
    with g.device("/cpu:1"):
        y = g.neg(g.relu(g.bias_add(g.mat_mul(x, ONES), ONES[0])))
    fusing = protos.ConfigProto()
    fusing.graph_options.rewrite_options.remapping = "ON"
    with tfc.Session(g, fusing, cpu_devices=2) as session:
        assert any("Fused" in op.type for op in session.profile(y, {x: ONES}).ops)
        placement = session.placement(y, {x: ONES})
    assert [placement[name] for name in ("MatMul", "BiasAdd", "Relu")] == [CPU1] * 3


@pytest.mark.parametrize("whole_graph", [False, True])
def test_ops_in_a_loop_body_are_listed(g, x, whole_graph):
    def body(i, value):
        with g.device("/cpu:1"):
            return i + 1, g.mat_mul(value, value, name="product")

    _, y = g.while_loop(lambda i, _: i < 3, body, (0, x))
    placement = place(y, x, whole_graph=whole_graph)
    assert [device for name, device in placement.items() if "product" in name] == [CPU1]
    assert not [name for name in placement if "/_" in name]


def test_the_branch_not_taken_is_absent(g, x):
    y = g.cond(x[0, 0] > 0, lambda: g.exp(x, name="taken"), lambda: g.sin(x, name="skipped"))
    names = " ".join(place(y, x))
    assert "taken" in names and "skipped" not in names


def test_soft_placement_shows_where_the_op_really_ran(g, x):
    with g.device("/cpu:7"):
        y = g.neg(x, name="y")
    assert place(y, x, soft_placement=True) == {"y": CPU0}


def test_placement_runs_the_graph_once(g):
    count = g.variable(0)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        session.placement(count.assign_add(1))
        assert session.run(count) == 1


@pytest.mark.gpu
def test_an_op_without_a_gpu_kernel_runs_on_the_cpu(g, x):
    with g.device("gpu"):
        y = g.resize_area(g.reshape(g.mat_mul(x, x), [1, 2, 2, 1]), [1, 1])
    placement = place(y, x)
    assert "GPU" in placement["MatMul"] and "CPU" in placement["ResizeArea"]


@pytest.mark.parametrize("name", ["serving_half_plus_two_tf2", "tfnet_keras_lstm"])
def test_a_loaded_model_has_a_placement_and_a_profile(name):
    case = Case(name)
    with case.load() as model:
        fetches = list(model._program.on_file.fetched.values())
        feeds = {
            model._program.on_file.fed[key]: value for key, value in case.feed_values().items()
        }
        placement = model.session.placement(fetches, feeds)
        profiled = {op.name for op in model.session.profile(fetches, feeds).ops}
    assert set(placement.values()) == {CPU0} and profiled <= placement.keys()
