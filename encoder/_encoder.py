"""The public `Encoder`: payloads in, URLs written in place."""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar

from dataurl_cache._engine import Engine, Stats
from dataurl_cache._parts import (
    example_parts,
    fill,
    image_slots,
    is_remote,
    local_sources,
    message_parts,
)
from dataurl_cache._settings import Settings
from dataurl_cache._sources import locate, working_directory

Payload = TypeVar("Payload", bound=Iterable[Any])
Source = str | os.PathLike[str]


class Encoder:
    """Turns local images into base64 data URLs, and remembers them in memory and on disk.

    An argument left out comes from its `DATAURL_CACHE_*` variable, then from the default. An
    encoder is thread-safe, survives `fork`, and pickles as its settings. Trouble with the cache is
    logged and never raised; trouble with an image is raised, and leaves the payload unchanged.
    """

    def __init__(
        self,
        cache_dir: Source | None = None,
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
        self._engine = Engine(Settings.load(locals()))

    def encode(self, source: Source) -> str:
        """The data URL of a path or `file://` URL. A remote or data URL comes back as it is."""
        return self.encode_many([source])[0]

    def encode_many(self, sources: Iterable[Source]) -> list[str]:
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
            engine, root = self._engine, working_directory()
            slots = await asyncio.to_thread(image_slots, example_parts(examples))
            urls, rest = await asyncio.to_thread(lambda: engine.recall(local_sources(slots), root))
            urls.update(await asyncio.wrap_future(engine.pool.map(self._fetch_url, rest)))
            fill(slots, urls)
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
        engine, root = self._engine, working_directory()
        sources = local_sources(image_slots(example_parts(examples)))
        return engine.pool.in_background(
            lambda source: engine.fetch(source, locate(source, root)), sources
        )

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

    def _urls(self, sources: list[str]) -> dict[str, str]:
        urls, rest = self._engine.recall(sources, working_directory())
        urls.update(self._engine.pool.run(self._fetch_url, rest))
        return urls

    def _fetch_url(self, located: tuple[str, str]) -> tuple[str, str]:
        source, path = located
        return source, self._engine.fetch(source, path).value.url

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._engine.add_seconds(time.perf_counter() - started)
