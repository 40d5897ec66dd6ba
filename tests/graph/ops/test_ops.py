"""Op methods, descriptions, attributes and walking a graph."""

import importlib
import inspect
import pkgutil
import pydoc

import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc.graphdef import registry


def test_every_registered_op_is_a_documented_method(g):
    names = registry.methods()
    assert len(names) > 1300 and set(names) <= set(dir(g))
    for name in names:
        assert getattr(g, name).__doc__ and "name" in inspect.signature(getattr(g, name)).parameters
    assert "strides: list(int)" in pydoc.render_doc(tfc.Graph.conv2d)
    assert list(inspect.signature(g.conv2d).parameters)[:4] == [
        "input",
        "filter",
        "strides",
        "padding",
    ]


def test_methods_are_spelt_as_in_tensorflow(tf):
    package = importlib.import_module("tensorflow.python.ops")
    theirs = {}
    for module in pkgutil.iter_modules(package.__path__):
        if module.name.startswith("gen_"):
            found = vars(importlib.import_module(f"{package.__name__}.{module.name}"))
            types = set(found) & set(registry.methods().values())
            theirs.update({name: found for name in types if inspect.isfunction(found[name])})
    assert len(theirs) > 1200
    for op_type, module in theirs.items():
        name = registry.method_name(op_type).rstrip("_")
        assert name in module or f"_{name}" in module, op_type


def test_results_are_grouped_as_registered(g):
    top = g.top_kv2([1.0, 3.0, 2.0], 2)
    assert [r.tolist() for r in evaluate([top.values, top.indices])] == [[3, 2], [1, 2]]
    assert [part.shape for part in g.split(0, np.ones(6), 3)] == [(2,)] * 3
    assert isinstance(g.no_op(), tfc.Operation)
    values, indices = op = g.op("TopKV2", [1.0], 1, sorted=False)
    assert (values, indices) == (op[0], op[-1]) and op.get_attr("sorted") is False


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (lambda g: g.constant(1), tfc.int32),
        (lambda g: g.constant(2**40), tfc.int64),
        (lambda g: g.constant([1, 2.5]), tfc.float32),
        (lambda g: g.constant(np.float64(1)), tfc.float64),
        (lambda g: g.add(1, 2.5), tfc.float32),
        (lambda g: g.add(1, np.float16(2)), tfc.float16),
        (lambda g: g.add(1, g.constant(2, tfc.uint8)), tfc.uint8),
        (lambda g: g.sqrt(4), tfc.float32),
        (lambda g: g.pack([g.constant(1, tfc.int64), 2]), tfc.int64),
        (lambda g: g.constant(7) / 2, tfc.float64),
        (lambda g: g.convert([[g.constant(1.0), 2], [3, 4]]), tfc.float32),
    ],
)
def test_values_get_the_right_dtype(g, build, dtype):
    assert evaluate(build(g)).dtype == dtype


@pytest.mark.parametrize(
    ("mistake", "kind", "says"),
    [
        (lambda g, x: g.matmull(x, x), AttributeError, "Did you mean 'mat_mul'"),
        (lambda g, x: g.op("Rleu", x), KeyError, "Did you mean 'Relu'"),
        (lambda g, x: g.mat_mul(x, x, transpos_a=True), TypeError, "Did you mean 'transpose_a'"),
        (lambda g, x: g.mat_mul(x), TypeError, "also needs: b"),
        (lambda g, x: g.mat_mul(x, np.ones((3, 3))), ValueError, "cannot add MatMul"),
        (lambda g, x: x + g.constant(1), TypeError, "Graph.cast"),
        (lambda g, x: g.constant(1) * 0.5, TypeError, "must be int32"),
        (lambda g, x: g.sin(g.constant(1)), TypeError, "does not take T=int32"),
        (lambda g, x: g.max_pool(x, [1] * 4, [1] * 4, "same"), ValueError, "SAME, VALID"),
        (lambda g, x: g.relu(x, name="a b"), ValueError, "not a valid op name"),
        (lambda g, x: g.device("gpu0").__enter__(), ValueError, "not a device name"),
        (lambda g, x: g.relu(tfc.Graph().constant(1.0)), ValueError, "another graph"),
        (lambda g, x: g.placeholder("f", (-5,)), TypeError, "negative size"),
        (lambda g, x: tfc.Output(x.operation, 1), IndexError, "no output 1"),
        (lambda g, x: g["Cosnt:0"], KeyError, r"Did you mean 'Const:0' \(float32, \[2, 2\]\)"),
        (lambda g, x: g.split(0, x, 2**30), ValueError, "'num_split' of Split can be at most"),
        (lambda g, x: g.gather_v2(x, [0], 0, batch_dims=5), ValueError, "at most 1 here"),
        (lambda g, x: bool(x > 0), TypeError, "no truth value"),
    ],
)
def test_a_failed_op_leaves_the_graph_and_its_session_usable(g, mistake, kind, says):
    x = g.constant(np.eye(2, dtype="f"))
    with tfc.Session(g) as session:
        session.run(x)
        with pytest.raises(kind, match=says):
            mistake(g, x)
        assert session.run(x + 1).sum() == 6


