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
    TOO_NEW = "it cannot be recorded, being under 2 seconds old or without a trusted ETag"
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
        """Look in memory alone. `stamp` is called only if memory has an answer."""
        record = self.memory.record(path)
        if record and (entry := self.memory.entry(record.digest, recipes)):
            return entry if record.matches(stamp()) else None
        return None

    def by_source(self, path: str, stamp: str, recipes: Sequence[str]) -> Entry | Miss:
        def look_up() -> Entry | Miss:
            record = self._read_source(name := source_name(path))
            if isinstance(record, Miss):
                return record
            if not record.matches(stamp):
                return Miss.CHANGED
            self.memory.add(record)
            if entry := self.memory.entry(record.digest, recipes):
                self.access.record_use(name)
                return entry
            return self._in_store(record.digest, recipes, name)

        return self._guarded(look_up)

    def by_content(self, digest: str, recipes: Sequence[str]) -> Entry | Miss:
        if entry := self.memory.entry(digest, recipes):
            return entry
        return self._guarded(lambda: self._in_store(digest, recipes, None))

    def remember(self, entry: Entry) -> Entry:
        self.memory.add(entry)
        return entry

    def keep(self, entry: Entry, record: SourceRecord | None, *, is_first: bool) -> Entry:
        """Store an entry, and where it came from. Returns it with `stored` up to date.

        `is_first` says that the store is known to have no record of that source yet.
        """
        old = None
        if record:
            old = None if is_first or self._read_only else self._record_before(record)
            self.memory.add(record)
        if self._read_only:
            return entry
        new = {}
        if not entry.stored:
            new[entry.key.name] = records.pack_entry(entry.key.name, entry)
        if record and (new or not (old and old.says_as_much_as(record))):
            name = source_name(record.path)
            new[name] = records.pack_source(name, record.after(old) if old else record)
        if new and self.access.write(new):
            return self.remember(entry._replace(stored=True))
        return entry

    def _record_before(self, record: SourceRecord) -> SourceRecord | None:
        remembered = self.memory.record(record.path)
        if remembered and remembered.says_as_much_as(record):
            return remembered
        stored = self._guarded(lambda: self._read_source(source_name(record.path)))
        return None if isinstance(stored, Miss) else stored

    def _in_store(self, digest: str, recipes: Sequence[str], via: str | None) -> Entry | Miss:
        miss = Miss.NO_ENTRY
        for recipe in recipes:
            try:
                if found := self.access.read_entry(ContentKey(digest, recipe).name, via):
                    if entry := self._vet(found):
                        return self.remember(entry)
                    miss = Miss.REFUSED
            except DamagedRecord as error:
                self.troubles.report(error)
                miss = Miss.DAMAGED
        return miss

    def _read_source(self, name: str) -> SourceRecord | Miss:
        try:
            return self.access.read_source(name) or Miss.NO_RECORD
        except DamagedRecord as error:
            self.troubles.report(error)
            return Miss.DAMAGED

    def _guarded(self, look_up: Callable[[], T]) -> T | Miss:
        try:
            return self.access.guard.call(look_up)
        except Exception as error:
            self.troubles.report(error)
            return Miss.TROUBLE
