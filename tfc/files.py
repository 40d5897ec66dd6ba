"""Reading text, and replacing files so that a failure or a kill leaves the earlier ones whole.

A writer works in a staging folder of its own beside its target, and renames what is finished into
place. The folder's name says which process owns it, and that process holds a lock in it. So later
writers can tell what a killed one left from what a live one needs, with or without working locks.
"""

from __future__ import annotations

import codecs
import errno
import os
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

from tfc.errors import Error, InvalidArgumentError, from_os_error

UNDECODED = "\udbff"  # Stands for bytes that are not valid text. No valid text holds a surrogate.
codecs.register_error("tfc.undecoded", lambda error: (UNDECODED, getattr(error, "end", 0)))

_STAGING = ".tfc-saving"
_OWNER = re.compile(r"\.tfc-saving-(\w{8})-(\d{1,9})-\w+")
_TURN = ".turn"
# Seconds without a sign of life, after which a writer that cannot be asked is given up.
_TURN_SECONDS, _UNLOCKED_SECONDS, _UNKNOWN_SECONDS = 60, 3600, 86400


def read_bytes(path: str, most: int = -1) -> bytes:
    """Return a file's content, or its first `most` bytes."""
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise from_os_error(error, f"read {path}") from None


def decode(data: bytes, encoding: str | None = None) -> str:
    """Return text by its byte-order mark, or else by `encoding`, which is UTF-8 by default.

    Bytes that are not valid become `UNDECODED`. Give the text that is used to `valid`.
    """
    import webencodings

    return str(webencodings.decode(data, codec(encoding or "utf-8"), "tfc.undecoded")[0])


def codec(name: str) -> Any:
    """Return the encoding that the web or Python calls so. Raises `InvalidArgumentError`."""
    import webencodings

    if known := webencodings.lookup(name):
        return known
    try:
        "".encode(name)  # Not every codec of Python's is for text.
    except (LookupError, ValueError):
        raise InvalidArgumentError(
            f"there is no text encoding {name!r}; expected one like utf-8, cp1252 or shift_jis"
        ) from None
    return webencodings.Encoding(name, codecs.lookup(name))


