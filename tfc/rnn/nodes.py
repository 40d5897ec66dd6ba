"""The record of each call of a cell, and the links between calls."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from tfc.graph import nest
from tfc.graph.operation import Operation, Output

if TYPE_CHECKING:
    from tfc.rnn.layer import Layer

# Keyed by address, so that the table keeps no graph alive. A node keeps its own keys valid.
_makers: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


class Metric(NamedTuple):
    """A scalar that a cell reports under a name."""

    name: str
    value: Output


class Node:
    """One call of `layer`: its `inputs`, `outputs` and `mask`, and what it added on the side.

    `inbound_layers` are the other cells whose outputs it took as inputs.
    """

    def __init__(self, layer: Layer, inputs: Any, mask: Output | None) -> None:
        self.layer = layer
        self.inputs = inputs
        self.input_shape = _shapes(inputs)
        self.mask = mask
        self.outputs: Any = None
        self.output_shape: Any = None
        self.inbound_layers: list[Layer] = []
        self.losses: list[Output] = []
        self.metrics: list[Metric] = []
        self.updates: list[Operation] = []
        # Found now, before an inner cell's call can claim the same tensors.
        self._sources = _makers_of(inputs)
        self._inner: list[Node] = []

    def _record(self, outputs: Any) -> None:
        """Enter the finished call in its layer's history, and in that of the layers before it."""
        self.outputs, self.output_shape = outputs, _shapes(outputs)
        self.layer._inbound.append(self)
        self.inbound_layers = list(dict.fromkeys(source.layer for source in self._sources))
        for layer in self.inbound_layers:
            layer._outbound.append(self)
        # A wrapper may hand on its cell's output as it is; then both have made it.
        self._inner = _makers_of(outputs)
        _makers.update((_key(output), self) for output in nest.flatten(outputs))

    def __repr__(self) -> str:
        return f"<tfc.rnn.Node of {self.layer.name!r}: {self.input_shape} -> {self.output_shape}>"


def _shapes(tensors: Any) -> Any:
    return nest.map_leaves(lambda tensor: tensor.shape, tensors)


def _key(output: Output) -> Hashable:
    return hash(output.operation), output.index


def _makers_of(tensors: Any) -> list[Node]:
    found = filter(None, (_makers.get(_key(tensor)) for tensor in nest.flatten(tensors)))
    return [node for maker in found for node in (maker, *maker._inner)]
