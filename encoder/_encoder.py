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
from dataurl_cache._fetcher import Result
from dataurl_cache._plan import Plan, Walk
from dataurl_cache._request import Request
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import gym_slots, message_slots, row_slots
from dataurl_cache._shapes.batches import changed_columns, check_container, rows_in_columns
from dataurl_cache._shapes.chat import messages_of
from dataurl_cache._sources import (
    ACCEPTED,
    DataUrl,
    Encoded,
    Source,
    as_given,
    as_it_is_now,
    is_data_url,
)
from dataurl_cache._stats import Stats
from dataurl_cache.cache.trouble import TRAINING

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

    def encode(self, source: ImageLike, *, keep: bool = True) -> str:
        """The data URL of an image, or with `send="reference"` the `file://` URL of our copy.

        A data URL keeps its bytes. An http(s) URL stays, unless `fetch` lists its scheme. Without
        `keep`, as for a tool's screenshot, only memory is used and nothing is written.
        """
        return self.encode_many([source], keep=keep)[0]

    async def aencode(self, source: ImageLike, *, keep: bool = True) -> str:
        """`encode` off the event loop."""
        return await asyncio.to_thread(self.encode, source, keep=keep)

    def encode_base64(self, source: ImageLike, *, keep: bool = True) -> tuple[str, str]:
        """An image's media type and its bare base64, for a server that takes no data URL."""
        with self._timed(), self._entered() as engine:
            return engine.bare_base64(local_image(source, engine.settings), keep)

    def decode(self, source: ImageLike) -> Image.Image:
        """The RGB pixels that a server gets from `encode(source)`, as a new image each time."""
        with self._timed(), self._entered() as engine:
            return engine.decode(local_image(source, engine.settings))

    @overload
    def encode_many(
        self,
        sources: Iterable[ImageLike],
        *,
        return_exceptions: Literal[False] = False,
        keep: bool = True,
    ) -> list[str]: ...

    @overload
    def encode_many(
        self, sources: Iterable[ImageLike], *, return_exceptions: bool, keep: bool = True
    ) -> list[str | Exception]: ...

    def encode_many(
        self, sources: Iterable[ImageLike], *, return_exceptions: bool = False, keep: bool = True
    ) -> list[Any]:
        """`encode` for each source, in parallel and in order.

        With `return_exceptions`, a bad source gives its error in place of a URL.
        """
        if as_given(sources) is not None:
            raise TypeError("encode_many takes several sources; for one, use encode")
        cells: list[Any] = []
        is_lazy = not isinstance(sources, list | tuple)
        with self._timed():
            plan = Plan(self._engine, keep=keep)
            for index, source in enumerate(sources):
                if (given := as_given(source)) is not None:
                    cells.append(given := as_it_is_now(given) if is_lazy else given)
                    plan.slots.append((cells, index, given, False))
                elif return_exceptions:
                    cells.append(_not_a_source(source))
                else:
                    raise _not_a_source(source)
            results = self._fetch(plan.requests(self._engine.rows), not return_exceptions)
            failures = plan.failures(results) if return_exceptions else {}
            plan.fill(results, without=failures)
        for slot in plan.slots if failures else ():
            cells[slot[1]] = failures.get(id(slot), cells[slot[1]])
        return cells

    def encode_examples(self, examples: Payload) -> Payload:
        """Replace every local image in NeMo Gym rows by its data URL, in place."""
        with self._timed():
            plan, requests = self._plan_examples(examples)
            plan.fill(self._fetch(requests, fail_fast=True), keep_shape=False)
        return _as_given_back(examples, plan)

    async def aencode_examples(self, examples: Payload) -> Payload:
        """`encode_examples` off the event loop. If cancelled, it leaves the payload unchanged."""
        with self._timed():
            plan, requests = await asyncio.to_thread(self._plan_examples, examples)
            plan.fill(await self._afetch(requests), keep_shape=False)
        return _as_given_back(examples, plan)

    def encode_messages(self, messages: Any, *, in_place: bool = True, keep: bool = True) -> Any:
        """Encode Chat Completions messages or Responses input. Parts keep their shapes.

        Unless `in_place`, the messages stay as they are, and copies are returned.
        """
        if not _has_messages(messages):
            return messages
        with self._timed():
            plan, requests = self._plan_messages(messages, in_place, keep)
            plan.fill(self._fetch(requests, fail_fast=True))
        return _as_given_back(messages, plan) if in_place else plan.rows

    async def aencode_messages(
        self, messages: Any, *, in_place: bool = True, keep: bool = True
    ) -> Any:
        """`encode_messages` off the event loop."""
        if not _has_messages(messages):
            return messages
        with self._timed():
            plan, requests = await asyncio.to_thread(self._plan_messages, messages, in_place, keep)
            plan.fill(await self._afetch(requests))
        return _as_given_back(messages, plan) if in_place else plan.rows

    def encode_rows(
        self,
        rows: Iterable[Any],
        *,
        fields: str | Iterable[str] = (),
        in_place: bool = True,
        return_exceptions: bool = False,
        keep: bool = True,
    ) -> Any:
        """Encode the images in any trainer's rows, or in a dict of columns.

        `fields` are further places that hold images, with dots for nesting. Unless `in_place`, the
        rows stay as they are, and copies are returned. With `return_exceptions`, a new list has a
        bad row's error in that row's place.
        """
        if isinstance(rows, Mapping):
            if return_exceptions:
                raise TypeError("return_exceptions needs a list of rows, and not a dict of columns")
            before = rows_in_columns(rows)
            columns: Any = rows if in_place else dict(rows)
            after = self.encode_rows(before, fields=fields, in_place=False, keep=keep)
            columns.update(changed_columns(before, after))
            return columns
        check_container(rows, in_place=in_place)
        with self._timed():
            plan = Plan(self._engine, keep=keep)
            plan.add_each_row(rows, _walk_of(fields), in_place=in_place)
            plan.warn_of_skipped()
            results = self._fetch(plan.requests(self._engine.rows), not return_exceptions)
            plan.fill_rows(results, return_exceptions=return_exceptions)
        return _as_given_back(rows, plan) if in_place and not return_exceptions else plan.rows

    def to_messages(self, row: Mapping[str, Any], *, keep: bool = True) -> list[Any]:
        """The Chat Completions messages of any trainer's row, which stays as it is."""
        messages: list[Any] = self.encode_messages(messages_of(row), keep=keep)
        (plan := Plan(self._engine)).add_rows([row], row_slots)
        plan.warn_of_skipped()
        return messages

    async def ato_messages(self, row: Mapping[str, Any], *, keep: bool = True) -> list[Any]:
        """`to_messages` off the event loop."""
        return await asyncio.to_thread(self.to_messages, row, keep=keep)

    def prefetch(
        self, examples: Iterable[Any], *, fields: str | Iterable[str] = ()
    ) -> Future[None]:
        """Start caching the images of a later batch of rows, without changing it.

        The future fails with the first bad image's error, once all the others are cached.
        """
        rows = rows_in_columns(examples) if isinstance(examples, Mapping) else examples
        check_container(rows, in_place=False)
        (plan := Plan(self._engine)).add_rows(rows, _walk_of(fields))
        images = [request.image for request in plan.requests(self._engine.rows)]
        for image in images:
            image.detach()
        with self._entered() as engine:
            return engine.prefetch(images)

    @property
    def stats(self) -> Stats:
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

    def _plan_examples(self, examples: Iterable[Any]) -> tuple[Plan, list[Request]]:
        check_container(examples)
        (plan := Plan(self._engine)).add_rows(examples, gym_slots)
        plan.warn_of_skipped()
        return plan, plan.requests(self._engine.rows)

    def _plan_messages(
        self, messages: Iterable[Any], in_place: bool, keep: bool
    ) -> tuple[Plan, list[Request]]:
        check_container(messages, in_place=in_place)
        plan = Plan(self._engine, keep=keep)
        plan.add_each_row(messages, message_slots, in_place=in_place)
        plan.warn_of_skipped()
        plan.warn_of_films()
        return plan, plan.requests(self._engine.messages)

    def _fetch(self, requests: list[Request], fail_fast: bool) -> list[Result]:
        with self._entered() as engine:
            return engine.fetch_many(requests, fail_fast=fail_fast)

    async def _afetch(self, requests: list[Request]) -> list[Result]:
        # The future is made here, so that a cancel reaches the work even while it is submitted.
        results = Future[list[Result]]()
        try:
            await asyncio.to_thread(self._engine.start, requests, results, fail_fast=True)
            return await asyncio.wrap_future(results)
        finally:
            results.cancel()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._engine.counts.add({"seconds": time.perf_counter() - started})

    @contextmanager
    def _entered(self) -> Iterator[Engine]:
        """The engine, for a call that may come from a signal handler.

        A handler runs in the middle of its thread's own call, which may hold any of the engine's
        locks until the handler returns. So its call gets a spare engine, and its `close` is carried
        out when the interrupted call ends.
        """
        this_thread = self._this_thread
        if this_thread.is_inside:
            yield Engine(
                replace(self._engine.settings, memory_size=0), TRAINING._replace(logs=False)
            )
            return
        try:
            this_thread.is_inside = True
            yield self._engine
        finally:
            this_thread.is_inside = False
            if this_thread.must_close:
                this_thread.must_close = False
                self.close()


