"""Making a variable only once, though the loop body that asks for it is built several times."""

from __future__ import annotations

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfc.graph.variable import Variable


class LoopVariables:
    """The variables of one loop's body. `outer` has those of the loop around it."""

    def __init__(self, outer: LoopVariables | None) -> None:
        self._outer = outer
        self._made: dict[Hashable, Variable] = {}
        self._asked: Counter[Hashable] = Counter()

    def rewind(self) -> None:
        """Note that the body is about to be built from its start."""
        self._asked.clear()

    def get(self, name: str, make: Callable[[], Variable]) -> Variable:
        """Return what the same request gave in an earlier build, else `make()`."""
        # Order alone would mix variables up, since a cell asks only in the first build.
        stack = traceback.walk_stack(inspect.currentframe())
        place = tuple((frame.f_code, line) for frame, line in stack)
        return self._get((name, place), make)

    def _get(self, request: Hashable, make: Callable[[], Variable]) -> Variable:
        self._asked[request] += 1
        key = request, self._asked[request]
        if key not in self._made:
            self._made[key] = make() if self._outer is None else self._outer._get(request, make)
        return self._made[key]
