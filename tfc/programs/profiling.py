"""Timing the kernels of a run, on either library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfc.capi import protos
from tfc.handles.buffer import Buffer
from tfc.handles.convert import Array
from tfc.runtime.placement import trace_options
from tfc.runtime.plan import Plan
from tfc.runtime.profile import Span, spans_of
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.lite.instance import Timing


def on_session(
    plan: Plan, session: Session, values: Sequence[Any], is_remote: bool = False
) -> tuple[list[Array], list[Span]]:
    """Return the results and the times of a run. One that changes state is made only once."""
    if not plan.traits.changes_state:
        plan.run(session, values)  # Kernels set themselves up in their first run.
    with Buffer() as sink:
        results = plan.run(session, values, None, (trace_options(is_remote), sink))
        return results, spans_of(session.graph, protos.RunMetadata.FromString(bytes(sink)))


def of_timings(timings: Sequence[Timing], device: str) -> list[Span]:
    """LiteRT runs one kernel at a time. Those that XNNPACK leaves nameless get their number."""
    spans, start = [], 0
    for number, (kernel, name, seconds) in enumerate(timings):
        spans.append(Span(name or f"#{number}", kernel, device, start, round(seconds * 1e9), 0))
        start += spans[-1].duration
    return spans
