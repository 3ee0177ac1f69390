"""Spreads requests over the pool, and stays usable through a fork, a signal and an exit."""

import atexit
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Concatenate, ParamSpec, Self, TypeVar

from PIL import Image

from dataurl_cache._decoding import Decoding
from dataurl_cache._fetcher import Fetcher
from dataurl_cache._imaging.native import COPIER
from dataurl_cache._imaging.opening import load_plugins
from dataurl_cache._imaging.reading import parts_of, pixels_in
from dataurl_cache._imaging.vetting import vetted
from dataurl_cache._request import Call, Request, Result
from dataurl_cache._settings import Settings
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache._sources.file import FileSource
from dataurl_cache._stats import Counts
from dataurl_cache.cache.errors import TRAINING, Policy
from dataurl_cache.cache.executor import PriorityExecutor
from dataurl_cache.cache.guard_threads import without_deadline
from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.cache.machine import usable_cpus
from dataurl_cache.cache.memory_budget import process_memory
from dataurl_cache.cache.records import Entry
from dataurl_cache.cache.reuse import Reuse
from dataurl_cache.cache.shelves import Memory, Shelf
from dataurl_cache.cache.tiers import Cache

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

URL_BYTES = 256 << 20
"""The most that an encoder's URLs take, unless `memory_size` is set. They come back from disk."""

_LARGEST_CHUNK = 16
_SLOW_STAMP = 0.0003  # seconds; a local `stat` takes a hundredth of that


def _safe_in_a_signal_handler(
    method: Callable[Concatenate["Engine", P], R],
) -> Callable[Concatenate["Engine", P], R]:
    """A handler runs in the middle of its thread's own call, which may hold any of our locks.

    So the handler's call gets a spare engine. If it calls `close`, that is carried out when the
    interrupted call ends.
    """

    def guarded(engine: "Engine", /, *arguments: P.args, **options: P.kwargs) -> R:
        this_thread = engine.this_thread
        if this_thread.is_inside:
            spare = Engine(replace(engine.settings, memory_size=0), TRAINING._replace(logs=False))
            return method(spare, *arguments, **options)
        try:
            this_thread.is_inside = True
            return method(engine, *arguments, **options)
        finally:
            this_thread.is_inside = False
            if this_thread.must_close:
                this_thread.must_close = False
                engine.close()

    return guarded


class _ThisThread(threading.local):
    is_inside = must_close = False


