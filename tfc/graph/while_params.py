"""TF_WhileParams: the C API's own loop builder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfc.capi import ffi, lib
from tfc.errors import InvalidArgumentError
from tfc.graph import building, constants
from tfc.graph.flow import loops
from tfc.graph.graph import Graph
from tfc.graph.importing import ImportGraphDefOptions, import_screened
from tfc.graph.operation import Output
from tfc.handles import shapes
from tfc.handles.pointer import CData, Pointer, detach
from tfc.handles.shapes import shape_text
from tfc.handles.status import Status, checked


class WhileParams(Pointer):
    """A loop of Switch and Merge ops in the making. `Graph.while_loop` can do more.

    Compute `cond_output` from `cond_inputs` in `cond_graph`, and `body_outputs` from `body_inputs`
    in `body_graph`, then call `finish()`. Those graphs cannot use outer tensors, scopes do not
    reach into them, and the loop has no gradient. A loop that is closed or dropped before
    `finish()` is aborted, and leaves the graph as it was.
    """

    def __init__(self, graph: Graph, inputs: Any, name: str = "while") -> None:
        """`inputs` is the loop's first state: one value, or a list of at least one."""
        if building.target(graph)._outer is not None:
            raise InvalidArgumentError("inside a loop, branch or function, use Graph.while_loop")
        items = inputs if isinstance(inputs, list | tuple) else [inputs]
        if not items:
            raise InvalidArgumentError("a loop needs at least one input")
        self.graph, self.name = graph, name
        self.inputs = [graph.convert(item) for item in items]
        # C frees its own two graphs with the loop, so the ops that users hold are built elsewhere.
        self.cond_graph, self.body_graph = Graph(), Graph()
        self.cond_inputs = [self.cond_graph.placeholder(x.dtype, x.shape) for x in self.inputs]
        self.body_inputs = [self.body_graph.placeholder(x.dtype, x.shape) for x in self.inputs]
        self.cond_output: Output | None = None
        self.body_outputs: Sequence[Any] = []
        self._parameters = tuple(self.cond_inputs), tuple(self.body_inputs)
        # C keeps this pointer until the loop is finished.
        self._c_inputs = ffi.new("TF_Output[]", [x._struct for x in self.inputs])
        params = checked(lib.TF_NewWhile, graph.handle, self._c_inputs, len(self.inputs))
        super().__init__(ffi.new("TF_WhileParams*", params), lib.TF_AbortWhile)

    def finish(self) -> list[Output]:
        """Add the loop and return its final state.

        Raises `InvalidArgumentError` if `cond_output` is no bool scalar, or if `body_outputs`
        differ from the inputs in number, dtype or shape. The loop can then still be mended.
        """
        params = self.handle
        verdict = loops.predicate(self.cond_graph, self.cond_output, "cond_output")
        results = self._checked_results()
        name = building.scope(self.graph).prefix + building.unique_name(self.graph, self.name)
        cond_inputs, body_inputs = self._parameters
        self.close()
        (params.cond_output,) = _copy([verdict], cond_inputs, params.cond_graph, params.cond_inputs)
        copies = _copy(results, body_inputs, params.body_graph, params.body_inputs)
        params.body_outputs[0 : len(copies)] = copies
        c_name = ffi.new("char[]", name.encode())  # The struct alone would not keep it alive.
        params.name = c_name
        found = ffi.new("TF_Output[]", len(results))
        detach(params)  # Finishing frees the loop, even if it fails.
        with self.graph._lock:
            status = Status()
            lib.TF_FinishWhile(params, status.handle, found)
        status.check()
        return [Output(self.graph._wrap(item.oper), item.index) for item in found]

    def _checked_results(self) -> list[Output]:
        given = self.body_outputs
        given = given if isinstance(given, list | tuple) else [given]
        if len(given) != len(self.inputs):
            count = len(self.inputs)
            raise InvalidArgumentError(f"body_outputs must hold {count} values, got {len(given)}")
        results = []
        for i, (value, x) in enumerate(zip(given, self.inputs, strict=True)):
            what = f"body_outputs[{i}]"
            results.append(y := constants.convert(self.body_graph, value, x.dtype, "Const", what))
            if not shapes.compatible(x.shape, y.shape):
                raise InvalidArgumentError(
                    f"{what} must have shape {shape_text(x.shape)}, got {shape_text(y.shape)}. "
                    "Graph.while_loop lets shapes vary."
                )
        return results

    def _describe(self) -> str:
        return f"{self.name!r} with {len(self.inputs)} inputs"


def _copy(
    outputs: Sequence[Output], inputs: Sequence[Output], handle: CData, c_inputs: CData
) -> list[tuple[CData, int]]:
    """Copy the graph of `outputs` into one of C's, whose `c_inputs` replace `inputs`."""
    graph_def = outputs[0].graph.to_graph_def()
    replaced = {x.operation.name for x in inputs}
    for node in graph_def.node:
        if node.name in replaced:
            # Grappler breaks a loop whose ops read the Switch itself, so an Identity goes between.
            dtype = node.attr["dtype"].type
            node.ClearField("attr")
            node.op, node.attr["T"].type = "Identity", dtype
            node.input.append(f"{node.name}/state")
    graph = Graph()
    Pointer.__init__(graph, handle)
    state = [Output(graph._wrap(c_inputs[i].oper), c_inputs[i].index) for i in range(len(inputs))]
    mapping = {f"{x.operation.name}/state": item for x, item in zip(inputs, state, strict=True)}
    options = ImportGraphDefOptions("ops", mapping, [y.name for y in outputs])
    return [y._struct for y in import_screened(graph, graph_def, options).return_outputs]
