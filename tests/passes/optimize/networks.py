"""Building small networks, and comparing them with and without the optimiser."""

from collections import Counter

import numpy as np
import pytest

import tfc
from tfc.handles.shapes import compatible
from tfc.lite import library
from tfc.programs.engines import StockGraph


class Builder:
    """A graph with seeded weights."""

    def __init__(self, seed=0, dtype=tfc.float32):
        self.g, self.rng, self.dtype = tfc.Graph(), np.random.default_rng(seed), dtype

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(self.dtype.numpy)

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def input(self, *shape, name="x"):
        return self.g.placeholder(self.dtype, shape, name=name)

    def conv(self, x, channels, size=3, stride=1, padding="SAME", groups=1, **attrs):
        count = x.shape[1 if attrs.get("data_format") == "NCHW" else -1] // groups
        weights = self.random(size, size, count, channels, scale=(size * size * count) ** -0.5)
        strides = [1, 1, stride, stride] if "data_format" in attrs else [1, stride, stride, 1]
        return self.g.conv2d(x, weights, strides, padding, **attrs)

    def depthwise(self, x, size=3, stride=1, padding="SAME", multiplier=1):
        weights = self.random(size, size, x.shape[-1], multiplier, scale=1 / size)
        return self.g.depthwise_conv2d_native(x, weights, [1, stride, stride, 1], padding)

    def batch_norm(self, x, spelling, data_format="NHWC"):
        g, count = self.g, x.shape[1 if data_format == "NCHW" else -1]
        gamma, beta, mean = (self.random(count) for _ in range(3))  # Half the scales are negative.
        variance = np.abs(self.random(count)) + 0.5
        if spelling == "fused":
            parameters = gamma, beta, mean, variance
            return g.fused_batch_norm_v3(
                x, *parameters, is_training=False, data_format=data_format
            )[0]
        shape = (1, -1, 1, 1) if data_format == "NCHW" else (-1,)
        gamma, beta, mean, variance = (
            g.reshape(g.constant(v), shape) for v in (gamma, beta, mean, variance)
        )
        if spelling == "keras":
            scale = g.rsqrt(variance + 1e-3) * gamma
            return x * scale + (beta - mean * scale)
        return beta - gamma * ((mean - x) / g.sqrt(variance + 1e-3))

    def activation(self, x, name):
        return ACTIVATIONS[name](self.g, x)


ACTIVATIONS = {
    "relu": lambda g, x: g.relu(x),
    "relu6": lambda g, x: g.minimum(g.maximum(x, 0.0), 6.0),
    "elu": lambda g, x: g.elu(x),
    "leaky": lambda g, x: g.leaky_relu(x, alpha=0.3),
    "leaky_by_hand": lambda g, x: g.maximum(x * 0.1, x),
    "tanh": lambda g, x: g.tanh(x),
    "swish": lambda g, x: x * g.sigmoid(1.0 * x),
    "hard_swish": lambda g, x: x * (g.relu6(x + 3.0) * (1 / 6)),
    "mish": lambda g, x: x * g.tanh(g.softplus(x)),
    "gelu": lambda g, x: 0.5 * x * (1.0 + g.erf(x / 2**0.5)),
    "gelu_tanh": lambda g, x: 0.5 * x * (1.0 + g.tanh(0.7978845608 * (x + 0.044715 * x**3))),
    # Near misses, which must stay as they are.
    "relu5": lambda g, x: g.minimum(g.relu(x), 5.0),
    "quick_gelu": lambda g, x: x * g.sigmoid(1.702 * x),
}


def load_stock(source, **options):
    """Load as where LiteRT is not installed. Return the model, and a count of the ops it runs."""
    ops, build = Counter(), StockGraph.__init__

    def counting(self, graph_def, *rest):
        ops.update(x.op for x in graph_def.node if x.op not in ("Const", "Placeholder", "Identity"))
        build(self, graph_def, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "installation", lambda: None)
        patch.setattr(StockGraph, "__init__", counting)
        model = tfc.load(source, **options)
    return model, ops or Counter(op.type for op in model.graph)


def compare(builder, outputs, *shapes, tolerance=2e-5, **options):
    """Check that all three ways give the same for inputs of each shape; count the optimised ops."""
    data = builder.g.to_bytes()
    outputs = outputs if isinstance(outputs, list) else [outputs]
    names = list(dict.fromkeys(y.name for y in outputs))
    stock, ops = load_stock(data, outputs=names, **options)
    with (
        stock,
        tfc.load(data, outputs=names, **options) as lowered,
        tfc.load(data, outputs=names, optimize=False) as plain,
    ):
        for shape in shapes:
            given = shape if isinstance(shape, dict) else {"x": shape}
            feeds = {key: builder.random(*dims) for key, dims in given.items()}
            expected = plain.run(feeds)
            for fast in stock, lowered:
                assert fast.inputs == plain.inputs and fast.outputs == plain.outputs
                for key, found in fast.run(feeds).items():
                    wanted = expected[key]
                    fits = compatible(wanted.shape, plain.outputs[key].shape)
                    # With oneDNN, TensorFlow gives an empty result the shape of an op's input.
                    if not wanted.size and (not fits or wanted.shape in given.values()):
                        assert not found.size
                        continue
                    limit = tolerance * np.abs(wanted).max(initial=1)
                    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
                    np.testing.assert_allclose(found, wanted, rtol=0, atol=limit)
                fallbacks = [said for said in fast.optimizations if "own graph" in said]
                assert all("no rule applies" in said for said in fallbacks), fallbacks
    return ops
