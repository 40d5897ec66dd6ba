"""Giving a batch of one its own kernel in each dense layer.

oneDNN lays a layer's weights out for the first shape that it sees. One row and several need
different layouts, and a run with the other kind would redo the layout, which takes longer than the
product. Two nodes keep one layout each, and only a node that has run holds any memory.
"""

from __future__ import annotations

from tfc.graphdef.editor import Rule
from tfc.graphdef.messages import Node, attribute, control_inputs, data_inputs
from tfc.handles import dtypes
from tfc.passes.optimize import onednn, sizes
from tfc.passes.optimize.network import Network

_LEAST_WEIGHTS = 2**16
# With so many rows and columns, a 1x1 convolution is about a tenth faster than a dense kernel.
_CONVOLVED_ROWS, _LEAST_CONVOLVED_COLUMNS = range(16, 257), 256


def _specialise(network: Network, node: Node) -> str | None:
    x, weights, *rest = data_inputs(node)
    shape, matrix = network.shape(node.name), network.arrays[weights]
    if shape is None or matrix.size < _LEAST_WEIGHTS:
        return None
    is_fixed, rows = isinstance(shape[0], int), _rows_of_one(shape[0])
    convolves = rows in _CONVOLVED_ROWS and len(matrix) >= _LEAST_CONVOLVED_COLUMNS
    convolves = convolves and onednn.can_convolve(node)
    if not convolves and (is_fixed or rows > 1):
        return None

    def dense(x: str) -> str:
        return network.copy(node, [x, weights, *rest, *control_inputs(node)], **label)

    def for_one(x: str) -> str:
        return onednn.as_convolution(network, node, x) if convolves else dense(x)

    label = {"_kernel": attribute(node, "_kernel")}
    if is_fixed:
        result = for_one(x)
    else:
        int64 = dtypes.int64
        size = network.apply(node, "Size", x, out_type=int64)
        wanted = network.constant(node, rows * len(matrix), int64)
        switch = network.apply(
            node, "Switch", x, network.apply(node, "Equal", size, wanted, T=int64)
        )
        result = network.apply(node, "Merge", dense(switch), for_one(f"{switch}:1"), N=2)
        network.assume_shape(result, shape)
    network.replace(node, result)
    return "Gave {nodes:dense layer} a kernel for a batch of one."


def _rows_of_one(rows: sizes.Dim) -> int:
    """Return the rows when every unknown size is 1."""
    return rows if isinstance(rows, int) else (rows.factor + rows.offset) // rows.divisor


def rule(network: Network) -> Rule[Network]:
    """Return the rule for the dense layers that `network` has now."""
    names = set(network.nodes)
    return Rule({onednn.DENSE}, lambda body, n: _specialise(body, n) if n.name in names else None)
