"""From a stage's fragments to a flatbuffer.

For calls, a size that XNNPACK needs as a constant is one, and the file says how to set it for a
call's shapes. An exported file computes all its sizes, since any LiteRT must run it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfc.graphdef.walk import closure
from tfc.lite import reading, schema, shapes
from tfc.lite.flatbuffer import Fields, Flatbuffer, Marked, operator, operator_code
from tfc.passes.lower import depthwise, narrow, quantizing, reshapes, rewrites, strides
from tfc.passes.lower.formulas import Terms
from tfc.passes.lower.fragments import (
    FLOAT,
    INT32,
    Condition,
    Fragment,
    Op,
    Value,
    added_ones,
    pattern,
)
from tfc.passes.lower.rewrites import Listing
from tfc.passes.lower.support import Support
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim, Size

_ARITHMETIC = {
    "+": "ADD",
    "*": "MUL",
    "//": "FLOOR_DIV",
    "%": "FLOOR_MOD",
    "min": "MINIMUM",
    "max": "MAXIMUM",
}
# So that a LiteRT that is too old for what we use of an op says so.
_VERSIONS = {
    "BROADCAST_TO": 2,
    "CONV_2D": 6,
    "DEPTHWISE_CONV_2D": 2,
    "FULLY_CONNECTED": 12,
    "GATHER": 5,
    "RESIZE_BILINEAR": 3,
    "RESIZE_NEAREST_NEIGHBOR": 3,
    "STRIDED_SLICE": 4,
    "TRANSPOSE": 4,
    "TRANSPOSE_CONV": 4,
}


def listing_of(
    fragments: Sequence[Fragment], results: list[Value], quantize: str | None
) -> Listing:
    """Return the fragments' ops, after all rewrites."""
    listing = Listing((op for fragment in fragments for op in fragment.ops), results)
    rewrites.simplify(listing)
    if not quantize:  # XNNPACK is quick in 8 bits only on plain dense layers.
        reshapes.around_heads(listing)
    reshapes.of_single_axes(listing)
    strides.move_up(listing)
    depthwise.split(listing)
    narrow.widen(listing)
    rewrites.fuse_activations(listing)
    if quantize:
        quantizing.to_int8(listing)
    return listing


def fed_values(listing: Listing) -> list[Value]:
    """Return the tensors that the ops read, and that none of them gives."""
    made = {op.output for op in listing.ops}
    read = [*(x for op in listing.ops for x in op.inputs), *listing.results]
    return [x for x in dict.fromkeys(read) if x.edge and x not in made]


