"""Which variables weight decay applies to."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.graph.variable import Variable
from tfc.train.scalars import Scalar, checked

Exclusions: TypeAlias = Variable | str | Iterable[Variable | str]


class WeightDecay:
    """A strength, and the variables or patterns of names that are spared."""

    def __init__(self, strength: Scalar | None, excluded: Exclusions) -> None:
        strength = None if strength is None else checked("weight_decay", strength)
        self._strength = None if isinstance(strength, float) and not strength else strength
        self._variables: set[Variable] = set()
        self._patterns: list[re.Pattern[str]] = []
        for item in [excluded] if isinstance(excluded, Variable | str) else excluded:
            if isinstance(item, Variable):
                self._variables.add(item)
            elif isinstance(item, str):
                self._patterns.append(_compiled(item))
            else:
                raise TypeError(
                    f"exclude_from_weight_decay takes Variables and names, got {item!r}"
                )

    def of(self, variable: Variable) -> Scalar | None:
        """Return the strength for a variable, or None."""
        spared = variable in self._variables or any(p.search(variable.name) for p in self._patterns)
        return None if spared else self._strength


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InvalidArgumentError(
            f"{pattern!r} in exclude_from_weight_decay is not a regular expression: {error}"
        ) from None
