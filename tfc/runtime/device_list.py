"""TF_DeviceList, and checking that the devices a graph asks for are there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, overload

from tfc.capi import lib
from tfc.errors import InvalidArgumentError, listing
from tfc.graphdef.devices import DeviceSpec, parse_device
from tfc.handles.pointer import CData, Pointer, py_string
from tfc.handles.status import checked
from tfc.runtime import gpu
from tfc.runtime.options import SessionOptions


class Device(NamedTuple):
    """One device of a session."""

    name: str
    type: str
    memory_bytes: int
    incarnation: int


class DeviceList(Pointer):
    """The devices of a session, as a sequence of `Device`. `"gpu" in devices` works."""

    def __init__(self, handle: CData) -> None:
        super().__init__(handle, lib.TF_DeleteDeviceList)

    def __len__(self) -> int:
        return int(lib.TF_DeviceListCount(self.handle))

    @overload
    def __getitem__(self, index: int) -> Device: ...
    @overload
    def __getitem__(self, index: slice) -> list[Device]: ...
    def __getitem__(self, index: int | slice) -> Device | list[Device]:
        if isinstance(index, slice):
            return list(self)[index]
        handle, index = self.handle, range(len(self))[index]
        return Device(
            py_string(checked(lib.TF_DeviceListName, handle, index)),
            py_string(checked(lib.TF_DeviceListType, handle, index)),
            checked(lib.TF_DeviceListMemoryBytes, handle, index),
            checked(lib.TF_DeviceListIncarnation, handle, index),
        )

    def __iter__(self) -> Iterator[Device]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, device: str | Device) -> bool:
        wanted = parse_device(device.name if isinstance(device, Device) else device)
        return any(wanted.matches(parse_device(present.name)) for present in self)

    def _require(
        self, device: str, asker: str, options: SessionOptions | None = None, owner: str = "session"
    ) -> None:
        """Raise unless a device of that name is here."""
        if device not in self:
            raise InvalidArgumentError(
                f"{asker} asks for the device {device!r}, which is not there. "
                f"The devices are: {listing(present.name for present in self)}. "
                f"{self._likely_cause(parse_device(device), options, owner)}".rstrip()
            )

    def _likely_cause(self, wanted: DeviceSpec, options: SessionOptions | None, owner: str) -> str:
        remote = options is not None and options.target
        if str(wanted._replace(type=None, number=None)) not in self:
            return "" if remote else "Jobs and tasks need a session with target=."
        if wanted.type == "CPU" and wanted.number:
            owner = "server" if remote else owner
            return f"Make the {owner} with cpu_devices={wanted.number + 1}."
        if wanted.type != "GPU" or remote:
            return ""
        if options is not None and options._config.device_count.get("GPU", 2**31) <= (
            wanted.number or 0
        ):
            return f"The {owner}'s gpu_devices= leaves it out."
        return "" if "gpu" in self else gpu.likely_cause()

    def _describe(self) -> str:
        return listing(device.name for device in self)
