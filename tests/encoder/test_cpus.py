import os
from pathlib import Path

import pytest

from dataurl_cache import _cpus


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
    monkeypatch.setattr(_cpus, "CGROUPS", Path("cgroup"))
    monkeypatch.setattr(_cpus, "OWN_CGROUPS", Path("cgroup/own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert _cpus.usable_cpus() == expected
