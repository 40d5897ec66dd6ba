"""Rules for the ops that carry some axes through and work along the others.

As in an einsum, such a rule labels each axis of the inputs and of the output. Rows stay apart if
the label of their axis reaches the output.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import replace

from tfc.graphdef import kinds
from tfc.passes.optimize import inference, sizes
from tfc.passes.optimize.sizes import Dim, Dims
from tfc.programs.rows.values import DOUBT, MIXING, POSITION, Lost, Op, Rows, Value

Labels = Sequence[Hashable]  # None is an axis that the op works along, or makes.
Rule = Callable[[Op], Value | list[Value]]


def along(
    op: Op,
    inputs: Mapping[int, Labels],
    output: Labels,
    shape: Sequence[Dim] | None = None,
    *,
    sized: Container[int] = (),
    level: int = MIXING,
) -> Value:
    """Return the output. Inputs without labels must be shared, but for the `sized` ones."""
    op.require_shared(*(i for i in range(len(op.inputs)) if i not in inputs and i not in sized))
    found: set[Rows] = set()
    dims: dict[Hashable, Dims] = {}
    for index, labels in inputs.items():
        x = op.inputs[index]
        if x.counts_rows:
            raise Lost("uses the number of rows as a value", POSITION)
        for label, dim in zip(labels, op.shape(index), strict=True):
            dims[label] = sizes.broadcast(dims.get(label, ()), (dim,))
        if x.rows:
            label = labels[x.rows.axis]
            if label is None or label not in output:
                raise Lost("works across the rows", level)
            found.add(x.rows._replace(axis=output.index(label)))
    op.ties.update(dim for (dim,) in dims.values() if isinstance(dim, sizes.Size))
    if len({rows.axis for rows in found}) > 1:
        raise Lost("pairs each row with the others", MIXING)
    if len({rows.outer for rows in found}) > 1:
        raise Lost("combines rows that are laid out differently")
    rows = next((r for r in found if isinstance(r.inner, int)), next(iter(found), None))
    for index, labels in inputs.items() if rows else ():
        x = op.inputs[index]
        for axis, (label, dim) in enumerate(zip(labels, op.shape(index), strict=True)):
            is_free = dim == 1 or x.is_uniform or (x.rows and x.rows.axis == axis)
            if rows and label == output[rows.axis] and not is_free:
                raise Lost("may treat each place in the batch differently")
    if shape is None:
        shape = [sizes.unknown() if k is None else dims.get(k, (1,))[0] for k in output]
    return op.placed(shape, rows)


def axes_of(op: Op, index: int = 0, but: Sequence[int] = ()) -> list[Hashable]:
    """Label an input's axes by their numbers, and those in `but` as worked along."""
    labels: list[Hashable] = list(range(len(op.shape(index))))
    for axis in but:
        labels[axis] = None
    return labels


def _from_the_end(count: int) -> list[Hashable]:
    return list(range(-count, 0))


def elementwise(op: Op) -> Value:
    labels = {i: _from_the_end(len(op.shape(i))) for i in range(len(op.inputs))}
    output = max(labels.values(), key=len)
    if op.node.op == "Select" and len(labels[0]) == 1:
        labels[0] = output[:1]
    elif op.node.op == "BiasAdd" and op.attr("data_format") == "NCHW":
        labels[1] = output[1:2]
    elif op.node.op.startswith("LookupTableFind") and labels[2]:
        raise Lost("may look up more than one value for a key")
    result = along(op, labels, output)
    is_uniform = result.is_shared and all(x.is_uniform or x.shape == () for x in op.inputs)
    return replace(result, is_uniform=True) if is_uniform else result


def _like(op: Op) -> Value:
    x = op.inputs[0]
    return Value(x.shape, rows=x.rows, is_uniform=not x.rows)


def _on_images(op: Op) -> Value:
    """The first axis is the op's own batch, and the other inputs are weights or sizes."""
    index = 2 if "BackpropInput" in op.node.op else 0
    first, *rest = op.shape(index)
    labels = [0, *[None] * len(rest)]
    shape = op.inferred()[0].shape or (first, *(sizes.unknown() for _ in rest))
    return along(op, {index: labels}, labels, (first, *shape[1:]), sized=[0], level=DOUBT)


