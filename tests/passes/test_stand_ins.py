"""Ops that left TensorFlow or need a GPU give, with stock ops, what they always gave."""

import numpy as np
import pytest

import tfc
from tfc.capi import protos
from tfc.graphdef import messages
from tfc.handles.dtypes import as_dtype


def one_op(op, values, outputs=1, in_function=False, port="output", **attrs):
    """Return a GraphDef in which the node "op" reads a placeholder for each value."""
    g, types = tfc.Graph(), [as_dtype(np.asarray(value).dtype) for value in values]
    names = [g.placeholder(t, name=f"x{i}").operation.name for i, t in enumerate(types)]
    graph_def = g.to_graph_def()
    node = protos.NodeDef(name="op", op=op, input=names)
    messages.set_attributes(node, attrs)
    if in_function:
        function = graph_def.library.function.add(signature={"name": "f"}, node_def=[node])
        for name, dtype in zip(names, types, strict=True):
            function.signature.input_arg.add(name=name, type=dtype.code)
        function.signature.output_arg.add(name="y", type=types[0].code)
        function.ret["y"] = f"op:{port}:0"
        node = protos.NodeDef(name="op", op="PartitionedCall", input=names)
        messages.set_attributes(node, {"Tin": types, "Tout": types[:1], "f": "f"})
    graph_def.node.append(node)
    return graph_def, names, [f"op:{i}" for i in range(outputs)]


def run(op, values, **options):
    graph_def, inputs, outputs = one_op(op, values, **options)
    with tfc.load(graph_def, inputs=inputs, outputs=outputs, device="cpu") as model:
        assert any(op in repair for repair in model.repairs)
        return model(*values)


@pytest.mark.parametrize("op", ["ImageProjectiveTransform", "Addons>ImageProjectiveTransform"])
@pytest.mark.parametrize("in_function", [False, True])
def test_projective_transform(op, in_function):
    image = np.array([[1, 2, 3], [4, 5, 6]], "f").reshape(1, 2, 3, 1)
    values = [image, np.array([[1, 0, 1, 0, 1, 0, 0, 0]], "f")]
    options = {"dtype": tfc.float32, "interpolation": "NEAREST", "port": "transformed_images"}
    moved = run(op, values, in_function=in_function, **options)
    assert moved[0, :, :, 0].tolist() == [[2, 3, 0], [5, 6, 0]]


def test_projective_transform_interpolates_and_resizes():
    image = np.array([[0, 10, 20]], "uint8").reshape(1, 1, 3, 1)
    values = [image, np.array([[0.5, 0, 0, 0, 1, 0, 0, 0]], "f"), np.array([1, 5], "i")]
    wider = run(
        "Addons>ImageProjectiveTransformV2", values, dtype=tfc.uint8, interpolation="BILINEAR"
    )
    assert wider.ravel().tolist() == [0, 5, 10, 15, 20]


def test_resampler_matches_pytorch(rng):
    torch = pytest.importorskip("torch")
    data = rng.normal(size=(2, 4, 6, 3)).astype("f")
    warp = rng.uniform(-2, 7, (2, 9, 5, 2)).astype("f")
    warp[0, 0, :4] = [[0, 0], [5, 3], [6, 4], [-1, -1]]
    grid = torch.tensor(warp / np.array([5, 3], "f") * 2 - 1)
    expected = torch.nn.functional.grid_sample(
        torch.tensor(data).permute(0, 3, 1, 2), grid, align_corners=True
    ).permute(0, 2, 3, 1)
    np.testing.assert_allclose(run("Resampler", [data, warp], T=tfc.float32), expected, atol=1e-5)
    assert not run("Resampler", [data, np.full((2, 2), np.nan, "f")], T=tfc.float32).any()