class Engine:
    """Every image goes through here, for the library and the command alike.

    One that `shares_memory` uses the memory of the process, even if `memory_size` is set.
    No method that returns a `Result` raises an image's error.
    """

    def __init__(
        self,
        settings: Settings,
        policy: Policy = TRAINING,
        *,
        cpus: int | None = None,
        shares_memory: bool = False,
    ) -> None:
        self.settings = settings
        self.cpus = cpus or usable_cpus()
        self.this_thread = _ThisThread()
        self._policy = policy
        self._shares_memory = shares_memory
        self.counts = Counts()
        load_plugins()
        self.start_afresh()
        _engines.add(self)

    @_safe_in_a_signal_handler
    def fetch_many(self, requests: Sequence[Request], *, fail_fast: bool) -> list[Result]:
        """With `fail_fast`, none is tried after a failure. Ctrl-C drops what has not started."""
        return self._fetch_many(requests, fail_fast=fail_fast)

    def start(self, requests: Sequence[Request], future: Future[list[Result]]) -> None:
        """`fetch_many` with `fail_fast`, which puts its results into `future` and does not wait."""
        self._finish(self._from_memory(requests), future, fail_fast=True)

    @_safe_in_a_signal_handler
    def prefetch(self, images: Sequence[Source | Encoded]) -> Future[None]:
        """Warm the images when the pool is free. The future fails with the first error."""
        future = Future[None]()
        waiting = dict(enumerate(self._chunks_of(images)))
        errors: dict[int, Exception] = {}

        def work(number: int) -> None:
            # Neither the images nor their URLs are kept here.
            for results in self.fetcher.warm(waiting.pop(number), Call(future)):
                for result in results:
                    if result.failure:
                        errors.setdefault(number, result.failure)

        def first_error() -> Exception | None:
            return errors[min(errors)] if errors else None

        return self.executor.submit(
            work, list(waiting), first_error, background=True, future=future
        )

    def _chunks_of(self, items: Sequence[T]) -> list[Sequence[T]]:
        """The pool's pieces of work. The last are small, so that all threads end together."""
        chunks = []
        start = 0
        while start < len(items):
            size = min(math.ceil((len(items) - start) / self.settings.workers), _LARGEST_CHUNK)
            chunks.append(items[start : start + size])
            start += size
        return chunks

    @_safe_in_a_signal_handler
    def decode(
        self, image: Source | Encoded, read: Callable[[bytes], Image.Image] = pixels_in
    ) -> Image.Image:
        """The pixels that a server gets. No URL is made if the file itself has those pixels."""
        is_plain_file = isinstance(image, FileSource) and self.rows.recipe.keeps_pixels
        if not (is_plain_file or isinstance(image, Encoded)):
            image = DataUrl(self._entry_for_rows(image, keep=True).url)
        try:
            return self._decodes.get(self._decoding_of(image, read))
        except Exception as error:
            raise_if_interruption(error)
            raise image.named(error) from None

    @_safe_in_a_signal_handler
    def bare_base64(self, image: Source | Encoded, keep: bool) -> tuple[str, str]:
        """The two parts of the image's data URL. Repeats get the same string, and not a copy."""
        if isinstance(image, DataUrl):
            return parts_of(image.url)
        entry = self._entry_for_rows(image, keep)
        key = "bare", entry.key
        parts: tuple[str, str] | None = self.cache.memory.get(key)
        if parts is None:
            parts = parts_of(entry.url)
            self.cache.memory.put(key, parts, len(entry.url))
        return parts

    def close(self) -> None:
        if self.this_thread.is_inside:
            self.this_thread.must_close = True
        else:
            self._close()

    def abandon(self) -> None:
        """Drop queued work, give what is under way a moment to finish, and close if it does."""
        _engines.discard(self)
        if self.executor.drain(everything=True, timeout=3):
            self.cache.close()

    def start_afresh(self) -> None:
        """Make everything that holds a lock or a thread. A forked child needs all of it anew."""
        settings = self.settings
        policy = self._policy
        counts = self.counts
        size = settings.memory_size
        memory = process_memory() if size is None or self._shares_memory else Memory(size)
        urls = Shelf(memory, URL_BYTES if size is None else size, gives_way=True)
        counts.reset()
        self.cache = Cache(settings.cache, policy, urls, vetted, COPIER)
        self.cache.errors.on_error = lambda: counts.add({"store_errors": 1})
        self.fetcher = Fetcher(settings, policy, self.cache, counts)
        self.rows = self.fetcher.rows
        self.messages = self.fetcher.messages
        self.delivery = self.fetcher.delivery
        self._decodes = Reuse(memory, warn=partial(self.fetcher.notices.give, kind="memory"))
        self.executor = PriorityExecutor(
            settings.workers, self.cpus, without_deadline if policy.waits else nullcontext
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.abandon()
        else:
            self.close()

    @_safe_in_a_signal_handler
    def _close(self) -> None:
        self.executor.drain()
        self.cache.close()

    def _entry_for_rows(self, image: Source | Encoded, keep: bool) -> Entry:
        [result] = self._fetch_many([Request(image, self.rows, keep)], fail_fast=True)
        return result.good_entry()

    def _fetch_many(self, requests: Sequence[Request], *, fail_fast: bool) -> list[Result]:
        results = self._from_memory(requests)
        if all(result.entry for result in results):
            return results
        future = Future[list[Result]]()
        try:
            self._finish(results, future, fail_fast)
            return future.result()
        finally:
            future.cancel()

    def _finish(self, results: list[Result], future: Future[list[Result]], fail_fast: bool) -> None:
        """Have the pool fetch those that memory did not serve."""
        rest = [result for result in results if not result.entry]
        call = Call(future, fail_fast=fail_fast)
        work = partial(self.fetcher.fetch, call=call)
        self.executor.submit(work, self._chunks_of(rest), lambda: results, future=future)

    def _from_memory(self, requests: Sequence[Request]) -> list[Result]:
        """Serve memory hits on this thread, so that they never wait for a busy pool.

        Each needs a `stat`, though, so after two slow ones the rest is left to the pool.
        """
        results = []
        slow_stamps = 0
        for place, request in enumerate(requests):
            started = time.perf_counter()
            result = self.fetcher.from_memory(request) if slow_stamps < 2 else Result(request)
            slow_stamps += time.perf_counter() - started > _SLOW_STAMP
            result.place = place
            results.append(result)
        hits = self.delivery.ready_among([result for result in results if result.entry])
        if hits:
            self.counts.add({"memory_hits": len(hits)})
        return results

    def _decoding_of(
        self, image: Source | Encoded, read: Callable[[bytes], Image.Image]
    ) -> Decoding:
        """The recipe's name has Pillow's switches in it."""
        recipe = self.rows.recipe.names().own
        if isinstance(image, Encoded):
            identity = image.origin, recipe, read
            return Decoding(identity, lambda: read(self.fetcher.bytes_of(image)), self.counts)
        content, digest, _ = image.read()
        assert isinstance(content, bytes)
        return Decoding((digest, recipe, pixels_in), lambda: pixels_in(content), self.counts)


_engines = weakref.WeakSet[Engine]()


def _in_child() -> None:
    for engine in _engines:
        engine.start_afresh()


@atexit.register
def _at_exit() -> None:
    for engine in list(_engines):
        engine.abandon()


os.register_at_fork(after_in_child=_in_child)
