"""From a compiled part of a model to the Program that calls run."""

from __future__ import annotations

from typing import NamedTuple

from tfc.errors import Error
from tfc.handles.shapes import merged_shape
from tfc.inputs.specs import Traits
from tfc.loading.compiling import Compiled, Ends
from tfc.loading.own_graph import OwnGraph
from tfc.loading.snapshots import LARGE_BYTES
from tfc.programs import engines
from tfc.programs.stages import KERNEL, LITERT, TENSORFLOW, Stage, Stages


class Optimized(NamedTuple):
    """A Program, unless the file's own graph is to run, and what to tell the user."""

    program: Stages | None
    ends: Ends | None
    holds_state: bool
    stages: list[Stage]
    sentences: list[str]
    cause: str | None = None  # Why there is no program.

    @classmethod
    def none(cls, cause: str | None) -> Optimized:
        sentences = [f"Ran the file's own graph, since {cause}."] if cause else []
        return cls(None, None, False, [], sentences, cause or "optimize is False")


def set_aside(compiled: Compiled | str) -> Compiled | str:
    """Move the weights to files without a name, so that the memory that they lie in is freed."""
    if isinstance(compiled, str):
        return compiled
    from tfc.lite.storage import Held

    steps = [
        x._replace(code=Held.of(x.code)) if x.stage.engine == LITERT else x for x in compiled.steps
    ]
    if sum(array.nbytes for array in compiled.weights.values()) < LARGE_BYTES:
        weights = {name: array.copy() for name, array in compiled.weights.items()}
    else:
        from tfc.loading import storage

        weights = storage.spooled(compiled.weights)
    return compiled._replace(steps=steps, weights=weights)


def start(own: OwnGraph, compiled: Compiled | str, stored_at: str | None = None) -> Optimized:
    """Make the Program. Packed weights are shared through files beside `stored_at`."""
    if isinstance(compiled, str):
        return Optimized.none(compiled)
    if not compiled.sentences and not compiled.weights and not stored_at:
        return Optimized.none("no rule applies to it")
    ends, options = compiled.ends, own.arguments.options
    own.give_memory_back()  # For the packed weights to take.
    labels = {
        name: f"input {key!r}" for name, key in zip(compiled.arguments, ends.fed, strict=True)
    }
    session, outputs, made = None, dict(ends.outputs), []
    if compiled.graph_def is not None:
        try:
            session = engines.StockGraph(
                compiled.graph_def, compiled.weights, compiled.initializers, options
            )
        except Error as error:  # Folding may show an error in a branch that is never taken.
            return Optimized.none(f"it could not be optimised ({error})")
    for index, (stage, inputs, results, targets, code) in enumerate(compiled.steps):
        if session is not None and stage.engine == TENSORFLOW:
            engine = session.engine(code or inputs, results, targets, labels)
            made.append(engine._replace(inputs=inputs))
            for (key, spec), name in zip(ends.outputs.items(), compiled.results, strict=True):
                if name in results and not ends.flags:
                    outputs[key] = spec._replace(
                        shape=merged_shape(session.shape(name), spec.shape)
                    )
        elif stage.engine == KERNEL:
            from tfc.programs.kernels import on_kernels

            made.append(on_kernels(code, inputs, results, own.source.label, options))
        else:
            packed = stored_at and f"{stored_at}.{index}.packed"
            made.append(engines.on_litert(code, inputs, results, own.source.label, options, packed))
    traits = Traits(own.source.label, ends.fed, compiled.changes_state, compiled.may_wait)
    fed = {key: ends.inputs[key] for key in ends.fed}
    program = Stages(fed, outputs, traits, (compiled.arguments, compiled.results), made)
    stages = [step.stage for step in compiled.steps]
    ends = ends._replace(outputs=outputs)
    return Optimized(program, ends, compiled.holds_state, stages, list(compiled.sentences))
