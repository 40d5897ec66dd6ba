"""What all optimisers share: gradients, clipping, slots, ordering and the step counter."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict

from tfc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, listing
from tfc.graph import building, initializing
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import check_name
from tfc.graph.symbolic import Symbolic
from tfc.graph.variable import Variable, read_rows, write_rows
from tfc.graphdef.names import FLOAT32_COPY
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import compatible, shape_text
from tfc.train import clipping
from tfc.train.decay import Exclusions, WeightDecay
from tfc.train.rows import as_rows
from tfc.train.scalars import Scalar, as_tensor, checked

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

LearningRate: TypeAlias = Scalar | Callable[[Output], Scalar]
Change: TypeAlias = tuple[Output, list[Output]]  # What to subtract, and the slots' new values.


class Options(TypedDict, total=False):
    """The keywords that every optimiser passes on to `Optimizer`."""

    clip_value: Scalar | None
    clip_norm: Scalar | None
    global_clip_norm: Scalar | None
    weight_decay: Scalar | None
    exclude_from_weight_decay: Exclusions
    step: Variable | None
    name: str | None


class _Writes(NamedTuple):
    """What a step does to a weight and its slots: to some rows, or for None to all."""

    rows: Output | None
    new: dict[Variable, Output]
    subtracted: dict[Variable, Output]

    def operations(self) -> list[Operation]:
        new, subtracted, rows = self.new.items(), self.subtracted.items(), self.rows
        if rows is None:
            return [x.assign(y) for x, y in new] + [x.assign_sub(y) for x, y in subtracted]
        updated = [write_rows(x, "Update", rows, y) for x, y in new]
        return updated + [write_rows(x, "Sub", rows, y) for x, y in subtracted]


class Optimizer:
    """The base of the optimisers. One serves one graph, and all its state is ordinary variables.

    - `learning_rate`: a number, a scalar tensor, or a function from the float32 step to either.
    - `clip_value`, `clip_norm`, `global_clip_norm`: limits on each element, on each gradient's
      norm and on their joint norm, applied in that order.
    - `weight_decay`: each update first takes `learning_rate * weight_decay` of a variable off it.
      `exclude_from_weight_decay` spares variables, and those whose names match a pattern.
    - `step`: an integer variable to count updates in, in place of a new "global_step".
    - `name`: the scope of the ops and the suffix of the slots; by default the class's name.
    """

    _is_fused = True  # Whether `_apply` has one op that does what `_change` spells out.
    _spares_unused_rows = False  # Whether a zero gradient leaves a weight and its slots alone.

    def __init__(
        self,
        learning_rate: LearningRate,
        *,
        clip_value: Scalar | None = None,
        clip_norm: Scalar | None = None,
        global_clip_norm: Scalar | None = None,
        weight_decay: Scalar | None = None,
        exclude_from_weight_decay: Exclusions = (),
        step: Variable | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(learning_rate):
            learning_rate = checked("learning_rate", learning_rate)
        if step is not None and not (
            isinstance(step, Variable) and step.dtype.is_integer and step.shape == ()
        ):
            raise InvalidArgumentError(f"step must be a scalar integer Variable, got {step!r}")
        self.learning_rate = learning_rate
        self.name = check_name(name or type(self).__name__.lstrip("_"))
        limits = (
            ("clip_value", clip_value, clipping.clip_by_value),
            ("clip_norm", clip_norm, clipping.clip_by_norm),
            ("global_clip_norm", global_clip_norm, clipping.clip_by_global_norm),
        )
        self._clips = [
            (clip, checked(keyword, limit, positive=True))
            for keyword, limit, clip in limits
            if limit is not None
        ]
        self._decay = WeightDecay(weight_decay, exclude_from_weight_decay)
        self._step = self._given_step = step
        self._slots: dict[Variable, dict[str, Variable]] = {}
        self._shared: dict[str, Variable] = {}

    @property
    def step(self) -> Variable:
        """The count of updates. Raises `FailedPreconditionError` while there is no graph yet."""
        if self._step is None:
            raise FailedPreconditionError(
                f"{self.name} has no step counter yet. Call minimize() first, or pass step=."
            )
        return self._step

    @property
    def variables(self) -> list[Variable]:
        """The optimiser's state so far: the step counter, shared values and slots."""
        slots = [slot for named in self._slots.values() for slot in named.values()]
        counter = [] if self._step is None else [self._step]
        return [*counter, *self._shared.values(), *slots]

    def initializer(self) -> Operation:
        """Return an op that starts the optimiser's own state afresh, and changes no weight.

        A `step` that was given is not its own. Raises `FailedPreconditionError` before `minimize`.
        """
        g = self.step.graph
        own = [variable for variable in self.variables if variable is not self._given_step]
        with building.outermost(g), building.scoped(g, prefix="", devices=()):
            return g.group(initializing.assignments(g, own), name=f"{self.name}/init")

    def slot(self, variable: Variable, name: str) -> Variable:
        """Return the state kept for a variable, such as Adam's "m". Raises `NotFoundError`."""
        named = self._slots.get(variable, {})
        if name not in named:
            raise NotFoundError(
                f"{self.name} has no slot {name!r} for {variable!r}. It has: {listing(named)}."
            )
        return named[name]

    def minimize(
        self, loss: Output, variables: Variable | Iterable[Variable] | None = None
    ) -> Operation:
        """Return an op that takes one step down the sum of `loss`.

        `variables` are by default `graph.trainable_variables`, which holds no loaded ones. `loss`,
        if fetched in the same run, is that from before the step. Raises `InvalidArgumentError` if
        none of them affects it.
        """
        pairs = self.compute_gradients(loss, variables)
        return self._update(pairs, after=[loss], by_rows=True)

    def compute_gradients(
        self, loss: Output, variables: Variable | Iterable[Variable] | None = None
    ) -> list[tuple[Output | None, Variable]]:
        """Return (gradient, variable) pairs, not yet clipped; None for an unused variable."""
        if not isinstance(loss, Output):
            raise TypeError(f"the loss must be an Output, got {type(loss).__name__}")
        if not loss.dtype.is_floating:
            raise InvalidArgumentError(f"the loss must be floating-point, got {loss!r}")
        if variables is None:
            variables = loss.graph.trainable_variables
        listed = [variables] if isinstance(variables, Variable) else variables
        chosen = list(dict.fromkeys(map(_checked_variable, listed)))
        if not chosen:
            raise InvalidArgumentError(
                "there is no trainable variable. Add one with Graph.variable, or for a loaded "
                "model pass variables=model.trainable_variables; a frozen graph has none until "
                "GraphEditor.unfreeze makes them."
            )
        return list(zip(loss.graph.add_gradients(loss, chosen), chosen, strict=True))

    def apply_gradients(
        self, pairs: Iterable[tuple[Any, Variable]], *, by_rows: bool = False
    ) -> Operation:
        """Return an op that clips the gradients, updates each variable and counts the step.

        Pairs whose gradient is None are left out. Raises `InvalidArgumentError` if all are.
        `by_rows` updates embeddings as `minimize` does: from the rows that make up a gradient, so
        a value that is fed in the gradient's place has no effect.
        """
        return self._update(list(pairs), after=[], by_rows=by_rows)

    def _update(
        self, pairs: list[tuple[Any, Variable]], after: list[Output], by_rows: bool
    ) -> Operation:
        given = _by_variable(pairs)
        g = self._bind(given)
        with g.name_scope(self.name):
            found = [self._gradient(variable, x, by_rows) for variable, x in given.items()]
            gradients: list[Any] = [gradient for _, gradient in found]
            for clip, limit in self._clips:
                gradients = clip(gradients, limit)
            rate = self._rate(g)
            # No weight may change while the loss or another gradient can still read it.
            ready = g.group([*after, *gradients, rate], name="ready")
            updates: list[Operation] = []
            changes: dict[Variable, _Writes] = {}
            for variable, (rows, _), gradient in zip(given, found, gradients, strict=True):
                with _beside(variable), g.control_dependencies(ready):
                    own_rate = like(variable, rate)[0]
                    if rows is None and self._is_fused and _suits_fused_ops(variable):
                        updates.append(self._fused(variable, gradient, own_rate))
                    else:
                        changes[variable] = self._spelt_out(variable, rows, gradient, own_rate)
            if changes:
                # A gradient may share its memory with a reference variable, which changes in place.
                values = [(each.new, each.subtracted) for each in changes.values()]
                computed = g.group([updates, values], name="computed")
                for variable, writes in changes.items():
                    with _beside(variable), g.control_dependencies(computed):
                        updates += writes.operations()
            with g.control_dependencies(updates):
                counted = [self.step.assign_add(1), *self._finish()]
            return g.group(counted, name="update")

    def _gradient(
        self, variable: Variable, given: Any, by_rows: bool
    ) -> tuple[Output | None, Output]:
        """Return the rows that need an update, or None for all, and their gradient."""
        rows, gradient = None, _checked_gradient(given, variable)
        if by_rows and self._spares_unused_rows and self._decay.of(variable) is None:
            rows, gradient = as_rows(gradient) or (None, gradient)
        with variable.graph.device(gradient.device):
            return rows, like(variable, gradient)[0]

    def _fused(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        decayed = []
        if (strength := self._decay.of(variable)) is not None:
            decayed = [variable.assign_sub(variable * (rate * like(variable, strength)[0]))]
        with variable.graph.control_dependencies(decayed):
            return self._apply(variable, gradient, rate)

    def _spelt_out(
        self, variable: Variable, rows: Output | None, gradient: Output, rate: Output
    ) -> _Writes:
        g, kept = variable.graph, self._slots_for(variable)
        stored, *slots = (_read(x, rows) for x in (variable, *kept))
        value, copy = stored, None
        if working_dtype(variable) is not variable.dtype:
            # In 16 bits a small step would be rounded away. The copy counts only where it rounds
            # to the weight, so a weight that was set or restored by itself is never undone.
            copy = self._slot(variable, FLOAT32_COPY, suffix=FLOAT32_COPY)
            exact = _read(copy, rows)
            is_current = g.equal(g.cast(exact, variable.dtype), stored)
            value = g.select_v2(is_current, exact, g.cast(stored, copy.dtype))
        if (strength := self._decay.of(variable)) is None:
            step, slots = self._change(value, gradient, rate, *slots)
        else:
            decay = value * (rate * like(variable, strength)[0])
            step, slots = self._change(value - decay, gradient, rate, *slots)
            step += decay
        new = dict(zip(kept, slots, strict=True))
        if copy is None:
            return _Writes(rows, new, {variable: step})
        exact = value - step
        return _Writes(rows, new | {copy: exact, variable: g.cast(exact, variable.dtype)}, {})

    def _bind(self, variables: Iterable[Variable]) -> Graph:
        """Return the one graph of `variables`, with the step counter in it."""
        first, *others = variables
        g = first.graph
        if any(other.graph is not g for other in (*others, *self.variables[:1])):
            raise InvalidArgumentError(
                "an optimiser serves the variables of one graph; make a new one for each graph"
            )
        if self._step is None:
            with _beside(first), g.name_scope(None):
                self._step = g.variable(0, dtypes.int64, "global_step")
        return g

    def _rate(self, g: Graph) -> Output:
        rate = self.learning_rate
        if callable(rate):
            rate = checked("the scheduled rate", rate(g.cast(self.step, dtypes.float32)))
        return g.convert(rate, dtypes.float64 if isinstance(rate, float) else None)

    def _slot(
        self, variable: Variable, name: str, value: float = 0.0, suffix: str = ""
    ) -> Variable:
        """Return a slot, made at first use. TensorFlow 1 names them "w/Adam", "w/Adam_1"."""
        named, g = self._slots.setdefault(variable, {}), variable.graph

        def filled() -> Output:
            with g.name_scope(f"{variable.name}/{self.name}/initial"):
                shape: Any = variable.shape
                if shape is None or None in shape:
                    shape = g.shape(first_value(variable))
                sizes = g.convert(shape, dtypes.int32)
                return g.fill(sizes, g.constant(value, working_dtype(variable)))

        if name not in named:
            with g.name_scope(None):
                named[name] = g.variable(
                    filled, None, f"{variable.name}/{suffix or self.name}", False
                )
        return named[name]

    def _slots_for(self, variable: Variable) -> list[Variable]:
        """Return a variable's slots. The order in which they are made decides their names."""
        return []

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        """The update rule in plain ops, which serves any variable, or some of its rows."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule; use SGD, Adam, ...")

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        """Add one op that updates a resource variable and its slots."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule; use SGD, Adam, ...")

    def _finish(self) -> list[Operation]:
        """Add the ops that follow the updates of all variables."""
        return []

    def __repr__(self) -> str:
        return f"<tfc.train.{type(self).__name__} learning_rate={self.learning_rate!r}>"


