"""Changes that let today's libtensorflow run an old graph, and keep what its outputs mean."""

from __future__ import annotations

from collections.abc import Collection

from tfc.capi import protos
from tfc.graphdef import messages
from tfc.graphdef.devices import parse_device
from tfc.graphdef.editor import rewrite_everywhere
from tfc.passes.repair import absent, assignments, layout, metadata, successors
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
    sentences = metadata.clear_absent_devices(graph_def, devices) if device is None else []
    sentences += metadata.drop_dangling_colocation(graph_def)
    sentences += metadata.drop_shapes_if_inputs_disagree(graph_def)
    sentences += metadata.drop_symbolic_shapes(graph_def)
    sentences += assignments.repair(graph_def, outputs, fed)
    on_gpu = uses_gpu(devices, device)
    sentences += absent.replace(graph_def, on_gpu=on_gpu)
    rules = successors.rules(graph_def.versions.producer)
    if not on_gpu and any(map(layout.is_channels_first, messages.all_nodes(graph_def))):
        rules.append(layout.CHANNELS_LAST)
    return sentences + rewrite_everywhere(graph_def, rules)


def uses_gpu(devices: DeviceList, device: str | None) -> bool:
    """Whether a model that is going to `device`, or to any, may run on a GPU."""
    return "gpu" in devices and (device is None or parse_device(device).type != "CPU")
