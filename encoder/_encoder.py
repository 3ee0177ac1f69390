"""The public `Encoder`: payloads in, URLs written in place."""

import asyncio
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar, overload

from PIL import Image

from dataurl_cache._engine import Engine, Result, Stats
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import (
    Slot,
    fill,
    gym_parts,
    image_slots,
    message_parts,
    row_slots,
)
from dataurl_cache._sources import (
    ACCEPTED,
    LONGEST_PATH,
    InlineSource,
    Resolver,
    Source,
    as_given,
    is_data_url,
)
from dataurl_cache.cache.trouble import log

Payload = TypeVar("Payload", bound=Iterable[Any])
Path = str | os.PathLike[str]
ImageLike = Path | bytes | bytearray | memoryview | Image.Image | Mapping[str, Any]


class _ThisThread(threading.local):
    is_inside = must_close = False


class Encoder:
    """Turns images into base64 data URLs, and remembers them in memory and on disk.

    An argument left out comes from its `DATAURL_CACHE_*` variable, then from the default. An
    encoder is thread-safe, survives `fork`, and pickles as its settings. Trouble with the cache is
    logged and never raised; trouble with an image is raised, and leaves the payload unchanged.
    """

    _warned_of_other_rows = False

    def __init__(
        self,
        cache_dir: Path | None = None,
        *,
        root: Path | None = None,
        fetch: str | Iterable[str] | None = None,
        workers: int | None = None,
        max_size: int | str | None = None,
        memory_size: int | str | None = None,
        store: Literal["auto", "diskcache", "files"] | None = None,
        read_only: bool | None = None,
        timeout: float | None = None,
        check: Literal["stat", "content"] | None = None,
        format: Literal["png", "auto", "jpeg"] | None = None,
        pixels: Literal["stored", "displayed"] | None = None,
        max_pixels: int | None = None,
        max_side: int | None = None,
        max_bytes: int | str | None = None,
        quality: int | None = None,
        optimize: Literal["encode", "decode"] | None = None,
        send: Literal["inline", "reference"] | None = None,
    ) -> None:
        settings = Settings.load(
            cache_dir=cache_dir,
            root=root,
            fetch=fetch,
            workers=workers,
            max_size=max_size,
            memory_size=memory_size,
            store=store,
            read_only=read_only,
            timeout=timeout,
            check=check,
            format=format,
            pixels=pixels,
            max_pixels=max_pixels,
            max_side=max_side,
            max_bytes=max_bytes,
            quality=quality,
            optimize=optimize,
            send=send,
        )
        self.__setstate__(settings)

    def encode(self, source: ImageLike) -> str:
        """The data URL of an image, or with `send="reference"` the `file://` URL of our copy.

        A data URL is returned as it is. So is an http(s) URL, unless `fetch` lists its scheme.
        """
        return self.encode_many([source])[0]

    def decode(self, source: ImageLike) -> Image.Image:
        """The RGB pixels that a server gets from `encode(source)`, as a new image each time."""
        if (given := as_given(source)) is None:
            raise _not_a_source(source)
        with self._entered() as engine, self._timed():
            resolved = engine.settings.resolver()(given)
            if not isinstance(resolved, str):
                return engine.decode(resolved)
            if not is_data_url(resolved):
                raise ValueError("cannot decode a remote URL, unless `fetch` lists its scheme")
            return engine.decode(InlineSource(resolved))

    @overload
    def encode_many(
        self, sources: Iterable[ImageLike], *, return_exceptions: Literal[False] = False
    ) -> list[str]: ...

    @overload
    def encode_many(
        self, sources: Iterable[ImageLike], *, return_exceptions: bool
    ) -> list[str | Exception]: ...

    def encode_many(
        self, sources: Iterable[ImageLike], *, return_exceptions: bool = False
    ) -> list[Any]:
        """`encode` for each source, in parallel and in order.

        With `return_exceptions`, a bad source gives its error in place of a URL.
        """
        if as_given(sources) is not None:
            raise TypeError("encode_many takes several sources; for one, use encode")
        cells: list[Any] = []
        slots: list[Slot] = []
        for index, source in enumerate(sources):
            if (given := as_given(source)) is not None:
                slots.append((cells, index, given, False))
                cells.append(given)
            elif return_exceptions:
                cells.append(_not_a_source(source))
            else:
                raise _not_a_source(source)
        self._encode(lambda: slots, return_exceptions=return_exceptions)
        return cells

    def encode_examples(self, examples: Payload) -> Payload:
        """Replace every local image in NeMo Gym rows by its data URL, in place."""
        self._encode(lambda: image_slots(self._gym_parts(examples)), keep_shape=False)
        return examples

    async def aencode_examples(self, examples: Payload) -> Payload:
        """`encode_examples` off the event loop. If cancelled, it leaves the payload unchanged."""
        await self._aencode(lambda: image_slots(self._gym_parts(examples)), keep_shape=False)
        return examples

    def encode_messages(self, messages: Payload) -> Payload:
        """Encode Chat Completions messages or Responses input in place. Parts keep their shapes."""
        self._encode(lambda: _message_slots(messages))
        return messages

    async def aencode_messages(self, messages: Payload) -> Payload:
        """`encode_messages` off the event loop."""
        await self._aencode(lambda: _message_slots(messages))
        return messages

    def encode_rows(self, rows: Payload) -> Payload:
        """Encode the images in any trainer's rows, in place: in messages and in image columns."""
        if isinstance(rows, Mapping):
            raise TypeError("encode_rows takes several rows; put a single one in a list")
        self._encode(lambda: row_slots(rows))
        return rows

    def prefetch(self, examples: Iterable[Any]) -> Future[None]:
        """Start caching the images of a later batch of rows, without changing it.

        The future fails with the first bad image's error, once all the others are cached.
        """
        job = _Job(row_slots(examples), self._engine.settings.resolver())
        with self._entered() as engine:
            return engine.prefetch(job.sources)

    @property
    def stats(self) -> Stats:
        with self._entered():
            return self._engine.stats

    def close(self) -> None:
        """Cancel prefetches, wait for calls under way, and close files. A later call reopens."""
        if self._this_thread.is_inside:
            self._this_thread.must_close = True
        else:
            with self._entered() as engine:
                engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> Settings:
        return self._engine.settings

    def __setstate__(self, settings: Settings) -> None:
        self._engine = Engine(settings)
        self._this_thread = _ThisThread()

    def __repr__(self) -> str:
        return repr(self._engine.settings).replace("Settings", "Encoder", 1)

    def _encode(
        self,
        walk: Callable[[], list[Slot]],
        *,
        keep_shape: bool = True,
        return_exceptions: bool = False,
    ) -> None:
        with self._entered() as engine, self._timed():
            job = _Job(walk(), engine.settings.resolver())
            results = engine.fetch_many(job.sources, fail_fast=not return_exceptions)
            job.finish(results, keep_shape=keep_shape, return_exceptions=return_exceptions)

    async def _aencode(self, walk: Callable[[], list[Slot]], *, keep_shape: bool = True) -> None:
        with self._timed():
            job = await asyncio.to_thread(lambda: _Job(walk(), self._engine.settings.resolver()))
            future = await asyncio.to_thread(self._engine.submit, job.sources, fail_fast=True)
            job.finish(await asyncio.wrap_future(future), keep_shape=keep_shape)

    @contextmanager
    def _entered(self) -> Iterator[Engine]:
        """The engine for a call that may come from a signal handler.

        A handler runs in the middle of its thread's own call, which may hold any of the engine's
        locks until the handler returns. So its call gets a spare engine, and its `close` is carried
        out when the interrupted call ends.
        """
        this_thread = self._this_thread
        if this_thread.is_inside:
            yield Engine(self._engine.settings, log_notes=False)
            return
        try:
            this_thread.is_inside = True
            yield self._engine
        finally:
            this_thread.is_inside = False
            if this_thread.must_close:
                this_thread.must_close = False
                self.close()

    def _gym_parts(self, examples: Iterable[object]) -> list[Any]:
        """Warns once if rows of another kind have images, since those are left unencoded."""
        others: list[Any] = []
        parts = gym_parts(examples, others)
        if others and not self._warned_of_other_rows and row_slots(others):
            self._warned_of_other_rows = True
            log.warning(
                "some rows have images but are not NeMo Gym rows (they have no "
                "responses_create_params), so they were left as they are. "
                "Encoder.encode_rows handles them."
            )
        return parts

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._engine.add_seconds(time.perf_counter() - started)


