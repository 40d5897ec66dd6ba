"""Letting convolutions and pools do the padding and dilating that other ops did for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.capi import protos
from tfc.graphdef import messages
from tfc.graphdef.editor import Rule
from tfc.graphdef.messages import Node, attribute
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure
from tfc.handles.convert import Array
from tfc.passes.optimize import evaluation
from tfc.passes.optimize.inference import padding_of
from tfc.passes.optimize.layers import computes_in_floats, has_channels_last
from tfc.passes.optimize.network import Network

_NON_NEGATIVE = ("Relu", "Relu6", "Sigmoid")


def _padded(amounts: Array) -> dict[str, Any]:
    if not amounts.any():
        return {"padding": "VALID", "explicit_paddings": []}
    return {"padding": "EXPLICIT", "explicit_paddings": amounts.ravel().tolist()}


def _merge_padding(network: Network, node: Node) -> str | None:
    pad, own = network.nodes.get(node.input[0]), padding_of(node)
    if pad is None or pad.op not in ("Pad", "PadV2") or own is None or messages.control_inputs(pad):
        return None
    amounts, *filler = map(network.value, pad.input[1:])
    if amounts is None or amounts.shape != (4, 2) or any(x is None or x != 0 for x in filler):
        return None
    if amounts[[0, 3]].any() or amounts.min() < 0:
        return None
    if not has_channels_last(node) or not computes_in_floats(node):
        return None
    if node.op == "MaxPool":  # It skips its padding, which is the same if zero never wins.
        window = attribute(node, "ksize")
        if not is_not_negative(network, pad.input[0]) or window[::3] != [1, 1]:
            return None
    else:
        window = [1, *(network.shape(node.input[1]) or ())[:2], 1]
    total = amounts + own
    # Some kernels do not expect a window that holds nothing but padding.
    if len(window) != 4 or not all(
        isinstance(n, int) and p < n for n, p in zip(window, total.max(1), strict=True)
    ):
        return None
    inputs = [pad.input[0], *messages.data_inputs(node)[1:]]
    network.replace(node, network.copy(node, inputs, **_padded(total)))
    return "Merged the padding before {nodes} into them."


def is_not_negative(network: Network, edge: str) -> bool:
    source = network.source(edge)
    return source is not None and source.op in _NON_NEGATIVE


def dilated_at(network: Network, node: Node, producer: int) -> Node | None:
    """Return one convolution for a SpaceToBatchND, a convolution and this BatchToSpaceND.

    It is not added to the network. TensorFlow's own kernel does not dilate a depthwise one.
    """
    conv = network.private_source(node.input[0])
    if conv is None or conv.op not in ("Conv2D", "DepthwiseConv2dNative"):
        return None
    split, block = network.nodes.get(conv.input[0]), network.value(node.input[1])
    if split is None or split.op != "SpaceToBatchND" or messages.control_inputs(split):
        return None
    same = network.value(split.input[1])
    if block is None or same is None or block.shape != (2,) or (block != same).any():
        return None
    steps = [*attribute(conv, "strides"), *attribute(conv, "dilations")]
    plain = set(steps) == {1} and attribute(conv, "padding") == "VALID"
    if not plain or not has_channels_last(conv) or network.value(conv.input[1]) is None:
        return None
    amounts = _net_padding(network, split, node, int(block.max()), producer)
    if amounts is None or amounts.min() < 0 or str(attribute(conv, "T")) != "float32":
        return None
    inputs = [split.input[0], conv.input[1]]
    found = protos.NodeDef(
        name=conv.name, op=conv.op, input=inputs, device=conv.device, attr=conv.attr
    )
    attrs = {"dilations": [1, *block.tolist(), 1], **_padded(np.pad(amounts, ((1, 1), (0, 0))))}
    messages.set_attributes(found, attrs)
    return found


def dilation(producer: int, *, depthwise: bool = False) -> Rule[Network]:
    """Return the rule that puts `dilated_at` into the network. Only oneDNN dilates `depthwise`."""

    def dilate(network: Network, node: Node) -> str | None:
        conv = network.source(node.input[0])
        if conv is None or not (depthwise or conv.op == "Conv2D"):
            return None
        if (found := dilated_at(network, node, producer)) is None:
            return None
        network.replace(node, network.copy(found, found.input))
        return "Turned {nodes:SpaceToBatch pattern} back into a dilated convolution."

    return Rule({"BatchToSpaceND"}, dilate)


def _net_padding(
    network: Network, split: Node, join: Node, block: int, producer: int
) -> Array | None:
    """Return the padding less the crops, if that is the same for every size of image."""
    edges = [split.input[2], join.input[2]]
    pads, crops = map(network.value, edges)
    if pads is not None and crops is not None:
        return pads - crops

    def sources(name: str) -> list[str]:
        node = network.nodes[name]
        return [] if node.op == "Shape" else list(map(node_name, node.input))

    behind = [network.nodes[name] for name in closure(map(node_name, edges), sources)]
    shapes = [node for node in behind if node.op == "Shape"]
    if any(node.input[:] != [split.input[0]] for node in shapes) or not all(
        node.op in ("Shape", *_SIZE_ARITHMETIC) or network.value(node.name) is not None
        for node in behind
    ):
        return None
    # The padding that rounds a size up repeats with the block.
    probes = [[1, 50 * block + i, 70 * block + i, 1] for i in range(2 * block)]
    given = [{node.name: np.array(probe) for node in shapes} for probe in probes]
    first, *others = (p - c for p, c in evaluation.in_session(network, edges, producer, given))
    return first if all(np.array_equal(first, other) for other in others) else None


_SIZE_ARITHMETIC = ("Pack", "StridedSlice", "ConcatV2", "Add", "AddV2", "Sub", "FloorMod", "Mod")
PADDING = Rule({"Conv2D", "DepthwiseConv2dNative", "MaxPool"}, _merge_padding)
