"""Keras 2's `DenseFeatures`, and the columns of `tf.feature_column` that it holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfc.arrays.sizes import dim
from tfc.formats.keras import configs
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import categories, lookups
from tfc.formats.keras.layers.normalization import unit_length
from tfc.formats.keras.layers.shaping import reshape
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output
from tfc.handles import dtypes

_Features = Mapping[str, Output]
_ENDINGS = {"Bucketized": "_bucketized", "Indicator": "_indicator", "Embedding": "_embedding"}


class _Column(NamedTuple):
    kind: str  # Its class, without "Column" or "CategoricalColumn".
    config: dict[str, Any]

    @classmethod
    def of(cls, entry: Any) -> _Column:
        if isinstance(entry, str):  # In a crossing, a feature stands for its own values.
            return cls("Raw", {"key": entry})
        kind = entry["class_name"].removesuffix("Column").removesuffix("Categorical")
        return cls(kind, {key: configs.plain(value) for key, value in entry["config"].items()})

    @property
    def inner(self) -> _Column:
        return self.of(self.config.get("source_column") or self.config["categorical_column"])

    @property
    def leaves(self) -> list[_Column]:
        if self.kind != "Crossed":
            return [self]
        return [leaf for entry in self.config["keys"] for leaf in self.of(entry).leaves]

    @property
    def name(self) -> str:
        if self.kind == "Crossed":
            return "_X_".join(sorted(leaf.name for leaf in self.leaves))
        return (
            self.inner.name + _ENDINGS[self.kind] if self.kind in _ENDINGS else self.config["key"]
        )


def inputs_of(config: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the config of an input for each feature that the columns read, sorted by key."""
    found: dict[str, dict[str, Any]] = {}
    pending = [_Column.of(entry) for entry in config["feature_columns"]]
    while pending:
        column = pending.pop()
        if "key" not in column.config:
            pending += column.leaves if column.kind == "Crossed" else [column.inner]
        elif column.kind != "Raw" or column.name not in found:  # A crossing states no dtype.
            dtype = column.config.get("dtype", "string" if column.kind == "Raw" else "int64")
            shape = shapes.get(column.name) or [None, *column.config.get("shape", [None])]
            found[column.name] = {"dtype": dtype, "batch_shape": [None, *shape[1:]]}
    return dict(sorted(found.items()))


@rule("DenseFeatures", options={"feature_columns": REQUIRED}, casts=False)
def dense_features(layer: Layer, features: _Features) -> Output:
    columns = sorted(map(_Column.of, layer["feature_columns"]), key=lambda column: column.name)
    parts = [_values(layer, column, features) for column in columns]
    return layer.graph.concat_v2(parts, 1) if len(parts) > 1 else parts[0]


def _values(layer: Layer, column: _Column, features: _Features) -> Output:
    """Return a column as a matrix of floats."""
    graph, config = layer.graph, column.config
    if column.kind == "Numeric":
        if config.get("normalizer_fn"):
            layer.refuse(f"normalises {column.name!r} by a function whose code is not in the file")
        return reshape(layer.floats(features[column.name]), [-1, math.prod(config["shape"])])
    if column.kind not in _ENDINGS:
        layer.refuse(f"has a {column.kind} column, which tfc lacks")
    ids, count = _ids(layer, column if column.kind == "Bucketized" else column.inner, features)
    if column.kind != "Embedding":
        return graph.sum(graph.one_hot(ids, count, graph.constant(1, layer.dtype), 0), 1)
    table = layer.weight(f"{column.name}/embedding_weights", (count, config["dimension"]))
    rows, is_there = graph.gather_v2(table, graph.maximum(ids, 0), 0), layer.floats(ids >= 0)
    if limit := config.get("max_norm"):
        rows = unit_length(rows, -1, limit) * float(limit)
    power = {"sum": 0.0, "sqrtn": 0.5, "mean": 1.0}[config["combiner"]]
    found = graph.maximum(graph.sum(is_there, 1, keep_dims=True), 1) ** power
    return graph.sum(rows * is_there[..., None], 1) / found


def _ids(layer: Layer, column: _Column, features: _Features) -> tuple[Output, int]:
    """Return a row of categories for each example, with -1 for none, and how many there are."""
    graph, config = layer.graph, column.config
    if column.kind == "Crossed":
        return _crossed(layer, column, features), config["hash_bucket_size"]
    if column.kind == "Bucketized":
        x, edges = _values(layer, column.inner, features), [*map(float, config["boundaries"])]
        count = dim(x, 1) * (len(edges) + 1)
        starts = np.arange(0, count, len(edges) + 1)
        return graph.cast(graph.bucketize(x, edges), dtypes.int64) + starts, count
    x, is_there = _raw(features[config["key"]])
    if column.kind == "Hashed":
        count = config["hash_bucket_size"]
        ids = categories.hashed(x, count)
    elif column.kind == "Identity":
        ids, count = x, config["number_buckets"]
        if (default := config.get("default_value")) is not None:
            ids = graph.select_v2((x < 0) | (x >= count), default, x)
    elif column.kind == "VocabularyList":
        tokens, buckets = config["vocabulary_list"], config["num_oov_buckets"]
        key = "table", column.name
        if key not in layer.cache:
            indices = {token: index for index, token in enumerate(tokens)}
            layer.cache[key] = lookups.table(layer, indices, x.dtype is dtypes.string)
        missing = graph.constant(config["default_value"], dtypes.int64)
        ids, count = graph.lookup_table_find_v2(layer.cache[key], x, missing), len(tokens) + buckets
        ids.set_shape(x.shape)
        if buckets:
            ids = graph.select_v2(ids < 0, categories.hashed(x, buckets) + len(tokens), ids)
    else:
        layer.refuse(f"has a {column.kind} column, which tfc lacks")
    return graph.select_v2(is_there, ids, -1), count


def _raw(x: Output) -> tuple[Output, Output]:
    """Return a feature as rows, and where it has a value: "" and -1 stand for none."""
    graph = x.graph
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype is dtypes.string:
        return x, graph.not_equal(x, "")
    return graph.cast(x, dtypes.int64), graph.not_equal(x, -1)


def _crossed(layer: Layer, column: _Column, features: _Features) -> Output:
    graph, places, values, shapes, whole = layer.graph, [], [], [], []
    for leaf in column.leaves:
        if leaf.kind == "Raw":
            whole.append(_raw(features[leaf.name])[0])
            continue
        x = _ids(layer, leaf, features)[0]
        # A token outside the vocabulary takes part, as -1.
        is_there = _raw(features[leaf.name] if "key" in leaf.config else x)[1]
        places.append(graph.where(is_there))
        values.append(graph.gather_nd(x, places[-1]))
        shapes.append(graph.shape(x, out_type=dtypes.int64))
    count, key = (
        column.config["hash_bucket_size"],
        column.config["hash_key"] or categories.CROSSING_KEY,
    )
    at, ids, shape = graph.sparse_cross(
        places, values, shapes, whole, True, count, key, dtypes.int64, dtypes.int64
    )
    dense = graph.sparse_to_dense(at, shape, ids, -1)
    dense.set_shape([None, None])
    return dense
