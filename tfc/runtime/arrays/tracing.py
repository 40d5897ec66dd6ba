"""`traced`: a builder of ops as a function of arrays."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from tfc.errors import CallError, InvalidArgumentError
from tfc.graph import constants, nest
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation
from tfc.graph.symbolic import Symbolic
from tfc.handles.convert import Array, to_array
from tfc.runtime.arrays import xla
from tfc.runtime.arrays.results import like_inputs
from tfc.runtime.prepared import PreparedCall
from tfc.runtime.session import Session

Builder: TypeAlias = Callable[..., Any]
_Shapes: TypeAlias = tuple[tuple[int | None, ...], ...]

_REMEMBERED_GRAPHS, _REMEMBERED_CALLS = 1024, 256


class _Trace(NamedTuple):
    family: Hashable  # What no graph can leave open: dtypes, ranks and settings.
    shapes: _Shapes


class TraceCache:
    """Prepared sessions by signature. The one that has gone unused for longest is dropped first.

    A builder may choose other ops for a size that is left open, so a shape stays with the graph
    that first served it, which is built again if need be. A dropped session is not closed: it goes
    when the calls that still use it have returned.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._calls: dict[_Trace, PreparedCall] = {}
        self._built: dict[_Trace, None] = {}  # Dropped graphs too, the oldest first.
        self._served_by: dict[_Trace, _Trace] = {}  # Saves searching `_built`.
        self._lock = threading.Lock()
        # Apart from `_lock`, so that building does not hold up the calls that are ready.
        self._building = threading.RLock()

    def __len__(self) -> int:
        return len(self._calls)

    def clear(self) -> None:
        """Drop every session."""
        with self._lock:
            self._calls, self._built, self._served_by = {}, {}, {}

    def get(
        self,
        key: Hashable,
        arrays: Sequence[Array],
        build: Callable[[_Shapes], PreparedCall],
        exact: bool = False,
    ) -> PreparedCall:
        """Return a call that accepts `arrays`, from `build(shapes)` if there is none yet."""
        family = (key, exact, *[(array.dtype, array.ndim) for array in arrays])
        wanted = _Trace(family, tuple([array.shape for array in arrays]))
        call = self._find(wanted)
        if call is None:
            with self._building:
                call = self._find(wanted) or self._add(wanted, build, exact)
        return call

    def _find(self, wanted: _Trace) -> PreparedCall | None:
        with self._lock:
            trace = self._served_by.get(wanted) or self._first_to_accept(wanted)
            if trace not in self._calls:
                return None
            call = self._calls[trace] = self._calls.pop(trace)
            return call

    def _first_to_accept(self, wanted: _Trace) -> _Trace | None:
        for trace in self._built:
            if trace.family == wanted.family and _accepts(trace.shapes, wanted.shapes):
                if len(self._served_by) >= _REMEMBERED_CALLS:
                    self._served_by.clear()
                self._served_by[wanted] = trace
                return trace
        return None

    def _add(
        self, wanted: _Trace, build: Callable[[_Shapes], PreparedCall], exact: bool
    ) -> PreparedCall:
        with self._lock:
            known = wanted if exact else self._first_to_accept(wanted)
            relatives = [] if known else [t for t in self._calls if t.family == wanted.family]
        wider = {_widened(trace.shapes, wanted.shapes) for trace in relatives}
        for shapes in sorted(wider, key=lambda shapes: -sum(s.count(None) for s in shapes)):
            try:
                call = build(shapes)
                break
            except Exception:  # It needs a size; a real mistake is raised by the exact build.
                continue
        else:
            shapes = (known or wanted).shapes
            call = build(shapes)
        with self._lock:
            for trace in relatives:
                if _accepts(shapes, trace.shapes):
                    self._calls.pop(trace, None)
            added = _Trace(wanted.family, shapes)
            self._calls[added], self._built[added] = call, None
            if len(self._calls) > self._size:
                del self._calls[next(iter(self._calls))]
            if len(self._built) > _REMEMBERED_GRAPHS:
                del self._built[next(iter(self._built))]
        return call


def _accepts(general: _Shapes, given: _Shapes) -> bool:
    return _widened(general, given) == general


def _widened(first: _Shapes, second: _Shapes) -> _Shapes:
    return tuple(
        tuple(a if a == b else None for a, b in zip(one, other, strict=True))
        for one, other in zip(first, second, strict=True)
    )


