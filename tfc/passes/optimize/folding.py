"""Computing once what is the same in every run: constants, and shapes."""

from __future__ import annotations

import math

import numpy as np

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Changes, Rule
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import node_name, split_name
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.passes.optimize import evaluation, sizes
from tfc.passes.optimize.network import Network

_FOLDED = "Computed {nodes} on constants once."
_MOST_GROWTH = 2**16  # Elements. A larger result from small inputs is not worth keeping.


def _replace_by_value(network: Network, node: Node, value: Array, dtype: DType) -> None:
    before = list(map(node_name, node.input))
    del node.input[:]
    network.become_constant(node, value, dtype)
    network.remove_unread(before)


def _fold_with_numpy(network: Network, node: Node) -> str | None:
    """The arithmetic of a batch norm is hundreds of tiny ops, which a session is slow to set up."""
    if not node.input or node.input[0] not in network.arrays:
        return None
    inputs = [x for x in map(network.value, node.input) if x is not None]
    if len(inputs) < len(node.input):
        return None
    dtype = messages.output_types(node)[0]
    if node.op == "Reshape":
        value = inputs[0].reshape(inputs[1].ravel())
    elif node.op == "Squeeze":
        value = inputs[0].squeeze(tuple(attribute(node, "squeeze_dims")) or None)
    elif dtype in (dtypes.float32, dtypes.float64) and not _grows(inputs):
        value = evaluation.with_numpy(node, inputs)
    else:
        return None
    _replace_by_value(network, node, value, dtype)
    return _FOLDED


def _grows(inputs: list[Array]) -> bool:
    size = math.prod(np.broadcast_shapes(*(x.shape for x in inputs)))
    return size > max(_MOST_GROWTH, *(x.size for x in inputs))


def fold_in_session(network: Network, producer: int, changes: Changes) -> bool:
    """Fold every other op whose inputs are constant, in one run. Return whether there was one."""
    constant: dict[str, Node] = {}
    for name, node in network.nodes.items():
        if (
            node.op in kinds.FOLDABLE
            and not network.is_wanted(name)
            and all(
                network.value(x) is not None or split_name(x)[0] in constant for x in node.input[:]
            )
            and not _may_be_huge(network, node)
            and not any(dtype.is_opaque for dtype in messages.output_types(node))
        ):
            constant[name] = node
    edges = [
        edge
        for name, node in constant.items()
        if any(reader.name not in constant for reader in network.readers(name))
        for edge in evaluation.outputs_read(network, node)
    ]
    if not edges:
        return False
    (values,) = evaluation.in_session(network, edges, producer)
    for edge, value in zip(edges, values, strict=True):
        name, index = split_name(edge)
        dtype = messages.output_types(constant[name])[index]
        network.rewire({edge: network.constant(constant[name], value, dtype)})
    for name in constant:
        changes.note(_FOLDED, name)
    network.prune()
    network.forget_facts()
    return True


def _may_be_huge(network: Network, node: Node) -> bool:
    if node.op not in kinds.EXPANDING and node.op not in kinds.BROADCASTING:
        return False
    inputs = [x for x in map(network.value, node.input) if x is not None]
    if node.op in kinds.BROADCASTING:
        return len(inputs) > 1 and _grows(inputs)
    if len(inputs) < len(node.input) or (node.op == "Range" and inputs[0].dtype.kind != "i"):
        return True
    counts = (np.prod(np.abs(x) + 1.0) if x.dtype.kind == "i" else x.size for x in inputs)
    return bool(math.prod(counts) > _MOST_GROWTH)


def _fold_sizes(network: Network, node: Node) -> str | None:
    items = network.facts(node.name).items
    if items is None or not all(isinstance(item, int) for item in items.flat):
        return None
    if messages.control_inputs(node) or network.is_framed:
        return None
    _replace_by_value(network, node, items, messages.output_types(node)[0])
    return "Took {nodes:size} from static shapes."


def _simplify_reshape(network: Network, node: Node) -> str | None:
    """Skip the reshape before it, do nothing, or use -1 in place of a computed shape."""
    x, *rest = data_inputs(node)
    before, after = network.shape(x), network.shape(node.name)
    if before is None or after is None or 0 in after:
        return None
    if sizes.product(before) != sizes.product(after):
        return None  # Then the op also checks the size.
    source = network.nodes.get(x)
    skips = (
        source is not None and source.op in kinds.RESHAPES and not messages.control_inputs(source)
    )
    if source is not None and skips:
        first = network.shape(source.input[0])
        skips = first is not None and sizes.product(first) == sizes.product(after)
        x, before = (source.input[0], first) if skips else (x, before)
    is_computed = bool(rest) and network.value(rest[0]) is None
    if network.is_framed and (is_computed or not rest) and before != after:
        return None
    if before == after:
        network.replace(node, x)
    elif (skips or is_computed) and sum(isinstance(dim, sizes.Size) for dim in after) < 2:
        network.replace(node, network.reshape(node, x, after))
    elif skips and node.op == "Reshape":
        network.replace(node, network.copy(node, [x, *rest]))
    else:
        return None
    return "Simplified {nodes:reshape}."


CONSTANTS = Rule(evaluation.ELEMENTWISE | {"Reshape", "Squeeze"}, _fold_with_numpy)
SHAPES = [
    Rule(kinds.Kind("Shape Rank StridedSlice Gather(V2)? Prod Pack ConcatV2"), _fold_sizes),
    Rule(kinds.RESHAPES, _simplify_reshape),
]