def _batch_norm(op: Op) -> list[Value]:
    if op.attr("is_training", False) and op.inputs[0].rows:
        rows = op.inputs[0].rows
        channels = 1 if op.attr("data_format").startswith("NC") else len(op.shape(0)) - 1
        level = DOUBT if rows.axis == channels else MIXING  # As a layer norm is written.
        if level == MIXING or not all(_fits_channels(x, rows) for x in op.inputs[1:3]):
            raise Lost("normalises by the batch's own statistics, as in training", level)
        return [Value(op.shape(0), rows=rows), Value(fault=op.fault("gives statistics", DOUBT))]
    op.require_shared(*range(1, len(op.inputs)))
    return [_on_images(op), Value()]


def _fits_channels(x: Value, rows: Rows) -> bool:
    return x.is_uniform or x.rows == rows._replace(axis=0)


def _reduce(op: Op) -> Value:
    labels = axes_of(op, but=op.integers(1) if op.shape(0) else ())
    keeps = op.attr("keep_dims", False)
    output = [k if k is not None else "one" for k in labels if keeps or k is not None]
    return along(op, {0: labels}, output)


def _within(axes: Callable[[Op], Sequence[int]]) -> Rule:
    """The rule of an op that keeps the shape, and works along some axes."""

    def rule(op: Op) -> Value:
        labels = axes_of(op, but=axes(op))
        return along(op, {0: labels}, labels, op.shape(0))

    return rule


def _top(op: Op) -> Value:
    labels, count = axes_of(op, but=[-1]), op.attr("k") or op.dims(1)[0]
    return along(op, {0: labels}, labels, (*op.shape(0)[:-1], count))


def _cross_entropy(op: Op) -> list[Value]:
    labels = {i: [0, None][: len(op.shape(i))] for i in (0, 1)}
    return [along(op, labels, [0]), along(op, labels, [0, None], op.shape(0))]


def _reverse_sequence(op: Op) -> Value:
    labels = axes_of(op, but=[op.attr("seq_dim")])
    return along(op, {0: labels, 1: [labels[op.attr("batch_dim")]]}, labels, op.shape(0))


def _matrix_product(op: Op) -> Value:
    a, b = (_from_the_end(len(op.shape(i)) - 2) for i in (0, 1))
    flips = [op.attr(f"transpose_{p}") or op.attr(f"adj_{q}") for p, q in ("ax", "by")]
    labels = {0: [*a, *("ki" if flips[0] else "ik")], 1: [*b, *("jk" if flips[1] else "kj")]}
    return along(op, labels, [*max(a, b, key=len), "i", "j"])


def _einsum(op: Op) -> Value:
    shapes = [op.shape(index) for index in range(len(op.inputs))]
    terms = inference.einsum_terms(op.node, shapes) or []
    return along(op, dict(enumerate(terms[:-1])), terms[-1])


def _transpose(op: Op) -> Value:
    labels = axes_of(op)
    return along(op, {0: labels}, [labels[axis] for axis in op.integers(1)])


def _expand(op: Op) -> Value:
    labels = axes_of(op)
    axis = op.integers(1)[0] % (len(labels) + 1)
    return along(op, {0: labels}, [*labels[:axis], "one", *labels[axis:]])


def _squeeze(op: Op) -> Value:
    shape = op.shape(0)
    if not (axes := op.attr("squeeze_dims")):
        # A single row would lose its axis, and an open size may or may not be 1.
        if not all(isinstance(dim, int) for dim in shape):
            raise Lost("drops whichever axes have the size 1")
        axes = [axis for axis, dim in enumerate(shape) if dim == 1]
    labels = axes_of(op, but=axes)
    return along(op, {0: labels}, [k for k in labels if k is not None], level=DOUBT)


def _insert(op: Op) -> Value:
    """Pack and OneHot make a new axis."""
    labels, count = axes_of(op), len(op.inputs) if op.node.op == "Pack" else 1
    axis = op.attr("axis") % (len(labels) + 1)
    output = [*labels[:axis], None, *labels[axis:]]
    return along(op, dict.fromkeys(range(count), labels), output, op.result_shape())


def _unpack(op: Op) -> Value:
    labels = axes_of(op, but=[op.attr("axis")])
    # With a fixed batch, the rows may be taken apart and put together again.
    return along(op, {0: labels}, [k for k in labels if k is not None], level=DOUBT)


def _pad(op: Op) -> Value:
    amounts = op.dims(1)
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    labels = axes_of(op, but=[axis for axis, pair in enumerate(pairs) if pair != (0, 0)])
    return along(op, {0: labels}, labels, op.inferred()[0].shape, level=DOUBT)


