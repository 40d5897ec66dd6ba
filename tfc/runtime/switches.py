"""Everything that tfc does to the process as a whole. docs/serving.md has the same list."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tfc.capi import cuda
from tfc.scoped_effects import (
    LOG_LEVEL,
    after_fork,
    environment_default,
    own_the_process,
    quiet,
    renew_after_fork,
)

__all__ = [
    "SWITCHES",
    "after_fork",
    "bypassing_proxy",
    "own_the_process",
    "quiet",
    "renew_after_fork",
    "set_up_cuda",
    "starting_runtime",
    "worker_environment",
    "xla_cuda_folder",
]

_OWN_THREAD_POOLS = "TF_OVERRIDE_GLOBAL_THREADPOOL"
_NO_PROXY = "no_grpc_proxy"
_XLA_FLAGS = "XLA_FLAGS"

SWITCHES = (
    LOG_LEVEL,  # By `quiet`, which is also around the opening of the library.
    "stderr",  # Likewise, and by `muted_c_stderr` as LiteRT opens.
    _OWN_THREAD_POOLS,
    _NO_PROXY,
    _XLA_FLAGS,
    "CUDA libraries",
    "fork handlers",
    "the C heap",  # By `handles.mapped.trim_heap`.
)

_LOOPBACK = "localhost,127.0.0.1,::1"
_CUDA_FOLDER_FLAG = "--xla_gpu_cuda_data_dir="


@contextmanager
def starting_runtime() -> Iterator[None]:
    """Set what TensorFlow reads once, as it makes its first session."""
    # Without the switch, the first session's thread count would bind all later ones.
    with environment_default(_OWN_THREAD_POOLS, "1"), quiet():
        yield


def bypassing_proxy(target: str) -> AbstractContextManager[None]:
    """gRPC would send even loopback traffic to the proxy that the environment names."""
    proxied = any(name in os.environ for name in ("grpc_proxy", "https_proxy", "http_proxy"))
    if proxied and re.match(r"grpc://(localhost|127\.0\.0\.1|\[::1\]):", target):
        return environment_default(_NO_PROXY, _LOOPBACK)
    return nullcontext()


def worker_environment() -> dict[str, str]:
    """Return the environment for a worker process of a local cluster."""
    return {**os.environ, _NO_PROXY: _LOOPBACK}


def set_up_cuda() -> dict[str, str]:
    """Make NVIDIA's wheels known to libtensorflow and XLA. Return why any library did not open."""
    flags, folder = os.environ.get(_XLA_FLAGS, ""), cuda.wheel_compiler_folder()
    # XLA reads its flags at some later time, so they stay set. Without a dash they name a file.
    if folder and xla_cuda_folder() is None and (flags.strip() or "-").startswith("-"):
        quoted = f'"{folder}"' if re.search(r"\s", folder) else folder
        os.environ[_XLA_FLAGS] = f"{flags} {_CUDA_FOLDER_FLAG}{quoted}".lstrip()
    return cuda.preload()


def xla_cuda_folder() -> str | None:
    """Return the CUDA installation that XLA's flags name, if they name one."""
    pattern = _CUDA_FOLDER_FLAG + r"""("[^"]*"|'[^']*'|\S*)"""
    found = re.search(pattern, os.environ.get(_XLA_FLAGS, ""))
    return found[1].strip("\"'") if found else None
