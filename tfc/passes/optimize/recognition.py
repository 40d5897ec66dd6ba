"""Recognising an activation or a layer norm by what it computes, however it is spelt.

Every exporter writes GELU, hard swish or a variance with other ops. So the few ops that lead from
one tensor to a node are evaluated on probe values, and compared with the known functions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from functools import cache
from typing import NamedTuple

import numpy as np

from tfc.graphdef import messages
from tfc.graphdef.messages import Node, attribute
from tfc.graphdef.walk import post_order
from tfc.handles.convert import Array
from tfc.passes.optimize import evaluation
from tfc.passes.optimize.evaluation import erfc, sigmoid, softplus
from tfc.passes.optimize.network import Network

_MOST_OPS = 24
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
    "Swish": lambda x: x * sigmoid(x),
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "GeluExact": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
    "GeluApproximate": lambda x: x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2,
}
# Dense where the functions bend, and far out to find any clipping.
_POSITIVE = np.concatenate([np.arange(0.013, 9, 0.11), np.geomspace(1e-4, 1e30, 35)])
_PROBES = np.concatenate([[-1.0, 0.0], _POSITIVE, -_POSITIVE])


class Activation(NamedTuple):
    source: str
    name: str  # A key of `_ACTIVATIONS`, or "LeakyRelu".
    slope: float = 0.0
    is_only_reader: bool = True


class LayerNorm(NamedTuple):
    """(source - mean) / sqrt(variance + epsilon) * scale + shift, over the last axis."""

    source: str
    epsilon: float
    scale: Array
    shift: Array


def _cones(network: Network, root: Node, ops: Container[str]) -> list[tuple[str, list[Node]]]:
    """Return each tensor that alone decides `root`, nearest first, with the ops between them."""

    def variables(name: str) -> list[str]:
        return [edge for edge in network.nodes[name].input if network.value(edge) is None]

    def is_inner(edge: str) -> bool:
        node = network.nodes.get(edge)
        return node is not None and node.op in ops and not messages.control_inputs(node)

    if not is_inner(root.name):
        return []
    found, inner, frontier = [], {root.name}, set(variables(root.name))
    while len(inner) <= _MOST_OPS and frontier:
        if len(frontier) == 1:
            order = post_order([root.name], lambda name: [x for x in variables(name) if x in inner])
            found.append((next(iter(frontier)), [network.nodes[name] for name in order]))
        # An op joins once all its readers have, so nothing else needs what lies between.
        ready = [
            edge
            for edge in sorted(frontier)
            if is_inner(edge) and all(reader.name in inner for reader in network.readers(edge))
        ]
        if not ready:
            break
        deepest = next(
            (e for e in ready if len(frontier) == 1 or not _feeds(network, e, frontier)), ready[0]
        )
        inner.add(deepest)
        frontier = (frontier | set(variables(deepest))) - inner
    return found


def _feeds(network: Network, edge: str, others: Container[str]) -> bool:
    return any(reader.name in others for reader in network.readers(edge))


def _evaluate(network: Network, source: str, nodes: list[Node], probes: Array) -> Array:
    values = {source: probes}
    for node in nodes:
        inputs = [values[x] if x in values else _as_row(network.arrays[x]) for x in node.input]
        if node.op == "Mean":
            values[node.name] = inputs[0].mean(-1, keepdims=True)
        else:
            values[node.name] = evaluation.with_numpy(node, inputs)
    return values[nodes[-1].name]


def _as_row(constant: Array) -> Array:
    return constant.astype(float).ravel()


def _constants(network: Network, nodes: list[Node]) -> list[Array]:
    edges = (edge for node in nodes if node.op != "Mean" for edge in node.input)
    return [value for value in map(network.value, edges) if value is not None]


def _agree(found: Array, wanted: Array) -> bool:
    return bool((np.abs(found - wanted) <= 1e-6 * np.abs(wanted) + 1e-7).all())


@cache
def _expected() -> dict[str, Array]:
    with np.errstate(all="ignore"):
        return {name: function(_PROBES) for name, function in _ACTIVATIONS.items()}


def activation_at(network: Network, root: Node) -> Activation | None:
    """Return the activation that ends at `root`, if nothing else reads its inner results."""
    for source, nodes in reversed(_cones(network, root, evaluation.ELEMENTWISE)):
        rank = len(network.shape(source) or ())
        if any(x.size != 1 or x.ndim > rank for x in _constants(network, nodes)):
            continue
        found = _evaluate(network, source, nodes, _PROBES)
        names = {node.name for node in nodes}
        alone = all(reader.name in names for reader in network.readers(source))
        for name, wanted in _expected().items():
            if _agree(found, wanted):
                return Activation(source, name, 0.0, alone)
        if 0 < (slope := -float(found[0])) < 1 and _agree(
            found, np.maximum(_PROBES, slope * _PROBES)
        ):
            return Activation(source, "LeakyRelu", slope, alone)
    return None


def layer_norm_at(network: Network, root: Node) -> LayerNorm | None:
    """Return the layer norm that ends at `root`, if nothing else reads its inner results."""
    for source, nodes in _cones(network, root, evaluation.ELEMENTWISE | {"Mean"}):
        shape, means = network.shape(source), [node for node in nodes if node.op == "Mean"]
        if len(means) < 2 or not shape or not isinstance(width := shape[-1], int) or width < 2:
            continue
        constants = _constants(network, nodes)
        if any(x.ndim > len(shape) or x.size not in (1, width) for x in constants):
            continue
        if any(x.size > 1 and x.shape[-1] != width for x in constants):
            continue
        if all(_is_over_last_axis(network, mean, len(shape)) for mean in means):
            small = {float(x.item()) for x in constants if x.size == 1 and 0 < x.item() < 0.5}
            for epsilon in sorted(small):
                if found := _fit_layer_norm(network, source, nodes, width, epsilon):
                    return found
    return None


def _is_over_last_axis(network: Network, mean: Node, rank: int) -> bool:
    axes = network.value(mean.input[1])
    keeps = attribute(mean, "keep_dims")
    return keeps and axes is not None and axes.ravel().tolist() in ([-1], [rank - 1])


def _fit_layer_norm(
    network: Network, source: str, nodes: list[Node], width: int, epsilon: float
) -> LayerNorm | None:
    """Two rows give the scale and the shift. Others, from tiny to huge, must then agree."""
    signs = np.resize([1.0, -1.0], width)
    spreads = np.array([0, 1, *np.geomspace(math.sqrt(epsilon) / 10, 1e8, 10)])[:, None]
    rows = np.sin(np.arange(12 * width).reshape(12, width) ** 1.5) * 3 + 0.7
    rows[1], rows[2:, 0] = signs, rows[2:, 0] + width  # An outlier finds any clipping.
    rows *= spreads
    normal = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + epsilon)
    found = _evaluate(network, source, nodes, rows)
    if found.shape != rows.shape:
        return None
    scale, shift = (found[1] - found[0]) / normal[1], found[0]
    return (
        LayerNorm(source, epsilon, scale, shift) if _agree(found, normal * scale + shift) else None
    )
