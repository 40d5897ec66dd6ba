"""Calls with dicts, tuples, and ragged or sparse values, as calls with tensors by key."""

from __future__ import annotations

from collections import Counter, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from tfc.errors import CallError, listing
from tfc.graphdef.structure import CompositeSpec, Container, Form, Structure, keys_of, leaves
from tfc.handles.convert import Array
from tfc.inputs import composites
from tfc.inputs.specs import is_frame, is_records

if TYPE_CHECKING:
    from tfc.inputs.specs import Interface, Keys, TensorSpec
    from tfc.io.frames import Frame


class Outputs(dict[str, Any]):
    """Outputs by key. The name of a ragged or sparse one, which is not a key, gives it whole."""

    def __init__(self, results: Mapping[str, Array], structure: Structure) -> None:
        super().__init__(results)
        self.whole = {x.name: x for x in structure.outputs if set(x.parts) <= results.keys()}
        self._names = structure.output_names

    def __missing__(self, name: str) -> Any:
        return packed(self._names[name], self)


class Binder:
    """Gives a call's values their keys. With `is_row`, they are one example, with no batch axis.

    What has no structure stays as it is, for the rules of any model.
    """

    def __init__(
        self,
        inputs: Mapping[str, TensorSpec],
        required: Keys,
        structure: Structure,
        *,
        is_row: bool = False,
        convert: composites.Convert = composites.converted,
    ) -> None:
        self._inputs, self._required, self._structure = inputs, required, structure
        self._is_row, self._convert = is_row, convert
        self.made: list[str] = []  # The keys of the parts that were made from whole values.

    @classmethod
    def of(cls, model: Interface, structure: Structure, *, is_row: bool = False) -> Binder:
        """Return one for the inputs of `model`."""
        return cls(model.inputs, model.traits.required, structure, is_row=is_row)

    def records(self, table: Any) -> list[dict[str, Any]]:
        """Return the rows of a DataFrame or a dict of columns, whose scalars go to each."""
        from tfc.io import frames

        frame, scalars = (
            frames.of_columns(table)
            if isinstance(table, Mapping)
            else (frames.of_library(table), {})
        )
        columns = self._columns(frame)
        return [{k: x[i] for k, x in columns.items()} | scalars for i in range(frame.rows)]

    def item(self, item: Any) -> Any:
        """Return what `run` was given, as a dict if it has any structure."""
        forms = [x for form in self._structure.parameters.values() for x in leaves(form)]
        is_several = isinstance(item, tuple) and not composites.is_sparse(item)
        is_several = is_several and (len(forms) > 1 or self._are_tensors(item, {}))
        is_several = is_several and not hasattr(item, "_fields")
        values, named = self.call(item if is_several else (item,), {})
        return named if not values else values if is_several else values[0]

    def call(
        self, values: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the values that are still in order, and those by key."""
        if len(values) == 1 and (columns := self._by_name(values[0])) is not None:
            if twice := [key for key in named if key in columns]:
                raise CallError(f"input {twice[0]!r} is fed twice; give it once")
            return (), self.named({**columns, **named})
        feeds = self.named(named)
        if not values or self._are_tensors(values, feeds):
            return values, feeds
        parameters = list(self._structure.parameters.values())
        if len(values) > len(parameters):
            parameters = [leaf for form in parameters for leaf in leaves(form)]
        pairs = list(zip(parameters, values, strict=False))
        if len(pairs) < len(values) or all(isinstance(form, str) for form, _ in pairs):
            return values, feeds
        names = {id(form): name for name, form in self._structure.parameters.items()}
        for form, value in pairs:
            self._add(feeds, form, value, names.get(id(form), ""))
        return (), feeds

    def _by_name(self, item: Any) -> Mapping[str, Any] | None:
        """Return a dict that names inputs, or a table's columns for a ragged or sparse input."""
        if isinstance(item, Mapping):
            names = self._names()
            is_named = any(key in names or key in self._inputs for key in item)
            first = next(iter(self._structure.parameters.values()), None)
            if isinstance(first, Container) and item.keys() == first.members.keys():
                return None
            return item if is_named or not isinstance(first, CompositeSpec) else None
        if not (self._structure.inputs and (is_frame(item) or is_records(item))):
            return None
        from tfc.io import frames

        frame = frames.of_library(item) if is_frame(item) else frames.of_records(item, "the list")
        return self._columns(frame) or None

    def _columns(self, frame: Frame) -> dict[str, Any]:
        from tfc.io.text import match_names

        found = match_names({**self._inputs, **self._names()}, frame.names, "the table")
        return {name: frame.column(column) for name, column in found.items()}

    def _names(self) -> dict[str, Form]:
        """What a name may mean beside a key: a parameter, or a dict's member if only one is so."""
        parameters = self._structure.parameters
        inner = [pair for form in parameters.values() for pair in _dict_members(form)]
        counts = Counter(name for name, _ in inner)
        names = {name: form for name, form in inner if counts[name] == 1}
        names.update({spec.name: spec for spec in self._structure.inputs}, **parameters)
        return names

    def named(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Return the feeds for values that were given by name."""
        feeds: dict[str, Any] = {}
        names = self._names() if named else {}
        for name, value in named.items():
            form = names.get(name)
            if form is None or (name in self._inputs and self._is_tensor(name, form, named)):
                form = name
            self._add(feeds, form, value, name, is_given=form == name)
        return feeds

    def _is_tensor(self, name: str, form: Form, named: Mapping[str, Any]) -> bool:
        """TensorFlow gives a parameter's name to the first of its tensors, too."""
        keys = keys_of(form)
        if name not in keys or any(key in named for key in keys if key != name):
            return True
        return len(keys) == 1 and self._fits(name, named[name])

    def _are_tensors(self, values: Sequence[Any], named: Mapping[str, Any]) -> bool:
        """Whether the values are all the tensors that a call needs, one by one."""
        required = [key for key in self._required if key not in named]
        keys = required if len(values) == len(required) else list(self._inputs)[: len(values)]
        is_enough = len(keys) == len(values) and set(required) <= set(keys)
        return is_enough and all(map(self._fits, keys, values))

    def _fits(self, key: str, value: Any) -> bool:
        if isinstance(value, Mapping) or composites.is_sparse(value):
            return False
        shape = self._inputs[key].shape
        return shape is None or len(shape) == depth_of(value) + self._is_row

    def _add(
        self, feeds: dict[str, Any], form: Form, value: Any, path: str, *, is_given: bool = False
    ) -> None:
        if isinstance(form, Container):
            for name, member in _matched(form, value, path):
                self._add(feeds, form.members[name], member, f"{path}[{name}]")
            return
        found = {form: value} if isinstance(form, str) else {}
        if isinstance(form, CompositeSpec):
            found = composites.parts_of(value, form, self._convert, is_row=self._is_row)
            self.made += [key for key in found if key in self._inputs]
        for key, part in found.items():
            if key in feeds:
                raise CallError(f"input {key!r} is fed twice; give it once")
            if is_given or key in self._inputs:  # The outputs need not read all of a value.
                feeds[key] = part


def _dict_members(form: Form) -> Iterator[tuple[str, Form]]:
    if isinstance(form, Container):
        for name, member in form.members.items():
            if form.kind not in ("list", "tuple"):
                yield name, member
            yield from _dict_members(member)


def _matched(form: Container, value: Any, path: str) -> list[tuple[str, Any]]:
    """Return the members of `value` by the names that they have in `form`."""
    names, has_names = list(form.members), form.kind not in ("list", "tuple")
    if has_names and hasattr(value, "_asdict"):
        value = value._asdict()
    if has_names and isinstance(value, Mapping):
        needed = {name for name, member in form.members.items() if keys_of(member)}
        if needed <= value.keys() <= set(names):
            return list(value.items())
        found = f"the keys {listing(map(repr, value))}"
    elif form.kind != "dict" and isinstance(value, list | tuple):
        if len(value) == len(names):
            return list(zip(names, value, strict=True))
        found = f"{len(value)} items"
    else:
        found = f"a {type(value).__name__}"
    held = listing(map(repr, names)) if has_names else f"{len(names)} items"
    raise CallError(f"input {path!r} takes a {form.kind} of {held}, got {found}")


def packed(form: Form, results: Mapping[str, Array]) -> Any:
    """Return the outputs in the form that the function returned them in."""
    if isinstance(form, CompositeSpec):
        return composites.whole_of(results, form)
    if not isinstance(form, Container):
        return None if form is None else results[form]
    members = {name: packed(member, results) for name, member in form.members.items()}
    if form.kind in ("dict", "list", "tuple"):
        items = list(members.values())
        return {"dict": members, "list": items, "tuple": tuple(items)}[form.kind]
    return _named_tuple(form.kind, tuple(members), tuple(members.values()))


def only_rows(structure: Structure, results: dict[str, Array]) -> dict[str, Any]:
    """Return the outputs for a batch of one as those of its row, by name and each whole."""
    names = structure.output_names
    owners = {key: name for name, form in names.items() for key in keys_of(form)}
    forms = {owners.get(key, key): names[owners[key]] if key in owners else key for key in results}
    return {name: composites.only_row(packed(form, results)) for name, form in forms.items()}


def depth_of(value: Any) -> int:
    """Return how many axes a value has, going by the first item of each list."""
    depth = 0
    while isinstance(value, list | tuple):
        depth, value = depth + 1, value[0] if value else 0
    return depth + getattr(value, "ndim", 0)


def _named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _named_type(name, fields)(*values)


@cache
def _named_type(name: str, fields: tuple[str, ...]) -> Any:
    base = namedtuple("base", fields, rename=True)  # type: ignore[misc]

    def reduce(self: tuple[Any, ...]) -> tuple[Any, ...]:  # No module has the class.
        return _named_tuple, (name, fields, tuple(self))

    return type(name, (base,), {"__slots__": (), "__reduce__": reduce})
