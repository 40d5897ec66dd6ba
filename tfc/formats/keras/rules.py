"""The table of layer rules, with the options that each understands."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

REQUIRED: Any = object()  # In place of an option's default.

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What any layer may state, and what matters only for training or for making new weights.
_COMMON = frozenset(
    ("name", "trainable", "dtype", "batch_shape", "input_shape", "dynamic", "autocast", "seed")
)
_TRAINING_ENDINGS = ("initializer", "regularizer", "constraint")


class Rule(NamedTuple):
    """How to build one class of layer. `rule` explains the fields."""

    build: Callable[..., Any]
    options: Mapping[str, Any]
    fixed: Mapping[str, Any]
    ignored: frozenset[str] | None
    keeps_mask: bool
    casts: bool
    quantized: tuple[str, ...] = ()

    def not_understood(self, config: Mapping[str, Any]) -> list[str]:
        """Return the options of a config that might change the result, and that `build` lacks."""
        return [
            key
            for key, value in config.items()
            if value is not None and key not in self.options and not self._is_harmless(key, value)
        ]

    def takes(self, argument: str) -> bool:
        """Whether `build` names this argument of a call."""
        return argument in self.signature().parameters

    def signature(self) -> inspect.Signature:
        """Return the signature of `build`."""
        if self.build not in _SIGNATURES:
            _SIGNATURES[self.build] = inspect.signature(self.build)
        return _SIGNATURES[self.build]

    def _is_harmless(self, key: str, value: Any) -> bool:
        if key in self.fixed:
            return bool(value == self.fixed[key])
        if self.ignored is None:
            return True
        return key in _COMMON or key in self.ignored or key.endswith(_TRAINING_ENDINGS)


# Of `layers`. They are imported in turn until one has the rule, so a model pays for what it uses.
_MODULES = (
    "models",
    "core",
    "activations",
    "convolution",
    "normalization",
    "merging",
    "reshaping",
    "pooling",
    "training",
    "local",
    "scaling",
    ".lambdas.rule",  # Beside `layers`, on which it builds.
    "recurrent",
    "wrappers",
    "attention",
    "ops.keras_arrays",
    "ops.tensorflow",
    "ops.keras_networks",
    "images",
    "categories",
    "lookups",
    "text",
    "audio",
    "feature_columns",
    "addons",
    "compression",
)
_RULES: dict[str, Rule] = {}
_SIGNATURES: dict[Callable[..., Any], inspect.Signature] = {}


def rule(
    *class_names: str,
    options: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    ignored: Iterable[str] | None = (),
    keeps_mask: bool = False,
    casts: bool = True,
    quantized: Iterable[str] = (),
) -> Callable[[_Function], _Function]:
    """Enter `build(layer, *args, **kwargs)` as the rule for these classes.

    It takes the arguments of Keras's call, and returns an `Output` or a nest of them. If it names
    `mask`, that is the mask of its first argument. `training=True` is refused unless it is named.

    - `options`: what it reads as `layer[key]`, each with the value of a missing or null one.
    - `fixed`: options that are understood at this one value only.
    - `ignored`: options that cannot change the result; None for all. Any other is an error.
    - `keeps_mask`: the result has the mask of the first input.
    - `casts`: floating-point inputs are first cast to `layer.dtype`.
    - `quantized`: the modes of Keras 3's `quantize` that it builds, such as "int8".
    """

    def enter(build: _Function) -> _Function:
        harmless = None if ignored is None else frozenset(ignored)
        entry = Rule(
            build, options or {}, fixed or {}, harmless, keeps_mask, casts, tuple(quantized)
        )
        _RULES.update(dict.fromkeys(class_names, entry))
        return build

    return enter


def find(class_name: str) -> Rule | None:
    """Return the rule for a class. An operation of Keras 3 is called "ops.Add", and so on."""
    for module in _MODULES:
        if class_name in _RULES:
            break
        importlib.import_module(f".{module}", f"{__package__}.layers")
    return _RULES.get(class_name)
