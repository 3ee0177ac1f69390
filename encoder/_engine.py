"""The only door from sources to their results. It spreads the work over the pool, and counts it."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

from PIL import Image

from dataurl_cache import _tally
from dataurl_cache._decoder import Decoder
from dataurl_cache._imaging.opening import check_pixel_limit, load_plugins
from dataurl_cache._imaging.reading import file_in, parts_of
from dataurl_cache._imaging.recipe import RecipeNames
from dataurl_cache._lifetime import engines
from dataurl_cache._machine import usable_cpus
from dataurl_cache._memo import Meter
from dataurl_cache._memory import URL_BYTES, process_memory
from dataurl_cache._notices import Notices
from dataurl_cache._pool import Pool
from dataurl_cache._routes import Result, Routes, vetted
from dataurl_cache._settings import Settings
from dataurl_cache._sources import FileSource, InlineSource, ReferenceSource, Source
from dataurl_cache._stats import Counts
from dataurl_cache._tally import work_of
from dataurl_cache.cache.guard import as_helper
from dataurl_cache.cache.memory import Memory, Shelf
from dataurl_cache.cache.records import Entry
from dataurl_cache.cache.tiers import Cache

_SLOW_STAMP = 0.0003  # seconds; a local `stat` takes a hundredth of that

_Then = Callable[[Result], object]
_Route = Callable[[Result, RecipeNames], Entry | None]


class Engine:
    """Every image goes through here, for the library and the command alike.

    The command's engine is `patient`. So that everything is stored, it waits for a slow cache and
    for a new file to settle, which a trainer has no time for. An engine that works for a `program`
    uses the memory of the process, and has that name in `run`'s report. One that `only_probes`
    says what is cached, and its results have an entry only for that.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        patient: bool = False,
        log_notes: bool = True,
        cpus: int | None = None,
        program: str | None = None,
        only_probes: bool = False,
    ) -> None:
        self.settings = settings
        self.recipe = settings.recipe
        self.refers = settings.send == "reference"
        self.cpus = cpus or usable_cpus()
        self.notices = Notices(self.recipe.pixels, quiet=not log_notes)
        self._patient = patient
        self._program = program
        self._only_probes = only_probes
        load_plugins()
        self.start_afresh()
        engines.add(self)

    def fetch_many(self, sources: Sequence[Source], *, fail_fast: bool = False) -> list[Result]:
        """A result for each source. Ctrl-C ends the wait, and drops the work not yet started."""
        results = list(map(Result, sources))
        if rest := self._recall(results):
            future = self._submit(results, rest, lambda each: each, fail_fast, None)
            try:
                future.result()
            finally:
                future.cancel()
        return results

    def submit(
        self,
        sources: Sequence[Source],
        then: _Then = lambda each: each,
        *,
        fail_fast: bool = False,
        future: Future[list[Any]] | None = None,
    ) -> Future[list[Any]]:
        """Start `fetch_many` without waiting. The future holds what `then` makes of each result."""
        results: list[Any] = list(map(Result, sources))
        rest = self._recall(results)
        for index in set(range(len(results))).difference(rest):
            results[index] = then(results[index])
        return self._submit(results, rest, then, fail_fast, future)

    def prefetch(self, sources: Sequence[Source]) -> Future[None]:
        """Cache the sources when the pool is free. The future fails with the first error."""
        for source in sources:
            source.detach()
        results = dict(enumerate(map(Result, sources)))
        errors: dict[int, Exception] = {}

        def fetch(index: int) -> None:
            self._fetch(results[index])
            if error := results.pop(index).failure:  # only the memory tier may hold on to a URL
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
            if isinstance(source, InlineSource):
                read = partial(file_in, source.url)
            elif isinstance(source, ReferenceSource):
                read = partial(self._routes.read_reference, source, names)
            else:
                return self._decoder.of_file(source, names.own)
            return self._decoder.of_content(source.origin, names.own, read)
        except Exception as error:
            raise source.named(error) from None

    def bare_base64(self, source: Source) -> tuple[str, str]:
        """The two parts of the source's data URL. Repeats get the same string, and not a copy."""
        if isinstance(source, InlineSource):
            return parts_of(source.url)
        entry = self._entry_of(source)
        if (parts := self.cache.memory.get(key := ("bare", entry.key))) is None:
            self.cache.memory.put(key, parts := parts_of(entry.url), len(entry.url))
        return parts  # type: ignore[no-any-return]

    def close(self) -> None:
        self._pool.drain()
        self.cache.close()

    def abandon(self) -> None:
        """Drop queued work, give what is under way a moment to finish, and close if it does."""
        engines.discard(self)
        if self._pool.drain(everything=True, timeout=3):
            self.cache.close()

    def start_afresh(self) -> None:
        """Make everything that holds a lock or a thread. A forked child needs all of it anew."""
        settings = self.settings
        has_own = settings.memory_size is not None and not self._program
        memory = Memory(settings.memory_size or 0) if has_own else process_memory()
        urls = Shelf(memory, settings.memory_size or URL_BYTES)
        counts = self.counts = Counts(self._program or "Encoder")
        self.cache = Cache(settings.cache, urls, vetted, patient=self._patient)
        self.cache.troubles.on_error = lambda: counts.add({"store_errors": 1})
        self._pool = Pool(settings.workers, self.cpus, as_helper if self._patient else nullcontext)
        self._routes = Routes(settings, self.cache, self.notices, patient=self._patient)
        self._decoder = Decoder(work_of(counts.program, "decodes"), memory, counts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.abandon() if failure else self.close()

    def _recall(self, results: list[Result]) -> list[int]:
        """Serve memory hits on this thread, so that they never wait for a busy pool.

        Each needs a `stat`, though, so if two of those are slow the pool takes the remaining
        sources. Returns the indices of those that were not served.
        """
        names, slow = self.recipe.names(), 0
        for result in results:
            started = time.perf_counter()
            self._attempt(self._routes.recall, result, names)
            if result.entry and (slow := slow + (time.perf_counter() - started > _SLOW_STAMP)) == 2:
                break
        hits = [result for result in results if result.entry]
        if self.refers and hits:
            files = [result.good_entry().file for result in hits]
            for result, reference in zip(hits, self.cache.references_to(files), strict=True):
                result.reference, result.entry = reference, result.entry if reference else None
        rest = [index for index, each in enumerate(results) if not (each.entry or each.error)]
        if served := sum(result.entry is not None for result in hits):
            self.counts.add({"memory_hits": served})
            _tally.add(work_of(self.counts.program, "encodes"), {"seen": served})
        return rest

    def _submit(
        self,
        results: list[Any],
        rest: list[int],
        then: _Then,
        fail_fast: bool,
        future: Future[list[Any]] | None,
    ) -> Future[list[Any]]:
        failed: list[int] = []

        def fetch(index: int) -> None:
            result = results[index]
            if not (failed and index > min(failed)):
                self._fetch(result)
            if fail_fast and result.failure:
                failed.append(index)
            results[index] = then(result)

        return self._pool.submit(fetch, rest, lambda: results, future=future)

    def _entry_of(self, source: Source) -> Entry:
        self._fetch(result := Result(source))
        return result.good_entry()

    def _fetch(self, result: Result) -> None:
        route = self._routes.probe if self._only_probes else self._routes.fetch
        with Meter(work_of(self.counts.program, "encodes")) as meter:
            meter.run(lambda: self._attempt(route, result, self.recipe.names()))
            if result.route != "encoded":
                del meter.figures["done"], meter.figures["worked"]
        if entry := result.entry:
            result.reference = self.cache.reference_to(entry.file) if self.refers else None
            self.counts.add({result.route: 1, "sent_inline": self.refers and not result.reference})

    def _attempt(self, route: _Route, result: Result, names: RecipeNames) -> None:
        """Try a route, and fill in `result`."""
        try:
            if (entry := route(result, names)) is None:
                return
            if result.route != "encoded":
                check_pixel_limit(entry.facts["source_pixels"])
        except Exception as error:
            result.error = result.source.named(error)
            return
        result.entry = entry
        for note in entry.facts["notes"]:
            if not self._routes.leaves_pixels_to_reader(result.source):
                self.notices.note(note, result.source.name)