class Assembly:
    """`edges` are what a call must give: the `inputs`, and then tensors that are only measured."""

    def __init__(
        self,
        support: Support,
        listing: Listing,
        inputs: Mapping[str, Value],
        conditions: Sequence[Condition],
        *,
        for_calls: bool,
    ) -> None:
        self._support, self._inputs, self._for_calls = support, inputs, for_calls
        self._terms = Terms(support, [x.edge for x in inputs.values()], conditions)
        self._axes = {dim: (x, axis) for x in inputs.values() for axis, dim in enumerate(x.shape)}
        self._computed: dict[Dim, Value] = {}
        self._ops: list[Op] = []
        self._shown: dict[Value, Value] = {}  # Copies of indices, for the message of a failure.
        for op in _assertions_first(listing.ops):
            op = self._with_target(op) if op.kind == "RESHAPE" else op
            op = replace(op, inputs=list(map(self._resolved, op.inputs)))
            if for_calls and op.failure and not op.is_assertion:
                indices = op.inputs[1]
                if indices not in (*inputs.values(), *self._shown):
                    self._shown[indices] = self._emit("CAST", [indices], indices)
            self._ops.append(op)
        self._results = self._as_outputs(list(map(self._resolved, listing.results)))
        self.edges = self._terms.edges

    def flatbuffer(
        self, outputs: Sequence[str], signature: str = reading.DEFAULT_SIGNATURE
    ) -> Flatbuffer:
        """Lay the model out, with these keys for its results."""
        fed = list(self._inputs.values())
        values = dict.fromkeys([*fed, *(x for op in self._ops for x in (*op.inputs, op.output))])
        made = {*fed, *(op.output for op in self._ops)}
        assert all(x in made or x.data is not None or x.items is not None for x in values)
        index = {value: i for i, value in enumerate(values)}
        for value in values:
            self._terms.add_shape(value.shape)
        for op in self._ops:
            self._terms.add_work(op)
        self._terms.choose_example()
        buffers: list[dict[str, Any]] = [{}]
        shared: dict[object, int] = {}
        results = dict(zip(outputs, self._results, strict=True))
        results |= {f"^indices {i}": x for i, x in enumerate(self._shown.values())}
        ends = {"inputs": self._inputs, "outputs": results}
        names = {x: key for side in ends.values() for key, x in side.items()}
        # XNNPACK packs these for one stride, and would take them for another too.
        apart = {op.inputs[1] for op in self._ops if op.kind == "TRANSPOSE_CONV"}
        tensors = [
            self._tensor(x, names.get(x, x.name), buffers, {} if x in apart else shared)
            for x in values
        ]
        used = [op.kind for op in self._ops]
        used += ["TRANSPOSE" for op in self._ops if "_same" in op.options]
        kinds = {kind: i for i, kind in enumerate(dict.fromkeys(used))}
        graph = {
            "name": "main",
            "tensors": tensors,
            "operators": [_operator(op, self._code_index(op, kinds), index) for op in self._ops],
            **{side: [index[x] for x in found.values()] for side, found in ends.items()},
        }
        keyed = {
            side: [{"name": k, "tensor": index[x]} for k, x in found.items()]
            for side, found in ends.items()
        }
        model = {
            "version": schema.VERSION,
            "description": "Written by tfc",
            "codes": [operator_code(kind, _VERSIONS.get(kind, 1)) for kind in kinds],
            "subgraphs": [graph],
            "signatures": [{"key": signature, "subgraph": 0, **keyed}],
            "buffers": buffers,
        }
        if self._for_calls:
            places = [*fed, *results.values()]
            failures = [
                (i, op.failure, self._lookup(op, places))
                for i, op in enumerate(self._ops)
                if op.failure
            ]
            finish = self._terms.formulas(
                [x.shape for x in results.values()], len(outputs), failures
            )
            model["metadata"] = [{"name": shapes.METADATA, "buffer": len(buffers)}]
            buffers.append({"data": lambda: np.frombuffer(json.dumps(finish()).encode(), np.uint8)})
        return Flatbuffer(model)

    def _code_index(self, op: Op, kinds: Mapping[str, int]) -> int | Marked:
        if (same := op.options.get("_same")) is None:
            return kinds[op.kind]
        chosen = same * kinds["TRANSPOSE"] + (1 - same) * kinds[op.kind]
        return self._terms.marked("constants", [chosen])

    def _lookup(self, op: Op, places: list[Value]) -> tuple[int, int] | None:
        if op.is_assertion:
            return None
        table, indices = op.inputs
        limit = self._terms.of(table.shape[op.options.get("axis", 0)])
        return places.index(self._shown.get(indices, indices)), limit

    def _tensor(
        self, x: Value, name: str, buffers: list[dict[str, Any]], shared: dict[object, int]
    ) -> dict[str, Any]:
        terms = self._terms
        fields: dict[str, Any] = {
            "type": schema.TYPE_NUMBERS[x.dtype],
            "name": name,
            "has_rank": True,
            "shape": x.shape,
        }
        if any(isinstance(dim, Size) for dim in x.shape):
            fields["shape"] = terms.marked("declared", x.shape, least=1)
            fields["shape_signature"] = pattern(x.shape)
        data: Any = x.data
        if x.items is not None:
            data = terms.marked("constants", x.items.ravel().tolist())
        if data is not None:
            key = x if isinstance(data, Marked) else quantizing.identity(data)
            if key not in shared:
                shared[key] = len(buffers)
                buffers.append(
                    {"data": Marked(data) if key is not x and data.nbytes <= 64 else data}
                )
            fields["buffer"] = shared[key]
        if x.scales is not None:
            fields["quantization"] = {"scale": x.scales, "zero_point": np.zeros(len(x.scales), int)}
        return fields

    def _emit(self, kind: str, inputs: list[Value], like: Value, **options: Any) -> Value:
        self._ops.append(
            Op(kind, inputs, Value(like.dtype, like.shape, like.name or "sizes"), options)
        )
        return self._ops[-1].output

    def _with_target(self, op: Op) -> Op:
        """XNNPACK works out one size of a reshape. It gets the last, as a length changes most."""
        (x,), shape = op.inputs, list(op.output.shape)
        unknown = [axis for axis, dim in enumerate(shape) if isinstance(dim, Size)]
        if len(unknown) > 1 and (added := added_ones(x.shape, op.output.shape)):
            for count, axis in enumerate(added[:-1], 1):
                grown = tuple(n for i, n in enumerate(shape) if i not in added[count:])
                x = self._emit("EXPAND_DIMS", [x, Value.of([axis], INT32)], replace(x, shape=grown))
            return Op("EXPAND_DIMS", [x, Value.of([added[-1]], INT32)], op.output)
        if len(unknown) > 1 and not (self._for_calls and x.dtype == FLOAT):
            return replace(op, inputs=[x, Value.of_sizes(shape)])
        if not unknown:
            return (
                replace(op, inputs=[x, Value.of(shape, INT32)])
                if shape
                else Op("SQUEEZE", [x], op.output)
            )
        shape[unknown[-1]] = -1
        if len(unknown) == 1 or pattern(x.shape) != pattern(op.output.shape):
            return replace(op, inputs=[x, Value.of_sizes(shape, is_setting=True)])
        # The sizes are most likely the same, as those of tokens and their mask are. For calls in
        # which they are, the op is a transpose that moves nothing, and one model serves them all.
        same = sizes.product(map(partial(sizes.combined, "=="), x.shape, op.output.shape))
        target = [same * axis + (1 - same) * dim for axis, dim in enumerate(shape)]
        return Op(
            "RESHAPE", [x, Value.of_sizes(target, is_setting=True)], op.output, {"_same": same}
        )

    def _resolved(self, x: Value) -> Value:
        """Return sizes as ops compute them from the inputs' shapes, unless a call sets them."""
        if x.items is None:
            return x
        items = x.items.ravel().tolist()
        if self._for_calls and (
            x.is_setting or not self._support.leaves(items) <= self._axes.keys()
        ):
            result = x if x.dtype == INT32 else replace(x, dtype=INT32)
        else:
            parts = [
                sizes.fold(dim, self._measured, self._combined, self._computed) for dim in items
            ]
            result = parts[0]
            if len(parts) > 1:
                result = self._emit("CONCATENATION", parts, Value(INT32, (len(parts),)), axis=0)
            if not x.shape:
                result = self._emit("SQUEEZE", [result], Value(INT32, ()))
            elif result.shape != x.shape:
                result = self._emit(
                    "RESHAPE", [result, Value.of(x.shape, INT32)], Value(INT32, x.shape)
                )
        return result if x.dtype == INT32 else self._emit("CAST", [result], x)

    def _measured(self, dim: Dim) -> Value | None:
        if isinstance(dim, int):
            return Value.of([dim], INT32)
        if dim not in self._axes:
            return None
        x, axis = self._axes[dim]
        shape = self._emit(
            "SHAPE", [x], Value(INT32, (len(x.shape),)), output_type=schema.TYPE_NUMBERS[INT32]
        )
        return self._emit("GATHER", [shape, Value.of([axis], INT32)], Value(INT32, (1,)))

    def _combined(self, operation: str, a: Value, b: Value) -> Value:
        if operation in _ARITHMETIC:
            return self._emit(_ARITHMETIC[operation], [a, b], a)
        # Sizes broadcast to the larger, unless one is 0.
        is_there = self._combined("min", self._combined("min", a, b), Value.of([1], INT32))
        return self._combined("*", self._combined("max", a, b), is_there)

    def _as_outputs(self, results: list[Value]) -> list[Value]:
        """LiteRT writes into our memory only a tensor of its own, whose place it has planned."""
        from_feeds, outputs = set(self._inputs.values()), list[Value]()
        for op in self._ops:
            if op.kind != "SHAPE" and not from_feeds.isdisjoint(op.inputs):
                from_feeds.add(op.output)
        for x in results:
            is_own = x in from_feeds and x not in (*self._inputs.values(), *outputs)
            is_planned = not (self._computed and self._for_calls)
            outputs.append(x if is_own and is_planned else self._emit("CAST", [x], x))
        return outputs


def _assertions_first(ops: list[Op]) -> list[Op]:
    """An assertion is there to explain what would otherwise fail without its words."""
    sources = {op.output: op for op in ops}
    assertions = (op for op in ops if op.is_assertion)
    early = closure(assertions, lambda op: (sources[x] for x in op.inputs if x in sources))
    return sorted(ops, key=lambda op: op not in early)


def _operator(op: Op, code_index: int | Marked, index: Mapping[Value, int]) -> Fields:
    inputs = [index[x] for x in op.inputs]
    if op.kind == "FULLY_CONNECTED" and len(inputs) == 2:
        inputs.append(-1)
    options = {name: value for name, value in op.options.items() if name[0] != "_"}
    return operator(op.kind, code_index, inputs, index[op.output], options)
