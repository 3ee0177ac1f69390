"""`prune`: remove what is no longer needed, and what is over the limit."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.errors import DamagedRecord
from dataurl_cache.cache.keys import ENTRIES, IMAGES, SOURCES, digest_in
from dataurl_cache.cache.stores import Listing, WholeStore
from dataurl_cache.cache.stores.shards import is_reference_file
from dataurl_cache.cache.upkeep import Advance, Removal, all_records, is_in_use, opened, peek_entry

_NOT_LISTED: list[Listing] = []  # one shared list saves memory
_ORPHAN_AFTER = 600  # seconds; a younger file may belong to a write that is under way


@dataclass(frozen=True)
class Rules:
    """What `prune` has been asked to remove."""

    is_deleted: Callable[[str], bool]
    """Whether the source by this name is gone."""
    unused_for: float | None = None
    max_size: int | None = None
    is_dropped: Callable[[str], bool] = lambda name: False
    """Whether a source belongs to a dataset that is to go. Its entries then go at once."""
    dropped_digests: Collection[str] = ()
    """That dataset's contents, of which some may have no source record."""


def prune(directory: Directory, rules: Rules, advance: Advance, *, dry_run: bool) -> Removal:
    with opened(directory) as store:
        selection = _Selection(store, rules, advance)
    if not dry_run and directory.kind():
        with opened(directory, read_only=False) as store:
            names = [each.name for each in selection.going if not each.name.startswith(IMAGES)]
            for start in range(0, len(names), 500):  # short transactions leave writers their turn
                store.delete(names[start : start + 500])
            for name in {record.name for record in selection.going}.difference(names):
                if not is_in_use(store, name):  # it may have been handed out meanwhile
                    store.delete([name])
        if rules.max_size is not None:
            directory.set_limit(rules.max_size)
    freed = sum(record.size for record in selection.going)
    return Removal(len(selection.going), freed, selection.kept_bytes, selection.kept_until)


class _Selection:
    """Works out what is `going`: first source records, then entries, then image files."""

    def __init__(self, store: WholeStore, rules: Rules, advance: Advance) -> None:
        self._store = store
        self._rules = rules
        self._now = clock.now()
        # A record may have been used for up to a day after the use that is written down.
        unused_for = math.inf if rules.unused_for is None else rules.unused_for + clock.DAY
        self._expired_before = self._now - unused_for
        self._idle_before = self._now - clock.IDLE
        self._naming: dict[str, list[Listing]] = {}
        """Each digest that a source record still names. Only `_shrink` needs those records."""
        self._dropped = set(rules.dropped_digests)
        self._dropped_files: set[str | None] = set()
        self._files = {file.name: file for file in store.scan(IMAGES)}
        orphans = (file for file in store.orphans() if file.used < self._now - _ORPHAN_AFTER)
        self.going = [file for file in orphans if not self._is_in_use(file)]
        self.kept_bytes = 0
        self.kept_until: float | None = None

        self._sort_out_sources(advance)
        entries = self._sort_out_entries()
        self._sort_out_files({file for _, file in entries})
        if rules.max_size is not None:
            self._shrink(entries, rules.max_size)

    def _sort_out_sources(self, advance: Advance) -> None:
        with_use = self._rules.unused_for is not None
        for name, data, used in all_records(self._store, SOURCES, advance, with_use=with_use):
            try:
                data = data or b""
                record = records.unpack_source(name, data)
            except DamagedRecord:
                continue
            if is_dropped := self._rules.is_dropped(record.path):
                self._dropped.add(record.digest)
            if is_dropped or used < self._expired_before or self._rules.is_deleted(record.path):
                self.going.append(Listing(name, len(data), used))
            elif self._rules.max_size is None:
                self._naming[record.digest] = _NOT_LISTED
            else:
                self._naming.setdefault(record.digest, []).append(Listing(name, len(data), used))

    def _sort_out_entries(self) -> list[tuple[Listing, str | None]]:
        """Returns the entries that stay, each with the name of its image file if it has one."""
        # Listing an entry costs a `stat`, so plain `prune` skips the entries that a source names.
        needs_all = (
            self._files or self._rules.unused_for is not None or self._rules.max_size is not None
        )

        def is_named(name: str) -> bool:
            return digest_in(name) in self._naming

        staying = []
        for entry in self._store.scan(ENTRIES, lambda name: bool(needs_all) or not is_named(name)):
            is_dropped = digest_in(entry.name) in self._dropped
            is_abandoned = not is_named(entry.name) and (
                is_dropped or entry.used < self._idle_before
            )
            if is_abandoned and is_dropped:
                self._dropped_files.add(self._file_of(entry))
            if entry.used < self._expired_before or is_abandoned:
                self.going.append(entry)
            elif needs_all:
                staying.append((entry, self._file_of(entry)))
        return staying

    def _file_of(self, entry: Listing) -> str | None:
        is_short = self._files and entry.size < records.HEAD_BYTES
        peeked = peek_entry(self._store, entry.name) if is_short else None
        return peeked.file.name if peeked and peeked.file else None

    def _sort_out_files(self, needed: Collection[str | None]) -> None:
        for file in list(self._files.values()):
            is_old = file.used < max(self._expired_before, self._idle_before)
            if file.name in needed or not (is_old or file.name in self._dropped_files):
                continue
            if not self._is_in_use(file):
                self.going.append(self._files.pop(file.name))
            elif self._rules.max_size is None and not is_old:
                self._must_keep(file.size, file)

    def _shrink(self, entries: list[tuple[Listing, str | None]], max_size: int) -> None:
        """Keep the most recently used images that fit, each with all of its records.

        A file that is in use must stay. Its records stay with it, as they would free next to
        nothing.
        """
        groups = {name: [file] for name, file in self._files.items()}
        for entry, file in sorted(entries, key=lambda each: -each[0].used):
            group = groups.setdefault(file or entry.name, [])
            group += [entry, *self._naming.pop(digest_in(entry.name), [])]
        room = max_size
        for group in sorted(groups.values(), key=self._rank):
            size = sum(record.size for record in group)
            room -= size
            if self._is_in_use(group[0]):
                if room < 0:
                    self._must_keep(min(size, -room), group[0])
            elif room < 0:
                self.going += group
        for sources in self._naming.values():  # these source records have lost their entry
            self.going += sources

    def _must_keep(self, size: int, file: Listing) -> None:
        self.kept_bytes += size
        self.kept_until = max(self.kept_until or 0, file.used + clock.IN_USE)

    def _rank(self, group: list[Listing]) -> tuple[bool, float, str]:
        return not self._is_in_use(group[0]), -group[0].used, group[0].name

    def _is_in_use(self, record: Listing) -> bool:
        return is_reference_file(record.name) and record.used > self._now - clock.IN_USE
