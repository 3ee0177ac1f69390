"""`info`, `ls`, `show` and `verify --deep`: questions about a cache, answered without writing."""

import bisect
import fnmatch
import heapq
import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from dataurl_cache._engine import Engine
from dataurl_cache._fetcher import Reach
from dataurl_cache._imaging.checking import holds_pixels_of, is_ours_to_serve
from dataurl_cache._imaging.notes import notes_of
from dataurl_cache._request import Request
from dataurl_cache._settings import Settings
from dataurl_cache._sources import (
    FileSource,
    Resolver,
    Source,
    absolute,
    working_directory,
)
from dataurl_cache.cache import records
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.guard import as_helper
from dataurl_cache.cache.keys import (
    ENTRIES,
    IMAGES,
    KINDS,
    SOURCES,
    ContentKey,
    digest_in,
    recipe_in,
    source_name,
)
from dataurl_cache.cache.records import NO_STAMP, Entry, Facts, SourceRecord
from dataurl_cache.cache.stores import Listing, Store, WholeStore
from dataurl_cache.cache.tiers import Miss
from dataurl_cache.cache.trouble import COMMAND, DamagedRecord, explain
from dataurl_cache.cache.upkeep import Advance, Damage, all_records, opened, peek_entry, read_entry

State = Literal["fresh", "changed", "missing", "uncached", "unchecked"]


@dataclass(frozen=True)
class Bucket:
    below_bytes: int
    entries: int


@dataclass
class Share:
    """The entries of one recipe."""

    settings: str
    entries: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Info:
    directory: str
    store: str | None
    sources: int
    entries: int
    bytes: int
    max_bytes: int
    histogram: list[Bucket]
    references: int
    references_directory: str
    settings: list[Share]


@dataclass(frozen=True)
class Listed:
    source: str
    state: State
    bytes: int | None
    width: int | None
    height: int | None
    notes: list[str]


@dataclass(frozen=True)
class Shown(Listed):
    reason: str
    would_encode: bool


@dataclass
class Totals:
    """What `ls` has met. An entry has no path if its image came from memory, a table or a tar."""

    sources: int = 0
    pathless: int = 0
    pathless_bytes: int = 0
    _named: "array[int]" = field(default_factory=lambda: array("Q"))
    """The start of each digest that a source record names, which keeps this to 8 bytes a source."""

    def add(self, record: SourceRecord) -> None:
        self._named.append(int(record.digest[:16], 16))

    def count_pathless(self, store: Store) -> None:
        np.asarray(self._named).sort()

        def is_pathless(name: str) -> bool:
            index = bisect.bisect_left(self._named, start := int(digest_in(name)[:16], 16))
            return index == len(self._named) or self._named[index] != start

        for entry in store.scan(ENTRIES, is_pathless):
            self.pathless += 1
            self.pathless_bytes += _stored_size(store, entry)


def info(directory: Directory, advance: Advance) -> Info:
    bits, counts, total = Counter[int](), Counter[str](), 0
    shares: dict[str, Share] = {}
    with opened(directory) as store:
        for kind in KINDS:
            for name, size, count in store.sizes(kind):
                total += size * count
                counts[kind] += count
                if kind == ENTRIES:
                    bits[size.bit_length()] += count
                    share = shares.setdefault(recipe_in(name), Share(""))
                    share.settings = share.settings or _settings_of(store, name)
                    share.entries += count
                    share.bytes += size * count
                advance(count)
    return Info(
        directory=directory.path,
        store=directory.kind(),
        sources=counts[SOURCES],
        entries=counts[ENTRIES],
        bytes=total,
        max_bytes=directory.limit(),
        references=counts[IMAGES],
        references_directory=directory.references,
        settings=sorted(shares.values(), key=lambda share: -share.bytes),
        histogram=[
            Bucket(1 << n, bits[n]) for n in range(min(bits, default=1), max(bits, default=0) + 1)
        ],
    )


def shares_of(store: Store, digests: Iterable[set[str]]) -> list[Share]:
    """The entries of these contents. The digests of each set start with the same two characters."""
    shares: dict[str, Share] = {}
    for alike in digests:
        for entry in store.scan(ENTRIES + min(alike)[:2], partial(_is_among, alike)):
            share = shares.setdefault(recipe_in(entry.name), Share(""))
            share.settings = share.settings or _settings_of(store, entry.name)
            share.entries += 1
            share.bytes += _stored_size(store, entry)
    return sorted(shares.values(), key=lambda share: -share.bytes)


def _is_among(digests: set[str], name: str) -> bool:
    return digest_in(name) in digests


