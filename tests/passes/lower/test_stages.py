"""Where a graph is cut, and that the stages together are the same graph."""

import numpy as np
import pytest

import tfc
from tests.passes.lower.staging import Staged, compare, frozen, needs_litert, network_of
from tests.passes.lower.test_ops import ON_IMAGES, size, weights
from tests.passes.lower.test_rewrites import conv
from tests.passes.optimize.networks import ACTIVATIONS
from tests.support import CORPUS, Case
from tfc.passes.lower.support import Support

pytestmark = needs_litert
IMAGE = weights(2, 24, 24, 16)


def image(g):
    return g.placeholder(tfc.float32, [None, 24, 24, 16])


def heavy(g, x):
    return g.tanh(conv(g, x, 16, 3))


def test_an_op_that_litert_lacks_cuts_the_graph_and_is_named():
    g = tfc.Graph()
    x = image(g)
    first = heavy(g, x)
    y = heavy(g, g.sin(first, name="wave")) + first
    staged = compare([x], [y, first], [[IMAGE], [IMAGE[:0]]])
    assert staged.engines == ["litert", "tensorflow", "litert"]
    assert staged.stages[1].cause == ("wave", "Sin", "LiteRT's gives NaN for large angles")
    assert "Conv2D" not in {op.type for op in staged.rest}


def test_a_part_too_small_to_gain_stays_in_tensorflow():
    g = tfc.Graph()
    x = image(g)
    y = heavy(g, g.sin(g.cos(x * 2.0) + 1.0))
    assert compare([x], y, [[IMAGE]]).engines == ["tensorflow", "litert"]
    row = g.placeholder(tfc.float32, [1, 3])
    small = g.sin(g.mat_mul(row, weights(3, 3)))
    assert compare([row], small, [[weights(1, 3)]]).engines == ["tensorflow"]


def test_one_layer_between_two_runs_of_tensorflow_is_not_worth_two_more_cuts():
    g = tfc.Graph()
    x = image(g)
    assert compare([x], g.sin(heavy(g, g.sin(x))), [[IMAGE]]).engines == ["tensorflow"]


def test_one_layer_beside_more_convolutions_of_tensorflow_is_not_worth_a_cut():
    g = tfc.Graph()
    x, taps = image(g), g.placeholder(tfc.float32, [3, 3, 16, 16])
    y = g.conv2d(g.conv2d(heavy(g, x), taps, [1] * 4, "SAME"), taps, [1] * 4, "SAME")
    assert compare([x, taps], y, [[IMAGE, weights(3, 3, 16, 16)]]).engines == ["tensorflow"]


@pytest.mark.parametrize(
    ("shape", "engine"),
    [([2, 4, 4, 8], "tensorflow"), ([None, 4, 4, 8], "kernel"), ([2, 24, 24, 16], "kernel")],
)
def test_an_lrn_that_is_known_to_be_tiny_stays_in_tensorflow(shape, engine):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, shape)
    assert compare([x], g.lrn(x), [[weights(2, *shape[1:])]]).engines == [engine]


def test_an_only_stage_reads_the_inputs_in_its_own_order(tmp_path):
    g = tfc.Graph()
    a, b, c = (g.placeholder(tfc.float32, [None, 2], name=name) for name in "abc")
    g.identity((c - b) / a, name="y")
    (path := tmp_path / "model.pb").write_bytes(g.to_graph_def().SerializeToString())
    feeds = dict(zip("abc", np.float32([[[1, 2]], [[3, 5]], [[7, 17]]]), strict=True))
    with tfc.load(path, inputs=list("abc"), outputs=["y"]) as model:
        assert [stage.engine for stage in model.stages] == ["litert"]
        np.testing.assert_array_equal(model.run(feeds)["y"], [[4, 6]])
        with pytest.raises(tfc.InvalidArgumentError, match="input 'a'"):
            model.run(feeds | {"a": np.ones((1, 3), "f")})


def test_a_guard_against_a_crash_cuts_nothing():
    g = tfc.Graph()
    x = image(g)
    hidden = g.placeholder_with_default(weights(3, 3, 4, 16), None)  # Of no known rank, at first.
    shape = g.pack([size(g, x, 0), 48, 48, 4])
    y = g.conv2d_backprop_input(shape, hidden, heavy(g, x), [1, 2, 2, 1], "SAME")
    assert any("tfc_guard" in op.name for op in g)
    assert compare([x], y, [[IMAGE]]).engines == ["litert"]


