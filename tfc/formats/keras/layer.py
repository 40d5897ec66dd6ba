"""`Layer`: what a rule is given, and how a rule is applied."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tfc.errors import Error, ModelFormatError, listing
from tfc.formats.keras import configs, releases, rules
from tfc.formats.keras.configs import Spec
from tfc.formats.keras.topology import flatten
from tfc.formats.keras.weights import Sizes, Weights
from tfc.graph import building, nest
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.graph.scopes import as_name
from tfc.graphdef import limits
from tfc.handles import dtypes, shapes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType

CustomLayers: TypeAlias = Mapping[str, Callable[..., Any] | Mapping[str, Any]]

# What a config that Keras would not have written makes a rule raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class Build:
    """What all the layers of one file share."""

    def __init__(self, label: str, writers: list[releases.Release], given: CustomLayers) -> None:
        self.label, self.writers, self.given = label, writers, given
        self.version = writers[-1].version
        self.custom = {key: item for key, item in given.items() if callable(item)}
        self.graph = Graph()
        self.masks: dict[Output, Output] = {}
        self.arrays: dict[str, tuple[Array, bool]] = {}  # By node: the value, and if it trains.
        self.stand_ins: dict[int, tuple[Array, Output]] = {}  # Of what `custom_layers=` is given.
        self.results: dict[str, list[Output]] = {}  # By the name that their node will have.
        self.named: dict[str, str] = {}  # The node of each layer, as in "model/layer".
        self.layers: list[Layer] = []
        # Why each layer was left out, by its names; None where every layer must be built.
        self.unbuilt: dict[str, ModelFormatError] | None = None
        self.forms: dict[Output, Any] = {}  # Of each ragged or sparse tensor, by its values.
        self.apply_to_forms: Callable[..., Any] | None = None  # Set with the first of them.
        self.layouts: set[str] = set()  # Each `data_format` that the file states.
        self.halves: set[Output] = set()  # The results that Keras has in float16.
        self.lambdas: dict[str, str] = {}  # By layer, the sentence on what its code was read as.
        self.closures: dict[Any, str] = {}  # A layer for each Lambda and input that has one.
        self.calls = 0
        self.last_mask: Output | None = None  # That a layer was called with.
        self.has_masked_branches = False

    def config_of(self, spec: Spec) -> dict[str, Any]:
        """Return a layer's config, with the options that the user states for it."""
        config = dict(spec.config)
        for key in (spec.saved_class, spec.class_name, spec.name):
            if isinstance(options := self.given.get(key), Mapping):
                config.update(options)
        return config


