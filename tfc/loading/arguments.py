"""The arguments of one load, checked and in one form."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.files import absolute_path
from tfc.graphdef.devices import parse_device
from tfc.handles.library import anchored
from tfc.inputs.feeding import as_names
from tfc.runtime.options import SessionOptions, resolve, whole_graph_choice, with_config

_LISTS = ("inputs", "outputs", "tags", "init_ops")
CustomLayers: TypeAlias = Mapping[str, Any] | None


class LoadArguments(NamedTuple):
    """What `tfc.load` was given beside the source. Paths are absolute; packages go by name.

    A pickled `Model` holds these by name, so a field keeps its name and a new one needs a default.
    """

    options: SessionOptions
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    signature: str | None = None
    tags: list[str] | None = None
    init_ops: list[str] | None = None
    checkpoint: str | None = None
    op_libraries: Sequence[str] = ()
    device: str | None = None
    repair: bool = True
    optimize: bool = True
    cache: str | None = None
    custom_layers: CustomLayers = None
    quantize: str | None = None

    @classmethod
    def checked(
        cls, threads: int | None = None, options: Any = None, **keywords: Any
    ) -> LoadArguments:
        """Return keywords of `tfc.load` as a record. Raises `TypeError` or `ValueError`."""
        settings = resolve(options, threads=threads)
        if whole_graph_choice(settings) is None:  # TensorFlow's graph optimiser needs this.
            settings = settings.replace(whole_graph=True)
        given = cls(_with_own_threads(settings), **keywords)
        _refuse_mistakes(given)
        folder = given.cache or os.environ.get("TFC_CACHE")
        libraries: Any = given.op_libraries
        is_one = isinstance(libraries, str | os.PathLike)
        lists: dict[str, Any] = {key: as_names(getattr(given, key), key) for key in _LISTS}
        return given._replace(
            **lists,
            checkpoint=None if given.checkpoint is None else absolute_path(given.checkpoint),
            op_libraries=list(map(anchored, [libraries] if is_one else libraries)),
            device=None if given.device is None else str(parse_device(given.device)),
            optimize=bool(given.optimize),
            cache=absolute_path(folder) if given.optimize and folder else None,
            custom_layers=dict(given.custom_layers) if given.custom_layers else None,
        )


def _refuse_mistakes(given: LoadArguments) -> None:
    if not isinstance(given.signature, str | None):
        raise TypeError(f"signature must be a name, got {given.signature!r}")
    if not isinstance(given.cache, str | bytes | os.PathLike | None) or given.cache in ("", b""):
        raise TypeError(f"cache must be a folder's path, got {given.cache!r}")
    if given.quantize not in (None, "int8"):
        raise InvalidArgumentError(f"quantize must be 'int8' or None, got {given.quantize!r}")
    for name in ("cache", "quantize"):
        if getattr(given, name) is not None and not given.optimize:
            raise InvalidArgumentError(
                f"{name}= is for the optimised model, so it needs optimize=True"
            )
    layers = given.custom_layers
    if layers is not None and not (
        isinstance(layers, Mapping)
        and all(isinstance(name, str) for name in layers)
        and all(callable(rule) or isinstance(rule, Mapping) for rule in layers.values())
    ):
        raise TypeError(f"custom_layers must map names to functions or dicts: {layers!r}")


def _with_own_threads(options: SessionOptions) -> SessionOptions:
    """On TensorFlow's shared pool, one model's long ops would hold up every other model."""
    config = options.config
    if options.target or config.use_per_session_threads or config.session_inter_op_thread_pool:
        return options
    config.use_per_session_threads = True
    return with_config(options, config)
