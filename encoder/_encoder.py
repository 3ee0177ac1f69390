"""The public `Encoder`: payloads in, URLs written in place."""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar

from dataurl_cache._engine import Engine, Result, Stats
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import (
    example_parts,
    fill,
    image_slots,
    is_remote,
    local_sources,
    message_parts,
)
from dataurl_cache._sources import Source, source_of, working_directory

Payload = TypeVar("Payload", bound=Iterable[Any])
Given = str | os.PathLike[str]


class Encoder:
    """Turns local images into base64 data URLs, and remembers them in memory and on disk.

    An argument left out comes from its `DATAURL_CACHE_*` variable, then from the default. An
    encoder is thread-safe, survives `fork`, and pickles as its settings. Trouble with the cache is
    logged and never raised; trouble with an image is raised, and leaves the payload unchanged.
    """

    def __init__(
        self,
        cache_dir: Given | None = None,
        *,
        workers: int | None = None,
        max_size: int | str | None = None,
        memory_size: int | str | None = None,
        store: Literal["auto", "diskcache", "files"] | None = None,
        read_only: bool | None = None,
        format: Literal["png", "auto"] | None = None,
        pixels: Literal["stored", "displayed"] | None = None,
        max_pixels: int | None = None,
    ) -> None:
        settings = Settings.load(
            cache_dir=cache_dir,
            workers=workers,
            max_size=max_size,
            memory_size=memory_size,
            store=store,
            read_only=read_only,
            format=format,
            pixels=pixels,
            max_pixels=max_pixels,
        )
        self._engine = Engine(settings)

    def encode(self, source: Given) -> str:
        """The data URL of a path or `file://` URL. A remote or data URL comes back as it is."""
        return self.encode_many([source])[0]

    def encode_many(self, sources: Iterable[Given]) -> list[str]:
        """`encode` for each source, in parallel and in order."""
        if isinstance(sources, str):
            raise TypeError("encode_many takes several sources; for one, use encode")
        with self._timed():
            names = [os.fsdecode(source) for source in sources]
            urls = self._urls([name for name in dict.fromkeys(names) if not is_remote(name)])
            return [urls.get(name, name) for name in names]

    def encode_examples(self, examples: Payload) -> Payload:
        """Replace every local image in NeMo Gym rows by its data URL, in place."""
        with self._timed():
            slots = image_slots(example_parts(examples))
            fill(slots, self._urls(local_sources(slots)))
        return examples

    async def aencode_examples(self, examples: Payload) -> Payload:
        """`encode_examples` off the event loop. If cancelled, it leaves the payload unchanged."""
        with self._timed():
            slots = await asyncio.to_thread(image_slots, example_parts(examples))
            sources = _sources(local_sources(slots))
            future = await asyncio.to_thread(self._engine.submit, sources, fail_fast=True)
            fill(slots, _urls_of(await asyncio.wrap_future(future)))
        return examples

    def encode_messages(self, messages: Payload) -> Payload:
        """The same for Chat Completions messages or Responses input. Every part keeps its shape."""
        with self._timed():
            slots = image_slots(message_parts(messages))
            fill(slots, self._urls(local_sources(slots)), keep_shape=True)
        return messages

    def prefetch(self, examples: Iterable[Any]) -> Future[None]:
        """Start caching the images of a later batch, without changing it.

        The future fails with the first bad image's error, once all the others are cached.
        """
        return self._engine.prefetch(_sources(local_sources(image_slots(example_parts(examples)))))

    @property
    def stats(self) -> Stats:
        return self._engine.stats

    def close(self) -> None:
        """Cancel prefetches, wait for calls under way, and close files. A later call reopens."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> Settings:
        return self._engine.settings

    def __setstate__(self, settings: Settings) -> None:
        self._engine = Engine(settings)

    def __repr__(self) -> str:
        return repr(self._engine.settings).replace("Settings", "Encoder", 1)

    def _urls(self, given: list[str]) -> dict[str, str]:
        return _urls_of(self._engine.fetch_many(_sources(given), fail_fast=True))

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._engine.add_seconds(time.perf_counter() - started)


def _sources(given: list[str]) -> list[Source]:
    root = working_directory()
    return [source_of(each, root) for each in given]


def _urls_of(results: list[Result]) -> dict[str, str]:
    return {result.source.given: result.url() for result in results}
