"""The cache as the encoder sees it: memory in front of a store, and never an exception."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.errors import DamagedRecord, ErrorLog, Policy
from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.interruptions import ignoring, raise_if_interruption
from dataurl_cache.cache.keys import ENTRIES, IMAGES, ContentKey, source_name
from dataurl_cache.cache.mounts import load_diskcache
from dataurl_cache.cache.records import NO_STAMP, Copier, Entry, Facts, ReferenceFile, SourceRecord
from dataurl_cache.cache.shelves import Shelf
from dataurl_cache.cache.size_limit import SizeLimit
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.upkeep import peek_entry

T = TypeVar("T")
Record = TypeVar("Record", SourceRecord, Entry)
Wanted = Mapping[str, Callable[[Facts], bool]]
"""The recipes whose entries may serve, in order, each with a test that its entry must pass."""

# After this many seconds, the guard's thread hands back what it has. That bounds the memory that
# its answers take, and shows the guard that a slow store is still answering.
_LONGEST_QUESTION = 0.02
_STAMP_BYTES = 90


class CacheSettings(NamedTuple):
    """Those of the settings that concern the store."""

    cache_dir: str
    store: str
    max_size: int | None
    read_only: bool
    timeout: float


class Miss(Enum):
    """Why a look-up found nothing, in the words that `show` prints."""

    NO_RECORD = "this path has no record"
    CHANGED = "its times, size or inode have changed since it was cached"
    NO_STAMP = "it must be read, since it is very new or has no stamp that can be trusted"
    NO_ENTRY = "its bytes are not cached"
    REFUSED = "its entry was made by another version of its decoder"
    DAMAGED = "what is cached for it is damaged"
    ERROR = "the cache could not be read"


class Question(NamedTuple):
    """What is wanted of a path, or of the content with a digest."""

    subject: str
    wanted: Wanted


class Write(NamedTuple):
    """An entry to store, and the record of where it came from."""

    entry: Entry
    record: SourceRecord | None
    is_first: bool
    """Whether the store is known to have no record of that source yet."""


ByPath = tuple[SourceRecord, Entry | Miss] | Miss


class Cache:
    """Every bad read is a miss and every failed write is dropped, with one warning a kind.

    Each entry that is read from the store passes through `vet`, which may correct it, or refuse it
    with None. Without `with_url`, only an entry's facts are read, and its checksum is not checked.
    """

    def __init__(
        self,
        settings: CacheSettings,
        policy: Policy,
        memory: Shelf,
        vet: Callable[[Entry], Entry | None],
        copier: Copier,
    ) -> None:
        errors = self.errors = ErrorLog(settings.cache_dir, policy)
        directory = self.directory = Directory(settings.cache_dir)
        guard = self._guard = Guard(
            lambda: directory.open_for_use(
                settings.store, settings.max_size, errors, read_only=settings.read_only
            ),
            directory.path,
            0 if policy.waits else settings.timeout,
            errors,
        )
        self.memory = memory
        self.size_limit = SizeLimit(
            guard, lambda: guard.ask(lambda _: directory.space()), errors, policy
        )
        self.is_read_only = settings.read_only
        self._vet = vet
        self._copier = copier
        self._unpack_entry = functools.partial(records.unpack_entry, copier=copier)
        self._touch_at = -math.inf
        if settings.store != "files":
            # It is imported now, since a fork during an import on another thread would deadlock.
            load_diskcache()

    def held(self, path: str, wanted: Wanted) -> tuple[SourceRecord, Entry] | None:
        """What memory has for a path. The caller must check the record's stamp."""
        record = self.memory.get(path)
        entry = record and self.held_entry(record.digest, wanted)
        return (record, entry) if entry else None

    def held_entry(self, digest: str, wanted: Wanted) -> Entry | None:
        for recipe, will_do in wanted.items():
            # This tuple equals a `ContentKey`.
            entry: Entry | None = self.memory.get((digest, recipe))
            if entry and will_do(entry.facts):
                return entry
        return None

    def by_paths(self, questions: Sequence[Question], *, with_url: bool) -> Iterator[ByPath]:
        """What the store has for each path. The caller must check the record's stamp."""

        def names_of(question: Question) -> list[str]:
            return [source_name(question.subject)]

        def look_up(store: Store, question: Question) -> ByPath:
            record = self._source_record(store, question.subject)
            if isinstance(record, Miss):
                return record
            if record.stamp == NO_STAMP and not record.other_stamps:
                return Miss.NO_STAMP
            in_memory = self.held_entry(record.digest, question.wanted)
            return record, in_memory or self._entry(store, record.digest, question.wanted, with_url)

        return self._ask_together(questions, names_of, look_up, if_absent=Miss.NO_RECORD)

    def by_contents(
        self, questions: Sequence[Question], *, with_url: bool
    ) -> Iterator[Entry | Miss]:
        """What the store has for each digest."""

        def names_of(question: Question) -> list[str]:
            return [ContentKey(question.subject, recipe).name for recipe in question.wanted]

        def look_up(store: Store, question: Question) -> Entry | Miss:
            return self.held_entry(*question) or self._entry(store, *question, with_url)

        return self._ask_together(questions, names_of, look_up, if_absent=Miss.NO_ENTRY)

    def recipes_of(self, digest: str) -> list[str]:
        """The recipes that have an entry for this content."""

        def look_up(store: Store) -> list[str]:
            entries = (peek_entry(store, each.name) for each in store.scan(ENTRIES + digest))
            return [entry.key.recipe for entry in entries if entry]

        found = self.ask(look_up)
        return [] if isinstance(found, Miss) else found

    def unvetted(self, key: ContentKey) -> Entry | None:
        found = self.ask(lambda store: self._read(store, key.name, self._unpack_entry))
        return found[0] if isinstance(found, tuple) else None

    def put(self, writes: Sequence[Write]) -> list[Entry]:
        """Store them, in one transaction if there is room. Returns the updated entries."""
        news = [self._new_records_of(write) for write in writes]
        together = {name: record for new in news for name, record in new.items()}
        size_limit = self.size_limit
        are_several = sum(map(bool, news)) > 1
        may_go_together = are_several and size_limit.has_room_to_spare(together)
        is_all_stored = may_go_together and size_limit.write(together)
        entries = []
        for write, new in zip(writes, news, strict=True):
            entry = write.entry
            if new and (is_all_stored or size_limit.write(new)):
                entry = entry._replace(stored=True)
                self.memory.update(entry.key, entry)
            entries.append(entry)
        return entries

    def hold(self, record: Record, used: float = 0) -> Record:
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

    def ask(self, look_up: Callable[[Store], T]) -> T | Miss:
        """One question to the guard. Each costs two changes of threads."""
        try:
            return self._guard.ask(look_up)
        except Exception as error:
            raise_if_interruption(error)
            self.errors.report(error)
            return Miss.ERROR

    def reference_file(self, store: Store, name: str) -> tuple[ReferenceFile, bytes] | Miss | None:
        """The file of a reference, if it is valid, and its bytes."""
        found = self._read(store, name, records.check)
        if not isinstance(found, tuple):
            return found
        return ReferenceFile(name, found[1], self.directory.stamp_of(name)), found[0]

    def close(self) -> None:
        self.size_limit.finish()
        self._guard.close()

    def _ask_together(
        self,
        questions: Sequence[Question],
        names_of: Callable[[Question], list[str]],
        look_up: Callable[[Store, Question], T],
        if_absent: Miss,
    ) -> Iterator[T | Miss]:
        """The answers in order, from as few questions to the guard as the time allows."""

        def answer_some(rest: Sequence[Question], answers: list[T | Miss], store: Store) -> None:
            ends_at = time.monotonic() + _LONGEST_QUESTION
            names = list(map(names_of, rest))
            absent = store.absent([name for some in names for name in some])
            for question, its_names in zip(rest, names, strict=True):
                is_absent = absent.issuperset(its_names)
                answers.append(if_absent if is_absent else look_up(store, question))
                if time.monotonic() > ends_at:
                    break

        while questions:
            found: list[T | Miss] = []
            error = self.ask(functools.partial(answer_some, questions, found))
            answers = found.copy()  # a thread that has missed its deadline may still add to them
            if error and len(answers) < len(questions):
                answers.append(error)
            yield from answers
            questions = questions[len(answers) :]

    def _new_records_of(self, write: Write) -> dict[str, bytearray]:
        entry, record, is_first = write
        old = self._record_before(record) if record and not is_first else None
        is_news = record and not (old and old.says_as_much_as(record))
        if record and is_news:
            self.hold(record)
        new: dict[str, bytearray] = {}
        if self.is_read_only:
            return new
        if not entry.stored:
            new[entry.key.name] = records.pack_entry(entry, self._copier)
        if record and (new or is_news):
            new[source_name(record.path)] = records.pack_source(record.after(old))
        return new

    def _record_before(self, record: SourceRecord) -> SourceRecord | None:
        remembered: SourceRecord | None = self.memory.get(record.path)
        if self.is_read_only or (remembered and remembered.says_as_much_as(record)):
            return remembered
        stored = self.ask(lambda store: self._source_record(store, record.path))
        return None if isinstance(stored, Miss) else stored

    def _source_record(self, store: Store, path: str) -> SourceRecord | Miss:
        found = self._read(store, source_name(path), records.unpack_source)
        return self.hold(*found) if isinstance(found, tuple) else found or Miss.NO_RECORD

    def _entry(self, store: Store, digest: str, wanted: Wanted, with_url: bool) -> Entry | Miss:
        miss = Miss.NO_ENTRY
        for recipe, will_do in wanted.items():
            found = (self._whole if with_url else self._head)(store, ContentKey(digest, recipe))
            if not isinstance(found, Entry):
                miss = found or miss
            elif will_do(found.facts):
                return found
        return miss

    def _head(self, store: Store, key: ContentKey) -> Entry | Miss | None:
        entry = peek_entry(store, key.name)
        return entry and (self._vet(entry) or Miss.REFUSED)

    def _whole(self, store: Store, key: ContentKey) -> Entry | Miss | None:
        found = self._read(store, key.name, self._unpack_entry)
        if not isinstance(found, tuple):
            return found
        if (entry := self._vet(found[0])) is None:
            return Miss.REFUSED
        if entry.file:
            image = self.reference_file(store, entry.file.name)
            if not isinstance(image, tuple):
                return image
            entry = records.with_image(entry, *image, self._copier)
        return self.hold(entry, found[1])

    def _read(
        self, store: Store, name: str, unpack: Callable[[str, bytes], T]
    ) -> tuple[T, float] | Miss | None:
        """A record, and the last use that the store now has for it."""
        try:
            if (stored := store.get(name)) is None:
                return None
            found = unpack(name, stored.record)
        except DamagedRecord as error:
            self.errors.report(error)
            if not self.is_read_only:  # deleting it makes room for its replacement
                with ignoring(OSError):
                    store.delete([name])
            return Miss.DAMAGED
        return found, self._record_use(store, name, stored.used)

    def _record_use(self, store: Store, name: str, last_use: float) -> float:
        """Use is recorded seldom, so that nearly every hit is only a read."""
        if name[0] == IMAGES:
            due = last_use + clock.FILE_RENEWAL
        else:
            due = max(last_use + clock.DAY, self._touch_at)
        now = clock.now()
        if now > due and not self.is_read_only:
            try:
                store.touch(name, now)
                return now
            except OSError as error:
                self._touch_at = now + clock.HOUR
                self.errors.report(error)
        return last_use
