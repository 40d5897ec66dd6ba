"""Activations, softmax and biases."""

from __future__ import annotations

from tfc.arrays.sizes import rank_of, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, where
from tfc.graph.operation import Operation, Output


@register_gradient("Relu", "Relu6", "Elu", "Selu")
def _by_result(op: Operation, grad: Output) -> Output:
    # The next layer keeps the result anyway, and TensorFlow can fuse away an unused input.
    return op.graph.op(f"{op.type}Grad", grad, op[0])[0]


@register_gradient("Softplus", "Softsign")
def _by_input(op: Operation, grad: Output) -> Output:
    return op.graph.op(f"{op.type}Grad", grad, op.inputs[0])[0]


@register_gradient("LeakyRelu")
def _leaky_relu(op: Operation, grad: Output) -> Output:
    return op.graph.leaky_relu_grad(grad, op.inputs[0], alpha=op.get_attr("alpha"))


@register_gradient("ReluGrad", "Relu6Grad", "LeakyReluGrad")
def _piecewise_linear_grad(op: Operation, grad: Output) -> Grads:
    options = attrs(op, "alpha") if op.type == "LeakyReluGrad" else {}
    return op.graph.op(op.type, grad, op.inputs[1], **options)[0], None


@register_gradient("EluGrad", "SeluGrad")
def _elu_grad(op: Operation, grad: Output) -> Grads:
    dy, y = op.inputs
    return op.graph.op(op.type, grad, y)[0], where(y < 0, grad * dy)


@register_gradient("SoftplusGrad")
def _softplus_grad(op: Operation, grad: Output) -> Grads:
    g, (dy, x) = op.graph, op.inputs
    return g.softplus_grad(grad, x), g.sigmoid_grad(g.sigmoid(x), grad * dy)


@register_gradient("SoftsignGrad")
def _softsign_grad(op: Operation, grad: Output) -> Grads:
    g, x = op.graph, op.inputs[1]
    return g.softsign_grad(grad, x), -2 * grad * op[0] * g.sign(x) / (1 + abs(x))


def through_softmax(probabilities: Output, grad: Output) -> Output:
    """Return the gradient of the logits, given that of their softmax."""
    return (grad - grad.graph.sum(grad * probabilities, -1, keep_dims=True)) * probabilities


@register_gradient("Softmax")
def _softmax(op: Operation, grad: Output) -> Output:
    return through_softmax(op[0], grad)


@register_gradient("LogSoftmax")
def _log_softmax(op: Operation, grad: Output) -> Output:
    g = op.graph
    return grad - g.sum(grad, -1, keep_dims=True) * g.exp(op[0])


@register_gradient("BiasAdd", "BiasAddV1")
def _bias_add(op: Operation, grad: Output) -> Grads:
    options = attrs(op, "data_format") if op.type == "BiasAdd" else {}
    return grad, op.graph.bias_add_grad(grad, **options)


@register_gradient("BiasAddGrad")
def _bias_add_grad(op: Operation, grad: Output) -> Output:
    g, (dy,) = op.graph, op.inputs
    if op.get_attr("data_format") == "NCHW":
        grad = g.reshape(grad, g.concat_v2([[-1], g.fill([rank_of(dy) - 2], 1)], 0))
    return g.broadcast_to(grad, shape_of(dy))
