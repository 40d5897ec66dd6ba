"""Opening a .tflite file that another program wrote, which may be damaged."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from tfc.errors import DataLossError, Error, ModelFormatError, UnimplementedError, listing
from tfc.lite import library, reading, schema, shapes
from tfc.lite.flatbuffer import Flatbuffer, Marked, Table, operator, operator_code
from tfc.lite.interpreter import Interpreter
from tfc.lite.reading import Signature, Spec
from tfc.lite.storage import Held

_TRIAL_SECONDS = 5  # A run that takes longer has not crashed, which is all that is asked.
_WINDOWS_CRASH = 0xC0000000
_DELEGATED_CUSTOM_OPS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
_KNOWN_CUSTOM_OPS = (
    *_DELEGATED_CUSTOM_OPS,
    "TFLite_Detection_PostProcess",
    "AudioSpectrogram",
    "Mfcc",
)


def describe(data: memoryview, name: str) -> dict[str, tuple[list[Spec], list[Spec]]]:
    """Return the inputs and outputs of each signature of a file. Raises as `for_calls` does."""
    model = checked(data, name)
    graphs, found = model["subgraphs"], {}
    for key, (subgraph, *ends) in reading.signatures(model).items():
        tensors = graphs[subgraph]["tensors"]
        inputs, outputs = ([reading.spec(k, tensors[i], name) for k, i in x.items()] for x in ends)
        found[key] = inputs, outputs
    return found


def count_ops(data: memoryview) -> dict[str, int]:
    """Return how many ops each signature has, in a file that has been checked."""
    model = Table.root(data)
    graphs, found = model["subgraphs"], reading.signatures(model)
    return {key: len(graphs[one.subgraph]["operators"]) for key, one in found.items()}


def for_calls(data: memoryview, signature: str | None, name: str) -> Flatbuffer:
    """Return one signature of a file, in the form that an `Interpreter` runs.

    Raises `ModelFormatError` for a damaged file, `UnimplementedError` for ops that LiteRT lacks,
    and `NotFoundError` for an unknown signature.
    """
    model = checked(data, name)
    found = reading.signatures(model)
    key = reading.choose(found, signature, name)
    _refuse_unknown_ops(model, name)
    return _with_plain_outputs(model, data, key, found[key])


def tried(flatbuffer: Flatbuffer, name: str) -> Held:
    """Return a copy that has run in a child process, since LiteRT's kernels trust their file.

    Raises `ModelFormatError` if that crashed, and `UnimplementedError` for ends of other types.
    """
    held = Held.of(flatbuffer)
    reading.contents(held.mapped(), name)
    library.opened()
    if _crashes(held):
        raise ModelFormatError(f"{name} is damaged: LiteRT crashed on it, in a child process")
    return held


def checked(data: memoryview, name: str) -> Table:
    """Return a file's root. Raises `ModelFormatError` unless its indices and sizes hold."""
    if data[4:8] != schema.IDENTIFIER:
        raise ModelFormatError(f"{name} is not a TFLite file: it lacks the mark 'TFL3'")
    try:
        model = Table.root(data)
        _check(model, data)
    except DataLossError as error:
        raise ModelFormatError(
            f"{name} is a TFLite file that is damaged or cut short: {error}. Get it again."
        ) from None
    return model


def _need(condition: object, problem: str) -> None:
    if not condition:
        raise DataLossError(problem)


def _check(model: Table, data: memoryview) -> None:
    """Read every field that tfc uses, and see that each index and size holds."""
    _need(model["version"] == schema.VERSION, f"its schema has version {model['version']}, not 3")
    graphs, codes, buffers = model["subgraphs"], model["codes"], model["buffers"]
    _need(graphs and buffers, "it has no graph")
    sizes = [x["size"] if x["offset"] > 1 else len(x["data"]) for x in buffers]
    _need(all(x["offset"] + x["size"] <= len(data) for x in buffers), "weights lie past its end")
    for code in codes:
        _need(reading.op_code(code) >= 0, f"it has an op of no kind, {code['custom']!r}")
    for entry in model["metadata"]:
        _need(entry["buffer"] < len(buffers), f"its metadata {entry['name']!r} is missing")
    counts = [_check_graph(graph, sizes, len(codes)) for graph in graphs]
    for key, (subgraph, inputs, outputs) in reading.signatures(model).items():
        _need(subgraph < len(graphs), f"its signature {key!r} has no graph")
        fed = sorted(graphs[subgraph]["inputs"].tolist())
        is_whole = outputs and max(outputs.values()) < counts[subgraph]
        _need(is_whole and sorted(inputs.values()) == fed, f"its signature {key!r} does not fit")
        is_text = not any("\0" in x or "\ufffd" in x for x in (key, *inputs, *outputs))
        _need(is_text, f"its signature {key!r} has keys that are no text")


