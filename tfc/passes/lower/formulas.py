"""Writing a stage's sizes as the formulas of `tfc.lite.shapes`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from tfc.lite import shapes
from tfc.lite.flatbuffer import Marked
from tfc.passes.lower.fragments import Condition, Op
from tfc.passes.lower.support import Support
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim, Dims, Size

_PASS = 16  # Multiply-adds in the time that it takes to write an element and read it again.
_EXAMPLES = (1, 16, 64, 96, 224, 256, 512, 1024, 16384)


def work_of(op: Op) -> tuple[Dims, int]:
    """Return sizes and a number, whose product is about the op's time in multiply-adds."""
    if isinstance(op.depth, Size):
        return (*op.output.shape, op.depth), 1
    return op.output.shape, op.depth + (0 if op.kind in ("COPY", "RESHAPE") else _PASS)


class Terms:
    """`edges` grows by each tensor that has to be measured, beside those that are fed."""

    def __init__(self, support: Support, edges: list[str], conditions: Iterable[Condition]) -> None:
        self._support, self.edges = support, edges
        self._terms: dict[tuple[str, int, int], int] = {}
        self._done: dict[Dim, int] = {}
        self._shapes: dict[Dims, list[int]] = {}
        self._work = Counter[Dims]()
        self._marks: list[tuple[str, Marked, int, int]] = []
        self._example: list[list[int]] | None = None
        self._sample: list[list[int]] = []
        self._values: list[int] = []  # Of the terms, for the sample.
        self._conditions: dict[int, str] = {}
        self._fixed: dict[Dim, int] = {}
        for comparison, a, b, words in conditions:
            self._conditions.setdefault(self._term(comparison, self.of(a), self.of(b)), words)
            if comparison in ("==", "fits") and isinstance(b, int):
                self._fixed[a] = b

    def of(self, dim: Dim) -> int:
        """Return the place of a size among the terms."""
        return sizes.fold(dim, self._given, self._term, self._done)

    def add_shape(self, shape: Dims) -> None:
        if shape not in self._shapes:
            self._shapes[shape] = list(map(self.of, shape))

    def add_work(self, op: Op) -> None:
        dims, factor = work_of(op)
        self._work[dims] += factor

    def choose_example(self) -> None:
        """Find small shapes that the stage takes, to declare and to pack weights with."""
        self._sample = []
        for size in _EXAMPLES:
            given = [self._sized(edge, size) for edge in self.edges]
            values = shapes.evaluate(list(self._terms), given)
            is_filled = all(values[term] > 0 for shape in self._shapes.values() for term in shape)
            if is_filled and all(values[term] for term in self._conditions):
                self._example = self._sample = given
                break

    def marked(self, field: str, dims: Sequence[Dim], least: int = -shapes.MOST_ELEMENTS) -> Marked:
        """Return a vector of sizes, which a call's shapes will set."""
        terms = list(map(self.of, dims))
        self._sample += [self._sized(edge, 1) for edge in self.edges[len(self._sample) :]]
        if len(self._values) < len(self._terms):
            self._values = shapes.evaluate(list(self._terms), self._sample)
        values = [min(max(self._values[term], least), shapes.MOST_ELEMENTS) for term in terms]
        marked = Marked(np.array(values, np.int32))
        for index, dim in enumerate(dims):
            if isinstance(dim, Size):
                self._marks.append((field, marked, index, terms[index]))
        return marked

    def formulas(
        self,
        outputs: Sequence[Dims],
        results: int,
        failures: list[tuple[int, str, tuple[int, int] | None]],
    ) -> Callable[[], shapes.Formulas]:
        """Return the function to call once the marks have their positions."""
        products = (self.of(sizes.product([*dims, factor])) for dims, factor in self._work.items())
        work = reduce(lambda a, b: self._term("+", a, b), products, self.of(0))
        # The loop also meets the edges that it adds.
        inputs = [(edge, list(map(self.of, self._shape(edge)))) for edge in self.edges]
        is_whole = self._example is not None and len(self._example) == len(inputs)

        def slots(field: str) -> list[tuple[int, int]]:
            return [(x.position + 4 * i, term) for name, x, i, term in self._marks if name == field]

        return lambda: {
            "terms": list(self._terms),
            "inputs": inputs,
            "outputs": [self._shapes[shape] for shape in outputs],
            "shapes": list(self._shapes.values()),
            "conditions": list(self._conditions.items()),
            "declared": slots("declared"),
            "constants": slots("constants"),
            "failures": failures,
            "results": results,
            "work": work,
            "example": self._example if is_whole else None,
        }

    def _shape(self, edge: str) -> Dims:
        shape = self._support.facts[edge].shape
        assert shape is not None
        return shape

    def _sized(self, edge: str, size: int) -> list[int]:
        return [
            dim if isinstance(dim, int) else self._fixed.get(dim, size if axis else 1)
            for axis, dim in enumerate(self._shape(edge))
        ]

    def _term(self, kind: str, a: int, b: int) -> int:
        return self._terms.setdefault((kind, a, b), len(self._terms))

    def _given(self, dim: Dim) -> int | None:
        if isinstance(dim, int):
            return self._term("number", dim, 0)
        origin = self._support.origins.get(dim)
        for index, edge in enumerate([*self.edges, *([origin.edge] if origin else [])]):
            if dim in self._shape(edge):
                self.edges[index:] = self.edges[index:] or [edge]
                return self._term("axis", index, self._shape(edge).index(dim))
        return None
