"""The program of one child process of a `LocalCluster`."""

from __future__ import annotations

import json
import os

from tfc.errors import Error
from tfc.handles.library import Library
from tfc.runtime.children import end_with_parent
from tfc.runtime.cluster.server import Server

REPORT = b"tfc worker: "  # Starts the one line that tells the parent how the start went.


def serve(parent: str, server_def: str, *op_libraries: str) -> None:
    """Serve a ServerDef, given in hexadecimal, for as long as the process `parent` lives."""
    end_with_parent(int(parent))
    # The parent reads one line only, so what ops print must go elsewhere.
    report = os.dup(1)
    os.dup2(2, 1)
    outcome = 0, ""
    try:
        for path in op_libraries:
            Library(path)
        Server(bytes.fromhex(server_def), listen_on_all_interfaces=True)
    except Error as error:
        outcome = error.code, str(error)
    os.write(report, b"\n" + REPORT + json.dumps(outcome).encode() + b"\n")
    if not outcome[0]:
        os.read(0, 1)  # Until the parent closes the pipe.
    os._exit(0)