def _check_graph(graph: Table, sizes: list[int], codes: int) -> int:
    tensors, _ = graph["tensors"], graph["name"]
    filled = {index for index, tensor in enumerate(tensors) if _check_tensor(tensor, sizes)}

    def indices(table: Table, field: str, least: int = 0) -> list[int]:
        found: list[int] = table[field].tolist()
        _need(all(least <= x < len(tensors) for x in found), "it names a tensor that it lacks")
        return found

    def fill(found: list[int]) -> None:
        _need(
            filled.isdisjoint(found) and len(set(found)) == len(found), "a tensor has two sources"
        )
        filled.update(found)

    fed = indices(graph, "inputs")
    filled -= {index for index in fed if tensors[index]["is_variable"]}
    fill(fed)
    for op in graph["operators"]:
        _need(op["code_index"] < codes, "it has an op of no kind")
        for index in indices(op, "inputs", -1):
            is_empty = index < 0 or index in filled or 0 in tensors[index]["shape"]
            _need(is_empty, f"nothing gives {tensors[index]['name']!r} its value")
        indices(op, "intermediates", -1)
        fill([x for x in indices(op, "outputs") if not tensors[x]["is_variable"]])
    indices(graph, "outputs")
    return len(tensors)


def _check_tensor(tensor: Table, sizes: list[int]) -> bool:
    """Return whether it has a value before any op runs."""
    shape, name = tensor["shape"].tolist(), tensor["name"]
    _need(0 <= tensor["type"] < len(schema.TYPE_NAMES), f"{name!r} has no known type")
    count, open_shape = math.prod(shape), tensor["shape_signature"].tolist() or shape
    fits = len(open_shape) == len(shape) and all(map(lambda a, b: a in (-1, b), open_shape, shape))
    is_sound = min(shape, default=0) >= 0 and count <= shapes.MOST_ELEMENTS
    _need(fits and is_sound, f"{name!r} has the shape {shape}")
    _need(tensor["buffer"] < len(sizes), f"the weights of {name!r} are missing")
    _need(not tensor["external_buffer"], f"the weights of {name!r} are in another file")
    size, dtype = sizes[tensor["buffer"]], schema.DTYPES.get(tensor["type"])
    if size and dtype is not None and "sparsity" not in tensor:
        _need(size >= count * dtype.itemsize, f"{name!r} has {size} bytes for the shape {shape}")
    steps = tensor["quantization"]
    if steps is not None and (scales := len(steps["scale"])):
        axis = steps["axis"]
        fits = scales == 1 or len(shape) == 1 or (0 <= axis < len(shape) and shape[axis] == scales)
        _need(
            fits and len(steps["zero_point"]) in (1, scales), f"the scales of {name!r} do not fit"
        )
    return bool(size or tensor["is_variable"])


def _refuse_unknown_ops(model: Table, name: str) -> None:
    custom = schema.BUILTINS["CUSTOM"].code
    names = {x["custom"] for x in model["codes"] if reading.op_code(x) == custom}
    if unknown := sorted(names.difference(_KNOWN_CUSTOM_OPS)):
        raise UnimplementedError(
            f"{name} has ops that are not LiteRT's own: {listing(unknown)}. "
            "Load the model that the file was converted from."
        )