def _gather(op: Op) -> Value:
    rank, common = len(op.shape(1)), op.attr("batch_dims", 0)
    common += rank if common < 0 else 0
    axis = (op.integers(2)[0] if len(op.inputs) > 2 else common) % len(op.shape(0))
    labels = axes_of(op, but=[axis])
    picked = _from_the_end(rank - common)
    output = [*labels[:axis], *picked, *labels[axis + 1 :]]
    # Indices that do not come from the rows pick the same rows for every caller.
    is_sure = op.inputs[1].is_shared and not isinstance(op.batch, int)
    inputs = {0: labels, 1: [*labels[:common], *picked]}
    return along(op, inputs, output, level=MIXING if is_sure else DOUBT)


def _gather_nd(op: Op) -> Value:
    *outer, depth = op.shape(1)
    if not isinstance(depth, int):
        raise Lost("takes indices of unknown depth")
    labels, picked = axes_of(op, but=range(depth)), _from_the_end(len(outer))
    return along(op, {0: labels, 1: [*picked, None]}, [*picked, *labels[depth:]], level=DOUBT)


def _one_more_axis(op: Op) -> Value:
    labels = axes_of(op)
    return along(op, {0: labels}, [*labels, None])


def _multinomial(op: Op) -> Value:
    return along(op, {0: [0, None]}, [0, None], (op.shape(0)[0], op.dims(1)[0]))


def _bincount(op: Op) -> Value:
    """A matrix is counted row by row, and a vector as a whole."""
    labels = axes_of(op, but=[-1])
    inputs = {0: labels, 2: labels} if op.inputs[2].rows else {0: labels}
    return along(op, inputs, labels, (*op.shape(0)[:-1], op.dims(1)[0]), level=DOUBT)


def _block_cell(op: Op) -> Value:
    """All outputs of a fused recurrent op have the shape of its state, for each step."""
    states = {"GRUBlockCell": [1], "LSTMBlockCell": [1, 2]}.get(op.node.op, [2, 3])
    data = states[0] - 1
    labels = axes_of(op, data, but=[0, 2] if data else [1])
    inputs = {data: labels, **{index: [labels[-2], None] for index in states}}
    return along(op, inputs, labels, (*op.shape(data)[:-1], op.shape(states[0])[-1]))


def _spectrum(op: Op) -> Value:
    count = int(op.node.op[-2]) if op.node.op.endswith("D") else 1
    labels = axes_of(op, but=range(-count, 0))
    return along(op, {0: labels}, labels)


RULES: list[tuple[Container[str], Rule]] = [
    ({"ZerosLike", "OnesLike"}, _like),
    (kinds.ELEMENTWISE, elementwise),
    (kinds.ON_EACH_IMAGE, _on_images),
    (kinds.BATCH_NORMS - kinds.Kind(r"\w+Grad\w*"), _batch_norm),
    (kinds.REDUCTIONS | kinds.Kind("ArgMax ArgMin EuclideanNorm ReduceJoin"), _reduce),
    (kinds.MATRIX_PRODUCTS | kinds.Kind("BatchMatMulV3"), _matrix_product),
    ({"Softmax", "LogSoftmax", "RGBToHSV", "HSVToRGB"}, _within(lambda op: [-1])),
    ({"MatrixBandPart", "MatrixInverse", "Cholesky"}, _within(lambda op: [-2, -1])),
    ({"Cumsum", "Cumprod", "CumulativeLogsumexp", "ReverseV2"}, _within(lambda op: op.integers(1))),
    ({"Roll"}, _within(lambda op: op.integers(2))),
    ({"RandomShuffle"}, _within(lambda op: [0])),
    ({"TopK", "TopKV2"}, _top),
    (kinds.Kind("(Sparse)?SoftmaxCrossEntropyWithLogits"), _cross_entropy),
    (kinds.Kind("I?R?FFT([23]D)?"), _spectrum),
    ({"ReverseSequence"}, _reverse_sequence),
    ({"GRUBlockCell", "LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"}, _block_cell),
    ({"DenseBincount"}, _bincount),
    ({"Einsum"}, _einsum),
    ({"Transpose", "ConjugateTranspose"}, _transpose),
    ({"ExpandDims"}, _expand),
    ({"Squeeze"}, _squeeze),
    ({"Pack", "OneHot"}, _insert),
    ({"Unpack"}, _unpack),
    ({"Pad", "PadV2", "MirrorPad"}, _pad),
    ({"Gather", "GatherV2", "ResourceGather"}, _gather),
    ({"GatherNd", "ResourceGatherNd"}, _gather_nd),
    ({"DecodeRaw", "DecodePaddedRaw"}, _one_more_axis),
    ({"Multinomial"}, _multinomial),
]
