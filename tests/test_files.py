import errno
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfc
from tests.saved import LOCKS, break_locks
from tfc import files
from tfc.cli.app import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, links and flock")

WRITER = """
import sys
from tests.saved import break_locks
from tfc import files
break_locks(setattr, sys.argv[2])
with files.replacing(sys.argv[1]) as file, files.taking_turn(file.name.rpartition("/")[0]):
    file.write(b"theirs")
    print(flush=True)
    sys.stdin.read()
"""


def write(path, data=b"new"):
    with files.replacing(path) as file:
        file.write(data)


def other_writer(path, locks):
    command = [sys.executable, "-c", WRITER, path, locks]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert child.stdout.readline()
    return child


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
def test_the_mode_is_kept_and_a_link_is_written_through(tmp_path, mode):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(mode)
    (link := tmp_path / "link").symlink_to("real")
    with files.replacing(link) as file:
        file.write(b"new")
        assert stat.S_IMODE(os.stat(os.path.dirname(file.name)).st_mode) == 0o700
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", mode)
    assert link.is_symlink() and sorted(os.listdir(tmp_path)) == ["link", "real"]


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path / "out", b"old")
    with pytest.raises(ZeroDivisionError), files.replacing(tmp_path / "out") as file:
        file.write(b"%d" % (1 // 0))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(tfc.MissingFileError, match=r"cannot write .*absent/out"):
        write(tmp_path / "absent" / "out")


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        write(pipe)
        assert received.result() == b"new"
    assert pipe.is_fifo()


@pytest.mark.parametrize("locks", ["working", "ENOLCK", "granted to all"])
def test_a_killed_writer_is_cleared_and_a_live_one_is_not(tmp_path, monkeypatch, locks):
    break_locks(monkeypatch.setattr, locks)
    with other_writer(tmp_path / "out", locks) as dead:
        dead.kill()
    assert len(left := set(os.listdir(tmp_path))) == 2
    with other_writer(tmp_path / "out", locks) as live:
        assert left.isdisjoint(os.listdir(tmp_path))
        write(tmp_path / "out")
    assert live.returncode == 0
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"theirs"]


def test_a_reused_process_id_does_not_keep_a_leftover(tmp_path):
    leftover = tmp_path / f".tfc-saving-{files._machine()}-{os.getpid()}-0"
    leftover.mkdir()
    (leftover / "locked").touch()
    write(tmp_path / "out")
    assert not leftover.exists()


def test_another_hosts_folder_goes_only_when_it_has_long_been_idle(tmp_path):
    (theirs := tmp_path / ".tfc-saving-00000000-1-0").mkdir()
    (theirs / "data").touch()
    write(tmp_path / "out")
    assert theirs.exists()
    os.utime(theirs / "data", (0, 0))
    write(tmp_path / "out")
    assert not theirs.exists()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("locks", LOCKS)
def test_turns_never_overlap(tmp_path, monkeypatch, locks):
    break_locks(monkeypatch.setattr, locks)
    inside = threading.Lock()

    def take(_):
        with files.staging(str(tmp_path), "it") as scratch, files.taking_turn(scratch):
            assert inside.acquire(blocking=False)
            time.sleep(0.002)
            inside.release()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(take, range(30)))
    assert not os.listdir(tmp_path)


def test_a_target_on_another_disk_is_staged_there(tmp_path, monkeypatch):
    (far := tmp_path / "far").mkdir()

    def replace(source, target, real=os.replace):
        if not source.startswith(str(far)):
            raise OSError(errno.EXDEV, "another disk")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with files.staging(str(tmp_path), "it") as scratch:
        files.put_bytes(b"new", str(far / "out"), scratch)
    assert [path.read_bytes() for path in far.iterdir()] == [b"new"]


def test_the_next_freeze_clears_a_killed_one_and_keeps_the_mode(g, tmp_path):
    g.neg(g.placeholder(tfc.float32, name="x"))
    (model := tmp_path / "in.pb").write_bytes(g.to_bytes())
    (out := tmp_path / "out.pb").touch(0o600)
    code = """
import os, sys
from tfc.cli.app import main
os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
main(sys.argv[1:])
"""
    arguments = ["freeze", str(model), str(out)]
    assert subprocess.run([sys.executable, "-c", code, *arguments]).returncode == -9
    assert len(os.listdir(tmp_path)) == 3 and not out.read_bytes()
    assert main(arguments) == 0
    assert len(os.listdir(tmp_path)) == 2 and tfc.load(out)(1.0) == -1
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
