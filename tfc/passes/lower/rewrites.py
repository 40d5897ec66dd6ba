"""Rewrites of a stage's LiteRT ops, which leave XNNPACK fewer passes and fewer cuts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from tfc.handles.convert import Array
from tfc.lite import schema
from tfc.passes.lower.fragments import (
    BROADCASTING,
    COPY,
    FLOAT,
    UNARY,
    Builder,
    Op,
    Value,
    added_ones,
)
from tfc.passes.optimize import sizes

# Where each has its weights and its bias among its inputs, and its channels in its weights.
LAYERS = {
    "FULLY_CONNECTED": (1, 2, 0),
    "CONV_2D": (1, 2, 0),
    "DEPTHWISE_CONV_2D": (1, 2, 3),
    "TRANSPOSE_CONV": (1, 3, 0),
}
_FUSING = (*LAYERS, "ADD", "SUB", "MUL")
_MOVING = ("RESHAPE", "TRANSPOSE")


class Listing:
    """Ops in running order. A rule returns an op to take another's place, and changes none."""

    def __init__(self, ops: Iterable[Op], results: list[Value]) -> None:
        self.ops, self.results = list(ops), results
        self._sources: dict[Value, Op] = {}
        self._reads = defaultdict[Value, int](int)
        self._done: list[Op] = []
        self.apply()

    def apply(self, *rules: Callable[[Listing, Op], Op | None], if_any: Iterable[str] = ()) -> None:
        """Offer each op to each rule once. Copies go, and so does what nothing needs.

        With `if_any`, nothing is done unless there is an op of one of those kinds.
        """
        if if_any and {op.kind for op in self.ops}.isdisjoint(if_any):
            return
        self._sources, self._done = {}, []
        same: dict[Value, Value] = {}
        for op in self.ops:
            if not same.keys().isdisjoint(op.inputs):
                op = replace(op, inputs=[same.get(x, x) for x in op.inputs])
            for rule in rules:
                op = rule(self, op) or op
            if op.kind == COPY:
                same[op.output] = op.inputs[0]
                self._reads[op.inputs[0]] += self._reads[op.output] - 1
            else:
                self.add(op)
        self.results = [same.get(x, x) for x in self.results]
        self._reads, kept = defaultdict(int, dict.fromkeys(self.results, 1)), []
        for op in reversed(self._done):
            if self._reads[op.output] or op.failure:
                for x in op.inputs:
                    self._reads[x] += 1
                kept.append(op)
        self.ops = kept[::-1]

    def add(self, op: Op) -> Value:
        """Put an op before the one that is being offered."""
        self._sources[op.output] = op
        self._reads[op.output] = self._reads[op.output] or 1
        self._done.append(op)
        return op.output

    def note_read(self, *values: Value) -> None:
        """Count readers that a rule adds, so that no later rule takes these values for private."""
        for x in values:
            self._reads[x] += 1

    def extend(self, builder: Builder, result: Value, output: Value) -> Op:
        """Add a builder's ops, and return the op that makes their result `output`."""
        for op in builder.ops:
            self.add(op)
        return Op(COPY, [result], output)

    def source(self, value: Value, *kinds: str) -> Op | None:
        """Return the op that gives a value, if it is of one of these kinds."""
        op = self._sources.get(value)
        return op if op and op.kind in kinds and not op.options.get("activation") else None

    def private(self, value: Value, *kinds: str) -> Op | None:
        """The same, if only one op reads the value."""
        return self.source(value, *kinds) if self._reads[value] == 1 else None

    def reshaped(self, x: Value, output: Value) -> Op:
        """Return the op that makes `output` of the same elements."""
        if before := self.source(x, "RESHAPE"):
            self.note_read(x := before.inputs[0])
        return Op(COPY if x.shape == output.shape else "RESHAPE", [x], output)


def simplify(listing: Listing) -> None:
    listing.apply(_repeats_as_resize, _parametric_relu, if_any=("TILE", "NEG", "MINIMUM"))
    listing.apply(join_reshapes, join_transposes, _keep_rows, if_any=_MOVING)
    listing.apply(join_reshapes, _into_weights, _past_squeeze, if_any=LAYERS)
    listing.apply(join_reshapes, _scale_of_product, _transpose_of_product, if_any=["BATCH_MATMUL"])


def fuse_activations(listing: Listing) -> None:
    listing.apply(_fuse_activation, if_any=schema.ACTIVATIONS)


