"""Attention layers, and `EinsumDense`, of which their projections are a case."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import reduce
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from tfc.arrays.sizes import dim, dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate, softmax
from tfc.formats.keras.layers.core import LORA, is_int8, project, project_int8, quantized_input
from tfc.formats.keras.layers.shaping import rank_of, reshape, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

_HEADS = {"use_bias": True, "use_gate": False, "sliding_window": None, "dropout": 0}
# Keras saves none for attention, so only the user can say that the inputs were left as they are.
_QUANTIZING = {"quantization_config": None}
_UNUSED = ("flash_attention", "query_shape", "key_shape", "value_shape")


@rule(
    "EinsumDense",
    options={
        **_QUANTIZING,
        **dict.fromkeys(("equation", "output_shape"), REQUIRED),
        **dict.fromkeys(("bias_axes", "activation")),
    },
    ignored=LORA,
    quantized=["int8"],
)
def einsum_dense(layer: Layer, x: Output) -> Output:
    equation = layer["equation"].replace(" ", "")
    operands, result = equation.split("->")
    given, letters = operands.split(",")
    head, _, tail = given.partition("...")
    kept, stated = result.replace("...", ""), nest.flatten(layer["output_shape"])
    known = {
        **dict(zip(kept[::-1], stated[::-1], strict=False)),
        **dict(zip(head, shape_of(x), strict=False)),
        **dict(zip(tail[::-1], shape_of(x)[::-1], strict=False)),
    }
    kernel = layer.weight("kernel", [known[letter] for letter in letters])
    x, steps, bias = layer.floats(x), None, None
    if is_int8(layer):
        places = {**{a: i for i, a in enumerate(head)}, **{a: ~i for i, a in enumerate(tail[::-1])}}
        x, steps = quantized_input(layer, x, [i for a, i in places.items() if a not in kept])
    y = layer.graph.einsum([x, layer.floats(kernel)], equation)
    if axes := layer["bias_axes"]:
        shape = [known[a] if a in axes else 1 for a in kept[min(map(kept.index, axes)) :]]
        if result.endswith("..."):
            shape += [1] * (rank_of(y) - len(kept))
        bias = layer.weight("bias", shape)
    if is_int8(layer):
        scale = layer.weight("kernel_scale", [None] * rank_of(y), trainable=False)
        if steps is not None:  # The same equation lays them out as the result is.
            one = layer.graph.fill([1] * len(letters), layer.graph.constant(1, x.dtype))
            scale = scale * layer.graph.einsum([steps, one], equation)
        y /= scale
    y = y if bias is None else y + bias
    return activate(layer, layer["activation"], y)


@rule(
    "Attention",
    "AdditiveAttention",
    options={"use_scale": False, "score_mode": "dot", "causal": False},
    ignored=["dropout"],
)
def attention(
    layer: Layer,
    inputs: Sequence[Output],
    mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    graph, (query, value, *rest) = layer.graph, inputs
    query_mask, value_mask, *_ = *nest.flatten(mask), None
    if "use_scale" not in layer.config:  # TensorFlow 1.14 and 2.0 save no options.
        if query is value and "causal" not in layer.config:
            layer.ask("causal", False, True)
        layer.config["use_scale"] = bool(layer.weights.left)
    scores = _scores(layer, query, rest[0] if rest else value)
    allowed = [] if value_mask is None else [_flags(value_mask)[..., None, :]]
    if use_causal_mask or layer["causal"]:
        allowed.append(offsets(query, value, -2) >= 0)
    zeroes = value_mask is not None and layer.has(releases.ZEROES_MASKED_ATTENTION)
    weights = _weights(scores, allowed, -1, zeroes)
    y = graph.batch_mat_mul_v2(weights, value)
    if query_mask is not None:
        y = graph.select_v2(_flags(query_mask)[..., None], y, 0)
    own = layer.mask_of(query)
    differs = (own is None) != (query_mask is None)
    y = layer.masked(y, own if differs and layer.has(releases.PASSES_ON_OWN_MASKS) else query_mask)
    return [y, weights] if return_attention_scores else y


def _scores(layer: Layer, query: Output, key: Output) -> Output:
    graph, mode = layer.graph, layer["score_mode"]
    if layer.class_name == "Attention" and mode == "dot":
        scores = graph.batch_mat_mul_v2(query, key, adj_y=True)
        return scores * layer.weight("scale", ()) if layer["use_scale"] else scores
    sums = query[..., None, :] + key[..., None, :, :]
    if layer.class_name == "AdditiveAttention":
        terms = graph.tanh(sums)
        if layer["use_scale"]:
            terms *= layer.weight("scale", shape_of(query)[-1:])
        return graph.sum(terms, -1)
    if mode != "concat":
        layer.refuse(f"has the unknown score_mode {mode!r}")
    if layer["use_scale"]:
        sums *= layer.weight("scale", ())
    return graph.sum(graph.tanh(sums), -1) * layer.weight("concat_score_weight", ())


@rule(
    "MultiHeadAttention",
    options={
        **_HEADS,
        **_QUANTIZING,
        "num_heads": REQUIRED,
        "key_dim": REQUIRED,
        "value_dim": None,
        "output_shape": None,
        "attention_axes": None,
    },
    # Both ways of masking give the same weights in float32.
    ignored=[*_UNUSED, "softmax_robust_masking"],
)
@rule(
    "GroupQueryAttention",
    "GroupedQueryAttention",
    options={
        **_HEADS,
        **_QUANTIZING,
        **dict.fromkeys(("head_dim", "num_query_heads", "num_key_value_heads"), REQUIRED),
        "output_shape": None,
        "attention_axes": None,
    },
    ignored=_UNUSED,
)
def attention_with_heads(
    layer: Layer,
    query: Output,
    value: Output,
    key: Output | None = None,
    query_mask: Output | None = None,
    value_mask: Output | None = None,
    key_mask: Output | None = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    graph = layer.graph
    masks, found = [query_mask, value_mask, key_mask], layer.mask_of([query, value, key])
    if layer.has(releases.MASKS_HEADS):
        masks = [own if given is None else given for given, own in zip(masks, found, strict=True)]
    kept = masks[0]
    if layer.class_name == "MultiHeadAttention":
        if any(mask is not None for mask in found) and layer.has(releases.STRIPS_ATTENDED_MASKS):
            for x in (query, value, value if key is None else key):
                layer.build.masks.pop(x, None)
        kept = found[0] if layer.version >= (3,) else kept
    allowed = _allowed(layer, query, value, masks, use_causal_mask)
    if attention_mask is not None:
        allowed.append(_flags(graph.convert(attention_mask)))

    if layer.class_name == "MultiHeadAttention":
        heads = shared = layer["num_heads"]
        depth, value_depth = layer["key_dim"], layer["value_dim"] or layer["key_dim"]
    else:
        heads, shared = layer["num_query_heads"], layer["num_key_value_heads"]
        depth = value_depth = layer["head_dim"]
    queries = _project(layer, "query", query, [heads, depth]) * (1 / math.sqrt(depth))
    keys = _project(layer, "key", value if key is None else key, [shared, depth])
    gate = _project(layer, "gate", query, [heads, value_depth]) if layer["use_gate"] else None
    values = _project(layer, "value", value, [shared, value_depth])

    rank, stated = rank_of(query), layer["attention_axes"]
    axes = range(1, rank - 1) if stated is None else [a % rank for a in nest.flatten(stated)]
    # Keras 3 has two implementations, which differ in a row that is masked as a whole.
    is_fused = not (layer["dropout"] or return_attention_scores or rank != 3)
    is_masked = attention_mask is not None or any(mask is not None for mask in masks)
    zeroes = is_masked and not is_fused and layer.has(releases.ZEROES_MASKED_SOFTMAX)
    y, weights = attend(queries, keys, values, allowed, list(axes), zeroes_empty_rows=zeroes)
    if gate is not None:
        y *= graph.sigmoid(gate)
    width = nest.flatten(layer["output_shape"] or shape_of(query)[-1])
    y = layer.masked(_project(layer, "output", y, width, bound=2), kept)
    return [y, weights] if return_attention_scores else y


def attend(
    query: Output,
    key: Output,
    value: Output,
    allowed: list[Output],
    axes: list[int],
    *,
    bias: Output | None = None,
    zeroes_empty_rows: bool = False,
) -> tuple[Output, Output]:
    """Return the mixed values and their weights. The last two axes are heads and features.

    The weights have the other axes first, then the query's `axes`, then the key's.
    """
    graph, rank = query.graph, rank_of(query)
    heads, shared = shape_of(query)[-2], shape_of(key)[-2]
    if heads and shared and heads != shared:
        owners = [head // (heads // shared) for head in range(heads)]
        key, value = (graph.gather_v2(x, owners, rank - 2) for x in (key, value))
    target = ascii_lowercase[:rank]
    source = "".join(ascii_uppercase[i] if i in axes else target[i] for i in range(rank))
    others = [target[i] for i in range(rank - 1) if i not in axes]
    pairs = "".join([*others, *(target[i] for i in axes), *(source[i] for i in axes)])
    scores = graph.einsum([query, key], f"{target},{source}->{pairs}")
    if bias is not None:
        scores += bias
    if allowed:
        mask = reduce(graph.logical_and, allowed)
        while 2 * len(axes) <= rank_of(mask) < len(pairs):
            mask = graph.expand_dims(mask, -2 * len(axes) - 1)
        allowed = [mask]
    weights = _weights(scores, allowed, [*range(-len(axes), 0)], zeroes_empty_rows)
    return graph.einsum([weights, value], f"{pairs},{source}->{target}"), weights


def _allowed(
    layer: Layer, query: Output, value: Output, masks: list[Any], is_causal: bool
) -> list[Output]:
    """Return the conditions under which a query may see a key, each [batch, query, key]."""
    allowed = [
        layer.graph.expand_dims(_flags(mask), axis)
        for mask, axis in zip(masks, (-1, -2, -2), strict=True)
        if mask is not None
    ]
    if is_causal or layer["sliding_window"]:
        distances = offsets(query, value, 1)[None]
        if is_causal:
            allowed.append(distances >= 0)
        if layer["sliding_window"]:
            allowed.append(abs(distances) < layer["sliding_window"])
    return allowed


def offsets(query: Output, key: Output, axis: int) -> Output:
    """Return how many steps each query lies after each key."""
    queries, keys = (x.graph.range(0, dim(x, axis), 1) for x in (query, key))
    return queries[:, None] - keys


def _flags(mask: Output) -> Output:
    return mask if mask.dtype is dtypes.bool_ else mask.graph.cast(mask, dtypes.bool_)


def _weights(scores: Output, allowed: list[Output], axis: Any, zeroes_empty_rows: bool) -> Output:
    if not allowed:
        return softmax(scores, axis)
    graph = scores.graph
    mask = reduce(graph.logical_and, allowed)
    weights = softmax(graph.select_v2(mask, scores, -1e9), axis)
    return graph.select_v2(mask, weights, 0) if zeroes_empty_rows else weights


def _project(layer: Layer, name: str, x: Output, made: list[Any], bound: int = 1) -> Output:
    """Replace the last `bound` axes by those of `made`, with one product of matrices."""
    at = layer.weights.child(f"{name}_dense", f"_{name}_dense")
    name = "attention_output" if name == "output" else name
    # The config does not say that it is quantised: only the weights do.
    has_more = at is not layer.weights and len(at.left) > 2 + layer["use_bias"]
    if has_more or any(re.search("amax|kernel_zero|g_idx", item.name) for item in at.left):
        layer.refuse("is quantised other than to int8, which tfc does not build")
    kernel = layer.weight(f"{name}/kernel", [*shape_of(x)[-bound:], *made], at=at)
    shape: Any = shape_of(kernel)
    rows, columns = math.prod(shape[:bound]), math.prod(shape[bound:])
    bias = None
    if layer["use_bias"]:
        bias = reshape(layer.weight(f"{name}/bias", made, at=at), [columns])
    flat, matrix = reshape(layer.floats(x), [-1, rows]), reshape(kernel, [rows, columns])
    if kernel.dtype.is_floating:
        y = project(flat, matrix, bias)
    else:
        scale = layer.weight(f"{name}/kernel_scale", at=at, trainable=False)
        y = project_int8(layer, flat, matrix, reshape(scale, [columns]))
        y = y if bias is None else y + bias
    return reshape(y, [*dims(x)[:-bound], *shape[bound:]])
