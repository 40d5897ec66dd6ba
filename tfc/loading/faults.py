"""What a load says of the faults that screening found in a file."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfc.capi import library_version
from tfc.errors import ModelFormatError, listing
from tfc.formats.records import Source
from tfc.graph.graph import Graph
from tfc.graphdef import messages
from tfc.graphdef.checks import newer_attributes
from tfc.graphdef.checks.screening import Screening
from tfc.loading.op_packages import PACKAGES
from tfc.loading.unrunnable import where_to_cut
from tfc.programs.session import Signature

_ORIGINS = {
    "TensorRT, so load the model from before that conversion": (
        r"TRT\w+|\w+TRTResource\w*|GetCalibrationDataOp"
    ),
    **PACKAGES,
    "tensorflow-addons": r"Addons>.*",
    "tensorflow-io": r"IO>.*|Io[A-Z]\w+",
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


def refuse_faults(
    source: Source, screening: Screening, needed: Iterable[str], tensors: Signature
) -> None:
    """Raise `ModelFormatError` with every fault of the worst kind among the `needed` nodes."""
    faults = [fault for name in needed for fault in screening.faults.get(name, ())]
    ops, inputs, weightless, corrupt, attributes = (
        sorted({fault.detail for fault in faults if fault.kind == kind})
        for kind in ("op", "input", "weightless", "corrupt", "attribute")
    )
    label = source.label
    if source.is_text and (inputs or weightless or not _OPENCV_OPS.isdisjoint(ops)):
        lacking = listing(inputs or weightless or ops, 3)
        raise ModelFormatError(
            f"{label} is a text graph without its weights ({lacking}), like those written for "
            "OpenCV's dnn module. Load the frozen .pb that goes with it."
        )
    if ops:
        advice = where_to_cut(source, tensors, lambda node: node.op in ops)
        raise ModelFormatError(_missing_ops_message(source, ops, advice))
    if inputs:
        raise ModelFormatError(
            f"{label} is truncated or was edited: it reads nodes that it does not hold "
            f"({listing(inputs, 5)}). Get the file again, or name those tensors in inputs=."
        )
    if damage := corrupt + weightless:
        raise ModelFormatError(f"{label} is corrupt: {listing(damage, 3)}. Get the file again.")
    if attributes:

        def has_one(node: messages.Node) -> bool:
            keys = node.attr.keys() - {"value"}  # A constant's is too long to spell out.
            return any(newer_attributes.describe(node, key) in attributes for key in keys)

        advice = where_to_cut(source, tensors, has_one)
        raise ModelFormatError(_attributes_message(source, attributes, advice))


def _attributes_message(source: Source, attributes: list[str], advice: str) -> str:
    meta_graph = source.meta_graph
    writer = f"GraphDef version {source.graph_def.versions.producer}"
    if meta_graph is not None and meta_graph.meta_info_def.tensorflow_version:
        writer = f"TensorFlow {meta_graph.meta_info_def.tensorflow_version}, {writer}"
    return (
        f"{source.label} ({writer}) has attributes that libtensorflow {library_version()} "
        f"(GraphDef version {Graph().producer}) does not know, and ignoring them may change the "
        f"results: {listing(attributes, 30)}. Upgrade tensorflow, or delete those that you know "
        f"to be harmless from their nodes, or {advice}."
    )


def _missing_ops_message(source: Source, ops: list[str], advice: str) -> str:
    groups: dict[str, list[str]] = {}
    for op in ops:
        origin = next((o for o, sign in _ORIGINS.items() if re.fullmatch(sign, op)), None)
        groups.setdefault(origin or "a custom op library or a newer TensorFlow", []).append(op)
    parts = (f"{', '.join(names)} (usually from {origin})" for origin, names in groups.items())
    causes = dict.fromkeys(filter(None, map(source.package_ops.get, ops)))
    said = "".join(f"{cause}. " for cause in causes)
    return (
        f"{source.label} needs ops that libtensorflow {library_version()} lacks: "
        f"{'; '.join(parts)}. {said}{'Or else name' if said else 'Name'} the file, folder or "
        f"package that has them in op_libraries=, or {advice}."
    )
