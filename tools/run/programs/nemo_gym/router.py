"""Choose a replica for each request, so that a prompt's generations meet and loads stay even.

This is consistent hashing with bounded loads, with a table in place of the hash. A replica's load
is its requests that are under way. A prompt stays with its replica while that is within a bound,
and otherwise moves to the least loaded. The bound is below what the busiest replica would get by
chance, so with few requests under way a prompt is spread for the sake of an even load.

That would also spread the first prompts of every step, which find the replicas idle. So after an
idle spell, the bound starts at an even share of the peak that the last two steps both reached.
"""

import fcntl
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_SLOTS = 1 << 14
_MOST_REPLICAS = 4096
_STATE = np.dtype(
    [
        ("loads", "i8", _MOST_REPLICAS),
        ("totals", "i8", _MOST_REPLICAS),
        ("prompts", "u8", _SLOTS),
        ("replicas", "i8", _SLOTS),
        # The most requests under way in this step, and in each of the two before it.
        ("peaks", "i8", 3),
        ("arrived", "i8"),  # the sessions that have begun in this step
    ]
)


class Router:
    """Its state is in the file at `path`, so that all the workers of one server decide as one."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR)
        os.ftruncate(self._file, _STATE.itemsize)
        self._state = np.frombuffer(mmap.mmap(self._file, 0), _STATE)[0]

    def choose(self, prompt: int, replicas: int) -> int:
        """`prompt` is a 64-bit hash."""
        with self._locked() as state:
            loads = state["loads"][:replicas]
            slot = prompt % _SLOTS
            replica = int(state["replicas"][slot]) % replicas
            bound = max(_bound(loads), _expected(state) / replicas)
            if state["prompts"][slot] != prompt or loads[replica] + 1 > bound:
                replica = int(np.lexsort((state["totals"][:replicas], loads))[0])
            state["prompts"][slot] = prompt
            state["replicas"][slot] = replica
            state["totals"][replica] += 1
            state["arrived"] += 1
        return replica

    def add_load(self, replica: int, requests: int) -> None:
        with self._locked() as state:
            state["loads"][replica] += requests
            peaks = state["peaks"]
            under_way = state["loads"].sum()
            peaks[0] = max(peaks[0], under_way)
            if not under_way and state["arrived"]:  # an agent's later turn does not end a step
                state["peaks"] = (0, *peaks[:2])
                state["arrived"] = 0

    @contextmanager
    def _locked(self) -> Iterator[Any]:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            yield self._state
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)


def _expected(state: Any) -> int:
    """The size of the step that is arriving. It is 0 once that many requests have come."""
    size = int(state["peaks"][1:].min())
    return size if state["arrived"] < size else 0


def _bound(loads: Any) -> float:
    """The highest load at which a replica keeps its prompts.

    Under a random choice, loads vary by the root of their mean, and the more replicas there are,
    the higher the busiest one lies. The factors keep the bound below that, as the tests check.
    """
    mean = (int(loads.sum()) + 1) / len(loads)
    return mean + (0.2 + 0.35 * math.log(len(loads))) * math.sqrt(mean)
