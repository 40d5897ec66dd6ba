"""The few functions that taps are computed with: by NumPy for known sizes, else by graph ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.runtime.arrays import operands


class Arithmetic:
    """With NumPy. Sizes are arrays of one item, since NumPy 1 promotes scalars by other rules."""

    def __init__(self, functions: Any = np) -> None:
        # NumPy and Graph spell these alike.
        self.floor, self.ceil, self.rint = functions.floor, functions.ceil, functions.rint
        self.sin, self.cos = functions.sin, functions.cos
        self.exp, self.log = functions.exp, functions.log
        self.minimum, self.maximum = functions.minimum, functions.maximum

    def number(self, size: Any) -> Any:
        """Return a size as float64."""
        return np.array([size], np.float64)

    def cast(self, x: Any, dtype: Any) -> Any:
        """Return `x` as `dtype`."""
        return x.astype(dtype)

    def count(self, stop: Any) -> Any:
        """Return 0, 1, ... up to the `number` `stop`, as float64."""
        return np.arange(stop[0], dtype=np.float64)

    def divide(self, a: Any, b: Any) -> Any:
        """Return the correctly rounded quotient, by a divisor that is not zero."""
        return a / b

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        """Choose item by item."""
        return np.where(condition, a, b)

    def row_sums(self, x: Any) -> Any:
        """Return each row's sum, as a column."""
        return x.sum(axis=1, keepdims=True)

    def running_sum(self, x: Any) -> Any:
        """Add up a column from the top, rounding after each step."""
        return np.cumsum(x, axis=0)

    def largest(self, x: Any) -> Any:
        """Return the largest item of a table, in the form of a `number`."""
        return x.max().reshape(1)


class GraphArithmetic(Arithmetic):
    """With ops of a graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._graph = graph

    def number(self, size: Any) -> Output:
        return self.cast(self._graph.convert(size), np.float64)

    def cast(self, x: Any, dtype: Any) -> Output:
        return operands.cast(x, dtype)

    def count(self, stop: Any) -> Output:
        return self.cast(self._graph.range(0, self.cast(stop, np.int32), 1), np.float64)

    def divide(self, a: Any, b: Any) -> Output:
        # The graph optimiser turns RealDiv by a constant into a product, which rounds otherwise.
        return self._graph.div_no_nan(a, b)

    def where(self, condition: Any, a: Any, b: Any) -> Output:
        return self._graph.select_v2(condition, a, b)

    def row_sums(self, x: Any) -> Output:
        return self._graph.sum(x, 1, keep_dims=True)

    def running_sum(self, x: Any) -> Output:
        # A GPU adds in another order, and the rounding decides which pixel is picked.
        with self._graph.device(operands.cpu_device(x) or ""):
            return self._graph.cumsum(x, 0)

    def largest(self, x: Any) -> Output:
        return self._graph.max(x, [0, 1])


def for_sizes(*sizes: Any) -> Arithmetic:
    """Return NumPy's arithmetic if all sizes are ints, and else that of their graph."""
    unknown = [size for size in sizes if isinstance(size, Output)]
    return GraphArithmetic(unknown[0].graph) if unknown else Arithmetic()
