"""Get each source its URL: from memory, from the store, or by reading and encoding it."""

import atexit
import copy
import logging
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, TypeVar

from PIL import Image

from dataurl_cache._cpus import usable_cpus
from dataurl_cache._decoder import Decoder
from dataurl_cache._imaging.checking import corrected, holds_pixels_of, is_ours_to_serve
from dataurl_cache._imaging.notes import NOTES, READERS_DIFFER
from dataurl_cache._imaging.opening import check_pixel_limit, decoder_of, load_plugins
from dataurl_cache._imaging.reading import facts_of, parts_of
from dataurl_cache._imaging.recipe import RecipeNames
from dataurl_cache._imaging.render import render
from dataurl_cache._pool import Pool
from dataurl_cache._settings import Settings
from dataurl_cache._sources import FileSource, InlineSource, ReferenceSource, Snapshot, Source
from dataurl_cache._sources.stamps import NO_STAMP
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.records import Entry, SourceRecord
from dataurl_cache.cache.tiers import Cache, Miss
from dataurl_cache.cache.trouble import log

_SLOW_STAMP = 0.0003  # seconds; a local `stat` takes a hundredth of that
_MOST_WARNINGS = 100  # a payload with ids for keys has no end of kinds of place

Route = Literal["memory_hits", "disk_hits", "content_hits", "encoded"]


@dataclass(frozen=True)
class Stats:
    """What an `Encoder` has done in this process. A call counts each distinct source once."""

    memory_hits: int = 0
    disk_hits: int = 0
    content_hits: int = 0
    """The source had to be read and hashed, but its content was known."""
    encoded: int = 0
    store_errors: int = 0
    seconds: float = 0.0
    """How long calls have kept their callers waiting."""
    sent_inline: int = 0
    """Sources that got a data URL, because the cache could not give the reference asked for."""
    decoded: int = 0
    decode_hits: int = 0
    """Calls of `decode` that were served from memory, or by another thread's work."""
    skipped: int = 0
    """What looked like an image in a payload, but was in no place that is encoded."""


@dataclass(slots=True)
class Result:
    """What became of one source. It has an entry, with the URL and its facts, or an error."""

    source: Source
    entry: Entry | None = None
    error: Exception | None = None
    route: Route = "memory_hits"
    misses: tuple[Miss, ...] = ()
    """Why the cheaper routes did not serve it."""
    reference: str | None = None

    def url(self) -> str:
        if self.entry is None:
            # A copy, since the error itself would form a cycle with the frames that hold us.
            raise copy.copy(self.error or RuntimeError("it was not tried after an earlier failure"))
        return self.reference or self.entry.url


Found = TypeVar("Found", Entry, Entry | None)
_Then = Callable[[Result], object]
_Step = Callable[[Result, RecipeNames], Entry | None]


