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
from collections.abc import Iterator

from dataurl_cache.cache import clock
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.sizes import format_size
from dataurl_cache.cache.stores import Listing, Store
from dataurl_cache.cache.stores.shards import SHARDS
from dataurl_cache.cache.trouble import FREE_SPACE, CacheError

_GIVE_UP_AFTER = 1000  # busy records in a row; on a network filesystem each costs a round trip
_DISK_OVERHEAD = 64 << 10  # blocks and journal pages. Too much only makes us look at the disk again


class CacheFull(CacheError):
    """The limit is reached. Worth a warning, but no error."""


class Budget:
    def __init__(self, directory: Directory, store: Store) -> None:
        self._directory = directory
        self._store = store
        self._lock = threading.Condition()
        self._reserved = 0  # admitted, but not yet in the store's own count
        self._limit = self._disk_room = 0
        self._refresh_at = -math.inf
        self._hand: Iterator[Listing] = iter(())
        self._evict_at = -math.inf

    def reserve(self, size: int) -> None:
        """Make room for `size` bytes, or raise. Call `release` once the write has ended."""
        with self._lock:
            if clock.now() >= self._refresh_at or self._excess(size) > 0:
                self._refresh()
                self._make_room(size)
            self._reserved += size
            self._disk_room -= 2 * size + _DISK_OVERHEAD

    def release(self, size: int) -> None:
        with self._lock:
            self._reserved -= size
            self._lock.notify_all()

    def _make_room(self, size: int) -> None:
        # A write that has landed counts twice until its release. So only the excess beyond the
        # reservations is certain, and for the rest we wait.
        while (excess := self._excess(size)) > 0:
            if excess <= self._reserved:
                self._lock.wait()
                self._refresh()
            elif size > self._limit or not self._evict(excess - self._reserved):
                raise self._refusal(size)

    def _excess(self, size: int) -> int:
        room = self._limit - self._store.usage() - self._reserved
        return size - min(room, self._disk_room)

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

    def _evict(self, needed: int) -> bool:
        """Sweep on like a clock's hand, deleting idle records until `needed` bytes are free."""
        if clock.now() < self._evict_at:
            return False
        started, idle_before = time.perf_counter(), clock.now() - clock.IDLE
        busy = 0
        for record in self._sweep():
            if record.used < idle_before:
                self._store.delete([record.name])
                self._disk_room += record.size
                needed -= record.size
                busy = 0
                if needed <= 0:
                    return True
            elif (busy := busy + 1) == _GIVE_UP_AFTER:
                break
        self._evict_at = clock.rest_after(started)
        return False

    def _sweep(self) -> Iterator[Listing]:
        """The rest of this round, then one more. Rounds are shuffled, so that processes spread."""
        yield from self._hand
        shards = random.Random().sample(SHARDS, len(SHARDS))  # the trainer's seed stays its own
        self._hand = itertools.chain.from_iterable(map(self._store.scan, shards))
        yield from self._hand
