"""The rank that a tensor must have for the ops after it to run. Old graphs often declare none."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tfc.graphdef import kinds
from tfc.graphdef.messages import Node, data_inputs
from tfc.passes.lower import table
from tfc.passes.optimize.network import Network

_BY_SECOND_INPUT = kinds.Kind("Pad PadV2 MirrorPad Transpose Tile Slice")


def required(network: Network, nodes: Mapping[str, Node], framed: Container[str]) -> dict[str, int]:
    """Return ranks by edge. An op inside a branch may never run, and so demands nothing."""
    ranks: dict[str, int] = {}
    for name, node in reversed(list(nodes.items())):
        inputs, rank, row = data_inputs(node), ranks.get(name), table.row_of(node.op)
        if not inputs or name in framed:
            continue
        if row and row.rank:
            ranks[inputs[0]] = row.rank
        elif node.op in _BY_SECOND_INPUT and (listed := network.value(inputs[1])) is not None:
            ranks[inputs[0]] = len(listed) if listed.ndim else 0
        elif rank is None:
            continue
        elif node.op == "ExpandDims":
            ranks[inputs[0]] = max(0, rank - 1)
        elif node.op == "ConcatV2":
            ranks |= dict.fromkeys(inputs[:-1], rank)
        elif node.op in kinds.KEEPS_SHAPE and node.op != "IdentityN":
            ranks[inputs[0]] = rank
        elif node.op in kinds.BROADCASTING:  # Constants of fewer axes leave the rank to the other.
            values = list(map(network.value, inputs))
            unknown = [edge for edge, value in zip(inputs, values, strict=True) if value is None]
            if len(unknown) == 1 and all(x is None or x.ndim < rank for x in values):
                ranks[unknown[0]] = rank
    return ranks
