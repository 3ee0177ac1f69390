"""Verify, prune and clear. Each is safe beside running writers, and deletes only what we made."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.directory import STORES, Directory
from dataurl_cache.cache.keys import ENTRIES, IMAGES, KINDS, SOURCES, digest_in
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.stores import Bulk, Listing, Store, WholeStore
from dataurl_cache.cache.stores.ledger import Ledger
from dataurl_cache.cache.stores.shards import Shards, remove_database
from dataurl_cache.cache.trouble import DamagedRecord

_ORPHAN_AFTER = 600  # seconds; a younger file may belong to a write that is under way


Advance = Callable[[int], None]
"""Called with the number of records read since its last call, to show progress."""


class Damage(NamedTuple):
    record: str
    error: str


@dataclass(frozen=True)
class Verified:
    checked: int
    damage: list[Damage]
    unchecked: int = 0
    """Entries with a sound checksum, whose pixels this process could not compare."""


@dataclass(frozen=True)
class Removal:
    removed: int
    freed_bytes: int


@contextmanager
def opened(directory: Directory, *, read_only: bool = True) -> Iterator[WholeStore]:
    """The directory's store, or an empty one if there is none. Creates nothing."""
    with closing(directory.open(directory.kind() or "files", read_only=read_only)) as store:
        yield store


def read_entry(store: Store, name: str) -> Entry | None:
    stored = store.get(name)
    return records.unpack_entry(name, stored.record) if stored else None


def is_lent(store: Store, name: str) -> bool:
    """Whether this is an image file that a request may still name. Ask just before deleting."""
    with suppress(DamagedRecord):
        stored = store.get(name, at_most=1) if name.startswith(IMAGES) else None
        return stored is not None and stored.used > clock.now() - clock.LENT
    return False


def all_records(
    store: WholeStore, kind: str, advance: Advance, *, with_use: bool = False
) -> Iterator[Bulk]:
    """`Store.read_all`, with its progress told to `advance`."""
    everything = store.read_all(kind, with_use=with_use)
    while some := list(islice(everything, 500)):
        yield from some
        advance(len(some))


def verify(
    directory: Directory,
    advance: Advance,
    *,
    repair: bool,
    look_deeper: Callable[[Store, SourceRecord], Iterator[Damage | None]] | None = None,
) -> Verified:
    """Check the index and every checksum.

    `look_deeper` is given each sound source record. It yields None for an entry it cannot judge.
    """
    checked = unchecked = 0
    damage: dict[str, Damage] = {}
    with opened(directory) as store:
        if fault := store.check(repair=repair):
            return Verified(checked, [Damage("cache.db", fault)])
        for name, record, _ in chain(*(all_records(store, k, advance) for k in KINDS[::-1])):
            checked += 1
            try:
                if record is None:
                    if (stored := store.get(name)) is None:
                        continue
                    record = stored.record
                records.check(name, record)
            except DamagedRecord as error:
                damage[name] = Damage(name, error.fault)
                continue
            if look_deeper and name.startswith(SOURCES):
                findings = list(look_deeper(store, records.unpack_source(name, record)))
                damage.update((found.record, found) for found in findings if found)
                unchecked += findings.count(None)
    if repair and damage:
        with opened(directory, read_only=False) as store:
            store.delete(damage)
    return Verified(checked, list(damage.values()), unchecked)


def prune(
    directory: Directory,
    is_deleted: Callable[[str], bool],
    advance: Advance,
    *,
    unused_for: float | None,
    max_size: int | None,
    dry_run: bool,
) -> Removal:
    with opened(directory) as store:
        plan = _plan_prune(store, is_deleted, advance, unused_for, max_size)
    if not dry_run and directory.kind():
        with opened(directory, read_only=False) as store:
            names = [record.name for record in plan if not record.name.startswith(IMAGES)]
            for start in range(0, len(names), 500):  # short transactions leave writers their turn
                store.delete(names[start : start + 500])
            for name in {record.name for record in plan}.difference(names):
                if not is_lent(store, name):  # it may have been handed out since the plan was made
                    store.delete([name])
        if max_size is not None:
            directory.set_limit(max_size)
    return Removal(len(plan), sum(record.size for record in plan))


def _plan_prune(
    store: WholeStore,
    is_deleted: Callable[[str], bool],
    advance: Advance,
    unused_for: float | None,
    max_size: int | None,
) -> list[Listing]:
    now = clock.now()
    # A record may have been used for up to a day after the use that is written down.
    expired_before = -1 if unused_for is None else now - unused_for - clock.DAY
    plan = [file for file in store.orphans() if file.used < now - _ORPHAN_AFTER]

    named: set[str] = set()  # the digests of the source records that stay
    naming: dict[str, list[Listing]] = {}  # those records by digest, if there is a limit to meet
    for name, data, used in all_records(store, SOURCES, advance, with_use=unused_for is not None):
        try:
            record = records.unpack_source(name, data := data or b"")
        except DamagedRecord:
            continue
        if used < expired_before or is_deleted(record.path):
            plan.append(Listing(name, len(data), used))
        else:
            named.add(record.digest)
            if max_size is not None:
                naming.setdefault(record.digest, []).append(Listing(name, len(data), used))

    def may_go(name: str) -> bool:
        return unused_for is not None or max_size is not None or digest_in(name) not in named

    entries = []
    for entry in store.scan(ENTRIES, may_go):
        is_unwanted = digest_in(entry.name) not in named and entry.used < now - clock.IDLE
        if entry.used < expired_before or is_unwanted:
            plan.append(entry)
        elif max_size is not None:
            entries.append(entry)
    lent_bytes = 0
    for image in store.scan(IMAGES):
        if image.used > now - clock.LENT:
            lent_bytes += image.size
        elif image.used < max(expired_before, now - clock.IDLE):
            plan.append(image)
        else:
            entries.append(image)
    if max_size is not None:
        plan += _over_limit(entries, naming, max_size - lent_bytes)
    return plan


def _over_limit(
    entries: list[Listing], naming: dict[str, list[Listing]], max_size: int
) -> Iterator[Listing]:
    """Keep the most recently used entries that fit, with their source records. Yield the rest."""
    room = max_size
    for entry in sorted(entries, key=lambda entry: (-entry.used, entry.name)):
        sources = naming.pop(digest_in(entry.name), []) if entry.name[0] == ENTRIES else []
        group = [entry, *sources]
        room -= sum(record.size for record in group)
        if room < 0:
            yield from group
    for group in naming.values():  # source records whose entry is gone
        yield from group


def clear(directory: Directory) -> Removal:
    """Needs no free space, no sound database and no diskcache. The limit and the kind stay."""
    kind = directory.kind()
    if kind is None:
        return Removal(0, 0)
    names: set[str] = set()
    with suppress(OSError), opened(directory) as store:
        names.update(record.name for record in store.scan())
    freed = remove_database(directory.root("diskcache"))
    for files in (Shards(directory.root(each)) for each in STORES):
        for file in files.scan():
            names.add(file.name)
            freed += files.remove(file.name)
    Ledger(directory.root("files")).clear()
    if kind == "diskcache" and directory.diskcache_obstacle():
        os.makedirs(directory.root("files"), exist_ok=True)
    return Removal(len(names), freed)