def _with_plain_outputs(model: Table, data: memoryview, key: str, ends: Signature) -> Flatbuffer:
    """Return the file with one signature, each of whose outputs is a guarded copy.

    The C API leaves unwritten an output that is an input, follows from shapes alone, or has a
    size that depends on values. A copy is none of those. And it writes past the end of an output
    that has outgrown its memory, so a lookup fails first if that is less than a constant says.
    """
    graphs, codes, buffers = model["subgraphs"], model["codes"], model["buffers"]
    tensors, operators = (graphs[ends.subgraph][field] for field in ("tensors", "operators"))
    # A large file has its weights after the flatbuffer, at positions that count from its start.
    end = len(data)
    for index, buffer in enumerate(buffers):
        if (start := buffer["offset"]) > 1:
            buffers[index] = {"data": np.frombuffer(data, np.uint8, buffer["size"], start)}
            end = min(end, start)
    int32, boolean = (schema.TYPE_NUMBERS[np.dtype(name)] for name in ("int32", "bool"))

    def constant(marked: Marked) -> int:
        tensors.append({"shape": [1], "type": int32, "buffer": len(buffers)})
        buffers.append({"data": marked})
        return len(tensors) - 1

    def add(kind: str, inputs: list[int], tensor: dict[str, Any], **options: Any) -> int:
        operators.append(operator(kind, len(codes), inputs, len(tensors), options))
        codes.append(operator_code(kind))
        tensors.append(tensor)
        return len(tensors) - 1

    outputs, rooms = {}, [Marked(np.zeros(1, np.int32)) for _ in ends.outputs]
    zero, one = constant(Marked(np.zeros(1, np.int32))), {"shape": [1], "type": int32}
    for (output, index), room in zip(ends.outputs.items(), rooms, strict=True):
        count = add("REDUCE_PROD", [add("SHAPE", [index], one, output_type=int32), zero], one)
        is_more = add("GREATER", [count, constant(room)], {"shape": [1], "type": boolean})
        add("GATHER", [zero, add("CAST", [is_more], one)], one)
        old, fields = tensors[index], ("shape", "type", "name", "quantization", "shape_signature")
        outputs[output] = add(
            "CAST", [index], {field: old[field] for field in fields if field in old}
        )
    ours = (shapes.METADATA, reading.ROOMS)
    metadata = [entry for entry in model["metadata"] if entry["name"] not in ours]
    metadata.append({"name": reading.ROOMS, "buffer": len(buffers)})
    buffers.append({"data": lambda: np.array([room.position for room in rooms], np.int32)})
    graphs[ends.subgraph] = {
        "tensors": tensors,
        "inputs": list(ends.inputs.values()),
        "outputs": list(outputs.values()),
        "operators": operators,
    }
    signature: dict[str, Any] = {"key": key, "subgraph": ends.subgraph}
    for side, indices in (("inputs", ends.inputs), ("outputs", outputs)):
        signature[side] = [{"name": name, "tensor": index} for name, index in indices.items()]
    changed = {
        "version": schema.VERSION,
        "codes": codes,
        "subgraphs": graphs,
        "buffers": buffers,
        "metadata": metadata,
        "signatures": [signature],
    }
    return Flatbuffer(changed, data[:end])


def _crashes(held: Held) -> bool:
    import subprocess

    if not sys.executable:  # A native host may have no Python to start.
        return False
    folders = [os.path.abspath(folder) for folder in sys.path]
    code = f"import sys; sys.path[:] = {folders!r}; from {__name__} import try_out; try_out()"
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-c", code]
    status = subprocess.call(command, stdin=held.file, stdout=quiet, stderr=quiet)
    return not 0 <= status < _WINDOWS_CRASH


def try_out() -> None:
    """Run the flatbuffer that is this process's standard input, on zeros and on ones."""
    held = Held(sys.stdin.buffer, 0, os.fstat(0).st_size)
    with suppress(Error, MemoryError), Interpreter(held, threads=1) as interpreter:
        for value, open_size in ((0, 1), (1, 2)):
            sized = (
                ([open_size if n is None else n for n in x.shape], x) for x in interpreter.inputs
            )
            interpreter.run([np.full(shape, value, x.dtype) for shape, x in sized], _TRIAL_SECONDS)
    os._exit(0)
