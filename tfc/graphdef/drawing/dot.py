"""A picture of a graph in Graphviz's DOT language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.graphdef import kinds
from tfc.graphdef.devices import parse_device
from tfc.graphdef.drawing import nodes as dot_nodes
from tfc.graphdef.drawing.folding import Box, fold
from tfc.graphdef.drawing.nodes import Edge, Vertex
from tfc.handles.shapes import Shape

_NO_DEVICE = "#eef0f3"
_COLOURS = ("#b5d8f5", "#ffd3a1", "#bde5b5", "#f5bccb", "#d7c6f0", "#f3eb9f", "#a9e3df", "#dcc3ae")
_LABEL_WIDTH = 48
_MORE = "\N{HORIZONTAL ELLIPSIS}"
_STYLE = (
    'graph [fontname="Helvetica", fontsize=11, ranksep=0.25, nodesep=0.3, labeljust=l];',
    'node [fontname="Helvetica", fontsize=11, shape=box, color="#5b6470", height=0.3];',
    'edge [fontname="Helvetica", fontsize=9, color="#7a828c", arrowsize=0.7];',
)


def draw_graph(
    graph_def: protos.Message, shape_of: Callable[[str], Shape], depth: int | None, max_nodes: int
) -> str:
    """Return a picture of a whole graph; see `Graph.to_dot`."""
    return draw(dot_nodes.read(graph_def, shape_of), depth, max_nodes)


def draw(nodes: dict[str, Vertex], depth: int | None, max_nodes: int) -> str:
    """Return a picture of `nodes`. Raises `InvalidArgumentError` for a limit below 1."""
    for name, limit in (("depth", 1 if depth is None else depth), ("max_nodes", max_nodes)):
        if not hasattr(limit, "__index__") or limit < 1:
            raise InvalidArgumentError(f"{name} is an integer of at least 1, got {limit!r}")
    nodes = dot_nodes.needed(nodes, nodes)
    if len(nodes) > max_nodes:
        nodes = dot_nodes.without_weights(nodes)
    picture = _Picture(nodes)
    lines = [
        *_STYLE,
        *picture.contents(fold(nodes.values(), depth, max_nodes)),
        *picture.edges(),
        *picture.legend(),
    ]
    return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


class _Picture:
    """Boxes get made-up identifiers, so that a graph's names only ever appear as quoted text."""

    def __init__(self, nodes: dict[str, Vertex]) -> None:
        self._nodes = nodes
        self._box_of: dict[str, str] = {}
        self._count = 0
        self._devices = {raw: _device(raw) for raw in {node.device for node in nodes.values()}}
        names = sorted(set(self._devices.values()) - {""})
        self._colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(names)}

    def contents(self, frame: Box) -> Iterator[str]:
        for box in frame.parts:
            self._count += 1
            if not box.is_open:
                yield self._box(box, f"n{self._count}")
                continue
            path = [box.label]
            while len(box.parts) == 1 and box.parts[0].is_open:
                box = box.parts[0]
                path.append(box.label)
            yield f"subgraph cluster_{self._count} {{"
            yield f'  label={_quoted("/".join(path))}; style=rounded; color="#aab1ba";'
            yield from (f"  {line}" for line in self.contents(box))
            yield "}"

    def _box(self, box: Box, identifier: str) -> str:
        self._box_of.update((node.name, identifier) for node in box.nodes)
        first, folded = box.nodes[0], len(box.nodes) > 1
        lines = [box.label]
        if folded:
            types = Counter(node.type for node in box.nodes if node.type not in kinds.PLUMBING)
            common = ", ".join(name for name, _ in types.most_common(3))
            if len(types) > 3:
                common += _MORE
            lines.append(f"{len(box.nodes)} ops: {common or first.type}")
        elif first.type != box.label:
            lines.append(first.type)
        if weights := sum(node.weights for node in box.nodes):
            lines.append("1 weight" if weights == 1 else f"{weights:,} weights")
        devices = sorted({self._devices[node.device] for node in box.nodes} - {""})
        colours = [self._colours[device] for device in devices] or [_NO_DEVICE]
        style = "striped" if len(colours) > 1 else "filled" if folded else "filled,rounded"
        look = f'style="{style}", fillcolor="{":".join(colours)}"'
        if folded:
            look += ", penwidth=2"
        elif first.type in kinds.FEEDABLE:
            look += ", shape=ellipse"
        tooltip = _quoted(box.label if folded else first.name, width=1000)
        return f"{identifier} [label={_quoted(*lines)}, tooltip={tooltip}, {look}];"

    def edges(self) -> Iterator[str]:
        bundles: dict[tuple[str, str], list[Edge]] = {}
        for node in self._nodes.values():
            head = self._box_of[node.name]
            for edge in node.inputs:
                tail = self._box_of.get(edge.source, head)
                if tail != head:
                    bundles.setdefault((tail, head), []).append(edge)
        for (tail, head), bundle in bundles.items():
            sizes = [*dict.fromkeys(_sizes(e.shape) for e in bundle if e.shape is not None)]
            if len(sizes) > 2:
                sizes[2:] = [_MORE]
            waits_only = all(edge.control for edge in bundle)
            look = "style=dashed" if waits_only else f"label={_quoted(*sizes)}"
            yield f"{tail} -> {head} [{look}];"

    def legend(self) -> Iterator[str]:
        if self._colours:
            yield 'subgraph cluster_devices { label="devices"; color="#aab1ba";'
            for i, (device, colour) in enumerate(self._colours.items()):
                yield f'  device{i} [label={_quoted(device)}, style=filled, fillcolor="{colour}"];'
            yield "}"


def _device(name: str) -> str:
    """Give the spellings of one device one colour."""
    try:
        return str(parse_device(name))
    except InvalidArgumentError:
        return name


def _sizes(shape: Shape) -> str:
    sizes = ("?" if size is None else str(size) for size in shape or ())
    return " " + ("\N{MULTIPLICATION SIGN}".join(sizes) or "scalar")


def _quoted(*lines: str, width: int = _LABEL_WIDTH) -> str:
    """Return lines as one DOT string in which nothing has a special meaning."""
    escaped = []
    for line in lines:
        if len(line) > width:
            line = line[: width // 2] + _MORE + line[1 - width // 2 :]
        line = "".join(letter if letter.isprintable() else "?" for letter in line)
        escaped.append(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;"))
    return '"' + "\\n".join(escaped) + '"'
