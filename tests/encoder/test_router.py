"""Routing by prompt is at least as even as Gym's own choice, which is by chance."""

import random
from pathlib import Path

import numpy as np
import pytest

from dataurl_cache._router import Router


@pytest.fixture
def workers():
    Path("state").touch()
    return [Router("state") for _ in range(4)]


@pytest.fixture
def step(workers, monkeypatch):
    """Sends a batch. Returns the loads, and how many replicas a prompt reached on average."""
    chance, time = random.Random(0), [1000]
    monkeypatch.setattr("dataurl_cache.cache.clock.now", lambda: time[0])

    def step(prompts, replicas, order="in turn", pause=60):
        time[0] += pause
        rows = [key for key in [chance.getrandbits(64) for _ in range(prompts)] for _ in range(16)]
        if order == "shuffled":
            chance.shuffle(rows)
        chosen = [chance.choice(workers).choose(key, replicas) for key in rows]
        reach = len(set(zip(rows, chosen, strict=True))) / prompts
        return np.bincount(chosen, minlength=replicas), reach

    return step


@pytest.mark.parametrize("order", ["in turn", "shuffled"])
@pytest.mark.parametrize("replicas", [2, 4, 16])
@pytest.mark.parametrize("prompts", [1, 3, 5, 17, 256])
def test_loads_are_as_even_as_by_chance_from_the_first_step(step, prompts, replicas, order):
    by_chance = np.random.default_rng(0).multinomial(16 * prompts, [1 / replicas] * replicas, 2000)
    for _ in range(3):
        loads, _ = step(prompts, replicas, order)
        assert loads.max() <= by_chance.max(axis=1).mean()
        assert loads.std() <= by_chance.std(axis=1).mean()


@pytest.mark.parametrize("order", ["in turn", "shuffled"])
def test_a_prompt_of_a_large_batch_reaches_about_one_replica(step, order):
    assert step(256, 16, order)[1] < 3.5  # by chance it is 10
    assert step(256, 16, order)[1] < 1.3


def test_a_stream_without_pauses_stays_even_and_one_prompt_cannot_hog_a_replica(step, workers):
    for _ in range(3):
        loads, _ = step(256, 16, pause=0)
        assert loads.max() <= 256 + 16
    hog = np.bincount([workers[0].choose(7, 16) for _ in range(1600)], minlength=16)
    assert hog.max() <= 100 + 64
