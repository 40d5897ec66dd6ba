"""Running the kernels' jobs in another process: any variant, guarded, sanitized or emulated."""

import ctypes
import hashlib
import importlib.util
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import build_ffi
from tfc.native import library

MACHINES = ("baseline", "avx2", "baseline-sanitized", "avx2-sanitized", "neon")
_KERNELS = ("Resize", "Pick", "Vote", "Lrn", "Recur")
_PROGRAM = Path(__file__).with_name("remote.c")
_ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def command_for(machine, cache):
    """Return the command that serves jobs on one of `MACHINES`. It is built in `cache`."""
    if sys.platform != "linux":
        pytest.skip("the program that runs jobs elsewhere is for Linux")
    variant, _, sanitized = machine.partition("-")
    if variant == "avx2" and not library.opened("baseline").lib.tfc_has_avx2():
        pytest.skip("this CPU has no AVX2")
    sources, emulator = sorted(build_ffi.SOURCES.glob("*.c")), []
    if sanitized:
        if not _gcc_sanitizes():
            pytest.skip("needs GCC 12 or later with its sanitizers (Debian: gcc)")
        features = build_ffi.VARIANTS[platform.machine()][variant]
        build = ["gcc", "-Og", "-g1", "-Wno-psabi", *_SANITIZERS, *features, *sources]
    elif not importlib.util.find_spec("ziglang"):
        pytest.skip("needs the ziglang package")
    elif variant == "neon":
        if not (shutil.which("qemu-aarch64") and _ARM_LIBRARIES.exists()):
            pytest.skip("needs qemu and Arm's C library (Debian: qemu-user, libc6-arm64-cross)")
        emulator = [shutil.which("qemu-aarch64"), "-L", _ARM_LIBRARIES]
        build = [*build_ffi.COMPILER, "-target", "aarch64-linux-gnu.2.17", "-O2", "-s", *sources]
    else:  # The very library that users run.
        shipped = [library.FOLDER / f"{variant}.so", f"-Wl,-rpath,{library.FOLDER}"]
        build = [*build_ffi.COMPILER, "-target", build_ffi.native_target(), "-O2", "-s", *shipped]
    build += [*build_ffi.FLAGS, "-pthread", "-lm"]
    build += [f"-I{build_ffi.SOURCES}", _PROGRAM]
    text = b"".join(path.read_bytes() for path in [_PROGRAM, *sorted(build_ffi.SOURCES.iterdir())])
    program = cache / f"{machine}-{hashlib.sha256(text + repr(build).encode()).hexdigest()[:16]}"
    if not program.exists():
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            subprocess.run([*map(str, build), "-o", f"{folder}/program"], check=True)
            Path(folder, "program").replace(program)
    return [*emulator, str(program)]


def _gcc_sanitizes():
    probe = b"#if __GNUC__ >= 12 && !__clang__\nint main(void) {}\n#endif"
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", *_SANITIZERS, "-xc", "-", "-o", f"{folder}/probe"]
        return (
            shutil.which("gcc")
            and not subprocess.run(command, input=probe, capture_output=True).returncode
        )


class Remote:
    """Its `run` stands in for `Job.run`. A crash fails the test, with the program's report."""

    def __init__(self, command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env={"ASAN_OPTIONS": "detect_leaks=0"}, **pipes)
        self.jobs = 0

    def run(self, given, data):
        name, threads = given.struct, given.threads
        fields = dict(given.fields)
        for key, array in data.items():
            fields[key] = fields[key] | {"data": array} if key in fields else array
        ffi, buffers = library.opened().ffi, []
        job = ffi.new(f"{name} *", _without_buffers(fields, (), buffers))
        self.jobs += 1
        header = _KERNELS.index(name), threads, ffi.sizeof(name), len(buffers), self.jobs % 3 == 0
        message, sent = [struct.pack("5q", *header), bytes(ffi.buffer(job))], []
        for path, value in buffers:
            if isinstance(value, np.ndarray):
                memory, start = _memory_of(value)
            else:
                memory, start = np.zeros(threads * value.size, np.uint8), 0
            is_sent = isinstance(value, np.ndarray) or value.zeroed
            message += [struct.pack("4q", ffi.offsetof(name, *path), start, memory.size, is_sent)]
            if is_sent:
                message.append(memory.tobytes())
                sent.append((memory, memory.copy()))
        self.process.stdin.write(b"".join(message))
        self.process.stdin.flush()
        for memory, before in sent:
            after = np.frombuffer(self.process.stdout.read(memory.size), np.uint8)
            assert after.size == memory.size, f"{name} ended with status {self.process.wait()}"
            # Two arrays of a job may share memory, of which each has had its own copy.
            if (changed := after != before).any():
                memory[changed] = after[changed]


def _without_buffers(value, path, buffers):
    if isinstance(value, np.ndarray | library.Scratch):
        buffers.append((path, value))
        return library.opened().ffi.NULL if isinstance(value, np.ndarray) else {"size": value.size}
    if isinstance(value, dict):
        return {key: _without_buffers(item, (*path, key), buffers) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_buffers(item, (*path, i), buffers) for i, item in enumerate(value)]
    return value


def _memory_of(array):
    """Return the bytes from an array's lowest to its highest, and where its first item lies."""
    if not array.size:
        return np.zeros(0, np.uint8), 0
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(array.ctypes.data - start), "B"), start


def scrambled(rng, x):
    """Return the same values with other strides: permuted, reversed, spaced out or misaligned."""
    if rng.random() < 0.3:
        return x
    order = rng.permutation(x.ndim) if rng.random() < 0.4 else np.arange(x.ndim)
    steps = rng.choice([1, 1, 1, -1, 2, -2], x.ndim)
    shape = [x.shape[axis] * abs(steps[axis]) for axis in order]
    shift = int(rng.random() < 0.2)
    memory = np.zeros(shift + x.itemsize * int(np.prod(shape)), np.uint8)[shift:]
    view = memory.view(x.dtype).reshape(shape).transpose(np.argsort(order))
    view = view[tuple(slice(None, None, step) for step in steps)]
    view[...] = x
    return view
