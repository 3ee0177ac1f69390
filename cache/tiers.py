"""The cache as the engine sees it: memory in front of a store, and never an exception."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from typing import NamedTuple, TypeVar

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.budget import Budget
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.keys import (
    ENTRIES,
    IMAGE_SUBTYPES,
    IMAGES,
    ContentKey,
    image_name,
    source_name,
)
from dataurl_cache.cache.memory import Shelf
from dataurl_cache.cache.mounts import LOCAL, filesystem_of
from dataurl_cache.cache.obstacles import load_diskcache
from dataurl_cache.cache.records import Entry, ImageFile, SourceRecord
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.trouble import CacheError, DamagedRecord, Troubles
from dataurl_cache.cache.upkeep import peek_entry

T = TypeVar("T")
Record = TypeVar("Record", SourceRecord, Entry)

_LARGEST_BATCHED = 32 << 10
_STAMP_BYTES = 90
_FILE_RENEWAL = clock.HOUR / 2
_CANNOT_RENEW = CacheError(
    "this process cannot mark files as in use, so it sends data URLs in place of references",
    "let the job write the cache, without DATAURL_CACHE_READ_ONLY",
)


class CacheSettings(NamedTuple):
    cache_dir: str
    store: str
    max_size: int | None
    read_only: bool
    timeout: float


class Miss(Enum):
    """Why a look-up found nothing, in the words that `show` prints."""

    NO_RECORD = "this path has no record"
    CHANGED = "its times, size or inode have changed since it was cached"
    TOO_NEW = "it must be read each time, being very new or without a trusted ETag"
    NO_ENTRY = "its bytes are not cached"
    REFUSED = "its entry was made by another version of its decoder"
    DAMAGED = "what is cached for it is damaged"
    TROUBLE = "the cache could not be read"


class Cache:
    """Every bad read is a miss and every failed write is dropped, with one warning a kind.

    Look-ups take several recipes, and return the entry of the first that has one. Each entry that
    is read from the store passes through `vet`, which may correct it, or refuse it with None. A
    `patient` cache has no deadline, and waits for room to be made.
    """

    def __init__(
        self,
        settings: CacheSettings,
        memory: Shelf,
        vet: Callable[[Entry], Entry | None],
        *,
        patient: bool,
    ) -> None:
        troubles = self.troubles = Troubles(settings.cache_dir)
        directory = self._directory = Directory(settings.cache_dir)
        guard = self._guard = Guard(
            lambda: directory.open_for_use(
                settings.store, settings.max_size, troubles, read_only=settings.read_only
            ),
            directory.path,
            0 if patient else settings.timeout,
            troubles,
        )
        self.memory = memory
        self.budget = Budget(
            guard, lambda: guard.ask(lambda _: directory.space()), troubles, patient=patient
        )
        self._read_only = settings.read_only
        self._vet = vet
        self._batch: list[dict[str, bytes]] | None = None
        self._touch_at = -math.inf
        self._is_local: bool | None = None
        """Whether the image files are on a local disk, once one has been seen."""
        if settings.store != "files":
            load_diskcache()  # now, since a fork during an import on another thread would deadlock

    def recall(
        self, path: str, stamp: Callable[[], str | None], recipes: Sequence[str]
    ) -> Entry | None:
        """Look in memory alone. `stamp` is called only if memory has an answer."""
        record = self.memory.get(path)
        if record and (entry := self._held_entry(record.digest, recipes)):
            return entry if record.matches(stamp()) else None
        return None

    def by_source(self, path: str, stamp: str, recipes: Sequence[str]) -> Entry | Miss:
        def look_up(store: Store) -> Entry | Miss:
            record = self._source_record(store, path)
            if isinstance(record, Miss):
                return record
            if not record.matches(stamp):
                return Miss.CHANGED
            in_memory = self._held_entry(record.digest, recipes)
            return in_memory or self._entry(store, record.digest, recipes)

        return self._ask(look_up)

    def by_content(self, digest: str, recipes: Sequence[str]) -> Entry | Miss:
        if entry := self._held_entry(digest, recipes):
            return entry
        return self._ask(lambda store: self._entry(store, digest, recipes))

    def digest_of(self, path: str, stamp: str) -> str | None:
        record = self._ask(lambda store: self._source_record(store, path))
        return record.digest if not isinstance(record, Miss) and record.matches(stamp) else None

    def peek(self, digest: str, recipes: Sequence[str]) -> Entry | None:
        """As `by_content`, but the entry has no URL, and its checksum is not checked."""

        def look_up(store: Store) -> Entry | None:
            entries = (peek_entry(store, ContentKey(digest, each).name) for each in recipes)
            return next(filter(None, map(self._vet, filter(None, entries))), None)

        return None if isinstance(found := self._ask(look_up), Miss) else found

    def recipes_of(self, digest: str) -> list[str]:
        """The recipes that have an entry for this content."""

        def look_up(store: Store) -> list[str]:
            entries = (peek_entry(store, each.name) for each in store.scan(ENTRIES + digest))
            return [entry.key.recipe for entry in entries if entry]

        return [] if isinstance(found := self._ask(look_up), Miss) else found

    def unvetted(self, key: ContentKey) -> Entry | None:
        found = self._ask(lambda store: self._read(store, key.name, records.unpack_entry))
        return None if found is None or isinstance(found, Miss) else found[0]

    def make_once(self, key: ContentKey, make: Callable[[], Entry]) -> Entry:
        return self.memory.get(key) or self._hold(make())

    def keep(self, entry: Entry, record: SourceRecord | None, *, is_first: bool) -> Entry:
        """Store an entry, and where it came from. Returns it with `stored` up to date.

        `is_first` says that the store is known to have no record of that source yet.
        """
        old = None
        if record:
            old = None if is_first or self._read_only else self._record_before(record)
            if not (old and old.says_as_much_as(record)):
                self._hold(record)
        if self._read_only:
            return entry
        new = {}
        if not entry.stored:
            new[entry.key.name] = records.pack_entry(entry.key.name, entry)
        if record and (new or not (old and old.says_as_much_as(record))):
            name = source_name(record.path)
            new[name] = records.pack_source(name, record.after(old) if old else record)
        if new and self._write(new):
            return self._hold(entry._replace(stored=True))
        return entry

    def with_file(self, entry: Entry) -> Entry:
        """The entry with a sound file for its image. That is made or mended, if it can be."""
        if entry.subtype not in IMAGE_SUBTYPES or (entry.file and self._are_fresh([entry.file])[0]):
            return entry
        image = entry.payload()
        name = image_name(image, entry.subtype)
        found = self._ask(lambda store: self._file(store, name))
        file = found[0] if isinstance(found, tuple) else None
        if not (self._read_only or found is Miss.TROUBLE or (file and entry.file)):
            packed = records.pack_entry(entry.key.name, entry._replace(file=ImageFile(name)))
            if self.budget.write(({} if file else {name: image}) | {entry.key.name: packed}):
                entry = entry._replace(stored=True)
                seen = self._ask(lambda _: self._seen_now(name, clock.now()))
                file = file or (None if isinstance(seen, Miss) else seen)
        entry = entry._replace(file=file)
        self.memory.update(entry.key, entry)
        return entry

    def reference_to(self, file: ImageFile | None) -> str | None:
        """The URL of a file that has just been checked, if that is sure to last for a day."""
        if file is None:
            return None
        if file.used + clock.IN_USE < clock.now() + clock.DAY:
            self.troubles.warn(_CANNOT_RENEW)
            return None
        # It is not percent-encoded, since some readers would not decode it.
        return f"file://{self._directory.path_of(file.name)}"

    def references_to(self, files: list[ImageFile | None]) -> list[str | None]:
        """The same for files that were checked earlier. None if one needs `with_file` again."""
        fresh = iter(self._are_fresh([file for file in files if file]))
        return [self.reference_to(file) if file and next(fresh) else None for file in files]

    @contextmanager
    def batched(self) -> Iterator[set[str]]:
        """Small writes in the block count as stored, and share one transaction at its end.

        That nearly doubles the pace of `warm` on tiny images. The set that is yielded then holds
        the names of those that could not be stored after all.
        """
        refused: set[str] = set()
        batch: list[dict[str, bytes]] = []
        with suppress(OSError):  # which the first look-up reports
            self._batch = batch if self._directory.kind() == "diskcache" else None
        try:
            yield refused
        finally:
            self._batch = None
        if batch and not self.budget.write({name: new[name] for new in batch for name in new}):
            refused.update(name for new in batch if not self.budget.write(new) for name in new)

    def close(self) -> None:
        self.budget.finish()
        self._guard.close()

    def _write(self, new: dict[str, bytes]) -> bool:
        if self._batch is None or sum(map(len, new.values())) > _LARGEST_BATCHED:
            return self.budget.write(new)
        self._batch.append(new)
        return True

    def _record_before(self, record: SourceRecord) -> SourceRecord | None:
        remembered: SourceRecord | None = self.memory.get(record.path)
        if remembered and remembered.says_as_much_as(record):
            return remembered
        stored = self._ask(lambda store: self._source_record(store, record.path))
        return None if isinstance(stored, Miss) else stored

    def _ask(self, look_up: Callable[[Store], T]) -> T | Miss:
        """A whole look-up is one question to the guard, since each costs a change of threads."""
        try:
            return self._guard.ask(look_up)
        except Exception as error:
            self.troubles.report(error)
            return Miss.TROUBLE

    def _source_record(self, store: Store, path: str) -> SourceRecord | Miss:
        found = self._read(store, source_name(path), records.unpack_source)
        if not isinstance(found, tuple):
            return found or Miss.NO_RECORD
        self._hold(*found)
        return found[0]

    def _entry(self, store: Store, digest: str, recipes: Sequence[str]) -> Entry | Miss:
        miss = Miss.NO_ENTRY
        for recipe in recipes:
            found = self._read(store, ContentKey(digest, recipe).name, records.unpack_entry)
            if not isinstance(found, tuple):
                miss = found or miss
            elif (entry := self._vet(found[0])) is None:
                miss = Miss.REFUSED
            elif entry.file is None:
                return self._hold(entry, found[1])
            elif isinstance(image := self._file(store, entry.file.name), tuple):
                return self._hold(records.with_image(entry, *image), found[1])
            else:
                miss = image or miss
        return miss

    def _file(self, store: Store, name: str) -> tuple[ImageFile, bytes] | Miss | None:
        found = self._read(store, name, records.check)
        return (self._seen_now(name, found[1]), found[0]) if isinstance(found, tuple) else found

    def _seen_now(self, name: str, used: float) -> ImageFile:
        if self._is_local is None:
            self._is_local = filesystem_of(self._directory.path_of(name)) in LOCAL
        return ImageFile(name, used, self._stamp_of(name))

    def _stamp_of(self, name: str) -> object:
        with suppress(OSError):
            status = os.stat(self._directory.path_of(name))
            return status.st_size, status.st_ctime_ns, status.st_ino
        return None

    def _are_fresh(self, files: list[ImageFile]) -> list[bool]:
        """Whether each is unchanged since it was checked, and its use is not due to be recorded.

        A `stat` on a local disk cannot hang, so it is spared the guard's change of threads.
        """

        def look(_: object = None) -> list[object]:
            return [self._stamp_of(file.name) for file in files]

        stamps = look() if self._is_local else self._ask(look)
        if isinstance(stamps, Miss):
            return [False] * len(files)
        recent = clock.now() - _FILE_RENEWAL
        return [
            stamp is not None and stamp == file.stamp and file.used > recent
            for file, stamp in zip(files, stamps, strict=True)
        ]

    def _held_entry(self, digest: str, recipes: Iterable[str]) -> Entry | None:
        """The entry of the first recipe that has one in memory."""
        for recipe in recipes:
            entry: Entry | None = self.memory.get((digest, recipe))  # equal to its `ContentKey`
            if entry:
                return entry
        return None

    def _hold(self, record: Record, used: float = 0) -> Record:
        """Keep a record in memory until a day after `used`, the last use that the store has for it.

        The look-up that follows records a use, so that no other process takes the record for idle.
        """
        now = clock.now()
        expires = clock.DAY + (used if used > now - clock.DAY else now)
        if isinstance(record, SourceRecord):
            size = len(record.path) + _STAMP_BYTES * len(record.other_stamps)
            self.memory.put(record.path, record, size, expires)
        else:
            self.memory.put(record.key, record, len(record.url), expires)
        return record

    def _read(
        self, store: Store, name: str, unpack: Callable[[str, bytes], T]
    ) -> tuple[T, float] | Miss | None:
        """A record, and the last use that the store now has for it."""
        try:
            if (stored := store.get(name)) is None:
                return None
            found = unpack(name, stored.record)
        except DamagedRecord as error:
            self.troubles.report(error)
            if not self._read_only:  # or a full cache would have no room for its replacement
                with suppress(OSError):
                    store.delete([name])
            return Miss.DAMAGED
        return found, self._record_use(store, name, stored.used)

    def _record_use(self, store: Store, name: str, last_use: float) -> float:
        """Use is recorded seldom, so that nearly every hit is only a read."""
        if name[0] == IMAGES:
            due = last_use + _FILE_RENEWAL
        else:
            due = max(last_use + clock.DAY, self._touch_at)
        if (now := clock.now()) > due and not self._read_only:
            try:
                store.touch(name, now)
                return now
            except OSError as error:
                self._touch_at = now + clock.HOUR
                self.troubles.report(error)
        return last_use
