"""The wrappers of tensorflow-model-optimization: pruning, and quantisation-aware training."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.shaping import rank_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.formats.keras.weights import Stored
from tfc.graph import nest
from tfc.graph.operation import Output

# A wrapper's own weights in HDF5, which lists them with those of its layer, and in a .keras file.
_OWN = re.compile(
    r"(_min|_max|(^|/)(mask|threshold|optimizer_step|pruning_step))(_\d+)?(:0)?$|/vars/\d+$"
)
_PRUNED = re.compile(r"(?<!depthwise_)kernel$|embeddings$|^weight_\d+$")
_DEFAULT_CONFIG = re.compile(
    r"Default(8|N)Bit(Activation|Conv|ConvTranspose|Output)?QuantizeConfig|NoOpQuantizeConfig"
)
_ROUNDED_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_ROUNDED_AFTER = ("linear", "relu", "swish", "gelu")
_ROUNDED_LAYERS = ("relu", "relu6", "swish", "gelu")


def _own_weights(layer: Layer) -> list[Stored]:
    """Take the wrapper's weights, and leave those of its layer."""
    stored = layer.weights.left
    layer.weights.left = [item for item in stored if not _OWN.search(item.name)]
    return [item.kept() for item in stored if _OWN.search(item.name)]


def _unmasked(layer: Layer, y: Any) -> Any:
    """A wrapper hands on no mask."""
    return nest.map_leaves(lambda leaf: layer.masked(leaf, None), y)


