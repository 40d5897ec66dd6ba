"""Getting GPUs ready for the first session, and saying why there is none."""

from __future__ import annotations

import os
import sys
from functools import cache

from tfc.capi import cuda, lib, library_path, search
from tfc.errors import listing, warn
from tfc.graph.graph import Graph
from tfc.graphdef.devices import parse_device
from tfc.graphdef.kernels import kernels
from tfc.handles.pointer import Pointer, py_string
from tfc.handles.status import checked
from tfc.runtime import switches
from tfc.runtime.options import SessionOptions

# Without these libtensorflow uses no GPU.
_NEEDED = ("cudart", "cublas", "cublasLt", "cufft", "cusparse", "cusolver", "cudnn")
# Where XLA looks for CUDA's compiler by itself.
_CUDA_FOLDERS = ("/usr/local/cuda", "/opt/cuda")
_CHILD_SECONDS = 120

_answers: list[bool] = []  # Whether there is a GPU, once that is known.
_fixed_memory_settings: dict[str, object] = {}


def is_expected() -> bool:
    """Whether sessions have a GPU. It makes none in this process, so a fork stays safe."""
    if not _is_possible():
        return False
    if not _answers:
        _answers.append(_ask_a_child())
    return _answers[0]


def learn(options: SessionOptions) -> None:
    """Look for a GPU once, as the first session that may have one is made. That saves a child."""
    if not _answers and _may_use_gpu(options) and _is_possible():
        _answers.append(_has_gpu(options))


def _has_gpu(options: SessionOptions) -> bool:
    graph = Graph()
    with switches.quiet():
        session = checked(lib.TF_NewSession, graph.handle, options.handle)
    try:
        with Pointer(checked(lib.TF_SessionListDevices, session), lib.TF_DeleteDeviceList) as found:
            places = range(lib.TF_DeviceListCount(found.handle))
            types = [py_string(checked(lib.TF_DeviceListType, found.handle, at)) for at in places]
        return "GPU" in types
    finally:
        checked(lib.TF_DeleteSession, session)


def _exit_unless_gpu(_parent: str) -> None:
    prepare()
    sys.exit(not _has_gpu(SessionOptions()))


def _is_possible() -> bool:
    return cuda.driver_present() and not _all_hidden() and _built_for_gpu()


def _may_use_gpu(options: SessionOptions) -> bool:
    return not options.target and options._config.device_count.get("GPU") != 0


def _ask_a_child() -> bool:
    """Listing devices here would fix this process's thread pools and GPU memory settings."""
    import subprocess

    from tfc.runtime.children import python_command

    if cuda.open_library(cuda.DRIVER_LIBRARY):  # WSL has its device file with any graphics card.
        return False
    command = python_command(_exit_unless_gpu)
    environment = {**os.environ, search.VARIABLE: library_path()}
    try:
        child = subprocess.run(
            command, input=b"", capture_output=True, env=environment, timeout=_CHILD_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return False  # The CPU's ops give the right values anywhere.
    return child.returncode == 0


def likely_device_type(device: str) -> str:
    """Return the kind of device that a name leads to. Left open, TensorFlow prefers a GPU."""
    return parse_device(device).type or ("GPU" if is_expected() else "CPU")


def has_compiler() -> bool:
    """Whether XLA will find what it needs to compile for a GPU."""
    folders = (switches.xla_cuda_folder(), cuda.wheel_compiler_folder(), *_CUDA_FOLDERS)
    return any(folder and cuda.has_libdevice(folder) for folder in folders)


def note_memory_settings(options: SessionOptions) -> None:
    """Warn of a setting that comes too late: the first session with a GPU builds its allocator."""
    config = options._config
    if not _may_use_gpu(options) or not is_expected():
        return
    fraction = config.gpu_options.per_process_gpu_memory_fraction or None
    for name, asked, in_effect in (
        ("gpu_memory_fraction", fraction, fraction),
        ("gpu_memory_growth", options._gpu_memory_growth, config.gpu_options.allow_growth),
    ):
        fixed = _fixed_memory_settings.setdefault(name, in_effect)
        if asked is not None and in_effect != fixed:
            warn(
                f"{name}={asked} has no effect: TensorFlow keeps the setting of the process's "
                f"first session with a GPU, which had {name}={fixed}. Give it to that one, which "
                "may be made by tfc.load or tfc.list_devices.",
                RuntimeWarning,
            )


@cache
def prepare() -> dict[str, str]:
    """Open the CUDA libraries, if they can be of use. Return why any of them failed to open."""
    return switches.set_up_cuda() if cuda.driver_present() and _built_for_gpu() else {}


def likely_cause() -> str:
    """Return a sentence on why this process has no GPU, and what to do."""
    if not _built_for_gpu():
        if sys.platform == "darwin":
            return "On macOS a GPU needs the tensorflow-metal plug-in, which tfc does not load."
        if sys.platform == "linux" and os.uname().machine == "aarch64":
            return (
                f"{library_path()} was built without GPU support, as TensorFlow's wheels for "
                "aarch64 are. Set TFC_LIBRARY to a build with CUDA."
            )
        return (
            f"{library_path()} was built without GPU support. On Linux, install tfc with its "
            "'gpu' extra in place of tensorflow-cpu."
        )
    if _all_hidden():
        visible = os.environ["CUDA_VISIBLE_DEVICES"]
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU; unset it."
    if not cuda.driver_present():
        return (
            "No NVIDIA driver was found. Check that 'nvidia-smi' works, and that a container was "
            "started with access to the GPU."
        )
    if failures := prepare():
        return f"A CUDA library does not load: {next(iter(failures.values()))}."
    installed = cuda.wheel_libraries()
    if missing := [name for name in _NEEDED if name not in installed]:
        return (
            f"CUDA libraries are probably missing ({listing(missing)}). "
            "Install tfc with its 'gpu' extra."
        )
    return (
        "The NVIDIA driver may be too old for the CUDA libraries. "
        "Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own reason."
    )


def _all_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")


@cache
def _built_for_gpu() -> bool:
    return bool(kernels("Conv2D", "GPU"))