def working_dtype(x: Symbolic) -> DType:
    """Return the dtype of a weight's slots and arithmetic. 16 bits cannot hold 0.999, or 1e-8."""
    return dtypes.float32 if x.dtype in (dtypes.float16, dtypes.bfloat16) else x.dtype


def like(x: Symbolic, *values: Scalar) -> list[Output]:
    """Return settings as tensors to compute with a weight."""
    return [as_tensor(x.graph, value, working_dtype(x)) for value in values]


def first_value(variable: Variable) -> Output:
    """Return what a variable holds at the start. It cannot be read in the run that sets that."""
    return variable.initial_value if type(variable) is Variable else variable.read()


def _suits_fused_ops(variable: Variable) -> bool:
    return variable.resource.dtype is dtypes.resource and working_dtype(variable) is variable.dtype


def _read(variable: Variable, rows: Output | None) -> Output:
    return variable.read() if rows is None else read_rows(variable, rows)


def _beside(variable: Variable) -> AbstractContextManager[object]:
    """An update and its slots must be where the variable is, whatever scope is open."""
    return building.only_on(variable.graph, variable.device)


def _checked_variable(variable: object) -> Variable:
    if not isinstance(variable, Variable):
        raise TypeError(f"only a Variable can be trained, got {variable!r}")
    return variable


def _by_variable(pairs: list[tuple[Any, Variable]]) -> dict[Variable, Any]:
    given: dict[Variable, Any] = {}
    for gradient, variable in pairs:
        if _checked_variable(variable) in given:
            raise InvalidArgumentError(f"{variable.name!r} has two gradients; add them up first")
        if gradient is not None:
            given[variable] = gradient
    if not given:
        raise InvalidArgumentError(
            f"no variable has a gradient (tried: {listing(v.name for _, v in pairs)}). "
            "The loss must depend on one through differentiable ops."
        )
    return given


def _checked_gradient(value: Any, variable: Variable) -> Output:
    if not (variable.dtype.is_floating or variable.dtype.is_complex):
        raise InvalidArgumentError(f"{variable!r} cannot be trained: it is not floating-point")
    gradient = variable.graph.convert(value, variable.dtype)
    if not compatible(gradient.shape, variable.shape):
        raise InvalidArgumentError(
            f"the gradient of {variable.name!r} must have shape {shape_text(variable.shape)}, "
            f"got {shape_text(gradient.shape)}"
        )
    return gradient
