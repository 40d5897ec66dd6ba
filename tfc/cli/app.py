"""Choosing the command, and turning its failure into one line and an exit code."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

import tfc
from tfc.cli import signals
from tfc.cli.outputs import streams
from tfc.cli.outputs.console import complain
from tfc.errors import did_you_mean, from_os_error, listing

# Each is a module here with `configure(parser)` and `execute(args)`, imported only when chosen.
_COMMANDS = {
    "inspect": "show a model's inputs, outputs, signatures, ops and weights",
    "run": "run a model on files, values or a folder",
    "bench": "time loading a model and calling it",
    "draw": "draw a model's graph",
    "freeze": "turn a SavedModel or checkpoint into one GraphDef file",
    "export": "write a model as TFLite, a GraphDef or a SavedModel",
    "doctor": "show the libraries, their versions and the devices, and try them",
}
_FAILED, _MISUSED, _SIGNALLED, _BROKEN_PIPE = 1, 2, 128, 141


class _UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(f"{message.rstrip('.')}. See '{self.prog} --help'.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line (by default the process's own), and return the exit code."""
    words = [os.fspath(word) for word in (sys.argv[1:] if arguments is None else arguments)]
    with streams.guarded():
        code = _outcome(words)
        sys.stdout.flush()
        if isinstance(error := streams.output_error(), BrokenPipeError):
            return code or _BROKEN_PIPE
        if error is not None:
            complain(from_os_error(error, "write to standard output"))
            return code or _FAILED
        return code


def _outcome(words: list[str]) -> int:
    try:
        with warnings.catch_warnings(), signals.raising():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            return _dispatch(words)
    except SystemExit as stop:  # argparse has printed the help.
        return int(stop.code or 0)
    except _UsageError as error:
        complain(error)
        return _MISUSED
    except KeyboardInterrupt as stop:
        complain("interrupted")
        return _SIGNALLED + (stop.number if isinstance(stop, signals.Terminated) else signal.SIGINT)
    except (tfc.Error, OSError, ValueError, MemoryError) as error:
        if os.environ.get("TFC_TRACEBACK"):
            raise
        complain(error)
        return _FAILED


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["--version"]:
        print(f"tfc {tfc.__version__}")
        return 0
    if words[:1] == ["help"] and len(words) > 1 and words[1] not in ("-h", "--help", "help"):
        words = [words[1], "--help"]
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else _MISUSED
    name = words[0]
    if name not in _COMMANDS:
        hint = did_you_mean(name, _COMMANDS) or f" The commands are: {listing(_COMMANDS)}."
        raise _UsageError(f"there is no command {name!r}.{hint}")
    command = _module_of(name)
    parser = _Parser(prog=f"tfc {name}", description=_COMMANDS[name])
    command.configure(parser)
    return int(command.execute(parser.parse_intermixed_args(words[1:])))


def _module_of(name: str) -> ModuleType:
    command: ModuleType
    match name:
        case "inspect":
            from tfc.cli.commands import inspect as command
        case "run":
            from tfc.cli.commands import run as command
        case "bench":
            from tfc.cli.commands import bench as command
        case "draw":
            from tfc.cli.commands import draw as command
        case "freeze":
            from tfc.cli.commands import freeze as command
        case "export":
            from tfc.cli.commands import export as command
        case "doctor":
            from tfc.cli.commands import doctor as command
    return command


def _overview() -> str:
    commands = "".join(f"  {name:9}{summary}\n" for name, summary in _COMMANDS.items())
    return (
        "usage: tfc COMMAND ...\n\nOpen and run TensorFlow models.\n\n"
        f"{commands}\n'tfc help COMMAND' lists a command's options; 'tfc --version' the version."
    )
