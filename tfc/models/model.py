"""`Model`: a loaded graph with named inputs and outputs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.errors import CallError, Error, ModelFormatError, NotFoundError, listing, nearest
from tfc.formats.source import Source
from tfc.graph import walk
from tfc.graph.graph import Graph
from tfc.graph.operation import Output
from tfc.handles.convert import Array
from tfc.handles.shapes import Shape, compatible
from tfc.models import unfilled_queues
from tfc.models.endpoints import Names, as_names
from tfc.models.guessing import QUEUE_READS
from tfc.models.signature import Signature, TensorSpec
from tfc.runtime import workers
from tfc.runtime.feeds import Feed
from tfc.runtime.plan import Plan
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.models.batches import BatchResult

_CACHED_PLANS = 64
_Keys = tuple[str, ...]


class Loaded(NamedTuple):
    """What the signatures of one load share."""

    session: Session
    source: Source
    signatures: dict[str, Signature]
    init_ops: list[str]
    assets: dict[str, str]
    repairs: list[str]
    arguments: dict[str, Any]


class Model:
    """A loaded model; `tfc.load` makes one. Threads may share it, and it can be pickled.

    `inputs` and `outputs` map each key to a `TensorSpec`, in order. `signature` is the name of the
    SavedModel signature in use, if any. `repairs` says in sentences what loading changed.
    """

    def __init__(self, loaded: Loaded, ends: Signature, signature: str | None) -> None:
        self._loaded, self._ends = loaded, ends
        self.session: Session = loaded.session
        self.graph: Graph = loaded.session.graph
        self.signature = signature
        self.repairs: list[str] = loaded.repairs
        self.tags: list[str] = loaded.source.tags
        self._input_tensors = {key: self.graph.output(n) for key, n in ends.inputs.items()}
        self._output_tensors = {key: self.graph.output(n) for key, n in ends.outputs.items()}
        self.inputs: Mapping[str, TensorSpec] = self._specs(self._input_tensors)
        self.outputs: Mapping[str, TensorSpec] = self._specs(self._output_tensors)
        self._plans: dict[tuple[_Keys, _Keys | None], tuple[Plan, _Keys]] = {}
        self._lock = threading.Lock()
        self._single = len(self.outputs) == 1
        # The plan of the latest call by position, and how many values it takes.
        self._direct: tuple[int, Any] = -1, None
        self._unary: Plan | None = None  # The same, for one value and one result.

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Run on inputs given in order or by key. Returns one array, or a tuple of several.

        Inputs with a default may be left out. Raises as `run` does.
        """
        if self._unary is not None and len(values) == 1 and not named:
            return self._unary.run_one(self.session, values[0])
        count, run = self._direct
        if len(values) != count or named:
            keys = self._positional(len(values), named)
            plan, _ = self._plan((*keys, *named), None)
            run = plan.run
            if named:
                values += tuple(named.values())
            elif self._single and len(values) == 1:
                self._unary = plan
            else:
                self._direct = len(values), run
        results = run(self.session, values)
        return results[0] if self._single else tuple(results)

    def run(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Run on a mapping of inputs, and return the outputs by key.

        Any tensor of the graph may be named in `feeds` or `outputs`. Raises `NotFoundError` for an
        unknown name, `InvalidArgumentError` for a missing input or a wrong shape or dtype, and
        `DeadlineExceededError` after `timeout` seconds.
        """
        if type(feeds) is not dict:
            feeds = self._as_feeds(feeds)
        wanted = None if outputs is None else tuple(as_names(outputs, "outputs") or ())
        plan, keys = self._plan(tuple(feeds), wanted)
        return dict(zip(keys, plan.run(self.session, tuple(feeds.values()), timeout), strict=False))

    async def run_async(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """`run` in a worker thread. A cancelled run that has started goes on until it ends."""
        return await workers.awaitable(partial(self.run, self._as_feeds(feeds), outputs, timeout))

    def run_batches(
        self,
        items: Iterable[Any],
        batch_size: int | None = None,
        *,
        read: Callable[[Any], Any] | None = None,
        errors: str = "keep",
        progress: bool = False,
    ) -> Iterator[BatchResult]:
        """Lazily yield a `BatchResult` for each item, in order, holding one batch at a time.

        An item is what `run` takes, or something that `read` turns into that, such as a path. With
        `batch_size`, items are single examples without a batch axis, and are stacked. A failing
        item gets its `error` set; `errors="raise"` raises it. `progress` draws a bar on a terminal.
        """
        from tfc.models.batches import run_batches

        return run_batches(self, items, batch_size, read, errors, progress)

    def warm_up(self, feeds: Any = None) -> None:
        """Pay the cost of the first run now, on example `feeds` or on zeros. No state changes."""
        example = None if feeds is None else self._as_feeds(feeds)
        plan, _ = self._plan(self._required if example is None else tuple(example), None)
        plan.compile(self.session)
        if plan.traits.changes_state:
            return
        if example is not None:
            self.run(example)
        # Made-up values could keep a loop going, and made-up sizes need not suit the model.
        elif not plan.traits.loops and all(_only_batch_is_open(feed) for feed in plan.feeds):
            with suppress(Error):
                shapes = ([1 if n is None else n for n in f.shape or ()] for f in plan.feeds)
                zeros = [
                    np.zeros(s, f.dtype.numpy) for s, f in zip(shapes, plan.feeds, strict=True)
                ]
                plan.run(self.session, zeros)

    @cached_property
    def signatures(self) -> Mapping[str, Model]:
        """A SavedModel's signatures by name, each a `Model` on this same session."""
        found = {}
        for name, ends in self._loaded.signatures.items():
            if all(
                tensor in self.graph for tensor in (*ends.inputs.values(), *ends.outputs.values())
            ):
                found[name] = Model(self._loaded, self._without_unread_inputs(ends), name)
        return _Signatures(found)

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self.session.closed

    def close(self) -> None:
        """Cancel the runs in flight and free the model, with all its signatures."""
        self.session.close()
        self.graph.close()
        self._loaded.source.close()
        for model in (self, *vars(self).get("signatures", {}).values()):
            model._plans, model._direct, model._unary = {}, (-1, None), None
            model._input_tensors, model._output_tensors = {}, {}

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._loaded.source
        arguments = {**self._loaded.arguments, "signature": self.signature}
        arguments.update(inputs=list(self.inputs), outputs=list(self.outputs))
        if source.kind == "SavedModel":
            arguments["tags"] = source.tags
        return _unpickle, (source.origin or self.graph.to_bytes(), arguments, self.repairs)

    def __repr__(self) -> str:
        ends = f"{listing(self.inputs.values())} -> {listing(self.outputs.values())}"
        return f"<tfc.Model {self._loaded.source.label}: {'closed' if self.closed else ends}>"

    def _specs(self, tensors: dict[str, Output]) -> dict[str, TensorSpec]:
        declared = self._ends.shapes
        return {
            key: TensorSpec(key, t.dtype, _merged(t.shape, declared.get(t.name)))
            for key, t in tensors.items()
        }

    def _without_unread_inputs(self, ends: Signature) -> Signature:
        outputs = [self.graph.output(name) for name in ends.outputs.values()]
        fed = {self.graph.output(name) for name in ends.inputs.values()}
        needed = walk.ancestors((o.operation for o in outputs if o not in fed), fed)
        read = {tensor.name for op in needed for tensor in (*op.inputs, *op.outputs)}
        read.update(ends.outputs.values())
        return ends._replace(inputs={k: name for k, name in ends.inputs.items() if name in read})

    @cached_property
    def _primed(self) -> set[str]:
        names = (*(self._loaded.arguments["init_ops"] or ()), *self._loaded.init_ops)
        return unfilled_queues.supplied(walk.ancestors(self.graph[n.split(":")[0]] for n in names))

    @cached_property
    def _required(self) -> _Keys:
        tensors = self._input_tensors
        return tuple(
            key
            for key, tensor in tensors.items()
            if not unfilled_queues.can_go_unfed(
                tensor, set(tensors.values()) - {tensor}, self._primed
            )
        )

    def _check_callable(self) -> None:
        """Raise now if the inputs cannot produce the outputs."""
        self._plan(tuple(self.inputs), None)

    def _as_feeds(self, item: Any) -> dict[str, Any]:
        """A tuple is the inputs in order, and anything but a mapping is the only input."""
        if item is None or isinstance(item, Mapping):
            return dict(item or {})
        values = item if isinstance(item, tuple) and len(self.inputs) > 1 else (item,)
        return dict(zip(self._positional(len(values), ()), values, strict=True))

    def _positional(self, count: int, named: Iterable[str]) -> _Keys:
        """Values go to the inputs in order, skipping those with defaults if that fits exactly."""
        self.session.handle  # noqa: B018 - raises if closed
        keys = tuple(self.inputs)
        if count > len(keys):
            hint = listing(self.inputs.values())
            raise CallError(f"the model takes {len(keys)} inputs ({hint}), got {count}")
        if 0 < count < len(keys):
            required = tuple(key for key in self._required if key not in named)
            if len(required) == count:
                return required
        return keys[:count]

    def _tensor(self, name: str, own: dict[str, Output], side: str) -> Output:
        if not isinstance(name, str):
            raise TypeError(f"an {side} is named by a str, got {name!r}")
        declared = self._loaded.signatures.get(self.signature or "")
        keys = getattr(declared, f"{side}s", {})
        if name in own:
            return own[name]
        if (tensor := keys.get(name, name)) in self.graph:
            return self.graph.output(tensor)
        specs: Mapping[str, TensorSpec] = getattr(self, f"{side}s")
        best = nearest(name, specs)
        hint = f" Did you mean {specs[best]}?" if best else ""
        if not best and (best := nearest(name, (op.name for op in self.graph))):
            hint = f" Did you mean {best!r}?"
        raise NotFoundError(
            f"no {side} or tensor named {name!r} in {self._loaded.source.label}.{hint} "
            f"The {side}s are: {listing(specs)}."
        )

    def _feed(self, name: str) -> Feed:
        return Feed.of(self._tensor(name, self._input_tensors, "input"), name)

    def _feeds(self, names: _Keys) -> list[Feed]:
        """Some signatures give one tensor two keys. As in TensorFlow, the later key counts."""
        counted = {t: key for key, t in self._input_tensors.items() if key in names}
        feeds = list(map(self._feed, names))
        for position, (name, feed) in enumerate(zip(names, feeds, strict=True)):
            if self.signature and name in self.inputs and counted[feed.output] != name:
                unread = self.graph.placeholder(feed.dtype, name="tfc_unread")
                feeds[position] = feed._replace(output=unread)
        return feeds

    def _plan(self, inputs: _Keys, outputs: _Keys | None) -> tuple[Plan, _Keys]:
        found = self._plans.get((inputs, outputs))
        if found is None:
            self.session.handle  # noqa: B018 - raises if closed
            keys = tuple(self.outputs) if outputs is None else outputs
            fetches = [self._tensor(key, self._output_tensors, "output") for key in keys]
            plan = Plan(self.session, self._feeds(inputs), fetches)
            self._refuse_starved(plan)
            with self._lock:
                plans = self._plans
                if len(plans) >= _CACHED_PLANS:
                    del plans[next(iter(plans))]
                found = plans[inputs, outputs] = plan, keys
        return found

    def _refuse_starved(self, plan: Plan) -> None:
        fed = {feed.output for feed in plan.feeds}
        starved = unfilled_queues.starved(plan.traits.operations, fed, self._primed)
        if not starved:
            return
        running = {op for ops in plan.traits.operations.values() for op in ops}
        unfed = [key for key in self._required if self._input_tensors[key] not in fed]
        keys = [key for key in unfed if self._input_tensors[key].operation in running]
        names = listing([self.inputs[key] for key in keys] or [repr(op.name) for op in starved])
        queues = [op for op in starved if QUEUE_READS.fullmatch(op.type)]
        if queues:
            raise ModelFormatError(
                f"the run would wait forever on the input queue behind {queues[0].name!r}, which "
                f"only a training program fills. Feed {names} instead, naming it in inputs=."
            )
        raise CallError(
            f"the outputs need a value for {names}" + ("" if keys else ", so feed that too")
        )


class _Signatures(dict[str, Model]):
    def __missing__(self, name: str) -> Model:
        raise NotFoundError(f"the model has no signature {name!r}. It has: {listing(self, 30)}.")


def _merged(static: Shape, declared: Shape) -> Shape:
    """A signature may know more than the graph, but old ones are also plain wrong."""
    if static is None or declared is None or not compatible(static, declared):
        return declared if static is None else static
    return tuple(b if a is None else a for a, b in zip(static, declared, strict=True))


def _only_batch_is_open(feed: Feed) -> bool:
    return feed.shape is not None and None not in feed.shape[1:] and feed.dtype.size > 0


def _unpickle(source: str | bytes, arguments: dict[str, Any], repairs: list[str]) -> Model:
    from tfc.models.loading import load

    model = load(source, **arguments)
    model.repairs[:] = repairs
    return model
