"""Finding the resizes whose last bit shows.

To interpolate between whole numbers often gives a whole number or a half. If the result is then
rounded, an engine that is one bit off gives another integer.
"""

from __future__ import annotations

from collections.abc import Mapping

from tfc.graphdef import kinds
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure

_ROUNDS = kinds.Kind("Round Rint Floor Ceil")
_HANDS_ON = (_ROUNDS | kinds.COPIES | kinds.RESHAPES | kinds.ADDITIONS) | kinds.Kind(
    "Cast Mul Sub RealDiv Maximum Minimum ClipByValue Transpose Pad PadV2 Slice StridedSlice"
)


def rounded_resizes(nodes: Mapping[str, Node]) -> set[str]:
    """Return the names of the bilinear resizes whose results are made whole numbers."""
    if not (resizes := {name for name, node in nodes.items() if node.op == "ResizeBilinear"}):
        return resizes

    def sources(name: str) -> list[str]:
        is_followed = name in nodes and nodes[name].op in _HANDS_ON
        return list(map(node_name, data_inputs(nodes[name]))) if is_followed else []

    return resizes.intersection(
        closure((name for name, node in nodes.items() if _rounds(node)), sources)
    )


def _rounds(node: Node) -> bool:
    return node.op in _ROUNDS or (node.op == "Cast" and attribute(node, "DstT").is_integer)
