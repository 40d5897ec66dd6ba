"""A model as a function of arrays that can give its own derivative, again and again."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from tfc.errors import GradientError
from tfc.graph import walk
from tfc.graph.operation import Output
from tfc.graphdef import kinds
from tfc.handles.convert import Array
from tfc.programs.trial import agree
from tfc.runtime.session import Session
from tfc.runtime.traits import traits_of


class GraphFunction:
    """The tensors `ys` of a session as a function of its tensors `xs`.

    A derivative runs the function again. So `run` also returns the random numbers that were drawn,
    which the derivative takes as further arguments.
    """

    def __init__(self, session: Session, xs: Sequence[Output], ys: Sequence[Output]) -> None:
        self.session, self.xs, self.ys = session, list(xs), list(ys)
        roots = [y.operation for y in ys if y not in set(xs)]
        self._traits = traits_of(session.graph, roots, set(xs))
        types = {op.type for op in walk.ancestors(roots, set(xs))}
        # What lies in an old-style branch or loop cannot be fetched.
        is_flat = not any(op_type in kinds.FRAMING for op_type in types)
        drawing = [op_type for op_type in sorted(types) if is_flat and op_type in kinds.RANDOM]
        self.draws = [y for t in drawing for op in self._traits.operations[t] for y in op.outputs]
        self._may_vary = any(t in kinds.STATEFUL or t in kinds.CALLERS for t in types)
        self._call = session.prepare(self.xs, [*self.ys, *self.draws])
        self._derivatives: dict[tuple[tuple[int, ...], tuple[int, ...]], Derivative] = {}
        self._lock = threading.Lock()

    def run(self, values: Sequence[object]) -> list[Array]:
        """Return the values of `ys` and then those of `draws`."""
        return list(self._call(*values))

    def derivative(self, of: tuple[int, ...], by: tuple[int, ...]) -> Derivative:
        """Return the derivative of some `ys` by some `xs`, given by position.

        Raises `GradientError` if an op has no gradient, or if running again would change state.
        """
        with self._lock:
            if (of, by) not in self._derivatives:
                if self._traits.writes_state:
                    raise GradientError(
                        "the model writes to its variables or tables, and a backward pass would "
                        "do that a second time. Load it with outputs= that do not."
                    )
                self._derivatives[of, by] = Derivative(self, of, by)
            return self._derivatives[of, by]

    def require_same(self, before: Sequence[Array], again: Sequence[Array]) -> None:
        """Raise `GradientError` if the backward pass did not see what the forward pass saw."""
        if self._may_vary and not all(map(agree, before, again)):
            raise GradientError(
                "the model gave other results in the backward pass than in the forward pass, so "
                "the gradient would be wrong. Its variables were changed in between, or it draws "
                "random numbers inside a function or branch, as dropout does in training mode."
            )


class Derivative(GraphFunction):
    """From a function's arguments, its draws and a weight for each of `of`, to gradients.

    Its results are the gradients for the positions `reached`, and then the values of `of` again.
    """

    def __init__(self, function: GraphFunction, of: tuple[int, ...], by: tuple[int, ...]) -> None:
        graph = function.session.graph
        ys = [function.ys[i] for i in of]
        with graph.name_scope("tfc_torch"):
            weights = [graph.placeholder(y.dtype, y.shape) for y in ys]
            found = graph.add_gradients(ys, [function.xs[i] for i in by], weights)
        gradients = {i: each for i, each in zip(by, found, strict=True) if each is not None}
        self.reached = list(gradients)
        super().__init__(
            function.session, [*function.xs, *function.draws, *weights], [*gradients.values(), *ys]
        )
