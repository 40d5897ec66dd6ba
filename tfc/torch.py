"""A loaded model as a PyTorch module, with gradients for its inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.errors import GradientError
from tfc.handles import dtypes
from tfc.handles.convert import Array, to_array
from tfc.inputs.feeding import keyed
from tfc.models.model import Model, graph_tensors
from tfc.programs.front import Front, program_of
from tfc.serving.differentiating import GraphFunction

try:
    import torch
except ImportError as error:
    raise ImportError("tfc.torch needs PyTorch: pip install torch") from error

__all__ = ["Module"]


class Module(torch.nn.Module):
    """Runs `model` on tensors, and lets autograd differentiate it by its inputs, to any order.

    The model's weights stay in TensorFlow, so it has no parameters. `model` may also be a batcher,
    a watcher or an isolated model, but then no input may require a gradient.
    """

    def __init__(self, model: Front) -> None:
        super().__init__()
        if not isinstance(model, Front):
            raise TypeError(f"expected what tfc.load returns, got {type(model).__name__}")
        self.model = model
        self._functions: dict[tuple[str, ...], GraphFunction] = {}

    def forward(self, /, *values: Any, **named: Any) -> Any:
        """Call the model. Returns one tensor or a tuple, on the device of the first given tensor.

        Text stays a NumPy array. Raises as the model does, and `backward` raises `GradientError`
        for an op without a gradient.
        """
        feeds = keyed(program_of(self.model), values, named)
        given = list(feeds.values())
        if torch.is_grad_enabled() and any(_is_tensor(x) and x.requires_grad for x in given):
            function = self._function(tuple(feeds))
            results = _Run.apply(function, *given)[: len(function.ys)]  # type: ignore[no-untyped-call]
        else:
            arrays = self.model.run({key: _on_cpu(value) for key, value in feeds.items()})
            results = tuple(_to_tensor(array, _device(given)) for array in arrays.values())
        return results[0] if len(results) == 1 else results

    def extra_repr(self) -> str:
        """Name the model when the module is printed."""
        return repr(self.model)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_functions": {}}

    def _function(self, keys: tuple[str, ...]) -> GraphFunction:
        if not isinstance(self.model, Model):
            raise GradientError(
                f"gradients need a plain Model, got {type(self.model).__name__}. Load one without "
                "isolated=, batched() or watch(), or call this under torch.no_grad()."
            )
        if keys not in self._functions:
            xs, ys = graph_tensors(self.model, keys)
            self._functions[keys] = GraphFunction(self.model.session, xs, ys)
        return self._functions[keys]


class _Run(torch.autograd.Function):
    """Runs a `GraphFunction`. The backward pass is another `_Run`, so it has a gradient too."""

    @staticmethod
    def forward(ctx: Any, function: GraphFunction, *values: Any) -> tuple[Any, ...]:
        arrays = function.run([_on_cpu(value) for value in values])
        results = [_to_tensor(array, _device(values)) for array in arrays]
        ctx.function = function
        ctx.others = [None if _is_tensor(value) else value for value in values]
        # Copies, since the caller may change a result in place, as ReLU(inplace=True) does.
        ctx.arrays = [array.copy() for array in arrays]
        ctx.save_for_backward(*(value if _is_tensor(value) else None for value in values))
        ctx.set_materialize_grads(False)
        fixed = [
            result
            for place, result in enumerate(results)
            if _is_tensor(result)
            and (
                place >= len(function.ys) or not (result.is_floating_point() or result.is_complex())
            )
        ]
        ctx.mark_non_differentiable(*fixed)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *weights: Any) -> tuple[Any, ...]:
        function: GraphFunction = ctx.function
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        values = [other if tensor is None else tensor for tensor, other in pairs]
        of = tuple(i for i in range(len(function.ys)) if weights[i] is not None)
        by = tuple(i for i, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
        gradients: list[Any] = [None] * len(values)
        if of:
            derivative = function.derivative(of, by)
            draws = ctx.arrays[len(function.ys) :]
            results = _Run.apply(derivative, *values, *draws, *(weights[i] for i in of))  # type: ignore[no-untyped-call]
            again = results[len(derivative.reached) : len(derivative.ys)]
            function.require_same([ctx.arrays[i] for i in of], [_to_array(each) for each in again])
            for i, gradient in zip(derivative.reached, results, strict=False):
                gradients[i] = gradient.to(values[i].device)
        return None, *gradients


def _is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def _device(values: Any) -> Any:
    return next((value.device for value in values if _is_tensor(value)), "cpu")


def _on_cpu(value: Any) -> Any:
    return value.detach().cpu() if _is_tensor(value) else value


def _to_array(tensor: Any) -> Array:
    return to_array(_on_cpu(tensor), None, "a result")[0]


def _to_tensor(array: Array, device: Any) -> Any:
    if array.dtype.hasobject:
        return array
    if array.dtype.name in (
        dtypes.bfloat16.name,
        dtypes.float8_e5m2.name,
        dtypes.float8_e4m3fn.name,
    ):
        bits = torch.from_numpy(array.view(np.dtype(f"i{array.itemsize}")))
        return bits.view(getattr(torch, array.dtype.name)).to(device)
    return torch.from_numpy(array).to(device)
