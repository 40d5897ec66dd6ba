"""One compiled model with its buffers. It runs one call at a time."""

from __future__ import annotations

import json
import math
import os
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import (
    CancelledError,
    Error,
    InternalError,
    InvalidArgumentError,
    ModelFormatError,
)
from tfc.lite import library, schema
from tfc.lite.flatbuffer import ALIGNMENT, Array, Table
from tfc.lite.library import created, ffi
from tfc.lite.reading import Contents, op_code
from tfc.lite.shapes import MOST_ELEMENTS, Formulas, Shapes, evaluate

_CANCELLED = 100
_SPARE = 128  # XNNPACK reads a little past the end of a tensor.
_LEAST_ROOM = 2**16  # For an output whose size depends on values. With too little, it runs again.
_OPERATOR, _DELEGATED = 2, (4, 8)  # Kinds of events.
# The C API numbers types as the file does, but for these.
_ELEMENTS = {**schema.TYPE_NUMBERS, np.dtype("float32"): 1, np.dtype("float16"): 10}
_ELEMENTS |= {dtype: number + 1 for dtype, number in schema.TYPE_NUMBERS.items() if number >= 10}


class Settings(NamedTuple):
    """What is fixed when a model is compiled."""

    constants: tuple[int, ...]
    threads: int
    is_empty: bool  # Whether some tensor is.


class Timing(NamedTuple):
    """One kernel of a call. XNNPACK's have no `name`: it fuses ops, and keeps none."""

    kernel: str
    name: str
    seconds: float


