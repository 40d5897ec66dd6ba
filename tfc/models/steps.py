"""A load from top to bottom: read, choose the tensors, repair, check, optimise, import, restore."""

from __future__ import annotations

import os
from contextlib import nullcontext

from tfc.formats.fingerprints import LIBRARY
from tfc.formats.source import Source, SourceLike, open_source
from tfc.graph.graph import Graph
from tfc.models.arguments import LoadArguments
from tfc.models.importing import Loaded
from tfc.models.optimizing.building import Outcome, optimize_load
from tfc.models.preparing import check, choose, repair
from tfc.runtime import process
from tfc.runtime.session import Session


def open_model(given: SourceLike, arguments: LoadArguments) -> tuple[Loaded, Outcome]:
    """Take every step of a load. Raises as `tfc.load` does."""
    source = read(given, arguments)
    try:
        choice = choose(source, arguments)
        session = Session(Graph(), choice.options)  # Repairs depend on its devices.
        repairs = repair(source, arguments, choice, session)
        prepared = check(source, arguments, choice, repairs)
        # Nothing of the file has been imported or run up to here.
        loaded = Loaded(prepared, session)
        del session
        outcome = optimize_load(loaded) if arguments.optimize else Outcome(None, [])
        if outcome.engine is None:  # Otherwise that can wait until someone needs it.
            loaded.import_and_restore()
        return loaded, outcome
    except BaseException:
        source.close()
        raise


def read(given: SourceLike, arguments: LoadArguments) -> Source:
    """Open the libraries of custom ops, and the model's file."""
    if arguments.op_libraries:
        from tfc.handles.library import Library

        for path in arguments.op_libraries:
            Library(path)
    is_file = isinstance(given, str | os.PathLike) and os.path.exists(given)
    with process.opening_library() if is_file and not arguments.custom_layers else nullcontext():
        source = open_source(given, arguments.tags, arguments.checkpoint, arguments.custom_layers)
    source.fingerprint = source.fingerprint.plus(LIBRARY, arguments.op_libraries)
    return source
