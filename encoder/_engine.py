"""Spreads requests over the pool and counts them. It sees its state through a fork and an exit."""

import atexit
import os
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from typing import Any, Self, TypeVar

from PIL import Image

from dataurl_cache import _tally
from dataurl_cache._executor import PriorityExecutor
from dataurl_cache._fetcher import Fetcher, Reach, Result
from dataurl_cache._imaging.checking import vetted
from dataurl_cache._imaging.opening import check_pixel_limit, load_plugins, memory_of
from dataurl_cache._imaging.reading import parts_of, pixels_in
from dataurl_cache._machine import usable_cpus
from dataurl_cache._memo import Memo, Meter
from dataurl_cache._memory import URL_BYTES, process_memory
from dataurl_cache._request import Audience, Request
from dataurl_cache._settings import Settings
from dataurl_cache._sources import DataUrl, Encoded, FileSource, Source
from dataurl_cache._stats import Counts
from dataurl_cache.cache.guard_threads import without_deadline
from dataurl_cache.cache.memory import Memory, Shelf
from dataurl_cache.cache.tiers import Cache
from dataurl_cache.cache.trouble import TRAINING, Policy

T = TypeVar("T")
R = TypeVar("R")

_SLOW_STAMP = 0.0003  # seconds; a local `stat` takes a hundredth of that