def test_hsv_in_yiq_keeps_luma_and_turns_chroma(rng):
    images = rng.random((2, 3, 3)).astype("f")

    def adjusted(*settings):
        return run("AdjustHsvInYiq", [images, *np.float32(settings)], T=tfc.float32)

    luma = images @ np.array([0.299, 0.587, 0.114], "f")[:, None]
    np.testing.assert_allclose(adjusted(0, 1, 2), 2 * images, atol=1e-5)
    np.testing.assert_allclose(adjusted(1, 0, 1), luma.repeat(3, -1), atol=1e-5)
    np.testing.assert_allclose(adjusted(np.pi, 1, 1), 2 * luma - images, atol=1e-5)
    i, q = np.array([[0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
    np.testing.assert_allclose(adjusted(np.pi / 2, 1, 1) @ q, images @ i, atol=1e-5)


def test_connected_components_match_opencv(rng):
    cv2 = pytest.importorskip("cv2")
    images = (rng.random((2, 12, 15)) < 0.6).astype("uint8")
    labels = run("ImageConnectedComponents", [images], dtype=tfc.uint8)
    assert labels.dtype == np.int64 and np.intersect1d(*labels).tolist() == [0]
    for image, found in zip(images, labels, strict=True):
        count, expected = cv2.connectedComponents(image, connectivity=4)
        assert (
            len(set(zip(found.flat, expected.flat, strict=True))) == count == len(set(found.flat))
        )
        assert not found[image == 0].any()
    two_values = run("ImageConnectedComponents", [np.array([[[1, 2, 2]]], "f")], dtype=tfc.float32)
    assert two_values.ravel().tolist() == [1, 2, 2]


def test_gather_tree(rng):
    ids, parents = rng.integers(0, 9, (6, 3, 4), "i"), rng.integers(0, 4, (6, 3, 4), "i")
    lengths, end = np.array([9, 3, 0], "i"), np.int32(8)
    traced = np.full_like(ids, -1)
    for example, first in np.ndindex(3, 4):
        beam = first
        for time in reversed(range(min(6, lengths[example]))):
            traced[time, example, first] = ids[time, example, beam]
            beam = parents[time, example, beam]
    ended = np.logical_or.accumulate((traced == end) | (traced < 0))
    found = run("GatherTree", [ids, parents, lengths, end], T=tfc.int32)
    np.testing.assert_array_equal(found, np.where(ended, end, traced))
    each = lengths[:, None].repeat(4, 1)
    np.testing.assert_array_equal(run("GatherTree", [ids, parents, each], T=tfc.int32), traced)


def torch_network(mode, layers, directions, projection=0):
    """Return PyTorch's network, whose gates are in cuDNN's order, and its matrices and biases."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(mode, torch.nn.RNN)
    options = {"nonlinearity": mode[4:]} if kind is torch.nn.RNN else {}
    if projection:
        options["proj_size"] = projection
    network = kind(3, 5, layers, bidirectional=directions == 2, **options).requires_grad_(False)
    parts = {"weight": [], "bias": []}
    for name, value in network.named_parameters():
        gates = 1 if "_hr_" in name else len(value) // 5
        parts[name.partition("_")[0]] += np.split(value.numpy(), gates)
    return network, parts["weight"], parts["bias"]


def flat(parts):
    return np.concatenate([part.ravel() for part in parts])


def direction(count):
    return "bidirectional" if count == 2 else "unidirectional"


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("op", "mode", "layers", "directions", "projection"),
    [
        ("CudnnRNN", "lstm", 1, 1, 0),
        ("CudnnRNN", "gru", 3, 2, 0),
        ("CudnnRNNV2", "rnn_tanh", 2, 1, 0),
        ("CudnnRNNV2", "rnn_relu", 1, 2, 0),
        ("CudnnRNNV3", "lstm", 2, 2, 2),
        ("CudnnRNNV3", "gru", 2, 2, 0),
    ],
)
def test_cudnn_rnn_matches_pytorch(rng, op, mode, layers, directions, projection):
    network, matrices, biases = torch_network(mode, layers, directions, projection)
    torch = pytest.importorskip("torch")
    x = rng.normal(size=(6, 4, 3)).astype("f")
    h, c = (rng.normal(size=(layers * directions, 4, n)).astype("f") for n in (projection or 5, 5))
    values, given = (
        [x, h, c if mode == "lstm" else np.float32(0), flat(matrices + biases)],
        torch.tensor(x),
    )
    attrs = {"T": tfc.float32, "rnn_mode": mode, "direction": direction(directions)}
    if op == "CudnnRNNV3":
        values.append(np.array([6, 2, 4, 1], "i"))
        attrs["num_proj"] = projection
        given = torch.nn.utils.rnn.pack_padded_sequence(given, values[-1], enforce_sorted=False)
    y, last = network(
        given, (torch.tensor(h), torch.tensor(c)) if mode == "lstm" else torch.tensor(h)
    )
    if op == "CudnnRNNV3":
        y = torch.nn.utils.rnn.pad_packed_sequence(y)[0]
    expected = [y, *last] if mode == "lstm" else [y, last]
    for found, wanted in zip(run(op, values, outputs=4, **attrs), expected, strict=False):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_cudnn_rnn_with_the_batch_first_in_a_function(rng):
    network, matrices, biases = torch_network("lstm", 1, 1)
    torch = pytest.importorskip("torch")
    x, state = rng.normal(size=(4, 6, 3)).astype("f"), np.zeros((4, 1, 5), "f")
    values = [x, state, state, flat(matrices + biases), np.full(4, 6, "i")]
    found = run("CudnnRNNV3", values, in_function=True, T=tfc.float32, time_major=False)
    expected = network(torch.tensor(x).transpose(0, 1))[0].transpose(0, 1)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_cudnn_dropout_acts_between_layers_only_in_training(rng):
    _, matrices, biases = torch_network("gru", 2, 1)
    h = np.zeros((2, 4, 5), "f")
    values = [rng.normal(size=(6, 4, 3)).astype("f"), h, h, flat(matrices + biases)]
    plain, inferred, trained = (
        run("CudnnRNN", values, outputs=2, T=tfc.float32, rnn_mode="gru", **attrs)[1]
        for attrs in ({}, {"dropout": 0.5, "is_training": False}, {"dropout": 0.5})
    )
    np.testing.assert_array_equal(plain, inferred)
    np.testing.assert_allclose(plain[0], trained[0], atol=1e-6)
    assert not np.allclose(plain[1], trained[1])


@pytest.mark.parametrize(("mode", "projection"), [("gru", 0), ("lstm", 2)])
def test_cudnn_parameters_go_to_and_from_their_parts(mode, projection):
    _, matrices, biases = torch_network(mode, 2, 2, projection)
    parts, sizes = matrices + biases, np.int32([2, 5, 3])
    attrs = {"T": tfc.float32, "rnn_mode": mode, "direction": "bidirectional"}
    counts, version = {"num_params": len(biases)}, ""
    if projection:
        attrs["num_proj"], version = projection, "V2"
        counts = {"num_params_weights": len(matrices), "num_params_biases": len(biases)}
    size = run("CudnnRNNParamsSize", sizes, S=tfc.int64, **attrs)
    assert size.tolist() == [flat(parts).size] and size.dtype == np.int64
    params = run(f"CudnnRNNCanonicalToParams{version}", [*sizes, *parts], **attrs, **counts)
    np.testing.assert_array_equal(params, flat(parts))
    options = {"outputs": len(parts), **attrs, **counts}
    again = run(f"CudnnRNNParamsToCanonical{version}", [*sizes, params], **options)
    assert [part.tolist() for part in again] == [part.tolist() for part in parts]


def test_cudnn_parameters_of_another_size_are_an_error():
    h = np.zeros((1, 1, 2), "f")
    with pytest.raises(tfc.InvalidArgumentError, match="params_for_linear_input"):
        run("CudnnRNN", [h, h, h, np.zeros(49, "f")], T=tfc.float32)


def test_a_keras_cudnn_layer_gives_what_its_cpu_twin_does(tf, rng, tmp_path):
    """The graph is TensorFlow's own, with its variables joined into cuDNN's one vector."""
    keras = pytest.importorskip("tf_keras")
    x = rng.normal(size=(2, 5, 3)).astype("f")
    twin = keras.layers.GRU(4, reset_after=True, bias_initializer="normal")
    expected = twin(x)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        from tf_keras.src.layers.rnn.cudnn_gru import CuDNNGRU

        layer = CuDNNGRU(4)
        tf.identity(layer(tf.compat.v1.placeholder(tf.float32, (None, 5, 3), name="x")), name="y")
        graph_def = session.graph.as_graph_def()
        names = [weight.op.name for weight in layer.weights]
    kernel, recurrent, bias = twin.get_weights()
    # That layer keeps each gate's matrix in cuDNN's order of elements.
    stored = [
        np.hstack([m.T.reshape(m.shape) for m in np.hsplit(w, 3)]) for w in (kernel, recurrent)
    ]
    prefix = str(tmp_path / "weights")
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=names,
        shape_and_slices=[""] * 3,
        tensors=[*stored, bias.ravel()],
    )
    with tfc.load(graph_def, outputs="y", checkpoint=prefix, device="cpu") as model:
        np.testing.assert_allclose(model(x), expected, atol=1e-5)


def test_a_twin_that_nothing_calls_is_left_alone():
    h = np.zeros((1, 1, 2), "f")
    graph_def, inputs, _ = one_op("CudnnRNN", [h] * 4, in_function=True, T=tfc.float32)
    del graph_def.node[-1]
    assert tfc.load(graph_def, inputs=inputs[:1], outputs=inputs[:1], device="cpu").repairs == []


def test_a_tensorrt_engine_in_a_function_gives_way_to_its_segment():
    graph_def, inputs, outputs = one_op(
        "TRTEngineOp", [np.float32(0)], in_function=True, port="out_tensor"
    )
    segment = tfc.Function(lambda x: 3 * x, [tfc.float32]).to_function_def()
    with pytest.raises(tfc.ModelFormatError, match="TensorRT"):
        tfc.load(graph_def, outputs=outputs)
    graph_def.library.function[0].node_def[0].attr[
        "segment_func"
    ].func.name = segment.signature.name
    graph_def.library.function.append(segment)
    graph_def.node.add(name="cache", op="CreateTRTResourceHandle")
    graph_def.node.add(name="start", op="InitializeTRTResource", input=["cache"])
    assert tfc.load(graph_def, inputs, outputs, init_ops="start")(2.0) == 6


def test_an_unknown_op_without_a_stand_in_says_where_to_cut():
    graph_def, *_ = one_op("PeriodicResample", [np.float32(0)])
    graph_def.node.add(name="y", op="Neg", input=["op"]).attr["T"].type = tfc.float32.code
    with pytest.raises(tfc.ModelFormatError, match=r"tf\.contrib.*inputs=\['op:0'\]"):
        tfc.load(graph_def, outputs="y")
    assert tfc.load(graph_def, inputs=["op:0"], outputs="y")(2.0) == -2


@pytest.mark.parametrize("high", [0, 1e-38, 1e-37])
@pytest.mark.parametrize("form", ["constant", "read", "fed"])
def test_weights_over_a_tiny_range_are_their_minimum(g, high, form):
    stored = np.array([0, 9, 255], "uint8")
    weights = g.placeholder_with_default(stored, (3,)) if form == "fed" else g.constant(stored)
    parts = [weights, g.constant(0.0), g.constant(high, tfc.float32)]
    parts = [g.identity(part) for part in parts] if form == "read" else parts
    graph_def = g.to_graph_def()
    for node in graph_def.node:
        for value in node.attr.values():
            for holder, field in ((value, "type"), (value.tensor, "dtype")):
                if getattr(holder, field) == tfc.uint8.code:
                    setattr(holder, field, tfc.quint8.code)
    node = graph_def.node.add(name="y", op="Dequantize", input=[part.name for part in parts])
    messages.set_attributes(node, {"T": tfc.quint8, "mode": "MIN_FIRST"})
    assert tfc.load(graph_def, outputs="y")().tolist() == [0, 0, 0]
