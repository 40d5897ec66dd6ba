"""The list of ops that the loaded libtensorflow has registered."""

from __future__ import annotations

from tfc.capi import lib, protos
from tfc.errors import NotFoundError
from tfc.handles.buffer import read_buffer, take_bytes
from tfc.handles.pointer import Pointer, c_string
from tfc.scoped_effects import after_first_graph

# Goes up whenever a `Library` adds ops, so that caches of the list know when they are stale.
generation = 0


def note_new_ops() -> None:
    """Record that the registry has grown."""
    global generation
    generation += 1


def all_ops() -> protos.Message:
    """Read the whole registry as an OpList. This takes tens of milliseconds."""
    return protos.OpList.FromString(take_bytes(lib.TF_GetAllOpList()))


def one_op(op_type: str) -> protos.Message | None:
    """Return one op's OpDef, or None if it is not registered."""
    if isinstance(op_type, str) and "\0" in op_type:
        return None
    name = c_string(op_type, "an op type")
    # Look-up is only offered through a graph.
    with Pointer(lib.TF_NewGraph(), lib.TF_DeleteGraph) as graph:
        after_first_graph()
        try:
            return protos.OpDef.FromString(read_buffer(lib.TF_GraphGetOpDef, graph.handle, name))
        except NotFoundError:
            return None
