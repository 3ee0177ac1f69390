"""The byte-bounded tier in front of the store."""

import itertools
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dataurl_cache.cache import clock
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.trouble import log

T = TypeVar("T")

_OVERHEAD = 800  # the Python objects around a path or a URL
_STAMP_BYTES = 90
_MOST_TRACES = 4096
_REPEATS_TO_WARN = 8


@dataclass(slots=True)
class _Held:
    item: object
    size: int
    expires: float
    turn: int
    """Counts up with each use of anything."""


@dataclass(slots=True)
class _Work:
    result: Future[Any] = field(default_factory=Future)
    is_shared: bool = False


class Memory:
    """Source records, entries and whatever else is put here. The least recently used leave first.

    On a batch that is a little too large, that rule alone would drop each item just before its
    turn. So an item that has left keeps a trace, and comes back only in place of one that has been
    idle for longer. As much of the batch as fits then stays.

    A record leaves a day after its use was last written down. The look-up that follows writes it
    down again, so that no other process takes the record for idle.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._items = OrderedDict[Hashable, _Held]()
        self._traces = OrderedDict[Hashable, _Held]()
        self._turns = itertools.count()
        self._under_way: dict[Hashable, _Work] = {}
        self._repeats: list[int] = []
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if (held := self._items.get(key)) is None:
                return None
            self._items.move_to_end(key)
            held.turn = next(self._turns)
        return held.item if clock.now() < held.expires else None

    def put(self, key: Hashable, item: object, size: int, expires: float = math.inf) -> bool:
        """Returns whether it was kept."""
        held = _Held(item, _OVERHEAD + size, expires, next(self._turns))
        if held.size > self._max_bytes:
            return False
        with self._lock:
            if replaced := self._items.pop(key, None):
                self._bytes -= replaced.size
            trace = self._traces.pop(key, None)
            while self._bytes + held.size > self._max_bytes:
                oldest_key, oldest = next(iter(self._items.items()))
                if trace and oldest.turn > trace.turn:
                    self._leave_trace(key, held)
                    return False
                self._bytes -= self._items.pop(oldest_key).size
                self._leave_trace(oldest_key, oldest)
            self._items[key] = held
            self._bytes += held.size
        return True

    def share(self, key: Hashable, make: Callable[[], T]) -> tuple[T, bool]:
        """What `make` returns, and whether other threads have it too.

        Threads that ask for one key at the same time wait for the first. If that fails, the next
        one tries for itself.
        """
        mine = _Work()
        while True:
            with self._lock:
                first = self._under_way.setdefault(key, mine)
                first.is_shared = first is not mine
            if first is mine:
                break
            if results := first.result.result():
                return results[0], True
        results = []
        try:
            results.append(make())
        finally:
            with self._lock:
                del self._under_way[key]
            mine.result.set_result(results)
        return results[0], mine.is_shared

    def note_repeat(self, key: Hashable) -> None:
        """Call this when an image is decoded. If that keeps happening anew, the user is told."""
        with self._lock:
            trace = self._traces.get(key)
            if trace is None or len(self._repeats) == _REPEATS_TO_WARN:
                return
            since = (each.size for each in self._traces.values() if each.turn >= trace.turn)
            self._repeats.append(self._bytes + sum(since))
            if len(self._repeats) < _REPEATS_TO_WARN:
                return
        log.warning(
            "images are being decoded again, because those in use do not fit in memory. "
            "Set memory_size (DATAURL_CACHE_MEMORY_SIZE, or --memory-size) to %dMiB or more.",
            -(-1.25 * max(self._repeats) // (1 << 20)),
        )

    def record(self, path: str) -> SourceRecord | None:
        record: SourceRecord | None = self.get(path)
        return record

    def entry(self, digest: str, recipes: Iterable[str]) -> Entry | None:
        """The entry of the first recipe that has one."""
        for recipe in recipes:
            entry: Entry | None = self.get((digest, recipe))  # a `ContentKey`, but quicker to make
            if entry:
                return entry
        return None

    def add(self, item: SourceRecord | Entry, used: float | None = None) -> None:
        """`used` is the last use that the store knows of, if that is not now."""
        expires = (used or clock.now()) + clock.DAY
        if isinstance(item, SourceRecord):
            size = len(item.path) + _STAMP_BYTES * len(item.other_stamps)
            self.put(item.path, item, size, expires)
        else:
            self.put(item.key, item, len(item.url), expires)

    def _leave_trace(self, key: Hashable, held: _Held) -> None:
        self._traces[key] = _Held(None, held.size, held.expires, held.turn)
        if len(self._traces) > _MOST_TRACES:
            self._traces.popitem(last=False)