def test_sizes_that_depend_on_values_are_measured_after_the_cut():
    g = tfc.Graph()
    x = image(g)
    chosen = g.gather_nd(x, g.where(g.max(x, [1, 2, 3]) > 1.0))
    for _ in range(8):
        chosen = heavy(g, chosen)
    parts = g.split(3, chosen, 2)
    y = g.reshape(g.sin(parts[1]), g.pack([size(g, chosen, 0), -1, 8]))
    staged = compare([x], [y, parts[0]], [[IMAGE], [IMAGE * np.float32([[[[0]]], [[[1]]]])]])
    assert staged.engines[-2:] == ["litert", "tensorflow"]
    assert staged(IMAGE * 0)[1].shape == (0, 24, 24, 8)


def test_a_tensor_that_is_only_measured_may_be_text():
    g = tfc.Graph()
    x, names = image(g), g.placeholder(tfc.string, [None])
    y = g.reshape(heavy(g, x), g.pack([size(g, names, 0), -1]))
    feeds = [[IMAGE, np.array([b"a"] * count, object)] for count in (2, 3, 5)]
    assert compare([x, names], y, feeds).engines == ["litert"]


def test_what_a_handle_ties_together_shares_a_run():
    g = tfc.Graph()
    x = image(g)
    handle, flow = g.tensor_array_v3(2, tfc.float32)
    flow = g.tensor_array_write_v3(handle, 0, heavy(g, x), flow)
    between = heavy(
        g, g.ensure_shape(g.tensor_array_read_v3(handle, 0, flow, tfc.float32), x.shape)
    )
    flow = g.tensor_array_write_v3(handle, 1, between, flow)
    y = heavy(g, g.ensure_shape(g.tensor_array_read_v3(handle, 1, flow, tfc.float32), x.shape))
    assert compare([x], y, [[IMAGE]]).engines == ["litert", "tensorflow", "litert"]


def test_old_branches_stay_whole_and_layers_around_them_do_not():
    g = tfc.Graph()
    x, flag = image(g), g.placeholder(tfc.bool, [])
    no, yes = g.switch(heavy(g, x), flag)
    y = heavy(g, g.merge([heavy(g, no), -yes])[0])
    staged = compare([x, flag], y, [[IMAGE, np.array(one)] for one in (True, False)])
    assert staged.engines == ["litert", "tensorflow", "litert"]
    assert [op.type for op in staged.rest].count("Conv2D") == 1


def test_a_loop_is_one_op_between_stages():
    g = tfc.Graph()
    x = image(g)
    _, looped = g.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 0.5), (0, heavy(g, x)))
    staged = compare([x], heavy(g, looped), [[IMAGE]])
    assert staged.engines == ["litert", "tensorflow", "litert"]


def test_the_rank_that_a_layer_needs_is_taken_for_an_input_without_one():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32)
    y = g.conv2d(g.expand_dims(x / 255.0, 0), weights(3, 3, 16, 4), [1] * 4, "VALID")
    feeds = [[IMAGE[0]], [IMAGE[0, :9]], [IMAGE], [IMAGE[0, 0]], [IMAGE[0, :, :, :5]]]
    assert compare([x], y, feeds).engines == ["litert"]


@pytest.mark.parametrize(
    ("radius", "bias", "alpha", "beta"), [(2, 2, 1e-4, 0.75), (0, 1, 1, 0.5), (40, 0.1, 0.3, 1.3)]
)
def test_lrn_is_a_stage_of_our_kernels(radius, bias, alpha, beta):
    g = tfc.Graph()
    x = image(g)
    y = g.lrn(heavy(g, x), depth_radius=radius, bias=bias, alpha=alpha, beta=beta)
    staged = compare([x], heavy(g, y), [[IMAGE], [IMAGE[:0]]])
    assert staged.engines == ["litert", "kernel", "litert"]


def test_a_later_stage_of_libtensorflow_is_fed_only_placeholders(monkeypatch):
    monkeypatch.setattr("tfc.passes.lower.stages._RESTART_COST", 0)
    """Grappler may make a run wait for the op behind any other tensor that is fed."""
    g = tfc.Graph()
    x = image(g)
    first = g.sin(x)
    staged = compare([x], g.atan2(heavy(g, first), first), [[IMAGE]], tolerance=1e-3)
    assert staged.engines == ["tensorflow", "litert", "tensorflow"]
    ops = {node.name: node.op for node in staged.rest.to_graph_def().node}
    assert [ops[name] for name in staged.stages[2].fed] == ["Placeholder"] * 2


