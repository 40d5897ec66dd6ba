"""TensorFlow's fused LSTM and GRU ops."""

from __future__ import annotations

from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, refusal, where, zeros_like
from tfc.graph.operation import Operation, Output


def _state_gradients(
    op: Operation, grads: tuple[Output | None, ...], states: tuple[int, ...]
) -> list[Output]:
    if any(grad is not None for i, grad in enumerate(grads) if i not in states):
        raise refusal(op, "only its states have one, and the result depends on one of its gates")
    return [zeros_like(op[i]) if (grad := grads[i]) is None else grad for i in states]


def _lstm_outputs(op: Operation) -> list[Output]:
    """Return the outputs for the gradient kernels, which know nothing of `cell_clip`.

    They pass the cell's gradient on only in products with the input and forget gates.
    """
    i, cs, f, *rest = op
    if (limit := op.get_attr("cell_clip")) > 0:
        free = op.graph.abs(cs) < limit
        i, f = where(free, i), where(free, f)
    return [i, cs, f, *rest]


@register_gradient("BlockLSTM", "BlockLSTMV2", zeros=False)
def _block_lstm(op: Operation, *grads: Output | None) -> Grads:
    states = _state_gradients(op, grads, (1, 6))
    op_type, options = op.type.replace("LSTM", "LSTMGrad"), attrs(op, "use_peephole")
    found = op.graph.op(op_type, *op.inputs, *_lstm_outputs(op), *states, **options)
    return [None, *found]


@register_gradient("LSTMBlockCell", zeros=False)
def _lstm_cell(op: Operation, *grads: Output | None) -> Grads:
    g, (x, _, h, w, *_) = op.graph, op.inputs
    states, options = _state_gradients(op, grads, (1, 6)), attrs(op, "use_peephole")
    by_cell, by_gates, *by_peepholes = g.op(
        "LSTMBlockCellGrad", *op.inputs, *_lstm_outputs(op)[:-1], *states, **options
    )
    by_both, width = g.mat_mul(by_gates, w, transpose_b=True), g.shape(x)[1]
    by_w = g.mat_mul(g.concat_v2([x, h], 1), by_gates, transpose_a=True)
    return [
        by_both[:, :width],
        by_cell,
        by_both[:, width:],
        by_w,
        *by_peepholes,
        g.sum(by_gates, 0),
    ]


@register_gradient("GRUBlockCell", zeros=False)
def _gru_cell(op: Operation, *grads: Output | None) -> Grads:
    g, (x, h, *_) = op.graph, op.inputs
    by_x, by_h, by_candidate, by_gates = g.op(
        "GRUBlockCellGrad", *op.inputs, *op[:3], *_state_gradients(op, grads, (3,))
    )
    return (
        by_x,
        by_h,
        g.mat_mul(g.concat_v2([x, h], 1), by_gates, transpose_a=True),
        g.mat_mul(g.concat_v2([x, h * op[0]], 1), by_candidate, transpose_a=True),
        g.sum(by_gates, 0),
        g.sum(by_candidate, 0),
    )