def _stored_size(store: Store, entry: Listing) -> int:
    """An entry's size with its image file, which is three quarters of the URL's length."""
    peeked = peek_entry(store, entry.name) if entry.size < records.HEAD_BYTES else None
    return entry.size + (peeked.facts.bytes * 3 // 4 if peeked and peeked.file else 0)


def _settings_of(store: Store, name: str) -> str:
    """Empty if this entry is damaged or gone, in which case another is asked."""
    words = entry.key.recipe.split() if (entry := peek_entry(store, name)) else []
    return " ".join(each for each in words if not re.fullmatch(r"version=.*|.*=0", each))


def ls(
    store: WholeStore,
    engine: Engine,
    resolver: Resolver,
    advance: Advance,
    totals: Totals,
    *,
    glob: str | None,
    sort: str,
    limit: int | None,
) -> Iterator[tuple[Listed, ContentKey]]:
    """Sources by path, or with the most `bytes`, the most `pixels` or the last `used` first."""
    matches, recipe = _matcher(glob), engine.rows.recipe.names().own

    def ranked() -> Iterator[tuple[float, SourceRecord]]:
        for name, data, used in all_records(store, SOURCES, advance, with_use=sort == "used"):
            try:
                record = records.unpack_source(name, data or b"")
            except DamagedRecord:
                continue
            totals.add(record)
            if matches and not matches(record.path):
                continue
            totals.sources += 1
            rank = used if sort == "used" else 0
            if sort in ("bytes", "pixels") and (facts := _facts(store, record.digest, recipe)):
                rank = facts.bytes if sort == "bytes" else facts.width * facts.height
            yield -rank, record

    def listed(record: SourceRecord) -> tuple[Listed, ContentKey]:
        state = _state_of(engine, resolver.recorded(record.path), record)
        described = _described(_facts(store, record.digest, recipe))
        return Listed(record.path, state, *described), ContentKey(record.digest, recipe)

    first = sorted(ranked()) if limit is None else heapq.nsmallest(limit + 1, ranked())[:limit]
    return (listed(record) for _, record in first)


def _matcher(glob: str | None) -> Callable[[str], object] | None:
    """A glob selects by name, by path or by folder."""
    if glob is None:
        return None
    whole = absolute(glob or "*", working_directory())
    globs = map(fnmatch.translate, (glob, f"*/{glob}", whole, f"{whole}/*"))
    return re.compile("|".join([re.escape(whole), *globs])).fullmatch


def _facts(store: Store, digest: str, recipe: str) -> Facts | None:
    """None if the entry would not be served."""
    entry = peek_entry(store, ContentKey(digest, recipe).name)
    return entry.facts if entry and is_ours_to_serve(entry.facts) else None


def _state_of(engine: Engine, source: Source | None, record: SourceRecord) -> State:
    """A remote source is asked about, but never downloaded."""
    if source is None:
        return "unchecked"
    reach = Reach.CONTENT if isinstance(source, FileSource) else Reach.STORE
    try:
        result = engine.fetcher.look_up(Request(source, engine.rows), reach, with_url=False)
    except OSError:
        return "missing" if _is_missing(source) else "unchecked"
    if Miss.CHANGED in result.misses or result.digest not in (record.digest, None):
        return "changed"
    if result.entry:
        return "fresh"
    return "unchecked" if result.misses == (Miss.NO_STAMP,) else "uncached"


def _is_missing(source: Source) -> bool:
    is_local = isinstance(source, FileSource)
    return not os.path.exists(source.name) if is_local else source.is_deleted()


def _described(facts: Facts | None) -> tuple[int | None, int | None, int | None, list[str]]:
    return (*facts[:3], notes_of(facts)) if facts else (None, None, None, [])


@contextmanager
def looking_engine(settings: Settings) -> Iterator[Engine]:
    """An engine that writes nothing, for use on this thread."""
    looking = replace(settings, read_only=True, memory_size=0, send="inline")
    with Engine(looking, COMMAND) as engine, as_helper():
        yield engine


def show(engine: Engine, request: Request) -> tuple[Shown, Entry | None]:
    """Whether a request would hit, and the entry that the model would get, if any."""
    result, image = engine.fetch(request), request.image
    if result.error:  # which leaves no word of why it missed
        with suppress(Exception):
            result.misses = engine.fetcher.look_up(request, with_url=False).misses
    if Miss.TROUBLE in result.misses and engine.cache.directory.kind():
        raise engine.cache.troubles.last or OSError(Miss.TROUBLE.value)
    misses = [Miss.NO_RECORD if miss is Miss.TROUBLE else miss for miss in result.misses]
    reasons = [miss.value for miss in dict.fromkeys(misses)]
    state: State = "changed" if Miss.CHANGED in misses else "uncached"
    if result.entry is None:
        if isinstance(result.error, FileNotFoundError | NotADirectoryError):
            state = "missing"
        reasons.append(f"it cannot be encoded: {explain(result.error)}")
        return Shown(image.label, state, *_described(None), "; ".join(reasons), False), None
    if not misses and result.route != "encoded":
        state, reasons = "fresh", ["it would hit"]
    elif result.route == "content_hits":
        state = "fresh" if state == "uncached" else state
        reasons.append("its bytes are cached, so it would be read but not encoded")
    else:
        key = result.entry.key
        if others := [each for each in engine.cache.recipes_of(key.digest) if each != key.recipe]:
            reasons[-1] = f"its bytes are cached only with other options ({' and '.join(others)})"
        reasons[-1] += ", so it would be encoded"
    facts, would_encode = _described(result.entry.facts), result.route == "encoded"
    return Shown(image.name, state, *facts, "; ".join(reasons), would_encode), result.entry


def _entries_of(store: Store, digest: str) -> Iterator[Entry]:
    for name, _, _ in store.scan(ENTRIES + digest):
        with suppress(DamagedRecord):
            if entry := read_entry(store, name):
                yield entry


def compare_with_source(
    resolver: Resolver, store: Store, record: SourceRecord
) -> Iterator[Damage | None]:
    """Check that an unchanged source still has its digest, and its entries the right pixels."""
    source, snapshot = resolver.recorded(record.path), None
    with suppress(OSError):
        snapshot = source and source.read()
    if not (source and snapshot):
        if not (source and _is_missing(source)):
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
                if source.read().digest == record.digest:  # or it has changed meanwhile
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
