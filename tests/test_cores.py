import os

import pytest

from tfc import cores


def quotas(tmp_path, memberships, files):
    (tmp_path / "cgroup").write_text(memberships)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return cores._quotas(str(tmp_path / "cgroup"), str(tmp_path))


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000"}, (2,)),
        ("0::/\n", {"cpu.max": "10000 100000"}, (1,)),
        ("0::/\n", {"cpu.max": "max 100000"}, ()),
        ("0::/a/b:c\n", {"a/b:c/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, (8, 3)),
        ("5:cpuset:/x\n4:cpu,cpuacct:/docker/f00\n", version_1("400000"), (4,)),
        ("4:cpu,cpuacct:/\n", version_1("-1"), ()),
        ("0::/\n", {}, ()),
    ],
)
def test_quotas_of_control_groups(tmp_path, memberships, files, expected):
    assert quotas(tmp_path, memberships, files) == expected


def test_a_system_without_control_groups(tmp_path):
    assert cores._quotas(str(tmp_path / "absent"), str(tmp_path)) == ()


@pytest.mark.parametrize(("limits", "expected"), [((), 6), ((8, 3), 3), ((16,), 6)])
def test_the_least_of_affinity_and_quotas_counts(monkeypatch, limits, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(cores, "_quotas", lambda *_: limits)
    assert cores.usable_cores() == expected
