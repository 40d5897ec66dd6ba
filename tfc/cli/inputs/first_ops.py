"""Following an input through the graph's first ops, to the range of pixels that they expect."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.cli.inputs.ranges import BY_FLAG, BYTES, Affine, Range
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.editor.outline import outline
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to, node_name, split_name
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.inputs.specs import QuantizedSpec, TensorSpec
from tfc.models.model import router_of, source_of
from tfc.passes.optimize import evaluation

if TYPE_CHECKING:
    from tfc.models.model import Model

# They move, repeat or blend pixels, which leaves the range as it is.
_MOVES = (kinds.PASS_THROUGH | kinds.RESHAPES | kinds.RESIZES) | kinds.Kind(
    r"IdentityN Cast Transpose (Strided)?Slice SplitV? Unpack Pack Concat(V2)? Reverse(V2)? Tile"
    r" Gather(V2)? (Mirror)?Pad(V2)? ScaleAndTranslate CropAndResize SpaceToDepth"
)
_STORED = kinds.PASS_THROUGH | kinds.RESHAPES | kinds.WEIGHT_READS - kinds.Kind("Dequantize")
_ARITHMETIC = kinds.ADDITIONS | kinds.Kind("BiasAdd Sub Mul RealDiv Div DivNoNan")
_MOST_STEPS = 2000


def shown_range(model: Model, key: str) -> Range | None:
    """Return the range that every way from an input into the network shows, if there is one."""
    if source_of(model).kind == "TFLite":
        return _quantized_range(model.inputs[key])
    router = router_of(model)
    tensors = router.tensors
    body, _ = outline(router.own.graph_def(), tensors.fetched, tensors.fed)

    def variable(name: str) -> Any:
        found = (each for each in model.variables if each.name == name)
        return next(map(model.session.run, found), None)

    start = edge_to(*split_name(tensors.inputs[key]))
    shown = _shown_ranges(body, start, _Constants(body, variable))
    return shown.pop() if len(shown) == 1 else None


def _quantized_range(spec: TensorSpec) -> Range | None:
    """An input's integers span the values that it was calibrated on, which may be a usual range."""
    if not isinstance(spec, QuantizedSpec) or spec.steps.scale is None or spec.steps.scale.ndim:
        return None
    limits = np.iinfo(spec.steps.dtype)
    span = spec.steps.dequantized(np.array([limits.min, limits.max], spec.steps.dtype)).ravel()
    near = (x for x in BY_FLAG.values() if np.allclose(span, x, 0, (x[1] - x[0]) / 100))
    return next(near, None)


def _shown_ranges(body: Body, start: str, constants: _Constants) -> set[Range | None]:
    shown: set[Range | None] = set()
    pending = [(start, Affine())]
    for _ in range(_MOST_STEPS):
        if not pending:
            return shown
        edge, affine = pending.pop()
        for node in body.readers(node_name(edge)):
            inputs = data_inputs(node)
            if edge not in inputs or node.op in kinds.IGNORES_VALUES:
                continue
            if node.op == "Cast" and attribute(node, "DstT") is dtypes.uint8:
                is_whole = np.all(affine.factor == 1) and np.all(affine.shift == 0)
                shown.add(BYTES if is_whole else None)
            elif node.op == "IdentityN":
                pending.append((edge_to(node.name, inputs.index(edge)), affine))
            elif node.op in _MOVES:
                pending += ((output, affine) for output in _outputs_read(body, node))
            elif (step := _after(affine, node, inputs.index(edge), constants)) is None:
                shown.add(None)
            elif found := step.shown_range():
                shown.add(found)
            else:
                pending.append((node.name, step))
    return {None}


def _outputs_read(body: Body, node: Node) -> Iterable[str]:
    edges = (edge for reader in body.readers(node.name) for edge in data_inputs(reader))
    return {edge for edge in edges if node_name(edge) == node.name}


def _after(affine: Affine, node: Node, position: int, constants: _Constants) -> Affine | None:
    """Return `affine` followed by a node that has the pixels as one input; None if that is none."""
    inputs = data_inputs(node)
    # Reading a variable would build the model's graph, so a convolution's weights stay unread.
    is_step = len(inputs) == 2 and node.op in _ARITHMETIC
    other = constants.value(inputs[1 - position]) if is_step else None
    # Only the values count, so the axes of channels need not line up.
    if other is None or len({np.size(x) for x in (other, *affine)} - {1}) > 1:
        return None
    other, (factor, shift) = other.ravel(), affine
    if node.op in kinds.ADDITIONS or node.op == "BiasAdd":
        return Affine(factor, shift + other)
    if node.op == "Sub" and position == 0:
        return Affine(factor, shift - other)
    if node.op == "Mul":
        return Affine(factor * other, shift * other)
    if node.op in ("RealDiv", "Div", "DivNoNan") and position == 0 and other.all():
        return Affine(factor / other, shift / other)
    return None


class _Constants:
    """The values of tensors that are a few steps from constants and variables."""

    def __init__(self, body: Body, variable: Callable[[str], Any]) -> None:
        self._body, self._variable = body, variable

    def value(self, edge: str, depth: int = 12) -> Array | None:
        """Return a tensor's values as floats, in any shape; None if they depend on an input."""
        node = self._body.source(edge)
        if node is None or node.op in kinds.FEEDABLE or not depth:
            return None
        if node.op in kinds.CONSTANTS or node.op in kinds.VARIABLES:
            is_constant = node.op in kinds.CONSTANTS
            value = self._body.constant_value(edge) if is_constant else self._variable(node.name)
            return (
                None if value is None or value.dtype.kind in "Oc" else value.astype(float).ravel()
            )
        if node.op in _STORED:
            return self.value(node.input[0], depth - 1)
        if node.op not in evaluation.ELEMENTWISE:
            return None
        inputs = [self.value(source, depth - 1) for source in data_inputs(node)]
        values = [value for value in inputs if value is not None]
        if len(values) < len(inputs) or len({value.size for value in values} - {1}) > 1:
            return None
        return evaluation.with_numpy(node, values)
