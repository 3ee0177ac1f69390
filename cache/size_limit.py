"""The size limit: what a full cache evicts, and what it turns away.

Training reads its whole dataset in a cycle. On a dataset twice the limit, LRU evicts each entry
before its turn comes again; keeping what we have hits half the time. So only idle records go.
"""

import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from dataurl_cache.cache import clock
from dataurl_cache.cache.directory import Space
from dataurl_cache.cache.errors import FREE_SPACE, CacheError, ErrorLog, Policy
from dataurl_cache.cache.executor import PriorityExecutor
from dataurl_cache.cache.interruptions import ignoring, raise_if_interruption
from dataurl_cache.cache.keys import KINDS
from dataurl_cache.cache.sizes import format_size
from dataurl_cache.cache.stores import Listing, Records, Store
from dataurl_cache.cache.upkeep import is_in_use

# Eviction stops after this many records in use, as each may cost a round trip.
_GIVE_UP_AFTER = 1000
_UNMEASURED_SHARE = 0.05  # this share of the limit may be added to a store that was never measured
_CLAIMS_IN_ROOM = 256  # a process claims 1/256 of the free room at a time, so others can too
_MOST_WAITING_BYTES = 256 << 20
_GRACE = 0.1  # seconds that a training call waits for room to be made


def _never() -> bool:
    return False


class _Full(CacheError):
    """The limit is reached. Worth a warning, but no error."""


