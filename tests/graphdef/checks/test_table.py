"""The table's rows fit their ops, mean the same before a run and in it, and hold in the sweep."""

import random
from functools import cache

import numpy as np
import pytest

import tfc
from tests.support import run_process
from tfc.graph import building
from tfc.graph.description import OperationDescription
from tfc.graph.guarding import BuiltNode
from tfc.graphdef import registry
from tfc.graphdef.checks import conditions, table
from tools.sweep import cases

FUNCTIONS = {"rank", "size", "dim", "same_shape", "rows", "len", "sum", "prod", "all"}


@cache
def checked_ops():
    return sorted(op for op in registry.methods().values() if table.checks_of(op))


class Exact:
    """A view that knows everything, as that of an op that runs at once does."""

    def __init__(self, record, attributes, arrays):
        self.name, self.record, self.attribute = "op", record, attributes.__getitem__
        self._arrays = arrays
        self._names = [argument.name for argument, _ in cases.flat_inputs(record, attributes)]

    def tensors(self, argument):
        return [i for i, name in enumerate(self._names) if name == argument]

    def dtype(self, tensor):
        return tfc.int64

    def shape(self, tensor):
        return self._arrays[tensor].shape

    def value(self, tensor):
        return self._arrays[tensor]


def guards_alone(record, attributes):
    """Return a function that runs an op's guards, without the op, on feeds of open shapes."""
    g = tfc.Graph()
    flat = [(a, g.placeholder(tfc.int64)) for a, _ in cases.flat_inputs(record, attributes)]
    grouped = [[x for a, x in flat if a is argument] for argument in record.inputs]
    node = BuiltNode("op", record, grouped, attributes)
    asserts = node.guards(building.target(g), [], "", OperationDescription)
    return tfc.Session(g).prepare([x for _, x in flat], asserts)


def test_every_row_is_for_an_op_that_exists():
    used = {check for op in checked_ops() for check in table.checks_of(op)}
    assert used == set(table.rows())


def test_a_guard_refuses_just_what_is_refused_when_all_is_known(monkeypatch):
    verdicts = set()
    for row in (row for row in table.rows() if row.guarded and "SparseMatrixMatMul" not in row.ops):
        rng = random.Random(row.conditions[0])
        record = registry.record(rng.choice([op for op in checked_ops() if op in row.ops]))
        attributes = cases.choose_attributes(record, rng, plain=True)
        names = [argument.name for argument, _ in cases.flat_inputs(record, attributes)]
        with monkeypatch.context() as patch:
            patch.setattr(table, "checks_of", lambda op, row=row: (row,) if op in row.ops else ())
            run = guards_alone(record, attributes)
            for start in cases.first_cases(names, [[] for _ in names], rng):
                arrays = [cases.array_of(v, tfc.int64) for v in cases.mutated(start, rng)]
                problem, unsettled = conditions.judge(Exact(record, attributes, arrays))
                assert not unsettled
                verdicts.add(problem is None)
                if problem is None:
                    run(*arrays)
                else:
                    with pytest.raises(tfc.InvalidArgumentError):
                        run(*arrays)
    assert verdicts == {False, True}


def test_conditions_name_only_what_each_op_has():
    for op in checked_ops():
        record = registry.record(op)
        for text in (text for check in table.checks_of(op) for text in check.conditions):
            names = set(compile(text, op, "eval").co_names) - set(record.parameters)
            assert names <= FUNCTIONS, op


def test_a_refusal_says_what_was_needed_and_what_was_given():
    g = tfc.Graph()
    gradient = np.ones((3, 2, 2, 1), "float32")
    says = r"AvgPoolGrad 'pool' needs dim\(grad, 0\) == .*\[3, 2, 2, 1\].*holds \[1 4 4 1\]"
    with pytest.raises(tfc.InvalidArgumentError, match=says):
        g.avg_pool_grad([1, 4, 4, 1], gradient, [1, 2, 2, 1], [1, 2, 2, 1], "VALID", name="pool")


def test_a_sample_of_the_sweep_finds_nothing():
    for chosen in ("--sample", 12), ("SplitV", "CombinedNonMaxSuppression", "AvgPoolGrad"):
        done = run_process("-m", "tools.sweep", "--rounds", 2, *chosen, check=False)
        assert done.stdout.endswith(" 0 finds\n"), done.stdout + done.stderr


def test_the_sweep_finds_a_crash_whose_row_is_gone():
    code = (
        "import sys; from tfc.graphdef.checks import table; table.checks_of = lambda op: ();"
        "from tools.sweep.__main__ import main; sys.exit(main())"
    )
    done = run_process("-c", code, "--rounds", 1, "CombinedNonMaxSuppression", check=False)
    assert done.returncode == 1
    assert "SIGABRT" in done.stdout


def test_ops_that_crash_older_libraries_are_guarded_too():
    ops = "BlockLSTMGrad ScatterNd SoftmaxCrossEntropyWithLogits SparseApplyMomentum UnicodeEncode"
    done = run_process("-m", "tools.sweep", "--rounds", 4, *ops.split(), check=False)
    assert done.stdout.endswith(" 0 finds\n"), done.stdout + done.stderr
