"""Verify, prune and clear. Each is safe beside running writers, and deletes only what we made."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.database import remove_database
from dataurl_cache.cache.directory import KINDS, Directory
from dataurl_cache.cache.keys import SOURCES, VALUES, digest_in
from dataurl_cache.cache.records import Link, Value
from dataurl_cache.cache.shards import Shards
from dataurl_cache.cache.store import Listing, Store
from dataurl_cache.cache.trouble import DamagedRecord

_ORPHAN_AFTER = 600  # seconds; a younger file may belong to a write that is under way


class Damage(NamedTuple):
    record: str
    error: str


@dataclass(frozen=True)
class Verified:
    checked: int
    damage: list[Damage]


@dataclass(frozen=True)
class Removal:
    removed: int
    freed_bytes: int


@contextmanager
def opened(directory: Directory, *, read_only: bool = True) -> Iterator[Store]:
    """The directory's store, or an empty one if there is none. Creates nothing."""
    with closing(directory.open(directory.kind() or "files", read_only=read_only)) as store:
        yield store


def read_link(store: Store, name: str) -> Link | None:
    stored = store.get(name)
    return records.unpack_link(name, stored.record) if stored else None


def read_value(store: Store, name: str) -> Value | None:
    stored = store.get(name)
    return records.unpack_value(name, stored.record) if stored else None


def links(store: Store) -> Iterator[tuple[Listing, Link]]:
    """Every sound source record."""
    for listing in store.scan(SOURCES):
        with suppress(DamagedRecord):
            if link := read_link(store, listing.name):
                yield listing, link


def verify(
    directory: Directory,
    *,
    repair: bool,
    look_deeper: Callable[[Store, Link], Iterator[Damage]] | None = None,
) -> Verified:
    """Check the index and every checksum. `look_deeper` is given each sound link."""
    checked = 0
    damage: dict[str, Damage] = {}
    with opened(directory) as store:
        if fault := store.check(repair=repair):
            return Verified(checked, [Damage("cache.db", fault)])
        for name, _, _ in store.scan():
            checked += 1
            try:
                if name.startswith(VALUES):
                    read_value(store, name)
                elif (link := read_link(store, name)) and look_deeper:
                    damage.update((found.record, found) for found in look_deeper(store, link))
            except DamagedRecord as error:
                damage[name] = Damage(name, error.fault)
    if repair and damage:
        with opened(directory, read_only=False) as store:
            store.delete(damage)
    return Verified(checked, list(damage.values()))


def prune(
    directory: Directory, *, unused_for: float | None, max_size: int | None, dry_run: bool
) -> Removal:
    with opened(directory) as store:
        plan = _plan_prune(store, unused_for, max_size)
    if not dry_run and directory.kind():
        with opened(directory, read_only=False) as store:
            for start in range(0, len(plan), 5000):  # short transactions leave writers their turn
                store.delete([record.name for record in plan[start : start + 5000]])
        if max_size is not None:
            directory.set_limit(max_size)
    return Removal(len(plan), sum(record.size for record in plan))


def _plan_prune(store: Store, unused_for: float | None, max_size: int | None) -> list[Listing]:
    now = clock.now()
    expired_before = now - unused_for if unused_for is not None else -1
    plan = [file for file in store.orphans() if file.used < now - _ORPHAN_AFTER]

    naming: dict[str, list[Listing]] = {}  # by digest, the links that stay
    for listing, link in links(store):
        if listing.used < expired_before or _is_deleted(link.source.path):
            plan.append(listing)
        else:
            naming.setdefault(link.digest, []).append(listing)

    values = []
    for value in store.scan(VALUES):
        unnamed = digest_in(value.name) not in naming
        if value.used < expired_before or (unnamed and value.used < now - clock.IDLE):
            plan.append(value)
        else:
            values.append(value)

    if max_size is not None:
        plan += _over_limit(values, naming, max_size)
    return plan


def _over_limit(
    values: list[Listing], naming: dict[str, list[Listing]], max_size: int
) -> Iterator[Listing]:
    """What does not fit once the most recently used values, each with its links, are kept."""
    room = max_size
    for value in sorted(values, key=lambda value: (-value.used, value.name)):
        group = [value, *naming.pop(digest_in(value.name), [])]
        room -= sum(record.size for record in group)
        if room < 0:
            yield from group
    for group in naming.values():  # links whose value is gone
        yield from group


def _is_deleted(path: str) -> bool:
    """A source without its folder is not deleted: a login node may lack the job's mounts."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return os.path.isdir(os.path.dirname(path))
    except OSError:
        return False
    return False


def clear(directory: Directory) -> Removal:
    """Needs no free space, no sound database and no diskcache. The limit and the kind stay."""
    kind = directory.kind()
    if kind is None:
        return Removal(0, 0)
    names: set[str] = set()
    with suppress(OSError), opened(directory) as store:
        names.update(record.name for record in store.scan())
    freed = remove_database(directory.root("diskcache"))
    for files in (Shards(directory.root(each)) for each in KINDS):
        for file in files.scan():
            names.add(file.name)
            freed += files.remove(file.name)
    if kind == "diskcache" and directory.diskcache_obstacle():
        directory.make_store("files")
    return Removal(len(names), freed)