class SizeLimit:
    """Writes to a store within its limit. Measuring and evicting are done in the background.

    A write that needs room is finished there too. The policy says whether its caller waits.
    """

    def __init__(
        self, store: Store, space: Callable[[], Space], errors: ErrorLog, policy: Policy
    ) -> None:
        self.last_error: str | None = None
        """Why the last dropped write was dropped, unless the cache was merely full."""
        self._store = store
        self._look_at_space = space
        self._errors = errors
        self._waits = policy.waits
        self._background = PriorityExecutor(workers=1, cpus=1)
        self._queued: dict[object, int] = {}  # each background task, and the bytes that it holds
        self._busy_since = 0.0
        self._is_finishing = False
        self._lock = threading.Condition()
        self._space = Space(0, 0)
        self._room = 0
        self._credit = 0  # what we have claimed, and not yet spent
        self._under_way = 0  # what we have spent, and the store may not have counted yet
        self._renew_at = self._measure_at = self._evict_at = -math.inf
        self._hand: Iterator[Listing] = iter(())

    def write(self, records: Records) -> bool:
        """Returns whether the records are stored by now. Never raises."""
        size = sum(map(len, records.values()))
        return self._reporting(lambda: self._write(records, size))

    def has_room_to_spare(self, records: Records) -> bool:
        """Whether many processes could write as much at once, and still keep within the limit."""
        return sum(map(len, records.values())) * _CLAIMS_IN_ROOM <= self._room

    def finish(self) -> None:
        """Wait for the background's writes. A measure that no write needs ends early."""
        self._is_finishing = True
        self._background.drain()
        self._is_finishing = False
        self._credit = 0

    def _write(self, records: Records, size: int) -> bool:
        if self._reserve(size):
            return self._put(records, size)
        with self._lock:
            queued = 0 if self._waits else sum(self._queued.values())
            if queued and queued + size > _MOST_WAITING_BYTES:
                raise _Full(
                    "it cannot make room as fast as images come, so some are not stored",
                    "they are stored at a later use; a higher max_size avoids this",
                )
            write = self._in_background(lambda: self._make_room_and_put(records, size), size)
        # The grace starts when the background became busy, so that many writes share one wait.
        grace = max(0, self._busy_since + _GRACE - time.monotonic())
        with ignoring(TimeoutError):
            return write.result(None if self._waits else grace)
        return False

    def _in_background(self, task: Callable[[], bool], size: int) -> Future[bool]:
        """The caller must hold the lock."""

        def run(task: Callable[[], bool]) -> bool:
            succeeded = self._reporting(task)
            with self._lock:
                self._queued.pop(task, None)
            return succeeded

        if not self._queued:
            self._busy_since = time.monotonic()
        future = self._background.map(run, [task], all)
        self._queued[task] = size
        return future

    def _reporting(self, write: Callable[[], bool]) -> bool:
        try:
            return write()
        except _Full as full:
            self._errors.warn(full)
            self.last_error = None
        except Exception as error:
            raise_if_interruption(error)
            self._errors.report(error)
            self.last_error = self._errors.describe(error)
        return False

    def _put(self, records: Records, reserved: int) -> bool:
        try:
            self._store.put(records, clock.now())
        finally:
            with self._lock:
                self._under_way -= reserved
                self._lock.notify_all()
        return True

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if size > self._credit or clock.now() >= self._renew_at:
                self._renew_credit(size)
            if size > self._credit:
                return False
            self._credit -= size
            self._under_way += size
            return True

    def _renew_credit(self, size: int) -> None:
        """Look at the room that is left, and claim a part of it, if that can hold `size` bytes."""
        self._credit = 0
        self._space = self._look_at_space()
        usage = self._store.usage()
        allowed = int(self._space.limit * (1 if usage.is_known else _UNMEASURED_SHARE))
        self._room = min(allowed - usage.total, self._space.free) - self._under_way
        if size <= self._room:
            credit = max(size, self._room // _CLAIMS_IN_ROOM)
            self._store.claim(self._under_way + credit)
            self._credit = credit
            self._renew_at = clock.now() + 1
            if usage.needs_measuring and not self._queued:
                self._in_background(self._measure_in_advance, 0)

    def _make_room_and_put(self, records: Records, size: int) -> bool:
        has_measured = False
        while needed := self._reserve_or_shortfall(size):
            if size <= self._space.limit:
                if not has_measured:  # the count may be too high, if files were removed by hand
                    has_measured = True
                    self._measure()
                    continue
                if self._evict(needed):
                    continue
            refusal = self._refusal(size)
            if isinstance(refusal, _Full) and all(self._store.get(name, 1) for name in records):
                return self._put(records, 0)  # a replacement needs no room
            raise refusal
        return self._put(records, size)

    def _reserve_or_shortfall(self, size: int) -> int:
        """Reserve `size` bytes and return 0, or return how many bytes must be freed first.

        A write counts twice just as it finishes. So a shortfall that is no larger than the writes
        under way may be false, and we wait for them to end.
        """
        with self._lock:
            while not self._reserve(size):
                shortfall = size - self._room
                if shortfall > self._under_way:
                    return shortfall - self._under_way
                self._lock.wait()
            return 0

    def _refusal(self, size: int) -> CacheError:
        if self._space.free < size + self._under_way and size <= self._space.limit:
            return CacheError("its disk is almost full, so new images are not stored", FREE_SPACE)
        return _Full(
            f"it is full at {format_size(self._space.limit)}, so new images are not stored",
            "raise max_size (DATAURL_CACHE_MAX_SIZE, or --max-size) to keep them all",
        )

    def _measure_in_advance(self) -> bool:
        self._measure(until=lambda: self._is_finishing)
        return True

    def _measure(self, until: Callable[[], bool] = _never) -> None:
        if clock.now() >= self._measure_at:
            started = time.perf_counter()
            if not any(until() for _ in self._store.measure()):
                self._measure_at = _rest_after(started)

    def _evict(self, needed: int) -> bool:
        """Sweep on like a clock's hand, deleting idle records until `needed` bytes are free."""
        if clock.now() < self._evict_at:
            return False
        started = time.perf_counter()
        busy = 0
        for record in self._sweep():
            if record.used < clock.now() - clock.IDLE and not is_in_use(self._store, record.name):
                self._store.delete([record.name])
                needed -= record.size
                busy = 0
                if needed <= 0:
                    return True
            else:
                busy += 1
                if busy == _GIVE_UP_AFTER:
                    break
        self._evict_at = _rest_after(started)
        return False

    def _sweep(self) -> Iterator[Listing]:
        """The records left in this round through the store, and then those of one more round.

        Each round takes its parts in a new order, so that processes do not all evict in one place.
        """
        yield from self._hand
        parts = [f"{kind}{digit:x}" for kind in KINDS for digit in range(16)]
        random.Random().shuffle(parts)  # the global generator is the trainer's
        self._hand = itertools.chain.from_iterable(map(self._store.scan, parts))
        yield from self._hand


def _rest_after(started: float) -> float:
    """When a scan begun at `started` (by `perf_counter`) may run again, to use 2% of the time."""
    return clock.now() + 50 * (time.perf_counter() - started)