def valid(text: str, origin: str, line: int | None = 1, advice: str | None = None) -> str:
    """Return decoded text, or raise `InvalidArgumentError` if some of its bytes were not valid.

    `line` is where it starts in `origin`, if known. `advice` is for where no `encoding` applies.
    """
    if (at := text.find(UNDECODED)) < 0:
        return text
    if line is not None:
        line += text.count("\n", 0, at)
        origin = f"{origin}, line {line}"
    start = max(text.rfind("\n", 0, at) + 1, at - 20)
    shown = text[start : at + 20].partition("\n")[0].strip().replace(UNDECODED, "?")
    advice = advice or (
        "Name the file's encoding, as in '--encoding cp1252' (encoding= in Python), or save it "
        "as UTF-8."
    )
    raise InvalidArgumentError(
        f"{origin}: {shown!r} has bytes that are not valid in the encoding that it "
        f"was read with. {advice}"
    )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` when the block ends without an error.

    The mode is kept, a link is written through, and a pipe or device is written directly.
    """
    given = os.fspath(path)
    if os.path.exists(given) and not os.path.isfile(given):
        with _writing(given), open(given, "wb") as file:
            yield file
        return
    target = os.path.realpath(given)
    with staging(os.path.dirname(target), given) as scratch:
        with open(staged := new_name(scratch), "xb") as file:
            yield file
        sync(staged)
        put(staged, target)


@contextmanager
def staging(folder: str, what: str, *, create: bool = False) -> Iterator[str]:
    """Yield a private folder in `folder`, after clearing those of writers that were killed.

    A file operation that fails in the block becomes a `tfc.Error` about `what`.
    """
    name = f"{_STAGING}-{_machine()}-{os.getpid()}-{os.urandom(6).hex()}"
    scratch = os.path.join(folder, name)
    with _writing(what), ExitStack() as stack:
        if create:
            os.makedirs(folder, exist_ok=True)
        os.mkdir(scratch, 0o700)
        stack.callback(remove_quietly, scratch)
        # Some file systems grant a lock to all who ask, so it is tried twice.
        if stack.enter_context(_try_lock(scratch)):
            with _try_lock(scratch) as again:
                if again is False:
                    _touch(os.path.join(scratch, "locked"))
        _clear_dead(scratch)
        yield scratch


@contextmanager
def taking_turn(scratch: str) -> Iterator[None]:
    """Keep the other writers of a staging folder's parent out of such a block.

    Each raises a flag and then looks for the others', and steps back if it sees one. Unlike one
    shared lock file, that needs no working locks, and nobody has to break a dead writer's.
    """
    flag = scratch + _TURN
    try:
        while True:
            _touch(flag)
            if not any(_has_turn(other, scratch) for other in _clear_dead(scratch)):
                break
            os.remove(flag)
            time.sleep(os.urandom(1)[0] / 10_000)
        yield
    finally:
        remove_quietly(flag)


def put(staged: str, target: str) -> None:
    """Rename a staged file or folder to `target`, with the mode of the file that it replaces.

    A link at `target` is itself replaced. The step is on the disk before this returns.
    """
    copy_mode(target, staged)
    try:
        os.replace(staged, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with staging(os.path.dirname(target), target) as scratch:  # Behind a link to another disk.
            put(stage_copy(staged, scratch), target)
    with suppress(OSError):  # Not every system can open or flush a folder.
        sync(os.path.dirname(target))


def put_bytes(data: bytes, target: str, scratch: str) -> None:
    """Make `data` the contents of `target`, as `put` does."""
    put(stage_bytes(data, scratch), target)


def stage_bytes(data: bytes, scratch: str) -> str:
    """Write a new file in a staging folder, and return its path once it is on the disk."""
    with open(staged := new_name(scratch), "xb") as file:
        file.write(data)
    sync(staged)
    return staged


def stage_copy(source: str, scratch: str, *, link: bool = False) -> str:
    """Copy a file or folder into a staging folder, by a hard link if allowed; return its path."""
    import shutil

    def copy(original: str, staged: str) -> None:
        shutil.copyfile(original, staged)
        sync(staged)
        if link:
            copy_mode(original, staged)

    staged = new_name(scratch)
    if os.path.isdir(source):
        shutil.copytree(source, staged, copy_function=copy)
    elif link:
        with suppress(OSError):  # FAT and some network file systems have no hard links.
            os.link(source, staged)
    if not os.path.exists(staged):
        copy(source, staged)
    return staged


def new_name(scratch: str) -> str:
    """Return an unused path in a staging folder."""
    return os.path.join(scratch, os.urandom(6).hex())


def copy_mode(old: str, new: str) -> None:
    """Give `new` the permissions of `old` if that exists, and its owner as far as we may."""
    if not os.path.exists(old):
        return
    wanted, present = os.stat(old), os.stat(new)
    same_owner = wanted.st_uid == present.st_uid and wanted.st_gid == present.st_gid
    if sys.platform != "win32" and not same_owner:
        with suppress(OSError):
            os.chown(new, -1, wanted.st_gid)
            os.chown(new, wanted.st_uid, -1)
    same_kind = stat.S_IFMT(wanted.st_mode) == stat.S_IFMT(present.st_mode)
    if same_kind and wanted.st_mode != present.st_mode:
        os.chmod(new, stat.S_IMODE(wanted.st_mode))


def sync(path: str) -> None:
    """Wait until a file is on the disk."""
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """Remove a file, link or folder, if there is one."""
    import shutil

    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def remove_quietly(path: str) -> None:
    """Remove what nobody needs. If that fails, it is left for a later writer."""
    import shutil

    shutil.rmtree(path, ignore_errors=True)  # Another writer may be removing it too.
    with suppress(OSError):
        os.remove(path)


@contextmanager
def _writing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise from_os_error(error, f"write {what}") from None


def _touch(path: str) -> None:
    with open(path, "wb"):
        pass


def _machine() -> str:
    """Name the host and container within which a process id means something."""
    import socket

    name = socket.gethostname()
    with suppress(OSError):
        name += os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(os.fsencode(name)):08x}"


@contextmanager
def _try_lock(scratch: str) -> Iterator[bool | None]:
    """Yield whether a staging folder's lock was free and is now held; None if locking fails."""
    import filelock

    # A lock that is only a file would outlive a killed owner.
    knows_soft = hasattr(filelock.BaseFileLock, "fallback_to_soft")
    options: dict[str, Any] = {"fallback_to_soft": False} if knows_soft else {}
    lock = filelock.FileLock(os.path.join(scratch, "lock"), timeout=0, **options)
    got: bool | None = True
    try:
        lock.acquire()
    except filelock.Timeout:
        got = False
    except (OSError, NotImplementedError):
        got = None
    try:
        yield got
    finally:
        if got:
            with suppress(OSError):
                lock.release()


def _clear_dead(scratch: str) -> list[str]:
    """Remove the staging folders of dead writers beside this one, and return the others."""
    folder, own = os.path.split(scratch)
    try:
        names = os.listdir(folder)
    except PermissionError:  # A drop box may be written but not read.
        return []
    live = []
    for name in {name.removesuffix(_TURN) for name in names if name.startswith(_STAGING)} - {own}:
        if _is_dead(other := os.path.join(folder, name), scratch):
            remove_quietly(other + _TURN)
            remove_quietly(other)
        else:
            live.append(other)
    return live


def _is_locked(other: str, own: str) -> bool | None:
    """Whether another writer holds its lock; None unless locks work for both of us."""
    if not all(os.path.exists(os.path.join(scratch, "locked")) for scratch in (other, own)):
        return None
    with _try_lock(other) as got:
        pass
    if not os.path.exists(os.path.join(other, "locked")):
        remove_quietly(other)  # It finished meanwhile, and trying its lock made the folder anew.
    return None if got is None else not got


def _is_dead(other: str, own: str) -> bool:
    if not os.path.isdir(other):
        return True
    owner = _OWNER.fullmatch(os.path.basename(other))
    local = owner is not None and owner[1] == _machine()
    if owner is not None and local and not _is_running(int(owner[2])):
        return True
    locked = _is_locked(other, own)
    if locked or local:
        return locked is False
    # A lock may not reach across hosts, so a free one is not proof.
    return _idle_seconds(other) > (_UNKNOWN_SECONDS if locked is None else _UNLOCKED_SECONDS)


def _has_turn(other: str, own: str) -> bool:
    if not os.path.exists(flag := other + _TURN):
        return False
    return _idle_seconds(flag) < _TURN_SECONDS or bool(_is_locked(other, own))


def _is_running(pid: int) -> bool:
    if sys.platform == "win32":  # There, signal 0 is Ctrl-C; and the lock always works.
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def _idle_seconds(path: str) -> float:
    """Return how long ago a file, or anything but the lock in a folder, last changed."""
    try:
        names = os.listdir(path) if os.path.isdir(path) else []
        paths = [os.path.join(path, name) for name in names if name != "lock"] or [path]
        return time.time() - max(map(os.path.getmtime, paths))
    except OSError:
        return 0.0


def absolute_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as it is meant now, with "~" spelt out."""
    expanded = os.path.expanduser(os.fsdecode(path))
    # Not abspath, which drops the final slash that names a checkpoint's empty prefix.
    return expanded if os.path.isabs(expanded) else os.path.join(os.getcwd(), expanded)
