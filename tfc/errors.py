"""The exceptions: one for each TensorFlow status code, and tfc's own.

Each derives from `Error` and from the builtin that Python code would catch in its place.
"""

from __future__ import annotations

import errno
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CallError",
    "CancelledError",
    "ClosedError",
    "ConversionError",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "ForkError",
    "GradientError",
    "InternalError",
    "InvalidArgumentError",
    "LibraryError",
    "MissingFileError",
    "ModelFormatError",
    "ModelWarning",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]


class Error(Exception):
    """Base of every tfc exception. `code` is the TensorFlow status code that fits it."""

    code: ClassVar[int] = 2

    def __str__(self) -> str:
        # KeyError would print its message in quotes.
        return Exception.__str__(self)


class CancelledError(Error, RuntimeError):
    """The run was cancelled, usually because its session was closed."""

    code = 1


class UnknownError(Error, RuntimeError):
    """TensorFlow gave no closer cause."""

    code = 2


class InvalidArgumentError(Error, ValueError):
    """An argument, a feed or a graph is not valid."""

    code = 3


class DeadlineExceededError(Error, TimeoutError):
    """The time-out passed before the run ended."""

    code = 4


class NotFoundError(Error, KeyError):
    """A name (of a tensor, op, attribute, variable or signature) does not exist."""

    code = 5


class AlreadyExistsError(Error, ValueError):
    """What was to be created is there already."""

    code = 6


class PermissionDeniedError(Error, PermissionError):
    """The process may not read or write a file or resource."""

    code = 7


class ResourceExhaustedError(Error, MemoryError):
    """Memory, disk space or another resource ran out."""

    code = 8


class FailedPreconditionError(Error, RuntimeError):
    """Something must happen first, such as initialising a variable."""

    code = 9


class AbortedError(Error, RuntimeError):
    """The work was given up, for instance because a worker restarted."""

    code = 10


class OutOfRangeError(Error, IndexError):
    """An index is out of range, or an input pipeline has reached its end."""

    code = 11


class UnimplementedError(Error, NotImplementedError):
    """This libtensorflow, or this device, cannot do it."""

    code = 12


class InternalError(Error, RuntimeError):
    """An invariant broke inside TensorFlow."""

    code = 13


class UnavailableError(Error, ConnectionError):
    """A worker or service cannot be reached."""

    code = 14


class DataLossError(Error, ValueError):
    """Stored data is cut short or corrupt."""

    code = 15


class UnauthenticatedError(Error, PermissionError):
    """Credentials are missing or wrong."""

    code = 16


class ConversionError(InvalidArgumentError, TypeError):
    """A value cannot become a tensor of the wanted dtype without changing its meaning."""


class CallError(InvalidArgumentError, TypeError):
    """An op or a model was called with too many, too few or unknown arguments."""


class ModelFormatError(InvalidArgumentError):
    """A file is not a model that tfc can open. The message says what it is instead."""


class MissingFileError(NotFoundError, FileNotFoundError):
    """A file or folder does not exist."""


class GradientError(UnimplementedError, LookupError):
    """A gradient cannot be built. The message names the op."""


class ClosedError(FailedPreconditionError, ValueError):
    """A handle was used after `close()`."""


class ForkError(FailedPreconditionError):
    """A forked child cannot run graphs, since TensorFlow's threads stayed in the parent."""


class LibraryError(Error, OSError):
    """libtensorflow is missing, too old, or cannot be opened."""

    code = 9


class ModelWarning(UserWarning):
    """A model opened, but holds something that its user should know of."""


PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_BY_CODE = {kind.code: kind for kind in Error.__subclasses__() if kind is not LibraryError}
_NO_ROOM = ("No space left on device", "Disk quota exceeded")


Said = tuple[str, type[Warning]]
_noted: ContextVar[list[Said] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_warnings() -> Iterator[list[Said]]:
    """Yield a list that gets the warnings which this thread gives in the block."""
    noted: list[Said] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the innermost caller outside tfc."""
    if (noted := _noted.get()) is not None:
        noted.append((message, category))
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def from_status(code: int, message: str) -> Error:
    """Return the exception for a TensorFlow status."""
    # TensorFlow has one code for memory and disk, and adds advice on memory to both.
    if code == ResourceExhaustedError.code and any(words in message for words in _NO_ROOM):
        message = f"the disk is full: {message.partition('Hint: If you want')[0].strip()}"
    return _BY_CODE.get(code, UnknownError)(message)


def is_disk_full(error: BaseException) -> bool:
    """Whether a file operation failed for lack of space, or of the user's share of it."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def from_os_error(error: OSError, action: str) -> Error:
    """Return the exception for a failed file operation; `action` is like "read model.pb"."""
    kind: type[Error] = FailedPreconditionError
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        kind = MissingFileError
    elif isinstance(error, PermissionError):
        kind = PermissionDeniedError
    elif is_disk_full(error):
        return kind(f"cannot {action}: the disk is full ({error.strerror})")
    return kind(f"cannot {action}: {error.strerror or error}")


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `name` most likely meant, if any is close."""
    import difflib

    folded = {choice.lower(): choice for choice in choices}
    wanted = name.lower()
    close = difflib.get_close_matches(wanted, folded, n=1)
    # A name typed without its scope, or cut short, is far away by edit distance.
    if not close and len(wanted) > 2:
        close = sorted((text for text in folded if wanted in text), key=len)
    return folded[close[0]] if close else None


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest choice, or an empty string."""
    best = nearest(name, choices)
    return f" Did you mean {best!r}?" if best else ""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more if texts else "none"