def _past_squeeze(listing: Listing, op: Op) -> Op | None:
    """Between two 1D convolutions the axis of size 1 stays, and the reshapes cancel."""
    if op.kind not in UNARY and op.kind not in BROADCASTING:
        return None
    inputs, shapes = [], set()
    for x in op.inputs:
        reshape = listing.source(x, "RESHAPE")
        if reshape and x.shape == op.output.shape:
            inputs.append(reshape.inputs[0])
            shapes.add(inputs[-1].shape)
        elif x.data is not None and set(x.shape[:-1]) <= {1} and len(x.shape) <= 4:
            inputs.append(x)
        else:
            return None
    shape = shapes.pop() if len(shapes) == 1 else ()
    if len(shape) != 4 or added_ones(op.output.shape, shape) not in ([1], [2]):
        return None
    wide = listing.add(replace(op, inputs=inputs, output=replace(op.output, shape=shape)))
    listing.note_read(*inputs)
    return Op("RESHAPE", [wide], op.output)


def join_reshapes(listing: Listing, op: Op) -> Op | None:
    return listing.reshaped(op.inputs[0], op.output) if op.kind == "RESHAPE" else None


def _order(op: Op) -> list[int]:
    assert op.inputs[1].data is not None
    return list(op.inputs[1].data.tolist())


def _transposed(x: Value, order: list[int], output: Value) -> Op:
    if order == sorted(order):
        return Op(COPY, [x], output)
    return Op("TRANSPOSE", [x, Value.of(order, np.dtype("int32"))], output)


def join_transposes(listing: Listing, op: Op) -> Op | None:
    if op.kind != "TRANSPOSE" or not (before := listing.private(op.inputs[0], "TRANSPOSE")):
        return None
    return _transposed(before.inputs[0], [_order(before)[axis] for axis in _order(op)], op.output)


def _transpose_of_product(listing: Listing, op: Op) -> Op | None:
    """A product reads its second input either way, so the last axis can stay where it is."""
    before = listing.private(op.inputs[1], "TRANSPOSE") if op.kind == "BATCH_MATMUL" else None
    if before is None or (order := _order(before))[-2] != len(order) - 1:
        return None
    b, swapped = op.inputs[1], [*order[:-2], order[-1], order[-2]]
    x = before.inputs[0]
    if swapped != sorted(swapped):
        x = listing.add(
            _transposed(x, swapped, replace(b, shape=(*b.shape[:-2], *b.shape[:-3:-1])))
        )
    return replace(op, inputs=[op.inputs[0], x], options={"adj_y": not op.options["adj_y"]})


def _keep_rows(listing: Listing, op: Op) -> Op | None:
    """A dense layer takes any leading axes, so its input need not become a matrix."""
    if op.kind == "FULLY_CONNECTED" and (flat := listing.source(op.inputs[0], "RESHAPE")):
        x = flat.inputs[0]
        if x.shape[-1:] == flat.output.shape[-1:]:
            wide = replace(op.output, shape=(*x.shape[:-1], op.output.shape[-1]))
            listing.add(replace(op, inputs=[x, *op.inputs[1:]], output=wide))
            return listing.reshaped(wide, op.output)
    return None


def _channel_constant(op: Op, x: Value) -> Array | None:
    """Return the other input of a sum or product, if it is one finite number for each channel."""
    data = op.inputs[op.inputs[0] is x].data
    if data is None or data.dtype != FLOAT or x.shape != op.output.shape or not x.shape:
        return None
    fits = data.size == 1 or data.size == data.shape[-1] == x.shape[-1]
    return data.ravel() if fits and np.isfinite(data).all() else None


def _is_mild(scale: Array | float) -> bool:
    """Whether weights can be scaled so without overflowing or vanishing."""
    return bool((np.abs(scale) > 1e-6).all() and (np.abs(scale) < 1e6).all())


def _with_weights(layer: Op, output: Value, scale: Array | None, shift: Array | None) -> Op:
    (at, bias_at, axis), inputs = LAYERS[layer.kind], list(layer.inputs)
    weights = inputs[at].data
    assert weights is not None
    bias = inputs[bias_at].data if len(inputs) > bias_at else np.zeros(weights.shape[axis], FLOAT)
    if scale is not None:
        inputs[at] = Value.of(weights * scale.reshape(-1, *[1] * (weights.ndim - axis - 1)))
        bias = bias * scale
    inputs[bias_at:] = [Value.of(bias if shift is None else bias + shift)]
    return replace(layer, inputs=inputs, output=output)


def _into_weights(listing: Listing, op: Op) -> Op | None:
    for x in op.inputs if op.kind in ("ADD", "MUL") else ():
        reshape = listing.private(x, "RESHAPE")
        layer = listing.private(reshape.inputs[0] if reshape else x, *LAYERS)
        if layer is None or layer.output.shape[-1:] != x.shape[-1:]:
            continue
        if (constant := _channel_constant(op, x)) is None or (
            op.kind == "MUL" and not _is_mild(constant)
        ):
            continue
        terms = (None, constant) if op.kind == "ADD" else (constant, None)
        if reshape is None:
            return _with_weights(layer, op.output, *terms)
        return listing.reshaped(
            listing.add(_with_weights(layer, replace(layer.output), *terms)), op.output
        )
    return None


