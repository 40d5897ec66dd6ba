"""Unpacking a compressed file or an archive, strictly inside one folder."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from typing import IO, Any

from tfc.errors import Error, ModelFormatError, ResourceExhaustedError, is_disk_full
from tfc.formats import parsing
from tfc.graphdef import limits, sniffing

_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bz2": bz2.open, "lzma": lzma.open}
_CHUNK = 2**20
_BROKEN = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,  # A password, or a rare method.
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


class Unpacker:
    """Unpacks into `root`, with one budget for all the archives of a model, nested ones too."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._limit, self._free = limits.UNPACKED_BYTES, shutil.disk_usage(root).free
        self._bytes = self._members = self._count = 0

    def unpack(self, path: str, kind: str, label: str) -> str:
        """Return the folder that an archive became, or the file that a compressed one did."""
        self._count += 1
        target = os.path.join(self._root, str(self._count))
        try:
            if kind == "zip":
                self._unzip(path, target, label)
                return target
            with _OPENERS.get(kind, open)(path, "rb") as stream:
                head = stream.read(sniffing.HEAD_BYTES)
                stream.seek(0)
                if sniffing.archive_kind(head) == "tar":
                    self._untar(stream, target, label)
                    while stream.read(_CHUNK):  # The checksum is at the very end.
                        self._count_against_limits(_CHUNK, label)
                else:
                    self._decompress(stream, head, target, label)
        except _BROKEN as error:
            if isinstance(error, Error):
                raise
            if is_disk_full(error):
                raise self._no_room(label) from None
            raise ModelFormatError(
                f"{label} is a {kind} file that cannot be unpacked ({error}). "
                "It may be truncated or corrupt; download it again."
            ) from None
        return target

    def _decompress(self, stream: IO[bytes], head: bytes, target: str, label: str) -> None:
        is_archive = sniffing.archive_kind(head)
        # Look before inflating gigabytes of something else.
        starts = (b"\n", b"\x08", b"\x12", sniffing.HDF5)
        is_model = head.startswith(starts) or sniffing.is_tflite(head)
        if not (is_archive or sniffing.text_of(head) or is_model):
            raise sniffing.refusal(head, len(head), f"the content of {label}")
        with open(target, "wb") as file:
            while chunk := stream.read(_CHUNK):
                self._count_against_limits(len(chunk), label)
                if not is_archive:
                    parsing.check_size(file.tell() + len(chunk), f"the content of {label}")
                file.write(chunk)

    def _unzip(self, path: str, target: str, label: str) -> None:
        os.mkdir(target)
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if any(name.rpartition("/")[2] == "data.pkl" for name in names):
                raise ModelFormatError(f"{label} is {sniffing.PYTORCH}")
            members = archive.infolist()
            for member in members:  # A reader never gives more than the declared size.
                self._count_against_limits(member.file_size, label, members=1)
            for member in members:
                name = member.filename.replace("\\", "/")
                if not name.endswith("/") and not stat.S_ISLNK(member.external_attr >> 16):
                    with archive.open(member) as stream:
                        _write(stream, target, name, label)

    def _untar(self, stream: IO[bytes], target: str, label: str) -> None:
        os.mkdir(target)
        regular: dict[str, tarfile.TarInfo] = {}
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                self._count_against_limits(member.size, label, members=1)
                # No link or device is made, so nothing can point outside the folder.
                original = regular.get(member.linkname) if member.islnk() else member
                if original and original.isreg() and (content := archive.extractfile(original)):
                    self._count_against_limits(original.size - member.size, label)
                    regular[member.name] = original
                    _write(content, target, member.name, label)

    def _count_against_limits(self, size: int, label: str, members: int = 0) -> None:
        self._bytes += size
        self._members += members
        if self._bytes > self._limit or self._members > limits.ARCHIVE_MEMBERS:
            raise ModelFormatError(
                f"{label} unpacks to more than the limit of {self._limit / 2**30:.1f} GiB or "
                f"{limits.ARCHIVE_MEMBERS} files. If you trust it, unpack it yourself and load "
                "the result."
            )
        if self._bytes > self._free:
            raise self._no_room(label)

    def _no_room(self, label: str) -> Error:
        return ResourceExhaustedError(
            f"cannot unpack {label}: the disk of the temporary folder "
            f"{os.path.dirname(self._root)} is full. Free some space, or set TMPDIR to another."
        )


def _write(stream: IO[bytes], folder: str, name: str, label: str) -> None:
    path = os.path.abspath(os.path.join(folder, name))
    if not path.startswith(os.path.abspath(folder) + os.sep):
        raise ModelFormatError(
            f"{label} holds the path {name!r}, which leads outside the archive. Do not trust it."
        )
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        shutil.copyfileobj(stream, file, _CHUNK)
