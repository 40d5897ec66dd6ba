"""Signals, closed streams and full disks must not cost a run its results."""

import errno
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tfc.cli import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")
FILES = 2000


@pytest.fixture
def command(echo, tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(FILES):
        (tmp_path / "in" / f"{index:04}.json").write_text(f"[{index}]")
    return [sys.executable, "-m", "tfc", "run", echo((None,)), "in", "--json", "--save", "r.jsonl"]


def saved(folder):
    assert sorted(path.name for path in folder.iterdir()) == ["echo.pb", "in", "r.jsonl"]
    lines = (folder / "r.jsonl").read_text().splitlines()
    values = [json.loads(line)["outputs"]["y"] for line in lines]
    assert values == [[index] for index in range(len(values))]
    return len(values)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_results_so_far(command, number, tmp_path):
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(0.1)  # The pipe fills up, so the run cannot have ended.
        child.send_signal(number)
        child.communicate(timeout=60)
    assert child.returncode == 128 + number and 0 < saved(tmp_path) < FILES


@pytest.mark.parametrize("instead", [None, RuntimeError("cannot release un-acquired lock")])
def test_even_if_a_library_drops_or_replaces_it(command, instead, monkeypatch, tmp_path):
    def write(*_):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            if instead:
                raise instead from None

    monkeypatch.setattr("tqdm.tqdm.write", write)
    monkeypatch.chdir(tmp_path)
    assert app.main(command[3:]) == 128 + signal.SIGTERM and saved(tmp_path) == 1


@pytest.mark.parametrize("redirection", [">&-", "2>&-", ">&- 2>&-", ">/dev/full", "&>/dev/full"])
def test_a_closed_or_full_stream(command, redirection, tmp_path):
    shell = ["bash", "-c", f'exec "$@" {redirection}', "-", *command]
    done = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert saved(tmp_path) == FILES and "Traceback" not in done.stderr
    assert done.returncode == ("full" in redirection)
    assert ("disk is full" in done.stderr) == (redirection == ">/dev/full")


@pytest.mark.parametrize("name", ["out.npy", "out.json", "out.csv"])
def test_a_full_disk_is_named(cli, echo, monkeypatch, name, tmp_path):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model = echo((None,))
    (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    assert cli("run", model, "1,2", "--save", name).failed_with(name, "disk is full")
    assert (tmp_path / name).read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_full_temporary_folder_is_named(cli, echo, monkeypatch, tmp_path):
    (tmp_path / "echo.pb.gz").write_bytes(gzip.compress(echo((None,)).read_bytes()))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert cli("run", "echo.pb.gz", "1,2").failed_with("disk", "is full", "TMPDIR")
