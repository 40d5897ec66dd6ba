"""Giving libtensorflow a link in place of a path that it would read as a pattern."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Mapping

from tfc.errors import FailedPreconditionError, from_os_error
from tfc.files import remove_quietly, stage_copy

_WILDCARD = re.compile(r"[*?\[]" if os.sep == "\\" else r"[*?\[\\]")


def is_pattern(path: str) -> bool:
    """Whether libtensorflow would take some of a path for wildcards. It has no escape for them."""
    return _WILDCARD.search(path) is not None


def literal_path(path: str, owner: object) -> str:
    """Return `path`, or if it has wildcards a link to it that lasts as long as `owner`."""
    if not is_pattern(path):
        return path
    return os.path.join(linked({"link": os.path.realpath(path)}, owner), "link")


def linked(targets: Mapping[str, str], owner: object) -> str:
    """Return a folder without wildcards in its path, with a link of each name to its target."""
    import tempfile

    places = (tempfile.gettempdir(), "/tmp", "/var/tmp")
    place = next((p for p in places if os.path.isdir(p) and not is_pattern(p)), None)
    if place is None:
        raise FailedPreconditionError(
            f"libtensorflow would read {places[0]} as a pattern. Set TMPDIR to a plainer path."
        )
    try:
        folder = tempfile.mkdtemp(prefix="tfc-", dir=place)
        weakref.finalize(owner, _remove_own, folder, os.getpid())
        for name, target in targets.items():
            try:
                os.symlink(target, os.path.join(folder, name))
            except OSError:  # On Windows, links need a privilege.
                os.rename(stage_copy(target, folder, link=True), os.path.join(folder, name))
    except OSError as error:
        raise from_os_error(error, f"link to {', '.join(targets.values())}") from None
    return folder


def _remove_own(folder: str, pid: int) -> None:
    if os.getpid() == pid:  # A forked child that exits must leave its parent's links alone.
        remove_quietly(folder)
