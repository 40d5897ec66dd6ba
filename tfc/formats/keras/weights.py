"""Handing each layer its arrays, whichever way the file lists them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfc.formats.keras.configs import Spec, entries_in
from tfc.handles.convert import Array

Sizes = Sequence[int | None]


class Stored(NamedTuple):
    """An array of a file, not yet read."""

    name: str
    read: Callable[[], Array]


class Weights:
    """The arrays of one layer and the layers in it, in order, as in an HDF5 model or TF.js."""

    backend: str | None = None  # That of the Keras that wrote them, where their file tells.

    def __init__(self, stored: Sequence[Stored] = ()) -> None:
        self.left = list(stored)

    def take(self, name: str, shape: Sizes | None, trainable: bool) -> Array | None:
        """Return the next array, or the next of this name; None if there is no more."""
        ending = (f"/{name}", f"/{name}:0")
        index = next((i for i, item in enumerate(self.left) if item.name.endswith(ending)), 0)
        return self.left.pop(index).read() if self.left else None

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
        owners.update({name: name for name in shares})
        for item in self.left:
            owner = next((owners[part] for part in _scopes(item.name) if part in owners), None)
            if owner is None:
                return None
            shares[owner].append(item)
        self.left = []
        return [Weights(shares[spec.name]) for spec in specs]


def _inner_names(spec: Spec) -> set[str]:
    return {str(entry["config"].get("name")) for entry in entries_in(spec.config)}


def _scopes(name: str) -> list[str]:
    """Return each run of scopes in a weight's name, outermost and longest first."""
    parts = name.split("/")[:-1][:16]
    ends = range(len(parts), 0, -1)
    return [
        "/".join(parts[start:end]) for start in range(len(parts)) for end in ends if end > start
    ]


class Groups(Weights):
    """The arrays of a whole HDF5 model: a group for each of its layers."""

    def __init__(self, groups: Mapping[str, Sequence[Stored]]) -> None:
        super().__init__([item for group in groups.values() for item in group])
        self._groups = groups

    def of_layers(self, specs: Sequence[Spec]) -> list[Weights] | None:
        filled = [name for name, group in self._groups.items() if group]
        if not {spec.name for spec in specs}.issuperset(filled):
            return None
        self.left = []
        return [Weights(self._groups.get(spec.name, ())) for spec in specs]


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


class Archive:
    """What a .keras file holds beside its config, by path."""

    def __init__(self, arrays: Mapping[str, Stored], groups: Sequence[str]) -> None:
        self.arrays = arrays
        self.asset: Callable[[str], bytes | None] = lambda path: None
        self.children: dict[str, dict[str, None]] = defaultdict(dict)
        self.placed: dict[tuple[str, str], str] = {}  # The path of each class and name so far.
        for path in (*groups, *arrays):
            while path:
                path, _, name = path.rpartition("/")
                if name in self.children[path]:
                    break
                self.children[path][name] = None


class Tree(Weights):
    """The arrays of one layer of a .keras file, which go by attribute and class, not by name."""

    def __init__(self, archive: Archive, path: str = "") -> None:
        self._archive, self._path = archive, path
        self._children: dict[str, Tree] = {}
        folder = self._below("vars")
        numbers = sorted(filter(str.isdecimal, archive.children.get(folder, ())), key=int)
        paths = (f"{folder}/{number}" for number in numbers)
        super().__init__([archive.arrays[path] for path in paths if path in archive.arrays])

    def named(self, key: str) -> Array | None:
        stored = self._archive.arrays.get(self._below(f"vars/{key}"))
        return None if stored is None else stored.read()

    def asset(self, name: str) -> bytes | None:
        return self._archive.asset(self._below(name))

    def child(self, *attributes: str) -> Weights:
        paths = [self._below(attribute) for attribute in attributes]
        path = next((path for path in paths if path in self._archive.children), paths[0])
        if path not in self._children:
            self._children[path] = Tree(self._archive, path)
        return self._children[path]

    def everything(self) -> list[Stored]:
        """Return the arrays of the layer and then, by their paths, of the layers in it."""
        inner = sorted(self._archive.children.get(self._path, ()), key=_natural_order)
        trees = (Tree(self._archive, self._below(name)) for name in inner if name != "vars")
        return [*self.left, *(item for tree in trees for item in tree.everything())]

    def of_layers(self, specs: Sequence[Spec]) -> list[Weights] | None:
        archive = self._archive
        folders = map(self._below, _LAYER_LISTS)
        folder = next((path for path in folders if path in archive.children), self._below("layers"))
        by_class = defaultdict(list)
        for spec in specs:
            if not spec.class_name.startswith("ops."):
                own_name = _OWN_NAMES.get(spec.saved_class, spec.saved_class)
                by_class[snake_case(own_name)].append(spec.name)
        paths = {}
        for kind, names in by_class.items():
            paths.update(self._place(folder, kind, names))
        return [Tree(archive, paths[s.name]) if s.name in paths else Weights() for s in specs]

    def _place(self, folder: str, kind: str, names: list[str]) -> dict[str, str]:
        """Match the layers of one class to their groups, whose numbers may have gaps."""
        archive, pattern = self._archive, re.compile(rf"{re.escape(kind)}(_\d+)?")
        groups = sorted(
            filter(pattern.fullmatch, archive.children.get(folder, ())), key=_natural_order
        )
        own = names
        if len(groups) < len(names):  # A layer that two models share is stored only once.
            own = [name for name in names if (kind, name) not in archive.placed]
        if len(groups) != len(own):
            own, groups = names, [f"{kind}_{i}" if i else kind for i in range(len(names))]
        for name, group in zip(own, groups, strict=True):
            archive.placed[kind, name] = f"{folder}/{group}"
        return {name: archive.placed[kind, name] for name in names}

    def _below(self, name: str) -> str:
        return f"{self._path}/{name}" if self._path else name


# A config may have a class's public name, while its weights go by the name in Keras's source.
_OWN_NAMES = {"GroupQueryAttention": "GroupedQueryAttention"}
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_layers", "_pipeline_layers")


def snake_case(class_name: str) -> str:
    """Return what a .keras file calls the first layer of a class in a list."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", class_name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _natural_order(name: str) -> tuple[str, int]:
    stem, _, number = name.rpartition("_")
    return (stem, int(number)) if number.isdecimal() else (name, 0)
