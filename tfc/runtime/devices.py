"""The devices of this machine, or of a cluster."""

from __future__ import annotations

from typing import Any

from tfc.capi import protos
from tfc.graph.graph import Graph
from tfc.runtime.device_list import DeviceList
from tfc.runtime.options import SessionOptions
from tfc.runtime.session import Session


def list_devices(
    options: SessionOptions | protos.ProtoLike | None = None, **keywords: Any
) -> DeviceList:
    """Return the devices that a `Session` with the same arguments would have.

    This makes a session, so a process that forks afterwards cannot run graphs in the child.
    With `target=`, raises `UnavailableError` if a worker cannot be reached.
    """
    with Session(Graph(), options, **keywords) as session:
        return session.list_devices()
