"""The byte-bounded tier in front of the store."""

import threading
from typing import Any

from cachetools import TTLCache

from dataurl_cache.cache import clock
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.records import Link, Value

_OVERHEAD = 800  # the Python objects around a path or a URL


class Memory:
    """Links and values, of which the least recently used leave first.

    Everything leaves after a day. The look-up that follows tells the store that the record is
    still in use, so that no other process evicts it as idle.
    """

    def __init__(self, max_bytes: int) -> None:
        self._items = TTLCache[str | ContentKey, Any](max_bytes, clock.DAY, clock.now, _size)
        self._lock = threading.Lock()

    def link(self, path: str) -> Link | None:
        with self._lock:
            return self._items.get(path)

    def value(self, key: ContentKey) -> Value | None:
        with self._lock:
            return self._items.get(key)

    def add(self, item: Link | Value) -> None:
        if _size(item) <= self._items.maxsize:
            with self._lock:
                self._items[item.source.path if isinstance(item, Link) else item.key] = item


def _size(item: Link | Value) -> int:
    return _OVERHEAD + len(item.source.path if isinstance(item, Link) else item.url)
