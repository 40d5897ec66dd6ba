"""Batch normalisation and local response normalisation."""

from __future__ import annotations

import math

from tfc.arrays.sizes import dim, dims
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, cast, total
from tfc.graph.operation import Operation, Output

_LRN = ("depth_radius", "bias", "alpha", "beta")


class _Channels:
    """Moves between a batch and its per-channel vectors, in the layout of one op."""

    def __init__(self, op: Operation) -> None:
        layout = op.get_attr("data_format")
        self.graph, self.rank = op.graph, len(layout)
        self.axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
        self.shape = [-1] + [1] * (self.rank - 1 - layout.index("C"))

    def spread(self, vector: Output) -> Output:
        return self.graph.reshape(vector, self.shape) if len(self.shape) > 1 else vector

    def sum(self, x: Output) -> Output:
        return self.graph.sum(x, self.axes)

    def mean(self, x: Output) -> Output:
        return self.graph.mean(x, self.axes, keep_dims=True)

    def count(self, x: Output) -> Output:
        sizes = dims(x, self.rank)
        return cast(self.graph.convert(math.prod(sizes[axis] for axis in self.axes)), x.dtype)


@register_gradient("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", zeros=False)
def _batch_norm(op: Operation, *grads: Output | None) -> Grads:
    # The outputs after these three are scratch space, which the rule for *Grad accounts for.
    rule = _training if op.get_attr("is_training") else _inference
    return rule(op, *grads[:3])


@register_gradient("BatchNormWithGlobalNormalization")
def _global_normalization(op: Operation, grad: Output) -> Grads:
    g, (x, mean, variance, _, gamma), axes = op.graph, op.inputs, [0, 1, 2]
    inverse = g.rsqrt(variance + op.get_attr("variance_epsilon"))
    scales = op.get_attr("scale_after_normalization")
    factor = inverse * gamma if scales else inverse
    by_beta, centred = g.sum(grad, axes), g.sum(grad * (x - mean), axes)
    by_variance = -0.5 * centred * factor * inverse * inverse
    by_gamma = centred * inverse if scales else g.zeros_like(gamma)
    return grad * factor, -by_beta * factor, by_variance, by_beta, by_gamma


def _inference(
    op: Operation, grad: Output | None, by_mean: Output | None, by_variance: Output | None
) -> Grads:
    if grad is None:
        return None, None, None, by_mean, by_variance
    channels, (x, scale, _, mean, variance) = _Channels(op), op.inputs
    grad = cast(grad, scale.dtype)
    inverse = op.graph.rsqrt(variance + op.get_attr("epsilon"))
    by_offset = channels.sum(grad)
    by_scale = channels.sum(grad * (cast(x, scale.dtype) - channels.spread(mean))) * inverse
    return (
        cast(grad * channels.spread(scale * inverse), x.dtype),
        by_scale,
        by_offset,
        total([by_mean, -by_offset * scale * inverse]),
        total([by_variance, -0.5 * by_scale * scale * inverse * inverse]),
    )


def _training(
    op: Operation, grad: Output | None, by_mean: Output | None, by_variance: Output | None
) -> Grads:
    g, (x, scale, *_) = op.graph, op.inputs
    by_x, by_scale, by_offset = [], None, None
    if grad is not None:
        options = attrs(op, "epsilon", "data_format", "is_training")
        fused = g.op(op.type.replace("Norm", "NormGrad"), grad, x, scale, *op[3:], **options)
        by_x, by_scale, by_offset = [fused[0]], fused[1], fused[2]
    # The statistics that come out are running averages; the variance is the unbiased one.
    factor = op.get_attr("exponential_avg_factor")
    if by_mean is not None or by_variance is not None:
        channels, wide = _Channels(op), cast(x, scale.dtype)
        count = channels.count(wide)
        if by_mean is not None:
            share = channels.spread(by_mean * factor / count)
            by_x.append(cast(g.broadcast_to(share, g.shape(x)), x.dtype))
        if by_variance is not None:
            share = channels.spread(by_variance * (2 * factor) / g.maximum(count - 1, 1))
            by_x.append(cast(share * (wide - channels.mean(wide)), x.dtype))
    kept = 1 - factor
    by_old = [part * kept if part is not None and kept else None for part in (by_mean, by_variance)]
    return total(by_x), by_scale, by_offset, *by_old


@register_gradient("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def _batch_norm_grad(op: Operation, *grads: Output) -> Grads:
    g, channels, inputs = op.graph, _Channels(op), op.inputs
    dtype, epsilon = inputs[2].dtype, op.get_attr("epsilon")
    dy, x, of_dx = (cast(tensor, dtype) for tensor in (inputs[0], inputs[1], grads[0]))
    scale, of_dscale, of_doffset = map(channels.spread, (inputs[2], grads[1], grads[2]))
    training = op.get_attr("is_training")
    # What the scratch inputs hold in training differs by device, so work from x alone.
    centred = x - (channels.mean(x) if training else channels.spread(inputs[3]))
    variance = channels.mean(g.square(centred)) if training else channels.spread(inputs[4])
    inverse = g.rsqrt(variance + epsilon)
    normal = centred * inverse

    def project(v: Output) -> Output:
        """The Jacobian of `normal`, but for the factor `inverse`. It is symmetric."""
        return v - channels.mean(v) - normal * channels.mean(v * normal) if training else v

    by_dy = scale * inverse * project(of_dx) + of_dscale * normal + of_doffset
    overlap = of_dx * project(dy) * inverse
    by_normal = of_dscale * dy
    by_statistics: list[Output | None] = [None] * (len(inputs) - 3)
    if training:
        mixed = of_dx * channels.mean(dy * normal) + dy * channels.mean(of_dx * normal)
        by_x = project(by_normal - scale * inverse * mixed)
        by_x = inverse * (by_x - scale * normal * channels.mean(overlap))
    else:
        by_x = inverse * by_normal
        by_variance = -0.5 * g.square(inverse) * (scale * overlap + by_normal * normal)
        by_statistics[:2] = -channels.sum(by_x), channels.sum(by_variance)
    narrow = inputs[0].dtype
    return cast(by_dy, narrow), cast(by_x, narrow), channels.sum(overlap), *by_statistics


@register_gradient("LRN")
def _lrn(op: Operation, grad: Output) -> Output:
    return op.graph.lrn_grad(grad, op.inputs[0], op[0], **attrs(op, *_LRN))


@register_gradient("LRNGrad")
def _lrn_grad(op: Operation, grad: Output) -> Grads:
    """The op is dy * norm ** -beta - 2 * alpha * beta * x * window(dy * y / norm)."""
    g, (dy, x, y) = op.graph, op.inputs
    radius, bias, alpha, beta = attrs(op, *_LRN).values()
    channels = g.range(0, dim(x, 3), 1)
    band = cast(abs(channels[:, None] - channels) <= radius, x.dtype)

    def window(v: Output) -> Output:
        return g.batch_mat_mul_v2(v, band)

    norm = bias + alpha * window(g.square(x))
    pulled = (-2 * alpha * beta) * window(grad * x) / norm
    direct = grad * norm**-beta
    by_norm = -(beta * direct + pulled * y) * dy / norm
    by_x = (2 * alpha) * (x * window(by_norm) - beta * grad * window(dy * y / norm))
    return direct + pulled * y, by_x, pulled * dy
