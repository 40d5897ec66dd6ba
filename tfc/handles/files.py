"""Writing a file so that a failure or a kill leaves the earlier one whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tfc.errors import Error, from_os_error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that is renamed to `path` when the block ends without an error."""
    target = os.path.realpath(path)
    temporary = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise from_os_error(error, f"write {os.fspath(path)}") from None
    finally:
        with suppress(OSError):
            os.remove(temporary)
