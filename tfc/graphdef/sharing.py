"""Keeping an imported graph's variables, tables and functions apart from their namesakes.

A session knows a resource by its container and shared name, and a function by its name. A prefix
on the nodes changes none of these.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping

from tfc.capi import protos
from tfc.graphdef import attributes, kinds, messages, registry
from tfc.graphdef.messages import Node, attribute
from tfc.graphdef.stated_gradients import GRADIENT
from tfc.graphdef.walk import closure


def keep_apart(graph_def: protos.Message, scope: str, held: Mapping[str, protos.Message]) -> bool:
    """Put the graph's resources in a container for `scope`, and return whether anything changed.

    Functions that change by it, or differ from their namesake in `held`, get new names.
    """
    container = re.sub(r"[^\w./-]|^[_/-]", ".", scope, flags=re.ASCII).encode()
    moved = _move(graph_def.node, container, in_function=False)
    functions = messages.functions(graph_def)
    changed = [
        name
        for name, function in functions.items()
        if _move(function.node_def, container, in_function=True)
        or held.get(name, function) != function
    ]
    if changed:
        _rename(graph_def, changed, hashlib.sha256(scope.encode()).hexdigest()[:8])
    return moved or bool(changed)


def _move(nodes: Iterable[Node], container: bytes, *, in_function: bool) -> bool:
    moved = False
    for node in nodes:
        by_node_name = in_function and (
            node.op in kinds.VARIABLES or attribute(node, "use_node_name_sharing")
        )
        if by_node_name or ("shared_name" in node.attr and node.attr["shared_name"].s):
            record = registry.find(node.op)
            if record is not None and "container" in record.attributes:
                inner, moved = node.attr["container"].s, True
                node.attr["container"].s = container + b"/" + inner if inner else container
    return moved


def _rename(graph_def: protos.Message, names: list[str], suffix: str) -> None:
    """Rename some functions, and so all that lead to them."""
    library, callers = graph_def.library, dict[str, list[str]]()
    for function in library.function:
        callees = {n for x in function.node_def for n in (x.op, *attributes.function_names(x))}
        if GRADIENT in function.attr:
            callees.add(function.attr[GRADIENT].s.decode(errors="replace"))
        for callee in callees:
            callers.setdefault(callee, []).append(function.signature.name)
    for pair in library.gradient:
        callers.setdefault(pair.gradient_func, []).append(pair.function_name)
    new = {name: f"{name}_{suffix}" for name in closure(names, lambda n: callers.get(n, ()))}
    for function in library.function:
        function.signature.name = new.get(function.signature.name, function.signature.name)
        if GRADIENT in function.attr:
            name = function.attr[GRADIENT].s.decode(errors="replace")
            function.attr[GRADIENT].s = new.get(name, name).encode()
    for pair in library.gradient:
        pair.function_name = new.get(pair.function_name, pair.function_name)
        pair.gradient_func = new.get(pair.gradient_func, pair.gradient_func)
    for node in messages.all_nodes(graph_def):
        node.op = new.get(node.op, node.op)
        for value in node.attr.values():
            for callee in [value.func] if value.HasField("func") else value.list.func:
                callee.name = new.get(callee.name, callee.name)
