import os

import pytest

from trivet import machine
from trivet.errors import ResourceError

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def fake_root(tmp_path, monkeypatch):
    """A function that lays out kernel files for a machine of 16 cores."""
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)

    def write(membership, files):
        tree = {"proc/self/cgroup": membership} | {
            f"sys/fs/cgroup/{name}": text for name, text in files.items()
        }
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


VERSION_1 = "5:memory:/job\n4:cpuset:/other\n3:cpu,cpuacct:/job\n0::/"
TREES = {
    "no cgroups": ("", {}, 16, PHYSICAL),
    "v2 unlimited": ("0::/a", {"a/cpu.max": "max 100000", "a/memory.max": "max"}, 16, PHYSICAL),
    "v2 container": ("0::/", {"cpu.max": "150000 100000", "memory.max": 10**8}, 2, 10**8),
    "v2 under one core": ("0::/", {"cpu.max": "1000 100000"}, 1, PHYSICAL),
    "v2 above the machine": ("0::/", {"cpu.max": "6400000 100000", "memory.max": 2**60}, 16, PHYSICAL),
    "v2 tighter ancestor": (
        "0::/a/b",
        {
            "a/cpu.max": "3 1",
            "a/b/cpu.max": "8 1",
            "a/memory.max": 10**8,
            "a/b/memory.max": "max",
            "c/cpu.max": "1 1",
        },
        3,
        10**8,
    ),
    "v1": (
        VERSION_1,
        {
            "cpu/job/cpu.cfs_quota_us": 4000,
            "cpu/job/cpu.cfs_period_us": 1000,
            "memory/job/memory.limit_in_bytes": 10**8,
        },
        4,
        10**8,
    ),
    "v1 container, mounted at its own group": (
        VERSION_1,
        {"cpu/cpu.cfs_quota_us": 2000, "cpu/cpu.cfs_period_us": 1000},
        2,
        PHYSICAL,
    ),
    "v1 unlimited": (
        VERSION_1,
        {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 1000},
        16,
        PHYSICAL,
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_limits_follow_the_cgroup(fake_root, name):
    membership, files, cores, memory = TREES[name]
    fake_root(membership, files)
    assert (machine.usable_cores(), machine.memory_limit()) == (cores, memory)


def test_too_much_memory_is_refused_with_both_sizes(fake_root):
    fake_root("0::/", {"memory.max": 2 * 10**8})
    machine.require_memory(2 * 10**8, "the model", "Shrink it")
    with pytest.raises(
        ResourceError, match=r"model needs 3\.5 GB of memory, but this machine has 200 MB\. Shrink"
    ):
        machine.require_memory(35 * 10**8, "the model", "Shrink it")


def test_format_bytes():
    sizes = 0, 999, 1234, 999_900, 5e12
    assert list(map(machine.format_bytes, sizes)) == ["0 bytes", "999 bytes", "1.23 kB", "1000 kB", "5.0 TB"]
