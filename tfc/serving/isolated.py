"""`tfc.load(..., isolated=True)`: a model that lives in a child process."""

from __future__ import annotations

import os
import sys
from typing import Any

from tfc.errors import UnimplementedError, warn
from tfc.files import absolute_path
from tfc.formats.fingerprints import Fingerprint, refuse_change
from tfc.formats.places import portable
from tfc.formats.source import SourceLike
from tfc.handles.library import anchored
from tfc.serving.batching import Batchable
from tfc.serving.child import State
from tfc.serving.supervisor import Supervisor

_PATH_ARGUMENTS = ("checkpoint", "cache")
_IN_THE_CHILD = (
    "graph",
    "session",
    "signatures",
    "tensor",
    "profile",
    "variables",
    "trainable_variables",
)


class IsolatedModel(Batchable):
    """A model in a child process, called as a `Model` is; `tfc.load(isolated=True)` makes one.

    A call during which the child crashes raises `AbortedError`, a time-out ends the child, and the
    next call has a new one, unless state went with it; see `reset_states`. This process never opens
    libtensorflow for it. It is no sandbox.
    `signature`, `tags`, `repairs`, `optimizations` and `stages` are those of a `Model`.
    """

    _program: Supervisor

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
        expected = None if files is None else Fingerprint.from_plain(files)
        given = portable(source), _anchored(arguments), expected, state or {}
        self._program = Supervisor(*given)
        facts = self._program.facts
        vars(self).update(facts.shown)
        for message, category in facts.warnings:
            warn(message, category)

    @property
    def path(self) -> str | None:
        """The absolute path of the file or folder that was opened; None for bytes."""
        return self._program.facts.place.path

    @property
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""
        return self._program.facts.place.version

    @property
    def pid(self) -> int | None:
        """The child's process id; None while there is no child."""
        return self._program.pid

    @property
    def restarts(self) -> int:
        """How many children have been lost to crashes, time-outs and Ctrl-C."""
        return self._program.restarts

    def __reduce__(self) -> tuple[Any, ...]:
        supervisor, files = self._program, self._program.facts.files
        refuse_change(files.change())
        given = supervisor.source, supervisor.arguments, files.to_plain(), supervisor.state()
        return IsolatedModel, given

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if name in _IN_THE_CHILD:
            hint = ", since its graph is in another process. Load it without isolated=True"
            hint += ", or with signature=" if name == "signatures" else ""
        raise AttributeError(f"an IsolatedModel has no attribute {name!r}{hint}")


def _anchored(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments in a form that holds later, and in another working folder."""
    fixed = dict(arguments)
    for name in _PATH_ARGUMENTS:
        if isinstance(fixed.get(name), str | os.PathLike) and fixed[name]:
            fixed[name] = absolute_path(fixed[name])
    libraries = fixed.get("op_libraries", ())
    libraries = [libraries] if isinstance(libraries, str | os.PathLike) else libraries
    fixed["op_libraries"] = list(map(anchored, libraries))
    if hasattr(fixed.get("options"), "SerializeToString"):  # The child may lack its class.
        fixed["options"] = fixed["options"].SerializeToString()
    return fixed
