"""Read, verify and clear a whole store. That is safe beside running writers."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.directory import STORES, Directory
from dataurl_cache.cache.errors import DamagedRecord
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import IMAGES, KINDS, SOURCES
from dataurl_cache.cache.mounts import diskcache_obstacle
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.stores import Bulk, Listing, Store, WholeStore
from dataurl_cache.cache.stores.ledger import Ledger
from dataurl_cache.cache.stores.shards import Shards, is_reference_file, remove_database

Advance = Callable[[int], None]
"""Called with the number of records read since its last call, to show progress."""


class Damage(NamedTuple):
    """A fault that `verify` has found in one record."""

    record: str
    error: str


@dataclass(frozen=True)
class Verified:
    """The result of `verify`."""

    checked: int
    damage: list[Damage]
    unchecked: int = 0
    """Entries with a valid checksum, whose pixels this process could not compare."""


@dataclass(frozen=True)
class Removal:
    """The result of `prune` or `clear`."""

    removed: int
    freed_bytes: int
    kept_bytes: int = 0
    """What should have gone but had to stay, because requests may still name its files."""
    kept_until: float | None = None


@contextmanager
def opened(directory: Directory, *, read_only: bool = True) -> Iterator[WholeStore]:
    """The directory's store, or an empty one if there is none. Creates nothing."""
    with closing(directory.open(directory.kind() or "files", read_only=read_only)) as store:
        yield store


def read_entry(store: Store, name: str) -> Entry | None:
    if (stored := store.get(name)) is None:
        return None
    entry = records.unpack_entry(name, stored.record)
    if entry.file is None:
        return entry
    image = store.get(entry.file.name)
    return image and records.with_image(
        entry, entry.file, records.check(entry.file.name, image.record)
    )


def peek_entry(store: Store, name: str) -> Entry | None:
    """An entry without its URL, or None if it or its image file is damaged or gone."""
    with ignoring(DamagedRecord):
        head = store.get(name, records.HEAD_BYTES)
        entry = head and records.unpack_head(name, head.record)
        return entry if entry and (not entry.file or store.get(entry.file.name, 1)) else None
    return None


def is_in_use(store: Store, name: str) -> bool:
    """Whether this is an image file that a request may still name. Ask just before deleting."""
    with ignoring(DamagedRecord):
        stored = store.get(name, at_most=1) if is_reference_file(name) else None
        return stored is not None and stored.used > clock.now() - clock.IN_USE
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

    `look_deeper` is given each valid source record. It yields None for an entry it cannot judge.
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


def clear(directory: Directory, *, spare_in_use: bool = True) -> Removal:
    """Remove the records, even from a full disk or a corrupt database. The limit stays.

    An image file that a request may still name can be the only copy of that image.
    """
    kind = directory.kind()
    if kind is None:
        return Removal(0, 0)
    names: set[str] = set()
    with ignoring(OSError), opened(directory) as store:
        names.update(record.name for record in store.scan())
    in_use = _files_in_use(directory) if spare_in_use else {}
    freed = remove_database(directory.root("diskcache"))
    for files in (Shards(directory.root(each)) for each in STORES):
        for file in files.scan(wanted=lambda name: name not in in_use):
            names.add(file.name)
            freed += files.remove(file.name)
    Ledger(directory.root("files")).clear()
    if kind == "diskcache" and diskcache_obstacle(directory.path):
        os.makedirs(directory.root("files"), exist_ok=True)
    for file in in_use.values():  # only the deleted database may have known their last use
        with ignoring(OSError):
            Shards(directory.root(kind)).touch(file.name, file.used)
    kept_until = max((file.used + clock.IN_USE for file in in_use.values()), default=None)
    kept_bytes = sum(file.size for file in in_use.values())
    return Removal(len(names - in_use.keys()), freed, kept_bytes, kept_until)


def _files_in_use(directory: Directory) -> dict[str, Listing]:
    files = list(Shards(directory.root("files")).scan(IMAGES, is_reference_file))
    with ignoring(OSError), opened(directory) as store:
        files += store.scan(IMAGES)
    recent = (file for file in files if file.used > clock.now() - clock.IN_USE)
    return {file.name: file for file in sorted(recent, key=lambda file: file.used)}
