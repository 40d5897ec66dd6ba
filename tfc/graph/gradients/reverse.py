"""The reverse pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.arrays.sizes import shape_of
from tfc.errors import GradientError, InvalidArgumentError
from tfc.graph import building, constants, internals, nest
from tfc.graph.gradients import accumulation, registry
from tfc.graph.gradients.paths import Paths, carries
from tfc.graph.gradients.registry import Registration
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import as_name
from tfc.graph.variable import Variable
from tfc.graphdef.devices import parse_device
from tfc.handles import dtypes
from tfc.handles.shapes import compatible, shape_text

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_PASS_ON = Registration(lambda op, grad: grad, zeros=False)


def add_gradients(graph: Graph, ys: Any, xs: Any, grad_ys: Any) -> Any:
    """See `Graph.add_gradients`."""
    flat_xs = [_tensor(graph, x.resource if isinstance(x, Variable) else x) for x in _leaves(xs)]
    flat_ys = [_tensor(graph, y.read() if isinstance(y, Variable) else y) for y in _leaves(ys)]
    is_wrapped = isinstance(grad_ys, list | tuple) and len(grad_ys) == 1
    if isinstance(ys, list | tuple):
        if len(ys) == len(flat_ys) == 1 and not is_wrapped:
            grad_ys = [grad_ys]
    elif is_wrapped and len(flat_ys) == 1 and _is_whole(grad_ys[0], flat_ys[0]):
        (grad_ys,) = grad_ys
    weights = [None] * len(flat_ys)
    if grad_ys is not None:
        weights = nest.flatten_like(_opened(ys), grad_ys, "grad_ys, one for each y")
    with graph.name_scope(building.unique_name(graph, "gradients")):
        seeds = [_seed(graph, y, weight) for y, weight in zip(flat_ys, weights, strict=True)]
        grads = backpropagate(graph, flat_ys, seeds, flat_xs)
    for x, grad in zip(_leaves(xs), grads, strict=True):
        if isinstance(x, Variable) and grad is not None:
            grad.set_shape(x.shape)
    return nest.pack_like(_opened(xs), grads)


def _is_whole(item: Any, y: Output) -> bool:
    """Whether `[item]` lists the weights of `y`, rather than spells them as a single row."""
    if item is None or next(constants.symbols_in(item), None) is not None:
        return True
    rank = np.ndim(item)
    return constants.is_typed(item) if y.shape is None else rank != len(y.shape) - 1


def _opened(items: Any) -> Any:
    """An op stands for its output, or for the list of them."""

    def outputs(item: Any) -> Any:
        return (item[0] if len(item) == 1 else list(item)) if isinstance(item, Operation) else item

    return nest.map_leaves(outputs, items)


def _leaves(items: Any) -> list[Any]:
    return nest.flatten(_opened(items))


def _tensor(graph: Graph, item: Any) -> Output:
    if not isinstance(item, Output):
        raise TypeError(f"ys and xs are Outputs or Variables, got {item!r}")
    if not building.encloses(item.graph, building.target(graph)):
        building.capture(building.target(graph), item)  # Raises, and says where the tensor belongs.
    return item


def _seed(graph: Graph, y: Output, weight: Any) -> Output | None:
    if not carries(y):
        return None
    if y.dtype.is_opaque:
        if weight is None:
            raise InvalidArgumentError(f"{y.name!r} is a {y.dtype}, so it needs its own grad_ys")
        return graph.convert(weight)
    what = f"the grad_ys of {y.name!r}"
    with building.only_on(graph, y.device):
        seed = constants.convert(graph, 1 if weight is None else weight, y.dtype, "grad_y", what)
        if seed.shape == () != y.shape:
            return graph.fill(shape_of(y), seed)
    if not compatible(seed.shape, y.shape):
        shapes = f"{shape_text(y.shape)}, got {shape_text(seed.shape)}"
        raise InvalidArgumentError(f"{what} must be a scalar or have shape {shapes}")
    if seed.shape != y.shape and seed.operation.type == "Const":
        # The sizes of `y` show only in a run, where data of other sizes must not be summed as is.
        with building.only_on(graph, y.device):
            return graph.broadcast_to(seed, shape_of(y))
    return seed


def backpropagate(
    graph: Graph, ys: Sequence[Output], seeds: Sequence[Output | None], xs: Sequence[Output]
) -> list[Output | None]:
    """Return the gradient of each of `xs`, given that of each of `ys`.

    The ops go to what `graph` is building, which need not be where `xs` and `ys` are.
    """
    given = [(y, seed) for y, seed in zip(ys, seeds, strict=True) if seed is not None]
    paths = Paths([y for y, _ in given], xs)
    target = building.target(graph)
    parts: dict[Output, list[Output]] = {}

    def receive(x: Output, grad: Output) -> None:
        if not x.dtype.is_opaque and (shape := x.shape) != grad.shape:
            if not compatible(shape, grad.shape):
                shapes = f"{shape_text(shape)}, got {shape_text(grad.shape)}"
                raise InvalidArgumentError(f"the gradient of {x.name!r} needs shape {shapes}")
            grad.set_shape(shape)
        parts.setdefault(x, []).append(grad)

    def total(x: Output) -> Output | None:
        if len(found := parts.get(x, [])) > 1:
            with building.only_on(target, x.device or found[0].device):
                found[:] = [accumulation.add_up(target, found)]
        return found[0] if found else None

    with building.scoped(graph, body=target, colocated=()) as scope:
        for y, seed in given:
            if y in paths.live:
                receive(y, building.capture(target, seed))
        for op, inputs in reversed(paths.inputs.items()):
            prefix = f"{scope.prefix}{as_name(op.name)}_grad/"
            with building.scoped(graph, prefix=prefix, devices=(parse_device(op.device),)):
                grads = [total(y) for y in op]
                if all(grad is None for grad in grads):
                    continue
                wanted = [x in paths.live for x in inputs]
                found = _apply(_entry(op), op, grads, wanted)
                for x, grad, is_wanted in zip(inputs, found, wanted, strict=True):
                    if is_wanted and grad is not None:
                        receive(x, _checked(target, op, x, grad))
        return [total(x) for x in xs]


def _entry(op: Operation) -> Registration:
    op_type = op.type
    entry = _PASS_ON if op_type == "Placeholder" else registry.entry_of(op)
    if entry is None and op_type in internals.function_defs(op.graph):
        entry = registry.entries()["PartitionedCall"]
    if entry is None:
        raise GradientError(
            f"no gradient is registered for {op_type}, the type of {op.name!r}. Add one with "
            f"tfc.register_gradient({op_type!r}), or cut the path with Graph.stop_gradient."
        )
    return entry


def _apply(
    entry: Registration, op: Operation, grads: list[Output | None], wanted: list[bool]
) -> Any:
    assert entry.rule is not None  # `Paths` leaves out the ops that have none.
    for i, grad in enumerate(grads if entry.zeros else ()):
        if grad is None and carries(op[i]) and not op[i].dtype.is_opaque:
            grads[i] = accumulation.zeros_for(op[i])
    found = entry.rule(op, grads, wanted) if entry.selective else entry.rule(op, *grads)
    if found is None:
        return [None] * len(wanted)
    found = found if isinstance(found, list | tuple) else [found]
    if len(found) != len(wanted):
        raise GradientError(
            f"the rule for {op.type} gave {len(found)} gradients, but {op.name!r} has "
            f"{len(wanted)} inputs. Give None for an input that has no gradient."
        )
    return found


def _checked(target: Graph, op: Operation, x: Output, grad: Any) -> Output:
    if isinstance(grad, GradientError):
        raise grad
    dtype = None if x.dtype is dtypes.resource else x.dtype
    if type(grad) is Output and grad.graph is target and (dtype is None or grad.dtype is dtype):
        return grad
    what = f"the gradient that the rule for {op.type} gave for {x.name!r}"
    return constants.convert(target, grad, dtype, "Const", what)
