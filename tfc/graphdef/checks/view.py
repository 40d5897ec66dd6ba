"""What a check may ask of a node, wherever the node comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from tfc.graphdef.registry import OpRecord
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape


class NodeView(Protocol):
    """An op that is about to be added or run. Its tensors are whatever the view makes them."""

    name: str
    record: OpRecord

    def attribute(self, name: str) -> Any:
        """Return an attribute, given or default, in the form of `attributes.decode`."""

    def tensors(self, argument: str) -> Sequence[Any]:
        """Return the tensors of an input: one, unless it is a list."""

    def dtype(self, tensor: Any) -> DType:
        """Return a tensor's type."""

    def shape(self, tensor: Any) -> Shape:
        """Return what is known of a tensor's shape; for a variable's handle, of the variable's."""

    def value(self, tensor: Any) -> Array | None:
        """Return a tensor's value, or None if only a run can tell."""
