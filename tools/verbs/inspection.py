"""`info`, `ls`, `show` and `verify --deep`: questions about a cache, answered without writing."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, Literal

from dataurl_cache._engine import Engine
from dataurl_cache._settings import Settings
from dataurl_cache._sources import FileSource, Resolver, Source, absolute, working_directory
from dataurl_cache.cache import records
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import ENTRIES, SOURCES, ContentKey, source_name
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.tiers import Miss
from dataurl_cache.cache.trouble import DamagedRecord
from dataurl_cache.cache.upkeep import Damage, opened, read_entry, source_records
from dataurl_cache.tools.verbs.report import explain, notes_of

State = Literal["fresh", "changed", "missing", "uncached", "unchecked"]


@dataclass(frozen=True)
class Bucket:
    below_bytes: int
    entries: int


@dataclass(frozen=True)
class Info:
    directory: str
    store: str | None
    sources: int
    entries: int
    bytes: int
    max_bytes: int
    histogram: list[Bucket]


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


_MEASURES: dict[str, Callable[[Listed], int]] = {
    "bytes": lambda entry: entry.bytes or 0,
    "pixels": lambda entry: (entry.width or 0) * (entry.height or 0),
}


def info(directory: Directory) -> Info:
    with opened(directory) as store:
        sources, entries = store.sizes(SOURCES), store.sizes(ENTRIES)
    bits = Counter(map(int.bit_length, entries))
    return Info(
        directory=directory.path,
        store=directory.kind(),
        sources=len(sources),
        entries=len(entries),
        bytes=sum(sources) + sum(entries),
        max_bytes=directory.limit(),
        histogram=[
            Bucket(1 << n, bits[n]) for n in range(min(bits, default=1), max(bits, default=0) + 1)
        ],
    )


def ls(
    store: Store, resolver: Resolver, recipe: str, glob: str | None, sort: str, limit: int | None
) -> Iterator[tuple[Listed, ContentKey]]:
    """Sources by path, or with the most `bytes`, the most `pixels` or the last `used` first."""
    pattern = absolute(glob or "*", working_directory())

    def matches(path: str) -> bool:
        return (
            glob is None
            or path == pattern
            or any(fnmatchcase(path, each) for each in (glob, f"*/{glob}", pattern, f"{pattern}/*"))
        )

    found = [(record, at.used) for at, record in source_records(store) if matches(record.path)]
    found.sort(key=lambda pair: (-pair[1] if sort == "used" else 0, pair[0].path))
    listed = (_listed(store, resolver, record, recipe) for record, _ in found)
    if measure := _MEASURES.get(sort):
        return islice(sorted(listed, key=lambda pair: -measure(pair[0])), limit)
    return islice(listed, limit)


def _listed(
    store: Store, resolver: Resolver, record: SourceRecord, recipe: str
) -> tuple[Listed, ContentKey]:
    """Reads only the start of the entry, where the engine would read and check all of it."""
    key = ContentKey(record.digest, recipe)
    facts: Mapping[str, Any] = {}
    with suppress(DamagedRecord):
        if head := store.get(key.name, records.HEAD_BYTES):
            facts = records.peek_facts(key.name, head.record)
    facts = facts if Engine.may_serve(facts) else {}
    state = _state_of(resolver.recorded(record.path), record)
    if state == "fresh" and not facts:
        state = "uncached"
    return Listed(record.path, state, *_described(facts)), key


def _state_of(source: Source | None, record: SourceRecord) -> State:
    if source is None:
        return "unchecked"
    try:
        stamp = source.stamp()
    except OSError:
        stamp = None
    if stamp is None:
        return "missing" if isinstance(source, FileSource) or source.is_deleted() else "unchecked"
    return "fresh" if record.matches(stamp) else "changed"


def _described(facts: Mapping[str, Any]) -> tuple[int | None, int | None, int | None, list[str]]:
    return facts.get("bytes"), facts.get("width"), facts.get("height"), notes_of(facts)


def show(store: Store, settings: Settings, source: Source) -> tuple[Shown, Entry | None]:
    """Whether a source would hit, and the entry that the model would get, if any."""
    with Engine(replace(settings, read_only=True, timeout=0), log_notes=False) as engine:
        engine.cache.troubles.quiet = True
        [result] = engine.fetch_many([source])
    if Miss.TROUBLE in result.misses and Directory(settings.cache_dir).kind():
        raise engine.cache.troubles.last or OSError(Miss.TROUBLE.value)
    misses = [Miss.NO_RECORD if miss is Miss.TROUBLE else miss for miss in result.misses]
    reasons = [miss.value for miss in dict.fromkeys(misses)]
    state: State = "changed" if Miss.CHANGED in misses else "uncached"
    if result.entry is None:
        if isinstance(result.error, FileNotFoundError | NotADirectoryError):
            state = "missing"
        reasons.append(f"it cannot be encoded: {explain(result.error)}")
        return Shown(source.name, state, *_described({}), "; ".join(reasons)), None
    if not misses and result.route != "encoded":
        state, reasons = "fresh", ["it would hit"]
    elif result.route == "content_hits":
        reasons.append("its bytes are cached, so it would be read but not encoded")
    else:
        key = result.entry.key
        if others := [e.key.recipe for e in _entries_of(store, key.digest) if e.key != key]:
            reasons[-1] = f"its bytes are cached only with other options ({' and '.join(others)})"
        reasons[-1] += ", so it would be encoded"
    facts = _described(result.entry.facts)
    return Shown(source.name, state, *facts, "; ".join(reasons)), result.entry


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
        if _state_of(source, record) != "missing":
            yield None
        return
    if not record.matches(snapshot.stamp):
        return
    if snapshot.digest != record.digest:
        cause = f"{record.path} has changed, but its times and size have not"
        yield Damage(source_name(record.path), cause)
        return
    for entry in _entries_of(store, record.digest):
        is_right = Engine.audit(source, snapshot, entry)
        if is_right is None:
            yield None
        elif not is_right and _state_of(source, record) == "fresh":
            yield Damage(entry.key.name, f"its pixels are not those of {record.path}")


def is_deleted(resolver: Resolver, name: str) -> bool:
    source = resolver.recorded(name)
    return source is not None and source.is_deleted()
