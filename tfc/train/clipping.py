"""Gradient clipping. Each function takes a list from `add_gradients`, and keeps its Nones."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.train.scalars import Scalar, as_tensor, checked


def global_norm(gradients: Iterable[Output | None]) -> Output:
    """Return the Euclidean norm of all the gradients as one vector.

    Raises `InvalidArgumentError` if there is none.
    """
    present = [gradient for gradient in gradients if gradient is not None]
    if not present:
        raise InvalidArgumentError("a norm needs at least one gradient that is not None")
    g = present[0].graph
    # Squares overflow in half precision.
    wide = dtypes.float64 if any(x.dtype is dtypes.float64 for x in present) else dtypes.float32
    halves = []
    for gradient in present:
        # So that one number, not the whole gradient, leaves its device.
        with g.device(gradient.device):
            halves.append(g.l2_loss(as_tensor(g, gradient, wide)))
    return g.sqrt(2 * g.add_n(halves), name="global_norm")


def clip_by_global_norm(gradients: Iterable[Output | None], limit: Scalar) -> list[Output | None]:
    """Return the gradients, scaled by one factor so that their joint norm is at most `limit`."""
    limit, gradients = checked("the limit", limit, positive=True), list(gradients)
    if all(gradient is None for gradient in gradients):
        return gradients
    factor = _shrinkage(global_norm(gradients), limit)
    return _each(gradients, lambda x: x * as_tensor(x.graph, factor, x.dtype))


def clip_by_norm(gradients: Iterable[Output | None], limit: Scalar) -> list[Output | None]:
    """Return the gradients, each scaled so that its own norm is at most `limit`."""
    limit = checked("the limit", limit, positive=True)
    return _each(
        gradients, lambda x: x * as_tensor(x.graph, _shrinkage(global_norm([x]), limit), x.dtype)
    )


def clip_by_value(gradients: Iterable[Output | None], limit: Scalar) -> list[Output | None]:
    """Return the gradients with every element held between `-limit` and `limit`."""
    limit = checked("the limit", limit, positive=True)

    def clip(gradient: Output) -> Output:
        bound = as_tensor(gradient.graph, limit, gradient.dtype)
        return gradient.graph.clip_by_value(gradient, -bound, bound)

    return _each(gradients, clip)


def _shrinkage(norm: Output, limit: Scalar) -> Output:
    bound = as_tensor(norm.graph, limit, norm.dtype)
    return bound / norm.graph.maximum(norm, bound)


def _each(
    gradients: Iterable[Output | None], change: Callable[[Output], Output]
) -> list[Output | None]:
    def beside(gradient: Output) -> Output:
        with gradient.graph.device(gradient.device):
            return change(gradient)

    return [None if gradient is None else beside(gradient) for gradient in gradients]
