"""The byte-bounded tier in front of the store."""

import threading
from typing import Any

from cachetools import TTLCache

from dataurl_cache.cache import clock
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.records import Entry, SourceRecord

_OVERHEAD = 800  # the Python objects around a path or a URL


class Memory:
    """Source records and entries, of which the least recently used leave first.

    Everything leaves after a day. The look-up that follows tells the store that the record is
    still in use, so that no other process evicts it as idle.
    """

    def __init__(self, max_bytes: int) -> None:
        self._items = TTLCache[str | ContentKey, Any](max_bytes, clock.DAY, clock.now, _size)
        self._lock = threading.Lock()

    def record(self, path: str) -> SourceRecord | None:
        with self._lock:
            return self._items.get(path)

    def entry(self, key: ContentKey) -> Entry | None:
        with self._lock:
            return self._items.get(key)

    def add(self, item: SourceRecord | Entry) -> None:
        if _size(item) <= self._items.maxsize:
            with self._lock:
                self._items[item.path if isinstance(item, SourceRecord) else item.key] = item


def _size(item: SourceRecord | Entry) -> int:
    return _OVERHEAD + len(item.path if isinstance(item, SourceRecord) else item.url)
