"""The ops and records by which a loader restores an exported graph's variables."""

from __future__ import annotations

from collections.abc import Container

from tfc.capi import protos
from tfc.checkpoint.state import parts
from tfc.checkpoint.values import table_op
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node, Nodes
from tfc.graphdef.names import edge_to
from tfc.handles import dtypes


def add_saver(
    body: Body, state: Nodes, trainable: Container[str], meta_graph: protos.Message
) -> None:
    """Add a saver for the state, given by key, to `body`, and describe it in `meta_graph`."""

    def strings(name: str, value: object) -> str:
        return body.add_constant(f"export/{name}", value, dtypes.string)

    keys = [(key + part.suffix).encode() for key, node in state.items() for part in parts(node)]
    types = [part.dtype for node in state.values() for part in parts(node)]
    prefix = strings("prefix", b"model")
    head = [prefix, strings("keys", keys), strings("slices", [b""] * len(keys))]
    restore = body.add("export/restore", "RestoreV2", head, dtypes=types).name
    reads: list[str] = []
    writes: list[str] = []
    for node in state.values():
        restored = [edge_to(restore, len(reads) + index) for index in range(len(parts(node)))]
        read, write = _accessors(body, node, restored)
        reads += [edge_to(read, index) for index in range(len(restored))]
        writes.append(write)
        if node.op not in kinds.TABLES:
            record = protos.VariableDef(
                variable_name=f"{node.name}:0",
                initializer_name=write,
                snapshot_name=f"{read}:0",
                is_resource=node.op == "VarHandleOp",
                trainable=node.name in trainable,
            )
            for key in ["variables", "trainable_variables"] if record.trainable else ["variables"]:
                meta_graph.collection_def[key].bytes_list.value.append(record.SerializeToString())
    save = body.add("export/save", "SaveV2", [*head, *reads], dtypes=types).name
    saved = body.add("export/saved", "Identity", [prefix, f"^{save}"], T=dtypes.string).name
    saver = meta_graph.saver_def
    saver.filename_tensor_name, saver.save_tensor_name = f"{prefix}:0", f"{saved}:0"
    saver.restore_op_name = body.add("export/restored", "NoOp", [f"^{w}" for w in writes]).name
    saver.version = saver.V2


def _accessors(body: Body, node: Node, restored: list[str]) -> tuple[str, str]:
    """Add the ops that read a variable or table and that set it to `restored`."""
    dtype = parts(node)[0].dtype
    read_name, write_name, inputs = (
        f"export/{node.name}/read",
        f"export/{node.name}/write",
        [node.name],
    )
    if node.op in kinds.TABLES:
        values = parts(node)[1].dtype
        read = body.add(read_name, table_op(node.op, "Export"), inputs, Tkeys=dtype, Tvalues=values)
        write_op = table_op(node.op, "Import")
        write = body.add(write_name, write_op, inputs + restored, Tin=dtype, Tout=values)
    elif node.op == "VarHandleOp":
        read = body.add(read_name, "ReadVariableOp", inputs, dtype=dtype)
        write = body.add(write_name, "AssignVariableOp", inputs + restored, dtype=dtype)
    else:
        read = body.add(read_name, "Identity", inputs, T=dtype)
        write = body.add(write_name, "Assign", inputs + restored, T=dtype, validate_shape=False)
    read.device = write.device = node.device
    return read.name, write.name
