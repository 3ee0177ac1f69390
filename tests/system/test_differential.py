"""A job cannot tell that it is under `run`. `tests/trainers` has the same with torch."""

import pytest

from support.differential import assert_mostly_shared, assert_same_under_run


@pytest.mark.parametrize(
    ("kind", "count"), [("sequences", 120), ("threads", 30), ("forks", 8), ("alarms", 60)]
)
def test_pillow(kind, count):
    figures = assert_same_under_run("pillow", kind, count)
    assert_mostly_shared(figures, "Pillow, decodes", "Pillow, resizes")


def test_a_job_near_its_limit_on_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")
    assert assert_same_under_run("pillow", "memory", 3)["Pillow, decodes"] == [3, 3]


@pytest.mark.parametrize(("kind", "count"), [("images", 6), ("alarms", 20)])
def test_processors(kind, count):
    figures = assert_same_under_run("processor", kind, count, "qwen2_vl", "clip", "llava_next")
    assert_mostly_shared(figures, "transformers, processors")