def test_description_and_every_kind_of_attribute(g):
    x, before = g.constant([1.0], name="x"), g.no_op()
    values = {
        "_s": "text",
        "_raw": b"\xff\0",
        "_i": 2**40,
        "_f": 0.5,
        "_b": True,
        "_t": tfc.int8,
        "_ss": ["a", ""],
        "_is": [1, -2],
        "_fs": [0.25],
        "_bs": [True, False],
        "_none": [],
        "_ts": [tfc.bool, tfc.string],
        "_shapes": [(2, None), (), None],
    }
    description = tfc.OperationDescription(g, "ConcatV2", "joined").add_input([x, x])
    description.add_input(g.constant(0)).add_control_input(before).set_device("cpu:0")
    description.colocate_with(x).set_attr("_tensors", [np.arange(2), np.array(b"s")])
    for name, value in values.items():
        description.set_attr(name, value)
    op = description.finish()
    assert {name: op.attrs[name] for name in values} == values
    assert [t.tolist() for t in op.get_attr("_tensors")] == [[0, 1], b"s"]
    assert (op.get_attr("N"), op.get_attr("_class"), op.device) == (2, ["loc:@x"], "/device:CPU:0")
    assert (
        op.inputs[:2] == (x, x)
        and op.control_inputs == (before,)
        and before.control_outputs == (op,)
    )
    assert set(x.consumers) == {tfc.Input(op, 0), tfc.Input(op, 1)} and x.consumers[0].source == x
    assert x.operation.get_attr("value").tolist() == [1.0]
    with pytest.raises(tfc.ClosedError):
        description.finish()
    with pytest.raises(tfc.Error, match="Duplicate"):
        tfc.OperationDescription(g, "NoOp", "joined").finish()


def test_an_operation_keeps_its_graph_alive():
    with tfc.Graph() as g:
        y = g.neg(g.placeholder(tfc.float32, (None, 2), name="x"))
    assert repr(y.operation.inputs[0]) == "<tfc.Output 'x:0' float32 [?, 2]>"
    with pytest.raises(tfc.ClosedError):
        g.neg(y)


def test_importing(g):
    other = tfc.Graph()
    other.mul(other.placeholder(tfc.float32, name="x"), 3.0, name="y")
    total = g.variable(0.0)
    options = tfc.ImportGraphDefOptions(
        "net",
        {"x": g.constant(2.0)},
        "y:0",
        total.assign_add(1.0),
        "cpu:0",
        return_operations=["y"],
    )
    with g.name_scope("outer"):
        results = g.import_graph_def(other.to_bytes(), options)
    (y,) = results.return_outputs
    assert results.return_operations == [y.operation]
    assert (y.name, y.device) == ("outer/net/y:0", "/device:CPU:0")
    with tfc.Session(g) as session:
        session.run(g.initializer())
        assert (session.run(y), session.run(total)) == (6, 1)
    size = len(g)
    for data in (b"garbage", g.to_bytes()):
        with pytest.raises(tfc.InvalidArgumentError):
            g.import_graph_def(data)
    assert len(g) == size
    unused = tfc.ImportGraphDefOptions("again", {"nothing:1": y})
    assert g.import_graph_def(other.to_bytes(), unused).missing_input_mappings == ["nothing:1"]
