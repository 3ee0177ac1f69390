"""Choose a replica for each request, so that a prompt's generations meet and loads stay even.

A hash of the prompt would keep them together, but would deal out whole prompts at random, which is
four times as uneven as dealing out their 16 requests. So loads are counted. A prompt stays with its
replica until that has a little more than an even share, and then moves to the one with the fewest.
"""

import fcntl
import math
import mmap
import os

import numpy as np

from dataurl_cache.cache import clock

_PAUSE = 2.0  # seconds without a request, after which the next one begins a new batch
_MARGIN = 0.4  # over an even share, in standard deviations of dealing at random
_LARGEST_LEAD = 64  # over the idlest replica, in a stream that never pauses
_SLOTS = 1 << 14
_STATE = np.dtype(
    [
        ("last_request", "f8"),
        ("last_batch", "i8"),
        ("loads", "i8", 4096),
        ("prompts", "u8", _SLOTS),
        ("replicas", "i8", _SLOTS),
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
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            return self._choose(prompt, replicas)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _choose(self, prompt: int, replicas: int) -> int:
        state, slot = self._state, prompt % _SLOTS
        loads = state["loads"][:replicas]
        if clock.now() > state["last_request"] + _PAUSE:
            state["last_batch"] = loads.sum()
            state["loads"] = state["prompts"] = 0
        state["last_request"] = clock.now()
        # Steps are alike, so a batch is taken to be as large as the last until it proves larger.
        share = max(int(state["last_batch"]), int(loads.sum()) + 1) / replicas
        most = min(share + _MARGIN * math.sqrt(share), loads.min() + _LARGEST_LEAD)
        replica = int(state["replicas"][slot]) % replicas
        if state["prompts"][slot] != prompt or loads[replica] + 1 > most:
            replica = int(loads.argmin())
        state["prompts"][slot], state["replicas"][slot] = prompt, replica
        loads[replica] += 1
        return replica
