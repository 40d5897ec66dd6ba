"""Replacing each call by the body of the function that it calls."""

from __future__ import annotations

from collections.abc import Container

from tfc.capi import protos
from tfc.graphdef import kinds
from tfc.graphdef.editor.body import ARGUMENT, Body
from tfc.graphdef.editor.functions import Functions
from tfc.graphdef.messages import attribute, control_inputs, data_inputs, drop_attributes
from tfc.graphdef.names import edge_to, node_name
from tfc.handles import dtypes

_MAX_NODES = 500_000  # Calls within calls multiply.
_MAX_NESTING = 100
# Hints for the place that a node had, which an import would take as facts about the new one.
_STALE = ("_class", "_output_shapes", "_handle_dtypes", "_handle_shapes")


class Inliner:
    """Inlines calls. One stays a call if it is recursive or huge, or has ops only for XLA."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self._flat: dict[str, Body | None] = {}
        self._nesting = 0

    def inline(self, body: Body) -> bool:
        """Inline the calls of `body`, and return whether there were any.

        A call's name lives on, as an IdentityN of its results.
        """
        moved: dict[str, str] = {}
        framed, has_inlined = body.has_frames, False
        for node in list(body.nodes.values()):
            name = attribute(node, "f") if node.op in kinds.INLINED else node.op
            callee = self._flattened(name) if isinstance(name, str) else None
            if (
                callee is not None
                and len(callee.arguments) == len(data_inputs(node))
                and len(body.nodes) + len(callee.nodes) <= _MAX_NODES
            ):
                outputs = self._expand(body, node, name, callee, framed=framed)
                moved.update({edge_to(node.name, i): new for i, new in enumerate(outputs)})
                has_inlined = True
        body.rewire(moved)
        return has_inlined

    def has(self, name: object) -> bool:
        """Whether there is a function of that name."""
        return isinstance(name, str) and name in self.functions.defs

    def body(self, name: str) -> Body:
        """Return a new copy of a function's body, with its calls inlined."""
        body = self.functions.body(name)
        needed = body.needed([*body.arguments, *body.results, *body.effects])
        unlisted = self._unlisted_effects(body, needed)
        body.effects += unlisted
        for node in body.nodes.values():
            # The node is about to be renamed.
            if attribute(node, "use_node_name_sharing") and not attribute(node, "shared_name"):
                node.attr["shared_name"].s = node.name.encode()
        if self.inline(body) or unlisted:
            body.prune()
        else:
            body.replace_nodes(needed)
        return body

    def _unlisted_effects(self, body: Body, needed: Container[str]) -> list[str]:
        """A call also runs the stateful ops that its function does not list as control outputs."""
        if body.has_frames:
            return []  # One in a branch not taken would hold up the results.
        rest = [node for name, node in body.nodes.items() if name not in needed]
        return [node.name for node in rest if self.functions.is_stateful(node)]

    def _flattened(self, name: str) -> Body | None:
        if name not in self.functions.defs or self._nesting >= _MAX_NESTING:
            return None
        if name not in self._flat:
            self._flat[name] = None  # What a recursive call finds.
            function = self.functions.defs[name]
            nodes = [*function.node_def, *self.functions.called(function.node_def)]
            compiled = any(node.op in kinds.XLA_ONLY for node in nodes)
            if not compiled and not function.signature.attr:
                self._nesting += 1
                self._flat[name] = self.body(name)
                self._nesting -= 1
        return self._flat[name]

    def _expand(
        self, body: Body, call: protos.Message, name: str, callee: Body, *, framed: bool
    ) -> list[str]:
        """Copy `callee` into `body` in place of `call`, and return the tensors of its results."""
        given = dict(zip(callee.arguments, data_inputs(call), strict=True))
        waits = control_inputs(call)
        if framed:
            # Ops without inputs must join the call's loop or branch; a Switch cannot be waited on.
            for argument, tensor in given.items():
                dtype = dtypes.from_code(callee.nodes[argument].attr["T"].type)
                given[argument] = body.add(f"{call.name}/input", "Identity", [tensor], T=dtype).name
                waits.append(f"^{given[argument]}")
        if waits:
            waits = [f"^{body.add(f'{call.name}/start', 'NoOp', waits).name}"]
        inner = {key: node for key, node in callee.nodes.items() if node.op != ARGUMENT}
        scope, device, names = call.name, call.device, {}
        for key in inner:
            names[key] = body.unique(f"{scope}/{key}")
            body.nodes[names[key]] = protos.NodeDef()

        def outer(edge: str) -> str:
            source = node_name(edge)
            if source in names:
                return edge.replace(source, names[source], 1)
            if source not in given:  # The function is damaged, and the import will say so.
                return edge
            return f"^{node_name(given[source])}" if edge.startswith("^") else given[source]

        for key, node in inner.items():
            copy = body.nodes[names[key]]
            copy.CopyFrom(node)
            copy.name, copy.device = names[key], node.device or device
            edges = node.input[:]
            first = waits and not any(node_name(edge) in inner for edge in edges)
            del copy.input[:]
            body.set_inputs(copy, [*map(outer, edges), *(waits if first else ())])
            _detach(copy, scope)
        waits += [outer(f"^{effect}") for effect in callee.effects]
        done = [f"^{body.add(f'{call.name}/done', 'NoOp', waits).name}"] if waits else []
        types = [dtypes.from_code(x.type) for x in self.functions.defs[name].signature.output_arg]
        outputs = [
            body.add(f"{call.name}/output", "Identity", [outer(result), *done], T=dtype).name
            for result, dtype in zip(callee.results, types, strict=True)
        ]
        del call.input[:]
        if outputs:
            body.become(call, "IdentityN", outputs, T=types)
        else:
            body.become(call, "NoOp", done)
        return outputs


def _detach(node: protos.Message, scope: str) -> None:
    node.ClearField("experimental_debug_info")
    drop_attributes(node, _STALE)
    if "frame_name" in node.attr:  # Two copies of one loop must not share a frame.
        node.attr["frame_name"].s = f"{scope}/".encode() + node.attr["frame_name"].s
