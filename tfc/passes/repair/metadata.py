"""Repairs to what a graph says about itself: devices, colocation and recorded shapes."""

from __future__ import annotations

from tfc.capi import protos
from tfc.errors import InvalidArgumentError, listing
from tfc.graphdef import messages
from tfc.graphdef.editor import counted
from tfc.handles import shapes
from tfc.runtime.device_list import DeviceList


def clear_absent_devices(graph_def: protos.Message, devices: DeviceList) -> list[str]:
    """Clear the devices that this host lacks."""
    pinned: dict[str, list[messages.Node]] = {}
    for node in messages.all_nodes(graph_def):
        if device := node.device:
            pinned.setdefault(device, []).append(node)
    absent = [device for device in pinned if not _is_present(device, devices)]
    nodes = [node for device in absent for node in pinned[device]]
    for node in nodes:
        node.device = ""
    names = counted([node.name for node in nodes])
    said = f"Cleared devices that this host lacks ({listing(absent, 4)}) from {names}."
    return [said] if nodes else []


def _is_present(device: str, devices: DeviceList) -> bool:
    try:
        # tfc reads more spellings than libtensorflow does.
        return device.startswith("/") and device in devices
    except InvalidArgumentError:
        return False


def drop_dangling_colocation(graph_def: protos.Message) -> list[str]:
    """Freezing and pruning leave colocation with nodes that are gone."""
    names = messages.drop_dangling_colocation(graph_def.node)
    return [f"Removed colocation with missing nodes from {counted(names)}."] if names else []


def drop_shapes_if_inputs_disagree(graph_def: protos.Message) -> list[str]:
    """Editing a placeholder's shape, say to free the batch size, outdates the recorded shapes."""
    for node in graph_def.node:
        if node.op == "Placeholder" and "_output_shapes" in node.attr and "shape" in node.attr:
            declared = shapes.from_proto(node.attr["shape"].shape)
            recorded = [shapes.from_proto(s) for s in node.attr["_output_shapes"].list.shape]
            if declared and recorded not in ([declared], [None]):
                return drop_recorded_shapes(graph_def)
    return []


def drop_symbolic_shapes(graph_def: protos.Message) -> list[str]:
    """TensorFlow's graph optimiser leaves notes that number unknown sizes from -2 down."""
    names = []
    for node in messages.all_nodes(graph_def):
        if "_input_shapes" in node.attr and any(
            dim.size < -1 for shape in node.attr["_input_shapes"].list.shape for dim in shape.dim
        ):
            del node.attr["_input_shapes"]
            names.append(node.name)
    return [f"Removed an optimiser's notes on shapes from {counted(names)}."] if names else []


def drop_recorded_shapes(graph_def: protos.Message) -> list[str]:
    """Remove every `_output_shapes`; libtensorflow works the shapes out again."""
    nodes = [node for node in graph_def.node if "_output_shapes" in node.attr]
    for node in nodes:
        del node.attr["_output_shapes"]
    names = counted([node.name for node in nodes])
    return [f"Removed stale _output_shapes from {names}."] if nodes else []
