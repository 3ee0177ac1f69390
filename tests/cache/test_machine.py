import os
from pathlib import Path

import pytest

from dataurl_cache.cache import machine


@pytest.mark.parametrize(
    ("files", "slurm", "expected"),
    [
        ({}, "", 64),
        ({"cpu.max": "max 100000"}, "12", 12),
        ({"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, "12", 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, "", 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "junk", 64),
    ],
)
def test_the_default_is_the_cpus_that_may_be_used(monkeypatch, files, slurm, expected):
    for name, text in (files | {"own": "0::/job/step\n"}).items():
        Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cgroup", name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", Path("cgroup"))
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("cgroup/own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert machine.usable_cpus() == expected


@pytest.mark.parametrize(
    ("files", "spare"),
    [
        ({}, 8 << 20),
        ({"job/memory.max": "max", "job/memory.stat": "anon 5"}, 8 << 20),
        ({"job/memory.max": "900", "job/memory.stat": "anon 200\nfile 700\nanon_thp 9"}, 700),
        ({"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "total_rss 300"}, 600),
        ({"job/memory.max": "64", "job/memory.stat": "anon 30\nfile 33\nshmem 32"}, 2),
        ({"memory/memory.stat": "hierarchical_memory_limit 64\ntotal_rss 30\ntotal_shmem 32"}, 2),
        ({"SLURM_MEM_PER_NODE": "2", "memory.stat": "anon 2097100\nshmem 50"}, 2),
        ({"SLURM_MEM_PER_CPU": "1", "SLURM_CPUS_ON_NODE": "3", "memory.stat": "anon 0"}, 3 << 20),
        ({"SLURM_MEM_PER_GPU": "2", "SLURM_GPUS_ON_NODE": "3", "memory.stat": "anon 0"}, 6 << 20),
        ({"SLURM_MEM_PER_GPU": "2", "SLURM_JOB_GPUS": "0,5", "memory.stat": "anon 0"}, 4 << 20),
        ({"SLURM_MEM_PER_NODE": "0", "memory.stat": "anon 5"}, 8 << 20),
    ],
)
def test_available_memory_is_the_least_that_the_machine_and_the_cgroups_leave(
    tmp_path, monkeypatch, files, spare
):
    files = files | {"own": "0::/job/step", "meminfo": "MemFree: 1 kB\nMemAvailable:  8192 kB"}
    for name, text in files.items():
        if name.startswith("SLURM"):
            monkeypatch.setenv(name, text)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, path in ("CGROUPS", ""), ("OWN_CGROUPS", "own"), ("MEMORY_TABLE", "meminfo"):
        monkeypatch.setattr(machine, name, tmp_path / path)
    assert machine.available_memory() == spare
