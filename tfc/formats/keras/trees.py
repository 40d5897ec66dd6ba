"""The weights of a .keras file, which go by attribute and class, not by name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from tfc.errors import ModelFormatError, listing
from tfc.formats.keras import configs
from tfc.formats.keras.configs import Spec, snake_case
from tfc.formats.keras.weights import Stored, Weights
from tfc.handles.convert import Array


class Archive:
    """What a .keras file holds beside its config, by path."""

    def __init__(self, arrays: Mapping[str, Stored], groups: Sequence[str], label: str) -> None:
        self.arrays, self.label = dict(arrays), label
        self.asset: Callable[[str], bytes | None] = lambda path: None
        self.children: dict[str, dict[str, None]] = defaultdict(dict)
        self.wrapped: dict[str, str] = {}  # Where a wrapper's layer is, which may be elsewhere.
        self._layers: dict[str, dict[str, str]] = {}  # For a model's path, those of its layers.
        self._placed: dict[str, list[tuple[Spec, str]]] = defaultdict(list)  # By class.
        for path in (*groups, *arrays):
            while path:
                path, _, name = path.rpartition("/")
                if name in self.children[path]:
                    break
                self.children[path][name] = None

    def layers_of(self, model: str, specs: Sequence[Spec]) -> dict[str, str]:
        """Return the path of each layer of the model at a path.

        Keras stores a shared layer where it first meets it, going depth first. So does this.
        """
        if model not in self._layers:
            specs = [spec for spec in specs if not spec.class_name.startswith("ops.")]
            folders = [_join(model, name) for name in _LAYER_LISTS]
            folder = next((path for path in folders if path in self.children), folders[0])
            by_kind = defaultdict(list)
            for spec in specs:
                by_kind[_OWN_NAMES.get(spec.saved_class, spec.saved_class)].append(spec)
            paths = {
                name: f"{folder}/{group}"
                for kind, own in by_kind.items()
                for name, group in self._groups(folder, snake_case(kind), own, specs).items()
            }
            self._layers[model] = {s.name: self._place(s, paths.get(s.name)) for s in specs}
        return self._layers[model]

    def _groups(
        self, folder: str, kind: str, own: list[Spec], specs: Sequence[Spec]
    ) -> dict[str, str]:
        """Return the group of each layer of one class, unless it is stored earlier."""
        pattern = re.compile(rf"{re.escape(kind)}(_\d+)?")
        groups = sorted(
            filter(pattern.fullmatch, self.children.get(folder, ())), key=_natural_order
        )
        names, numbered = [spec.name for spec in own], _numbered(kind, len(own))
        if (missing := len(own) - len(groups)) > 0:
            repeated = self._repeated(specs).intersection(names)
            if own[0].version >= (3,):  # It leaves a gap in the numbers.
                pairs = zip(names, numbered, strict=True)
                return {
                    name: group for name, group in pairs if group in groups or name not in repeated
                }
            if len(repeated) > missing:
                marked = {spec.name for spec in own if spec.identity is not None} & repeated
                if len(marked) != missing:
                    raise self._ambiguous(repeated)
                repeated = marked
            names = [name for name in names if name not in repeated]
        elif not missing and own[0].version >= (3,) and groups != numbered:
            raise ModelFormatError(
                f"{self.label} is of a Sequential that used one of its {own[0].saved_class} layers "
                "twice, and Keras left the second use out of the file. Build it as a functional "
                "model and save it again, or export a SavedModel."
            )
        # Early Keras 2 counts each layer twice.
        return dict(zip(names, groups if len(groups) == len(names) else numbered, strict=False))

    def _repeated(self, specs: Sequence[Spec]) -> set[str]:
        """Return the names of the layers that may have a namesake earlier in the file."""
        seen: dict[str, set[str | None]] = defaultdict(set)
        for kind, placed in self._placed.items():
            seen[kind] = {_stated_name(spec) for spec, _ in placed}
        found = set()
        for spec in specs:
            names = seen[spec.saved_class]
            if names & {spec.name, None} if spec.is_named else names:
                found.add(spec.name)
            for entry in configs.entries_in(spec.config):
                name = entry.get("name") or entry["config"].get("name")
                seen[entry["class_name"].rpartition(">")[2]].add(name)
        return found

    def _namesakes(self, spec: Spec) -> list[tuple[Spec, str]]:
        """Return the earlier layers that a layer may be. One without a name may have any."""
        placed = self._placed[spec.saved_class]
        return [p for p in placed if not spec.is_named or _stated_name(p[0]) in (spec.name, None)]

    def _place(self, spec: Spec, path: str | None) -> str:
        if path is None:
            return self._earlier(spec)
        self._placed[spec.saved_class].append((spec, path))
        if spec.class_name in configs.MODELS:
            self.layers_of(path, configs.layers_in(spec))
        elif spec.class_name == "TimeDistributed":
            inner, place = configs.spec_of(spec.config["layer"], spec.version), f"{path}/layer"
            is_shared = place not in self.children and bool(self._namesakes(inner))
            self.wrapped[place] = self._place(inner, None if is_shared else place)
        return path

    def _earlier(self, spec: Spec) -> str:
        """Return where a shared layer is stored. Other layers may have its name."""
        found = self._namesakes(spec)
        if not all(s.is_named for s in (spec, *(s for s, _ in found))):
            return self._marked(spec, found)
        if spec.identity is not None:
            # Only in an inner model does a shared layer's first mention lack the mark.
            unmarked = [(s, path) for s, path in found if not s.identity and path.count("/") > 1]
            found = (
                [(s, path) for s, path in found if s.identity == spec.identity] or unmarked or found
            )
        found = [pair for pair in found if _options(pair[0]) == _options(spec)] or found
        paths = [path for _, path in found]
        if len(paths) > 1 and any(name.startswith(f"{paths[0]}/") for name in self.arrays):
            raise self._ambiguous({spec.name})
        return paths[0] if paths else f"absent/{spec.name}"

    def _marked(self, spec: Spec, found: list[tuple[Spec, str]]) -> str:
        """Without names, only the mark of a shared layer shows that two mentions are of one."""
        for other, path in found:
            if spec.identity is not None and other.identity == spec.identity:
                return path
        folders = tuple(f"{path}/" for _, path in found)
        if any(name.startswith(folders) for name in self.arrays):
            raise self._ambiguous({spec.name})
        return f"absent/{spec.name}"

    def _ambiguous(self, names: set[str]) -> ModelFormatError:
        return ModelFormatError(
            f"{self.label} shares a layer between models, and does not say which of those named "
            f"{listing(sorted(names))} it is. Give each layer a name of its own and save it again, "
            "or export a SavedModel."
        )


class Tree(Weights):
    """The arrays of one layer of a .keras file."""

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
        paths = [self._archive.wrapped.get(path, path) for path in map(self._below, attributes)]
        path = next((path for path in paths if path in self._archive.children), paths[0])
        if path not in self._children:
            self._children[path] = Tree(self._archive, path)
        return self._children[path]

    def unused(self) -> list[Stored]:
        return [*self.left, *(item for tree in self._children.values() for item in tree.unused())]

    def everything(self, layer: str) -> tuple[list[tuple[str, Stored]], bool]:
        found, self.left = [("", item.kept()) for item in self.left], []
        self._archive.arrays.update({item.name: item for _, item in found})
        children, holders, is_ordered = self._archive.children.get(self._path, {}), [], True
        others = {"vars"} if self._path else {"vars", *_FOR_TRAINING}
        for name in sorted(children.keys() - others, key=_natural_order):
            inner, has_order = Tree(self._archive, self._below(name)).everything(name)
            found += [(f"{name}/{path}".rstrip("/"), item) for path, item in inner]
            holders += [name] if inner else []
            is_ordered &= has_order
        # Attributes are sorted by name. Only a list numbers its layers, and each class by itself.
        if len(holders) > 1:
            is_list = "vars" not in children and holders == _numbered(holders[0], len(holders))
            # Keras 2 and HDF5 would list statistics after all that trains.
            is_ordered &= is_list and not any("batch_normalization" in path for path, _ in found)
        return found, is_ordered

    def part(self, path: str, stored: Sequence[Stored]) -> Weights:
        return Tree(self._archive, self._below(path).rstrip("/"))

    def of_layers(self, specs: Sequence[Spec]) -> list[Weights] | None:
        archive, paths = self._archive, self._archive.layers_of(self._path, specs)
        return [Tree(archive, paths[s.name]) if s.name in paths else Weights() for s in specs]

    def _below(self, name: str) -> str:
        return _join(self._path, name)


# A config may have a class's public name, while its weights go by the name in Keras's source.
_OWN_NAMES = {"GroupQueryAttention": "GroupedQueryAttention"}
_FOR_TRAINING = ("optimizer", "metrics", "_metrics", "compiled_metrics", "compiled_loss")
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_layers", "_pipeline_layers")


def _stated_name(spec: Spec) -> str | None:
    return spec.name if spec.is_named else None


def _numbered(kind: str, count: int) -> list[str]:
    return [f"{kind}_{i}" if i else kind for i in range(count)]


def _options(spec: Spec) -> str:
    """Return a config as text, without the ids that differ between two mentions of one layer."""
    return re.sub(r", 'shared_object_id': \d+", "", repr(spec.config))


def _join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def _natural_order(name: str) -> tuple[str, int]:
    stem, _, number = name.rpartition("_")
    return (stem, int(number)) if number.isdecimal() else (name, 0)
