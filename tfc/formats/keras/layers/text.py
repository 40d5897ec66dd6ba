"""`TextVectorization`: from strings to tokens, and on to indices or counts."""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import dim, dims
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import categories, lookups
from tfc.formats.keras.layers.shaping import rank_of, reshape, shape_of
from tfc.formats.keras.rules import rule
from tfc.graph.operation import Output
from tfc.handles import dtypes

_STANDARDS = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")


@rule(
    "TextVectorization",
    options={
        **lookups.OPTIONS,
        **dict.fromkeys(("standardize", "split", "ngrams", "output_sequence_length")),
    },
    fixed={"ragged": False},
    ignored=lookups.UNUSED,
)
def text_vectorization(layer: Layer, x: Output) -> Output:
    graph, mode, length = layer.graph, categories.mode_of(layer), layer["output_sequence_length"]
    vocabulary = lookups.Vocabulary.of(layer, True, "", "[UNK]", 1)
    x = _standardized(layer, x)
    if layer["split"] is None and (layer["ngrams"] is None or rank_of(x) < 2):
        return _of_whole_strings(layer, vocabulary, x)
    if layer["split"] is None:
        *outer, width = dims(x)
        tokens = graph.reshape(x, [-1])
        starts = graph.cast(graph.range(0, graph.size(x) + 1, width), dtypes.int64)
    else:
        x = graph.op("Squeeze", x, squeeze_dims=[-1])[0] if rank_of(x) > 1 else x
        outer, (tokens, starts) = dims(x), _split(layer, graph.reshape(x, [-1]))
    if (widths := layer["ngrams"]) is not None:
        widths = range(1, widths + 1) if isinstance(widths, int) else widths
        tokens, starts = graph.string_n_grams(tokens, starts, " ", list(widths), "", "", 0, False)
    ids = vocabulary.indices(tokens)
    if mode == "int":
        shape = graph.constant([-1, length or -1], dtypes.int64)
        y = graph.ragged_tensor_to_tensor(shape, ids, 0, [starts], ["ROW_SPLITS"])
        y.set_shape([None, length])
    elif mode == "one_hot":
        layer.refuse("splits its input into tokens, which its output_mode 'one_hot' cannot hold")
    else:
        unweighted, is_binary = graph.constant([], layer.dtype), mode == "multi_hot"
        y = graph.ragged_bincount(
            starts, ids, vocabulary.depth, unweighted, binary_output=is_binary
        )
        y.set_shape([None, vocabulary.depth])
        y = vocabulary.finish(y)
    return graph.reshape(y, [*outer, dim(y, 1)])


def _standardized(layer: Layer, x: Output) -> Output:
    standard = layer["standardize"]
    if standard not in _STANDARDS:
        name = _function_name(standard)
        if name not in layer.build.custom:
            layer.refuse(f"standardizes by {name!r}, whose code is not in the file", key=name)
        result: Output = layer.build.custom[name](x, {}, [])
        return result
    if "lower" in (standard or ""):
        x = layer.graph.string_lower(x)
    if "strip_punctuation" in (standard or ""):
        x = layer.graph.static_regex_replace(x, "[[:punct:]]", "")
    return x


def _function_name(function: Any) -> str:
    name = function["config"] if isinstance(function, dict) else function
    return name.rpartition(">")[2] if isinstance(name, str) else "<lambda>"


def _split(layer: Layer, texts: Output) -> tuple[Output, Output]:
    """Return all the tokens, and where those of each text start."""
    graph = layer.graph
    if layer["split"] == "character":
        starts, codes = graph.unicode_decode(texts, "UTF-8")
        each = graph.range(0, graph.size(codes) + 1, 1)
        return graph.unicode_encode(codes, graph.cast(each, dtypes.int64), "UTF-8"), starts
    if layer["split"] != "whitespace":
        layer.refuse(f"splits by {_function_name(layer['split'])!r}, whose code is not in the file")
    places, tokens, _ = graph.string_split_v2(texts, "")
    rows = places[:, 0]
    counts = graph.unsorted_segment_sum(graph.ones_like(rows), rows, graph.size(texts))
    return tokens, graph.pad(graph.cumsum(counts, 0), [[1, 0]])


def _of_whole_strings(layer: Layer, vocabulary: lookups.Vocabulary, x: Output) -> Output:
    if layer["ngrams"] is not None:
        layer.refuse("would make n-grams across the examples of a batch")
    ids, length = vocabulary.indices(x), layer["output_sequence_length"]
    if categories.mode_of(layer) != "int":
        return vocabulary.finish(categories.encode(layer, ids, vocabulary.depth, layer.dtype))
    if length is None or shape_of(ids)[-1] == length:
        return ids
    padded = layer.graph.pad(ids, [[0, 0]] * (rank_of(ids) - 1) + [[0, length]])
    return reshape(padded[..., :length], [*dims(ids)[:-1], length])
