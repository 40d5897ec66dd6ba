"""What a model takes and gives, and recognising tables without importing their libraries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tfc.handles.convert import to_array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, shape_text

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.graphdef.structure import CompositeSpec, Structure
    from tfc.lite.reading import Spec

Keys = tuple[str, ...]
_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "geopandas")


class TensorSpec(NamedTuple):
    """An input or output: its key, dtype and shape. None is an unknown size, or unknown rank."""

    name: str
    dtype: DType
    shape: Shape

    @property
    def part_of(self) -> CompositeSpec | None:
        """The ragged or sparse value that this tensor is a part of, if any."""
        return getattr(self, "whole", None)

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype}, {shape_text(self.shape)})"


class _PartSpec(TensorSpec):
    whole: CompositeSpec

    def __str__(self) -> str:
        return f"{super().__str__()[:-1]}, part of {self.whole.kind} {self.whole.name!r})"

    def __repr__(self) -> str:
        return f"{repr(TensorSpec(*self))[:-1]}, part_of={self.whole!r})"


def with_wholes(
    specs: Mapping[str, TensorSpec], wholes: Iterable[CompositeSpec]
) -> dict[str, TensorSpec]:
    """Return the specs, with `part_of` set for those that are parts of `wholes`."""
    marked = dict(specs)
    for whole in wholes:
        for key in marked.keys() & set(whole.parts):
            part = marked[key] = _PartSpec(*specs[key])
            part.whole = whole
    return marked


class QuantizedSpec(TensorSpec):
    """An end that a TFLite file keeps as integers, which `steps` describes, and tfc as float32."""

    steps: Spec

    @classmethod
    def of(cls, spec: TensorSpec, steps: Spec) -> QuantizedSpec:
        made = cls(*spec)
        made.steps = steps
        return made

    def _replace(self, **fields: Any) -> QuantizedSpec:
        return self.of(TensorSpec(*self)._replace(**fields), self.steps)


def as_real(value: Any, spec: TensorSpec) -> Any:
    """Return a feed, or the real numbers for one that has a quantised input's own integer type."""
    if isinstance(spec, QuantizedSpec) and hasattr(value, "dtype"):
        array, _ = to_array(value, None, f"input {spec.name!r}")
        return spec.steps.dequantized(array) if array.dtype == spec.steps.dtype else array
    return value


class Traits(NamedTuple):
    """What a caller has to know of a model, beside its inputs and outputs."""

    label: str  # What errors call it.
    required: Keys  # The inputs that have no default.
    changes_state: bool  # So a run must not be made twice, or on made-up values.
    may_wait: bool  # It loops, blocks or is remote, so a run may never end.
    features: Mapping[str, tuple[Feature, ...]] = {}  # For each input that takes Examples.
    # The inputs whose default meant training, each with its value for inference.
    training_flags: Mapping[str, str] = {}
    signature: str | None = None  # The name of the one in use.
    structure: Structure | None = None  # Where calls have more than plain tensors.

    @property
    def has_parts(self) -> bool:
        """Whether a value is ragged or sparse, so that rows cannot be joined or split as arrays."""
        return self.structure is not None and bool(self.structure.inputs or self.structure.outputs)


class Interface(Protocol):
    """The side of a Program that takes inputs."""

    @property
    def inputs(self) -> Mapping[str, TensorSpec]: ...
    @property
    def traits(self) -> Traits: ...
    def spec(self, name: str) -> TensorSpec: ...


def is_frame(item: Any) -> bool:
    """Whether `item` is a DataFrame or an Arrow table."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(item).__mro__)
    return hasattr(type(item), "columns") and any(name in _FRAME_LIBRARIES for name in libraries)


def is_records(item: Any) -> bool:
    """Whether `item` is a list of dicts."""
    return isinstance(item, list | tuple) and bool(item) and isinstance(item[0], Mapping)


def has_column_shape(spec: TensorSpec) -> bool:
    """Whether an input takes one value a row, but with more axes than a column has."""
    return spec.shape is not None and len(spec.shape) > 1 and set(spec.shape[1:]) == {1}