@rule("tfmot>QuantizeAnnotate", options={"layer": REQUIRED}, ignored=None, casts=False)
def annotated(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
    return _unmasked(layer, layer.inner(layer["layer"], "layer")(*args, **kwargs))


@rule("tfmot>PruneLowMagnitude", options={"layer": REQUIRED}, ignored=None, casts=False)
def pruned(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
    """Each call first multiplies the kernels by their masks, which a file may predate."""
    if "masks" not in layer.cache:
        arrays = [item.read() for item in _own_weights(layer)]
        # Each comes before its threshold.
        layer.cache["masks"] = [a for a, b in pairwise(arrays) if a.ndim and not b.ndim]
    masks, inner = layer.cache["masks"], layer.inner(layer["layer"], "layer")

    def masked(name: str, weight: Output) -> Output:
        if not (masks and _PRUNED.search(name) and masks[0].shape == weight.shape):
            return weight
        mask = layer.weight(f"mask_{len(masks)}", trainable=False, value=masks.pop(0))
        return weight * mask

    inner.adjust, inner.recorded = masked, layer.recorded
    y = inner(*args, **kwargs)
    if masks:
        layer.refuse(f"has a mask of shape {list(masks[0].shape)}, which fits no kernel")
    return _unmasked(layer, y)


class _Ranges:
    """Rounds tensors to the grids of a layer, whose ends are stored in the order of their use."""

    def __init__(self, layer: Layer, stored: list[Stored]) -> None:
        self._layer, self.left = layer, stored

    def next(self, name: str, bits: int, is_narrow: bool = False) -> Callable[[Output], Output]:
        """Return the function that rounds to the next stored range."""
        layer = self._layer
        if len(self.left) < 2:
            layer.refuse(f"has no stored range for its {name}")
        low, high = (
            layer.weight(f"{name}_{end}", trainable=False, value=self.left.pop(0).read())
            for end in ("min", "max")
        )
        op = "FakeQuantWithMinMaxVars" + ("PerChannel" if rank_of(low) else "")
        return lambda x: x.graph.op(op, x, low, high, num_bits=bits, narrow_range=is_narrow)[0]


def _fixed(options: Mapping[str, Any]) -> Callable[[Output], Output]:
    """It has 8 bits, whatever `num_bits` says."""
    ends: dict[str, Any] = {"min": float(options["init_min"]), "max": float(options["init_max"])}
    narrow = bool(options["narrow_range"])
    return lambda x: x.graph.op("FakeQuantWithMinMaxArgs", x, **ends, narrow_range=narrow)[0]


@rule("tfmot>QuantizeLayer", options={"quantizer": None})
def quantize_input(layer: Layer, x: Output) -> Any:
    if "round" not in layer.cache:
        stated: Any = layer["quantizer"] or {"class_name": "NoQuantizer"}
        kind, options, stored = stated["class_name"], stated.get("config", {}), _own_weights(layer)
        if kind in ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer"):
            ranges = _Ranges(layer, stored[:-1])
            layer.cache["round"] = ranges.next(
                "input", options["num_bits"], options["narrow_range"]
            )
        elif kind in ("FixedQuantizer", "NoQuantizer"):
            layer.cache["round"] = _fixed(options) if options else layer.graph.identity
        else:
            layer.refuse(f"has the quantiser {kind}, whose code is not in the file")
    return layer.cache["round"](x)


class _Scheme(NamedTuple):
    """What a `QuantizeConfig` rounds, and how."""

    kernels: list[str]
    rounds_activation: bool
    rounds_output: bool
    kernel_bits: int
    bits: int
    fixed: Mapping[str, Any] | None = None  # One range for all but the kernels.


def _scheme(layer: Layer, entry: Mapping[str, Any], activation: Any) -> _Scheme:
    kind, options = entry["class_name"], entry["config"]
    if kind == "FixedQuantizeConfig":
        return _scheme(layer, options["config"], activation)._replace(fixed=options)
    if kind == "OutputOnlyConfig":
        return _scheme(layer, options["quantize_config"], activation)._replace(kernels=[])
    activations = options.get("activation_attrs", [])
    if not _DEFAULT_CONFIG.fullmatch(kind) or activations not in ([], ["activation"]):
        layer.refuse(f"is quantised by a {kind}, whose code is not in the file")
    rounds_output = options.get("quantize_output", kind != "NoOpQuantizeConfig")
    return _Scheme(
        options.get("weight_attrs", []),
        bool(activations),
        rounds_output and ("Activation" not in kind or activation in _ROUNDED_LAYERS),
        options.get("num_bits_weight", 8),
        options.get("num_bits_activation", 8),
    )


def _activation_of(inner: Layer) -> Any:
    """Return the name of the activation that the wrapper has replaced by one of its own."""
    stated = inner.config.get("activation")
    while isinstance(stated, dict) and stated["class_name"] != "NoOpActivation":
        config = stated["config"]
        stated = config["activation"] if isinstance(config, dict) else config
    return None if isinstance(stated, dict) else stated


def _quantize(layer: Layer) -> tuple[Layer, Callable[[Any], Any]]:
    """Return the wrapped layer, set up to round, and what is done to its result."""
    own = _own_weights(layer)
    if "i" not in (kinds := [item.read().dtype.kind for item in own]):
        layer.refuse("has no stored ranges: the weights may be from before it was quantised")
    step = kinds.index("i")
    inner, ranges = layer.inner(layer["layer"], "layer"), _Ranges(layer, own[step + 1 :])
    activation = _activation_of(inner)
    scheme = _scheme(layer, layer["quantize_config"], activation)
    # A .keras file has the rounded kernels with the wrapper, just before the step.
    for name, item in zip(scheme.kernels[::-1], own[:step][::-1], strict=False):
        inner.weights.left.append(Stored(name, item.read))
    kernels = {name: ranges.next(name, scheme.kernel_bits, True) for name in scheme.kernels}
    inner.adjust = lambda name, weight: kernels.pop(name)(weight) if name in kernels else weight

    def rounding(name: str, is_on: bool) -> Callable[[Any], Any]:
        if not is_on:
            return lambda x: x
        return _fixed(scheme.fixed) if scheme.fixed else ranges.next(name, scheme.bits)

    if scheme.rounds_activation:
        before = rounding("pre_activation", activation in _ROUNDED_BEFORE)
        after = rounding("post_activation", activation in _ROUNDED_AFTER)
        inner.config["activation"] = lambda x: after(activate(inner, activation, before(x)))
    finish = rounding("output", scheme.rounds_output)

    def checked(y: Any) -> Any:
        if kernels or ranges.left:
            layer.refuse("has stored ranges that its layer does not use")
        return finish(y)

    return inner, checked


@rule(
    "tfmot>QuantizeWrapper",
    "tfmot>QuantizeWrapperV2",
    options=dict.fromkeys(("layer", "quantize_config"), REQUIRED),
    casts=False,
)
def quantized(layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
    if "inner" not in layer.cache:
        layer.cache["inner"] = _quantize(layer)
    inner, finish = layer.cache["inner"]
    inner.recorded = layer.recorded
    return _unmasked(layer, finish(inner(*args, **kwargs)))