_default: Encoder | None = None


def default_encoder() -> Encoder:
    """This process's shared `Encoder`, made from the environment at first use."""
    global _default
    made = _default or encoder_for("Encoder")
    _default = _default or made  # another thread may have been quicker
    return _default


def encoder_for(program: str, **settings: object) -> Encoder:
    """An encoder that uses the process's memory, and whose work `run` reports as `program`'s."""
    encoder = Encoder.__new__(Encoder)
    encoder.__setstate__(Settings.load(**settings), program)
    return encoder


def exact_encoder_for(program: str) -> Encoder:
    """The same, but it makes plain PNG data URLs whatever the user has set for pixels and form."""
    limits = dict.fromkeys(("max_pixels", "max_side", "max_bytes"), 0)
    return encoder_for(program, format="png", pixels="stored", send="inline", **limits)


def engine_of(encoder: Encoder) -> Engine:
    return encoder._engine


def local_image(source: ImageLike, settings: Settings) -> Source | Encoded:
    if (given := as_given(source)) is None:
        raise _not_a_source(source)
    if not isinstance(resolved := settings.resolver()(given), str):
        return resolved
    if not is_data_url(resolved):
        raise ValueError("cannot read a remote URL, unless `fetch` lists its scheme")
    return DataUrl(resolved)


def _not_a_source(thing: Any) -> TypeError:
    kind = type(thing).__name__
    if isinstance(thing, np.ndarray):
        kind = f"{thing.dtype} array of shape {thing.shape}"
    return TypeError(f"cannot encode this {kind}; a source is {ACCEPTED}")


def _walk_of(fields: str | Iterable[str]) -> Walk:
    return partial(row_slots, fields=[fields] if isinstance(fields, str) else list(fields))


def _as_given_back(payload: Payload, plan: Plan) -> Payload:
    """A generator has been used up, so its rows come back as a list."""
    return plan.rows if isinstance(payload, Iterator) else payload  # type: ignore[return-value]


def _has_messages(messages: object) -> bool:
    """Responses input may be a plain text."""
    return isinstance(messages, Iterable) and not isinstance(messages, str)
