"""Choosing between running in the calling thread and running on TensorFlow's thread pool."""

from __future__ import annotations

from functools import cache

from tfc.capi import ffi, protos
from tfc.handles.buffer import Buffer
from tfc.handles.pointer import CData

_FEWEST_TRIALS, _MOST_TRIALS = 3, 9
# Only a short run is decided early: in a long one the pool's first turns are slow to warm up.
_CLEAR_WIN, _SHORT_SECONDS = 0.7, 3e-4
# The calling thread wins a tie, since it leaves the other cores to the host.
_TIE = 1.03
_WARM_TRIALS = 12
_BRIEF_SECONDS = 4e-5  # About what it costs to pass the GIL to another thread and get it back.


@cache
def _in_caller() -> CData:
    return Buffer(protos.RunOptions(inter_op_thread_pool=-1)).handle


class ExecutorChoice:
    """Times the user's own first calls on each executor in turn, then keeps the faster.

    No run is added, so a stateful graph sees nothing of this. Both run the same kernels, and
    `denormals` gives them the same arithmetic. `options` is the RunOptions for the next call.
    `is_brief` says that the run is too short to be worth releasing the GIL.
    """

    __slots__ = ("_more_trials", "_times", "_warm", "is_brief", "options", "settled")

    def __init__(self, may_run_in_caller: bool) -> None:
        self.settled = not may_run_in_caller
        self.options = _in_caller() if may_run_in_caller else ffi.NULL
        self._times: tuple[list[float], list[float]] = [], []
        self._more_trials = 0
        self._warm = self.is_brief = False

    def record(self, options: CData, seconds: float) -> None:
        """Note how long a call with `options` took."""
        if self.settled or not self._warm:  # The first call also optimises the graph.
            self._warm = True
            return
        caller, pool = self._times
        (caller if options else pool).append(seconds)
        if self._more_trials:
            self._more_trials -= 1
            self.is_brief = min(caller) < _BRIEF_SECONDS
            self.settled = self.is_brief or not self._more_trials
            return
        trials = min(len(caller), len(pool))
        use_caller = len(caller) <= len(pool)
        if trials >= _FEWEST_TRIALS:
            ratio = _typical(caller) / max(_typical(pool), 1e-9)
            clear = ratio < _CLEAR_WIN and _typical(caller) < _SHORT_SECONDS
            if trials >= _MOST_TRIALS or clear:
                use_caller, self.settled = ratio < _TIE, True
            if clear:  # Taking turns keeps the caches cold, so a brief run has yet to show.
                self.settled, self._more_trials = False, _WARM_TRIALS
        self.options = _in_caller() if use_caller else ffi.NULL


def _typical(times: list[float]) -> float:
    """A low quantile, since other work on the machine only ever adds time."""
    return sorted(times)[len(times) // 3]
