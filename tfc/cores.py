"""How many CPU cores this process can keep busy."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Return the cores that affinity allows, or a container's CPU quota if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *_quotas("/proc/self/cgroup", "/sys/fs/cgroup")])


@cache
def _quotas(memberships: str, mount: str) -> tuple[int, ...]:
    """Return the quota, in whole cores, of each control group that holds this process."""
    found = []
    with suppress(OSError):  # Only Linux has control groups.
        for line in Path(memberships).read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # A parent's quota binds too, and a container sees its own group as the root.
            group = PurePosixPath(name.lstrip("/"))
            for folder in (group, *group.parents):
                found.append(_quota(Path(mount, "cpu" if controllers else "", folder)))
    return tuple(filter(None, found))


def _quota(folder: Path) -> int | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
        with suppress(OSError):
            time, period = b" ".join((folder / name).read_bytes() for name in names).split()
            return math.ceil(int(time) / int(period)) if time.isdigit() else None
    return None
