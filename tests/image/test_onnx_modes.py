"""`like="onnx"`: ONNX's published cases, and random ones against its two implementations."""

import importlib
import warnings
from functools import cache

import numpy as np
import pytest

import tfc
from tests.image import peers

onnx = pytest.importorskip("onnx")
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]


@cache
def published():
    """Importing a module of cases makes them; `collect_testcases` would make those of every op."""
    cases = importlib.import_module("onnx.backend.test.case.node")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for op in ("resize", "upsample", "lrn"):
            importlib.import_module(f"{cases.__name__}.{op}")
    ops = ("Resize", "Upsample", "LRN")
    return {
        case.name: case
        for case in cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] in ([op] for op in ops)
    }


def as_function(node, given):
    """Return the node as a function of its first input."""
    options = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type == "LRN":
        return lambda x: tfc.nn.lrn(x, tfc.nn.LRNConfig.from_onnx(**options), "channels_first")
    if node.op_type == "Upsample":
        options.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    axes = [axis % 4 for axis in options.pop("axes", range(4))]
    spatial = [axes.index(2), axes.index(3)]
    if "roi" in given:
        options["roi"] = given["roi"].reshape(2, -1)[:, spatial].ravel()
    if "scales" in given:
        options["scales"] = given["scales"][spatial]
    size = given["sizes"][spatial] if "sizes" in given else None
    method = options.pop("mode", b"nearest").decode()
    return lambda x: tfc.image.resize(
        x, size, method, "onnx", data_format="channels_first", **options
    )


def in_graph(function, x, shape):
    g = tfc.Graph()
    placeholder = g.placeholder(x.dtype, shape)
    with tfc.Session(g) as session:
        return session.run(function(placeholder), {placeholder: x})


def test_all_published_cases_are_found():
    assert len(published()) >= 40


@pytest.mark.parametrize("name", sorted(published()))
def test_published_case(name):
    case = published()[name]
    ((inputs, (expected,)),) = case.data_sets
    given = dict(zip((x.name for x in case.model.graph.input), inputs, strict=True))
    function, x = as_function(case.model.graph.node[0], given), inputs[0]
    open_sizes = [None, x.shape[1], None, None]
    for result in function(x), in_graph(function, x, x.shape), in_graph(function, x, open_sizes):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def random_options(rng, method, transform):
    options = {"method": method, "coordinate_transformation_mode": transform}
    if method == "nearest":
        modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        options["nearest_mode"] = str(rng.choice(modes))
    else:
        options["antialias"] = bool(rng.integers(2))
    if method == "bicubic":
        options["cubic_coeff_a"] = float(rng.choice([-0.5, -0.75, -1]))
        options["exclude_outside"] = int(rng.integers(2))
    if transform == "tf_crop_and_resize":
        options["roi"] = rng.uniform(-0.3, 1.3, 4)
        options["extrapolation_value"] = 7.0
    elif rng.integers(2):
        return {**options, "scales": rng.uniform(0.3, 2.5, 2)}
    else:
        policies = ["stretch", "not_larger", "not_smaller"]
        options["keep_aspect_ratio_policy"] = str(rng.choice(policies))
    return {**options, "size": rng.integers(6, 30, 2).tolist()}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("method", tfc.image.METHODS["onnx"])
def test_random_options(method, transform):
    rng = np.random.default_rng(TRANSFORMS.index(transform))
    for trial in range(12):
        x = rng.random((*rng.integers(5, 24, 2), 2)).astype("f")
        options = random_options(rng, method, transform)
        # Each has its faults: ONNX Runtime leaves an axis alone if its size stays, and the
        # reference goes by the last bit where a sample falls on a pixel or between two.
        answers = [peers.onnx_resize(x, runtime=which, **options) for which in (True, False)]

        def resized(x, options=options):
            return tfc.image.resize(x, like="onnx", **options)

        result = resized(x) if trial else in_graph(resized, x, [None, None, 2])
        assert any(np.allclose(result, answer, atol=5e-5) for answer in answers), options


def test_scales_round_as_a_model_s_float32_does():
    assert tfc.image.resize(np.ones((10, 20), "f"), like="onnx", scales=0.7).shape == (7, 14)


def test_a_scale_that_keeps_the_size_still_moves_the_samples():
    x = np.arange(4, dtype="f")[None]
    result = tfc.image.resize(x, like="onnx", scales=(1, 1.2))
    np.testing.assert_allclose(result[0], [0, 0.75, 19 / 12, 29 / 12], rtol=1e-6)


def test_gradient_sums_to_the_number_of_output_pixels():
    g = tfc.Graph()
    x = g.placeholder("float32", [5, 7, 1])
    y = tfc.image.resize(x, method="cubic", like="onnx", scales=1.7)
    total = tfc.Session(g).run(g.add_gradients(y, x), {x: np.ones((5, 7, 1), "f")}).sum()
    assert total == pytest.approx(8 * 11, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (4, 4), "like": "torch", "scales": 2}, "is for like='onnx'"),
        ({"size": (4, 4), "scales": 2}, "take the place of size"),
        ({"scales": 2, "fit": "pad"}, "with a fit"),
        ({"scales": (1, 1, 2, 2)}, "one positive number, or two"),
        ({"scales": 0.01}, "the scaled size"),
        ({"scales": float("nan")}, "one positive number"),
        ({}, "size is"),
        ({"scale": 2}, "Did you mean 'scales'"),
        ({"scales": 2, "nearest_mode": "round"}, "nearest_mode is one of"),
        ({"scales": 2, "roi": (0, 0, 1, 1)}, "roi needs"),
        ({"scales": 2, "keep_aspect_ratio_policy": "not_larger"}, "is for size"),
        (
            {"scales": 2, "align_corners": True, "coordinate_transformation_mode": "asymmetric"},
            "contradicts",
        ),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        tfc.image.resize(np.ones((4, 4), "f"), **{"like": "onnx", **options})
