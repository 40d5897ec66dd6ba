"""Stand-ins for the image, seq2seq and resampler ops of tf.contrib."""

from __future__ import annotations

import numpy as np

from tfc.graph.operation import Output
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.handles import dtypes
from tfc.passes.repair.stand_ins import StandIn

_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def recipe(node: Node) -> StandIn | None:
    """Return what a node computes, or None for a form that is not covered."""
    op, count = node.op.removeprefix("Addons>"), len(data_inputs(node))
    dtype = attribute(node, "T") or attribute(node, "dtype") or dtypes.float32
    volume, batch = (dtype, (None,) * 3), (dtype, (None,) * 4)
    if op == "Resampler":
        return StandIn(_resample, [batch, (dtype, None)])
    if op == "AdjustHsvInYiq":
        return StandIn(_adjust_hsv, [(dtype, None), *[(dtypes.float32, ())] * 3])
    if op == "ImageConnectedComponents":
        return StandIn(_connected_components, [volume])
    if op == "GatherTree" and count == 3:  # The first form had a length for each beam.
        return StandIn(_trace_beams, [volume, volume, (dtype, (None, None))])
    if op == "GatherTree":
        return StandIn(_gather_tree, [volume, volume, (dtypes.int32, (None,)), (dtype, ())])
    if "extend" in node.attr:
        return None
    inputs = [batch, (dtypes.float32, (None, 8)), (dtypes.int32, (2,))]
    defaults = {"interpolation": "NEAREST", "fill_mode": "CONSTANT"}
    options = tuple((key, attribute(node, key, value)) for key, value in defaults.items())
    return StandIn(_transform, inputs[: max(count, 2)], options)


def _transform(images: Output, matrices: Output, *size: Output, **options: str) -> list[Output]:
    g = images.graph
    shape = size[0] if size else g.shape(images)[1:3]
    return [g.op("ImageProjectiveTransformV2", images, matrices, shape, **options)[0]]


def _resample(data: Output, warp: Output) -> list[Output]:
    """Sample bilinearly at the (x, y) points of `warp`, with zeros around each image."""
    g, sizes = data.graph, data.graph.shape(data)
    points = g.reshape(warp, g.pack([sizes[0], g.size(warp) // g.maximum(sizes[0] * 2, 1), 2]))
    limits = g.cast(g.pack([sizes[2], sizes[1]]), warp.dtype)
    inside = g.logical_and(g.greater(points, -1.0), g.less(points, limits))
    points = g.select_v2(inside, points, g.constant(-1, warp.dtype))  # That is on the zeros.
    corner = g.floor(points)
    fraction, index = points - corner, g.cast(corner, dtypes.int32) + 1
    row = sizes[2] + 2
    padded = g.pad(data, [[0, 0], [1, 1], [1, 1], [0, 0]])
    pixels = g.reshape(padded, g.pack([sizes[0], (sizes[1] + 2) * row, sizes[3]]))
    first, right, down = (
        index[:, :, 1] * row + index[:, :, 0],
        fraction[:, :, :1],
        fraction[:, :, 1:],
    )

    def along_x(start: Output) -> Output:
        left, other = (g.gather_v2(pixels, at, 1, batch_dims=1) for at in (start, start + 1))
        result: Output = left * (1 - right) + other * right
        return result

    sampled = along_x(first) * (1 - down) + along_x(first + row) * down
    return [g.reshape(sampled, g.concat_v2([g.shape(warp)[:-1], sizes[3:]], 0))]


def _adjust_hsv(images: Output, hue: Output, saturation: Output, value: Output) -> list[Output]:
    """Turn and scale the chroma plane of YIQ."""
    g = images.graph
    cosine, sine = (value * saturation * f(hue) for f in (g.cos, g.sin))
    zero = g.zeros_like(value)
    change = g.reshape(g.pack([value, zero, zero, zero, cosine, -sine, zero, sine, cosine]), [3, 3])
    there, back = (g.constant(m, dtypes.float32) for m in (_RGB_TO_YIQ, np.linalg.inv(_RGB_TO_YIQ)))
    matrix = g.cast(back @ change @ there, images.dtype)
    pixels = g.mat_mul(g.reshape(images, [-1, 3]), matrix, transpose_b=True)
    return [g.reshape(pixels, g.shape(images))]


def _connected_components(images: Output) -> list[Output]:
    """Give each patch of equal pixels that are not zero the position of its first one, plus 1."""
    g, sizes = images.graph, images.graph.shape(images)
    count = g.size(images, out_type=dtypes.int64)
    own = g.reshape(g.range(g.zeros_like(count), count, g.ones_like(count)), sizes)
    is_set = g.not_equal(images, g.zeros_like(images))
    below = g.equal(images[:, 1:], images[:, :-1])
    beside = g.equal(images[:, :, 1:], images[:, :, :-1])

    def spread(labels: Output, _changed: Output) -> tuple[Output, Output]:
        least = labels
        for axis, joined, later, earlier in (
            (1, below, labels[:, 1:], labels[:, :-1]),
            (2, beside, labels[:, :, 1:], labels[:, :, :-1]),
        ):
            offered = g.select_v2(joined, g.minimum(later, earlier), count)
            for side in ([0, 1], [1, 0]):
                padding = [side if i == axis else [0, 0] for i in range(3)]
                least = g.minimum(least, g.pad_v2(offered, padding, count))
        least = g.select_v2(is_set, least, labels)
        least = g.gather_v2(g.reshape(least, [-1]), least, 0)  # Skips ahead along long patches.
        return least, g.any(g.not_equal(least, labels), [0, 1, 2])

    labels, _ = g.while_loop(lambda _, changed: changed, spread, (own, g.greater(count, 0)))
    return [g.select_v2(is_set, labels + 1, g.zeros_like(labels))]


def _gather_tree(ids: Output, parents: Output, lengths: Output, end: Output) -> list[Output]:
    """Trace each beam back from its last step. All that follows an end token is one too."""
    g = ids.graph
    (beams,) = _trace_beams(ids, parents, lengths[:, None], end)
    ends_before = g.cumsum(g.cast(g.equal(beams, end), dtypes.int32), 0, exclusive=True)
    return [g.select_v2(g.greater(ends_before, 0), end, beams)]


def _trace_beams(ids: Output, parents: Output, lengths: Output, *end: Output) -> list[Output]:
    g, sizes = ids.graph, ids.graph.shape(ids)
    filler = end[0] if end else g.constant(-1, ids.dtype)
    lengths = g.cast(lengths, dtypes.int32)

    def step(time: Output, beam: Output, found: Output) -> tuple[Output, Output, Output]:
        has_begun = g.less(time, lengths)
        token, parent = (g.gather_v2(x[time], beam, 1, batch_dims=1) for x in (ids, parents))
        found = g.tensor_list_set_item(found, time, g.select_v2(has_begun, token, filler))
        return time - 1, g.select_v2(has_begun, g.cast(parent, dtypes.int32), beam), found

    beams = g.broadcast_to(g.range(0, sizes[2], 1), sizes[1:])
    empty = g.tensor_list_reserve(sizes[1:], sizes[0], ids.dtype)
    start = sizes[0] - 1, beams, empty
    *_, found = g.while_loop(lambda time, *_: g.greater_equal(time, 0), step, start)
    return [g.reshape(g.tensor_list_stack(found, sizes[1:], ids.dtype), sizes)]
