"""The rule for the Lambda layer. The reader is imported only for a model that has one."""

from __future__ import annotations

from typing import Any

from tfc.formats.keras.layer import Layer
from tfc.formats.keras.rules import rule

_FUNCTIONS = ("function", "output_shape", "mask")
_STORED = (*(f"{key}{end}" for key in _FUNCTIONS for end in ("", "_type", "_module")), "module")
_STATED = ("globals", "data_format", "half_pixel_centers")  # By the user.


@rule("Lambda", options=dict.fromkeys((*_STORED, *_STATED, "arguments")))
def lambda_layer(layer: Layer, x: Any, mask: Any = None, training: Any = None) -> Any:
    from tfc.formats.keras.lambdas import building

    return building.build(layer, x, mask, bool(training))
