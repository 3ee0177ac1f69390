"""The public `Encoder`: payloads in, URLs written in place."""

import asyncio
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._job import Job, Walk
from dataurl_cache._routes import Result
from dataurl_cache._rows import encode_columns, encode_rows
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import FramesIn, Slot, gym_parts, image_slots, message_slots, row_slots
from dataurl_cache._shapes.batches import check_container, rows_in_columns
from dataurl_cache._shapes.chat import messages_of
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
        with self._call() as engine:
            return engine.bare_base64(_local_source(source, engine.settings.resolver()))

    def decode(self, source: ImageLike) -> Image.Image:
        """The RGB pixels that a server gets from `encode(source)`, as a new image each time."""
        with self._call() as engine:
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
        is_lazy = not isinstance(sources, list | tuple)
        with self._call() as engine:
            job = Job(engine)
            for index, source in enumerate(sources):
                if (given := as_given(source)) is not None:
                    job.slots.append(
                        (cells, index, as_it_is_now(given) if is_lazy else given, False)
                    )
                    cells.append(given)
                elif return_exceptions:
                    cells.append(_not_a_source(source))
                else:
                    raise _not_a_source(source)
            results = engine.fetch_many(job.sources(), fail_fast=not return_exceptions)
            failures = job.failures(results) if return_exceptions else {}
            job.finish(results, without=failures)
        for slot in job.slots if failures else ():
            cells[slot[1]] = failures.get(id(slot), cells[slot[1]])
        return cells

    def encode_examples(self, examples: Payload) -> Payload:
        """Replace every local image in NeMo Gym rows by its data URL, in place."""
        return self._encode(examples, _gym_slots)

    async def aencode_examples(self, examples: Payload) -> Payload:
        """`encode_examples` off the event loop. If cancelled, it leaves the payload unchanged."""
        return await self._aencode(examples, _gym_slots)

    def encode_messages(self, messages: Payload) -> Payload:
        """Encode Chat Completions messages or Responses input in place. Parts keep their shapes."""
        return self._encode(messages, message_slots) if _has_messages(messages) else messages

    async def aencode_messages(self, messages: Payload) -> Payload:
        """`encode_messages` off the event loop."""
        return await self._aencode(messages, message_slots) if _has_messages(messages) else messages

    def encode_rows(
        self,
        rows: Iterable[Any],
        *,
        fields: str | Iterable[str] = (),
        in_place: bool = True,
        return_exceptions: bool = False,
    ) -> Any:
        """Encode the images in any trainer's rows, or in a dict of columns.

        `fields` are further places that hold images, with dots for nesting. Unless `in_place`, the
        rows stay as they are, and copies are returned. With `return_exceptions`, a new list has a
        bad row's error in that row's place.
        """
        if not isinstance(rows, Mapping):
            check_container(rows, in_place=in_place)
            with self._call() as engine:
                done = encode_rows(
                    engine,
                    rows,
                    _listed(fields),
                    in_place=in_place,
                    return_exceptions=return_exceptions,
                )
            return _as_given_back(rows, done) if in_place and not return_exceptions else done
        if return_exceptions:
            raise TypeError("return_exceptions needs a list of rows, and not a dict of columns")
        with self._call() as engine:
            changed = encode_columns(engine, rows, _listed(fields))
        columns: Any = rows if in_place else dict(rows)
        columns.update(changed)
        return columns

    def to_messages(self, row: Mapping[str, Any]) -> list[Any]:
        """The Chat Completions messages of any trainer's row, which stays as it is."""
        messages = self.encode_messages(messages_of(row))
        with self._call() as engine:
            (job := Job(engine)).add_rows([row], row_slots)
            job.warn_of_strays()
        return messages

    def prefetch(
        self, examples: Iterable[Any], *, fields: str | Iterable[str] = ()
    ) -> Future[None]:
        """Start caching the images of a later batch of rows, without changing it.

        The future fails with the first bad image's error, once all the others are cached.
        """
        rows = rows_in_columns(examples) if isinstance(examples, Mapping) else examples
        check_container(rows, in_place=False)
        with self._call(is_timed=False) as engine:
            (job := Job(engine)).add_rows(rows, partial(row_slots, fields=_listed(fields)))
            return engine.prefetch(job.sources())

    @property
    def stats(self) -> Stats:
        return self._engine.counts.stats()

    def close(self) -> None:
        """Cancel prefetches, wait for calls under way, and close files. A later call reopens."""
        if self._this_thread.is_inside:
            self._this_thread.must_close = True
        else:
            with self._call(is_timed=False) as engine:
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

    def _encode(self, payload: Payload, walk: Walk) -> Payload:
        with self._call() as engine:
            job, sources = _plan(engine, payload, walk)
            job.finish(engine.fetch_many(sources, fail_fast=True), keep_shape=walk is message_slots)
        return _as_given_back(payload, job.rows)

    async def _aencode(self, payload: Payload, walk: Walk) -> Payload:
        # The future is made here, so that a cancel reaches the work even while it is submitted.
        results, engine, started = Future[list[Result]](), self._engine, time.perf_counter()
        try:
            job, sources = await asyncio.to_thread(_plan, engine, payload, walk)
            await asyncio.to_thread(engine.submit, sources, fail_fast=True, future=results)
            job.finish(await asyncio.wrap_future(results), keep_shape=walk is message_slots)
        finally:
            results.cancel()
            engine.counts.add({"seconds": time.perf_counter() - started})
        return _as_given_back(payload, job.rows)

    @contextmanager
    def _call(self, *, is_timed: bool = True) -> Iterator[Engine]:
        """The engine for a call that may come from a signal handler.

        A handler runs in the middle of its thread's own call, which may hold any of the engine's
        locks until the handler returns. So its call gets a spare engine, and its `close` is carried
        out when the interrupted call ends.
        """
        this_thread, started = self._this_thread, time.perf_counter()
        if this_thread.is_inside:
            yield Engine(replace(self._engine.settings, memory_size=0), log_notes=False)
            return
        try:
            this_thread.is_inside = True
            yield self._engine
        finally:
            this_thread.is_inside = False
            if is_timed:
                self._engine.counts.add({"seconds": time.perf_counter() - started})
            if this_thread.must_close:
                this_thread.must_close = False
                self.close()


def encoder_for(program: str, **settings: object) -> Encoder:
    """An encoder that uses the process's memory, and whose work `run` reports as `program`'s."""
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


def _plan(engine: Engine, payload: Iterable[Any], walk: Walk) -> tuple[Job, list[Source]]:
    check_container(payload)
    job = Job(engine, stands_in=walk is message_slots)
    job.add_rows(payload, walk)
    job.warn_of_strays()
    return job, job.sources()


def _as_given_back(payload: Payload, rows: Any) -> Payload:
    """A generator has been used up, so its rows come back as a list."""
    return rows if isinstance(payload, Iterator) else payload


def _has_messages(messages: object) -> bool:
    """Responses input may be a plain text."""
    return isinstance(messages, Iterable) and not isinstance(messages, str)


def _listed(fields: str | Iterable[str]) -> list[str]:
    return [fields] if isinstance(fields, str) else list(fields)
