"""The CPUs and the memory that this process may use, which can be far less than the machine has."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
MEMORY_TABLE = Path("/proc/meminfo")


def usable_cpus() -> int:
    """The least of what its affinity, its cgroups and Slurm allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(
            int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"])
        )
    return max(1, min(limits + _quotas()))


def spare_memory() -> int:
    """The bytes that the machine and this process's cgroups have left, or 0 if that is unknown.

    The page cache counts as spare, since it gives way.
    """
    try:
        spare = [1024 * _number_after("MemAvailable:", MEMORY_TABLE)]
    except (OSError, ValueError):
        return 0
    for folder in _cgroups("memory"):
        for limit, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                allowed = int((folder / limit).read_text())
                spare.append(allowed - _number_after(used, folder / "memory.stat"))
    return min(spare)


def _quotas() -> list[int]:
    quotas = []
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


def _cgroups(controller: str) -> set[Path]:
    """The folders of this process's cgroups and their parents, in cgroup version 1 or 2."""
    folders = {CGROUPS, CGROUPS / controller}
    with suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = CGROUPS / controller if controllers else CGROUPS
                folders.update(top / each for each in (own, *own.parents))
    return folders


def _number_after(word: str, table: Path) -> int:
    [number] = re.findall(rf"^{word}\s+(\d+)", table.read_text(), re.MULTILINE)
    return int(number)
