"""Keeping a command from replacing a file that it reads."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable

from tfc.errors import InvalidArgumentError


def input_files(args: argparse.Namespace) -> list[str]:
    """Return the files that the words FILE and NAME=FILE name."""
    words = getattr(args, "values", ())
    paths = (w if os.path.exists(w) else os.path.expanduser(w.partition("=")[2]) for w in words)
    return list(filter(os.path.isfile, paths))


class Spared:
    """The files that a command reads. Each is known by its inode, so under any name or link."""

    def __init__(self, args: argparse.Namespace, model_files: Iterable[str] = ()) -> None:
        self._roles: dict[tuple[int, int], str] = {}
        given = vars(args)
        self.add(input_files(args), "an input")
        if any("-" in (word, word.partition("=")[2]) for word in given.get("values", ())):
            self.add(["/dev/stdin"], "an input")  # The shell may have opened a file there.
        self.add([given.get("labels")], "the labels")
        read = [given.get("config"), args.custom_layers, *(args.op_libraries or ())]
        self.add(read, "a file that the load reads")
        self.add([args.checkpoint, *model_files], "part of the model")
        self.add([args.model, os.path.join(args.model, "saved_model.pb")], "the model itself")

    def add(self, paths: Iterable[str | None], role: str) -> None:
        """Note those of `paths` that are files. `role` is what an error calls them."""
        self._roles.update((inode, role) for path in paths if path and (inode := _inode(path)))

    def __contains__(self, path: str) -> bool:
        return _inode(path) in self._roles

    def check(self, target: str) -> None:
        """Raises `InvalidArgumentError` if writing `target` would replace one of the files."""
        if (inode := _inode(target)) and inode in self._roles:
            raise InvalidArgumentError(
                f"{target} is {self._roles[inode]}, which saving would replace; write to another "
                "file"
            )


def _inode(path: str) -> tuple[int, int] | None:
    """A terminal or a pipe is not replaced, so it has none."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino or hash(os.path.realpath(path))  # Some disks count none.
