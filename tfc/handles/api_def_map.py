"""TF_ApiDefMap: the documentation and naming hints of ops."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from tfc.capi import lib, protos
from tfc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, did_you_mean
from tfc.handles import op_list
from tfc.handles.buffer import Buffer, take_bytes
from tfc.handles.pointer import Pointer, c_string
from tfc.handles.status import checked


class ApiDefMap(Pointer):
    """An ApiDef message for each op, as `api[op_type]`, for those who generate code or docs.

    libtensorflow ships texts for few ops; `put` adds yours.
    """

    def __init__(self, ops: protos.ProtoLike | None = None) -> None:
        """Cover the ops of an OpList, such as `Library.op_list`; by default, all registered ops."""
        listed = op_list.all_ops() if ops is None else protos.parse(protos.OpList, ops)
        self._types = dict.fromkeys(sorted(op.name for op in listed.op))
        self._lock = threading.Lock()
        self._read = False
        super().__init__(
            checked(lib.TF_NewApiDefMap, Buffer(listed).handle), lib.TF_DeleteApiDefMap
        )

    def put(self, text: str) -> None:
        """Merge in ApiDefs in text format: `op { graph_op_name: "Abs" summary: "..." }`.

        Raises `InvalidArgumentError` for bad text, `NotFoundError` for an op that is not covered,
        and `FailedPreconditionError` after the first look-up, which freezes the map.
        """
        data = c_string(text, "the ApiDefs text")
        with self._lock:
            if self._read:
                raise FailedPreconditionError("put() must come before the first look-up")
            # Multi-line strings ("<<END") are TensorFlow's own syntax, which only C can check.
            for entry in () if "<<" in text else _parsed(text).op:
                self._require(entry.graph_op_name)
            checked(lib.TF_ApiDefMapPut, self.handle, data, len(data))

    def __getitem__(self, op_type: str) -> protos.Message:
        """Return an op's ApiDef. Raises `NotFoundError` with the nearest name."""
        name, handle = c_string(op_type, "an op type"), self.handle
        self._require(op_type)
        with self._lock:
            self._read = True
            found = checked(lib.TF_ApiDefMapGet, handle, name, len(name))
        return protos.ApiDef.FromString(take_bytes(found))

    def __contains__(self, op_type: object) -> bool:
        return op_type in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def _require(self, op_type: str) -> None:
        if op_type not in self._types:
            hint = did_you_mean(op_type, self._types)
            raise NotFoundError(f"this ApiDefMap has no op {op_type!r}.{hint}")

    def _describe(self) -> str:
        return f"of {len(self)} ops"


def _parsed(text: str) -> protos.Message:
    """C would skip an op that it does not know without a word."""
    from google.protobuf import text_format

    try:
        return text_format.Parse(text, protos.ApiDefs())
    except text_format.ParseError as error:
        raise InvalidArgumentError(f"the text is not an ApiDefs message: {error}") from None
