"""Build what the package needs of C: the declarations for cffi, and the kernels.

Declarations use cffi's out-of-line ABI mode, so they are plain Python and nothing is parsed at
import. The kernels are compiled by Zig's C compiler, which comes as a wheel, so the machine needs
none. The package build runs this; so does `python build_ffi.py`.
"""

import os
import platform
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

import cffi

ROOT = Path(__file__).resolve().parent
SOURCES = ROOT / "tfc" / "native" / "src"
COMPILER = (sys.executable, "-m", "ziglang", "cc")
# Nothing is fused unless the source says so, or bits would depend on how a loop was cut.
FLAGS = ("-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra", "-Wshadow")
VARIANTS = {
    "x86_64": {"baseline": (), "avx2": ("-mavx2", "-mfma")},
    "aarch64": {"baseline": ()},  # Which has NEON.
}


def declare(module: str, headers: Iterable[Path], destination: Path) -> None:
    """Write the module that holds the headers' declarations."""
    builder = cffi.FFI()
    for header in headers:
        text = header.read_text(encoding="utf-8")
        builder.cdef(re.sub(r"(?m)^#(pragma|include) .*", "", text))
    builder.set_source(module, None)
    builder.compile(tmpdir=str(destination))


def native_target() -> str:
    """Return Zig's name for this Python's platform, with a C library that old systems have too."""
    name = sysconfig.get_platform() if sys.platform == "win32" else platform.machine()
    machine = {"win-amd64": "x86_64", "win-arm64": "aarch64", "arm64": "aarch64"}.get(name, name)
    if machine not in VARIANTS:
        raise SystemExit(f"tfc's kernels are for x86-64 and 64-bit Arm; this machine is {name}")
    linux = "linux-gnu.2.17" if platform.libc_ver()[0] == "glibc" else "linux-musl"
    systems = {"linux": linux, "darwin": "macos.11.0", "win32": "windows-gnu"}
    return f"{machine}-{systems.get(sys.platform, 'native')}"


def compile_kernels(folder: Path, target: str, *flags: str) -> None:
    """Write a library into `folder` for each variant of `target`."""
    folder.mkdir(parents=True, exist_ok=True)
    # A running program may have an old file mapped, so that is replaced and not written over.
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as temporary:
        # Zig would keep its caches in the home folder, which a build may not have.
        caches = {f"ZIG_{kind}_CACHE_DIR": temporary for kind in ("GLOBAL", "LOCAL")}
        for variant, features in VARIANTS[target.partition("-")[0]].items():
            built = Path(temporary, f"{variant}.{'dll' if 'windows' in target else 'so'}")
            options = ["-target", target, *FLAGS, *features, *flags, "-O2", "-s", "-fPIC"]
            files = [*sorted(SOURCES.glob("*.c")), "-pthread", "-lm", "-o", built]
            command = [*COMPILER, *options, "-shared", *map(str, files)]
            subprocess.run(command, check=True, env=os.environ | caches)
            built.replace(folder / built.name)


def build(destination: Path = ROOT) -> None:
    """Write each `_ffi.py` and tfc/native/lib/ below `destination`."""
    headers = (ROOT / "tfc" / "capi" / "headers").glob("*.h")
    # Every other header uses the types, so they go first.
    ordered = sorted(headers, key=lambda path: (path.name != "types.h", path.name))
    declare("tfc.capi._ffi", ordered, destination)
    declare("tfc.lite._ffi", (ROOT / "tfc" / "lite" / "headers").glob("*.h"), destination)
    declare("tfc.native._ffi", [SOURCES / "kernels.h"], destination)
    compile_kernels(destination / "tfc" / "native" / "lib", native_target())


def check() -> None:
    """Compile every variant for Linux, with warnings as errors."""
    with tempfile.TemporaryDirectory() as folder:
        for machine in VARIANTS:
            compile_kernels(Path(folder), f"{machine}-linux-gnu.2.17", "-Werror")


if __name__ == "__main__":
    check() if sys.argv[1:] == ["--check"] else build()
