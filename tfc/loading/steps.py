"""A load from top to bottom, for every size and kind of model."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tfc.errors import Said, noting_warnings, warn
from tfc.formats.fingerprints import LIBRARY
from tfc.formats.places import portable
from tfc.formats.records import Source
from tfc.loading import op_packages
from tfc.loading.arguments import LoadArguments
from tfc.loading.compiling import Compiled, Ends, compile_part
from tfc.loading.own_graph import OwnGraph
from tfc.loading.restoring import Prepared
from tfc.loading.snapshots import Files, Snapshot, copy_checkpoint
from tfc.loading.starting import Optimized, set_aside, start
from tfc.programs.verdicts import Question, Verdict, has_batch_axis, usual_question
from tfc.runtime import process

if TYPE_CHECKING:
    from tfc.formats.source import SourceLike
    from tfc.loading.cache import Entry
    from tfc.loading.tflite import TFLiteFile


class _Stored(NamedTuple):
    """All that a cache entry holds."""

    prepared: Prepared
    snapshot: Snapshot
    compiled: Compiled
    warnings: list[Said]


def load(given: SourceLike, arguments: LoadArguments) -> tuple[OwnGraph, Optimized] | TFLiteFile:
    """Return the file's own graph, and what calls run in its place; or a TFLite file.

    Raises as `tfc.load` does.
    """
    open_libraries(arguments)
    entry = None
    if arguments.cache and not arguments.custom_layers:  # No key can stand for a function.
        from tfc.loading.cache import Entry

        given = portable(given)
        entry = Entry(arguments.cache, given, arguments)
        stored, note = entry.read(), f"Mapped the prepared model from {entry.path}."
        if stored and not isinstance(stored, _Stored):
            from tfc.loading.tflite import TFLiteFile

            if stored.source.fingerprint.is_current():
                return TFLiteFile(stored, arguments, entry, [note])
        elif stored and _holds_now(stored.prepared.source, arguments):
            for message, category in stored.warnings:
                warn(message, category)
            own = OwnGraph(stored.prepared, arguments, stored.snapshot)
            return own, _started(own, stored.compiled, entry, note)

    checkpoint: Files = {}

    def get_ready(source: Source) -> None:
        if arguments.optimize and source.kind != "TFLite":
            checkpoint.update(copy_checkpoint(source.checkpoint))
            _import_later_steps()

    with noting_warnings() as warnings:
        source = read(given, arguments, get_ready)
        if source.kind == "TFLite":
            from tfc.loading import tflite

            return tflite.load(source, given, arguments, entry)
        from tfc.loading.preparing import prepare

        try:
            own = OwnGraph(prepare(source, given, arguments), arguments)
            # Nothing of the file has been imported or run up to here.
            compiled, snapshot = (
                own.optimized(compile_part, checkpoint) if arguments.optimize else (None, None)
            )
            if not isinstance(compiled, Compiled):
                own.import_and_restore()
                return own, Optimized.none(compiled)
            if entry and snapshot and _comes_from_its_files(own.prepared):
                own.prepared = own.prepared._replace(verdicts=_usual_verdicts(own, compiled.ends))
                stored = _Stored(
                    own.prepared._replace(source=source.record()), snapshot, compiled, warnings
                )
                if (stored := entry.write(stored)) is not None:
                    own.read_from(stored.snapshot)
                    compiled = stored.compiled  # The weights in memory go before they are packed.
                    return own, _started(own, compiled, entry)
            compiled = set_aside(compiled)
            return own, start(own, compiled)
        except BaseException:
            source.close()
            raise


def open_libraries(arguments: LoadArguments) -> None:
    """Open the libraries of custom ops."""
    op_packages.open_files(arguments.op_libraries)


def read(
    given: SourceLike, arguments: LoadArguments, then: Callable[[Source], None] = lambda _: None
) -> Source:
    """Open the model's file and call `then`, while another core opens libtensorflow if need be."""
    from tfc.formats.source import open_source

    with ExitStack() as on_failure, ExitStack() as opening:

        @cache
        def on_graph() -> None:
            if not arguments.custom_layers:
                opening.enter_context(process.opening_library())

        if (
            isinstance(given, str | os.PathLike)
            and os.fsdecode(given).endswith(".keras")
            and os.path.exists(given)
        ):
            on_graph()  # Its archive need not be unpacked to tell.
        choices = arguments.tags, arguments.checkpoint, arguments.custom_layers, arguments.outputs
        source = on_failure.enter_context(open_source(given, *choices, on_graph))
        then(source)
        opening.close()
        libraries = arguments.op_libraries
        source.fingerprint = source.fingerprint.plus(LIBRARY, filter(os.path.isfile, libraries))
        if source.graph_def is not None:
            source.package_ops = op_packages.provide_for(source.graph_def, libraries)
        on_failure.pop_all()
    return source


def _import_later_steps() -> None:
    """These take a tenth of a second, which is free while the library opens."""
    import tfc.lite.interpreter
    import tfc.loading.preparing
    import tfc.loading.weights
    import tfc.passes.lower.stages
    import tfc.passes.optimize.pipeline  # noqa: F401


def _holds_now(stored: Source, arguments: LoadArguments) -> bool:
    """Whether the files and the packages are as they were. The packages' ops get loaded."""
    ops, libraries = stored.package_ops, arguments.op_libraries
    return stored.fingerprint.is_current() and op_packages.provide(ops, libraries) == ops


def _started(own: OwnGraph, compiled: Compiled, entry: Entry, *notes: str) -> Optimized:
    optimized = start(own, compiled, entry.path)
    entry.make_room()
    return optimized._replace(sentences=[*optimized.sentences, *notes])


def _usual_verdicts(own: OwnGraph, ends: Ends) -> dict[Question, Verdict]:
    """Answer what batching will ask, so that a later load needs neither graph nor library."""
    if not any(has_batch_axis(spec.shape) for spec in ends.inputs.values()):
        return {}
    from tfc.programs.rows.following import Outline

    tensors = own.prepared.tensors
    outline = Outline(own.graph_def(), tensors.inputs, tensors.outputs, own.shared_outputs())
    own.give_memory_back()
    ways = ({key: ends.inputs[key] for key in keys} for keys in (ends.inputs, ends.required))
    return {x: outline.follow(x) for x in {usual_question(way, ends.outputs) for way in ways}}


def _comes_from_its_files(prepared: Prepared) -> bool:
    """Whether a later load would get the same state, and find the assets where they are now."""
    files, plan = prepared.source.fingerprint, prepared.restore
    has_assets = all(os.path.abspath(path) in files.paths for path in plan.assets.values())
    return has_assets and not plan.varies and files.change() is None
