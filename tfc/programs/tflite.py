"""A Program for one signature of a TFLite file. It needs no libtensorflow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfc.errors import NotFoundError, did_you_mean, listing
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.inputs.specs import Keys, QuantizedSpec, TensorSpec, Traits, as_real
from tfc.programs.program import Calls, Feeds, Program, Results, unfed_error
from tfc.programs.stages import Engine
from tfc.programs.verdicts import Question, Verdict
from tfc.runtime.feeds import accepted

if TYPE_CHECKING:
    from tfc.lite.reading import Contents, Spec
    from tfc.runtime.profile import Profile


class TFLiteProgram(Program):
    """Runs `engine`, whose ends `contents` describes. Quantised ones take and give real numbers.

    `inputs` and `outputs` are the keys that the model shows, in order.
    """

    def __init__(
        self, engine: Engine, contents: Contents, inputs: Keys, outputs: Keys, calls: Calls | None
    ) -> None:
        super().__init__(calls)
        self._engine, self._keys = engine, outputs
        self._fed = {end.key: end for end in contents.inputs}
        self._fetched = {end.key: (index, end) for index, end in enumerate(contents.outputs)}
        self.inputs = {key: spec_of(self._fed[key]) for key in inputs}
        self.outputs = {key: spec_of(self._fetched[key][1]) for key in outputs}
        self.traits = Traits(contents.name, inputs, contents.is_stateful, contents.loops)
        self.writes = 0  # How many runs may have changed its first state.

    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        for key in outputs or ():
            if key not in self._fetched:
                raise unknown_key("output", key, self.outputs, self.traits.label)
        return self._results(self._engine.run(self._values(feeds), timeout), outputs)

    def profile(self, feeds: Feeds) -> Profile:
        """Do `Model.profile`."""
        from tfc.runtime.profile import Profile

        results, spans = self._engine.timed(self._values(feeds))
        return Profile(self._results(results, None), spans)

    def reset_states(self) -> None:
        """Give the file's variables their first values again."""
        if self.traits.changes_state:
            self._engine.reset()
            self.writes = 0

    def follow_rows(self, question: Question) -> Verdict:
        if self.traits.changes_state:
            return Verdict("dependent", "a run changes the model's state once for a whole batch")
        return super().follow_rows(question)

    def _release(self) -> None:
        super()._release()
        self._engine.close()

    def _values(self, feeds: Feeds) -> list[Array]:
        if feeds.keys() != self._fed.keys():
            for key in feeds.keys() - self._fed.keys():
                raise unknown_key("input", key, self.inputs, self.traits.label)
            raise unfed_error(listing(x for key, x in self.inputs.items() if key not in feeds), {})
        values = []
        for key, end in self._fed.items():
            spec = self.inputs[key]
            value = accepted(as_real(feeds[key], spec), spec.dtype, spec.shape, f"input {key!r}")
            values.append(value if end.scale is None else end.quantized(value))
        self.writes += self.traits.changes_state
        return values

    def _results(self, arrays: list[Array], outputs: Keys | None) -> Results:
        results = {}
        for key in self._keys if outputs is None else outputs:
            index, end = self._fetched[key]
            results[key] = arrays[index] if end.scale is None else end.dequantized(arrays[index])
        return results


def spec_of(end: Spec) -> TensorSpec:
    """Describe an end of a file as a caller sees it."""
    if end.scale is None:
        return TensorSpec(end.key, dtypes.as_dtype(end.dtype), end.shape)
    return QuantizedSpec.of(TensorSpec(end.key, dtypes.float32, end.shape), end)


def unknown_key(noun: str, key: object, known: Mapping[str, object], label: str) -> Exception:
    """Return the error for a name that is not one of a signature's keys."""
    if not isinstance(key, str):
        return TypeError(f"an {noun} is named by a str, got {key!r}")
    return NotFoundError(
        f"no {noun} named {key!r} in {label}.{did_you_mean(key, known)} The {noun}s are: "
        f"{listing(known)}. A TFLite model has no other tensors to name."
    )
