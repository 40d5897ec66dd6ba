"""Ops that fail a run in which a oneDNN kernel would go wrong. The file's graph then runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfc.graphdef import kinds
from tfc.graphdef.messages import Node, attribute, control_inputs
from tfc.handles import dtypes
from tfc.passes.optimize import sizes
from tfc.passes.optimize.inference import padding_of
from tfc.passes.optimize.network import Network

# Marks a guard. Without it, TensorFlow's optimiser drops an op that is only waited for.
_KEPT = "_grappler_do_not_remove"


def _guards_upstream(network: Network, node: Node, op: str) -> Iterator[Node]:
    """Yield the guards that have passed before `node` runs, going by first inputs."""
    source: Node | None = node
    while source is not None and source.op not in kinds.MERGES:
        for guard in map(network.source, control_inputs(source)):
            if guard is not None and guard.op == op and _KEPT in guard.attr:
                yield guard
        source = network.source(source.input[0]) if source.input else None


def against_empty(network: Network, conv: Node, window: Sequence[int]) -> list[str]:
    """Return what a convolution must wait for: an empty result would get its input's shape."""
    x, padding = conv.input[0], padding_of(conv)
    least = [1] * len(window)
    for axis, extent in enumerate(window[:-2] if padding else (), 1):
        span = (extent - 1) * attribute(conv, "dilations")[axis] + 1
        least[axis] = max(1, span - sum((padding or [])[axis]))
    needs = _minimums(network.shape(x), least)
    for guard in _guards_upstream(network, conv, "Slice") if needs else ():
        met = (
            _minimums(network.shape(guard.input[0]), (network.arrays[guard.input[1]] + 1).tolist())
            or {}
        )
        needs = {key: n for key, n in (needs or {}).items() if key not in met or met[key] < n}
    if needs == {}:
        return []
    last, size = (
        network.constant(conv, v, dtypes.int32) for v in ([n - 1 for n in least], [1] * len(least))
    )
    return ["^" + network.apply(conv, "Slice", x, last, size, Index=dtypes.int32, **{_KEPT: True})]


def _minimums(shape: sizes.Dims | None, least: Sequence[int]) -> dict[object, int] | None:
    """Return how large each unknown must be for a shape to be at least `least`, if that will do."""
    if shape is None or len(shape) != len(least):
        return None
    found: dict[object, int] = {}
    for dim, bound in zip(shape, least, strict=True):
        if isinstance(dim, sizes.Size):
            needed = -((dim.offset - int(bound) * dim.divisor) // dim.factor)
            found[dim.unknowns] = max(needed, found.get(dim.unknowns, 0))
        elif dim < bound:
            return None
    return found


def against_nan(network: Network, layer: Node) -> list[str]:
    """Return what a layer must wait for: oneDNN's rectifiers would turn a NaN input into 0."""
    if any(_guards_upstream(network, layer, "CheckNumerics")):
        return []
    rank = len(network.shape(layer.name) or ())
    total = network.apply(
        layer, "Sum", layer.input[0], network.constant(layer, range(rank), dtypes.int32)
    )
    return ["^" + network.apply(layer, "CheckNumerics", total, message="", **{_KEPT: True})]


def with_channels(network: Network, node: Node, x: str, count: int) -> str:
    """Return `x`, checked to have `count` channels. With fewer, the groups would change."""
    shape = network.shape(x)
    if shape and shape[-1] == count:
        return x
    return network.apply(node, "EnsureShape", x, shape=(None, None, None, count))