class _Job:
    """One call's slots, grouped by source, so that each distinct image is fetched once."""

    def __init__(self, slots: Iterable[Slot], resolver: Resolver) -> None:
        groups = defaultdict[object, list[Slot]](list)
        for slot in slots:
            given = slot[2]
            if type(given) is not str:
                groups[id(given) if isinstance(given, Image.Image) else given].append(slot)
            elif len(given) <= LONGEST_PATH or not given.startswith("data:"):  # slow to hash
                groups[given].append(slot)
        self.sources: list[Source] = []
        self._places: list[list[Slot]] = []
        # A URL that was given as `bytes` needs no fetch, but is written back as text.
        self._urls_in_bytes: list[tuple[str, list[Slot]]] = []
        for group in groups.values():
            source = resolver(given := group[0][2])
            if not isinstance(source, str):
                self.sources.append(source)
                self._places.append(group)
            elif source is not given:
                self._urls_in_bytes.append((source, group))

    def finish(
        self, results: Sequence[Result], *, keep_shape: bool, return_exceptions: bool = False
    ) -> None:
        """Write the URLs. If any source failed, raise the first one's error and write none."""
        urls = [(return_exceptions and result.error) or result.url() for result in results]
        for url, places in (*zip(urls, self._places, strict=True), *self._urls_in_bytes):
            fill(places, url, keep_shape=keep_shape)


def _not_a_source(thing: object) -> TypeError:
    return TypeError(f"cannot encode this {type(thing).__name__}; a source is {ACCEPTED}")


def _message_slots(messages: Iterable[object]) -> list[Slot]:
    return image_slots(message_parts(messages if isinstance(messages, Iterable) else ()))
