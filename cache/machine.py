"""The CPUs and the memory that this process may use, which can be far less than the machine has."""

import math
import os
import re
import resource
import sys
from pathlib import Path

from dataurl_cache.cache.interruptions import ignoring

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
MEMORY_TABLE = Path("/proc/meminfo")


def usable_cpus() -> int:
    """The least of what its affinity, its cgroups and Slurm allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    with ignoring(KeyError, ValueError):
        limits.append(
            int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"])
        )
    return max(1, min(limits + _quotas()))


def available_memory() -> int:
    """The least that the machine, the cgroups and Slurm have left, in bytes.

    The page cache counts as available, since it gives way. Shared memory does not.
    """
    on_machine = _numbers_in(MEMORY_TABLE).get("MemAvailable:")
    if on_machine is None:  # as on macOS
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
    available = [1024 * on_machine]
    in_use = []
    for folder in _cgroups("memory"):
        status = _numbers_in(folder / "memory.stat")
        used = status.get("total_rss", status.get("anon", 0))
        used += status.get("total_shmem", status.get("shmem", 0))
        if status:
            in_use.append(used)
        # In version 1 this is the least of all parents' limits, even of those that are hidden.
        if inherited := status.get("hierarchical_memory_limit"):
            available.append(inherited - used)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with ignoring(OSError, ValueError):  # no such file, or the limit is "max"
                available.append(int((folder / name).read_text()) - used)
    if allowed := _slurms_limit():
        # A container may hide the cgroup that has this limit. Our own then tells what is in use,
        # unless it holds more than the job could, and so must have other jobs in it too.
        own = min(in_use, default=allowed + 1)
        available.append(allowed - (own if own <= allowed else _own_bytes("VmRSS:")))
    return max(0, min(available))


def available_address_space() -> int:
    """What `ulimit -v` leaves to this process."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _own_bytes("VmSize:")


def job_name() -> str:
    """The same in all processes that are under one limit on memory: a Slurm job's or a cgroup's."""
    return os.environ.get("SLURM_JOB_ID") or str(max(_cgroups("memory"), key=_depth))


def _slurms_limit() -> int:
    """In bytes. It is 0 if there is none, as it is for Slurm."""
    variables = os.environ
    with ignoring(KeyError, ValueError):
        if per_node := variables.get("SLURM_MEM_PER_NODE"):
            return int(per_node) << 20
        if per_gpu := variables.get("SLURM_MEM_PER_GPU"):
            return int(per_gpu) * _slurms_gpus() << 20
        cpus = variables.get("SLURM_CPUS_ON_NODE") or variables.get("SLURM_CPUS_PER_TASK") or 1
        return int(variables["SLURM_MEM_PER_CPU"]) * int(cpus) << 20
    return 0


def _slurms_gpus() -> int:
    """The job's GPUs on this node. Older releases of Slurm give only a list of their numbers."""
    if count := os.environ.get("SLURM_GPUS_ON_NODE"):
        return max(int(count), 1)
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS", "")
    return len(listed.split(","))


def _own_bytes(name: str) -> int:
    return 1024 * _numbers_in(Path("/proc/self/status")).get(name, 0)


def _depth(folder: Path) -> tuple[int, Path]:
    return len(folder.parts), folder


def _quotas() -> list[int]:
    quotas = []
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with ignoring(OSError, ValueError):  # no such file, or the quota is "max"
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


def _cgroups(controller: str) -> set[Path]:
    """The folders of this process's cgroups and their parents, in cgroup version 1 or 2."""
    folders = {CGROUPS, CGROUPS / controller}
    with ignoring(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = CGROUPS / controller if controllers else CGROUPS
                folders.update(top / each for each in (own, *own.parents))
    return folders


def _numbers_in(table: Path) -> dict[str, int]:
    """The number after the first word of each line. It is empty if there is no such file."""
    with ignoring(OSError):
        pairs = re.findall(r"^(\S+)\s+(\d+)", table.read_text(errors="replace"), re.MULTILINE)
        return {word: int(number) for word, number in pairs}
    return {}
