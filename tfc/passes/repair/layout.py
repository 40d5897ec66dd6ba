"""Running channels-first ops on a CPU, whose plain kernels take only channels last."""

from __future__ import annotations

from tfc.capi import protos
from tfc.graphdef.messages import Node, data_inputs
from tfc.handles import dtypes
from tfc.passes.repair.editing import Body, bodies, counted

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
_INT32 = dtypes.int32.code


def run_as_channels_last(graph_def: protos.Message, present: set[str]) -> list[str]:
    """Put each channels-first op between two transposes; the optimiser cancels adjacent ones."""
    changed = []
    for body in () if present.isdisjoint(_INPUTS) else bodies(graph_def):
        for node in list(body.nodes):
            if _is_channels_first(node):
                changed.append(node.name)
                _convert(body, node)
    return [
        f"Ran {counted(changed, 'NCHW op')} as NHWC between transposes, since the CPU has no "
        "kernel for NCHW."
    ] * bool(changed)


def _is_channels_first(node: Node) -> bool:
    return (
        node.op in _INPUTS
        and "data_format" in node.attr
        and node.attr["data_format"].s in _LAYOUTS
        and len(data_inputs(node)) > max(sum(_INPUTS[node.op], ()))
    )


def _convert(body: Body, node: Node) -> None:
    layout = _LAYOUTS[node.attr["data_format"].s]
    rank = len(layout)
    to_last, to_first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    code = node.attr["T"].type or dtypes.float32.code
    images, vectors = _INPUTS[node.op]
    inputs = data_inputs(node)
    order = body.constant(node, "to_last", to_last)
    for position in images:
        moved = body.add(
            node, "input", "Transpose", [inputs[position], order], T=code, Tperm=_INT32
        )
        inputs[position] = body.output(moved)
    for position in vectors:
        kind = (node.attr["Tshape"].type if "Tshape" in node.attr else 0) or _INT32
        moved = body.add(
            node, "sizes", "Gather", [inputs[position], order], Tparams=kind, Tindices=_INT32
        )
        inputs[position] = body.output(moved)
    inner = body.add(node, "channels_last", node.op, inputs)
    for key in node.attr:
        if not key.startswith("_"):
            inner.attr[key].CopyFrom(node.attr[key])
    inner.attr["data_format"].s = layout
    for key, width in (("strides", 1), ("ksize", 1), ("dilations", 1), ("explicit_paddings", 2)):
        if key in inner.attr and len(values := list(inner.attr[key].list.i)) == rank * width:
            inner.attr[key].list.i[:] = [
                values[a * width + i] for a in to_last for i in range(width)
            ]
    back = body.constant(node, "to_first", to_first)
    body.become(node, "Transpose", [body.output(inner), back], T=code, Tperm=_INT32)
