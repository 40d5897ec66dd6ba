"""How the tensors of a signature belong together: as ragged or sparse values, dicts and tuples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
        return cls(inputs, next(iter(outputs.values())) if is_one else Container("", dict(outputs)))

    @property
    def inputs(self) -> list[CompositeSpec]:
        """The ragged and sparse inputs."""
        found = (leaf for form in self.parameters.values() for leaf in leaves(form))
        return [leaf for leaf in found if isinstance(leaf, CompositeSpec)]

    @property
    def outputs(self) -> list[CompositeSpec]:
        """The ragged and sparse outputs."""
        return [leaf for leaf in leaves(self.result) if isinstance(leaf, CompositeSpec)]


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
