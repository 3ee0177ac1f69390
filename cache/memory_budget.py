"""This process's memory, and its part of the budget that a job has on a node.

Together, a job's processes may hold a quarter of the memory that would be available if they held
nothing. So as the job itself grows, they give way.
"""

import ctypes
import os
import sys
import threading
import time

from dataurl_cache.cache import machine
from dataurl_cache.cache.claims import Claim, ClaimTable, TableIsBusy
from dataurl_cache.cache.interruptions import ignoring, raise_if_interruption
from dataurl_cache.cache.shelves import Memory
from dataurl_cache.cache.sizes import parse_size

_SHARE = 4  # the budget is one part in this many
_WITHOUT_A_TABLE = 256 << 20
_LEAST_CLAIM = 32 << 20  # a claim takes about a millisecond, so none is made for less
_WORTH_WATCHING = 16 << 20
_REVIEW_EVERY = 0.25  # seconds
_PROCESSES_A_REVIEW = 4  # in a larger job each process reviews less often, to keep the cost level


class ProcessMemory(Memory):
    """A memory whose limit is `fixed`, or else is claimed from the job's budget as it fills.

    While it holds much, a thread reviews it, since the job may grow while we are not called.
    """

    def __init__(self, fixed: int | None) -> None:
        super().__init__(fixed or 0)
        self.table = ClaimTable()
        self._is_fixed = fixed is not None
        self._job = machine.job_name()
        self._wanted = 0
        self._review_every = _REVIEW_EVERY
        self._ask_again_at = 0.0
        self._watcher: threading.Thread | None = None
        self._stop_watching = threading.Event()

    def ask_for(self, size: int) -> None:
        needed = self.held() + size
        self._wanted = max(self._wanted, needed)
        if needed > self.limit and time.monotonic() >= self._ask_again_at:
            self._claim()
            if needed > self.limit:
                self._ask_again_at = time.monotonic() + self._review_every
        if min(needed, self.limit) > _WORTH_WATCHING and not self._watcher:
            watcher = threading.Thread(target=self._watch, name="dataurl-cache", daemon=True)
            with ignoring(RuntimeError):  # no thread can be started
                watcher.start()
                self._watcher = watcher

    def review(self) -> None:
        """Claim only what is still wanted, and give back what is over the budget or has expired."""
        with self.lock:
            before = self.held()
            self._claim()
            self.shrink()
            self._wanted = self.held()
        if before - self._wanted > _WORTH_WATCHING:
            with ignoring(AttributeError):  # only glibc has this, and needs it to free its heap
                ctypes.CDLL(None).malloc_trim(0)

    def end_only_thread(self) -> None:
        """If the job has no thread but ours, end it, and drop the results that it has watched."""
        watcher = self._watcher
        if watcher and threading.active_count() == 2:
            self._stop_watching.set()
            watcher.join(1)
            self._stop_watching.clear()
            with self.lock:
                self._watcher = None
                limit = self.limit
                self.limit = min(self.limit, _WORTH_WATCHING)
                self.shrink()
                self.limit = limit

    def _watch(self) -> None:
        while not self._stop_watching.wait(self._review_every):
            self.review()
            with self.lock:
                if self.held() <= _WORTH_WATCHING:
                    self._watcher = None
                    return

    def _claim(self) -> None:
        if self._is_fixed:
            return
        held = self.held()
        # It asks for a little more than it needs, so that most items need no claim.
        wanted = self._wanted + max(self._wanted // 8, _LEAST_CLAIM)
        wanted = min(wanted, (machine.available_address_space() + held) // _SHARE)
        available = machine.available_memory() + held
        try:
            with self.table.editing() as claims:
                others = [claim for claim in claims.values() if claim.job == self._job]
                self.limit = _granted(wanted, available, others)
                claims[self.table.own_byte] = Claim(self._job, held, self.limit, wanted)
            self._review_every = _REVIEW_EVERY * max(1, len(others) / _PROCESSES_A_REVIEW)
        except TableIsBusy:
            self.limit = min(self.limit, _granted(wanted, available, []))
        except OSError as error:
            raise_if_interruption(error)
            self.limit = min(_WITHOUT_A_TABLE, _granted(wanted, available, []))


def _granted(wanted: int, available: int, others: list[Claim]) -> int:
    """Grant what is unclaimed.

    If another process is below its equal share and wants more, take no more than an equal share.
    """
    budget = (available + sum(claim.held for claim in others)) // _SHARE
    equal_share = budget // (len(others) + 1)
    if any(claim.granted < min(claim.wanted, equal_share) for claim in others):
        wanted = min(wanted, equal_share)
    unclaimed = budget - sum(claim.granted for claim in others)
    return max(0, min(wanted, unclaimed))


_memories: list[ProcessMemory] = []
"""The first is this process's. Threads that come at once may add more, which nobody uses."""


def process_memory() -> ProcessMemory:
    """The memory of all in this process that has no `memory_size` of its own."""
    if not _memories:
        fixed = os.environ.get("DATAURL_CACHE_MEMORY_SIZE")
        _memories.append(ProcessMemory(parse_size(fixed) if fixed else None))
    return _memories[0]


def peak_memory() -> int:
    return _memories[0].peak if _memories else 0


def forget_process_memory() -> None:
    """A forked child needs a new one, since another thread may have held the old one's lock."""
    while _memories:
        _memories.pop().table.close()


def _before_fork() -> None:
    """From 3.12 on, Python warns of a fork among threads. Ours must not be the cause of that."""
    if _memories and sys.version_info >= (3, 12):
        _memories[0].end_only_thread()


os.register_at_fork(before=_before_fork, after_in_child=forget_process_memory)
