"""`tfc.load(..., isolated=True)`: a model that lives in a child process."""

from __future__ import annotations

import os
import sys
from typing import Any

from tfc.errors import UnimplementedError, warn
from tfc.formats.fingerprints import Fingerprint
from tfc.formats.source import SourceLike
from tfc.models.arguments import absolute_path, reusable
from tfc.models.copying import State, refuse_change
from tfc.models.front import Calls, ModelFront
from tfc.serving.supervisor import Supervisor

_PATH_ARGUMENTS = ("checkpoint", "cache")
_IN_THE_CHILD = ("graph", "session", "signatures", "tensor", "variables", "trainable_variables")


class IsolatedModel(ModelFront):
    """A model in a child process, called as a `Model` is; `tfc.load(isolated=True)` makes one.

    A call during which the child crashes raises `AbortedError`, a time-out ends the child, and the
    next call has a new one, unless state went with it; see `reset_states`. This process never opens
    libtensorflow for it. It is no sandbox.
    `signature`, `tags`, `repairs` and `optimizations` are those of a `Model`.
    """

    def __init__(
        self,
        source: SourceLike,
        arguments: dict[str, Any],
        files: list[Any] | None = None,
        state: State | None = None,
    ) -> None:
        """Saved pickles name these arguments. Only they give the last two."""
        if os.name != "posix" or not sys.executable:
            raise UnimplementedError(
                "isolated=True needs Linux or macOS, and a sys.executable to start the child with"
            )
        self._calls = Calls()
        expected = None if files is None else Fingerprint.from_plain(files)
        given = _portable(source), _anchored(arguments), expected, state or {}
        self._runner = self._supervisor = Supervisor(*given)
        facts = self._supervisor.facts
        self.signature, self.tags = facts.signature, facts.tags
        self.repairs, self.optimizations = facts.repairs, facts.optimizations
        for message, category in facts.warnings:
            warn(message, category)

    @property
    def path(self) -> str | None:
        """The absolute path of the file or folder that was opened; None for bytes."""
        return self._supervisor.facts.place.path

    @property
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""
        return self._supervisor.facts.place.version

    @property
    def pid(self) -> int | None:
        """The child's process id; None while there is no child."""
        return self._supervisor.pid

    @property
    def restarts(self) -> int:
        """How many children have been lost to crashes, time-outs and Ctrl-C."""
        return self._supervisor.restarts

    def reset_states(self) -> None:
        """Go back to the variables and tables that the model was loaded with.

        If calls have changed those and their child is lost, all calls raise
        `FailedPreconditionError` until this one.
        """
        if self.closed:
            raise self._refusal()
        self._supervisor.reset_states()

    def __reduce__(self) -> tuple[Any, ...]:
        supervisor, files = self._supervisor, self._supervisor.facts.files
        refuse_change(files.change())
        given = supervisor.source, supervisor.arguments, files.to_plain(), supervisor.state()
        return IsolatedModel, given

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if name in _IN_THE_CHILD:
            hint = ", since its graph is in another process. Load it without isolated=True"
            hint += ", or with signature=" if name == "signatures" else ""
        raise AttributeError(f"an IsolatedModel has no attribute {name!r}{hint}")


def _portable(source: Any) -> str | bytes:
    """Return a path or bytes that open the model in any process, and more than once."""
    if isinstance(source, str | os.PathLike):
        path = os.path.expanduser(os.fsdecode(source))
        if "://" in path or "\0" in path or not path:
            return path  # The child says what is wrong with it.
        if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
            return absolute_path(path)
        with open(path, "rb") as pipe:
            return pipe.read()
    if hasattr(source, "read"):
        source = source.read()
        source = source.encode() if isinstance(source, str) else source
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, bytes or a binary file, got {type(source).__name__}")
    return bytes(source)


def _anchored(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments in a form that holds later, and in another working folder."""
    fixed = reusable(arguments)
    for name in _PATH_ARGUMENTS:
        if isinstance(fixed.get(name), str | os.PathLike) and fixed[name]:
            fixed[name] = absolute_path(fixed[name])
    libraries = fixed.get("op_libraries", ())
    libraries = [libraries] if isinstance(libraries, str | os.PathLike) else libraries
    fixed["op_libraries"] = [absolute_path(path) for path in libraries]
    if hasattr(fixed.get("options"), "SerializeToString"):  # The child may lack its class.
        fixed["options"] = fixed["options"].SerializeToString()
    return fixed
