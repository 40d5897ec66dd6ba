"""`DropoutWrapper`."""

from __future__ import annotations

import itertools
import numbers
import zlib
from collections.abc import Callable
from typing import Any

from tfc.errors import InvalidArgumentError
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes
from tfc.rnn import sequence_pass
from tfc.rnn.cell import RNNCell
from tfc.rnn.cells import LSTMStateTuple
from tfc.rnn.wrappers import Wrapper
from tfc.train.scalars import Scalar, as_tensor, checked


class DropoutWrapper(Wrapper):
    """Zeroes random elements of the input, output and state of `cell`, and scales up the rest.

    - Each `*_keep_prob` is a number or a scalar tensor; feed 1 to turn dropout off.
    - The memory `c` of an LSTM is never dropped.
    - `variational_recurrent`: drop the same elements at every step of a sequence.
    - `seed`: a number repeats the same series of runs in each new session. An integer tensor, such
      as the step counter, alone decides what is dropped, so resumed training repeats it too.
    """

    def __init__(
        self,
        cell: RNNCell,
        input_keep_prob: Scalar = 1.0,
        output_keep_prob: Scalar = 1.0,
        state_keep_prob: Scalar = 1.0,
        variational_recurrent: bool = False,
        *,
        seed: int | Symbolic | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, name=name)
        self.input_keep_prob = _probability("input_keep_prob", input_keep_prob)
        self.output_keep_prob = _probability("output_keep_prob", output_keep_prob)
        self.state_keep_prob = _probability("state_keep_prob", state_keep_prob)
        self.variational_recurrent = variational_recurrent
        if not (seed.dtype.is_integer if isinstance(seed, Symbolic) else _is_seed(seed)):
            raise InvalidArgumentError(f"seed is an integer or an integer tensor, got {seed!r}")
        self.seed = seed
        self._streams = itertools.count()

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        sites = itertools.count()

        def dropping(keep: Scalar) -> Callable[[Output], Output]:
            return lambda x: self._drop(x, keep, next(sites))

        output, state = super().call(nest.map_leaves(dropping(self.input_keep_prob), inputs), state)
        output = nest.map_leaves(dropping(self.output_keep_prob), output)
        return output, _map_but_memory(dropping(self.state_keep_prob), state)

    def _drop(self, x: Output, keep: Scalar, site: int) -> Output:
        if keep == 1 or not x.dtype.is_floating:
            return x
        g, running = x.graph, sequence_pass.current.get()
        with g.name_scope("dropout"):
            if running is None:
                seed = self._new_stream()
            else:
                # Noise is a pure function of this seed, so a gradient sees what the loss saw.
                seed = running.once((self, site), self._new_stream)
                if not self.variational_recurrent:
                    seed += g.cast(running.time, dtypes.int64) * [0, 1]
            noise = g.stateless_random_uniform(g.shape(x), seed, dtype=dtypes.float32)
            kept = g.cast(noise < as_tensor(g, keep, dtypes.float32), x.dtype)
            return x * g.div_no_nan(kept, as_tensor(g, keep, x.dtype))

    def _new_stream(self) -> Output:
        """Return a pair of integers that differs by run, by cell and by place in the graph."""
        g = self._require_graph("dropout")
        salt = zlib.crc32(f"{self.scope_name}/{self.name}:{next(self._streams)}".encode()) + 1
        if isinstance(self.seed, Symbolic):
            return g.pack([g.cast(self.seed, dtypes.int64), salt << 24])
        seeds = {} if self.seed is None else {"seed": self.seed, "seed2": salt}
        low, high = g.constant(0, dtypes.int64), g.constant(2**62, dtypes.int64)
        return g.op("RandomUniformInt", [2], low, high, **seeds)[0]  # type: ignore[arg-type]


def _is_seed(seed: object) -> bool:
    return seed is None or isinstance(seed, numbers.Integral)


def _probability(name: str, value: Scalar) -> Scalar:
    value = checked(name, value)
    if isinstance(value, float) and value > 1:
        raise InvalidArgumentError(f"{name} must be from 0 to 1, got {value}")
    return value


def _map_but_memory(function: Callable[[Output], Output], state: Any) -> Any:
    if isinstance(state, LSTMStateTuple):
        return LSTMStateTuple(state.c, function(state.h))
    if type(state) in (list, tuple):
        return type(state)(_map_but_memory(function, part) for part in state)
    return nest.map_leaves(function, state)
