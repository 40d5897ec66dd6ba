"""Device names: reading every usual spelling, and merging them field by field."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

from tfc.errors import InvalidArgumentError

_JOB = re.compile(r"job:([A-Za-z]\w*|\*)", re.ASCII)
_NUMBERED = re.compile(r"(replica|task):(\d{1,9}|\*)", re.ASCII)
_DEVICE = re.compile(
    r"device:([A-Za-z]\w*|\*)(?::(\d{1,9}|\*))?|(?i:(cpu|gpu|tpu|cuda))(?::(\d{1,9}|\*))?", re.ASCII
)


class DeviceSpec(NamedTuple):
    """A device name in parts. A part that is None is left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    number: int | None = None

    def merged(self, inner: DeviceSpec) -> DeviceSpec:
        """Return this spec with the parts that `inner` sets replaced."""
        parts: list[Any] = [a if b is None else b for a, b in zip(self, inner, strict=True)]
        return DeviceSpec(*parts)

    def matches(self, device: DeviceSpec) -> bool:
        """Whether `device` has every part that this spec sets."""
        return all(a is None or a == b for a, b in zip(self, device, strict=True))

    def __str__(self) -> str:
        labelled = zip(("job", "replica", "task"), self, strict=False)
        text = "".join(f"/{label}:{part}" for label, part in labelled if part is not None)
        if self.type is not None or self.number is not None:
            text += f"/device:{self.type or '*'}:{'*' if self.number is None else self.number}"
        return text


def parse_device(name: str) -> DeviceSpec:
    """Read "gpu", "GPU:0", "/gpu:0" or "/job:w/task:1/device:CPU:0"; raise on anything else."""
    if not isinstance(name, str):
        raise TypeError(f"a device is a name like '/cpu:0', got {type(name).__name__}")
    return _parse(name)


@lru_cache(maxsize=256)
def _parse(name: str) -> DeviceSpec:
    spec = DeviceSpec()
    for part in filter(None, name.split("/")):
        if match := _JOB.fullmatch(part):
            spec = spec._replace(job=None if match[1] == "*" else match[1])
        elif match := _NUMBERED.fullmatch(part):
            number = _number(match[2])
            spec = (
                spec._replace(task=number) if match[1] == "task" else spec._replace(replica=number)
            )
        elif match := _DEVICE.fullmatch(part):
            kind = (match[1] or match[3]).upper()
            spec = spec._replace(
                type={"*": None, "CUDA": "GPU"}.get(kind, kind),
                number=_number(match[2] or match[4]),
            )
        else:
            raise InvalidArgumentError(
                f"{name!r} is not a device name. Write it like 'cpu', 'GPU:0', '/gpu:1' or "
                "'/job:worker/task:1/device:CPU:0'."
            )
    return spec


def _number(text: str | None) -> int | None:
    return None if text in (None, "*") else int(text or 0)
