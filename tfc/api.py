"""`tfc.load` and `tfc.watch`, which put loading and serving together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from tfc.capi import protos
from tfc.formats.fingerprints import Fingerprint
from tfc.inputs.feeding import Names
from tfc.loading.arguments import CustomLayers, LoadArguments
from tfc.loading.own_graph import State
from tfc.models.model import (
    Model,
    fingerprint_of,
    load_again,
    load_model,
    place_of,
    state_of,
    with_checkpoint_used,
    writes_of,
)
from tfc.programs.front import program_of
from tfc.runtime.options import SessionOptions

if TYPE_CHECKING:
    from tfc.formats.source import PathLike, SourceLike
    from tfc.serving.child import Hosted
    from tfc.serving.watching import Watcher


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
    quantize: str | None = None,
) -> Model:
    """Open a GraphDef, SavedModel, checkpoint, Keras, TensorFlow.js or TFLite model.

    `source` is a path, bytes or a binary file.

    - `inputs`, `outputs`: tensor names or signature keys, in place of the ones tfc finds.
    - `signature`, `tags`: which part of a SavedModel to use, if it offers a choice.
    - `init_ops`: ops to run once, for a graph that was never frozen.
    - `checkpoint`: the weights, if they are not beside the graph.
    - `op_libraries`: files, folders or packages with custom ops. Those of tensorflow-text and
      tensorflow-decision-forests are found without it.
    - `device`: run the whole model there. `threads`, `options`: as for `SessionOptions`.
    - `repair`: False leaves an old graph as it is; `Model.repairs` lists what True changed.
    - `optimize`: False runs calls on the file's own graph; see `Model.optimizations`.
    - `cache`: a folder in which to keep the optimised model. By default `TFC_CACHE`, else none.
    - `custom_layers`: for a Keras file, `function(x, config, weights)` by layer or class name, for
      what tfc cannot build, or a dict of the options that Keras left out of the file. To pickle
      the model, define the functions at the top level of a module.
    - `isolated`: run it in a child process, and return an `IsolatedModel`, which is called alike.
    - `quantize`: "int8" keeps the weights of dense layers in 8 bits, which changes the results.

    A TFLite model runs on the CPU, without libtensorflow. Its quantised ends take and give float32,
    and an input also takes an array of the file's own integer type.

    Raises `ModelFormatError` with the cause and the way out if the source cannot be opened,
    `MissingFileError` if it is not there, and `NotFoundError` for an unknown name.
    """
    keywords = {key: x for key, x in locals().items() if key not in ("source", "isolated")}
    if isolated:  # Checking the options would open libtensorflow, so the child does that.
        from tfc.serving.isolated import IsolatedModel

        return cast(Model, IsolatedModel(source, _reusable(keywords)))
    return load_model(source, LoadArguments.checked(**keywords))


def watch(
    folder: PathLike, interval: float = 1.0, *, same_interface: bool = True, **load_arguments: Any
) -> Watcher:
    """Return a `Watcher` that serves the highest good version in `folder`, such as "folder/7".

    Every `interval` seconds it looks for a new one, which it loads with `tfc.load`'s
    `load_arguments` and warms up before calls go there. With `same_interface`, it skips a version
    whose inputs or outputs would break calls that work now. Raises `MissingFileError` if there is
    no version, and the error of the highest one if none loads.
    """
    from tfc.serving.watching import Watcher

    return Watcher(folder, interval, same_interface, partial(load, **_reusable(load_arguments)))


def load_hosted(
    source: str | bytes, keywords: dict[str, Any], files: Fingerprint | None, state: State
) -> Hosted:
    """Load the model of an isolated model's child process."""
    from tfc.serving.child import Hosted

    model = load_again(source, LoadArguments.checked(**keywords), files, state)
    with_checkpoint_used(model)
    names = ("signature", "tags", "repairs", "optimizations", "stages")
    shown = {name: getattr(model, name) for name in names}
    facts = shown, place_of(model), fingerprint_of(model)
    return Hosted(program_of(model), *facts, partial(writes_of, model), partial(state_of, model))


def _reusable(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return `load`'s keywords in a form that serves for many loads."""
    return {k: list(v) if isinstance(v, Iterator | KeysView) else v for k, v in keywords.items()}
