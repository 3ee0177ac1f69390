"""The cache as the encoder sees it: memory in front of a store, and never an exception."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import NamedTuple, TypeVar

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.budget import Budget, CacheFull
from dataurl_cache.cache.directory import Directory, diskcache_is_importable
from dataurl_cache.cache.keys import ContentKey, source_name
from dataurl_cache.cache.memory import Memory
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.trouble import CacheError, DamagedRecord, Troubles, describe, log

T = TypeVar("T")


class Miss(Enum):
    """Why a look-up found nothing, in the words that `show` prints."""

    NO_RECORD = "this path has no record"
    CHANGED = "its times, size or inode have changed since it was cached"
    TOO_NEW = "it is under 2 seconds old, too new to be recorded"
    NO_ENTRY = "its bytes are not cached"
    DAMAGED = "what is cached for it is damaged"
    TROUBLE = "the cache could not be read"


class _Opened(NamedTuple):
    store: Store
    budget: Budget | None
    """None if the store may only be read."""


class Cache:
    """Every bad read is a miss and every failed write is dropped, with one warning a kind.

    Look-ups take several recipes, and return the entry of the first that has one.
    """

    def __init__(
        self, path: str, *, store: str, max_size: int | None, memory_size: int, read_only: bool
    ) -> None:
        self.troubles = Troubles(path)
        self.write_trouble: str | None = None
        """Why the last dropped write was dropped, unless the cache was merely full."""
        self._directory = Directory(path)
        self._wanted_store = store
        self._max_size = max_size
        self._read_only = read_only
        self._memory = Memory(memory_size)
        self._opening = threading.Lock()
        self._opened: _Opened | None = None
        self._touch_at = -math.inf
        # Imported here rather than on a pool thread, whose import lock a fork would leave held.
        if store != "files" and diskcache_is_importable():
            import dataurl_cache.cache.stores.disk_store  # noqa: F401

    def recall(
        self, path: str, stamp: Callable[[], str | None], recipes: Sequence[str]
    ) -> Entry | None:
        """From memory alone. `stamp` is called only if memory has an answer."""
        record = self._memory.record(path)
        if record and (entry := self._in_memory(record.digest, recipes)):
            return entry if stamp() == record.stamp else None
        return None

    def by_source(self, path: str, stamp: str | None, recipes: Sequence[str]) -> Entry | Miss:
        record = self._read(source_name(path), records.unpack_source, Miss.NO_RECORD)
        if isinstance(record, Miss):
            return record
        if record.stamp != stamp:
            return Miss.CHANGED
        self._memory.add(record)
        return self.by_content(record.digest, recipes)

    def by_content(self, digest: str, recipes: Sequence[str]) -> Entry | Miss:
        found = self._in_memory(digest, recipes) or Miss.NO_ENTRY
        for recipe in recipes:
            if isinstance(found, Miss):
                found = self._read(ContentKey(digest, recipe).name, records.unpack_entry, found)
                if isinstance(found, Entry):
                    self._memory.add(found)
        return found

    def remember(self, entry: Entry) -> Entry:
        self._memory.add(entry)
        return entry

    def keep(self, entry: Entry, record: SourceRecord | None) -> Entry:
        """Store an entry, and where it came from. Returns it with `stored` up to date."""
        new = {}
        if not entry.stored:
            new[entry.key.name] = records.pack_entry(entry.key.name, entry)
        if record:
            new[source_name(record.path)] = records.pack_source(source_name(record.path), record)
            self._memory.add(record)
        if new and not self._read_only and self._write(new):
            return self.remember(entry._replace(stored=True))
        return entry

    def close(self) -> None:
        with self._opening:
            if self._opened:
                self._opened.store.close()
            self._opened = None

    def _in_memory(self, digest: str, recipes: Sequence[str]) -> Entry | None:
        for recipe in recipes:
            if entry := self._memory.entry(ContentKey(digest, recipe)):
                return entry
        return None

    def _read(self, name: str, unpack: Callable[[str, bytes], T], absent: Miss) -> T | Miss:
        try:
            store, budget = self._open()
            try:
                stored = store.get(name)
                if stored is None:
                    return absent
                result = unpack(name, stored.record)
            except DamagedRecord:
                if budget:
                    with suppress(OSError):
                        store.delete([name])  # or a full cache would have no room to replace it
                raise
        except Exception as error:
            self.troubles.report(error)
            return Miss.DAMAGED if isinstance(error, DamagedRecord) else Miss.TROUBLE
        if budget and clock.now() > max(stored.used + clock.DAY, self._touch_at):
            self._touch(store, name)  # at most daily, so that hits stay reads
        return result

    def _touch(self, store: Store, name: str) -> None:
        try:
            store.touch(name, clock.now())
        except Exception as error:
            self._touch_at = clock.now() + 3600
            self.troubles.report(error)

    def _write(self, new: Mapping[str, bytes]) -> bool:
        try:
            opened = self._open()
            try:
                self._put(opened, new)
            except FileNotFoundError:
                self.troubles.report(
                    CacheError("it was deleted", "it is made again, and fills as images are used")
                )
                self.close()
                self._put(self._open(), new)
            return True
        except CacheFull as full:
            self.troubles.warn(full)
            self.write_trouble = None
        except Exception as error:
            self.troubles.report(error)
            self.write_trouble = describe(error, self._directory.path)
        return False

    def _put(self, opened: _Opened, new: Mapping[str, bytes]) -> None:
        store, budget = opened
        if budget is None:
            raise self._directory.diskcache_obstacle() or OSError("it is open only for reading")
        size = sum(map(len, new.values()))
        try:
            budget.reserve(size)
        except CacheFull:
            if not all(store.get(name, at_most=1) for name in new):
                raise
            size = 0  # a replacement, such as the record of a touched file, needs no room
        try:
            store.put(new, clock.now())
        finally:
            budget.release(size)

    def _open(self) -> _Opened:
        """Tried again on each use until it works, so that hits return when the trouble ends."""
        with self._opening:
            if self._opened is None:
                self._opened = self._open_directory()
            return self._opened

    def _open_directory(self) -> _Opened:
        directory, read_only = self._directory, self._read_only
        if not read_only:
            try:
                directory.create(self._wanted_store, self._max_size)
            except OSError as error:
                if directory.kind() is None:
                    raise
                self.troubles.report(error)  # the limit was not raised, but there are hits to serve
        kind = directory.kind()
        if kind is None:
            raise CacheError("it does not exist", "check DATAURL_CACHE_DIR, or warm the cache")
        if self._wanted_store not in ("auto", kind):
            self.troubles.warn(
                CacheError(
                    f"it is a {kind} store, although {self._wanted_store} was asked for",
                    "a directory keeps its kind, and diskcache must be installed and on local disk",
                )
            )
        if kind == "diskcache" and (obstacle := directory.diskcache_obstacle()):
            self.troubles.warn(obstacle)
            read_only = True
        store = directory.open(kind, read_only=read_only)
        log.info("caching data URLs in %s (%s store)", directory.path, kind)
        return _Opened(store, None if read_only else Budget(directory, store))
