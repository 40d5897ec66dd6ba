"""Giving a frozen graph inputs and outputs that can be called by their keys."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping

from tfc.graph.operation import Output
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import drop_attributes
from tfc.graphdef.names import node_name
from tfc.saving.tensor_keys import short_name


class EndpointNames:
    """Marks a graph's inputs and outputs before it is rewritten, and names them afterwards."""

    def __init__(
        self, body: Body, inputs: Mapping[str, Output], outputs: Mapping[str, Output]
    ) -> None:
        self._body = body
        self._keys: dict[Output, list[str]] = {}  # A signature may give one tensor several.
        for key, tensor in inputs.items():
            self._keys.setdefault(tensor, []).append(key)
        self._outputs = outputs
        self.clashes: dict[str, str] = {}  # The new name for each key whose own was taken.
        body.results = [self._mark(key, tensor) for key, tensor in outputs.items()]
        body.arguments = [self._cut(tensor) for tensor in self._keys]

    def _mark(self, key: str, tensor: Output) -> str:
        if len(tensor.operation) > 1 and _is_own_name(key, tensor):
            return short_name(tensor)  # "split:1" can only be the name of the op's own output.
        return str(self._body.add("output", "Identity", [short_name(tensor)], T=tensor.dtype).name)

    def _cut(self, tensor: Output) -> str:
        """Make a fed tensor a placeholder, and return its name."""
        body, op = self._body, tensor.operation
        if op.type in kinds.FEEDABLE:
            return op.name
        node = body.nodes[op.name] if len(op) == 1 else body.add("input", "Placeholder")
        del node.input[:]
        body.become(node, "Placeholder", dtype=tensor.dtype, shape=tensor.shape)
        moved = {short_name(tensor): node.name}
        body.rewire(moved)
        body.results = [moved.get(result, result) for result in body.results]
        return str(node.name)

    def name(self) -> None:
        """Name them, and put the inputs first and the outputs last, each in order."""
        body, taken = self._body, set[str]()
        for position, (key, *_) in enumerate(self._keys.values()):
            self._claim(body.arguments[position], key, taken)
        for name, (tensor, (_, *others)) in zip(body.arguments, self._keys.items(), strict=True):
            own = [tensor.operation.name] if len(tensor.operation) == 1 else []
            for alias in map(_valid, [*others, *own]):
                if alias not in body.nodes:
                    self._add_alias(name, alias, tensor)
        for position, (key, tensor) in enumerate(self._outputs.items()):
            marker = body.results[position]
            if len(tensor.operation) > 1 and _is_own_name(key, tensor):
                taken.add(node_name(marker))
            elif _is_own_name(key, tensor) and self._is_only_reader(marker, tensor.operation.name):
                body.results[position] = body.nodes.pop(marker).input[0]
                taken.add(body.results[position])
            else:
                self._claim(marker, key, taken)
        last = {name: body.nodes.pop(name) for name in dict.fromkeys(map(node_name, body.results))}
        first = {name: body.nodes[name] for name in body.arguments if name in body.nodes}
        body.replace_nodes({**first, **body.nodes, **last})
        for name in taken:
            drop_attributes(body.nodes[name], ["_class"])

    def _claim(self, name: str, key: str, taken: set[str]) -> str:
        """Rename a node after its key. An inner node that has the name makes way."""
        body, wanted = self._body, _free(_valid(key), taken)
        if wanted != _valid(key):
            self.clashes[key] = wanted
        if wanted != name:
            if wanted in body.nodes:
                body.rename(wanted, body.unique(f"{wanted}/value"))
            body.rename(name, wanted)
        taken.add(wanted)
        return wanted

    def _add_alias(self, name: str, alias: str, tensor: Output) -> None:
        """Let an input be fed under a further name, such as the one that it had."""
        body = self._body
        if any(name in node.input for node in body.nodes.values()):
            body.rewire({name: alias, f"^{name}": f"^{alias}"})
            identity = body.add(alias, "Identity", [name], T=tensor.dtype)
            body.replace_nodes({alias: identity, **body.nodes})

    def _is_only_reader(self, marker: str, source: str) -> bool:
        body = self._body
        if source in body.arguments or body.nodes[marker].input[0] != source:
            return False
        readers = (node for name, node in body.nodes.items() if name != marker)
        return not any(source in node.input or f"^{source}" in node.input for node in readers)


def _is_own_name(key: str, tensor: Output) -> bool:
    return key in (tensor.name, short_name(tensor))


def _valid(key: str) -> str:
    """Return the nearest thing to a key that a node may be called."""
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", key.removesuffix(":0"))
    return name.lstrip("_/-") or "tensor"


def _free(name: str, taken: Container[str]) -> str:
    candidate, count = name, 0
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate
