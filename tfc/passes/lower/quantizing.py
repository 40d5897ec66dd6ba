"""Weights in 8 bits. XNNPACK then scales each row of activations to 8 bits as it runs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array
from tfc.passes.lower.fragments import FLOAT, Op, Value
from tfc.passes.lower.rewrites import Listing

_LEAST_WEIGHTS = 1024
# A shorter sum costs more to scale than it saves. A network's first layer is one, and is touchy.
_LEAST_DEPTH = 32


def check(quantize: str | None) -> None:
    """Raises `InvalidArgumentError` unless it is None or "int8"."""
    if quantize not in (None, "int8"):
        raise InvalidArgumentError(f"quantize must be 'int8' or None, not {quantize!r}")


def identity(array: Array) -> object:
    """Return what is equal for two views of the same weights."""
    content = array.tobytes() if array.nbytes <= 64 else (array.ctypes.data, array.strides)
    return array.dtype, array.shape, content


def to_int8(listing: Listing) -> None:
    """Quantise dense layers, convolutions and embeddings, with a scale for each output or row."""
    done: dict[object, tuple[Array, Array, Array]] = {}

    def rule(listing: Listing, op: Op) -> Op | None:
        is_lookup = op.kind == "GATHER" and not op.options.get("axis")
        if not is_lookup and op.kind not in ("FULLY_CONNECTED", "CONV_2D"):
            return None
        weights = op.inputs[0 if is_lookup else 1].data
        if weights is None or weights.dtype != FLOAT or weights.size < _LEAST_WEIGHTS:
            return None
        is_grouped = op.kind == "CONV_2D" and op.inputs[0].shape[-1] != weights.shape[-1]
        if (
            is_grouped
            or weights.size // len(weights) < _LEAST_DEPTH
            or not np.isfinite(weights).all()
        ):
            return None
        if (key := identity(weights)) not in done:
            done[key] = (weights, *_rounded(weights))
        _, steps, scales = done[key]
        if is_lookup:
            return _lookup(listing, op, steps, scales)
        inputs = [op.inputs[0], replace(Value.of(steps), scales=scales.ravel()), *op.inputs[2:]]
        more = {"asymmetric_inputs": True} if op.kind == "FULLY_CONNECTED" else {}
        return replace(op, inputs=inputs, options={**op.options, **more})

    listing.apply(rule)


def _rounded(weights: Array) -> tuple[Array, Array]:
    largest = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True)
    scales = np.maximum(largest / 127, np.finfo(FLOAT).tiny).astype(FLOAT)
    return np.rint(weights / scales).astype(np.int8), scales


def _lookup(listing: Listing, op: Op, steps: Array, scales: Array) -> Op:
    indices, result = op.inputs[1], op.output
    rows = listing.add(
        replace(op, inputs=[Value.of(steps), indices], output=replace(result, dtype=steps.dtype))
    )
    factors = replace(result, shape=(*indices.shape, *scales.shape[1:]))
    listing.add(replace(op, inputs=[Value.of(scales), indices], output=factors))
    return Op("MUL", [listing.add(Op("CAST", [rows], replace(result))), factors], result)
