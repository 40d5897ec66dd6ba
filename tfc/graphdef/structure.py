"""How the tensors of a signature belong together: as ragged or sparse values, dicts and tuples."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, shape_text

RAGGED, SPARSE = "ragged", "sparse"
SPARSE_PARTS = ("indices", "values", "dense_shape")


class CompositeSpec(NamedTuple):
    """A value of the `kind` "ragged" or "sparse", and the keys of the tensors that are its `parts`.

    Those are the values and then the row splits, outermost first; or indices, values and shape.
    """

    name: str
    dtype: DType
    shape: Shape
    kind: str
    parts: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name!r} ({self.kind} {self.dtype}, {shape_text(self.shape)})"


class Container(NamedTuple):
    """A "dict", "list" or "tuple"; any other `kind` is the name of a named tuple."""

    kind: str
    members: dict[str, Form]


Form: TypeAlias = str | CompositeSpec | Container | None  # A str is the key of a tensor.


class Structure(NamedTuple):
    """What a call takes, by parameter and in order, and what it returns."""

    parameters: Mapping[str, Form]
    result: Form

    @classmethod
    def of(cls, inputs: Mapping[str, Form], outputs: Mapping[str, Form]) -> Structure:
        """Describe a call that returns one value, or a tuple of several."""
        is_one = len(outputs) == 1
        result = next(iter(outputs.values())) if is_one else Container("tuple", dict(outputs))
        return cls(inputs, result)

    def narrowed(self, inputs: Collection[str], outputs: Collection[str]) -> Structure | None:
        """Describe a call with these keys; None if it takes and gives nothing but tensors."""
        owners = {key: name for name, form in self.parameters.items() for key in keys_of(form)}
        parameters = {
            owners.get(key, key): self.parameters[owners[key]] if key in owners else key
            for key in inputs
        }
        found = Structure(parameters, self.result)
        if keys_of(self.result) != list(outputs):
            whole = [x for x in self.outputs if all(key in outputs for key in x.parts)]
            found = Structure.of(parameters, collapsed(outputs, whole))
        result = found.result
        is_tuple = isinstance(result, Container) and result.kind == "tuple"
        members = list(result.members.values()) if isinstance(result, Container) else []
        forms = [*parameters.values(), *(members if is_tuple and len(members) > 1 else [result])]
        return None if all(isinstance(form, str) for form in forms) else found

    @property
    def inputs(self) -> list[CompositeSpec]:
        """The ragged and sparse inputs."""
        found = (leaf for form in self.parameters.values() for leaf in leaves(form))
        return [leaf for leaf in found if isinstance(leaf, CompositeSpec)]

    @property
    def outputs(self) -> list[CompositeSpec]:
        """The ragged and sparse outputs."""
        return [leaf for leaf in leaves(self.result) if isinstance(leaf, CompositeSpec)]

    @property
    def output_names(self) -> dict[str, str | CompositeSpec]:
        """What names mean beside keys: a tensor in the dict that is returned, or a whole value."""
        result, keys = self.result, keys_of(self.result)
        members = result.members if isinstance(result, Container) and result.kind == "dict" else {}
        tensors = {
            name: x for name, x in members.items() if isinstance(x, str) and name not in keys
        }
        return {**tensors, **{spec.name: spec for spec in self.outputs}}

    def output_keys(self, names: Iterable[str]) -> list[str]:
        """Return the keys of the tensors that these outputs need."""
        known = self.output_names
        return list(dict.fromkeys(key for name in names for key in keys_of(known.get(name, name))))


def leaves(form: Form) -> Iterator[str | CompositeSpec]:
    """Yield the tensors and the ragged or sparse values of a form, in order."""
    if isinstance(form, Container):
        for member in form.members.values():
            yield from leaves(member)
    elif form is not None:
        yield form


def keys_of(form: Form) -> list[str]:
    """Return the keys of all the tensors of a form, in order."""
    return [key for x in leaves(form) for key in ((x,) if isinstance(x, str) else x.parts)]


def has_grouping(new: Form, old: Form) -> bool:
    """Whether `new` holds each tensor of `old` in the same place. It may hold more."""
    if isinstance(new, Container) and isinstance(old, Container):
        return new.kind == old.kind and all(
            name in new.members and has_grouping(new.members[name], member)
            for name, member in old.members.items()
        )
    if isinstance(new, CompositeSpec) and isinstance(old, CompositeSpec):
        return (new.name, new.kind, new.parts) == (old.name, old.kind, old.parts)
    return new == old


def collapsed(keys: Iterable[str], whole: Iterable[CompositeSpec]) -> dict[str, Form]:
    """Return the keys in order, with each of `whole` in the place of its parts."""
    owners = {key: spec for spec in whole for key in spec.parts}
    return {owners[key].name if key in owners else key: owners.get(key, key) for key in keys}


def spelt_out(names: Sequence[str], whole: Iterable[CompositeSpec]) -> list[str]:
    """Return the names, with the keys of its parts for each that means one of `whole`."""
    # TensorFlow gives a value's name to its first part, too.
    meant = {x.name: x.parts for x in whole if x.name not in x.parts or x.parts[-1] not in names}
    return list(dict.fromkeys(key for name in names for key in meant.get(name, (name,))))