class _Memory:
    """Aligned bytes for one end of a model, which only grow."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.room = dtype, -1

    def make_room(self, size: int) -> bool:
        """Return whether the memory has moved."""
        if size <= self.room:
            return False
        raw = np.zeros(size + ALIGNMENT + _SPARE, np.uint8)
        self.bytes, self.room = raw[-raw.ctypes.data % ALIGNMENT :], size
        self.start = ffi.from_buffer(self.bytes)
        return True

    def size(self, shape: Sequence[int]) -> int:
        return math.prod(shape) * self.dtype.itemsize

    def view(self, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, self.dtype, self.bytes)


class Instance:
    """`data` is a private mapping of the flatbuffer, into which `patches` are written."""

    def __init__(
        self,
        data: memoryview,
        contents: Contents,
        settings: Settings,
        patches: Iterable[tuple[int, int]] = (),
        packed: str | None = None,
        profiled: bool = False,
    ) -> None:
        opened = library.opened()
        api = self._api = opened.api
        self._free, self._data, self._contents = opened.libc.free, data, contents
        self.settings, self.largest = settings, 0
        self.shapes: Shapes | None = None
        for position, value in patches:
            struct.pack_into("<i", data, position, value)
        self._kept = _without_empty_ops(data) if settings.is_empty and contents.formulas else None
        start, model = ffi.from_buffer(data), ffi.new("void **")
        if api.LiteRtCreateModelFromBuffer(opened.environment, start, len(data), model):
            raise ModelFormatError(f"{contents.name} is damaged: LiteRT cannot read it")
        cpu = [f"num_threads = {settings.threads}"]
        # A file from elsewhere declares other shapes, so XNNPACK would take its empty tensors.
        if settings.is_empty and (not contents.formulas or _multiplies_nothing(data)):
            cpu += ['kernel_mode = "builtin"']
        cpu += [f"weight_cache_file_path = {json.dumps(packed)}"] if packed else []
        runtime = f"error_reporter_mode = 2\nenable_profiling = {json.dumps(profiled)}"
        compiled = library.compile_model(opened, model[0], "\n".join(cpu), runtime)
        if compiled is None:
            api.LiteRtDestroyModel(model[0])
            raise ModelFormatError(
                f"LiteRT cannot compile {contents.name}: it is damaged, or has an op that this "
                "version of LiteRT lacks"
            )
        self._inputs = [_Memory(spec.dtype) for spec in contents.inputs]
        self._outputs = [_Memory(spec.dtype) for spec in contents.outputs]
        fed = self._fed = ffi.new("void *[]", len(self._inputs))
        fetched = self._fetched = ffi.new("void *[]", len(self._outputs))
        self._layouts = ffi.new("Layout[]", len(self._outputs))
        maker, getpid = os.getpid(), os.getpid

        def destroy(compiled: Any, _mapping: Any = start) -> None:
            if getpid() == maker:  # A forked child would wait for threads that it does not have.
                api.LiteRtDestroyCompiledModel(compiled)
                api.LiteRtDestroyModel(model[0])
                for buffer in filter(None, (*fed, *fetched)):
                    api.LiteRtDestroyTensorBuffer(buffer)

        self._compiled = ffi.gc(compiled, destroy)
        self._run = api.LiteRtRunCompiledModel
        self._arguments = (self._compiled, 0, len(fed), fed, len(fetched), fetched)
        self._sources: list[Array] = []
        self._written: list[Array] = []
        self._results: list[Array] | None = None

    def resize(self, shapes: Shapes, outputs: Shapes | None) -> None:
        """Get ready for inputs of these shapes. Without `outputs`, each run asks for theirs."""
        self.shapes, resize = None, self._api.LiteRtCompiledModelResizeInputTensorNonStrict
        for index, (memory, shape) in enumerate(zip(self._inputs, shapes, strict=False)):
            if shape and (status := resize(self._compiled, 0, index, shape, len(shape))):
                raise self._error(status)
            memory.make_room(memory.size(shape))
            self._bind(self._fed, index, memory, shape)
        self._sources = [x.view(shape) for x, shape in zip(self._inputs, shapes, strict=False)]
        if outputs is None:
            self._make_room(self._output_shapes(allocate=True), _LEAST_ROOM)
        else:
            self._make_room(outputs, 0)
            self._written = list(map(_Memory.view, self._outputs, outputs))
            self._results = self._written[: self._contents.results]
        self.shapes = shapes

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Return new arrays. The inputs have the shapes of the last `resize`."""
        for source, value in zip(self._sources, inputs):  # noqa: B905, as it is slower.
            source[...] = value
        while status := self._run(*self._arguments):
            error = self._error(status)
            if self._results is not None or not self._make_room(self._output_shapes(), 0):
                raise error
        if (results := self._results) is None:
            results = list(map(_Memory.view, self._outputs, self._output_shapes()))
        return [result.copy() for result in results]

    def watch(
        self, should_stop: Callable[[], bool], caught: Callable[[BaseException], None]
    ) -> None:
        """Have `should_stop` asked between ops. If it raises, as on Ctrl-C, the run stops too."""

        def on_error(_kind: object, error: BaseException, _traceback: object) -> bool:
            caught(error)
            return True

        self._asking = ffi.callback("bool(void *)", lambda _: should_stop(), True, on_error)
        self._api.LiteRtSetCompiledModelCancellationFunction(self._compiled, ffi.NULL, self._asking)

    def profile(self, inputs: Sequence[Array]) -> list[Timing]:
        """Time the second of two runs. The instance must be `profiled`."""
        api, count = self._api, ffi.new("int *")
        profiler = created(api.LiteRtCompiledModelGetProfiler, self._compiled)
        self.run(inputs)
        api.LiteRtResetProfiler(profiler)
        api.LiteRtStartProfiler(profiler)
        self.run(inputs)
        api.LiteRtGetNumProfilerEvents(profiler, count)
        events = ffi.new("Event[]", count[0])
        api.LiteRtGetProfilerEvents(profiler, count[0], events)
        timings = []
        for event in events:
            if event.kind == _OPERATOR or event.kind in _DELEGATED:
                kernel = ffi.string(event.name).decode(errors="replace")
                is_own = event.kind == _OPERATOR and not event.subgraph
                name = self._operator_name(event.node) if is_own else ""
                if kernel != "TfLiteXNNPackDelegate":  # Its kernels are listed one by one.
                    timings.append(Timing(kernel, name, event.microseconds / 1e6))
        return timings

    def _bind(self, buffers: Any, index: int, memory: _Memory, shape: tuple[int, ...]) -> None:
        kind = ffi.new("TensorType *", (_ELEMENTS[memory.dtype], (len(shape), shape)))
        create = self._api.LiteRtCreateTensorBufferFromHostMemory
        old, buffers[index] = (
            buffers[index],
            created(create, kind, memory.start, memory.room + ALIGNMENT, ffi.NULL),
        )
        if old:
            self._api.LiteRtDestroyTensorBuffer(old)

    def _make_room(self, shapes: Shapes, least: int) -> bool:
        grown = False
        for index, (memory, shape) in enumerate(zip(self._outputs, shapes, strict=True)):
            if memory.make_room(max(least, memory.size(shape))):
                self._bind(self._fetched, index, memory, shape)
                for position in self._contents.rooms[index : index + 1]:
                    most = min(memory.room // memory.dtype.itemsize, MOST_ELEMENTS)
                    struct.pack_into("<i", self._data, position, most)
                grown = True
        return grown

    def _output_shapes(self, allocate: bool = False) -> Shapes:
        ask, layouts = self._api.LiteRtGetCompiledModelOutputTensorLayouts, self._layouts
        if ask(self._compiled, 0, len(layouts), layouts, allocate):
            self._messages()  # The run will fail in the same way, or else find room.
            ask(self._compiled, 0, len(layouts), layouts, False)
        return tuple([tuple(x.sizes[0 : min(x.rank & 127, 8)]) for x in layouts])

    def _messages(self) -> str:
        found = ffi.new("char **")
        if self._api.LiteRtCompiledModelGetErrorMessages(self._compiled, found):
            return ""
        self._api.LiteRtCompiledModelClearErrors(self._compiled)
        return str(ffi.string(ffi.gc(found[0], self._free)).decode(errors="replace"))

    def _operator_name(self, index: int) -> str:
        graph = Table.root(self._data)["subgraphs"][self._contents.subgraph]
        operators = graph["operators"][index : index + 1]
        return "".join(graph["tensors"][x]["name"] for op in operators for x in op["outputs"][:1])

    def _error(self, status: int) -> Error:
        text = " ".join(self._messages().split())
        if status == _CANCELLED or "requested cancel" in text:
            return CancelledError("the run was cancelled")
        failed = re.findall(r"Node number (\d+) ", text)
        index = failed[-1] if failed else None
        if (formulas := self._contents.formulas) is not None:
            words = None if index is None else self._failure(formulas, int(index))
            if words is None:
                return InternalError(f"LiteRT failed, perhaps for lack of memory: {text}")
            return InvalidArgumentError(words)
        name = self._operator_name(int(index)) if index else ""
        where = f" at {name!r}" if name else ""
        return InvalidArgumentError(f"{self._contents.name} failed{where}: {text or status}")

    def _failure(self, formulas: Formulas, index: int) -> str | None:
        """Say what it means that an op failed, in TensorFlow's words."""
        for place, words, lookup in formulas["failures"]:
            if place != index if self._kept is None else [place] != self._kept[index : index + 1]:
                continue
            if lookup is None:
                return words
            indices = [*self._sources, *self._written][lookup[0]]
            limit = evaluate(formulas["terms"], self.shapes or ())[lookup[1]]
            for at in np.argwhere((indices < 0) | (indices >= limit))[:1].tolist():
                where = f"[{','.join(map(str, at))}]" if at else ""
                return f"indices{where} = {indices[tuple(at)]} is not in [0, {limit}){words}"
        return None


def _multiplies_nothing(data: memoryview) -> bool:
    """Return whether a product has an inner size of 0. XNNPACK takes that one, and then fails."""
    model = Table.root(data)
    (graph,), codes = model["subgraphs"], model["codes"]
    tensors, product = graph["tensors"], schema.BUILTINS["BATCH_MATMUL"].code
    products = (op for op in graph["operators"] if op_code(codes[op["code_index"]]) == product)
    return any(0 in tensors[op["inputs"][0]]["shape"] for op in products)


def _without_empty_ops(data: memoryview) -> list[int]:
    """Drop the ops that give nothing, as kernels refuse that or trap. Return the others' places."""
    (graph,) = Table.root(data)["subgraphs"]
    tensors, ops = graph["tensors"], graph["operators"]
    kept = [i for i, op in enumerate(ops) if tensors[op["outputs"][0]]["shape"].all()]
    graph.keep("operators", [ops[index] for index in kept])
    return kept
