"""TensorFlow through its C API: load and run models, or build graphs op by op.

    import tfc
    with tfc.load("model.pb") as model:
        result = model(array)

The `tensorflow` Python package is never imported, and libtensorflow opens at first use.
"""

import importlib as _importlib
import typing as _typing

from tfc import serving as _serving
from tfc.capi import library_path, library_version
from tfc.errors import (
    AbortedError,
    AlreadyExistsError,
    CallError,
    CancelledError,
    ClosedError,
    ConversionError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    ForkError,
    GradientError,
    InternalError,
    InvalidArgumentError,
    LibraryError,
    MissingFileError,
    ModelFormatError,
    ModelWarning,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)
from tfc.graph.description import OperationDescription
from tfc.graph.graph import Graph
from tfc.graph.importing import ImportGraphDefOptions, ImportGraphDefResults
from tfc.graph.operation import Input, Operation, Output
from tfc.graph.ops import Ops
from tfc.graph.variable import Variable
from tfc.handles.buffer import Buffer
from tfc.handles.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    qint8,
    qint16,
    qint32,
    quint8,
    quint16,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from tfc.handles.dtypes import bool_ as bool
from tfc.handles.memory import empty
from tfc.handles.pointer import Pointer
from tfc.handles.status import Status
from tfc.handles.tensor import Tensor
from tfc.runtime.device_list import Device, DeviceList
from tfc.runtime.options import SessionOptions
from tfc.runtime.prepared import PreparedCall
from tfc.runtime.session import Session

if _typing.TYPE_CHECKING:
    from tfc import eager, image, io, nn, rnn, train, xp
    from tfc import torch as torch
    from tfc.api import load, watch
    from tfc.checkpoint.reader import CheckpointReader
    from tfc.graph.function import Function
    from tfc.graph.gradients.registry import register_gradient
    from tfc.graph.while_params import WhileParams
    from tfc.graphdef.kernels import Kernel, kernels
    from tfc.handles.api_def_map import ApiDefMap
    from tfc.handles.library import Library
    from tfc.inputs.composites import SparseValue
    from tfc.inputs.specs import TensorSpec
    from tfc.models.model import Model
    from tfc.programs.batches import BatchResult
    from tfc.programs.stages import Stage
    from tfc.runtime.arrays.tracing import traced
    from tfc.runtime.cluster.local import LocalCluster
    from tfc.runtime.cluster.server import Server
    from tfc.runtime.devices import list_devices
    from tfc.runtime.eager.context import Context
    from tfc.runtime.eager.handle import TensorHandle
    from tfc.runtime.partial_run import PartialRun
    from tfc.runtime.profile import Profile
    from tfc.saving.editing import GraphEditor
    from tfc.saving.freezing import freeze
    from tfc.saving.saved_model import export_saved_model
    from tfc.saving.tflite import export_tflite
    from tfc.serving.batching import Batcher
    from tfc.serving.isolated import IsolatedModel
    from tfc.serving.watching import Watcher

__version__ = "0.1.0"
__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "ApiDefMap",
    "BatchResult",
    "Batcher",
    "Buffer",
    "CallError",
    "CancelledError",
    "CheckpointReader",
    "ClosedError",
    "Context",
    "ConversionError",
    "DType",
    "DataLossError",
    "DeadlineExceededError",
    "Device",
    "DeviceList",
    "Error",
    "FailedPreconditionError",
    "ForkError",
    "Function",
    "GradientError",
    "Graph",
    "GraphEditor",
    "ImportGraphDefOptions",
    "ImportGraphDefResults",
    "Input",
    "InternalError",
    "InvalidArgumentError",
    "IsolatedModel",
    "Kernel",
    "Library",
    "LibraryError",
    "LocalCluster",
    "MissingFileError",
    "Model",
    "ModelFormatError",
    "ModelWarning",
    "NotFoundError",
    "Operation",
    "OperationDescription",
    "Ops",
    "OutOfRangeError",
    "Output",
    "PartialRun",
    "PermissionDeniedError",
    "Pointer",
    "PreparedCall",
    "Profile",
    "ResourceExhaustedError",
    "Server",
    "Session",
    "SessionOptions",
    "SparseValue",
    "Stage",
    "Status",
    "Tensor",
    "TensorHandle",
    "TensorSpec",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "Variable",
    "Watcher",
    "WhileParams",
    "as_dtype",
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "eager",
    "empty",
    "export_saved_model",
    "export_tflite",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "freeze",
    "image",
    "int8",
    "int16",
    "int32",
    "int64",
    "io",
    "kernels",
    "library_path",
    "library_version",
    "list_devices",
    "load",
    "nn",
    "qint8",
    "qint16",
    "qint32",
    "quint8",
    "quint16",
    "register_gradient",
    "resource",
    "rnn",
    "string",
    "traced",
    "train",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "variant",
    "watch",
    "xp",
]

# Imported at first use, so that a program pays at start-up only for what it needs.
_SUBPACKAGES = ("eager", "image", "io", "nn", "rnn", "train", "xp")
_LAZY = {
    "ApiDefMap": "handles.api_def_map",
    "BatchResult": "programs.batches",
    "Batcher": "serving.batching",
    "CheckpointReader": "checkpoint.reader",
    "Context": "runtime.eager.context",
    "Function": "graph.function",
    "GraphEditor": "saving.editing",
    "IsolatedModel": "serving.isolated",
    "Kernel": "graphdef.kernels",
    "Library": "handles.library",
    "LocalCluster": "runtime.cluster.local",
    "Model": "models.model",
    "PartialRun": "runtime.partial_run",
    "Profile": "runtime.profile",
    "Server": "runtime.cluster.server",
    "Stage": "programs.stages",
    "TensorHandle": "runtime.eager.handle",
    "TensorSpec": "inputs.specs",
    "SparseValue": "inputs.composites",
    "Watcher": "serving.watching",
    "WhileParams": "graph.while_params",
    "export_saved_model": "saving.saved_model",
    "export_tflite": "saving.tflite",
    "freeze": "saving.freezing",
    "kernels": "graphdef.kernels",
    "list_devices": "runtime.devices",
    "load": "api",
    "register_gradient": "graph.gradients.registry",
    "traced": "runtime.arrays.tracing",
    "watch": "api",
}


def _load_hosted(*arguments: _typing.Any) -> object:
    from tfc.api import load_hosted

    return load_hosted(*arguments)


_serving.load = _load_hosted


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES or name == "torch":  # Not in __all__, since it needs PyTorch.
            return _importlib.import_module(f"tfc.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'tfc' has no attribute {name!r}")
        value = getattr(_importlib.import_module(f"tfc.{_LAZY[name]}"), name)
        return globals().setdefault(name, value)
