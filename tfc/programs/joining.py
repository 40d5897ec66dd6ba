"""Running any items in as few batches as the model allows, each with its own outcome."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from tfc.errors import Error, InvalidArgumentError
from tfc.handles.convert import Array
from tfc.programs.judging import DependentRowsError, Run, report_singly
from tfc.programs.padding import Padding
from tfc.programs.padding_checks import run_padded
from tfc.programs.parts import ABOUT_THE_MODEL, Part
from tfc.programs.program import Program, Results
from tfc.programs.trial import agree

_LARGEST_GUESS = 1024
Outcome = Results | Error


class Joiner:
    """Runs parts together with `run`, and gives each its own rows of the outputs or its error.

    Every run also gets the `fixed` feeds. With `unstack`, a part is one row and loses that axis.
    """

    def __init__(
        self,
        model: Program,
        run: Run,
        batch_size: int,
        fixed: Mapping[str, Array] | None = None,
        *,
        unstack: bool = False,
        padding: Padding | None = None,
    ) -> None:
        self._model, self._run, self._batch_size = model, run, batch_size
        self._fixed, self._unstack, self._padding = fixed or {}, unstack, padding
        self._hidden_size: int | None = None
        self._has_run = False  # On a single row, so no size is hidden.
        # For a scalar fed to an input of unknown rank, only a run tells whether it is a flag.
        self._flips_scalars: bool | None = None

    def run(self, parts: list[Part]) -> list[Outcome]:
        """Return the outputs or the error of each part, in order."""
        return self._run_parts(list(map(self._flipped, parts)) if self._flips_scalars else parts)

    def _flipped(self, part: Part) -> Part:
        def is_open(key: str) -> bool:
            return self._model.spec(key).shape is None

        once = {k: x.reshape(()) for k, x in part.stacked.items() if x.shape == (1,) and is_open(k)}
        stacked = {key: array for key, array in part.stacked.items() if key not in once}
        if once and stacked:
            return Part(stacked, {**part.once, **once}, True)
        flags = {key: x[None] for key, x in part.once.items() if not x.ndim and is_open(key)}
        rest = {key: array for key, array in part.once.items() if key not in flags}
        return Part({**part.stacked, **flags}, rest, True)

    def _run_parts(self, parts: list[Part]) -> list[Outcome]:
        groups: dict[Hashable, list[int]] = {}
        padding, turn = self._padding, 0
        layouts = [padding.layout(self._model, x) if padding else (x.layout(), 0) for x in parts]
        last: Hashable = None
        for index, (layout, _) in enumerate(layouts):
            if self._model.traits.changes_state and layout != last:  # Its items must stay in order.
                turn = index
            groups.setdefault((turn, last := layout), []).append(index)
        outcomes: dict[int, Outcome] = {}
        for indices in groups.values():
            group = [parts[index] for index in indices]
            size = self._fixed_size(group[0])
            for batch in self._batches(group, [layouts[i][1] for i in indices], size):
                found = self._run_group([group[i] for i in batch], size)
                outcomes.update(zip((indices[i] for i in batch), found, strict=True))
        return [outcomes[index] for index in range(len(parts))]

    def _batches(
        self, group: list[Part], places: list[int], size: int | None
    ) -> Sequence[Sequence[int]]:
        """Return the indices of the parts of each run."""
        padding, rows, count = self._padding, [part.rows for part in group], len(group)
        if padding and len(set(places)) > 1 and not size and not self._model.traits.changes_state:
            return padding.batches(list(zip(places, rows, strict=True)), sum(rows))
        step = max(size // (max(rows) or 1), 1) if size else count
        step = step if group[0].stacked else 1
        return [range(count)[start : start + step] for start in range(0, count, step)]

    def _fixed_size(self, part: Part) -> int | None:
        """Return the batch size that the graph was built for, if any."""
        shapes = (self._model.spec(key).shape for key in part.stacked)
        return next((shape[0] for shape in shapes if shape and shape[0]), self._hidden_size)

    def _run_group(self, group: list[Part], size: int | None) -> list[Outcome]:
        try:
            outcomes = self._run_filled(group, size)
        except ABOUT_THE_MODEL:
            raise
        except DependentRowsError as error:
            if size is not None:
                return [self._refusal(size, error)] * len(group)
            report_singly(self._model, error)
            return self._run_singly(group, size)
        except Error as error:
            return self._run_again(group, size, error)
        if len(group) > 1 and self._flips_scalars is None:
            self._flips_scalars = False
        return list(outcomes)

    def _refusal(self, size: int, error: Error) -> Error:
        return InvalidArgumentError(
            f"{self._model.traits.label} takes exactly {size} rows at a time, and other rows would "
            f"change this item's result, since {error}. Give whole batches of {size} rows as "
            "items, and leave the batch size out."
        )

    def _run_singly(self, group: list[Part], size: int | None) -> list[Outcome]:
        return [outcome for part in group for outcome in self._run_group([part], size)]

    def _run_again(self, group: list[Part], size: int | None, error: Error) -> list[Outcome]:
        """Look for the cause of a failure: in how the batch was made, or else in one item."""
        # A model with state must not see an item twice. Its items have not been joined, either.
        if isinstance(error, InvalidArgumentError) and not self._model.traits.changes_state:
            may_flip = self._flips_scalars is not False and not group[0].is_flipped
            flipped = list(map(self._flipped, group)) if may_flip else group
            if flipped[0].once.keys() != group[0].once.keys() and self._succeeds(flipped[0]):
                self._flips_scalars = True
                return self._run_parts(flipped)
            if size is None and self._find_hidden_size(group[0]):
                return self._run_parts(group)
        return [error] if len(group) == 1 else self._run_singly(group, size)

    def _find_hidden_size(self, part: Part) -> bool:
        """An open input may hide a Reshape to a fixed batch. Copies of one row then agree."""
        if part.rows != 1 or not part.stacked:
            return False
        self._has_run = self._has_run or self._succeeds(part)
        if self._has_run:
            return False
        firsts = {spec.shape[0] for spec in self._model.outputs.values() if spec.shape}
        for size in sorted({*filter(None, firsts), self._batch_size} - {1})[:2]:
            if size > _LARGEST_GUESS:
                break
            with suppress(Error):
                first, *rest = self._run_filled([part] * size, size, check=False)
                if all(agree(x, other[key]) for other in rest for key, x in first.items()):
                    self._hidden_size = size
                    return True
        return False

    def _succeeds(self, part: Part) -> bool:
        try:
            self._run_filled([part], self._fixed_size(part), check=False)
        except Error:
            return False
        return True

    def _run_filled(
        self, group: list[Part], size: int | None, *, check: bool = True
    ) -> list[Results]:
        if self._fixed:
            group = [part._replace(once={**self._fixed, **part.once}) for part in group]
        padding = self._padding if check else None  # An unchecked run has copies of one part.
        results, shared = run_padded(self._model, self._run, group, padding, size=size, check=check)
        if not self._unstack:
            return results
        return [{k: x if k in shared else x[0, ...] for k, x in own.items()} for own in results]
