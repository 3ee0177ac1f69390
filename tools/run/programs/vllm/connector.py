"""vLLM's media connector, which may read our references, and decodes each image once."""

import copy
import dataclasses
import itertools
import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from PIL import Image

from dataurl_cache._imaging.opening import load_borrowed, memory_of
from dataurl_cache._settings import Settings
from dataurl_cache._sources.encoded import is_reference
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.cache.reuse import Meter, memo_for
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.programs import CannotPatch, Original, around, falling_back, nothing

_DECODES = tally.work_of("vLLM", "decodes")
_serials = itertools.count()


def share_decodes() -> None:
    from vllm.multimodal import media

    if (theirs := os.environ.get("VLLM_MEDIA_CONNECTOR", "http")) != "http":
        raise CannotPatch(f"VLLM_MEDIA_CONNECTOR chooses another connector, {theirs}")
    settings = Settings.load()
    references = Directory(settings.cache_dir).references if settings.send == "reference" else None

    def prepare(url: str, media_io: Any) -> Any:
        """Returns a connector that may read the folder of references, if the URL needs that."""
        if type(media_io) is not media.ImageMediaIO:
            return None
        stock = copy.copy(media_io)
        media_io.load_bytes = around("vLLM", _decoding_once(stock), stock.load_bytes)
        if not (references and url.startswith(f"file://{references}/") and is_reference(url)):
            return None
        # Up to version 0.19, `load_file` has a decode of its own.
        media_io.load_file = lambda path: media_io.load_bytes(path.read_bytes())
        return media.MediaConnector(allowed_local_media_path=references)

    try_preparing = falling_back("vLLM", prepare, nothing)

    class Connector(media.MediaConnector):  # type: ignore[misc]
        """vLLM's own connector, but requests for one image share its decode."""

        def load_from_url(self, url: str, media_io: Any, *more: Any, **options: Any) -> Any:
            stock: Any = try_preparing(url, media_io) or super()
            return stock.load_from_url(url, media_io, *more, **options)

        async def load_from_url_async(
            self, url: str, media_io: Any, *more: Any, **options: Any
        ) -> Any:
            stock: Any = try_preparing(url, media_io) or super()
            return await stock.load_from_url_async(url, media_io, *more, **options)

    media.MEDIA_CONNECTOR_REGISTRY.register("http")(Connector)


def serial_of(image: object) -> int | None:
    """Images with one serial have the same pixels. None unless this is an unchanged view."""
    return getattr(image, "dataurl_cache_serial", None) if getattr(image, "readonly", 0) else None


def described(options: dict[str, Any]) -> str | None:
    """None if they hold an object, such as a cache, whose effect we cannot know."""
    with suppress(TypeError, ValueError):
        return json.dumps(options)
    return None


def _decoding_once(stock: Any) -> Callable[[Original, bytes], Any]:
    options = dict(vars(stock))
    budget = options.pop("decoded_budget", None)  # a decode charges this, so a hit must too

    def decode(original: Original) -> tuple[int, Any]:
        if isinstance((decoded := original()).media, Image.Image):
            load_borrowed(decoded.media)  # up to version 0.19, vLLM leaves it lazy
        return next(_serials), decoded

    def load_bytes(original: Original, data: bytes) -> Any:
        if (settings := described(options)) is None:
            return original()
        with Meter(_DECODES) as meter:
            (memo := memo_for(_DECODES)).wants(key := (digest_of(data), settings))
            (serial, decoded), is_new, _ = memo.once(
                key, lambda: meter.run(lambda: decode(original)), _size_of
            )
            # Our digests are not proof against an attacker, so the bytes themselves must be equal.
            if not isinstance(decoded.media, Image.Image) or decoded.original_bytes != data:
                return original()
            own = dataclasses.replace(decoded, media=_view_of(decoded.media, serial))
            if budget and not is_new:
                budget.charge(memory_of(decoded.media.size))
            return own

    return load_bytes


def _size_of(item: tuple[int, Any]) -> int | None:
    if not isinstance(image := item[1].media, Image.Image):
        return None
    return len(item[1].original_bytes) + memory_of(image.size)


def _view_of(image: Image.Image, serial: int) -> Image.Image:
    """The same pixels, which Pillow copies before any change."""
    view: Any = image._new(image.im) if hasattr(image, "_new") else image.copy()
    view.readonly, view.dataurl_cache_serial = 1, serial
    return view  # type: ignore[no-any-return]
