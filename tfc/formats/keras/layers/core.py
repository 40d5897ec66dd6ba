"""Dense, embeddings, masks, and the layers that act only in training."""

from __future__ import annotations

from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.shaping import reshape, sizes
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output

# A saved kernel has its low-rank update merged in, so these options no longer matter.
LORA = ("lora_rank", "lora_alpha")


@rule(
    "Dense",
    options={"units": REQUIRED, "activation": None, "use_bias": True},
    ignored=[*LORA, "input_dim"],
    keeps_mask=True,
)
def dense(layer: Layer, x: Output) -> Output:
    graph, units = layer.graph, layer["units"]
    *outer, width = sizes(x)
    kernel = layer.weight("kernel", (x.shape[-1] if x.shape else None, units))
    x = layer.floats(x)
    y = graph.mat_mul(x if len(outer) == 1 else reshape(x, [-1, width]), kernel)
    if layer["use_bias"]:
        y = graph.bias_add(y, layer.weight("bias", (units,)))
    if len(outer) != 1:
        y = reshape(y, [*outer, units])
    return activate(layer, layer["activation"], y)