class Engine:
    """Every image goes through here, for the library and the command alike.

    An engine that works for a `program` always uses the memory of the process, and has that name
    in `run`'s report. No method that returns a `Result` raises an image's error.
    """

    def __init__(
        self,
        settings: Settings,
        policy: Policy = TRAINING,
        *,
        cpus: int | None = None,
        program: str | None = None,
    ) -> None:
        self.settings = settings
        self.rows, self.messages = Audience.for_rows(settings), Audience.for_messages(settings)
        self.cpus = cpus or usable_cpus()
        self._policy = policy
        self._program = program
        load_plugins()
        self.start_afresh()
        _engines.add(self)

    def fetch(self, request: Request) -> Result:
        with Meter(self.counts.encodes) as meter:
            result = _attempt(request, lambda: self.fetcher.fetch(request, meter))
        if result.entry:
            is_inline = bool(self.fetcher.references and request.keep and not result.reference)
            self.counts.add({result.route: 1, "sent_inline": is_inline})
        return result

    def warm(self, image: Source | Encoded) -> list[Result]:
        """Fetch it for rows, and for messages too if they need another URL. It counts once."""
        first = self.fetch(Request(image, self.rows))
        if not (second := self._for_messages(first)):
            return [first]
        with Meter(self.counts.encodes) as meter:
            return [first, _attempt(second, lambda: self.fetcher.fetch(second, meter))]

    def probe(self, image: Source | Encoded) -> list[Result]:
        """What `warm` would find. The entries have no URLs."""

        def look_up(request: Request) -> Result:
            return _attempt(request, lambda: self.fetcher.look_up(request, with_url=False))

        second = self._for_messages(first := look_up(Request(image, self.rows)))
        return [first, look_up(second)] if second else [first]

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Future[list[R]]:
        """Run the function on the pool. Cancelling drops the items that have not started."""
        results: list[Any] = list(items)

        def work(index: int) -> None:
            results[index] = function(items[index])

        return self._executor.submit(work, range(len(items)), lambda: results)

    def start(
        self, requests: Sequence[Request], future: Future[list[Result]], *, fail_fast: bool
    ) -> None:
        """Fetch the requests into `future`. With `fail_fast`, none is tried after a failure."""
        self._finish(self._from_memory(requests), future, fail_fast)

    def fetch_many(self, requests: Sequence[Request], *, fail_fast: bool) -> list[Result]:
        """The same, and wait. Ctrl-C ends the wait, and drops the work that has not started."""
        results = self._from_memory(requests)
        if all(result.entry for result in results):
            return results
        future = Future[list[Result]]()
        try:
            self._finish(results, future, fail_fast)
            return future.result()
        finally:
            future.cancel()

    def prefetch(self, images: Sequence[Source | Encoded]) -> Future[None]:
        """Warm the images when the pool is free. The future fails with the first error."""
        waiting, errors = dict(enumerate(images)), dict[int, Exception]()

        def work(index: int) -> None:
            for result in self.warm(waiting.pop(index)):  # only memory may hold on to a URL
                if result.failure:
                    errors[index] = result.failure

        def first_error() -> Exception | None:
            return errors[min(errors)] if errors else None

        return self._executor.submit(work, range(len(images)), first_error, background=True)

    def decode(
        self, image: Source | Encoded, read: Callable[[bytes], Image.Image] = pixels_in
    ) -> Image.Image:
        """The pixels that a server gets. No URL is made if the file itself has those pixels."""
        is_plain_file = isinstance(image, FileSource) and self.rows.recipe.keeps_pixels
        if not (is_plain_file or isinstance(image, Encoded)):
            image = DataUrl(self.fetch(Request(image, self.rows)).good_entry().url)
        try:
            with Meter(self.counts.decodes) as meter:
                return self._decode(image, read if isinstance(image, Encoded) else pixels_in, meter)
        except Exception as error:
            raise image.named(error) from None

    def bare_base64(self, image: Source | Encoded, keep: bool) -> tuple[str, str]:
        """The two parts of the image's data URL. Repeats get the same string, and not a copy."""
        if isinstance(image, DataUrl):
            return parts_of(image.url)
        entry = self.fetch(Request(image, self.rows, keep)).good_entry()
        parts: tuple[str, str] | None = self.cache.memory.get(key := ("bare", entry.key))
        if parts is None:
            self.cache.memory.put(key, parts := parts_of(entry.url), len(entry.url))
        return parts

    def close(self) -> None:
        self._executor.drain()
        self.cache.close()

    def abandon(self) -> None:
        """Drop queued work, give what is under way a moment to finish, and close if it does."""
        _engines.discard(self)
        if self._executor.drain(everything=True, timeout=3):
            self.cache.close()

    def start_afresh(self) -> None:
        """Make everything that holds a lock or a thread. A forked child needs all of it anew."""
        settings, policy, size = self.settings, self._policy, self.settings.memory_size
        memory = process_memory() if size is None or self._program else Memory(size)
        counts = self.counts = Counts(self._program or "Encoder")
        self.cache = Cache(
            settings.cache, policy, Shelf(memory, URL_BYTES if size is None else size), vetted
        )
        self.cache.troubles.on_error = lambda: counts.add({"store_errors": 1})
        self.fetcher = Fetcher(settings, policy, self.cache)
        self._decodes = Memo(counts.decodes, memory)
        self._executor = PriorityExecutor(
            settings.workers, self.cpus, without_deadline if policy.waits else nullcontext
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.abandon() if failure else self.close()

    def _finish(self, results: list[Result], future: Future[list[Result]], fail_fast: bool) -> None:
        failed: list[int] = []

        def work(index: int) -> None:
            if not (failed and index > min(failed)):
                results[index] = self.fetch(results[index].request)
                if fail_fast and results[index].failure:
                    failed.append(index)

        rest = [index for index, result in enumerate(results) if not result.entry]
        self._executor.submit(work, rest, lambda: results, future=future)

    def _for_messages(self, for_rows: Result) -> Request | None:
        image, entry = for_rows.request.image, for_rows.entry
        if entry is None or isinstance(image, Encoded) or self.messages.accepts(entry):
            return None
        return Request(image, self.messages)

    def _from_memory(self, requests: Sequence[Request]) -> list[Result]:
        """Serve memory hits on this thread, so that they never wait for a busy pool.

        Each needs a `stat`, though, so after two slow ones the rest is left to the pool.
        """
        results, slow = list(map(Result, requests)), 0
        for index, request in enumerate(requests):
            started = time.perf_counter()
            with suppress(Exception):  # which the pool will meet too
                if (result := self.fetcher.look_up(request, Reach.MEMORY)).entry:
                    check_pixel_limit(result.entry.facts.source_pixels)
                    results[index] = result
            if (slow := slow + (time.perf_counter() - started > _SLOW_STAMP)) == 2:
                break
        hits = [result for result in results if result.entry]
        if references := self.fetcher.references:
            entries = [result.good_entry() for result in hits]
            for hit, entry, is_fresh in zip(
                hits, entries, references.are_fresh(entries), strict=True
            ):
                hit.reference = references.url_of(entry) if is_fresh else None
                hit.entry = entry if hit.reference else None
        if served := sum(result.entry is not None for result in hits):
            self.counts.add({"memory_hits": served})
            _tally.add(self.counts.encodes, {_tally.SEEN: served})
        return results

    def _decode(
        self, image: Source | Encoded, read: Callable[[bytes], Image.Image], meter: Meter
    ) -> Image.Image:
        snapshot = image.read() if isinstance(image, Source) else None

        def decode() -> Image.Image:
            data: Any = snapshot.content if snapshot else self.fetcher.bytes_of(image, meter)  # type: ignore[arg-type]
            return meter.run(lambda: read(data))

        key = snapshot.digest if snapshot else image.origin, self.rows.recipe.names().own, read
        self._decodes.wants(key)
        pixels, is_new, is_shared = self._decodes.once(key, decode, lambda it: memory_of(it.size))
        if not is_new:
            check_pixel_limit(pixels.width * pixels.height)
        self.counts.add({"decoded" if is_new else "decode_hits": 1})
        return pixels.copy() if is_shared else pixels


def _attempt(request: Request, step: Callable[[], Result]) -> Result:
    try:
        return step()
    except Exception as error:
        return Result(request, error=request.image.named(error))


_engines = weakref.WeakSet[Engine]()


def _in_child() -> None:
    for engine in _engines:
        engine.start_afresh()


@atexit.register
def _at_exit() -> None:
    for engine in list(_engines):
        engine.abandon()


os.register_at_fork(after_in_child=_in_child)
