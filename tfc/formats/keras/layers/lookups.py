"""Vocabularies: where a file keeps them, and the layers that look tokens up."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.errors import ModelFormatError
from tfc.files import UNDECODED, decode
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import categories
from tfc.formats.keras.rules import rule
from tfc.graph import building
from tfc.graph.operation import Output
from tfc.graph.scopes import as_name
from tfc.handles import dtypes
from tfc.handles.convert import Array

OPTIONS = {
    **dict.fromkeys(("vocabulary", "vocabulary_size", "idf_weights", "max_tokens")),
    "output_mode": "int",
    "pad_to_max_tokens": False,
}
UNUSED = (*categories.SPARSE, "encoding", "has_input_vocabulary", "vocabulary_dtype")
_NO_CATEGORY = 2**63 - 1


class Vocabulary:
    """The tokens of a layer. Its mask comes first if it gives indices, then the unknown ones."""

    def __init__(self, layer: Layer, is_text: bool, mask: Any, unknown: Any, buckets: int) -> None:
        self._layer, self._graph, self._is_text = layer, layer.graph, is_text
        self._mask, self._unknown, self._buckets = mask, unknown, buckets
        self._first_unknown = int(mask is not None and categories.mode_of(layer) == "int")
        self._special = [mask] * self._first_unknown + [unknown] * buckets
        self._tokens = self._read()
        self._table: Output | None = None
        size = len(self._special) + len(self._tokens)
        if layer["vocabulary_size"] not in (None, size):
            layer.refuse(f"states {layer['vocabulary_size']} tokens, but the file has {size}")
        self.depth: int = layer["max_tokens"] if layer["pad_to_max_tokens"] else size

    @classmethod
    def of(cls, layer: Layer, is_text: bool, mask: Any, unknown: Any, buckets: int) -> Vocabulary:
        """Return the layer's one vocabulary."""
        if "vocabulary" not in layer.cache:
            layer.cache["vocabulary"] = cls(layer, is_text, mask, unknown, buckets)
        found: Vocabulary = layer.cache["vocabulary"]
        return found

    def indices(self, x: Output, hashes: bool = True, salt: Any = None) -> Output:
        """Return each token's index. `hashes` says how an unknown one finds its bucket."""
        graph, buckets = self._graph, self._buckets
        x = x if self._is_text else graph.cast(x, dtypes.int64)
        missing = graph.constant(self._first_unknown if buckets == 1 else -1, dtypes.int64)
        ids = graph.lookup_table_find_v2(self._handle(), x, missing)
        ids.set_shape(x.shape)
        if buckets == 0:
            strangers = graph.gather_nd(x, graph.where(ids < 0))
            problem = f"{self._layer.name} has no index for tokens outside its vocabulary:"
            return categories.checked(ids, ids >= 0, problem, strangers)
        if buckets == 1:
            return ids
        bucket = categories.hashed(x, buckets, salt) if hashes else x % buckets
        return graph.select_v2(ids < 0, bucket + self._first_unknown, ids)

    def tokens(self, ids: Output) -> Output:
        """Return the token of each index."""
        graph, everything = self._graph, [*self._special, *self._tokens, self._unknown]
        if self._mask is not None:
            everything[0] = self._mask
        ids, last = graph.cast(ids, dtypes.int64), len(everything) - 1
        ids = graph.select_v2(ids < 0, last, graph.minimum(ids, last))
        return graph.gather_v2(graph.constant(_array(everything, self._is_text)), ids, 0)

    def finish(self, counts: Output) -> Output:
        """Return the encoded tokens in Keras's dtype, weighted if the mode is TF-IDF."""
        layer = self._layer
        if categories.mode_of(layer) == "tf_idf":
            return counts * layer.weight("idf_weights", value=self._idf(), trainable=False)
        if layer.version >= (3,):
            return layer.graph.cast(counts, dtypes.int64)
        return layer.graph.cast(counts, categories.stated_dtype(layer))

    def _idf(self) -> Array:
        layer = self._layer
        if "idf" not in layer.cache:
            weights = layer.weights.named("idf_weights")
            if weights is None and layer["idf_weights"] is not None:
                weights = np.asarray(layer["idf_weights"], np.float32)
                if len(weights) == len(self._tokens):  # Special tokens weigh the mean.
                    weights = np.pad(weights, (len(self._special), 0), "mean")
            if weights is None:
                layer.refuse("has no IDF weights in the file")
            layer.weights.left.clear()  # An HDF5 model repeats those of the config.
            layer.cache["idf"] = np.pad(weights, (0, self.depth - len(weights)))
        padded: Array = layer.cache["idf"]
        return padded

    def _read(self) -> list[Any]:
        layer, special = self._layer, self._special
        stated, data = layer["vocabulary"], layer.weights.asset("vocabulary.txt")
        text = None if data is None else decode(data)
        if text is not None and UNDECODED in text:  # Keras writes in its machine's encoding.
            if stated is None or isinstance(stated, str):
                raise ModelFormatError(
                    f"{layer.subject} has a vocabulary.txt that is not valid UTF-8, and does not "
                    "name its encoding. Convert that file to UTF-8, or save the model again with "
                    "PYTHONUTF8=1."
                )
            text = None
        if text is not None:
            tokens: list[Any] = _lines(text)
        elif isinstance(stated, str):
            layer.refuse(f"reads its vocabulary from {stated!r}, which is no part of the model")
        elif stated is None:
            layer.refuse(
                "has no vocabulary in the file; one that adapt() made is kept only in .keras files"
            )
        else:
            tokens = [t.decode() if isinstance(t, bytes) else t for t in np.asarray(stated, object)]
        if not self._is_text:
            tokens = [None if token == "None" else int(token) for token in tokens if token != ""]
        if tokens[: len(special)] == special:
            tokens = tokens[len(special) :]
        if text is not None and self._is_text:
            tokens = _with_newline(tokens)
        if len(set(tokens)) < len(tokens):
            layer.refuse("has a vocabulary with repeated tokens")
        return tokens

    def _handle(self) -> Output:
        if self._table is None:
            start = len(self._special)
            indices = {token: start + i for i, token in enumerate(self._tokens)}
            if self._mask is not None:
                indices[self._mask] = 0 if self._first_unknown else _NO_CATEGORY
            self._table = table(self._layer, indices, self._is_text)
        return self._table