def _scale_of_product(listing: Listing, op: Op) -> Op | None:
    """Attention scales its scores, which the weights that give its queries can do."""
    number = op.inputs[1].number if op.kind in ("MUL", "DIV") else None
    if not number or not _is_mild(number) or op.inputs[0].shape != op.output.shape:
        return None
    path, x = [], op.inputs[0]
    while step := listing.private(x, "BATCH_MATMUL", *_MOVING):
        path.append(step)
        x = step.inputs[0]
    if not path or (layer := listing.private(x, "FULLY_CONNECTED")) is None:
        return None
    scale = np.array([number if op.kind == "MUL" else 1 / number], FLOAT)
    x = listing.add(_with_weights(layer, replace(x), scale, None))
    for step in reversed(path):
        x = listing.add(replace(step, inputs=[x, *step.inputs[1:]], output=replace(step.output)))
    return Op(COPY, [x], op.output)


def _fuse_activation(listing: Listing, op: Op) -> Op | None:
    if op.kind not in schema.ACTIVATIONS or not (before := listing.private(op.inputs[0], *_FUSING)):
        return None
    options = {**before.options, "activation": schema.ACTIVATIONS[op.kind]}
    return replace(before, output=op.output, options=options)


def _parametric_relu(listing: Listing, op: Op) -> Op | None:
    """relu(x) + slope * min(x, 0), with the signs and constants of the second term anywhere."""
    if op.kind not in ("ADD", "SUB") or len(op.output.shape) > 4:
        return None
    for first, rest in [op.inputs] if op.kind == "SUB" else [op.inputs, op.inputs[::-1]]:
        if (positive := listing.private(first, "RELU")) is None:
            continue
        x, slope = positive.inputs[0], np.array(1 if op.kind == "ADD" else -1, FLOAT)
        while step := listing.private(rest, "NEG", "MUL"):
            rest, *factors = sorted(step.inputs, key=lambda one: one.data is not None)
            if factors and factors[0].data is None:
                return None
            slope = slope * (factors[0].data if factors else FLOAT.type(-1))
        if below := listing.private(rest, "RELU"):
            negated = listing.private(below.inputs[0], "NEG")
            slope, is_same = -slope, negated is not None and negated.inputs[0] is x
        else:
            below = listing.private(rest, "MINIMUM")
            is_same = below is not None and below.inputs[0] is x and below.inputs[1].number == 0
        if is_same and x.shape == op.output.shape and np.isfinite(slope).all():
            return Op("PRELU", [x, Value.of(np.atleast_1d(slope), FLOAT)], op.output)
    return None


def _repeats_as_resize(listing: Listing, op: Op) -> Op | None:
    """Keras enlarges an image by giving each row, and then each pixel, an axis of copies."""
    if op.kind != "RESHAPE" or len(op.output.shape) != 4 or op.output.dtype != FLOAT:
        return None
    # Undone from the back: `shape` is the image that has the elements of x.
    x, shape, tiles = op.inputs[0], list(op.output.shape), 0
    while step := listing.private(x, "RESHAPE", "TILE", "RESIZE_NEAREST_NEIGHBOR"):
        if step.kind == "RESIZE_NEAREST_NEIGHBOR":
            if step.options.get("_is_repeat") and list(x.shape) == shape:
                x, shape = step.inputs[0], list(step.inputs[0].shape)
            break
        if step.kind == "TILE":
            smaller = _before_tile(step, shape)
            if smaller is None:
                break
            shape, tiles = smaller, tiles + 1
        x = step.inputs[0]
    if not tiles:
        return None
    image = (
        x
        if list(x.shape) == shape
        else listing.add(Op("RESHAPE", [x], replace(x, shape=tuple(shape))))
    )
    options = {"half_pixel_centers": True, "_is_repeat": True}
    return Op(
        "RESIZE_NEAREST_NEIGHBOR", [image, Value.of_sizes(op.output.shape[1:3])], op.output, options
    )


def _before_tile(tile: Op, image: list[sizes.Dim]) -> list[sizes.Dim] | None:
    """Return the smaller image, if a TILE repeats only the rows or pixels of this one."""
    counts, smaller = tile.inputs[1].data, list(image)
    if counts is None:
        return None
    for axis in np.flatnonzero(counts != 1):
        inner, count = sizes.product(tile.output.shape[axis + 1 :]), int(counts[axis])
        along = next((i for i in (2, 1) if sizes.product(image[i + 1 :]) == inner), None)
        if along is None or tile.inputs[0].shape[axis] != 1:
            return None
        if (smaller[along] // count) * count != smaller[along]:
            return None
        smaller[along] //= count
    return smaller
