"""Choosing which name scopes of a picture are open, and which are folded into one box."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfc.graphdef import kinds
from tfc.graphdef.drawing.nodes import Vertex

_MAX_DEPTH = 32  # Drawing recurses on scopes, so deeper ones count as part of the op's own name.


@dataclass(eq=False)
class Box:
    """An op, a name scope or a run of neighbours. An open box is a frame around its `parts`."""

    label: str
    depth: int
    nodes: list[Vertex] = field(default_factory=list)
    parts: list[Box] = field(default_factory=list)
    is_open: bool = False


def fold(nodes: Iterable[Vertex], depth: int | None, max_nodes: int) -> Box:
    """Return the open root box for `nodes`, which have their sources first."""
    root = Box("", 0, list(nodes))
    _open(root, _split(root))
    if depth is None:
        _open_within(root, max_nodes)
    else:
        boxes = list(root.parts)
        for box in boxes:
            if box.depth < depth and len(box.nodes) > 1:
                _open(box, _split(box))
                boxes.extend(box.parts)
    return root


def _open(box: Box, parts: list[Box]) -> None:
    box.parts, box.is_open = parts, True


def _split(box: Box) -> list[Box]:
    """Group a scope's nodes by the next part of their names. Op "a" counts as inside "a/"."""
    groups: dict[str, Box] = {}
    for node in box.nodes:
        path = node.name.split("/", _MAX_DEPTH)
        rest = path[box.depth :]
        key = rest[0] if rest else "/"
        groups.setdefault(key, Box(key, box.depth + 1)).nodes.append(node)
    for part in groups.values():
        if len(part.nodes) == 1:
            path = part.nodes[0].name.split("/", _MAX_DEPTH)
            part.label = "/".join(path[box.depth :]) or path[-1]
    return list(groups.values())


def _open_within(root: Box, max_nodes: int) -> None:
    """Open outer scopes before inner ones, and large before small, while boxes are left."""
    if len(root.parts) > max_nodes:
        root.parts = _runs(root.parts, max_nodes)
        return
    spare = max_nodes - len(root.parts)
    queue: list[tuple[int, int, int, Box]] = []
    order = itertools.count()

    def offer(parts: list[Box]) -> None:
        for part in parts:
            if len(part.nodes) > 1:
                heapq.heappush(queue, (part.depth, -len(part.nodes), next(order), part))

    offer(root.parts)
    while queue:
        box = heapq.heappop(queue)[-1]
        parts = _split(box)
        if len(parts) - 1 <= spare:
            offer(parts)
        elif spare > 1 and 2 * len(box.nodes) > len(root.nodes):
            # Most of the graph is in here, so one closed box would show nothing.
            parts = _runs(parts, spare + 1)
        else:
            continue
        spare -= len(parts) - 1
        _open(box, parts)


def _runs(parts: list[Box], count: int) -> list[Box]:
    """Join neighbours until `count` boxes are left. Inputs and the last box stay apart."""
    alone = [part for part in parts[:-1] if len(part.nodes) == 1 and _is_input(part.nodes[0])]
    alone = [*alone, parts[-1]] if 2 * (len(alone) + 1) <= count else []
    rest = [part for part in parts if part not in alone]
    count -= len(alone)
    for index in range(count):
        run = rest[index * len(rest) // count : (index + 1) * len(rest) // count]
        nodes = [node for part in run for node in part.nodes]
        label = f"{run[0].label} \N{HORIZONTAL ELLIPSIS} {run[-1].label}"
        alone.append(Box(label, run[0].depth, nodes) if len(run) > 1 else run[0])
    return alone


def _is_input(node: Vertex) -> bool:
    return node.type in kinds.FEEDABLE
