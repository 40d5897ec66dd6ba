"""Layers on ragged and sparse tensors. Such a tensor is its values, and a form in `Build.forms`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tfc.arrays.sizes import dims
from tfc.errors import ModelFormatError
from tfc.formats.keras import configs, rules
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.categories import checked, mode_of
from tfc.formats.keras.layers.shaping import rank_of, shape_of
from tfc.formats.keras.weights import Sizes
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

_CATEGORIES = ("CategoryEncoding", "Discretization", "Hashing", "IntegerLookup", "StringLookup")
# These treat each step by itself, unless their `axis` is a ragged one.
_STEPWISE = re.compile(
    r"Activation|(Leaky)?ReLU|ELU|Dense|Dropout|Embedding|Identity|Rescaling|TimeDistributed"
    r"|(Batch|Layer)Normalization|Add|Average|Concatenate|Maximum|Minimum|Multiply|Subtract"
)
_RECURRENT = ("Bidirectional", "GRU", "LSTM", "RNN", "SimpleRNN")
_POOLING = {"GlobalAveragePooling1D": "mean", "GlobalMaxPooling1D": "max"}
# Functions of TensorFlow and Keras, by the last part of their names. "operator" is Python's.
_ELEMENTWISE = re.compile(
    r"operator|add|subtract|multiply|(true)?div|realdiv|divide|floor_?div|(floor)?mod|pow|negative"
    r"|(divide|multiply|reciprocal)_no_nan|maximum|minimum|squared_difference|clip(_by_value)?"
    r"|(not_)?equal|(less|greater)(_equal)?|logical_(and|or|xor|not)|is_(finite|inf|nan)"
    r"|abs|sign|ceil|floor|round|square|r?sqrt|reciprocal|exp|expm1|log|log1p|erf|a?(sin|cos|tan)h?"
    r"|relu6?|leaky_relu|[gs]?elu|silu|swish|(log_)?sigmoid|softplus|softsign"
    r"|cast|identity|(zeros|ones)_like"
)
_REDUCTIONS = re.compile(r"(reduce_)?(?P<how>sum|mean|max|min)")


class Ragged(NamedTuple):
    """Where the rows of each ragged axis start, outermost first."""

    splits: tuple[Output, ...]
    fed: tuple[Output, ...]  # The same, before they are checked.
    kind: str = "ragged"

    def parts(self, values: Output) -> dict[str, Output]:
        """Return the dense tensors, under the keys that a SavedModel has for them."""
        return {str(i): part for i, part in enumerate((values, *self.fed))}


class Sparse(NamedTuple):
    """Where the values lie."""

    indices: Output
    dense_shape: Output
    shape: Sizes
    kind: str = "sparse"

    def parts(self, values: Output) -> dict[str, Output]:
        """Return the dense tensors, under the keys that a SavedModel has for them."""
        return {"indices": self.indices, "values": values, "dense_shape": self.dense_shape}


def placeholder(model: Layer, node: str, dtype: str, shape: Sizes, is_ragged: bool) -> Output:
    """Return the values of a new input. As in Keras, the last open axis is the last ragged one."""
    graph, form = model.graph, None
    model.build.apply_to_forms = _apply
    if is_ragged:
        rank = max(axis for axis, size in enumerate(shape) if size is None)
        values = graph.placeholder(dtype, [None, *shape[rank + 1 :]], f"{node}/values")
        fed = [graph.placeholder("int64", [None], f"{node}/row_splits") for _ in range(rank)]
        counts = [*(dims(inner)[0] - 1 for inner in fed[1:]), dims(values)[0]]
        form = Ragged(tuple(map(_checked_splits, fed, counts)), tuple(fed))
    else:
        values = graph.placeholder(dtype, [None], f"{node}/values")
    model.build.forms[values] = form or Sparse(
        graph.placeholder("int64", [None, len(shape)], f"{node}/indices"),
        graph.placeholder("int64", [len(shape)], f"{node}/dense_shape"),
        shape,
    )
    return values


def _checked_splits(splits: Output, count: Output) -> Output:
    graph = splits.graph
    ends = graph.concat_v2([splits[:1], splits[-1:], graph.constant([-1, -1], dtypes.int64)], 0)
    is_whole = graph.equal(ends[:2], graph.cast(graph.pack([0, count]), dtypes.int64))
    fits = graph.concat_v2([is_whole, splits[1:] >= splits[:-1]], 0)
    return checked(splits, fits, "row splits must rise from 0 to the number of values, got", splits)


def _dense(layer: Layer, x: Output) -> Output:
    """Return a sparse tensor as the dense one of the same numbers, and any other as it is."""
    if not isinstance(form := layer.build.forms.get(x), Sparse):
        return x
    y = layer.graph.scatter_nd(form.indices, x, form.dense_shape)
    y.set_shape(list(form.shape))
    return y


def _apply(layer: Layer, plain: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Apply a layer, given `plain(args, kwargs)`, which does so for dense tensors."""
    forms, name = layer.build.forms, layer.class_name
    tensors = (leaf for leaf in nest.flatten([args, kwargs]) if isinstance(leaf, Output))
    kinds = {type(forms[x]) for x in tensors if x in forms}
    if not kinds or (name in configs.MODELS and layer.rule is rules.find(name)):
        return plain(args, kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return plain(args, kwargs)

    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    if not kwargs.get("training"):
        kwargs.pop("training", None)
    x: Any = next(iter(nest.flatten(args)), None)
    form = forms.get(x) if isinstance(x, Output) else None
    if form is not None and name == "InputLayer":
        dtype = configs.policy_of(layer.config)
        fits = dtype in (x.dtype.name, "string")
        y = x if fits else layer.masked(layer.graph.cast(x, dtype), layer.mask_of(x))
        return _formed(layer, y, form)
    if form is not None and name in _CATEGORIES and layer.rule is rules.find(name) and not kwargs:
        return _categories(layer, call, x, form)
    if kinds == {Ragged} and layer.rule is rules.find(name) and layer.version < (3,):
        if name == "Lambda":  # Its reader comes back to `call_function` for each call.
            return call(*args, **kwargs)
        if name == "TFOpLambda":
            return call_function(layer, layer["function"].rpartition(".")[2], call, args, kwargs)
    if isinstance(form, Ragged):
        return _on_ragged(layer, call, form, args, kwargs)
    # To these a missing value is not a zero.
    if name in (*_CATEGORIES, "Embedding", "HashedCrossing") or Ragged in kinds:
        _refuse(layer)
    if form is not None and name == "Dense" and len(form.shape) == 2 and _is_plain(layer):
        return _sparse_product(layer, layer.floats(x), form)
    args, kwargs = nest.map_leaves(
        lambda leaf: _dense(layer, leaf) if isinstance(leaf, Output) else leaf, (args, kwargs)
    )
    return call(*args, **kwargs)


def _refuse(layer: Layer) -> NoReturn:
    raise ModelFormatError(
        f"{layer.subject} is given a ragged or sparse tensor, and tfc builds it for dense ones "
        "only. Export the model from Keras as a SavedModel."
    )


def _refuse_call(layer: Layer, name: str, problem: str = "") -> NoReturn:
    what = "an operator" if name == "operator" else f"`{name}`"
    raise ModelFormatError(
        f"{layer.subject} uses {what} on a ragged tensor{problem}, which tfc does not build. "
        "Export the model from Keras as a SavedModel."
    )


def _is_plain(layer: Layer) -> bool:
    return layer.rule is rules.find("Dense") and "_from_" not in configs.policy_of(layer.config)


def _formed(layer: Layer, values: Output, form: Ragged | Sparse) -> Output:
    if layer.build.forms.get(values) is not form:
        values = layer.masked(layer.graph.identity(values), layer.mask_of(values))
        layer.build.forms[values] = form
    return values


def _sparse_product(layer: Layer, values: Output, form: Sparse) -> Output:
    """A wide input is never made dense."""
    graph, units = layer.graph, layer["units"]
    kernel = layer.weight("kernel", (form.shape[1], units))
    y = graph.sparse_tensor_dense_mat_mul(form.indices, values, form.dense_shape, kernel)
    y.set_shape([None, units])
    if layer["use_bias"]:
        y = graph.bias_add(y, layer.weight("bias", (units,)))
    return activate(layer, layer["activation"], y)


def _categories(layer: Layer, call: Callable[..., Any], x: Output, form: Any) -> Output:
    graph, mode, is_ragged = layer.graph, mode_of(layer), isinstance(form, Ragged)
    if mode == "int":
        return _formed(layer, call(x), form)
    if mode == "one_hot" or (len(form.splits) + rank_of(x) if is_ragged else len(form.shape)) != 2:
        _refuse(layer)
    if is_ragged:
        rows, count = _places(form)[0][:, 0], dims(form.splits[0])[0] - 1
    else:
        rows, count = form.indices[:, 0], form.dense_shape[0]
    y = graph.unsorted_segment_sum(call(x[:, None]), rows, count)
    return graph.minimum(y, 1) if mode == "multi_hot" else y


def _on_ragged(
    layer: Layer, call: Callable[..., Any], form: Ragged, args: Sequence[Any], kwargs: Any
) -> Any:
    name, rank, x = layer.class_name, len(form.splits), nest.flatten(args)[0]
    is_own = layer.rule is rules.find(name)
    axes = np.ravel(layer.config.get("axis") or -1) % (rank_of(x) + rank)
    if is_own and _STEPWISE.fullmatch(name) and ("axis" not in layer.config or min(axes) > rank):
        return _layer_on_steps(layer, call, form, args[0], kwargs)
    if not is_own or rank > 1 or args[0] is not x:
        _refuse(layer)
    mask = layer.mask_of(x)
    if name in _RECURRENT:
        if mask is not None:
            raise ModelFormatError(
                f"{layer.subject} is given a ragged tensor with a mask, which Keras refuses too."
            )
        return _recurrent(layer, call, form, x, kwargs)
    if name in _POOLING and layer["data_format"] == "channels_last" and not kwargs:
        if mask is None or _POOLING[name] == "max":
            return _reduced(x, form, _POOLING[name], layer["keepdims"])
        kept = layer.graph.cast(mask, x.dtype)[:, None]
        total, count = (_reduced(y, form, "sum", layer["keepdims"]) for y in (x * kept, kept))
        return total / count
    if layer.config.get("attr_name") == "to_tensor":
        return to_tensor(layer, x, [args[1:], kwargs])
    return _refuse(layer)


def call_function(
    layer: Layer, name: str, dense: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Output:
    """Return the result of a function of ragged tensors, given what it does to dense ones."""
    forms, operands = layer.build.forms, [*args, *kwargs.values()]
    xs = [x for x in operands if isinstance(x, Output) and x in forms]
    reduction = _REDUCTIONS.fullmatch(name)
    if not xs or not (reduction or _ELEMENTWISE.fullmatch(name)):
        _refuse_call(layer, name)
    x, form = xs[0], forms[xs[0]]
    rank = len(form.splits)
    if reduction:
        options = {**dict(zip(("x", "axis", "keepdims"), args, strict=False)), **kwargs}
        axes, total = nest.flatten(options.get("axis")), rank + rank_of(x)
        is_known = options.get("x") is x and options.keys() <= {"x", "axis", "keepdims", "name"}
        if not (is_known and axes and all(type(a) is int and -total <= a < total for a in axes)):
            _refuse_call(layer, name, " with these arguments")
        axes = [axis % total for axis in axes]
        if axes == [1] and rank == 1:
            return _reduced(x, form, reduction["how"], options.get("keepdims"))
        # A ragged mean of integers is not rounded, as a dense one is.
        if min(axes) <= rank or (reduction["how"] == "mean" and not x.dtype.is_floating):
            _refuse_call(layer, name, f" of {x.dtype.name} over the axes {axes}")
    elif not all(_fits_steps(layer, x, other) for other in operands):
        _refuse_call(layer, name, " and a value that varies over its rows or steps")

    def on_row(widened: Callable[[Any], Any]) -> Output:
        y = dense(*map(widened, args), **{key: widened(v) for key, v in kwargs.items()})
        return layer.masked(y, None)

    return _stepwise(layer, form, xs, on_row)


def _fits_steps(layer: Layer, x: Output, other: Any) -> bool:
    """Whether an operand is ragged like `x`, or the same for each step of it."""
    if not isinstance(other, Output):
        has_tensor = any(isinstance(leaf, Output) for leaf in nest.flatten(other))
        return not has_tensor and np.ndim(other) < rank_of(x)
    return (
        rank_of(other) == rank_of(x) if other in layer.build.forms else rank_of(other) < rank_of(x)
    )


def to_tensor(layer: Layer, x: Output, arguments: Any) -> Output:
    """Return a ragged tensor with its rows padded by zeros."""
    form = layer.build.forms[x]
    if any(leaf is not None for leaf in nest.flatten(arguments)) or len(form.splits) > 1:
        _refuse_call(layer, "to_tensor", " with arguments or several ragged axes")
    return _padded(x, form)


def _layer_on_steps(
    layer: Layer, call: Callable[..., Any], form: Ragged, xs: Any, kwargs: Any
) -> Output:
    """Apply a layer that treats each step alone. A ragged mask has a flag for each value."""

    def on_row(widened: Callable[[Any], Any]) -> Output:
        rows = nest.map_leaves(widened, xs)
        y: Output = call(rows, **kwargs)
        if layer.class_name == "TimeDistributed" and layer.version < (3,):
            # On a ragged tensor it hands its own mask on, whatever its layer makes.
            return layer.masked(y, layer.mask_of(nest.flatten(rows)[0]))
        mask = layer.mask_of(y)
        if mask is not None and (layer.version >= (3,) or rank_of(mask) != 2):
            layer.refuse("gives a ragged tensor a mask")
        return y

    return _stepwise(layer, form, nest.flatten(xs), on_row)


def _stepwise(layer: Layer, form: Ragged, xs: list[Output], on_row: Callable[..., Any]) -> Output:
    """The values of all rows pass as one long row. `on_row` gets a function that makes them so."""
    graph, rank, checks = layer.graph, len(form.splits), []

    def widened(x: Any) -> Any:
        if not (isinstance(x, Output) and x in layer.build.forms):
            return x
        mask = layer.mask_of(x)
        return layer.masked(x[(None,) * rank], None if mask is None else mask[(None,) * rank])

    for x in xs:
        other = layer.build.forms.get(x)
        if not isinstance(other, Ragged) or len(other.splits) != rank:
            _refuse(layer)
        for a, b in zip(form.splits, other.splits, strict=True):
            if a is not b:
                message = f"{layer.name} takes ragged tensors with the same row lengths"
                checks.append(graph.assert_(graph.all(graph.equal(a, b), 0), [message]))
    with graph.control_dependencies(checks):
        y = on_row(widened)
        mask = layer.mask_of(y)
        values = layer.masked(y[(0,) * rank], None if mask is None else mask[(0,) * rank])
        return _formed(layer, values, form)


def _places(form: Ragged) -> tuple[Output, Output]:
    """Return the row and step of each value, and which steps of the padded rows hold one."""
    (splits,), graph = form.splits, form.splits[0].graph
    lengths = splits[1:] - splits[:-1]
    longest = graph.maximum(graph.max(lengths, 0), 1)
    mask = graph.range(graph.constant(0, dtypes.int64), longest, 1) < lengths[:, None]
    return graph.where(mask), mask


def _padded(x: Output, form: Ragged) -> Output:
    graph = x.graph
    zero = graph.constant("" if x.dtype is dtypes.string else 0, x.dtype)
    rows = graph.op(
        "RaggedTensorToTensor",
        graph.constant(-1, dtypes.int64),
        x,
        zero,
        list(form.splits),
        row_partition_types=["ROW_SPLITS"],
    )[0]
    rows.set_shape([None, None, *shape_of(x)[1:]])
    return rows


def _reduced(x: Output, form: Ragged, how: str, keeps: Any) -> Output:
    graph, (splits,) = x.graph, form.splits
    op = "UnsortedSegment" + ("Sum" if how == "mean" else how.title())
    y = graph.op(op, x, _places(form)[0][:, 0], dims(splits)[0] - 1)[0]
    if how == "mean":
        y = y if y.dtype.is_floating else graph.cast(y, dtypes.float64)
        y /= graph.cast(splits[1:] - splits[:-1], y.dtype)[(..., *[None] * (rank_of(x) - 1))]
    return y[:, None] if keeps else y


def _recurrent(layer: Layer, call: Callable[..., Any], form: Ragged, x: Output, kwargs: Any) -> Any:
    """The rows are padded, and the padding masked."""
    graph, (places, mask) = layer.graph, _places(form)
    rows = graph.scatter_nd(graph.cast(places, dtypes.int32), x, [*dims(mask), *dims(x)[1:]])
    if layer.config.get("go_backwards"):
        places = graph.where(mask[:, ::-1])

    def result(y: Output) -> Output:
        if rank_of(y) < 3:
            return y
        return _formed(layer, graph.gather_nd(y, places), form)

    return nest.map_leaves(result, call(layer.masked(rows, mask), **kwargs))
