"""Write tfc/capi/descriptors.bin from the protobuf modules of Python TensorFlow.

Recent wheels ship no .proto files, so the descriptors are the only source. With --check, exit 1
if the committed file is stale.
"""

import importlib
import sys
import zlib
from pathlib import Path

from google.protobuf import descriptor_pb2

TARGET = Path(__file__).resolve().parents[1] / "tfc" / "capi" / "descriptors.bin"
MODULES = (
    "example.example",
    "framework.api_def",
    "framework.cpp_shape_inference",
    "framework.kernel_def",
    "framework.variable",
    "protobuf.config",
    "protobuf.saved_model",
    "protobuf.tensor_bundle",
    "protobuf.tensorflow_server",
    "protobuf.trackable_object_graph",
)


def descriptor_set() -> bytes:
    files = {}

    def add(file) -> None:
        if file.name not in files:
            for dependency in file.dependencies:
                add(dependency)
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)

    for module in MODULES:
        add(importlib.import_module(f"tensorflow.core.{module}_pb2").DESCRIPTOR)
    add(importlib.import_module("tensorflow.python.training.checkpoint_state_pb2").DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString()


if __name__ == "__main__":
    fresh = descriptor_set()
    if "--check" not in sys.argv:
        TARGET.write_bytes(zlib.compress(fresh, 9))
    elif zlib.decompress(TARGET.read_bytes()) != fresh:
        sys.exit(f"{TARGET.name} is stale. Run 'make generate'.")
