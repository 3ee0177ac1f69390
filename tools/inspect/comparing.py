"""`verify --deep` and `prune`: how records compare with their sources as those are now."""

import os
from collections.abc import Iterator
from contextlib import suppress

from dataurl_cache._imaging.vetting import holds_pixels_of, is_ours_to_serve
from dataurl_cache._sources import Resolver
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.file import FileSource
from dataurl_cache.cache.errors import DamagedRecord
from dataurl_cache.cache.keys import ENTRIES, source_name
from dataurl_cache.cache.records import NO_STAMP, Entry, SourceRecord
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.upkeep import Damage, read_entry


def is_missing(source: Source) -> bool:
    is_local = isinstance(source, FileSource)
    return not os.path.exists(source.name) if is_local else source.is_deleted()


def _entries_of(store: Store, digest: str) -> Iterator[Entry]:
    for name, _, _ in store.scan(ENTRIES + digest):
        with suppress(DamagedRecord):
            if entry := read_entry(store, name):
                yield entry


def compare_with_source(
    resolver: Resolver, store: Store, record: SourceRecord
) -> Iterator[Damage | None]:
    """Check that an unchanged source still has its digest, and its entries the right pixels."""
    source = resolver.recorded(record.path)
    snapshot = None
    with suppress(OSError):
        snapshot = source and source.read()
    if not (source and snapshot):
        if not (source and is_missing(source)):
            yield None
        return
    if snapshot.digest != record.digest:
        if snapshot.stamp != NO_STAMP and record.matches(snapshot.stamp):
            cause = f"{record.path} has changed, but its times and size have not"
            yield Damage(source_name(record.path), cause)
        return
    path = source.name if isinstance(source, FileSource) else None
    for entry in _entries_of(store, record.digest):
        is_right = None
        if isinstance(snapshot.content, bytes) and is_ours_to_serve(entry.facts):
            is_right = holds_pixels_of(path, snapshot.content, entry.key.recipe, entry.payload())
        if is_right is None:
            yield None
        elif not is_right:
            with suppress(OSError):
                if source.read().digest == record.digest:  # otherwise it has changed meanwhile
                    yield Damage(entry.key.name, f"its pixels are not those of {record.path}")


def is_a_source(store: Store, path: str) -> bool:
    """Whether the cache knows this file, by its path or by its content."""
    if not os.path.isfile(path):
        return False
    with suppress(DamagedRecord):
        names = (os.path.abspath(path), os.path.realpath(path))
        if any(store.get(source_name(name)) for name in names):
            return True
    return any(store.scan(ENTRIES + FileSource(path).read().digest))


def is_deleted(resolver: Resolver, name: str) -> bool:
    source = resolver.recorded(name)
    return source is not None and source.is_deleted()
