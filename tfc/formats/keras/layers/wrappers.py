"""Layers that apply other layers: at each time step, or in a row."""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.models import sequential
from tfc.formats.keras.layers.shaping import rank_of, reshape
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph import nest
from tfc.graph.operation import Output

rule("Pipeline", options={"layers": REQUIRED}, casts=False)(sequential)


def handed_on(layer: Layer, mask: Output | None) -> Output | None:
    """Return the mask that a layer over sequences gives its result, which would have this one."""
    return None if mask is None or layer.has(releases.ENDS_MASKS_AT_SEQUENCES) else mask


@rule("TimeDistributed", options={"layer": REQUIRED}, casts=False)
def time_distributed(layer: Layer, x: Any, mask: Any = None) -> Any:
    """The steps join the batch, so the inner layer is built and run once."""
    inner = layer.inner(layer["layer"], "layer")
    if inner.config.get("stateful"):
        layer.refuse("holds a stateful layer, whose state would pass from step to step")
    batch, steps = dims(nest.flatten(x)[0])[:2]
    mask = nest.flatten(mask)[0]

    def fold(value: Output) -> Output:
        return reshape(value, [batch * steps, *dims(value)[2:]])

    def unfold(value: Output) -> Output:
        return reshape(value, [batch, steps, *dims(value)[1:]])

    def result(y: Output) -> Output:
        if layer.version >= (3,) or not layer.has(releases.MASKS_WITHIN_STEPS):
            kept = mask
        elif (made := layer.mask_of(y)) is not None:
            kept = unfold(made)
        else:
            kept = None if mask is None else layer.graph.any(mask, [*range(2, rank_of(mask))])
        return layer.masked(unfold(y), handed_on(layer, kept))

    # A mask of the steps alone says nothing about what lies within a step.
    is_inner = mask is not None and rank_of(mask) > 2 and layer.has(releases.MASKS_WITHIN_STEPS)
    inner.recorded = layer.recorded and layer.recorded[1:]
    y = inner(nest.map_leaves(fold, x), mask=fold(mask) if is_inner else None)
    return nest.map_leaves(result, y)
