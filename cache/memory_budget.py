"""This process's memory, and its part of the budget that a job has on a node.

The job's processes write what they hold into one small table. Together they may hold a quarter of
what would be spare if they held nothing. So as the job itself grows, they give way.
"""

import ctypes
import errno
import fcntl
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import cachetools

from dataurl_cache._settings import Settings
from dataurl_cache.cache import machine
from dataurl_cache.cache.shelves import Memory
from dataurl_cache.tools.run import tally

TABLE = f"/dev/shm/dataurl-cache-memory-{os.geteuid()}"
URL_BYTES = 256 << 20
"""The most that an encoder's URLs take, unless `memory_size` is set. They come back from disk."""

_SHARE = 4  # the budget is one part in this many
_WITHOUT_A_TABLE = 256 << 20
_LEAST_CLAIM = 8 << 20  # a claim takes about a millisecond
_WORTH_WATCHING = 16 << 20
_REVIEW_EVERY = 0.25  # seconds


class _Claim(NamedTuple):
    job: str
    held: int
    granted: int
    wanted: int


class ProcessMemory(Memory):
    """A memory whose limit is `fixed`, or else is claimed from the job's budget as it fills.

    While it holds much, a thread reviews it, since the job may grow while we are not called.
    """

    def __init__(self, fixed: int | None) -> None:
        super().__init__(fixed or 0)
        self._is_fixed = fixed is not None
        self._job = machine.job_name()
        self._wanted = 0
        self._ask_again_at = 0.0
        self._is_watched = False

    def ask_for(self, size: int) -> None:
        self._wanted = max(self._wanted, needed := self.held() + size)
        if needed > self.limit and time.monotonic() >= self._ask_again_at:
            self._claim()
            if needed > self.limit:
                self._ask_again_at = time.monotonic() + _REVIEW_EVERY
        tally.note_memory(min(needed, self.limit))
        if min(needed, self.limit) > _WORTH_WATCHING and not self._is_watched:
            self._is_watched = True
            with suppress(RuntimeError):  # no thread can be started
                threading.Thread(target=self._watch, name="dataurl-cache", daemon=True).start()

    def review(self) -> None:
        """Claim only what is still wanted, and give back what is over the budget or has expired."""
        with self.lock:
            before = self.held()
            self._claim()
            self.shrink()
            self._wanted = self.held()
        if before - self._wanted > _WORTH_WATCHING:
            with suppress(AttributeError):  # only glibc has this, and needs it to free its heap
                ctypes.CDLL(None).malloc_trim(0)

    def _watch(self) -> None:
        while True:
            time.sleep(_REVIEW_EVERY)
            self.review()
            with self.lock:
                if self.held() <= _WORTH_WATCHING:
                    self._is_watched = False
                    return

    def _claim(self) -> None:
        if self._is_fixed:
            return
        held, job = self.held(), self._job
        # It asks for a little more than it needs, so that most items need no claim.
        wanted = min(
            self._wanted + max(self._wanted // 8, _LEAST_CLAIM),
            (machine.spare_address_space() + held) // _SHARE,
        )
        spare = machine.spare_memory() + held
        try:
            with _table() as claims:
                claims.pop(os.getpid(), None)
                others = [claim for claim in claims.values() if claim.job == job]
                self.limit = _granted(wanted, spare, others)
                claims[os.getpid()] = _Claim(job, held, self.limit, wanted)
        except TimeoutError:
            self.limit = min(self.limit, _granted(wanted, spare, []))
        except OSError:
            self.limit = min(_WITHOUT_A_TABLE, _granted(wanted, spare, []))


def _granted(wanted: int, spare: int, others: list[_Claim]) -> int:
    """What the others have left of the budget, but only an even share if one of them lacks that."""
    budget = (spare + sum(claim.held for claim in others)) // _SHARE
    even_share = budget // (len(others) + 1)
    if any(claim.granted < min(claim.wanted, even_share) for claim in others):
        wanted = min(wanted, even_share)
    return max(0, min(wanted, budget - sum(claim.granted for claim in others)))


@contextmanager
def _table() -> Iterator[dict[int, _Claim]]:
    """The claims of this user's running processes, by their ids. Changes are written back."""
    with open(os.open(TABLE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "another user made it", TABLE)
        _lock(file.fileno())
        claims = {}
        with suppress(ValueError, TypeError):  # it is new, or its last writer was killed
            rows = json.loads(file.read())
            claims = {pid: _Claim(*row) for pid, *row in rows if os.path.exists(f"/proc/{pid}")}
        yield claims
        file.seek(0)
        file.write(json.dumps([(pid, *claim) for pid, claim in claims.items()]).encode())
        file.truncate()


def _lock(descriptor: int) -> None:
    """This does not wait for ever, because the process that holds the lock may be suspended."""
    for _ in range(20):
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.001)
    raise TimeoutError


# Given a lock, `cached` hands racing threads the same result. A real one could not cross a fork.
@cachetools.cached({}, lock=nullcontext())
def process_memory() -> ProcessMemory:
    """The memory of all patches, and of each encoder that has no `memory_size` of its own."""
    return ProcessMemory(Settings.load().memory_size)


os.register_at_fork(after_in_child=process_memory.cache_clear)  # another thread may hold its lock