def test_lrn_checks_its_input_and_gives_each_result_its_own_memory():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32)
    y = g.lrn(x)
    staged = compare([x], [y, y], [[IMAGE], [IMAGE[0]]])
    assert staged.engines == ["kernel"]
    assert not np.shares_memory(*staged(IMAGE))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, x: g.relu(x), None),
        (lambda g, x: g.relu(g.cast(x, tfc.float64)), "it computes in float64"),
        (
            lambda g, x: g.conv2d(x, g.reshape(x[0], [16, 16, 16, 1]), [1] * 4, "SAME"),
            "its filter is not constant",
        ),
        (lambda g, x: g.reshape(x, g.cast(x[0, 0, 0, :2], tfc.int32)), "depends on values"),
        (lambda g, x: g.erf(x), "only within a GELU"),
        (lambda g, x: g.as_string(x), "no LiteRT form"),
    ],
)
def test_the_table_says_why_not(build, reason):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 16, 16, 16])
    y = build(g, x)
    network, shell = network_of(g, [x], [y], simplify=False)
    said = Support(network, shell).supports(network.nodes[y.name.removesuffix(":0")])
    assert said is None if reason is None else reason in said


# Each keeps four channels.
STEPS = [
    *(ON_IMAGES[name] for name in ("depthwise", "bias", "batch norm", "softmax", "select_v2")),
    *(ON_IMAGES[name] for name in ("concat", "reverse", "nearest thrice", "pad to a multiple")),
    *(
        ON_IMAGES[name]
        for name in ("by size", "avg_pool (3, 2, 'SAME')", "max_pool (2, 1, 'SAME')")
    ),
    *ACTIVATIONS.values(),
    lambda g, x: conv(g, g.ensure_shape(x, [None, None, None, 4]), 4, 3),
    lambda g, x: conv(g, g.ensure_shape(x, [None, None, None, 4]), 4, 1, 2),
    lambda g, x: g.einsum([x, weights(4, 4)], "bhwc,cd->bwhd"),
    lambda g, x: g.reshape(g.mat_mul(g.reshape(x, [-1, 4]), weights(4, 4)), g.shape(x)) * 0.5,
    lambda g, x: x + g.tanh(x),
    lambda g, x: x * g.sigmoid(g.mean(x, [1, 2], keep_dims=True)),
    lambda g, x: x - g.max(x, [2], keep_dims=True),
    lambda g, x: g.batch_mat_mul_v2(g.softmax(g.batch_mat_mul_v2(x, x, adj_y=True) * 0.1), x),
    lambda g, x: g.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])[:, 1:],
    lambda g, x: g.sin(x),
    lambda g, x: g.log(g.sqrt(g.square(x) + 1.0)),
]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph(seed):
    rng, g = np.random.default_rng(seed), tfc.Graph()
    shapes = [(rng.integers(1, 4), *rng.integers(3, 26, 2), 4) for _ in range(3)]
    declared = [None if rng.random() < 0.5 else int(n) for n in shapes[0][:3]]
    tensors = [g.placeholder(tfc.float32, [*declared, 4])]
    for _ in range(rng.integers(3, 10)):
        source = tensors[-1] if rng.random() < 0.8 else tensors[rng.integers(len(tensors))]
        tensors.append(STEPS[rng.integers(len(STEPS))](g, source))
    fitted = ([a or b for a, b in zip([*declared, 4], shape, strict=True)] for shape in shapes)
    outputs = [tensors[-1], tensors[rng.integers(len(tensors))]]
    compare(tensors[:1], outputs, [[weights(*shape)] for shape in fitted], tolerance=2e-4)


# Those that are frozen without tables or state, and are not all in one loop.
REAL = (
    "basic_pitch cppflow_frozen espcn_x3 flowers_decode_jpeg fsrcnn_ckpt hello_c_api_graph"
    " konduit_lenet kws_ds_cnn migraphx_conv_nchw minigo mlnet_cifar_ckpt portrait_deeplab"
    " tract_hey_snips triton_sequence"
)


@pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus of real models")
@pytest.mark.parametrize("name", REAL.split())
def test_a_real_model_is_lowered_and_gives_its_reference(name):
    case = Case(name)
    with case.load(optimize=False) as model:
        graph, inputs, outputs = frozen(model)
        by_key = case.feed_values()
        feeds = [
            by_key[key] for key in (model.inputs if case.kind == "saved_model" else case.feeds)
        ]
        order = (
            [list(model.outputs).index(key) for key in case.fetches]
            if case.kind == "saved_model"
            else range(len(outputs))
        )
    staged = Staged(graph, inputs, outputs)
    assert staged.engines[-1] == "litert" and len(staged.engines) <= 2
    found = staged(*(np.asarray(x, one.dtype.numpy) for x, one in zip(feeds, inputs, strict=True)))
    case.check([found[index] for index in order])
