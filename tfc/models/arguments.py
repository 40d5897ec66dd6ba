"""The arguments of one load, checked and in one form."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.formats.source import PathLike
from tfc.graph.operation import Output
from tfc.graphdef.devices import parse_device
from tfc.runtime.options import SessionOptions, resolve, whole_graph_choice, with_config

Names: TypeAlias = str | Iterable[str] | None
CustomLayers: TypeAlias = Mapping[str, Any] | None


class LoadArguments(NamedTuple):
    """What `tfc.load` was given beside the source. Paths are absolute.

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


def check_arguments(
    *,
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
) -> LoadArguments:
    """Return the keywords of `tfc.load` as a record. Raises `TypeError` or `ValueError`."""
    if not isinstance(signature, str | None):
        raise TypeError(f"signature must be a name, got {signature!r}")
    if not isinstance(cache, str | bytes | os.PathLike | None) or cache in ("", b""):
        raise TypeError(f"cache must be a folder's path, got {cache!r}")
    if cache is not None and not optimize:
        raise InvalidArgumentError("cache= keeps the optimised model, so it needs optimize=True")
    if custom_layers is not None and not (
        isinstance(custom_layers, Mapping)
        and all(isinstance(name, str) for name in custom_layers)
        and all(callable(rule) or isinstance(rule, Mapping) for rule in custom_layers.values())
    ):
        raise TypeError(f"custom_layers must map names to functions or dicts: {custom_layers!r}")
    folder = cache or os.environ.get("TFC_CACHE")
    libraries = [op_libraries] if isinstance(op_libraries, str | os.PathLike) else op_libraries
    settings = resolve(options, threads=threads)
    if whole_graph_choice(settings) is None:  # TensorFlow's graph optimiser needs this.
        settings = settings.replace(whole_graph=True)
    return LoadArguments(
        options=_with_own_threads(settings),
        inputs=as_names(inputs, "inputs"),
        outputs=as_names(outputs, "outputs"),
        signature=signature,
        tags=as_names(tags, "tags"),
        init_ops=as_names(init_ops, "init_ops"),
        checkpoint=None if checkpoint is None else absolute_path(checkpoint),
        op_libraries=[absolute_path(path) for path in libraries],
        device=None if device is None else str(parse_device(device)),
        repair=repair,
        optimize=bool(optimize),
        cache=absolute_path(folder) if optimize and folder else None,
        custom_layers=dict(custom_layers) if custom_layers else None,
    )


def _with_own_threads(options: SessionOptions) -> SessionOptions:
    """On TensorFlow's shared pool, one model's long ops would hold up every other model."""
    config = options.config
    if options.target or config.use_per_session_threads or config.session_inter_op_thread_pool:
        return options
    config.use_per_session_threads = True
    return with_config(options, config)


def reusable(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return `load`'s keywords in a form that serves for many loads."""
    return {k: list(v) if isinstance(v, Iterator | KeysView) else v for k, v in keywords.items()}


def absolute_path(path: PathLike) -> str:
    """Return `path` as it is meant now, with "~" spelt out."""
    expanded = os.path.expanduser(os.fsdecode(path))
    # Not abspath, which drops the final slash that names a checkpoint's empty prefix.
    return expanded if os.path.isabs(expanded) else os.path.join(os.getcwd(), expanded)


def as_names(names: Names, what: str) -> list[str] | None:
    """Return one name, or several, as a list."""
    if names is None:
        return None
    several = isinstance(names, Iterable) and not isinstance(names, str | Output)
    found: list[Any] = list(names) if several else [names]
    if not all(isinstance(name, str) for name in found):
        raise TypeError(f"{what} must be a name or a sequence of names, got {names!r}")
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"{what} names something twice: {found}")
    return found