class Layer:
    """One layer of a file. `layer[key]` is an option, and calling it adds its ops."""

    def __init__(
        self,
        build: Build,
        spec: Spec,
        weights: Weights,
        parent: Layer | None = None,
        rule: rules.Rule | None = None,
    ) -> None:
        self.build, self.spec, self.weights = build, spec, weights
        self.graph = build.graph
        self.version = build.version  # Of the Keras that wrote the file, such as (2, 2, 4).
        self.name, self.class_name = spec.name, spec.class_name
        self.config = dict(spec.config) if rule else build.config_of(spec)
        self.subject = f"the {spec.saved_class} layer {self.name!r} in {build.label}"
        self.recorded: Sizes | None = None  # The shape of this call's result, if the file has it.
        self.trainable: bool = spec.config.get("trainable") is not False
        self.path = as_name(self.name)  # Where its weights lie in the graph.
        self.full_name = self.name
        # What a wrapper does to each weight of this layer, given with its name.
        self.adjust: Callable[[str, Output], Output] | None = None
        if parent is not None:
            self.full_name, self.adjust = parent.name_within(self.name), parent.adjust
            self.trainable &= parent.trainable
            self.path = f"{parent.path}/{self.path}" if parent.path else self.path
        self.cache: dict[Any, Any] = {}  # What a rule keeps for a shared layer's next call.
        self.rule = rule or self._find_rule()
        if unknown := self.rule.not_understood(self.config):
            stated = listing(f"{key}={self.config[key]!r:.80}" for key in unknown)
            self.refuse(f"has options that tfc does not understand: {stated}")
        mode, is_quantized, _ = configs.policy_of(self.config).partition("_from_")
        if is_quantized and self.rule.ignored is not None and mode not in self.rule.quantized:
            self.refuse(f"is quantised to {mode}, which tfc does not build")
        build.layers.append(self)

    def __getitem__(self, option: str) -> Any:
        default = self.rule.options[option]
        value = self.config.get(option)
        if value is None and default is rules.REQUIRED:
            self.refuse(f"lacks the option {option!r}")
        return default if value is None else value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Add the layer's ops in the current scope, and return its result."""
        try:
            if self.build.apply_to_forms is not None:
                return self.build.apply_to_forms(self, self._apply, args, kwargs)
            return self._apply(args, kwargs)
        except ModelFormatError:
            raise
        except (Error, *MALFORMED) as error:
            cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise ModelFormatError(f"{self.subject} cannot be built: {cause}") from error

    def name_within(self, name: str) -> str:
        """Return the full name of a layer in this one."""
        return f"{self.full_name}/{name}" if self.path else name

    def next_node(self, name: str) -> str:
        """Return the name of the node for the next call of a layer in this one."""
        build, prefix = self.build, building.scope(self.graph).prefix
        build.calls += 1
        if build.calls > limits.LAYER_CALLS:
            raise ModelFormatError(
                f"{build.label} calls layers more than {limits.LAYER_CALLS} times, the limit"
            )
        nodes: list[str] = self.cache.setdefault(("calls", prefix, name), [])
        if nodes:
            nodes.append(f"{nodes[0]}/call_{len(nodes) + 1}")
        else:
            nodes.append(prefix + building.unique_name(self.graph, as_name(name)))
        return nodes[-1]

    def call_as(self, node: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the layer in a scope of its own, and note its results under that name."""
        build, graph = self.build, self.graph
        with building.scoped(graph, prefix=f"{node}/"):
            result = self(*args, **kwargs)
        tensors = [x for x in flatten(result) if isinstance(x, Output)]
        if tensors and building.target(graph) is graph:
            build.results[node] = tensors
            is_taken = self.full_name in build.named or self.full_name in (build.unbuilt or ())
            build.named[node if is_taken else self.full_name] = node
        if configs.policy_of(self.config) in ("float16", "mixed_float16"):
            build.halves.update(x for x in tensors if x.dtype is dtypes.float32)
        return result

    def has(self, habit: releases.Habit) -> bool:
        """Whether the Keras that wrote the file does this. Ask only where the answer matters."""
        *others, answer = map(habit.of, self.build.writers)
        if habit.must_be_known and any(other != answer for other in others):
            raise ModelFormatError(
                f"{self.subject} computes different things in different releases of Keras 3, and "
                "the file does not say which wrote it. Add that to its JSON, as in "
                '"keras_version": "3.16.0", or load the model from a .keras file.'
            )
        return answer

    def ask(self, option: str, *values: Any) -> NoReturn:
        """Raise `ModelFormatError` for an option that Keras left out of the file."""
        example = {self.spec.saved_class: {option: values[0]}}
        raise ModelFormatError(
            f"{self.subject} may have had {option}={' or '.join(map(repr, values))}: the Keras "
            "that wrote it did not save which. Say so, by class or layer name, as in "
            f"custom_layers={example}."
        )

    @property
    def dtype(self) -> DType:
        """What the layer computes in. Half precision is computed in float32."""
        return dtypes.float64 if configs.policy_of(self.config) == "float64" else dtypes.float32

    def floats(self, x: Output) -> Output:
        """Return `x` in the layer's dtype."""
        return x if x.dtype is self.dtype else self.graph.cast(x, self.dtype)

    def array(
        self,
        name: str,
        shape: Sizes | None = None,
        *,
        at: Weights | None = None,
        trainable: bool = True,
    ) -> Array:
        """Return the layer's next stored array. `at` is `weights.child(...)` for an inner one's.

        Ask in the order of Keras's `weights`. A name that was asked for before gives that array.
        """
        if ("array", name) not in self.cache:
            weights = self.weights if at is None else at
            array = weights.take(name, shape, trainable and self.trainable)
            if array is None:
                raise ModelFormatError(
                    f"{self.subject} has no stored weight for its {name}. "
                    "The weights may be those of another model."
                )
            self.cache["array", name] = self._with_update(array, name, weights)
        found: Array = self.cache["array", name]
        if shape is not None and not shapes.compatible(found.shape, tuple(shape)):
            raise ModelFormatError(
                f"{self.subject} needs a {name} of shape {shapes.shape_text(tuple(shape))}, "
                f"but the stored one is {list(found.shape)}. The weights may be those of another "
                "model."
            )
        return found

    def weight(
        self,
        name: str,
        shape: Sizes | None = None,
        *,
        at: Weights | None = None,
        trainable: bool = True,
        value: Array | None = None,
    ) -> Output:
        """Return `array(name, shape, at=at)`, or else `value`, as a weight of the graph."""
        if ("weight", name) not in self.cache:
            array = self.array(name, shape, at=at, trainable=trainable) if value is None else value
            if array.dtype.kind not in "fiub":
                self.refuse(f"has a weight {name!r} of {array.dtype}, not of numbers")
            dtype = self.dtype if array.dtype.kind == "f" else dtypes.as_dtype(array.dtype)
            _, tensor = self.build.stand_ins.get(id(array), (None, None))
            with building.outermost(self.graph), building.scoped(self.graph, prefix=""):
                if tensor is None or tensor.dtype is not dtype:
                    # A stand-in: the array goes straight into the message, and so is copied once.
                    node = as_name(f"{self.path}/{name}".lstrip("/"))
                    tensor = self.graph.placeholder(dtype, array.shape, node)
                self.cache["weight", name] = self.adjust(name, tensor) if self.adjust else tensor
            trains = trainable and self.trainable and dtype.is_floating
            self.build.arrays[tensor.operation.name] = np.asarray(array, dtype.numpy), trains
        weight: Output = self.cache["weight", name]
        return weight

    def inner(self, entry: Mapping[str, Any], *attributes: str) -> Layer:
        """Return the layer that a config holds, whose weights Keras keeps under an attribute."""
        if ("inner", attributes) not in self.cache:
            spec = configs.spec_of(entry, self.version)
            self.cache["inner", attributes] = Layer(
                self.build, spec, self.weights.child(*attributes), self
            )
        layer: Layer = self.cache["inner", attributes]
        return layer

    def mask_of(self, value: Any) -> Any:
        """Return the mask of a tensor, or None; for a nest, a nest of those."""
        masks = self.build.masks
        return nest.map_leaves(lambda x: masks.get(x) if isinstance(x, Output) else None, value)

    def masked(self, x: Output, mask: Output | None) -> Output:
        """Return a tensor that equals `x` and has this mask."""
        if self.build.masks.get(x) == mask:
            return x
        y = self.graph.identity(x)
        if mask is not None:
            self.build.masks[y] = mask
        return self._formed_like(x, y)

    def refuse(self, problem: str, key: str | None = None) -> NoReturn:
        """Raise `ModelFormatError`. `problem` follows "the layer", as in "has no kernel"."""
        raise ModelFormatError(
            f"{self.subject} {problem}. To build it yourself, pass "
            f"custom_layers={{{key or self.name!r}: lambda x, config, weights: ...}}."
        )

    def _with_update(self, array: Array, name: str, weights: Weights) -> Array:
        """Merge LoRA's two factors, which only an HDF5 model keeps apart from their weight."""
        scope, slash, last = name.rpartition("/")
        left, right = (weights.pop(f"{scope}{slash}lora_{last}_{part}") for part in "ab")
        if left is None or right is None:
            return array
        rank = self.config.get("lora_rank")
        if not rank or array.dtype.kind != "f":
            self.refuse(f"has a LoRA update of its {name}, which only a .keras file has merged")
        return np.asarray(array + (self.config.get("lora_alpha") or rank) / rank * (left @ right))

    def _find_rule(self) -> rules.Rule:
        from tfc.formats.keras import custom

        if own := custom.rule_for(self):
            return own
        is_namesake = releases.is_namesake(self.spec, self.build.writers[-1])
        return (None if is_namesake else rules.find(self.class_name)) or custom.refuse(self)

    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rule = self.rule
        if self.has(releases.OVERRIDES_TRAINING):
            kwargs.pop("training", None)
        if not rule.takes("training") and kwargs.pop("training", None):
            self.refuse("is called with training=True, and tfc builds for inference")
        if not args and kwargs:  # Keras 3 keeps a first argument that was given by name.
            first = next((key for key in ("inputs", "sequences", "x") if key in kwargs), None)
            args = () if first is None else (kwargs.pop(first),)
        mask = kwargs.pop("mask", None)
        is_stated = isinstance(mask, list | tuple) and self.has(releases.KEEPS_EMPTY_MASKS)
        if not is_stated and all(leaf is None for leaf in nest.flatten(mask)):
            mask = self.mask_of(args[0]) if args else None
        if (first_mask := next(iter(nest.flatten(mask)), None)) is not None:
            self.build.last_mask = first_mask
        if rule.takes("mask"):
            kwargs["mask"] = mask
        try:
            rule.signature().bind(self, *args, **kwargs)
        except TypeError as error:
            self.refuse(f"is called with arguments that tfc does not understand ({error})")
        if rule.casts:
            args, kwargs = nest.map_leaves(self._autocast, (args, kwargs))
        result = rule.build(self, *args, **kwargs)
        if rule.keeps_mask:
            return self.masked(result, first_mask)
        return result

    def _autocast(self, x: Any) -> Any:
        if isinstance(x, Output) and x.dtype.is_floating and x.dtype is not self.dtype:
            return self.masked(self._formed_like(x, self.floats(x)), self.mask_of(x))
        return x

    def _formed_like(self, x: Output, y: Output) -> Output:
        """Return `y`, as ragged or sparse as `x` is."""
        if x in self.build.forms:
            self.build.forms[y] = self.build.forms[x]
        return y
