"""Replacing ops that cannot run here by functions of stock ops, which are then inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tfc.capi import protos
from tfc.errors import Error
from tfc.graph.function import Function
from tfc.graph.operation import Output
from tfc.graphdef import walk
from tfc.graphdef.editor import Body, Changes, Editor, Functions, Inliner, Rule, rewrite
from tfc.graphdef.editor.ports import number_outputs
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape


class StandIn(NamedTuple):
    """What an op computes: `build(*inputs, **options)` returns its outputs."""

    build: Callable[..., Sequence[Output]]
    inputs: Sequence[tuple[DType, Shape]]
    options: tuple[tuple[str, Any], ...] = ()


# Returns None for a form of the op that it does not cover, which the load then refuses.
Recipe: TypeAlias = Callable[[Node], StandIn | None]


class Replacer:
    """Applies rules to a graph, and to those functions that it can reach.

    Keras saves a cuDNN twin of each recurrent layer, which nothing calls.
    """

    def __init__(self, graph_def: protos.Message) -> None:
        self._editor = Editor(graph_def)
        self._built: dict[tuple[object, ...], str] = {}
        self._inlined = Functions(())

    def rule(self, op_type: str, recipe: Recipe, cause: str) -> Rule[Body]:
        """Return the rule that puts a recipe's ops in place of each op of a type."""

        def apply(body: Body, node: Node) -> str | None:
            try:
                stand_in = recipe(node)
                if stand_in is None or len(stand_in.inputs) != len(data_inputs(node)):
                    return None
                name = self._function(stand_in, op_type.rpartition(">")[2])
            except (Error, TypeError):  # Its attributes are damaged, and screening will say so.
                return None
            self._call(body, node, name)
            return f"Rewrote {op_type}, which {cause}, with stock ops in {{nodes}}."

        return Rule({op_type}, apply)

    def tensorrt_rules(self) -> list[Rule[Body]]:
        """Return the rules that undo a conversion to TensorRT."""
        return [
            Rule({"TRTEngineOp"}, self._restore_segment),
            Rule({"CreateTRTResourceHandle", "InitializeTRTResource"}, _drop_engine_cache),
        ]

    def apply(self, rules: Sequence[Rule[Body]]) -> list[str]:
        """Rewrite in place, and return a sentence for each kind of change."""
        editor, changes = self._editor, Changes()
        functions = editor.functions
        reached = walk.called_functions(editor.main.nodes.values(), functions.defs)
        if rewrite(editor.main, rules, changes):
            Inliner(self._inlined).inline(editor.main)
        for name in reached:
            function = functions.defs[name]
            ops = {node.op for node in function.node_def}
            if not function.signature.attr and any(op in rule.ops for op in ops for rule in rules):
                body = functions.body(name)
                if rewrite(body, rules, changes):
                    Inliner(self._inlined).inline(body)
                    functions.replace(name, body)
        if sentences := changes.sentences():
            editor.drop_functions(self._built.values())
            editor.save()
        return sentences

    def _function(self, stand_in: StandIn, label: str) -> str:
        key = (stand_in.build, *stand_in.inputs, *stand_in.options)
        if key not in self._built:
            build = partial(stand_in.build, **dict(stand_in.options))
            with Function(build, list(stand_in.inputs), label) as function:
                library = protos.parse(protos.FunctionDefLibrary, function.to_bytes())
                self._built[key] = function.name
            for definition in library.function:
                self._editor.functions.defs.setdefault(definition.signature.name, definition)
        return self._built[key]

    def _call(self, body: Body, node: Node, name: str) -> None:
        function = self._inlined.defs[name] = self._editor.functions.defs[name]
        taken, given = (
            [dtypes.from_code(argument.type) for argument in side]
            for side in (function.signature.input_arg, function.signature.output_arg)
        )
        number_outputs(body, node)
        body.become(node, "PartitionedCall", data_inputs(node), Tin=taken, Tout=given, f=name)

    def _restore_segment(self, body: Body, node: Node) -> str | None:
        name = attribute(node, "segment_func") or attribute(node, "segment_funcdef_name")
        function = self._editor.functions.defs.get(name) if isinstance(name, str) else None
        if function is None or len(function.signature.input_arg) != len(data_inputs(node)):
            return None
        self._call(body, node, name)
        return "Replaced TRTEngineOp, which needs TensorRT, by its original ops in {nodes}."


def _drop_engine_cache(body: Body, node: Node) -> str:
    """A SavedModel reads its built engines from assets while it loads."""
    number_outputs(body, node)
    body.become(node, "NoOp" if data_inputs(node) else "DummyMemoryCache")
    return "Left out the loading of TensorRT engines in {nodes}."
