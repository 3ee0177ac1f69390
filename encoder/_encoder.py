"""The public `Encoder`: payloads in, URLs written in place."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._job import Job, slots_in
from dataurl_cache._routes import Result
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import FramesIn, Slot, gym_parts, image_slots, message_slots, row_slots
from dataurl_cache._sources import (
    ACCEPTED,
    InlineSource,
    Resolver,
    Source,
    as_given,
    as_it_is_now,
    is_data_url,
)
from dataurl_cache._stats import Stats

Payload = TypeVar("Payload", bound=Iterable[Any])
Path = str | os.PathLike[str]
ImageLike = (
    Path
    | bytes
    | bytearray
    | memoryview
    | Image.Image
    | Mapping[str, Any]
    | IO[bytes]
    | NDArray[Any]
)


class _ThisThread(threading.local):
    is_inside = must_close = False


class Encoder:
    """Turns images into base64 data URLs, and remembers them in memory and on disk.

    An argument left out comes from its `DATAURL_CACHE_*` variable, then from the default. An
    encoder is thread-safe, survives `fork`, and pickles as its settings. Trouble with the cache is
    logged and never raised; trouble with an image is raised, and leaves the payload unchanged.
    """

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

        A data URL keeps its bytes. An http(s) URL stays, unless `fetch` lists its scheme.
        """
        return self.encode_many([source])[0]

    def encode_base64(self, source: ImageLike) -> tuple[str, str]:
        """An image's media type and its bare base64, for a server that takes no data URL."""
        with self._entered() as engine, self._timed():
            return engine.bare_base64(_local_source(source, engine.settings.resolver()))

    def decode(self, source: ImageLike) -> Image.Image:
        """The RGB pixels that a server gets from `encode(source)`, as a new image each time."""
        with self._entered() as engine, self._timed():
            return engine.decode(_local_source(source, engine.settings.resolver()))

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
        is_lazy = not isinstance(sources, list | tuple)
        for index, source in enumerate(sources):
            if (given := as_given(source)) is not None:
                slots.append((cells, index, as_it_is_now(given) if is_lazy else given, False))
                cells.append(given)
            elif return_exceptions:
                cells.append(_not_a_source(source))
            else:
                raise _not_a_source(source)
        self._encode(lambda engine: Job(slots, engine), return_exceptions=return_exceptions)
        return cells

    def encode_examples(self, examples: Payload) -> Payload:
        """Replace every local image in NeMo Gym rows by its data URL, in place."""
        self._encode(partial(Job.of_rows, examples, _gym_slots), keep_shape=False)
        return examples

    async def aencode_examples(self, examples: Payload) -> Payload:
        """`encode_examples` off the event loop. If cancelled, it leaves the payload unchanged."""
        await self._aencode(partial(Job.of_rows, examples, _gym_slots), keep_shape=False)
        return examples

    def encode_messages(self, messages: Payload) -> Payload:
        """Encode Chat Completions messages or Responses input in place. Parts keep their shapes."""
        self._encode(partial(Job.of_rows, _iterable(messages), message_slots))
        return messages

    async def aencode_messages(self, messages: Payload) -> Payload:
        """`encode_messages` off the event loop."""
        await self._aencode(partial(Job.of_rows, _iterable(messages), message_slots))
        return messages

    def encode_rows(self, rows: Payload) -> Payload:
        """Encode the images in any trainer's rows, in place: in messages and in image columns."""
        if isinstance(rows, Mapping):
            raise TypeError("encode_rows takes several rows; put a single one in a list")
        self._encode(partial(Job.of_rows, rows, row_slots))
        return rows

    def prefetch(self, examples: Iterable[Any]) -> Future[None]:
        """Start caching the images of a later batch of rows, without changing it.

        The future fails with the first bad image's error, once all the others are cached.
        """
        with self._entered() as engine:
            resolver = engine.settings.resolver()
            slots = slots_in(examples, row_slots, resolver)[1]
            return engine.prefetch(Job(slots, engine).sources)

    @property
    def stats(self) -> Stats:
        with self._entered():
            return self._engine.counts.stats()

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

    def __setstate__(self, settings: Settings, program: str | None = None) -> None:
        self._engine = Engine(settings, program=program)
        self._this_thread = _ThisThread()

    def __repr__(self) -> str:
        return repr(self._engine.settings).replace("Settings", "Encoder", 1)

    def _encode(
        self,
        plan: Callable[[Engine], Job],
        *,
        keep_shape: bool = True,
        return_exceptions: bool = False,
    ) -> None:
        with self._entered() as engine, self._timed():
            job = plan(engine)
            results = engine.fetch_many(job.sources, fail_fast=not return_exceptions)
            job.finish(results, keep_shape=keep_shape, return_exceptions=return_exceptions)

    async def _aencode(self, plan: Callable[[Engine], Job], *, keep_shape: bool = True) -> None:
        # The future is made here, so that a cancel reaches the work even while it is submitted.
        results = Future[list[Result]]()
        with self._timed():
            try:
                job = await asyncio.to_thread(plan, self._engine)
                submit = partial(self._engine.submit, fail_fast=True, future=results)
                await asyncio.to_thread(submit, job.sources)
                job.finish(await asyncio.wrap_future(results), keep_shape=keep_shape)
            finally:
                results.cancel()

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

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._engine.counts.add({"seconds": time.perf_counter() - started})


def encoder_for(program: str, **settings: object) -> Encoder:
    """One that uses the memory of the process, and whose work `run` reports as `program`'s."""
    encoder = Encoder.__new__(Encoder)
    encoder.__setstate__(Settings.load(**settings), program)
    return encoder


def engine_of(encoder: Encoder) -> Engine:
    return encoder._engine


def _local_source(source: ImageLike, resolver: Resolver) -> Source:
    if (given := as_given(source)) is None:
        raise _not_a_source(source)
    if not isinstance(resolved := resolver(given), str):
        return resolved
    if not is_data_url(resolved):
        raise ValueError("cannot read a remote URL, unless `fetch` lists its scheme")
    return InlineSource(resolved)


def _not_a_source(thing: Any) -> TypeError:
    kind = type(thing).__name__
    if isinstance(thing, np.ndarray):
        kind = f"{thing.dtype} array of shape {thing.shape}"
    return TypeError(f"cannot encode this {kind}; a source is {ACCEPTED}")


def _gym_slots(rows: list[Any], frames_in: FramesIn) -> list[Slot]:
    return image_slots(gym_parts(rows, []), frames_in)


def _iterable(messages: Iterable[Any]) -> Iterable[Any]:
    """Responses input may be a plain text."""
    return messages if isinstance(messages, Iterable) and not isinstance(messages, str) else ()
