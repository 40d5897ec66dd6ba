"""Handing each layer its arrays, whichever way the file lists them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tfc.formats.keras import nameless, rules
from tfc.formats.keras.configs import Spec, entries_in
from tfc.handles.convert import Array

Sizes = Sequence[int | None]


class Stored(NamedTuple):
    """An array of a file, not yet read."""

    name: str
    read: Callable[[], Array]

    def kept(self) -> Stored:
        """Return the same, but every read gives one array."""
        return Stored(self.name, cache(self.read))


class Weights:
    """The arrays of one layer and the layers in it, in order, as in an HDF5 model or TF.js."""

    backend: str | None = None  # That of the Keras that wrote them, where their file tells.

    def __init__(self, stored: Sequence[Stored] = (), scope: str = "") -> None:
        self.left = list(stored)
        self._scope = scope  # What their names call the layer, or the wrapper around it.

    def take(self, name: str, shape: Sizes | None, trainable: bool) -> Array | None:
        """Return the array of this name, or else the next one; None if there is no more."""
        for ending in (name, name.rpartition("/")[2]):
            if (array := self.pop(ending)) is not None:
                return array
        return self.left.pop(0).read() if self.left else None

    def pop(self, name: str) -> Array | None:
        """Return the next array whose name ends so, if there is one."""
        for index, item in enumerate(self.left):
            if f"/{item.name}".endswith((f"/{name}", f"/{name}:0")):
                return self.left.pop(index).read()
        return None

    def unused(self) -> list[Stored]:
        """Return the arrays that no rule took, of the layer and its own sublayers."""
        return self.left

    def everything(self, layer: str) -> tuple[list[tuple[str, Stored]], bool]:
        """Take all arrays, each with the path of its sublayer; and say if this is Keras's order."""
        is_own = re.fullmatch(rf"{re.escape(layer)}(_\d+)?", self._scope)
        layers = [self._scope] if is_own else [layer, self._scope]
        found, self.left = [(_path(item, *layers), item.kept()) for item in self.left], []
        return found, True

    def part(self, path: str, stored: Sequence[Stored]) -> Weights:
        """Return those of one sublayer, given what `everything` found at its path."""
        return Weights(stored)

    def named(self, key: str) -> Array | None:
        """Return an array that a .keras file keeps by name, not by number, if it is there."""
        return None

    def asset(self, name: str) -> bytes | None:
        """Return a file that a .keras file keeps for this layer, if it is there."""
        return None

    def child(self, *attributes: str) -> Weights:
        """Return those of an inner layer. A .keras file has them under one of `attributes`."""
        return self

    def of_layers(self, specs: Sequence[Spec]) -> list[Weights] | None:
        """Share the arrays out among a model's layers; None if their names do not tell how."""
        shares: dict[str, list[Stored]] = {spec.name: [] for spec in specs}
        holders = defaultdict(list)
        for spec in specs:
            for name in _inner_names(spec):
                holders[name].append(spec.name)
        owners = {name: found[0] for name, found in holders.items() if len(found) == 1}
        owners.update({spec.name: spec.name for spec in specs if spec.is_named})
        scopes = [_scopes(item.name) for item in self.left]
        if (found := nameless.holders(specs, scopes, owners)) is None:
            return None
        owners.update({scope: spec.name for scope, spec in found.items()})
        stored_as = {spec.name: scope for scope, spec in found.items() if not spec.is_named}
        names = [next((owners[part] for part in own if part in owners), "") for own in scopes]
        for item, owner in zip(self.left, _within_blocks(names, specs), strict=True):
            if not owner:
                return None
            shares[owner].append(item)
        self.left = []
        return [Weights(shares[s.name], stored_as.get(s.name, s.name)) for s in specs]


def _path(item: Stored, *layers: str) -> str:
    """Return the scopes of a weight's name that follow the first of these layers that it has."""
    scopes = item.name.rpartition("/")[0] + "/"
    for name in map(re.escape, filter(None, layers)):
        # TensorFlow 1 numbers a scope whose name is taken.
        if own := re.search(rf"(^|/){name}/", scopes) or re.search(rf"(^|/){name}_\d+/", scopes):
            return scopes[own.end() :].rstrip("/")
    return scopes.rstrip("/")


def _within_blocks(owners: list[str], specs: Sequence[Spec]) -> list[str]:
    """In Keras 2 a Sequential drops the scope of a user's layer, amid whose weights it lies."""
    if all(owners):
        return owners
    owners, start = list(owners), 0
    classes = {spec.name: spec.class_name for spec in specs}
    for end, owner in enumerate(owners):
        if owner:
            if end > start + 1 and owners[start] == owner and not rules.find(classes[owner]):
                owners[start:end] = [owner] * (end - start)
            start = end
    return owners


def _inner_names(spec: Spec) -> set[str]:
    return {str(e.get("name") or e["config"].get("name")) for e in entries_in(spec.config)}


def _scopes(name: str) -> list[str]:
    """Return each run of scopes in a weight's name, outermost and longest first."""
    parts = name.split("/")[:-1][:16]
    ends = range(len(parts), 0, -1)
    return [
        "/".join(parts[start:end]) for start in range(len(parts)) for end in ends if end > start
    ]


class Groups(Weights):
    """The arrays of a whole HDF5 model: a group for each of its layers."""

    def __init__(self, groups: Mapping[str, Sequence[Stored]], own: Sequence[Stored] = ()) -> None:
        super().__init__([item for group in groups.values() for item in group])
        self._groups, self._own = groups, own  # Only a subclassed model has weights of its own.

    def everything(self, layer: str) -> tuple[list[tuple[str, Stored]], bool]:
        self.left = []
        found = [
            (f"{name}/{_path(item, name)}".rstrip("/"), item.kept())
            for name, group in self._groups.items()
            for item in group
        ]
        return [*(("", item.kept()) for item in self._own), *found], True

    def of_layers(self, specs: Sequence[Spec]) -> list[Weights] | None:
        filled = [name for name, group in self._groups.items() if group]
        names = {spec.name: spec.name for spec in specs if spec.is_named}
        if not names.keys() >= set(filled):
            # A Sequential has a group for each layer, in order, and Keras loads them so.
            inputs = {spec.name for spec in specs if spec.class_name == "InputLayer"}
            layers = [spec.name for spec in specs if spec.name not in inputs]
            groups = [name for name, group in self._groups.items() if group or name not in inputs]
            if len(names) == len(specs) or len(layers) != len(groups):
                return None
            names = dict(zip(layers, groups, strict=True))
        self.left = []
        stored_as = (names.get(spec.name, "") for spec in specs)
        return [Weights(self._groups.get(name, ()), name) for name in stored_as]


class Trial(Weights):
    """Gives zeros, to learn which weights each layer of a model asks for."""

    def __init__(self, *, is_share: bool = False) -> None:
        super().__init__()
        self._is_share = is_share
        self.shares: list[Trial] = []
        self.asked: list[bool] = []  # Whether each is trainable.

    def take(self, name: str, shape: Sizes | None, trainable: bool) -> Array | None:
        if shape is None:
            return None
        self.asked.append(trainable)
        return np.broadcast_to(np.float32(0), [1 if size is None else size for size in shape])

    def of_layers(self, specs: Sequence[Spec]) -> list[Weights] | None:
        self.shares = [self if self._is_share else Trial(is_share=True) for _ in specs]
        return list(self.shares)
