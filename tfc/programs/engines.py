"""Making a stage ready to run, on libtensorflow or on LiteRT."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tfc.capi import protos
from tfc.errors import Error, ModelWarning, warn
from tfc.graph.graph import Graph
from tfc.graph.importing import import_screened
from tfc.handles.convert import Array
from tfc.handles.shapes import Shape
from tfc.programs.stages import LITERT, Engine
from tfc.runtime.feeds import Feed
from tfc.runtime.options import SessionOptions, with_fusion
from tfc.runtime.plan import Plan
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.runtime.profile import Span


class StockGraph:
    """One session for all of a program's stages on libtensorflow. `weights` are fed in each run."""

    def __init__(
        self,
        graph_def: protos.Message,
        weights: Mapping[str, Array],
        initializers: Sequence[str],
        options: SessionOptions,
    ) -> None:
        from tfc.programs import fusion

        graph = Graph()
        import_screened(graph, graph_def)
        is_safe = not fusion.Hazards(graph_def).cannot_be_fused(graph)
        self._session = Session(graph, with_fusion(options, is_safe))
        self._weights = {graph.output(name): array for name, array in weights.items()}
        if initializers:
            self._session.run([graph.operation(name) for name in initializers], self._weights)

    def shape(self, name: str) -> Shape:
        return self._session.graph.output(name).shape

    def engine(
        self, inputs: list[str], outputs: list[str], targets: list[str], labels: Mapping[str, str]
    ) -> Engine:
        """`labels` has what errors call those of the `inputs` that a caller gives."""
        session, graph = self._session, self._session.graph
        feeds = [Feed.of(graph.output(name)) for name in inputs]
        feeds = [
            x._replace(label=labels.get(n, x.label)) for n, x in zip(inputs, feeds, strict=True)
        ]
        fetches, ops = list(map(graph.output, outputs)), list(map(graph.operation, targets))
        plan = Plan(session, feeds, fetches, ops, self._weights)
        run, run_one = partial(plan.run, session), partial(plan.run_one, session)
        prepare = partial(plan.compile, session)

        def profile(values: Sequence[Any]) -> tuple[list[Array], list[Span]]:
            from tfc.programs import profiling

            return profiling.on_session(plan, session, values)

        return Engine(inputs, outputs, run, self._close, prepare, plan.is_bounded, run_one, profile)

    def _close(self) -> None:
        self._session.close()
        self._session.graph.close()


def on_litert(
    flatbuffer: Any,
    inputs: list[str],
    outputs: list[str],
    label: str,
    options: SessionOptions,
    packed: str | None,
) -> Engine:
    """Pack the weights now, so that forked workers share them; through `packed`, all processes."""
    from tfc.lite.interpreter import Interpreter

    config = options.config
    threads = config.intra_op_parallelism_threads or None
    interpreter = Interpreter(flatbuffer, name=label, threads=threads, packed=packed)
    interpreter.prepare()
    if packed and interpreter.lacks_packed:
        try:
            interpreter.store_packed(packed)
        except Error as error:
            warn(f"the model's packed weights are not cached: {error}", ModelWarning)
    run = interpreter.run
    if limit := config.operation_timeout_in_ms / 1000:

        def run(values: Sequence[Array], timeout: float | None = None) -> list[Array]:  # type: ignore[misc]
            return interpreter.run(values, timeout or limit)

    def profile(values: Sequence[Array]) -> tuple[list[Array], list[Span]]:
        from tfc.programs import profiling

        return run(values), profiling.of_timings(interpreter.profile(values), LITERT)

    engine = Engine(inputs, outputs, run, interpreter.close, interpreter.prepare, True)
    return engine._replace(profile=profile, reset=interpreter.reset)
