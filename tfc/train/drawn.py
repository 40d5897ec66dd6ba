"""What a random initialiser gives for a large shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from tfc.graph.graph import Graph
from tfc.graph.initial_values import Recipe
from tfc.graph.operation import Output
from tfc.handles.dtypes import DType
from tfc.runtime.session import Session


class DrawnArray(Recipe, NDArrayOperatorsMixin):
    """Seeded random ops to `Graph.variable`. Any other use runs them, and gets that array."""

    def __init__(
        self, build: Callable[[Graph], Output], shape: tuple[int, ...], dtype: DType
    ) -> None:
        self.shape, self.dtype = shape, dtype.numpy
        self.ndim, self.size = len(shape), math.prod(shape)
        self._build = build
        self._values: NDArray[Any] | None = None

    def as_ops(self, graph: Graph) -> Output | None:
        return self._build(graph) if self._values is None else None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._values is None:
            drawn = self._build(Graph())
            with Session(drawn.graph, gpu_devices=0) as session:
                self._values = session.run(drawn)
        return self._values.astype(dtype or self.dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        def plain(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(np.asarray(x) if isinstance(x, DrawnArray) else x for x in items)

        if "out" in keywords:
            keywords["out"] = plain(keywords["out"])
        return getattr(ufunc, method)(*plain(inputs), **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return getattr(np.asarray(self), name)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        np.asarray(self)[key] = value

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __repr__(self) -> str:
        return repr(np.asarray(self))
