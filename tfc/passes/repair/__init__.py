"""Changes that let today's libtensorflow run an old graph, and keep what its outputs mean."""

from __future__ import annotations

from collections.abc import Collection

from tfc.capi import protos
from tfc.graphdef import messages
from tfc.graphdef.devices import parse_device
from tfc.passes.repair import assignments, layout, metadata, successors
from tfc.runtime.device_list import DeviceList


def repair(
    graph_def: protos.Message,
    outputs: Collection[str],
    fed: Collection[str],
    devices: DeviceList,
    device: str | None,
) -> list[str]:
    """Repair in place, and return a sentence for each change.

    `outputs` and `fed` are the tensors in use. `device` is where the whole model is going.
    """
    present = {node.op for node in messages.all_nodes(graph_def)}
    on_gpu = "gpu" in devices and (device is None or parse_device(device).type != "CPU")
    return [
        *(metadata.clear_absent_devices(graph_def, devices) if device is None else ()),
        *metadata.drop_dangling_colocation(graph_def),
        *metadata.drop_shapes_if_inputs_disagree(graph_def),
        *assignments.repair(graph_def, present, outputs, fed),
        *successors.replace_removed_ops(graph_def, present),
        *successors.fill_empty_ranges(graph_def, present),
        *(() if on_gpu else layout.run_as_channels_last(graph_def, present)),
    ]
