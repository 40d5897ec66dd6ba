"""The time that each op of one run took."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.files import replacing
from tfc.graph.graph import Graph
from tfc.runtime import placement
from tfc.runtime.placement import Step


class OpTime(NamedTuple):
    """One op's share of a run. In a loop, the figures are sums over its `calls`."""

    name: str
    type: str
    device: str
    calls: int
    seconds: float
    output_bytes: int


class Span(NamedTuple):
    """One execution of one op, in nanoseconds."""

    name: str
    type: str
    device: str
    start: int
    duration: int
    output_bytes: int


class Profile:
    """What `Session.profile` and `Model.profile` give. Printing it shows the slowest ops.

    `results` is what `run` would have returned, and `ops` has an `OpTime` for each op with the
    slowest first. For a session, `metadata` is TensorFlow's RunMetadata message.
    """

    def __init__(
        self, results: Any, spans: Iterable[Span], metadata: protos.Message = None
    ) -> None:
        self.results = results
        self.metadata = metadata
        self._steps = sorted(spans, key=lambda span: span.start)
        grouped: defaultdict[tuple[str, str, str], list[Span]] = defaultdict(list)
        for step in self._steps:
            grouped[step.name, step.type, step.device].append(step)
        ops = (
            OpTime(
                *key,
                len(calls),
                sum(x.duration for x in calls) / 1e9,
                sum(x.output_bytes for x in calls),
            )
            for key, calls in grouped.items()
        )
        self.ops = sorted(ops, key=lambda op: -op.seconds)

    @property
    def seconds(self) -> float:
        """The time from the start of the first op to the end of the last."""
        ends = (step.start + step.duration for step in self._steps)
        return (max(ends) - self._steps[0].start) / 1e9 if self._steps else 0.0

    def by_type(self) -> dict[str, float]:
        """Return the seconds spent in each op type, with the slowest first."""
        totals: defaultdict[str, float] = defaultdict(float)
        for op in self.ops:
            totals[op.type] += op.seconds
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def table(self, rows: int = 15) -> str:
        """Return the slowest ops as text."""
        if rows < 1:
            raise InvalidArgumentError(f"rows must be at least 1, got {rows}")
        total = sum(op.seconds for op in self.ops) or 1.0
        cells = [("ms", "share", "calls", "type", "device", "op")]
        for op in self.ops[:rows]:
            figures = f"{op.seconds * 1e3:.3f}", f"{op.seconds / total:.0%}", str(op.calls)
            device = op.device.removeprefix("/job:localhost/replica:0/task:0/device:")
            cells.append((*figures, op.type, device, op.name))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        layout = "  ".join(f"{{:{side}{n}}}" for side, n in zip(">>><<<", widths, strict=True))
        lines = [layout.format(*row).rstrip() for row in cells]
        if len(self.ops) > rows:
            lines.append(f"and {len(self.ops) - rows} more ops")
        return "\n".join(lines)

    def chrome_trace(self) -> dict[str, Any]:
        """Return the run in the Trace Event format, with a process for each device."""
        devices = sorted({step.device for step in self._steps})
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": device}}
            for pid, device in enumerate(devices)
        ]
        lanes: defaultdict[str, list[int]] = defaultdict(list)
        for step in self._steps:
            start, duration = step.start - self._steps[0].start, step.duration
            events.append(
                {
                    "ph": "X",
                    "name": step.name,
                    "cat": step.type,
                    "pid": devices.index(step.device),
                    "tid": _take_lane(lanes[step.device], start, start + duration),
                    "ts": start / 1e3,
                    "dur": duration / 1e3,
                    "args": {"type": step.type, "output_bytes": step.output_bytes},
                }
            )
        return {"traceEvents": events, "displayTimeUnit": "ms"}

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file that Perfetto and chrome://tracing open."""
        with replacing(path) as file:
            file.write(json.dumps(self.chrome_trace()).encode())

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<tfc.Profile of {len(self.ops)} ops, {self.seconds * 1e3:.3f} ms>"


def spans_of(graph: Graph, metadata: protos.Message) -> list[Span]:
    """Return what a trace says has run."""
    steps = placement.steps(graph, metadata)
    return [Span(x.name, x.type, x.device, _start(x), _duration(x), _bytes(x)) for x in steps]


def _start(step: Step) -> int:
    return int(step.stats.all_start_nanos or step.stats.all_start_micros * 1000)


def _duration(step: Step) -> int:
    return int(step.stats.all_end_rel_nanos or step.stats.all_end_rel_micros * 1000)


def _bytes(step: Step) -> int:
    tensors = (output.tensor_description for output in step.stats.output)
    return sum(tensor.allocation_description.requested_bytes for tensor in tensors)


def _take_lane(busy_until: list[int], start: int, end: int) -> int:
    """Viewers want the events of a lane not to overlap, and TensorFlow records no thread."""
    lane = next((i for i, until in enumerate(busy_until) if until <= start), len(busy_until))
    busy_until[lane : lane + 1] = [end]
    return lane
