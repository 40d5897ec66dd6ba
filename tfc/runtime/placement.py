"""Reading from a run's trace which ops ran, and where."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tfc.capi import protos
from tfc.graph import internals
from tfc.graph.graph import Graph
from tfc.graphdef import kinds

# What TensorFlow adds to feed, fetch and move tensors.
# TensorFlow numbers the ops that it makes ("/_12"), and those that it folds ("__cf__3").
_SERIAL = re.compile(r"/_\d+(?=/)|/_\d+__cf__\d+$")
_GENERATED = re.compile(r"_SOURCE|_SINK|.*/_\d+")
_TYPE = re.compile(r" = ([^\s(]+)\(")
_DEVICE = re.compile(r"/job:\w+/replica:\d+/task:\d+/device:\w+:\d+")


class Step(NamedTuple):
    """One execution of one op. `stats` is its NodeExecStats message."""

    name: str
    type: str
    device: str
    stats: protos.Message


def trace_options(remote: bool) -> protos.Message:
    """Return RunOptions that record each op. Workers send their records only for a full trace."""
    return protos.RunOptions(trace_level="FULL_TRACE" if remote else "SOFTWARE_TRACE")


def steps(graph: Graph, metadata: protos.Message) -> Iterator[Step]:
    """Yield what ran. An op of a loop's body is named like "while/body/MatMul"."""
    for device in metadata.step_stats.dev_stats:
        # A full trace also has lanes for host threads and GPU streams, which repeat the ops.
        for stats in device.node_stats if _DEVICE.fullmatch(device.device) else ():
            name, match = stats.node_name, _TYPE.search(stats.timeline_label)
            if match is None or match[1] in kinds.TRANSFERS:
                continue
            if name not in graph:
                if _GENERATED.fullmatch(name):
                    continue
                name = _SERIAL.sub("", name)
            yield Step(name, match[1], device.device, stats)


def placement(graph: Graph, metadata: protos.Message) -> dict[str, str]:
    """Return the device of each op that ran, by itself or fused into another."""
    ran = {step.name: step for step in steps(graph, metadata)}
    devices = {name: step.device for name, step in ran.items()}
    for step in ran.values():
        if step.type.startswith("_") and "Fused" in step.type:
            devices.update(dict.fromkeys(_fused_into(graph, step, ran), step.device))
    return devices


def _fused_into(graph: Graph, step: Step, ran: dict[str, Step]) -> list[str]:
    """A _FusedMatMul has the name of the last op in a chain that starts with a MatMul."""
    chain: list[str] = []
    op = internals.find_operation(graph, step.name)
    while op is not None and op.inputs and (op := op.inputs[0].operation).name not in ran:
        if op.name in chain:
            break
        chain.append(op.name)
        if step.type.endswith(f"Fused{op.type}"):
            return chain
    return []
