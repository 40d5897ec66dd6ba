"""The question whether rows may share a run, and its answer."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

from tfc.handles.shapes import Shape


class Given(NamedTuple):
    """An input that is fed: `is_stacked` along its first axis, or else once for the whole run."""

    key: str
    shape: Shape
    is_stacked: bool
    value: int | None = None  # Of a flag or an integer scalar, if it is known.


class Question(NamedTuple):
    """A way of calling. `batch` is the number of rows, if the graph takes only one number."""

    inputs: tuple[Given, ...]
    outputs: tuple[str, ...]
    batch: int | None = None


class Verdict(NamedTuple):
    """Whether each row of a batch gets what it would get alone, and if not, the op at fault."""

    kind: Literal["independent", "dependent", "unknown"]
    reason: str = ""
    shared: frozenset[str] = frozenset()  # Outputs that no row changes, such as the classes' names.


class Findings:
    """What has been found out about one version of a model."""

    def __init__(self) -> None:
        self.verdicts: dict[Question, Verdict] = {}
        self.trials: dict[Hashable, Any] = {}
        self.is_reported = False
