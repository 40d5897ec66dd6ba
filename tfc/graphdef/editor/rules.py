"""The driver that applies rewrite rules, and the account of what they did."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

from tfc.capi import protos
from tfc.errors import listing
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor.body import Body
from tfc.graphdef.editor.editor import Editor
from tfc.graphdef.messages import Node

_B = TypeVar("_B", bound=Body, contravariant=True)


@dataclass(frozen=True)
class Rule(Generic[_B]):
    """A rewrite of nodes whose op is in `ops`.

    `apply` returns None if it left the node alone. Otherwise it returns a sentence in which
    "{nodes}", or "{nodes:noun}", stands for all the nodes of which the same was said.
    """

    ops: Container[str]
    apply: Callable[[_B, Node], str | None]


def counted(names: Sequence[str], noun: str = "node") -> str:
    """Spell "3 nodes ('a', 'b' and 1 more)"."""
    plural = "" if len(names) == 1 else "s"
    return f"{len(names)} {noun}{plural} ({listing(map(repr, names), 2)})"


class _Names(list[str]):
    def __format__(self, noun: str) -> str:
        return counted(self, noun or "node")


class Changes:
    """Gathers what rules did, to say it in one sentence for each kind of change."""

    def __init__(self) -> None:
        self._nodes: dict[str, _Names] = {}

    def note(self, sentence: str, name: str) -> None:
        self._nodes.setdefault(sentence, _Names()).append(name)

    def sentences(self) -> list[str]:
        return [sentence.format(nodes=names) for sentence, names in self._nodes.items()]


def rewrite(body: _B, rules: Sequence[Rule[_B]], changes: Changes) -> bool:
    """Offer each node, in the body's order, to each rule once. Return whether any applied."""
    changed = False
    by_op: dict[str, list[Rule[_B]]] = {}
    for name, node in list(body.nodes.items()):
        if (op := node.op) not in by_op:
            by_op[op] = [rule for rule in rules if op in rule.ops]
        for rule in by_op[op]:
            if node.op != op or name not in body.nodes:
                break  # A rule has removed it, or made it another op.
            if (sentence := rule.apply(body, node)) is not None:
                changes.note(sentence, name)
                changed = True
    return changed


def rewrite_functions(editor: Editor, rules: Sequence[Rule[Body]], changes: Changes) -> None:
    """Offer the nodes of every function to each rule once."""
    having = kinds.Kind(test=cache(lambda op: any(op in rule.ops for rule in rules)))
    for name, body in editor.function_bodies(having):
        if rewrite(body, rules, changes):
            editor.functions.replace(name, body)


def rewrite_everywhere(graph_def: protos.Message, rules: Sequence[Rule[Body]]) -> list[str]:
    """Apply rules to a graph and its functions, in place, and return what they did."""
    present = {node.op for node in messages.all_nodes(graph_def)}
    if not any(op in rule.ops for op in present for rule in rules):
        return []
    editor, changes = Editor(graph_def), Changes()
    rewrite(editor.main, rules, changes)
    rewrite_functions(editor, rules, changes)
    if sentences := changes.sentences():
        editor.save()
    return sentences