class Engine:
    """Every image goes through here, for the library and the command alike.

    The command's engine is `patient`. So that everything is stored, it waits for a slow cache and
    for a new file to settle, which a trainer has no time for.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        patient: bool = False,
        log_notes: bool = True,
        cpus: int | None = None,
    ) -> None:
        self.settings = settings
        self.recipe = settings.recipe
        self._original = None if settings.pixels else replace(self.recipe, pixels="original")
        self._patient = patient
        self._refers = settings.send == "reference"
        self.cpus = cpus or usable_cpus()
        self._unlogged_notes = dict(NOTES) if log_notes else {}
        self._warned: set[str] = set()
        load_plugins()
        self._start_afresh()
        _engines.add(self)

    def fetch_many(self, sources: Sequence[Source], *, fail_fast: bool = False) -> list[Result]:
        """A result for each source. Ctrl-C ends the wait, and drops the work not yet started."""
        future = self.submit(sources, fail_fast=fail_fast)
        try:
            return future.result()
        finally:
            future.cancel()

    def submit(
        self,
        sources: Sequence[Source],
        then: _Then = lambda each: each,
        *,
        fail_fast: bool = False,
        future: Future[list[Any]] | None = None,
    ) -> Future[list[Any]]:
        """Start `fetch_many` without waiting. The future holds what `then` returns for each result.

        Memory hits are served on this thread, so that they never wait for a busy pool. Each
        needs a `stat`, though, so if two of those are slow the pool takes the remaining sources.
        References need the store, and so always go to the pool.
        """
        names = self.recipe.names()
        results: list[Any] = [Result(source) for source in sources]
        recall = partial(self._for_its_reader, self._recall)
        rest, failed, slow = [], list[int](), 0
        for index, result in enumerate(results):
            started = time.perf_counter()
            if future and future.cancelled():
                return future
            if slow < 2 and not self._refers and self._attempt(recall, result, names):
                slow += time.perf_counter() - started > _SLOW_STAMP
                results[index] = then(result)
            else:
                rest.append(index)

        def fetch(index: int) -> None:
            result = results[index]
            if not (failed and index > min(failed)):
                self._attempt(self._fetch_to_send, result, self.recipe.names())
            if result.error and fail_fast:
                failed.append(index)
            results[index] = then(result)

        return self._pool.submit(fetch, rest, lambda: results, future=future)

    def prefetch(self, sources: Sequence[Source]) -> Future[None]:
        """Cache the sources when the pool is free. The future fails with the first error."""
        for source in sources:
            source.detach()
        results = dict(enumerate(map(Result, sources)))
        errors: dict[int, Exception] = {}

        def fetch(index: int) -> None:
            self._attempt(self._fetch_to_send, results[index], self.recipe.names())
            if error := results.pop(index).error:  # only the memory tier may hold on to a URL
                errors[index] = error

        def first_error() -> Exception | None:
            return errors[min(errors)] if errors else None

        return self._pool.submit(fetch, range(len(sources)), first_error, background=True)

    def decode(self, source: Source) -> Image.Image:
        """The pixels that a server gets. No URL is made if the file itself has those pixels."""
        names = self.recipe.names()
        is_finished = isinstance(source, InlineSource | ReferenceSource)
        if not (is_finished or (self.recipe.keeps_pixels and isinstance(source, FileSource))):
            source = InlineSource(self._entry_of(source).url)
        try:
            return self._decoder.decode(source, names.own)
        except Exception as error:
            raise source.named(error) from None

    def bare_base64(self, source: Source) -> tuple[str, str]:
        """The two parts of the source's data URL. Repeats get the same string, and not a copy."""
        if isinstance(source, InlineSource):
            return parts_of(source.url)
        entry = self._entry_of(source)
        if not (parts := self.cache.memory.get(("bare", entry.key))):
            self.cache.memory.put(("bare", entry.key), parts := parts_of(entry.url), len(entry.url))
        return parts  # type: ignore[no-any-return]

    @property
    def stats(self) -> Stats:
        with self._lock:
            counts = dict(self._counts)
        return Stats(**counts, store_errors=self.cache.troubles.errors, seconds=self._seconds)

    def count(self, field: str) -> None:
        with self._lock:
            self._counts[field] += 1

    def warn_once(self, message: str) -> None:
        if len(self._warned) < _MOST_WARNINGS and message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def add_seconds(self, seconds: float) -> None:
        with self._lock:
            self._seconds += seconds

    def close(self) -> None:
        self._pool.drain()
        self.cache.close()

    def abandon(self) -> None:
        """Drop queued work, give what is under way a moment to finish, and close if it does."""
        _engines.discard(self)
        if self._pool.drain(everything=True, timeout=3):
            self.cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.abandon() if failure else self.close()

    def _entry_of(self, source: Source) -> Entry:
        """Fetch one source on this thread, and make no reference."""
        self._attempt(self._fetch, result := Result(source), self.recipe.names())
        result.url()  # which raises its error
        assert result.entry
        return result.entry

    def _fetch_to_send(self, result: Result, names: RecipeNames) -> Entry:
        entry = self._for_its_reader(self._fetch, result, names)
        if self._refers and not isinstance(result.source, InlineSource):
            result.reference = self.cache.reference_to(entry)
            if result.reference is None:
                self.count("sent_inline")
                return entry._replace(stored=False)
        return entry

    def _for_its_reader(
        self, route: Callable[[Result, RecipeNames], Found], result: Result, names: RecipeNames
    ) -> Found:
        """Most images give every reader the same pixels, and so need no entry of another kind."""
        entry = route(result, names)
        if not (entry and result.source.stands_in and self._original):
            return entry
        if READERS_DIFFER.isdisjoint(entry.facts["notes"]):
            return entry
        return route(result, self._original.names())

    def _fetch(self, result: Result, names: RecipeNames) -> Entry:
        """Try each route to the URL in turn, from the cheapest to the most costly."""
        if entry := self._recall(result, names):
            return entry
        source = result.source
        if url := source.finished_url():  # there is nothing to make or keep, only to check
            result.route = "content_hits"
            return Entry(ContentKey(source.identity, ""), url, facts_of(url), stored=True)
        if stamp := source.stamp():
            found = self.cache.by_source(source.name, stamp, names.accepted)
            if not isinstance(found, Entry):
                result.misses = (found,)
            elif source.stamp_covers(found.facts["source_format"]):
                result.route = "disk_hits"
                return found
        snapshot = source.read(patient=self._patient)
        if snapshot.stamp is None or (stamp and snapshot.stamp == NO_STAMP):
            result.misses += (Miss.TOO_NEW,)
        entry = self._by_content(result, snapshot, names)
        record = snapshot.stamp and SourceRecord(source.name, snapshot.stamp, snapshot.digest)
        return self.cache.keep(entry, record or None, is_first=Miss.NO_RECORD in result.misses)

    def _recall(self, result: Result, names: RecipeNames) -> Entry | None:
        source = result.source
        entry = self.cache.recall(source.name, source.stamp, names.accepted)
        return entry if entry and source.stamp_covers(entry.facts["source_format"]) else None

    def _by_content(self, result: Result, snapshot: Snapshot, names: RecipeNames) -> Entry:
        """The entry for this content: the cache's, another thread's, or a new one.

        Threads share an encode if they have read the same content. The same name is not enough,
        because the file may have changed since the other thread read it.
        """
        result.route = "content_hits"
        found = self.cache.by_content(snapshot.digest, names.accepted)
        if isinstance(found, Entry):
            return found

        def encode() -> Entry:
            if just_made := self.cache.memory.entry(snapshot.digest, names.accepted):
                return just_made
            if found is Miss.REFUSED and (confirmed := self._confirmed(snapshot, names)):
                return confirmed
            result.route, result.misses = "encoded", (*result.misses, found)
            return self._encode(snapshot, names)

        return self.cache.memory.share((snapshot.digest, names.own), encode)[0]

    def _confirmed(self, snapshot: Snapshot, names: RecipeNames) -> Entry | None:
        """An entry that names no decoder, as release 0.1's do, if it has our decoder's pixels."""
        old = self.cache.unvetted(ContentKey(snapshot.digest, names.own))
        if not old or "decoder" in old.facts or not isinstance(snapshot.content, bytes):
            return None
        if not holds_pixels_of(None, snapshot.content, names.own, old.payload()):
            return None
        facts = {**old.facts, "decoder": decoder_of(old.facts["source_format"])}
        return self.cache.remember(Entry(old.key, old.url, facts))

    def _encode(self, snapshot: Snapshot, names: RecipeNames) -> Entry:
        url, facts = render(snapshot.content, names.recipe)
        if names.strict:  # another thread may have changed Pillow's switches during the render
            names = names.recipe.names()
        return self.cache.remember(Entry(ContentKey(snapshot.digest, names.own), url, facts))

    def _attempt(self, route: _Step, result: Result, names: RecipeNames) -> bool:
        """Try a route, and fill in `result`. Returns False if the route had no answer."""
        try:
            entry = route(result, names)
            if entry is None:
                return False
            if result.route != "encoded":
                check_pixel_limit(entry.facts["source_pixels"])
        except Exception as error:
            result.entry, result.error = None, result.source.named(error)
            return True
        result.entry = entry
        is_as_the_file = result.source.stands_in and self._original
        for note in () if is_as_the_file else entry.facts["notes"]:
            if difference := self._unlogged_notes.pop(note, None):
                log.log(
                    logging.WARNING if self.recipe.pixels == "stored" else logging.INFO,
                    "%s: %s %s. It is sent with pixels=%r; `dataurl-cache warm` lists such files.",
                    *(note, result.source.name, difference, self.recipe.pixels),
                )
        self.count(result.route)
        return True

    def _start_afresh(self) -> None:
        """Make everything that holds a lock or a thread. A forked child needs all of it anew."""
        self._pool = Pool(self.settings.workers, self.cpus)
        self.cache = Cache(self.settings.cache, _vetted, patient=self._patient)
        self._lock = threading.RLock()  # a signal handler may ask for the stats
        self._decoder = Decoder(self.cache.memory, self.count)
        self._counts = Counter[str]()
        self._seconds = 0.0


def _vetted(entry: Entry) -> Entry | None:
    """Correct a stored entry if it needs that. None if this process must not serve it."""
    if not is_ours_to_serve(entry.facts):
        return None
    url = corrected(entry.url, entry.facts)
    return entry if url is entry.url else entry._replace(url=url)


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _in_child() -> None:
    for engine in _engines:
        engine._start_afresh()


@atexit.register
def _at_exit() -> None:
    for engine in list(_engines):
        engine.abandon()


os.register_at_fork(after_in_child=_in_child)
