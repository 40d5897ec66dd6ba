"""Finding the nodes that libtensorflow would refuse or crash on, and saying why."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from tfc.capi import library_version, protos
from tfc.errors import ModelFormatError, ModelWarning, listing
from tfc.formats.source import Source
from tfc.graph.graph import Graph
from tfc.graphdef import attributes, hazards, kinds, limits, messages, registry
from tfc.graphdef.messages import Node
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes, shapes

_ORIGINS = {
    "TensorRT, so load the model from before that conversion": (
        r"TRT\w+|\w+TRTResource\w*|GetCalibrationDataOp"
    ),
    "tensorflow-text": (
        r"TFText>.*|Sentencepiece\w+|\w*Tokenize\w*|Wordpiece\w+|CaseFoldUTF8|Normalize\w*UTF8\w*"
        r"|RegexSplit\w+|SentenceFragments\w*|FastBert\w+|ConstrainedSequence|MaxSpanningTree"
    ),
    "tensorflow-addons": r"Addons>.*",
    "tensorflow-io": r"IO>.*|Io[A-Z]\w+",
    "tensorflow-decision-forests": r"SimpleML\w+",
    "Horovod": r"Horovod\w+",
    "TensorFlow Lite": r"TFLite\w+|edgetpu\S+",
    "tf.contrib of TensorFlow 1": (
        r"GatherTree|Resampler\w*|ImageProjectiveTransform|ImageConnectedComponents"
        r"|PeriodicResample\w*|FusedConv2DBiasActivation|SparseFeatureCross\w*|ZeroInitializer"
        r"|SingleImageRandomDotStereograms|\w*DecisionTree\w*|\w*FertileStats\w*|TreePredictionsV4"
        r"|AdjustHsvInYiq|BipartiteMatch|ReduceSlice\w+|SkipGram\w+|DecodeAudio\w*|DecodeVideo"
    ),
}
_OPENCV_OPS = frozenset({"PriorBox", "DetectionOutput", "Flatten"})
_LAST_TYPE = 33
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


class Fault(NamedTuple):
    kind: str  # "op" (not registered), "input" (not in the graph) or "corrupt".
    detail: str


class Screening:
    """One pass over a graph. `faults` holds the top-level nodes that cannot be imported."""

    def __init__(self, source: Source, nodes: messages.Nodes) -> None:
        self._source, self._nodes = source, nodes
        self._functions = messages.functions(source.graph_def)
        self.unknown_attributes: list[tuple[Node, str]] = []
        self._scope = hazards.Scope(nodes.values(), self._functions)
        self.faults = {name: found for name, node in nodes.items() if (found := self._top(node))}
        self._inner: dict[str, list[Fault]] = {}
        for name, function in self._functions.items():
            scope = hazards.Scope(function.node_def, self._functions)
            found = [fault for node in function.node_def for fault in self._faults_of(node, scope)]
            if found := found + _signature_faults(function):
                self._inner[name] = found
        for name, node in nodes.items() if self._inner else ():
            if node.op in kinds.CALLERS and (found := self._called_faults(node)):
                self.faults.setdefault(name, []).extend(found)

    @property
    def broken_functions(self) -> list[str]:
        """The functions that hold a fault."""
        return list(self._inner)

    def refuse_if_needed(self, needed: Iterable[str]) -> None:
        """Raise `ModelFormatError` with every fault of the worst kind among `needed` nodes."""
        faults = [fault for name in needed for fault in self.faults.get(name, ())]
        ops, inputs, corrupt = (
            sorted({fault.detail for fault in faults if fault.kind == kind})
            for kind in ("op", "input", "corrupt")
        )
        label = self._source.label
        weightless = inputs or any("holds no value" in detail for detail in corrupt)
        if self._source.is_text and (weightless or not _OPENCV_OPS.isdisjoint(ops)):
            lacking = listing(inputs or corrupt or ops, 3)
            raise ModelFormatError(
                f"{label} is a text graph without its weights ({lacking}), like those written for "
                "OpenCV's dnn module. Load the frozen .pb that goes with it."
            )
        if ops:
            raise ModelFormatError(_missing_ops_message(label, ops))
        if inputs:
            raise ModelFormatError(
                f"{label} is truncated or was edited: it reads nodes that it does not hold "
                f"({listing(inputs, 5)}). Get the file again, or name those tensors in inputs=."
            )
        if corrupt:
            raise ModelFormatError(
                f"{label} is corrupt: {listing(corrupt, 3)}. Get the file again."
            )

    def warn_of_unknown_attributes(self, needed: set[str]) -> None:
        """Warn once for each op type and attribute that this libtensorflow does not know."""
        pairs = {
            f"{key!r} of {node.op}"
            for node, key in self.unknown_attributes
            if node.name in needed or self._nodes.get(node.name) is not node
        }
        if pairs:
            meta_graph = self._source.meta_graph
            writer = f"GraphDef version {self._source.graph_def.versions.producer}"
            if meta_graph is not None and meta_graph.meta_info_def.tensorflow_version:
                writer = f"TensorFlow {meta_graph.meta_info_def.tensorflow_version}, {writer}"
            warnings.warn(
                f"{self._source.label} ({writer}) has attributes that libtensorflow "
                f"{library_version()} (GraphDef version {Graph().producer}) does not know and "
                f"ignores: {listing(sorted(pairs), 30)}. If results look off, upgrade tensorflow.",
                ModelWarning,
                stacklevel=5,
            )

    def _top(self, node: Node) -> list[Fault]:
        found = self._faults_of(node, self._scope)
        for reference in node.input:
            if node_name(reference) not in self._nodes:
                found.append(Fault("input", repr(node_name(reference))))
            elif ":" in reference and not re.fullmatch(r"[^:^]+:[0-9]{1,6}", reference):
                found.append(Fault("corrupt", f"{node.name!r} reads {reference!r}"))
        return found

    def _called_faults(self, node: Node) -> list[Fault]:
        callers = [node, *called_nodes([node], self._functions)]
        names = {n for caller in callers for n in (caller.op, *attributes.function_names(caller))}
        return [fault for name in names for fault in self._inner.get(name, ())]

    def _faults_of(self, node: Node, scope: hazards.Scope) -> list[Fault]:
        record = registry.find(node.op) if re.fullmatch(r"[\w>.-]+", node.op) else None
        if record is None and node.op not in self._functions:
            return [Fault("op", node.op)]
        values, found = node.attr, []
        for key in values:
            known = record.attributes.get(key) if record else None
            if record and not known and not key.startswith("_"):
                self.unknown_attributes.append((node, key))
            elif problem := _value_problem(values[key], known, record):
                found.append(Fault("corrupt", f"attribute {key!r} of {node.name!r} {problem}"))
        if node.op == "Const" and not found and (problem := _constant_problem(node)):
            found.append(Fault("corrupt", f"the constant {node.name!r} {problem}"))
        elif (check := hazards.CHECKS.get(node.op)) and (problem := check(node, scope)):
            found.append(Fault("corrupt", f"the {node.op} {node.name!r} {problem}"))
        return found


def _signature_faults(function: protos.Message) -> list[Fault]:
    arguments = (*function.signature.input_arg, *function.signature.output_arg)
    if all(_is_type(argument.type) or not argument.type for argument in arguments):
        return []
    return [Fault("corrupt", f"the function {function.signature.name!r} has an unknown type")]


def _missing_ops_message(label: str, ops: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    for op in ops:
        origin = next((o for o, sign in _ORIGINS.items() if re.fullmatch(sign, op)), None)
        groups.setdefault(origin or "a custom op library or a newer TensorFlow", []).append(op)
    parts = (f"{', '.join(names)} (usually from {origin})" for origin, names in groups.items())
    return (
        f"{label} needs ops that libtensorflow {library_version()} lacks: {'; '.join(parts)}. "
        "Load the op library that has them with op_libraries=['ops.so'], or choose inputs= and "
        "outputs= that avoid them."
    )


def _is_type(code: int) -> bool:
    return 0 < code <= _LAST_TYPE or 0 < code - dtypes.REF_OFFSET <= _LAST_TYPE


def _value_problem(
    value: protos.Message, known: registry.Attribute | None, record: registry.OpRecord | None
) -> str | None:
    field = value.WhichOneof("value")
    if known and field not in (None, "placeholder"):
        wanted = "list" if known.kind.startswith("list") else _FIELDS.get(known.kind, known.kind)
        if field != wanted:
            return f"is not a {known.kind}"
    if field == "type":
        return None if _is_type(value.type) else f"has the unknown type {value.type}"
    if field == "s" and known and known.allowed and known.name in ("data_format", "padding"):
        text = value.s.decode(errors="replace")  # Inside a function, nothing else checks it.
        return None if text in known.allowed else f"has the unknown value {text!r}"
    if field == "shape":
        return _shape_problem(value.shape)
    if field == "tensor":
        return _tensor_problem(value.tensor)
    if field == "i" and known and record and not 0 <= value.i <= limits.LIST_LENGTH:
        counts = any(a.number_attr == known.name for a in (*record.inputs, *record.outputs))
        return f"asks for {value.i} tensors" if counts else None
    if field == "list":
        items = value.list
        if known and known.name in ("strides", "dilations") and min(items.i, default=1) < 1:
            return f"must be positive, not {list(items.i)}"
        if not all(map(_is_type, items.type)):
            return "has an unknown type"
        problems = (*map(_shape_problem, items.shape), *map(_tensor_problem, items.tensor))
        return next(filter(None, problems), None)
    return None


def _shape_problem(shape: protos.Message, least: int = -1) -> str | None:
    sizes = [dim.size for dim in shape.dim]
    if (
        len(sizes) > shapes.MAX_RANK
        or min(sizes, default=0) < least
        or math.prod(size for size in sizes if size > 0) > shapes.MAX_ELEMENTS
        or (shape.unknown_rank and (sizes or not least))
    ):
        return f"has the impossible shape {sizes[:8]}"
    return None


def _tensor_problem(tensor: protos.Message) -> str | None:
    if not 0 < tensor.dtype <= _LAST_TYPE:
        return f"has the unknown type {tensor.dtype}"
    problem = _shape_problem(tensor.tensor_shape, least=0)
    count = math.prod(dim.size for dim in tensor.tensor_shape.dim)
    if not problem and count > 2**20:
        size = count * (dtypes.from_code(tensor.dtype).size or 24)
        if size > limits.CONSTANT_BYTES:
            return f"would take {size >> 30} GiB; the limit is {limits.CONSTANT_BYTES >> 30}"
    return problem


def _constant_problem(node: Node) -> str | None:
    if "value" not in node.attr or not node.attr["value"].HasField("tensor"):
        return "holds no value"
    declared = node.attr.get("dtype")
    if declared is not None and declared.type not in (0, node.attr["value"].tensor.dtype):
        return "holds a value of another type than it declares"
    return None
