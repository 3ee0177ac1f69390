"""The public `Encoder`: payloads in, URLs written in place."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import IO, Any, Literal, Self, TypeVar, overload

from numpy.typing import NDArray
from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._plan import Plan, Walk
from dataurl_cache._request import Result
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import row_slots
from dataurl_cache._shapes.chat import messages_of
from dataurl_cache._shapes.containers import changed_columns, check_container, rows_in_columns
from dataurl_cache._sources import as_given
from dataurl_cache._stats import Stats

T = TypeVar("T")
Payload = TypeVar("Payload", bound=Iterable[Any])
StrPath = str | os.PathLike[str]
ImageLike = (
    StrPath
    | bytes
    | bytearray
    | memoryview
    | Image.Image
    | Mapping[str, Any]
    | IO[bytes]
    | NDArray[Any]
)


class Encoder:
    """Turns images into base64 data URLs, and remembers them in memory and on disk.

    An argument left out comes from its `DATAURL_CACHE_*` variable, then from the default. An
    encoder is thread-safe, survives `fork`, and pickles as its settings. A cache error is
    logged and never raised; the error of an image is raised, and leaves the payload unchanged.
    """

    def __init__(
        self,
        cache_dir: StrPath | None = None,
        *,
        root: StrPath | None = None,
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
        self.__setstate__(Settings.load(**locals()))

    def encode(self, source: ImageLike, *, keep: bool = True) -> str:
        """The data URL of an image, or with `send="reference"` the `file://` URL of our copy.

        A data URL keeps its bytes. An http(s) URL stays, unless `fetch` lists its scheme. Without
        `keep`, as for a tool's screenshot, only memory is used and nothing is written.
        """
        return self.encode_many([source], keep=keep)[0]

    async def aencode(self, source: ImageLike, *, keep: bool = True) -> str:
        """`encode` off the event loop."""
        return await _off_the_loop(self.encode, source, keep=keep)

    def encode_base64(self, source: ImageLike, *, keep: bool = True) -> tuple[str, str]:
        """An image's media type and its bare base64, for a server that takes no data URL."""
        with Plan(self._engine) as plan:
            return self._engine.bare_base64(plan.one_image(source), keep)

    def decode(self, source: ImageLike) -> Image.Image:
        """The RGB pixels that a server gets from `encode(source)`, as a new image each time."""
        with Plan(self._engine) as plan:
            return self._engine.decode(plan.one_image(source))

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
        with Plan(self._engine, keep=keep) as plan:
            plan.add_sources(sources, return_exceptions=return_exceptions)
            plan.fill_sources(
                plan.fetch(not return_exceptions), return_exceptions=return_exceptions
            )
        return plan.rows

    def encode_examples(self, examples: Payload) -> Payload:
        """Replace every local image in NeMo Gym rows by its data URL, in place."""
        with Plan(self._engine) as plan:
            plan.add_examples(examples)
            plan.fill(plan.fetch(), keep_shape=False)
        return plan.given_back(examples)

    async def aencode_examples(self, examples: Payload) -> Payload:
        """`encode_examples` off the event loop. If cancelled, it leaves the payload unchanged."""
        with Plan(self._engine) as plan:
            await _off_the_loop(plan.add_examples, examples)
            plan.fill(await _fetch_off_the_loop(plan), keep_shape=False)
        return plan.given_back(examples)

    def encode_messages(self, messages: Any, *, in_place: bool = True, keep: bool = True) -> Any:
        """Encode Chat Completions messages or Responses input. Parts keep their shapes.

        Unless `in_place`, the messages stay as they are, and copies are returned.
        """
        if not _has_messages(messages):
            return messages
        with Plan(self._engine, keep=keep) as plan:
            plan.add_messages(messages, in_place)
            plan.fill(plan.fetch())
        return plan.given_back(messages) if in_place else plan.rows

    async def aencode_messages(
        self, messages: Any, *, in_place: bool = True, keep: bool = True
    ) -> Any:
        """`encode_messages` off the event loop."""
        if not _has_messages(messages):
            return messages
        with Plan(self._engine, keep=keep) as plan:
            await _off_the_loop(plan.add_messages, messages, in_place)
            plan.fill(await _fetch_off_the_loop(plan))
        return plan.given_back(messages) if in_place else plan.rows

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
        with Plan(self._engine, keep=keep) as plan:
            plan.add_each_row(rows, _walk_of(fields), in_place=in_place)
            plan.warn_of_skipped()
            plan.fill_rows(plan.fetch(not return_exceptions), return_exceptions=return_exceptions)
        return plan.given_back(rows) if in_place and not return_exceptions else plan.rows

    def to_messages(self, row: Mapping[str, Any], *, keep: bool = True) -> list[Any]:
        """The Chat Completions messages of any trainer's row, which stays as it is."""
        messages: list[Any] = self.encode_messages(messages_of(row), keep=keep)
        plan = Plan(self._engine)
        plan.add_rows([row], row_slots)
        plan.warn_of_skipped()
        return messages

    async def ato_messages(self, row: Mapping[str, Any], *, keep: bool = True) -> list[Any]:
        """`to_messages` off the event loop."""
        return await _off_the_loop(self.to_messages, row, keep=keep)

    def prefetch(
        self, examples: Iterable[Any], *, fields: str | Iterable[str] = ()
    ) -> Future[None]:
        """Start caching the images of a later batch of rows, without changing it.

        The future fails with the first bad image's error, once all the others are cached.
        """
        rows = rows_in_columns(examples) if isinstance(examples, Mapping) else examples
        check_container(rows, in_place=False)
        plan = Plan(self._engine)
        plan.add_rows(rows, _walk_of(fields))
        images = [request.image for request in plan.requests()]
        for image in images:
            image.detach()
        return self._engine.prefetch(images)

    @property
    def stats(self) -> Stats:
        return self._engine.counts.stats()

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


_default: Encoder | None = None


def default_encoder() -> Encoder:
    """This process's shared `Encoder`, made from the environment at first use."""
    global _default
    made = _default or process_encoder()
    _default = _default or made  # another thread may have been quicker
    return _default


def process_encoder(**settings: object) -> Encoder:
    """An encoder whose `memory_size` is a limit for the whole process, and not for itself."""
    encoder = Encoder.__new__(Encoder)
    encoder._engine = Engine(Settings.load(**settings), shares_memory=True)
    return encoder


def engine_of(encoder: Encoder) -> Engine:
    return encoder._engine


async def _off_the_loop(function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    import asyncio  # it is slow to import, and any caller has it loaded

    return await asyncio.to_thread(function, *arguments, **options)


async def _fetch_off_the_loop(plan: Plan) -> list[Result]:
    import asyncio

    # The future is made here, so that a cancel reaches the work even while it is being submitted.
    results = Future[list[Result]]()
    try:
        await asyncio.to_thread(plan.start, results)
        return await asyncio.wrap_future(results)
    finally:
        results.cancel()


def _walk_of(fields: str | Iterable[str]) -> Walk:
    return partial(row_slots, fields=[fields] if isinstance(fields, str) else list(fields))


def _has_messages(messages: object) -> bool:
    """Responses input may be a plain text."""
    return isinstance(messages, Iterable) and not isinstance(messages, str)
