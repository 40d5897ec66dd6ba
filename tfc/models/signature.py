"""A file's signatures, each as a model of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from tfc.errors import NotFoundError, listing
from tfc.graph import walk
from tfc.graph.graph import Graph
from tfc.inputs.specs import TensorSpec as TensorSpec  # Stored pickles look for it here.
from tfc.loading.starting import Optimized
from tfc.models.routing import Router
from tfc.programs.session import Signature

if TYPE_CHECKING:
    from tfc.loading.tflite import TFLiteFile, TFLiteSignature

_Model = TypeVar("_Model")


class Signatures(Mapping[str, _Model]):
    """Only a name other than the `loaded` one needs the file's graph, and its use optimises it."""

    def __init__(
        self, router: Router, loaded: str | None, as_model: Callable[[Router, str], _Model]
    ) -> None:
        self._own, self._calls, self._as_model = router.own, router.calls, as_model
        self._loaded = {loaded: router} if loaded else {}
        self._made: dict[str, _Model] = {}

    @cached_property
    def _routers(self) -> dict[str, Router]:
        """Those whose tensors the import has kept."""
        own, found = self._own, {}
        for name, declared in own.prepared.signatures.items():
            if name in self._loaded:
                found[name] = self._loaded[name]
            elif all(x in own.session.graph for x in (*declared.fed, *declared.fetched)):
                tensors = _without_unread_inputs(own.session.graph, declared)
                found[name] = Router(own, tensors, declared, Optimized.none(None), self._calls)
        return found

    def __getitem__(self, name: str) -> _Model:
        _require(name, self)
        if name not in self._made:
            router = self._loaded.get(name) or self._routers[name]
            if (
                name not in self._loaded
                and self._own.arguments.optimize
                and not self._own.is_closed
            ):
                router.optimize()
            self._made.setdefault(name, self._as_model(router, name))
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or name in self._routers

    def __iter__(self) -> Iterator[str]:
        return iter(self._routers)

    def __len__(self) -> int:
        return len(self._routers)

    def __repr__(self) -> str:
        return repr(dict(self))


class TFLiteSignatures(Mapping[str, _Model]):
    """Each is started at its first use."""

    def __init__(
        self, file: TFLiteFile, as_model: Callable[[TFLiteSignature, str], _Model]
    ) -> None:
        self._file, self._as_model = file, as_model
        self._made: dict[str, _Model] = {}

    def __getitem__(self, name: str) -> _Model:
        _require(name, self)
        if name not in self._made:
            self._made.setdefault(name, self._as_model(self._file.program(name), name))
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._file.ops

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.ops)

    def __len__(self) -> int:
        return len(self._file.ops)

    def __repr__(self) -> str:
        return f"<the signatures {listing(map(repr, self), 30)}>"


def _require(name: str, signatures: Mapping[str, object]) -> None:
    if name not in signatures:
        raise NotFoundError(
            f"the model has no signature {name!r}. It has: {listing(signatures, 30)}."
        )


def _without_unread_inputs(graph: Graph, declared: Signature) -> Signature:
    outputs = [graph.output(name) for name in declared.fetched]
    fed = {graph.output(name) for name in declared.fed}
    needed = walk.ancestors((output.operation for output in outputs if output not in fed), fed)
    read = {tensor.name for op in needed for tensor in (*op.inputs, *op.outputs)}
    read.update(declared.fetched)
    return declared._replace(inputs={key: t for key, t in declared.inputs.items() if t in read})
