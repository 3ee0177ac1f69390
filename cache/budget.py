"""The size policy: what a full cache evicts, and what it turns away.

Training reads its whole dataset in a cycle. On a dataset twice the limit, LRU evicts each entry
before its turn comes again; keeping what we have hits half the time. So only idle records go.
"""

import itertools
import math
import random
import shutil
import threading
import time
from collections.abc import Callable, Iterator

from dataurl_cache.cache import clock
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.sizes import format_size
from dataurl_cache.cache.stores import Listing, Store, Usage
from dataurl_cache.cache.stores.shards import SHARDS
from dataurl_cache.cache.trouble import FREE_SPACE, CacheError

_GIVE_UP_AFTER = 1000  # busy records in a row; on a network filesystem each costs a round trip
# What a write may take on the disk beyond its bytes, in blocks and journal pages. A guess that is
# too high does no harm: it only makes us ask the disk for its free space again sooner.
_DISK_OVERHEAD = 64 << 10
_CREDIT = 0.05  # the share of the limit that may be written to a store that was never measured
_MEASURE_AFTER = 0.002  # the share of the remaining room whose filling calls for a new measure
_EVICT_AHEAD = 0.01  # the share of the limit to free beyond what one write needs


class CacheFull(CacheError):
    """The limit is reached. Worth a warning, but no error."""


class Budget:
    """`reserve` and `release` are quick. `make_room` and `tend` are for the housekeeper alone."""

    def __init__(self, directory: Directory, store: Store) -> None:
        self._directory = directory
        self._store = store
        self._lock = threading.Condition()
        self._reserved = 0  # admitted, but not yet in the store's own count
        self._limit = self._disk_room = 0
        self._usage = Usage(None, 0)
        self._hand: Iterator[Listing] = iter(())
        self._refresh_at = self._measure_at = self._evict_at = -math.inf
        self._has_evicted = self._is_tending = False
        # Each process measures after a random number of bytes. A killed process loses its count, so
        # with a fixed number, many short-lived processes might never reach it between them.
        self._luck = random.Random().random()

    def reserve(self, size: int) -> bool:
        """Take `size` bytes if they are free now. Call `release` once the write has ended."""
        with self._lock:
            if clock.now() >= self._refresh_at:
                self._refresh()
            if self._excess(size) > 0:
                return False
            self._reserved += size
            self._disk_room -= 2 * size + _DISK_OVERHEAD
            return True

    def release(self, size: int) -> None:
        with self._lock:
            self._reserved -= size
            self._lock.notify_all()

    def make_room(self, size: int, on_step: Callable[[], None]) -> None:
        """Like `reserve`, but measure and evict until it works, or raise."""

        def keep_going() -> bool:
            on_step()
            return True

        may_measure = clock.now() >= self._measure_at
        while needed := self._reserve_or_shortfall(size):
            if size > self._limit:
                raise self._refusal(size)
            if may_measure:  # the count may be too high, if another process has pruned
                may_measure = False
                self._measure(keep_going)
            elif self._evict(needed, keep_going):
                self._has_evicted = True
            else:
                raise self._refusal(size)

    def claim_tending(self) -> bool:
        """Whether `tend` is due. A caller that gets True must see that it is called."""
        with self._lock:
            due = not self._is_tending and (self._has_evicted or self._should_measure())
            self._is_tending |= due
            return due

    def tend(self, keep_going: Callable[[], bool]) -> None:
        """Work ahead, so that later writes find their room ready."""
        try:
            if self._should_measure():
                self._measure(keep_going)
            if self._has_evicted:
                self._has_evicted = False
                with self._lock:
                    needed = self._excess(int(_EVICT_AHEAD * self._limit))
                self._evict(min(needed, int(_EVICT_AHEAD * self._limit)), keep_going)
        finally:
            self._is_tending = False

    def _reserve_or_shortfall(self, size: int) -> int:
        """Reserve `size` bytes and return 0, or return how many bytes must be freed first.

        A finished write counts twice until its reservation is released. So an excess that is no
        larger than the reservations may be false, and we wait for them to end.
        """
        with self._lock:
            self._refresh()
            while not self.reserve(size):
                if (excess := self._excess(size)) > self._reserved:
                    return excess - self._reserved
                if self._reserved:
                    self._lock.wait()
                self._refresh()
            return 0

    def _excess(self, size: int) -> int:
        self._usage = self._store.usage()
        return size - min(self._room() - self._reserved, self._disk_room)

    def _room(self) -> int:
        known = self._usage.measured is not None
        return int(self._limit * (1 if known else _CREDIT)) - self._usage.total

    def _should_measure(self) -> bool:
        """Other processes write too, and only a measure finds what they have added."""
        enough = self._luck * _MEASURE_AFTER * self._room()
        is_stale = self._usage.measured is None or self._usage.added > enough
        return is_stale and clock.now() >= self._measure_at

    def _measure(self, keep_going: Callable[[], bool]) -> None:
        started = time.perf_counter()
        self._store.measure(keep_going)
        if keep_going():
            self._measure_at = clock.rest_after(started)

    def _refresh(self) -> None:
        disk = shutil.disk_usage(self._directory.path)
        self._limit = self._directory.limit()
        if disk.total:
            self._disk_room = disk.free - min(disk.total // 20, 2 << 30) - self._reserved
        else:  # some FUSE filesystems report no size
            self._disk_room = self._limit
        self._refresh_at = clock.now() + 1

    def _refusal(self, size: int) -> CacheError:
        if size > self._disk_room and size <= self._limit:
            return CacheError("its disk is almost full, so new images are not stored", FREE_SPACE)
        return CacheFull(
            f"it is full at {format_size(self._limit)}, so new images are not stored",
            "raise max_size (DATAURL_CACHE_MAX_SIZE, or --max-size) to keep them all",
        )

    def _evict(self, needed: int, keep_going: Callable[[], bool]) -> bool:
        """Sweep on like a clock's hand, deleting idle records until `needed` bytes are free."""
        if needed <= 0 or clock.now() < self._evict_at:
            return False
        started, idle_before = time.perf_counter(), clock.now() - clock.IDLE
        busy = 0
        for record in self._sweep():
            if not keep_going():
                return False
            if record.used < idle_before:
                self._store.delete([record.name])
                needed -= record.size
                busy = 0
                if needed <= 0:
                    return True
            elif (busy := busy + 1) == _GIVE_UP_AFTER:
                break
        self._evict_at = clock.rest_after(started)
        return False

    def _sweep(self) -> Iterator[Listing]:
        """The records left in this round through the store, and then those of one more round.

        Each round takes the shards in a new order, so that processes do not all evict in one place.
        """
        yield from self._hand
        shards = random.Random().sample(SHARDS, len(SHARDS))  # not from the trainer's generator
        self._hand = itertools.chain.from_iterable(map(self._store.scan, shards))
        yield from self._hand
