"""What a thread's `with` blocks currently ask of the ops that it adds to a graph."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.graphdef.devices import DeviceSpec

if TYPE_CHECKING:
    from tfc.graph.description import OperationDescription
    from tfc.graph.flow.loops import LoopVariables
    from tfc.graph.graph import Graph
    from tfc.graph.operation import Operation

DeviceFunction: TypeAlias = Callable[["OperationDescription"], str | None]

_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


class Scope(NamedTuple):
    prefix: str = ""  # Empty, or ends in a slash.
    devices: tuple[DeviceSpec | DeviceFunction, ...] = ()  # Outermost first.
    control_inputs: tuple[Operation, ...] = ()
    colocated: tuple[Operation, ...] = ()
    body: Graph | None = None  # The function body that new ops go to, in place of the graph.
    variables: LoopVariables | None = None  # Set in a loop's body, which may be built again.


class Scopes(threading.local):
    """The current `Scope` of each thread. A graph shares it with its function bodies."""

    current = Scope()

    @contextmanager
    def replaced(self, scope: Scope) -> Iterator[Scope]:
        """Make `scope` the current one for the length of the block."""
        before, self.current = self.current, scope
        try:
            yield scope
        finally:
            self.current = before


def as_name(text: str) -> str:
    """Return the name of an imported op in a form that `check_name` takes."""
    return text if _NAME.fullmatch(text) else "op" + re.sub(r"[^A-Za-z0-9_./-]", "_", text)


def check_name(name: str, prefix: str = "") -> str:
    """Return `prefix + name` if that is a valid op name; one bad name breaks a whole session."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, got {type(name).__name__}")
    if not name or not _NAME.fullmatch(prefix + name):
        raise InvalidArgumentError(
            f"{name!r} is not a valid op name. Use letters, digits and '_./-', "
            "and start with a letter, a digit or a dot."
        )
    return prefix + name
