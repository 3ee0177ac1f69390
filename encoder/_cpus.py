"""How many CPUs this process may use, which can be far fewer than the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    """The least of what its affinity, its cgroups and Slurm allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(
            int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"])
        )
    return max(1, min(limits + _quotas()))


def _quotas() -> list[int]:
    """The CPU quotas of this process's cgroups and their parents, in cgroup version 1 or 2."""
    folders = {CGROUPS, CGROUPS / "cpu"}
    with suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = CGROUPS / "cpu" if controllers else CGROUPS
                folders.update(top / each for each in (own, *own.parents))
    quotas = []
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas
