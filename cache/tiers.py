"""The cache as the engine sees it: memory in front of a store, and never an exception."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import TypeVar

from dataurl_cache.cache import records
from dataurl_cache.cache.access import Access, CacheSettings
from dataurl_cache.cache.keys import ContentKey, source_name
from dataurl_cache.cache.memory import Memory
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.trouble import DamagedRecord, Troubles

T = TypeVar("T")


class Miss(Enum):
    """Why a look-up found nothing, in the words that `show` prints."""

    NO_RECORD = "this path has no record"
    CHANGED = "its times, size or inode have changed since it was cached"
    TOO_NEW = "it is under 2 seconds old, too new to be recorded"
    NO_ENTRY = "its bytes are not cached"
    REFUSED = "its entry was made by another version of its decoder"
    DAMAGED = "what is cached for it is damaged"
    TROUBLE = "the cache could not be read"


class Cache:
    """Every bad read is a miss and every failed write is dropped, with one warning a kind.

    Look-ups take several recipes, and return the entry of the first that has one. Each entry that
    is read from the store passes through `vet`, which may correct it, or refuse it with None.
    """

    def __init__(
        self, settings: CacheSettings, vet: Callable[[Entry], Entry | None], *, patient: bool
    ) -> None:
        self.troubles = Troubles(settings.cache_dir)
        self.memory = Memory(settings.memory_size)
        self.access = Access(settings, self.troubles, patient=patient)
        self._read_only = settings.read_only
        self._vet = vet

    def recall(
        self, path: str, stamp: Callable[[], str | None], recipes: Sequence[str]
    ) -> Entry | None:
        """From memory alone. `stamp` is called only if memory has an answer."""
        record = self.memory.record(path)
        if record and (entry := self._in_memory(record.digest, recipes)):
            return entry if record.matches(stamp()) else None
        return None

    def by_source(self, path: str, stamp: str, recipes: Sequence[str]) -> Entry | Miss:
        def look_up() -> Entry | Miss:
            record = self._read(source_name(path), records.unpack_source, Miss.NO_RECORD)
            if isinstance(record, Miss):
                return record
            if not record.matches(stamp):
                return Miss.CHANGED
            self.memory.add(record)
            return self._in_memory(record.digest, recipes) or self._in_store(record.digest, recipes)

        return self._guarded(look_up)

    def by_content(self, digest: str, recipes: Sequence[str]) -> Entry | Miss:
        if entry := self._in_memory(digest, recipes):
            return entry
        return self._guarded(lambda: self._in_store(digest, recipes))

    def remember(self, entry: Entry) -> Entry:
        self.memory.add(entry)
        return entry

    def keep(self, entry: Entry, record: SourceRecord | None, *, is_first: bool) -> Entry:
        """Store an entry, and where it came from. Returns it with `stored` up to date.

        `is_first` says that the store is known to have no record of that source yet.
        """
        new = {}
        if record and (record := self._if_new(record, is_first)):
            new[source_name(record.path)] = records.pack_source(source_name(record.path), record)
        if self._read_only:
            return entry
        if not entry.stored:
            new = {entry.key.name: records.pack_entry(entry.key.name, entry), **new}
        if new and self.access.write(new):
            return self.remember(entry._replace(stored=True))
        return entry

    def _if_new(self, record: SourceRecord, is_first: bool) -> SourceRecord | None:
        """The record to store, which keeps the stamps of the old one, unless that is enough."""
        old: SourceRecord | Miss | None = None
        if not is_first and not self._read_only:
            old = self.memory.record(record.path)
            if not (old and old.says_as_much_as(record)):
                name = source_name(record.path)
                old = self._guarded(lambda: self._read(name, records.unpack_source, Miss.NO_RECORD))
        self.memory.add(record)
        if not isinstance(old, SourceRecord):
            return record
        return None if old.says_as_much_as(record) else record.after(old)

    def _in_memory(self, digest: str, recipes: Sequence[str]) -> Entry | None:
        for recipe in recipes:
            if entry := self.memory.entry(ContentKey(digest, recipe)):
                return entry
        return None

    def _in_store(self, digest: str, recipes: Sequence[str]) -> Entry | Miss:
        miss = Miss.NO_ENTRY
        for recipe in recipes:
            found = self._read(ContentKey(digest, recipe).name, records.unpack_entry, miss)
            if isinstance(found, Miss):
                miss = found
            elif entry := self._vet(found):
                return self.remember(entry)
            else:
                miss = Miss.REFUSED
        return miss

    def _read(self, name: str, unpack: Callable[[str, bytes], T], absent: Miss) -> T | Miss:
        try:
            return self.access.read(name, unpack) or absent
        except DamagedRecord as error:
            self.troubles.report(error)
            return Miss.DAMAGED

    def _guarded(self, look_up: Callable[[], T]) -> T | Miss:
        try:
            return self.access.guard.call(look_up)
        except Exception as error:
            self.troubles.report(error)
            return Miss.TROUBLE
