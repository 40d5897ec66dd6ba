"""`tfc.load`: from a source to a running `Model`. The steps are in `steps.py`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

from tfc.capi import protos
from tfc.formats.source import PathLike, SourceLike
from tfc.models.arguments import CustomLayers, Names, check_arguments
from tfc.models.model import Model, load_model
from tfc.runtime.options import SessionOptions


def load(
    source: SourceLike,
    inputs: Names = None,
    outputs: Names = None,
    signature: str | None = None,
    tags: Names = None,
    init_ops: Names = None,
    checkpoint: PathLike | None = None,
    op_libraries: PathLike | Iterable[PathLike] = (),
    device: str | None = None,
    threads: int | None = None,
    options: SessionOptions | protos.ProtoLike | None = None,
    repair: bool = True,
    optimize: bool = True,
    cache: PathLike | None = None,
    custom_layers: CustomLayers = None,
    isolated: bool = False,
) -> Model:
    """Open a GraphDef, SavedModel, checkpoint, Keras or TensorFlow.js model.

    `source` is a path, bytes or a binary file.

    - `inputs`, `outputs`: tensor names or signature keys, in place of the ones tfc finds.
    - `signature`, `tags`: which part of a SavedModel to use, if it offers a choice.
    - `init_ops`: ops to run once, for a graph that was never frozen.
    - `checkpoint`: the weights, if they are not beside the graph.
    - `op_libraries`: custom-op libraries to load first.
    - `device`: run the whole model there. `threads`, `options`: as for `SessionOptions`.
    - `repair`: False leaves an old graph as it is; `Model.repairs` lists what True changed.
    - `optimize`: False runs calls on the file's own graph; see `Model.optimizations`.
    - `cache`: a folder in which to keep the optimised model. By default `TFC_CACHE`, else none.
    - `custom_layers`: for a Keras file, `function(x, config, weights)` by layer or class name, for
      what tfc cannot build, or a dict of the options that Keras left out of the file. To pickle
      the model, define the functions at the top level of a module.
    - `isolated`: run it in a child process, and return an `IsolatedModel`, which is called alike.

    Raises `ModelFormatError` with the cause and the way out if the source cannot be opened,
    `MissingFileError` if it is not there, and `NotFoundError` for an unknown name.
    """
    given: dict[str, Any] = {
        "inputs": inputs,
        "outputs": outputs,
        "signature": signature,
        "tags": tags,
        "init_ops": init_ops,
        "checkpoint": checkpoint,
        "op_libraries": op_libraries,
        "device": device,
        "threads": threads,
        "options": options,
        "repair": repair,
        "optimize": optimize,
        "cache": cache,
        "custom_layers": custom_layers,
    }
    if isolated:  # Checking the options would open libtensorflow, so the child does that.
        from tfc.serving.isolated import IsolatedModel

        return cast(Model, IsolatedModel(source, given))
    return load_model(source, check_arguments(**given))