def prepare_builder(
    builder: Builder,
    arrays: Sequence[Array],
    shapes: _Shapes,
    jit: bool = False,
    device: str | None = None,
    **options: Any,
) -> PreparedCall:
    """Build `builder` on placeholders for `arrays`, in a graph and a session of its own."""
    graph = Graph()
    with graph.device(device):
        inputs = [graph.placeholder(a.dtype, s) for a, s in zip(arrays, shapes, strict=True)]
        results = xla.add_compiled(builder, inputs) if jit else builder(*inputs)
        fetches = nest.map_leaves(lambda leaf: _fetch(graph, leaf), results)
    session = Session(graph, **options)
    if graph.variables:
        session.run(graph.initializer())
    return session.prepare(inputs, fetches)


def _fetch(graph: Graph, leaf: Any) -> Any:
    return leaf if leaf is None or isinstance(leaf, Operation) else graph.convert(leaf)


class Traced:
    """What `traced` gives. Threads may share it."""

    def __init__(
        self,
        builder: Builder,
        cache_size: int,
        exact_shapes: bool,
        jit: bool,
        options: dict[str, Any],
    ) -> None:
        if not callable(builder):
            raise CallError(f"traced takes a function that adds ops, got {type(builder).__name__}")
        if not isinstance(cache_size, int) or cache_size < 1:
            raise InvalidArgumentError(f"cache_size is a positive integer, got {cache_size!r}")
        functools.update_wrapper(self, builder, updated=())
        self._builder = builder
        self._exact = exact_shapes
        self._jit = jit
        self._options = options
        self._cache = TraceCache(cache_size)

    def __call__(self, *values: Any, **settings: Any) -> Any:
        """Return arrays, or handles for handles, in the form of the builder's result.

        Given outputs, add the builder's ops to their graph instead.
        """
        if not values:
            raise CallError("a traced function needs an array: its builder finds the graph by it")
        for value in values:
            if isinstance(value, Symbolic):
                return self._builder(*map(value.graph.convert, values), **settings)
        arrays = [_as_array(value, position) for position, value in enumerate(values)]

        def compute(jit: bool) -> Any:
            def build(shapes: _Shapes) -> PreparedCall:
                builder = functools.partial(self._builder, **settings)
                return prepare_builder(builder, arrays, shapes, jit, **self._options)

            return self._cache.get((_frozen(settings), jit), arrays, build, self._exact)(*arrays)

        results = xla.with_fallback(compute, self._jit, self._options["device"])
        if all(map(operator.is_, values, arrays)):
            return results
        return nest.map_leaves(lambda result: like_inputs(result, values), results)

    @property
    def cached(self) -> int:
        """How many sessions are held."""
        return len(self._cache)

    def clear(self) -> None:
        """Drop the sessions; the next call builds again."""
        self._cache.clear()


def _as_array(value: Any, position: int) -> Array:
    if type(value) is np.ndarray and value.dtype.isbuiltin == 1 and value.dtype.kind in "biufc":
        return value
    what = f"argument {position} of a traced function"
    return to_array(value, constants.natural_dtype(value, what), what)[0]


def _frozen(settings: dict[str, Any]) -> Hashable:
    try:
        # With the type, since 1, 1.0 and True are equal yet build different constants.
        return frozenset([(name, type(value), value) for name, value in settings.items()])
    except TypeError as error:
        raise CallError(
            f"keywords of a traced function are settings and must be hashable ({error}). "
            "Pass arrays by position, and tuples in place of lists."
        ) from None


@overload
def traced(
    builder: Builder,
    *,
    cache_size: int = ...,
    exact_shapes: bool = ...,
    jit: bool = ...,
    device: str | None = ...,
    **options: Any,
) -> Traced: ...
@overload
def traced(
    *,
    cache_size: int = ...,
    exact_shapes: bool = ...,
    jit: bool = ...,
    device: str | None = ...,
    **options: Any,
) -> Callable[[Builder], Traced]: ...
def traced(
    builder: Builder | None = None,
    *,
    cache_size: int = 8,
    exact_shapes: bool = False,
    jit: bool = False,
    device: str | None = None,
    **options: Any,
) -> Traced | Callable[[Builder], Traced]:
    """Return `builder(*outputs, **settings)` as a function of arrays. Also works as a decorator.

    A graph is built for each set of dtypes, ranks and keyword settings, and at most `cache_size`
    are kept. A size that changes between calls becomes None in the next graph, which then serves
    all new sizes. A builder that fails on None gets the sizes instead; one that would silently
    do something else needs `exact_shapes=True`. Variables start afresh in each graph.

    `jit` compiles with XLA, once per shape. `options` are those of `Session`.
    """

    def wrap(builder: Builder) -> Traced:
        # XLA keeps every shape that it compiles, so only a session per shape bounds its memory.
        exact = exact_shapes or jit
        return Traced(builder, cache_size, exact, jit, {"device": device, **options})

    return wrap if builder is None else wrap(builder)
