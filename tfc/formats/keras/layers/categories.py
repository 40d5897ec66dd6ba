"""Turning values into categories, by bins or hashes, and categories into vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.formats.keras import configs, releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.shaping import rank_of, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

# A sparse result is given as the dense tensor of the same numbers.
SPARSE = ("sparse",)
_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
CROSSING_KEY = 0xDECAFCAFFE  # TensorFlow's, for every hashed crossing.


def mode_of(layer: Layer) -> str:
    """Return the layer's `output_mode`, in today's spelling."""
    mode: str = _MODES.get(layer["output_mode"], layer["output_mode"])
    if mode not in ("int", "one_hot", "multi_hot", "count", "tf_idf"):
        layer.refuse(f"has the unknown output_mode {mode!r}")
    return mode


def stated_dtype(layer: Layer) -> DType:
    """Return the dtype of a layer that may give integers."""
    name = configs.policy_of(layer.config)
    return dtypes.as_dtype(name) if "int" in name else layer.dtype


def encode(
    layer: Layer, ids: Output, depth: int, dtype: DType, weights: Output | None = None
) -> Output:
    """Return categories in the layer's `output_mode`. One past `depth` counts as none."""
    graph, mode = layer.graph, mode_of(layer)
    if mode == "int":
        return graph.cast(ids, dtype)
    ids = graph.cast(ids if rank_of(ids) else ids[None], dtypes.int64)
    counted = layer.dtype if weights is None else weights.dtype
    if mode != "one_hot" and rank_of(ids) <= 2:
        weights = graph.constant([], counted) if weights is None else weights
        y = graph.dense_bincount(ids, depth, weights, binary_output=mode == "multi_hot")
        y.set_shape([*shape_of(ids)[:-1], depth])
        return graph.cast(y, dtype)
    if mode == "one_hot" and rank_of(ids) > 1 and shape_of(ids)[-1] == 1:
        ids = ids[..., 0]
    y = graph.one_hot(ids, depth, graph.constant(1, counted), 0)
    if mode != "one_hot":
        y = y if weights is None else y * weights[..., None]
        y = graph.max(y, 1) if mode == "multi_hot" else graph.sum(y, 1)
    return graph.cast(y, dtype)


def hashed(x: Output, buckets: int, salt: Any = None) -> Output:
    """Return the bucket of each string, or of each integer's digits."""
    graph = x.graph
    if x.dtype is not dtypes.string:
        x = graph.as_string(graph.cast(x, dtypes.int64))
    if salt is None:
        return graph.string_to_hash_bucket_fast(x, buckets)
    key = list(salt) if isinstance(salt, list | tuple) else [salt, salt]
    return graph.string_to_hash_bucket_strong(x, buckets, key)


def checked(x: Output, condition: Output, *message: Any) -> Output:
    """Return `x`, in a run that fails with the message unless the condition holds everywhere."""
    graph = x.graph
    check = graph.assert_(graph.all(graph.reshape(condition, [-1]), 0), list(message))
    with graph.control_dependencies(check):
        return graph.identity(x)


@rule(
    "CategoryEncoding",
    options={"num_tokens": None, "max_tokens": None, "output_mode": "multi_hot"},
    ignored=SPARSE,
)
def category_encoding(layer: Layer, x: Output, count_weights: Any = None) -> Output:
    if (depth := layer["num_tokens"] or layer["max_tokens"]) is None:
        layer.refuse("lacks the option 'num_tokens'")
    if layer.version < (3,):
        x = checked(x, (x >= 0) & (x < depth), f"{layer.name} takes values from 0 to {depth - 1}")
    if count_weights is not None:
        count_weights = layer.floats(layer.graph.convert(count_weights))
    return encode(layer, x, depth, stated_dtype(layer), count_weights)


@rule(
    "Hashing",
    options={"num_bins": REQUIRED, "salt": None, "mask_value": None, "output_mode": "int"},
    ignored=SPARSE,
    casts=False,
)
def hashing(layer: Layer, x: Output) -> Output:
    bins, mask_value = layer["num_bins"], layer["mask_value"]
    if mask_value is None or bins == 1:
        ids = hashed(x, bins, layer["salt"])
    else:
        is_mask = layer.graph.equal(x, mask_value)
        ids = layer.graph.select_v2(is_mask, 0, hashed(x, bins - 1, layer["salt"]) + 1)
    return encode(layer, ids, bins, _id_dtype(layer))


@rule("HashedCrossing", options={"num_bins": REQUIRED, "output_mode": "int"}, ignored=SPARSE)
def hashed_crossing(layer: Layer, inputs: Sequence[Output]) -> Output:
    graph, bins = layer.graph, layer["num_bins"]
    columns = [
        graph.reshape(x if x.dtype is dtypes.string else graph.cast(x, dtypes.int64), [-1, 1])
        for x in inputs
    ]
    crossed = graph.sparse_cross(
        [], [], [], columns, True, bins, CROSSING_KEY, dtypes.int64, dtypes.int64
    )
    return encode(layer, graph.reshape(crossed[1], dims(inputs[0])), bins, _id_dtype(layer))


@rule(
    "Discretization",
    options={"bin_boundaries": None, "num_bins": None, "output_mode": "int"},
    ignored=[*SPARSE, "epsilon"],
    casts=False,
)
def discretization(layer: Layer, x: Output) -> Output:
    boundaries = layer["bin_boundaries"]
    if boundaries is None and layer.version < (3,):
        boundaries = _quantiles(layer.array("summary", (2, None)), layer["num_bins"])
    if boundaries is None or (layer["num_bins"] and not len(boundaries)):
        layer.refuse("has no bin boundaries: it was saved before adapt()")
    if x.dtype not in (dtypes.int32, dtypes.int64, dtypes.float64):
        x = layer.floats(x)
    ids = layer.graph.bucketize(x, [float(edge) for edge in boundaries])
    dtype = _id_dtype(layer)
    if layer.version >= (3,):
        layer.weights.left.clear()  # What it learnt from is of no more use.
    if layer.has(releases.GIVES_NARROW_BINS) and mode_of(layer) == "int":
        dtype = dtypes.int32
    return encode(layer, ids, len(boundaries) + 1, dtype)


def _quantiles(summary: Any, bins: int) -> Any:
    """Keras 2 saves no boundaries that it learnt, but sample values and their weights."""
    values, weights = summary
    if len(values) < bins:
        return values[:-1]
    totals = weights.cumsum()
    return np.interp(np.arange(0, 1, 1 / bins)[:-1] + 1 / bins, totals / totals[-1], values)


def _id_dtype(layer: Layer) -> DType:
    dtype = stated_dtype(layer)
    return dtypes.int64 if mode_of(layer) == "int" and not dtype.is_integer else dtype
