"""The flow of an image: source -> look-up -> pool -> render -> store.

Training, warming and Ray workers all go through an `Engine`.
"""

import atexit
import logging
import os
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dataurl_cache._pixels import NOTES, check_pixel_limit, load_plugins
from dataurl_cache._pool import Pool
from dataurl_cache._render import render
from dataurl_cache._settings import Settings
from dataurl_cache._sources import locate, naming_errors
from dataurl_cache.cache.keys import ContentKey, SourceKey, digest_of
from dataurl_cache.cache.records import Value
from dataurl_cache.cache.snapshot import read_source
from dataurl_cache.cache.tiers import Cache
from dataurl_cache.cache.trouble import log

Route = Literal["memory_hits", "disk_hits", "content_hits", "encoded"]


@dataclass(frozen=True)
class Stats:
    """What an `Encoder` has done in this process. A call counts each distinct source once."""

    memory_hits: int = 0
    disk_hits: int = 0
    content_hits: int = 0
    """The file had to be read, but its bytes were known."""
    encoded: int = 0
    store_errors: int = 0
    seconds: float = 0.0
    """How long calls have kept their callers waiting."""


class Fetched(NamedTuple):
    value: Value
    route: Route


class Engine:
    def __init__(self, settings: Settings, *, log_notes: bool = True) -> None:
        self.settings = settings
        self._recipe = settings.recipe
        self._unlogged_notes = dict(NOTES) if log_notes else {}
        load_plugins()
        self.start_afresh()
        _engines.add(self)

    def start_afresh(self) -> None:
        """Make all that holds a lock or a thread. A forked child can use none of its parent's."""
        self.pool = Pool(self.settings.workers)
        self.cache = Cache(
            self.settings.cache_dir,
            store=self.settings.store,
            max_size=self.settings.max_size,
            memory_size=self.settings.memory_size,
            read_only=self.settings.read_only,
        )
        self._lock = threading.Lock()
        self._under_way: dict[ContentKey, Future[Value]] = {}
        self._counts: Counter[Route] = Counter()
        self._seconds = 0.0

    @property
    def stats(self) -> Stats:
        with self._lock:
            counts = {str(route): count for route, count in self._counts.items()}
        return Stats(**counts, store_errors=self.cache.troubles.errors, seconds=self._seconds)

    def add_seconds(self, seconds: float) -> None:
        with self._lock:
            self._seconds += seconds

    def recall(
        self, sources: Sequence[str], root: str
    ) -> tuple[dict[str, str], list[tuple[str, str]]]:
        """The URLs of the sources that are in memory, and the other sources with their paths."""
        recipes = self._recipe.names()
        urls, rest = {}, []
        for source in sources:
            path = locate(source, root)
            if value := self.cache.recall(path, recipes):
                with naming_errors(source, path):
                    urls[source] = self._serve(Fetched(value, "memory_hits"), path).value.url
            else:
                rest.append((source, path))
        return urls, rest

    def fetch(self, source: str, path: str) -> Fetched:
        """One source's value, by the cheapest route. Runs on the pool."""
        with naming_errors(source, path):
            return self._serve(self._fetch(path, self._recipe.names()), path)

    def close(self) -> None:
        self.pool.drain()
        self.cache.close()

    def _fetch(self, path: str, recipes: Sequence[str]) -> Fetched:
        if value := self.cache.recall(path, recipes):
            return Fetched(value, "memory_hits")
        if value := self.cache.by_source(SourceKey.of(path, os.stat(path)), recipes):
            return Fetched(value, "disk_hits")

        # Threads join on the content, not the path: an encode that began before the file last
        # changed must not answer a call made since.
        data, source_key = read_source(path)
        digest = digest_of(data)
        mine: Future[Value] = Future()
        job = ContentKey(digest, recipes[-1])
        first = self._under_way.setdefault(job, mine)
        if first is not mine:
            return Fetched(self.cache.keep(first.result(), source_key), "content_hits")
        try:
            known = self.cache.by_content(digest, recipes)
            value = self.cache.keep(known or self._encode(data, digest, recipes), source_key)
        except BaseException as error:
            mine.set_exception(error)
            raise
        else:
            mine.set_result(value)
        finally:
            del self._under_way[job]
        return Fetched(value, "content_hits" if known else "encoded")

    def _encode(self, data: bytes, digest: str, recipes: Sequence[str]) -> Value:
        url, facts = render(data, self._recipe)
        if len(recipes) == 1:  # strict when we began, but the host may have loosened Pillow since
            recipes = self._recipe.names()
        return Value(ContentKey(digest, recipes[-1]), url, facts)

    def _serve(self, fetched: Fetched, path: str) -> Fetched:
        facts = fetched.value.facts
        if fetched.route != "encoded":
            check_pixel_limit(facts["source_pixels"])
        for note in facts["notes"]:
            if difference := self._unlogged_notes.pop(note, None):
                log.log(
                    logging.WARNING if self._recipe.pixels == "stored" else logging.INFO,
                    "%s: %s %s. It is sent with pixels=%r; `dataurl-cache warm` lists such files.",
                    *(note, path, difference, self._recipe.pixels),
                )
        with self._lock:
            self._counts[fetched.route] += 1
        return fetched


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def _in_child() -> None:
    for engine in _engines:
        engine.start_afresh()


@atexit.register
def _at_exit() -> None:
    """Drop queued work, let writes under way finish, and leave the database tidy."""
    for engine in list(_engines):
        engine.pool.drain(everything=True, timeout=3)
        engine.cache.close()


os.register_at_fork(after_in_child=_in_child)