def table(layer: Layer, indices: dict[Any, int], is_text: bool) -> Output:
    """Add a table from tokens to their indices, which a load fills."""
    graph, kind = layer.graph, dtypes.string if is_text else dtypes.int64
    keys, values = _array(list(indices), is_text), np.array([*indices.values()], np.int64)
    with building.outermost(graph), building.scoped(graph, prefix=""):
        name = as_name(f"{layer.path}/table")
        handle = graph.hash_table_v2(kind, dtypes.int64, use_node_name_sharing=True, name=name)
        graph.lookup_table_import_v2(handle, keys, values, name=f"{name}/fill")
    return handle


def _array(tokens: list[Any], is_text: bool) -> Array:
    if is_text:
        return np.array([token.encode() for token in tokens], object)
    return np.array(tokens, np.int64)


def _lines(text: str) -> list[str]:
    is_from_windows = text.count("\r\n") == text.count("\n")
    return text.split("\r\n" if is_from_windows else "\n")


def _with_newline(lines: list[str]) -> list[str]:
    """The token that is a line break, as in a vocabulary of characters, left two empty lines."""
    if "" in lines and lines[(at := lines.index("")) :][:2] == ["", ""]:
        return [*lines[:at], "\n", *lines[at + 2 :]]
    return lines


@rule(
    "StringLookup",
    "IntegerLookup",
    options={
        **OPTIONS,
        **dict.fromkeys(("mask_token", "oov_token", "salt")),
        "invert": False,
        "num_oov_indices": 1,
        "oov_method": "floormod",
    },
    ignored=UNUSED,
    casts=False,
)
def lookup(layer: Layer, x: Output) -> Output:
    is_text = layer.class_name == "StringLookup"
    if layer["oov_method"] not in ("floormod", "farmhash"):
        layer.refuse(f"has the unknown oov_method {layer['oov_method']!r}")
    vocabulary = Vocabulary.of(
        layer, is_text, layer["mask_token"], layer["oov_token"], layer["num_oov_indices"]
    )
    if layer["invert"]:
        return vocabulary.tokens(x)
    ids = vocabulary.indices(x, is_text or layer["oov_method"] == "farmhash", layer["salt"])
    if categories.mode_of(layer) == "int":
        return ids
    return vocabulary.finish(categories.encode(layer, ids, vocabulary.depth, layer.dtype))
