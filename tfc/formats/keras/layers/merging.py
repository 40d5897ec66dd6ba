"""Layers that merge several tensors into one, and what they make of masks."""

from __future__ import annotations

from functools import reduce
from string import ascii_letters
from typing import Any

from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.normalization import unit_length
from tfc.formats.keras.layers.shaping import per_axis, rank_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output

_OPS = {
    "Add": "AddV2",
    "Average": "AddV2",
    "Maximum": "Maximum",
    "Minimum": "Minimum",
    "Multiply": "Mul",
    "Subtract": "Sub",
}


def _masks(layer: Layer, xs: list[Output]) -> list[Output | None]:
    masks = list(layer.mask_of(xs))
    is_masked = any(mask is not None for mask in masks)
    return [None] * len(xs) if is_masked and layer.has(releases.MISSES_MASKS_OF_LISTS) else masks


def _alike(layer: Layer, xs: list[Output]) -> list[Output]:
    """Give tensors one dtype, as Keras 3 does."""
    kinds = {x.dtype for x in xs}
    if len(kinds) == 1:
        return list(xs)
    if any(kind.is_floating for kind in kinds):
        return [layer.floats(x) for x in xs]
    widest = max(kinds, key=lambda kind: kind.size or 0)
    return [layer.graph.cast(x, widest) for x in xs]


@rule(*_OPS)
def elementwise(layer: Layer, xs: list[Output]) -> Output:
    graph, kind, masks = layer.graph, layer.class_name, _masks(layer, xs)
    if kind == "Subtract" and len(xs) != 2:
        layer.refuse(f"has {len(xs)} inputs, not two")
    xs, rank = _alike(layer, xs), max(map(rank_of, xs))
    # Keras broadcasts after the batch axis.
    xs = [x if rank_of(x) in (0, rank) else _widened(x, rank) for x in xs]
    known = [mask for mask in masks if mask is not None]
    mask = reduce(graph.logical_and, known) if known else None
    if known and layer.has(releases.MERGES_UNMASKED_PARTS):
        mask = reduce(graph.logical_or, known) if len(known) == len(xs) else None
        if kind in ("Maximum", "Minimum", "Multiply"):
            return layer.masked(_merge_unmasked(layer, xs, masks), mask)
    y = reduce(lambda a, b: graph.op(_OPS[kind], a, b)[0], xs)
    return layer.masked(layer.floats(y) / len(xs) if kind == "Average" else y, mask)


def _widened(x: Output, rank: int) -> Output:
    return x[(slice(None), *[None] * (rank - rank_of(x)))]


def _merge_unmasked(layer: Layer, xs: list[Output], masks: list[Output | None]) -> Output:
    """Merge each step from the tensors that do not mask it."""
    graph, is_product = layer.graph, layer.class_name == "Multiply"
    kept = [graph.constant(True) if mask is None else mask[..., None] for mask in masks]
    y, seen = xs[0], kept[0]
    if is_product:
        y = graph.select_v2(seen, y, 1)
    for x, is_kept in zip(xs[1:], kept[1:], strict=True):
        x = graph.select_v2(is_kept, x, 1 if is_product else y)
        y = graph.op(_OPS[layer.class_name], y if is_product else graph.select_v2(seen, y, x), x)[0]
        seen |= is_kept
    return graph.select_v2(seen, y, 0) if is_product else y


@rule("Concatenate", options={"axis": -1})
def concatenate(layer: Layer, xs: Any) -> Output:
    graph, xs = layer.graph, [xs] if isinstance(xs, Output) else xs
    if len(xs) == 1:
        only: Output = xs[0]
        return only
    y, masks = graph.concat_v2(_alike(layer, xs), layer["axis"]), _masks(layer, xs)
    if all(mask is None for mask in masks):
        return y
    spread = []
    for x, mask in zip(xs, masks, strict=True):
        if mask is not None and rank_of(mask) < rank_of(x):
            mask = mask[..., None]
        spread.append(graph.broadcast_to(True if mask is None else mask, graph.shape(x)))
    combine = graph.any if layer.has(releases.MERGES_UNMASKED_PARTS) else graph.all
    return layer.masked(y, combine(graph.concat_v2(spread, layer["axis"]), -1))


@rule("Dot", options={"axes": REQUIRED, "normalize": False})
def dot(layer: Layer, xs: list[Output]) -> Output:
    xs, axes = _alike(layer, xs), per_axis(layer["axes"], 2)
    if layer["normalize"]:
        least = 1e-6 if layer.version < (3,) else 1e-7
        xs = [unit_length(x, axis, least) for x, axis in zip(xs, axes, strict=True)]
    return dot_rows(xs, axes)


def dot_rows(xs: list[Output], axes: list[int]) -> Output:
    """Return the products of two batches' rows, in pairs, over an axis of each."""
    terms, letters = [], iter(ascii_letters[2:])
    for x, axis in zip(xs, axes, strict=True):
        term = ["a", *(next(letters) for _ in range(rank_of(x) - 1))]
        term[axis] = "b"
        terms.append("".join(term))
    result = "a" + (terms[0][1:] + terms[1][1:]).replace("b", "")
    y = xs[0].graph.einsum(xs, equation=f"{terms[0]},{terms[1]}->{result}")
    return y[:, None] if result == "a" else y


@rule("CustomScaleLayer", options={"scale": REQUIRED})
def scaled_sum(layer: Layer, xs: list[Output]) -> Output:
    """InceptionResNetV2's own layer."""
    shortcut, residual = xs
    return shortcut + residual * float(layer["scale"])


_MODES = {"sum": "Add", "ave": "Average", "max": "Maximum", "mul": "Multiply"}


@rule(
    "Merge",
    options={"mode": "sum", "mode_type": "raw", "concat_axis": -1, "dot_axes": -1, "arguments": {}},
    ignored=["output_shape", "output_shape_type", "output_mask", "output_mask_type"],
)
def merge(layer: Layer, xs: list[Output]) -> Any:
    """Keras 1 had one layer for all of these."""
    mode = layer["mode"]
    config: dict[str, Any] = {"name": layer.name}
    if layer["mode_type"] != "raw":
        if layer.config.get("output_mask") is not None and any(
            m is not None for m in _masks(layer, xs)
        ):
            layer.refuse("computes its own mask")
        class_name = "Lambda"
        config.update(function=mode, function_type=layer["mode_type"], arguments=layer["arguments"])
    elif mode == "concat":
        class_name, config = "Concatenate", {**config, "axis": layer["concat_axis"]}
    elif mode in ("dot", "cos"):
        class_name, config = (
            "Dot",
            {**config, "axes": layer["dot_axes"], "normalize": mode == "cos"},
        )
    else:
        class_name = _MODES[mode]
    y = layer.inner({"class_name": class_name, "config": config}, "merge")(xs)
    return y[:, None] if mode == "cos" else y
