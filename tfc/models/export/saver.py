"""The ops and records by which a loader restores an exported graph's variables."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tfc.capi import protos
from tfc.checkpoint.values import parts, table_op
from tfc.graph.operation import Operation
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.names import edge_to
from tfc.handles import dtypes


def add_saver(
    body: Body, ops: Sequence[Operation], trainable: Container[str], meta_graph: protos.Message
) -> None:
    """Add a saver for variables and mutable tables to `body`, and describe it in `meta_graph`."""

    def strings(name: str, value: object) -> str:
        return body.add_constant(f"export/{name}", value, dtypes.string)

    keys = [(op.name + part.suffix).encode() for op in ops for part in parts(op)]
    types = [part.dtype for op in ops for part in parts(op)]
    prefix = strings("prefix", b"model")
    head = [prefix, strings("keys", keys), strings("slices", [b""] * len(keys))]
    restore = body.add("export/restore", "RestoreV2", head, dtypes=types).name
    reads: list[str] = []
    writes: list[str] = []
    for op in ops:
        restored = [edge_to(restore, len(reads) + index) for index in range(len(parts(op)))]
        read, write = _accessors(body, op, restored)
        reads += [edge_to(read, index) for index in range(len(restored))]
        writes.append(write)
        if op.type not in kinds.TABLES:
            record = protos.VariableDef(
                variable_name=f"{op.name}:0",
                initializer_name=write,
                snapshot_name=f"{read}:0",
                is_resource=op.type == "VarHandleOp",
                trainable=op.name in trainable,
            )
            for key in ("variables", "trainable_variables")[: 1 + record.trainable]:
                meta_graph.collection_def[key].bytes_list.value.append(record.SerializeToString())
    save = body.add("export/save", "SaveV2", [*head, *reads], dtypes=types).name
    saved = body.add("export/saved", "Identity", [prefix, f"^{save}"], T=dtypes.string).name
    saver = meta_graph.saver_def
    saver.filename_tensor_name, saver.save_tensor_name = f"{prefix}:0", f"{saved}:0"
    saver.restore_op_name = body.add("export/restored", "NoOp", [f"^{w}" for w in writes]).name
    saver.version = saver.V2


def _accessors(body: Body, op: Operation, restored: list[str]) -> tuple[str, str]:
    """Add the ops that read a variable or table and that set it to `restored`."""
    dtype = parts(op)[0].dtype
    read_name, write_name, inputs = f"export/{op.name}/read", f"export/{op.name}/write", [op.name]
    if op.type in kinds.TABLES:
        values = parts(op)[1].dtype
        read = body.add(read_name, table_op(op.type, "Export"), inputs, Tkeys=dtype, Tvalues=values)
        write_op = table_op(op.type, "Import")
        write = body.add(write_name, write_op, inputs + restored, Tin=dtype, Tout=values)
    elif op.type == "VarHandleOp":
        read = body.add(read_name, "ReadVariableOp", inputs, dtype=dtype)
        write = body.add(write_name, "AssignVariableOp", inputs + restored, dtype=dtype)
    else:
        read = body.add(read_name, "Identity", inputs, T=dtype)
        write = body.add(write_name, "Assign", inputs + restored, T=dtype, validate_shape=False)
    read.device = write.device = op.device
    return read.name, write.name
