"""The table's rows fit their ops, mean the same before a run and in it, and hold in the sweep."""

import random
from functools import cache

import numpy as np
import pytest

import tfc
import tfc.eager
from tests.support import run_process
from tfc.graph import building
from tfc.graph.description import OperationDescription
from tfc.graph.guarding import BuiltNode
from tfc.graphdef import registry
from tfc.graphdef.checks import conditions, table
from tools.sweep import cases

FUNCTIONS = {"rank", "size", "dim", "same_shape", "rows", "len", "sum", "prod", "all", "invertible"}
# Their guards need inputs of other types than integers.
NOT_ON_INTEGERS = "SparseMatrixMatMul", "MatrixLogarithm"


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
    for row in table.rows():
        if not row.guarded or any(op in row.ops for op in NOT_ON_INTEGERS):
            continue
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
            used = {name.removeprefix("next_") for name in compile(text, op, "eval").co_names}
            names = used - set(record.parameters)
            assert names <= FUNCTIONS, op


def test_a_refusal_says_what_was_needed_and_what_was_given():
    g = tfc.Graph()
    gradient = np.ones((3, 2, 2, 1), "float32")
    says = r"AvgPoolGrad 'pool' needs dim\(grad, 0\) == .*\[3, 2, 2, 1\].*holds \[1 4 4 1\]"
    with pytest.raises(tfc.InvalidArgumentError, match=says):
        g.avg_pool_grad([1, 4, 4, 1], gradient, [1, 2, 2, 1], [1, 2, 2, 1], "VALID", name="pool")


def test_a_sample_of_the_sweep_finds_nothing():
    for chosen in (
        ("--sample", 12),
        ("SplitV", "CombinedNonMaxSuppression", "AvgPoolGrad", "Conv2D"),
    ):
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


@pytest.mark.parametrize(
    "ops",
    [
        "BlockLSTMGrad ScatterNd SoftmaxCrossEntropyWithLogits",
        "SparseApplyMomentum UnicodeEncode CTCLoss",
        "MaxPoolGradWithArgmax RaggedGather TfLiteSubgraphExecute",
    ],
)
def test_ops_that_crash_older_libraries_are_guarded_too(ops):
    done = run_process("-m", "tools.sweep", "--rounds", 4, *ops.split(), check=False)
    assert done.stdout.endswith(" 0 finds\n"), done.stdout + done.stderr


def logarithm(way, matrix):
    if way == "eager":
        return tfc.eager.matrix_logarithm(matrix).numpy()
    g = tfc.Graph()
    x = g.placeholder(matrix.dtype) if way == "fed" else g.constant(matrix)
    with tfc.Session(g, whole_graph=True) as session:
        return session.run(g.matrix_logarithm(x), {x: matrix} if way == "fed" else {})


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("way", ["fed", "constant", "eager"])
def test_a_matrix_without_a_logarithm_is_refused_where_the_kernel_would_hang(way, dtype):
    linalg = pytest.importorskip("scipy.linalg")
    rng = np.random.default_rng(0)
    sound = (rng.normal(size=(2, 4, 4)) + 5 * np.eye(4)).astype(dtype)
    np.testing.assert_allclose(
        logarithm(way, sound), [*map(linalg.logm, sound.astype(complex))], atol=1e-5
    )
    assert logarithm(way, sound[:0]).shape == (0, 4, 4)
    low_rank = 0.01 * np.outer([2, 0, -1, -3], [-1, 2, 3, 1])
    tiny = sound[0] * np.finfo(dtype).tiny * 100
    for matrix in np.ones((4, 4)), np.zeros((4, 4)), low_rank, np.full((4, 4), np.nan), tiny:
        with pytest.raises(tfc.InvalidArgumentError, match="invertible"):
            logarithm(way, np.stack([sound[0], matrix]).astype(dtype))


def test_an_op_whose_kernel_always_crashes_is_refused():
    g = tfc.Graph()
    inputs = [g.placeholder(t) for t in (tfc.quint8, tfc.qint8, *[tfc.float32] * 6)]
    with pytest.raises(tfc.InvalidArgumentError, match="has no kernel that works"):
        g.op("QuantizedConv2DWithBiasSumAndRelu", *inputs, strides=[1] * 4, padding="VALID")


def test_labels_padded_with_blanks_pass_the_guard_of_the_ctc_loss():
    g = tfc.Graph()
    labels = g.placeholder(tfc.int32)
    places = np.array([[0, 0], [0, 1], [1, 0]])
    loss = g.op("CTCLoss", np.ones((4, 2, 4), "float32"), places, labels, np.int32([4, 4]))[0]
    # Ten of the 256 paths spell one given label.
    np.testing.assert_allclose(tfc.Session(g).run(loss, {labels: [0, 3, 2]}), np.log(25.6), 1e-5)
