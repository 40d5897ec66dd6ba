"""A run whose feeds are given, and whose fetches are taken, in several steps."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from tfc.capi import ffi, lib
from tfc.errors import (
    ConversionError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    listing,
)
from tfc.graph import internals, nest, origins, walk
from tfc.graph.operation import Output
from tfc.handles import memory
from tfc.handles.convert import Array
from tfc.handles.pointer import CData, Pointer
from tfc.handles.status import checked
from tfc.runtime.arguments import Feeds, flat_feeds, resolve_feed, resolve_fetch
from tfc.runtime.feeds import Feed
from tfc.runtime.traits import traits_of

if TYPE_CHECKING:
    from tfc.runtime.session import Session


class PartialRun(Pointer):
    """What `Session.partial_run` gives. Each op runs once, as soon as its inputs are there.

    Every feed is given once and every fetch is taken once. The C API cannot cancel a partial run,
    so one that is left unfinished holds its tensors until the session closes.
    """

    def __init__(self, session: Session, feeds: Any, fetches: Any) -> None:
        if session._options._config.graph_options.place_pruned_graph:
            raise FailedPreconditionError(
                "TensorFlow can make partial runs only in a session that places its whole graph. "
                "Make the session with whole_graph=True."
            )
        self._session = session
        self._lock = threading.Lock()
        self._feeds = dict.fromkeys(resolve_feed(session.graph, x) for x in nest.flatten(feeds))
        self._fetches = dict.fromkeys(map(self._fetchable, nest.flatten(fetches)))
        self._fed = frozenset(self._feeds)
        for fetch in self._fetches:
            if fetch in self._fed:
                raise InvalidArgumentError(f"{fetch.name!r} cannot be both fed and fetched")
        if not self._fetches:
            raise InvalidArgumentError("a partial run needs at least one fetch")
        operations = [fetch.operation for fetch in self._fetches]
        traits = traits_of(session.graph, operations, self._fed)
        session._require_devices(traits.devices)
        if traits.writes_state:
            session._tell_watchers()
        outputs = [internals.c_output(fetch) for fetch in self._fetches]
        inputs = [internals.c_output(feed) for feed in self._feeds]
        session_handle = session.handle

        def set_up() -> CData:
            found = ffi.new("char**")
            checked(
                lib.TF_SessionPRunSetup,
                session_handle,
                inputs,
                len(inputs),
                outputs,
                len(outputs),
                ffi.NULL,
                0,
                found,
            )
            return ffi.gc(found[0], lib.TF_DeletePRunHandle)

        super().__init__(session._wait(set_up))

    def run(self, fetches: Any = (), feeds: Feeds = None) -> Any:
        """Give some of the feeds, and return some of the fetches as `Session.run` would.

        Raises `InvalidArgumentError` for a feed or fetch that was not declared or has been used,
        and for a fetch that needs a feed which is still to come. The run can go on after those.
        """
        handles = self._session.handle, self.handle
        keys, values = flat_feeds(feeds)
        fed = [resolve_feed(self._session.graph, key) for key in keys]
        items = [self._fetchable(fetch) for fetch in nest.flatten(fetches)]
        tensors = [
            memory.copy_to_tensor(Feed.of(output).accept(value), output.dtype)
            for output, value in zip(fed, values, strict=True)
        ]
        wanted = list(dict.fromkeys(items))
        with self._lock:
            self._claim(fed, wanted)
        try:
            arrays = self._session._wait(lambda: _step(*handles, fed, tensors, wanted))
        except Error as error:
            origins.explain(error, self._session.graph)
            raise
        results = dict(zip(wanted, arrays, strict=True))
        return nest.pack_like(fetches, [results[item] for item in items])

    def _fetchable(self, item: object) -> Output:
        found = resolve_fetch(self._session.graph, item)
        if not isinstance(found, Output):
            # TensorFlow would start the op, but neither wait for it nor report its failure.
            raise InvalidArgumentError(
                f"a partial run can fetch only tensors, got {item!r}. To run an op, fetch a tensor "
                "that has it as a control dependency."
            )
        if found.dtype.is_opaque:
            raise ConversionError(f"{found.name!r} is a {found.dtype}, which cannot be fetched")
        return found

    def _claim(self, fed: list[Output], wanted: list[Output]) -> None:
        """Strike a step's feeds and fetches off those that remain, if the step can be made."""
        if len(set(fed)) != len(fed):
            raise InvalidArgumentError("a tensor is fed twice; give it once")
        for kind, used, remaining in ("feed", fed, self._feeds), ("fetch", wanted, self._fetches):
            for item in used:
                if item not in remaining:
                    raise InvalidArgumentError(
                        f"{item.name!r} was not declared as a {kind} of this partial run, or has "
                        f"been used. Still open: {listing(repr(x.name) for x in remaining)}."
                    )
        to_come = self._feeds.keys() - fed
        for item in wanted:
            for op in walk.ancestors([item.operation], self._fed):
                for source in to_come.intersection(op.inputs):
                    raise InvalidArgumentError(
                        f"{item.name!r} needs {source.name!r}; feed it first"
                    )
        self._feeds = {feed: None for feed in self._feeds if feed in to_come}
        for item in wanted:
            del self._fetches[item]

    def _describe(self) -> str:
        return f"with {len(self._feeds)} feeds and {len(self._fetches)} fetches to come"


def _step(
    session: CData, run: CData, fed: list[Output], tensors: list[CData], outputs: list[Output]
) -> list[Array]:
    results = ffi.new("TF_Tensor*[]", len(outputs))
    checked(
        lib.TF_SessionPRun,
        session,
        run,
        [internals.c_output(feed) for feed in fed],
        tensors,
        len(fed),
        [internals.c_output(output) for output in outputs],
        results,
        len(outputs),
        ffi.NULL,
        0,
    )
    return [memory.take_array(tensor) for tensor in results]
