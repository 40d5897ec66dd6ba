"""Running tests in a child process, where a crash or a hang fails one test and not the suite."""

import atexit
import faulthandler
import fcntl
import functools
import json
import os
import runpy
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
_UNSHARE = ("unshare", "--map-root-user", "--net")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SECONDS = 180


class Child:
    """A decorator for tests, which then share one process for as long as it lives.

    Parameters and fixtures reach it as JSON.
    With `isolated`, it has a network namespace with only loopback, where the machine allows one.
    """

    def __init__(self, isolated=False, env=None):
        self._isolated, self._env = isolated, env or {}
        self._process = None
        atexit.register(self.stop)

    def __call__(self, function):
        @functools.wraps(function)
        def test(**parameters):
            self._run(function, parameters)

        return test

    def stop(self):
        """End the process as a program would end, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with process, self._log:
            try:
                process.communicate(timeout=30)
            finally:
                process.kill()
        return process.returncode

    def _run(self, function, parameters):
        __tracebackhide__ = True
        if self._process is None:
            self._start(function.__code__.co_filename)
        print(json.dumps([function.__name__, parameters]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            self._log.seek(0)
            log = self._log.read()[-4000:]
            pytest.fail(f"the process ended with status {self.stop()}\n{log}", pytrace=False)
        outcome, text = json.loads(line)
        if outcome == "skipped":
            pytest.skip(text)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)

    def _start(self, path):
        command = [sys.executable, "-m", "tests.children", path]
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            isolated(command) if self._isolated else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=ROOT,
            env={**os.environ, **self._env},
        )


def isolated(command):
    """Return `command` changed to run with loopback as its only network, if that is allowed."""
    if not has_namespaces():
        return command
    return [*_UNSHARE, sys.executable, __file__, "--loopback", *map(str, command)]


@functools.cache
def has_namespaces():
    try:
        command = [*_UNSHARE, sys.executable, __file__, "--loopback", "true"]
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def _exec_with_loopback(command):
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.execvp(command[0], command)


def _serve(path):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    tests = runpy.run_path(path)
    for line in sys.stdin:
        name, parameters = json.loads(line)
        faulthandler.dump_traceback_later(_SECONDS, exit=True)
        try:
            tests[name].__wrapped__(**parameters)
            reply = "passed", ""
        except pytest.skip.Exception as reason:
            reply = "skipped", str(reason)
        except BaseException:
            reply = "failed", traceback.format_exc()
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--loopback":
        _exec_with_loopback(sys.argv[2:])
    _serve(sys.argv[1])
