"""Recognising an activation or a layer norm by what it computes, however it is spelt.

Every exporter writes GELU, hard swish or a variance with other ops. So the few ops that lead from
one tensor to a node are brought into the form of `algebra`, and compared with the known functions.
"""

from __future__ import annotations

import math
from collections.abc import Container
from functools import cache
from typing import NamedTuple

import numpy as np

from tfc.graphdef import messages
from tfc.graphdef.messages import Node, attribute
from tfc.graphdef.walk import post_order
from tfc.handles.convert import Array
from tfc.passes.optimize import algebra
from tfc.passes.optimize.algebra import Formula, X, call, clip, relu
from tfc.passes.optimize.network import Network

_MOST_OPS = 24
_ELEMENTWISE = algebra.OPS - {"Mean"}
_SCALINGS = ("Mul", "RealDiv", "Div", "Neg")
_SUMS = ("Add", "AddV2", "Sub")
_MOST_TRAILING = (
    4  # Ops with a constant that may follow the one in which a function comes together.
)
_MOST_AFTER_MEAN, _MOST_AFTER_ROOT = 4, 5  # Steps to and from a layer norm's square root.


class Activation(NamedTuple):
    source: str
    name: str  # A key of `_activations()`, or the op Elu, Tanh or LeakyRelu.
    slope: float = 0.0
    is_only_reader: bool = True


class LayerNorm(NamedTuple):
    """(source - mean) / sqrt(variance + epsilon) * scale + shift, over the last axis."""

    source: str
    epsilon: float
    scale: Array
    shift: Array


@cache
def _activations() -> dict[str, list[Formula]]:
    """Return the spellings of each function that differ by more than the order of their ops."""
    sigmoids = [call("sigmoid", X), algebra.reciprocal(1 + call("exp", -X))]
    scaled, cubic = X / math.sqrt(2), math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)
    return {
        "Relu": [relu(X)],
        "Relu6": [clip(X, 0.0, 6.0)],
        "Sigmoid": sigmoids,
        "Swish": [X * sigmoid for sigmoid in sigmoids],
        "HardSwish": [X * clip(X + 3, 0.0, 6.0) / 6, X * clip(X / 6 + 0.5, 0.0, 1.0)],
        "Mish": [X * call("tanh", call("softplus", X))],
        "GeluExact": [X * (1 + call("erf", scaled)) / 2, X * call("erfc", -scaled) / 2],
        "GeluApproximate": [X * (1 + call("tanh", cubic)) / 2],
    }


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


def _may_end_at(network: Network, root: Node) -> bool:
    """A quick look, which spares a long chain of arithmetic the search."""
    node: Node | None = root
    for _ in range(_MOST_TRAILING):
        if node is None or node.op not in _ELEMENTWISE:
            return False
        variables = [edge for edge in node.input if network.value(edge) is None]
        if len(variables) != 1:
            return bool(variables)
        if node.op not in _SCALINGS:
            return False
        node = network.nodes.get(variables[0])
    return False


def _formula(network: Network, source: str, nodes: list[Node]) -> Formula | None:
    values = {source: X}
    try:
        for node in nodes:
            inputs = [values[x] if x in values else network.arrays[x] for x in node.input]
            values[node.name] = algebra.apply(node, inputs)
    except algebra.IntricateError:
        return None
    return values[nodes[-1].name]


def _constants(network: Network, nodes: list[Node]) -> list[Array]:
    edges = (edge for node in nodes if node.op != "Mean" for edge in node.input)
    return [value for value in map(network.value, edges) if value is not None]


