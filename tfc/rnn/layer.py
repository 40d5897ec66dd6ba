"""The layer contract: a cell's names, weights, history and side results."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from tfc.errors import FailedPreconditionError, InvalidArgumentError
from tfc.graph import building
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.scopes import check_name
from tfc.graph.variable import Variable
from tfc.handles.dtypes import DType, DTypeLike, as_dtype
from tfc.handles.shapes import as_dims, shape_text
from tfc.rnn.nodes import Metric, Node
from tfc.rnn.spec import InputSpec
from tfc.train.initializers import Initializer, glorot_uniform

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

Regularizer: TypeAlias = Callable[[Output], Output]

# Where new weights go if not to the current device; set by `DeviceWrapper`.
weight_device: ContextVar[str] = ContextVar("weight_device", default="")


class NotCalledError(FailedPreconditionError, AttributeError):
    """A cell has no such property until its first call."""


class Options(TypedDict, total=False):
    """The keywords that a cell passes on to `Layer`."""

    name: str | None
    dtype: DTypeLike | None
    trainable: bool
    stateful: bool
    dynamic: bool
    activity_regularizer: Regularizer | None
    seed: int | None


class _Flag:
    """A switch that is set on all the cells inside a layer, and read by combining theirs."""

    def __init__(self, key: str, combine: Callable[[Iterable[bool]], bool], doc: str) -> None:
        self._key, self._combine, self.__doc__ = key, combine, doc

    def __get__(self, layer: Layer | None, owner: type) -> Any:
        if layer is None:
            return self
        return self._combine(getattr(part, self._key) for part in layer._family)

    def __set__(self, layer: Layer, value: bool) -> None:
        for part in layer._family:
            setattr(part, self._key, bool(value))


class Layer:
    """The bookkeeping of a cell. Lists cover the cells inside it too, each of them once."""

    stateful = _Flag("_stateful", any, "Whether a sequence starts where the previous run ended.")
    dynamic = _Flag("_dynamic", any, "Whether `call` must run anew in Python for each step.")
    supports_masking = _Flag("_supports_masking", all, "Whether masks and lengths are accepted.")

    def __init__(
        self,
        *,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        stateful: bool = False,
        dynamic: bool = False,
        activity_regularizer: Regularizer | None = None,
        seed: int | None = None,
    ) -> None:
        """`seed` fixes the weights that are made without an initialiser of their own."""
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self).__name__)
        self._name = check_name(words.lower().lstrip("_") if name is None else name)
        self._dtype = None if dtype is None else as_dtype(dtype)
        self._trainable, self._stateful, self._dynamic = trainable, stateful, dynamic
        self._supports_masking = True
        self._input_spec: InputSpec | None = None
        self._activity_regularizer = activity_regularizer
        self._default_initializer = glorot_uniform(seed)
        self._graph: Graph | None = None
        self._scope_name: str | None = None
        self._built = False
        self._weights: dict[Variable, bool] = {}  # True for those that `trainable` governs.
        self._inbound: list[Node] = []
        self._outbound: list[Node] = []
        # Takes what is added outside any call; during a call, that call's node does.
        self._outside_calls = self._current_node = Node(self, (), None)

    @property
    def name(self) -> str:
        """The name that was given, else the class's name in snake_case."""
        return self._name

    @property
    def graph(self) -> Graph | None:
        """The graph of the first call, and None before it."""
        return self._core._graph

    @property
    def scope_name(self) -> str | None:
        """The prefix of the weights and ops, like "rnn/lstm_cell"; None before the first call."""
        return self._core._scope_name

    @property
    def name_scope(self) -> AbstractContextManager[str]:
        """A `with` block that names new ops under `scope_name`. Raises before the first call."""
        return self._require_graph("name_scope").name_scope(f"{self.scope_name}/")

    @property
    def dtype(self) -> DType | None:
        """The dtype of the weights: as given, else that of the first input."""
        return self._core._dtype

    @property
    def built(self) -> bool:
        """Whether the weights exist."""
        return self._core._built

    @property
    def input_spec(self) -> InputSpec | None:
        """What every input must fit. The standard cells narrow it when they are built."""
        return self._input_layer._input_spec

    @input_spec.setter
    def input_spec(self, spec: InputSpec | None) -> None:
        self._input_layer._input_spec = spec

    @property
    def activity_regularizer(self) -> Regularizer | None:
        """A function of each output. Its result, divided by the batch size, joins `losses`."""
        return self._core._activity_regularizer

    @activity_regularizer.setter
    def activity_regularizer(self, regularizer: Regularizer | None) -> None:
        self._core._activity_regularizer = regularizer

    @property
    def submodules(self) -> tuple[Layer, ...]:
        """The cells that this one holds in attributes, at any depth."""
        return tuple(self._family[1:])

    @property
    def trainable(self) -> bool:
        """Whether optimisers take the weights. Setting it reaches the cells inside."""
        return self._core._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for part in self._family:
            part._trainable = bool(value)
            for weight, governed in part._weights.items():
                weight.trainable = governed and bool(value)

    @property
    def weights(self) -> list[Variable]:
        """All the variables, in the order in which each cell made them."""
        return [weight for part in self._family for weight in part._weights]

    @property
    def trainable_weights(self) -> list[Variable]:
        """Those of `weights` that optimisers take."""
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The rest of `weights`."""
        return [weight for weight in self.weights if not weight.trainable]

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights

    @property
    def inbound_nodes(self) -> list[Node]:
        """One `Node` for each call of this cell. A graph loop is one call."""
        return list(self._inbound)

    @property
    def outbound_nodes(self) -> list[Node]:
        """The calls of cells that took an output of this one as their input."""
        return list(self._outbound)

    @property
    def input(self) -> Any:
        """The input of the first call. This and the next five raise before there is one."""
        return self._first("input").inputs

    @property
    def output(self) -> Any:
        """The output of the first call."""
        return self._first("output").outputs

    @property
    def input_shape(self) -> Any:
        """The static shape of `input`."""
        return self._first("input_shape").input_shape

    @property
    def output_shape(self) -> Any:
        """The static shape of `output`."""
        return self._first("output_shape").output_shape

    @property
    def input_mask(self) -> Output | None:
        """Which rows of `input` count, or None if all do."""
        return self._first("input_mask").mask

    @property
    def output_mask(self) -> Output | None:
        """Which rows of `output` count: those of `input_mask`. The others are zero."""
        return self._first("output_mask").mask

    @property
    def losses(self) -> list[Output]:
        """The scalars from regularisers and `add_loss`, to be added to the training loss."""
        return [loss for node in self._all_nodes for loss in node.losses]

    @property
    def metrics(self) -> list[Metric]:
        """One `Metric` for each call of `add_metric`."""
        return [metric for node in self._all_nodes for metric in node.metrics]

    @property
    def updates(self) -> list[Operation]:
        """The ops that change kept state. Those of a call also run whenever its results do."""
        return [update for node in self._all_nodes for update in node.updates]

    def add_weight(
        self,
        name: str,
        shape: Iterable[int],
        initializer: Initializer | None = None,
        *,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        regularizer: Regularizer | None = None,
    ) -> Variable:
        """Return a new variable under the cell's scope; Glorot-uniform without `initializer`."""
        g, dims = self._require_graph("weights"), as_dims(shape)
        kind = as_dtype(dtype or self.dtype or "float32")
        value = (initializer or self._default_initializer)(dims, kind)
        if value.shape != dims:
            raise InvalidArgumentError(
                f"the initialiser of {name!r} gave shape {shape_text(value.shape)}, "
                f"not {shape_text(dims)}"
            )
        trainable = trainable and kind.is_floating
        with building.outermost(g), self.name_scope, g.device(weight_device.get()):
            weight = g.variable(value, kind, name, trainable and self.trainable)
            if regularizer is not None:
                self._outside_calls.losses.append(_total(g.convert(regularizer(weight.read()))))
        self._weights[weight] = trainable
        return weight

    def add_loss(self, value: Output) -> None:
        """Add the sum of `value` to `losses`. A graph loop gives the sum over its steps."""
        self._current_node.losses.append(_total(value))

    def add_metric(self, value: Output, name: str) -> None:
        """Add the mean of `value` to `metrics`. A graph loop gives the mean over its steps."""
        g = value.graph
        real = value if value.dtype.is_floating else g.cast(value, "float32")
        self._current_node.metrics.append(Metric(name, g.mean(g.reshape(real, [-1]), 0)))

    def add_update(self, operations: Any) -> None:
        """Add an op, or a sequence of them, to `updates`."""
        self._current_node.updates += as_operations(operations)

    @property
    def _core(self) -> Layer:
        """The layer that holds this one's settings: itself, or the cell within wrappers."""
        return self

    @property
    def _input_layer(self) -> Layer:
        """The innermost layer that takes this one's input."""
        return self

    @property
    def _family(self) -> list[Layer]:
        """This layer, then all those inside it, depth first."""
        found: dict[Layer, None] = {}
        pending: list[Any] = [self]
        while pending:
            item = pending.pop()
            if isinstance(item, Layer) and item not in found:
                found[item] = None
                pending += reversed(vars(item).values())
            elif isinstance(item, list | tuple | dict):
                pending += reversed(item.values() if isinstance(item, dict) else item)
        return list(found)

    @property
    def _all_nodes(self) -> list[Node]:
        return [node for part in self._family for node in (part._outside_calls, *part._inbound)]

    def _first(self, wanted: str) -> Node:
        nodes = self._inbound or self._core._inbound
        if not nodes:
            raise self._not_called(wanted)
        return nodes[0]

    def _require_graph(self, wanted: str) -> Graph:
        if self.graph is None:
            raise self._not_called(wanted)
        return self.graph

    def _not_called(self, wanted: str) -> NotCalledError:
        return NotCalledError(f"{self.name} has no {wanted} yet. Call it on a tensor first.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.scope_name or self.name!r}>"


def _total(value: Output) -> Output:
    g = value.graph
    return value if value.shape == () else g.sum(g.reshape(value, [-1]), 0)
