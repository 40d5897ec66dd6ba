"""The question whether rows may share a run, and its answer."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from tfc.handles.shapes import Shape
from tfc.inputs.specs import TensorSpec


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


class Axis(NamedTuple):
    """An axis of an input."""

    key: str
    number: int


# A number, the size of an axis, or one of `lite.shapes.OPERATIONS` on two earlier steps.
Step = int | Axis | tuple[str, int, int]
Recipe = tuple[Step, ...]  # The last step gives a size.


class Verdict(NamedTuple):
    """Whether each row of a batch gets what it would get alone, and if not, the op at fault."""

    kind: Literal["independent", "dependent", "unknown"]
    reason: str = ""
    shared: frozenset[str] = frozenset()  # Outputs that no row changes, such as the classes' names.
    sizes: Mapping[str, tuple[Recipe | None, ...]] = {}  # Of each output, as far as they are known.
    ties: frozenset[frozenset[Axis]] = frozenset()  # Open axes that ops pair up, place by place.
    has_moving_windows: bool = False  # Whether an open size decides where some windows start.


def has_batch_axis(shape: Shape) -> bool:
    """Whether the first axis may have any size."""
    return shape is None or shape[:1] == (None,)


def usual_question(inputs: Mapping[str, TensorSpec], outputs: Iterable[str]) -> Question:
    """Return the question for a call that gives these inputs, in any of their sizes."""
    given = (Given(key, x.shape, has_batch_axis(x.shape)) for key, x in sorted(inputs.items()))
    return Question(tuple(given), tuple(outputs))


class Findings:
    """What has been found out about one version of a model."""

    def __init__(self) -> None:
        self.verdicts: dict[Question, Verdict] = {}
        self.trials: dict[Hashable, Any] = {}
        self.is_reported = False
