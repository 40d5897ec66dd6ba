"""Getting GPUs ready for the first session, and saying why there is none."""

from __future__ import annotations

import os
from functools import cache

from tfc.capi import cuda, library_path
from tfc.errors import listing

# Without these libtensorflow uses no GPU.
_NEEDED = ("cudart", "cublas", "cublasLt", "cufft", "cusparse", "cusolver", "cudnn")


@cache
def prepare() -> dict[str, str]:
    """Open the CUDA libraries, if they can be of use. Return why any of them failed to open."""
    return cuda.preload() if cuda.driver_present() and _built_for_gpu() else {}


def likely_cause() -> str:
    """Return a sentence on why this process has no GPU, and what to do."""
    if not _built_for_gpu():
        return (
            f"{library_path()} was built without GPU support. On Linux, install tfc with its "
            "'gpu' extra in place of tensorflow-cpu."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible.strip() or visible.lstrip().startswith("-")):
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


def _built_for_gpu() -> bool:
    from tfc.graphdef.kernels import kernels

    return bool(kernels("Conv2D", "GPU"))