def activation_at(network: Network, root: Node) -> Activation | None:
    """Return the activation that ends at `root`, if nothing else reads its inner results."""
    if root.op not in _ELEMENTWISE or (dtype := attribute(root, "T")).numpy.kind != "f":
        return None
    if root.op in ("Elu", "Sigmoid", "Tanh") and not messages.control_inputs(root):
        return Activation(root.input[0], root.op, 0.0, len(network.readers(root.input[0], 2)) == 1)
    is_reciprocal = "Div" in root.op and network.value(root.input[0]) is not None
    if root.op in (*_SCALINGS, *_SUMS) and not (is_reciprocal or _may_end_at(network, root)):
        return None
    rounding = 3 * float(np.finfo(dtype.numpy).eps)
    for source, nodes in reversed(_cones(network, root, _ELEMENTWISE)):
        rank = len(network.shape(source) or ())
        if any(x.size != 1 or x.ndim > rank for x in _constants(network, nodes)):
            continue
        if (found := _formula(network, source, nodes)) is None:
            continue
        names = {node.name for node in nodes}
        alone = all(reader.name in names for reader in network.readers(source))
        for name, spellings in _activations().items():
            if any(algebra.is_same(found, wanted, rounding) for wanted in spellings):
                return Activation(source, name, 0.0, alone)
        if slope := _leak(found):
            return Activation(source, "LeakyRelu", slope, alone)
    return None


def _leak(found: Formula) -> float | None:
    """Return the slope below zero, if this is a leaky rectifier."""
    for part in (found, *found.arguments_of("maximum")):
        for slope in (abs(c) for c in part.terms.values() if 0 < abs(c) < 1):
            spellings = (algebra.maximum(X, slope * X), relu(X) - slope * relu(-X))
            if any(algebra.is_same(found, wanted, 0.0) for wanted in spellings):
                return float(slope)
    return None


def layer_norm_after(network: Network, root_op: Node) -> tuple[Node, LayerNorm] | None:
    """Return the layer norm whose variance goes into a square root, with its last node."""
    nodes = [root_op] if _follows_mean(network, root_op) else []
    for _ in range(_MOST_AFTER_ROOT):
        readers = (reader for node in nodes for reader in network.readers(node.name, 3))
        nodes = list({x.name: x for x in readers if x.op in _ELEMENTWISE}.values())
        for node in nodes:
            if found := layer_norm_at(network, node):
                return node, found
    return None


def _follows_mean(network: Network, node: Node) -> bool:
    nodes = [node]
    for _ in range(_MOST_AFTER_MEAN):
        edges = (edge for node in nodes if node.op in _ELEMENTWISE for edge in node.input[:])
        nodes = [network.nodes[edge] for edge in set(edges) if edge in network.nodes]
        if any(node.op == "Mean" for node in nodes):
            return True
    return False


def layer_norm_at(network: Network, root: Node) -> LayerNorm | None:
    """Return the layer norm that ends at `root`, if nothing else reads its inner results."""
    for source, nodes in _cones(network, root, algebra.OPS):
        shape, means = network.shape(source), [node for node in nodes if node.op == "Mean"]
        if len(means) < 2 or not shape or not isinstance(width := shape[-1], int) or width < 2:
            continue
        constants = _constants(network, nodes)
        if any(x.ndim > len(shape) or x.size not in (1, width) for x in constants):
            continue
        if any(x.size > 1 and x.shape[-1] != width for x in constants):
            continue
        if not all(_is_over_last_axis(network, mean, len(shape)) for mean in means):
            continue
        found = _formula(network, source, nodes)
        for epsilon in {float(x.item()) for x in constants if x.size == 1 and 0 < x.item() < 1}:
            if found is not None and (weights := _scale_and_shift(found, epsilon)):
                return LayerNorm(source, epsilon, *(np.full(width, x) for x in weights))
    return None


def _is_over_last_axis(network: Network, mean: Node, rank: int) -> bool:
    axes = network.value(mean.input[1])
    keeps = attribute(mean, "keep_dims")
    return keeps and axes is not None and axes.ravel().tolist() in ([-1], [rank - 1])


def _scale_and_shift(found: Formula, epsilon: float) -> tuple[Array, Array] | None:
    mean = call("mean", X)
    moments = [call("mean", y**2) - call("mean", y) ** 2 for y in (X, X - mean)]
    # Only rounding could make those negative, so a floor of zero changes nothing.
    for variance in (call("mean", (X - mean) ** 2), *moments, *map(relu, moments)):
        spread = (variance + epsilon) ** -0.5
        (own,), (shared,) = (X * spread).terms, (mean * spread).terms
        terms = found.terms
        if terms.keys() - {()} == {own, shared} and np.all(terms[own] == -terms[shared]):
            return terms[own], terms.get((), 0.0)
    return None
