"""Routing by prompt is at least as even as Gym's own choice, which is by chance."""

import heapq
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from dataurl_cache.tools.run.programs.nemo_gym.router import Router

DURATIONS = {
    "alike": lambda chance, prompt: 1,
    "long and short requests": lambda chance, prompt: chance.lognormvariate(-0.5, 1),
    "long and short prompts": lambda chance, prompt: 0.2 if prompt % 2 else 1.8,
}


@pytest.fixture
def workers():
    Path("state").touch()
    return [Router("state") for _ in range(4)]


def simulate(workers, replicas, requests):
    """`requests` are (start, prompt, duration), by their start.

    Returns the loads after each group, those that chance would give, and the replicas a prompt.
    """
    chance, loads, ends, reached, seen = random.Random(0), np.zeros(replicas), [], set(), []
    for number, (start, prompt, duration) in enumerate(requests, 1):
        while ends and ends[0][0] <= start:
            chance.choice(workers).add_load(ended := heapq.heappop(ends)[1], -1)
            loads[ended] -= 1
        worker = chance.choice(workers)
        worker.add_load(replica := worker.choose(prompt, replicas), 1)
        loads[replica] += 1
        heapq.heappush(ends, (start + duration, replica))
        reached.add((prompt, replica))
        if number == len(requests) or (start and number % 16 == 0):
            seen.append(loads.copy())
    for _, replica in ends:
        workers[0].add_load(replica, -1)
    under_way = np.repeat(np.sum(seen, axis=1, dtype=int), 1 + 2000 // len(seen))
    by_chance = np.random.default_rng(0).multinomial(under_way, [1 / replicas] * replicas)
    return np.array(seen), by_chance, len(reached) * 16 / len(requests)


def assert_as_even(loads, by_chance):
    assert loads.max(axis=1).mean() <= by_chance.max(axis=1).mean()
    assert loads.std(axis=1).mean() <= by_chance.std(axis=1).mean()


def prompts(count):
    return [random.Random(number).getrandbits(64) for number in range(count)]


@pytest.mark.parametrize("order", ["in turn", "shuffled"])
@pytest.mark.parametrize("replicas", [2, 4, 16])
@pytest.mark.parametrize("count", [1, 5, 17, 256])
def test_a_whole_step(workers, count, replicas, order):
    requests = [(0, prompt, 1) for prompt in prompts(count) for _ in range(16)]
    if order == "shuffled":
        random.Random(0).shuffle(requests)
    *loads, reach = simulate(workers, replicas, requests)
    assert_as_even(*loads)
    assert reach <= 2 or count < 8 * replicas

    simulate(workers, replicas, requests)
    for change in (1, -1):  # the last turn of a slow agent
        workers[0].add_load(0, change)
    *loads, reach = simulate(workers, replicas, requests)
    assert_as_even(*loads)
    assert reach <= 2 or count < replicas


@pytest.mark.parametrize("duration", DURATIONS.values(), ids=DURATIONS)
@pytest.mark.parametrize("replicas", [4, 16])
@pytest.mark.parametrize("under_way", [1, 64])
def test_groups_that_arrive_one_at_a_time(workers, under_way, replicas, duration):
    chance = random.Random(0)
    requests = [
        (start, prompt, under_way * duration(chance, prompt))
        for start, prompt in enumerate(prompts(300), 1)
        for _ in range(16)
    ]
    *loads, reach = simulate(workers, replicas, requests)
    assert_as_even(*loads)
    assert reach <= 2 or under_way < replicas


def test_earlier_steps_do_not_unbalance_a_trickle(workers):
    for _ in range(2):
        simulate(workers, 16, [(0, prompt, 1) for prompt in prompts(16) for _ in range(16)])
    trickle = [(start, each, 1.5) for start, each in enumerate(prompts(300), 1) for _ in range(16)]
    assert_as_even(*simulate(workers, 16, trickle)[:2])


def test_idle_replicas_take_turns(workers):
    assert sorted(workers[0].choose(prompt, 4) for prompt in prompts(8)) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_worker_waits_while_another_decides(workers):
    with ThreadPoolExecutor() as threads, workers[0]._locked():
        for call in (
            threads.submit(workers[1].choose, 7, 4),
            threads.submit(workers[2].add_load, 0, 1),
        ):
            with pytest.raises(TimeoutError):
                call.result(0.05)
