"""The byte-bounded tier in front of the store."""

import operator
import threading
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from cachetools import LRUCache

from dataurl_cache.cache import clock
from dataurl_cache.cache.records import Entry, SourceRecord

_OVERHEAD = 800  # the Python objects around a path or a URL
_STAMP_BYTES = 90


class _Held(NamedTuple):
    item: object
    size: int
    expires: float


class Memory:
    """Source records, entries and whatever else is put here. The least recently used leave first.

    Everything leaves after a day. The look-up that follows tells the store that the record is
    still in use, so that no other process evicts it as idle.
    """

    def __init__(self, max_bytes: int) -> None:
        self._items = LRUCache[Hashable, _Held](max_bytes, operator.attrgetter("size"))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._items:
                return None
            item, _, expires = self._items[key]
        return item if clock.now() < expires else None

    def put(self, key: Hashable, item: object, size: int) -> bool:
        """Returns whether there is room for it at all."""
        held = _Held(item, _OVERHEAD + size, clock.now() + clock.DAY)
        if held.size > self._items.maxsize:
            return False
        with self._lock:
            self._items[key] = held
        return True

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

    def add(self, item: SourceRecord | Entry) -> None:
        if isinstance(item, SourceRecord):
            self.put(item.path, item, len(item.path) + _STAMP_BYTES * len(item.other_stamps))
        else:
            self.put(item.key, item, len(item.url))
