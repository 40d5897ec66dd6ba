"""Running channels-first ops on a CPU, whose plain kernels take only channels last."""

from __future__ import annotations

from tfc.graphdef.editor import Body, Rule
from tfc.graphdef.messages import Node, data_inputs
from tfc.handles import dtypes

# For each op: the inputs that are images, and those that are vectors with an entry per axis.
# BiasAdd and FusedBatchNorm are absent, since their CPU kernels take both layouts.
_INPUTS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), ((0,), ())),
    **dict.fromkeys(("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"), ((0,), ())),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), ((0,), ())),
    **dict.fromkeys(
        ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"),
        ((2,), (0,)),
    ),
    "MaxPoolV2": ((0,), (1, 2)),
}
_LAYOUTS = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}


def is_channels_first(node: Node) -> bool:
    return (
        node.op in _INPUTS
        and "data_format" in node.attr
        and node.attr["data_format"].s in _LAYOUTS
        and len(data_inputs(node)) > max(sum(_INPUTS[node.op], ()))
    )


def _run_as_channels_last(body: Body, node: Node) -> str | None:
    """Put a channels-first op between two transposes; the optimiser cancels adjacent ones."""
    if not is_channels_first(node):
        return None
    layout = _LAYOUTS[node.attr["data_format"].s]
    rank = len(layout)
    to_last, to_first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    dtype = dtypes.from_code(node.attr["T"].type or dtypes.float32.code)
    images, vectors = _INPUTS[node.op]
    inputs, int32 = data_inputs(node), dtypes.int32
    order = body.add_constant(f"{node.name}/to_last", to_last, int32, beside=node)
    for i in images:
        inputs[i] = body.add_beside(node, "Transpose", [inputs[i], order], T=dtype, Tperm=int32)
    for i in vectors:
        sizes = node.attr.get("Tshape", int32)
        inputs[i] = body.add_beside(
            node, "Gather", [inputs[i], order], Tparams=sizes, Tindices=int32
        )
    kept = {key: node.attr[key] for key in node.attr if not key.startswith("_")}
    inner = body.nodes[body.add_beside(node, node.op, inputs, **kept)]
    inner.attr["data_format"].s = layout
    for key, width in (("strides", 1), ("ksize", 1), ("dilations", 1), ("explicit_paddings", 2)):
        if key in inner.attr and len(values := list(inner.attr[key].list.i)) == rank * width:
            inner.attr[key].list.i[:] = [
                values[a * width + i] for a in to_last for i in range(width)
            ]
    back = body.add_constant(f"{node.name}/to_first", to_first, int32, beside=node)
    body.become(node, "Transpose", [inner.name, back], T=dtype, Tperm=int32)
    return "Ran {nodes:NCHW op} as NHWC between transposes, since the CPU has no kernel for NCHW."


CHANNELS_LAST = Rule(_INPUTS, _run_as_channels_last)
