"""The program of one child process of a `LocalCluster`."""

from __future__ import annotations

import json
import os
import time

from tfc.errors import Error
from tfc.handles.library import Library
from tfc.runtime.cluster.server import Server
from tfc.runtime.workers import start_daemon

REPORT = b"tfc worker: "  # Starts the one line that tells the parent how the start went.
_POLL_SECONDS = 0.2


def serve(parent: str, server_def: str, *op_libraries: str) -> None:
    """Serve a ServerDef, given in hexadecimal, for as long as the process `parent` lives."""
    start_daemon(_end_with_pipe)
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
    # A process that the parent forked can hold the pipe open after the parent's end.
    while not outcome[0] and (os.name == "nt" or os.getppid() == int(parent)):
        time.sleep(_POLL_SECONDS)
    os._exit(0)


def _end_with_pipe() -> None:
    os.read(0, 1)
    os._exit(0)
