"""`ls` and `show`: whether each source would hit, and if not, why."""

import fnmatch
import heapq
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from dataurl_cache._engine import Engine
from dataurl_cache._imaging.notes import notes_of
from dataurl_cache._imaging.vetting import is_ours_to_serve
from dataurl_cache._request import Request
from dataurl_cache._settings import Settings
from dataurl_cache._sources import Resolver
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.file import FileSource
from dataurl_cache._sources.paths import absolute, working_directory
from dataurl_cache.cache import records
from dataurl_cache.cache.errors import COMMAND, DamagedRecord, explain
from dataurl_cache.cache.guard_threads import without_deadline
from dataurl_cache.cache.keys import SOURCES, ContentKey
from dataurl_cache.cache.records import Entry, Facts, SourceRecord
from dataurl_cache.cache.stores import Store, WholeStore
from dataurl_cache.cache.tiers import Miss
from dataurl_cache.cache.upkeep import Advance, all_records, peek_entry
from dataurl_cache.tools.inspect.comparing import is_missing
from dataurl_cache.tools.inspect.contents import ListTotals

State = Literal["fresh", "changed", "missing", "uncached", "unchecked"]


@dataclass(frozen=True)
class Listed:
    """One line of `ls`."""

    source: str
    state: State
    bytes: int | None
    width: int | None
    height: int | None
    notes: list[str]


@dataclass(frozen=True)
class Shown(Listed):
    """What `show` prints about a source."""

    reason: str
    would_encode: bool


def ls(
    store: WholeStore,
    engine: Engine,
    resolver: Resolver,
    advance: Advance,
    totals: ListTotals,
    *,
    glob: str | None,
    sort: str,
    limit: int | None,
) -> Iterator[tuple[Listed, ContentKey]]:
    """Sources by path, or with the most `bytes`, the most `pixels` or the last `used` first."""
    matches = _matcher(glob)
    recipe = engine.rows.recipe.names().own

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
    """An entry's facts, or None if it would not be served."""
    entry = peek_entry(store, ContentKey(digest, recipe).name)
    return entry.facts if entry and is_ours_to_serve(entry.facts) else None


def _state_of(engine: Engine, source: Source | None, record: SourceRecord) -> State:
    """The state that `ls` prints. A remote source is asked about, but never downloaded."""
    if source is None:
        return "unchecked"
    request = Request(source, engine.rows)
    may_read = isinstance(source, FileSource)
    result = engine.fetcher.look_ups.look_up(request, may_read=may_read, with_url=False)
    if result.error:
        result.misses = (Miss.NO_STAMP,)
    if Miss.CHANGED in result.misses or result.digest not in (record.digest, None):
        return "changed"
    if result.entry:
        return "fresh"
    if result.misses == (Miss.NO_STAMP,):
        return "missing" if is_missing(source) else "unchecked"
    return "uncached"


def _described(facts: Facts | None) -> tuple[int | None, int | None, int | None, list[str]]:
    return (*facts[:3], notes_of(facts)) if facts else (None, None, None, [])


@contextmanager
def looking_engine(settings: Settings) -> Iterator[Engine]:
    """An engine that writes nothing, for use on this thread."""
    looking = replace(settings, read_only=True, memory_size=0, send="inline")
    with Engine(looking, COMMAND) as engine, without_deadline():
        yield engine


def show(engine: Engine, request: Request) -> tuple[Shown, Entry | None]:
    """Whether a request would hit, and the entry that the model would get, if any."""
    image = request.image
    result = engine.fetcher.fetch_one(request)
    if Miss.ERROR in result.misses and engine.cache.directory.kind():
        raise engine.cache.errors.last or OSError(Miss.ERROR.value)
    misses = [Miss.NO_RECORD if miss is Miss.ERROR else miss for miss in result.misses]
    reasons = [miss.value for miss in dict.fromkeys(misses)]
    state: State = "changed" if Miss.CHANGED in misses else "uncached"
    if result.entry is None:
        if isinstance(result.error, FileNotFoundError | NotADirectoryError):
            state = "missing"
        reasons.append(f"it cannot be encoded: {explain(result.error)}")
        return Shown(image.label, state, *_described(None), "; ".join(reasons), False), None
    if not misses and result.route != "encoded":
        state = "fresh"
        reasons = ["it would hit"]
    elif result.route == "content_hits":
        state = "fresh" if state == "uncached" else state
        reasons.append("its bytes are cached, so it would be read but not encoded")
    else:
        key = result.entry.key
        if others := [each for each in engine.cache.recipes_of(key.digest) if each != key.recipe]:
            reasons[-1] = f"its bytes are cached only with other options ({' and '.join(others)})"
        reasons[-1] += ", so it would be encoded"
    facts = _described(result.entry.facts)
    would_encode = result.route == "encoded"
    return Shown(image.name, state, *facts, "; ".join(reasons), would_encode), result.entry
