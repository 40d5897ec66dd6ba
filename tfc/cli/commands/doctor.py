"""`tfc doctor`."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from importlib import metadata

import tfc
from tfc.cli.outputs.console import printable, size_text
from tfc.cores import usable_cores
from tfc.errors import Error, InternalError, LibraryError
from tfc.lite import library
from tfc.runtime import gpu

_PACKAGES = ("numpy", "cffi", "protobuf")
# Not all of TF_: Terraform keeps tokens there, and people paste this report into bug trackers.
_VARIABLES = (
    "TFC_LIBRARY",
    "TFC_CACHE",
    "TF_CPP_",
    "TF_ENABLE_",
    "TF_NUM_",
    "TF_XLA_",
    "CUDA_VISIBLE_DEVICES",
)


def configure(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def execute(args: argparse.Namespace) -> int:
    """Describe the installation, and return 0 if every device computes."""
    _show("tfc", f"{tfc.__version__} ({os.path.dirname(tfc.__file__)})")
    _show("Python", f"{platform.python_version()} ({sys.executable})")
    _show("system", f"{platform.system()} {platform.machine()}, {usable_cores()} cores")
    _show("packages", ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES))
    for name in sorted(name for name in os.environ if name.startswith(_VARIABLES)):
        _show("environment", f"{name}={os.environ[name]}")
    healthy = _show_litert()
    try:
        _show("library", tfc.library_path())
    except LibraryError as error:
        print(f"tfc: {error}", file=sys.stderr)  # Its list of places is clearer on several lines.
        return 1
    _show("version", f"libtensorflow {tfc.library_version()}")
    devices = tfc.list_devices()
    for device in devices:
        try:
            _compute_on(device.name)
            verdict = "works"
        except Error as error:
            verdict, healthy = f"fails: {error}", False
        memory = f", {size_text(device.memory_bytes)}" if device.type != "CPU" else ""
        _show("device", f"{device.name}{memory}: {verdict}")
    if all(device.type != "GPU" for device in devices):
        _show("GPU", f"none. {gpu.likely_cause()}")
    return int(not healthy)


def _show_litert() -> bool:
    """Return False if it is installed and does not work."""
    if (found := library.installation()) is None:
        _show("LiteRT", "not installed, so libtensorflow runs every op, and no .tflite file loads")
        return True
    try:
        library.opened()  # This compiles a model.
        verdict, works = "works", True
    except Error as error:
        verdict, works = f"fails: {error}", False
    _show("LiteRT", f"{found.version} ({found.path}): {verdict}")
    return works


def _show(label: str, text: str) -> None:
    print(f"{label:11}  {printable(text)}", flush=True)


def _compute_on(device: str) -> None:
    with tfc.Graph() as graph:
        with graph.device(device):
            x = graph.placeholder(tfc.float32, (1, 1))
            square = x @ x
        with tfc.Session(graph) as session:
            result = session.run(square, {x: [[3.0]]}).item()
    if result != 9:
        raise InternalError(f"3 times 3 gave {result}")
