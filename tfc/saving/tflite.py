"""`export_tflite`: a model as one standard TFLite file."""

from __future__ import annotations

import os

from tfc.errors import InvalidArgumentError, UnimplementedError
from tfc.files import replacing
from tfc.loading.compiling import simplified
from tfc.models.model import Model, fingerprint_of, router_of
from tfc.passes.lower import quantizing
from tfc.passes.lower.export import to_tflite


def export_tflite(model: Model, path: str | os.PathLike[str], quantize: str | None = None) -> str:
    """Write a file that plain LiteRT runs, with the variables' present values, and return `path`.

    Its signature "serving_default" has the model's keys, less any scalar input that keeps its
    default and any training flag, which is fixed for inference. With `quantize="int8"`, the
    weights of dense layers take 8 bits.

    Raises `UnimplementedError` with the ops that are in the way, and `InvalidArgumentError` if the
    model was read from `path`. Nothing is written then.
    """
    if not isinstance(model, Model):
        raise TypeError(f"expected a tfc.Model in this process, got {type(model).__name__}")
    given, router = os.fspath(path), router_of(model)
    quantizing.check(quantize)
    if not given or os.path.isdir(given):
        raise InvalidArgumentError(f"expected a file's name, such as net.tflite, got {given!r}")
    for read in filter(os.path.exists, fingerprint_of(model).paths):
        if os.path.exists(given) and os.path.samefile(given, read):
            raise InvalidArgumentError(
                f"{given} is a file that the model was read from; write to another file"
            )
    with router.counted():
        found = simplified(router.own, [router.own.graph_def()], router.tensors, None)
    if isinstance(found, str):
        raise UnimplementedError(
            f"the model cannot be written as TFLite, since {found}. Choose inputs and outputs "
            "that leave that out, or export a SavedModel."
        )
    optimizer, ends, _ = found
    for key, dtype, _ in (ends.inputs[key] for key in ends.fed if ends.inputs[key].shape is None):
        name = key.removesuffix(":0")
        raise UnimplementedError(
            f"the model cannot be written as TFLite, since it does not say how many axes {key!r} "
            f"has. Load and export tfc.GraphEditor(model).replace({name!r}, (tfc.{dtype}, "
            "SHAPE)).to_bytes(), with a SHAPE such as (None, 28, 28, 1)."
        )
    network = optimizer.network
    inputs = dict(zip(ends.fed, network.arguments, strict=True))
    outputs = dict(zip(ends.outputs, network.results, strict=True))
    flatbuffer = to_tflite(network, optimizer.shell, inputs, outputs, quantize=quantize)
    with replacing(given) as file:
        flatbuffer.write(file)
    return given
