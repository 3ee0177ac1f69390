"""Data URLs in rows, of which NeMo RL and vLLM would make different pictures.

vLLM applies EXIF orientation and puts transparency on white. NeMo RL does neither, nor do older
versions of vLLM. So such a URL is replaced by one of the picture that vLLM shows today.
"""

import functools
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from typing import Any

from PIL import Image, ImageOps

from dataurl_cache._imaging.notes import exif_rotation
from dataurl_cache._imaging.opening import open_bytes
from dataurl_cache._imaging.png_reuse import chunks_in
from dataurl_cache._imaging.reading import file_in
from dataurl_cache._shapes import fill, gym_slots
from dataurl_cache._sources import is_data_url
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.tools.run.programs.png_savers import exact_encoder_for
from dataurl_cache.tools.run.sharing.content_keys import hint_of_bytes
from dataurl_cache.tools.run.sharing.work import SharedTask, Work

_CHECKS = Work("NeMo RL", "data URLs that may be EXIF-rotated or transparent")
_UNCHANGED = ""
# The user's limits do not apply to a data URL, so they do not apply to its replacement.
_encoder = functools.cache(lambda: exact_encoder_for("NeMo RL"))


def as_vllm_shows(data: bytes) -> Image.Image:
    """The RGB pixels of an image file, with no metadata."""
    with ExitStack() as images:
        image = open_bytes(data, images)
        image.load()
        with ignoring(Exception):  # vLLM too ignores a damaged tag
            ImageOps.exif_transpose(image, in_place=True)
        if _may_be_transparent(image):
            shown = Image.new("RGB", image.size, "white")
            rgba = image.convert("RGBA")
            shown.paste(rgba, mask=rgba.getchannel("A"))
            return shown
        image.info.clear()
        return image.convert("RGB")


def settle_data_urls(rows: Iterable[Any]) -> None:
    """Replace each data URL in the rows whose picture depends on its reader."""
    settled: dict[int, str] = {}  # by `id`, since a prompt's rows hold the same long string
    for slot in gym_slots(rows, lambda folder: []):
        url = slot.source
        if isinstance(url, str) and is_data_url(url):
            if id(url) not in settled:
                settled[id(url)] = _settled(url)
            if settled[id(url)] != _UNCHANGED:
                fill([slot], settled[id(url)], keep_shape=False)


def _settled(url: str) -> str:
    with ignoring(Exception):  # a data URL that is not valid stays, for its server to judge
        data = file_in(url)
        if _may_depend_on_reader(data):
            return _CHECKS.share(_Check(data))
    return _UNCHANGED


class _Check(SharedTask[str]):
    """Its result is a string, which needs no copy."""

    def __init__(self, data: bytes) -> None:
        self.hint = hint_of_bytes(data)
        self._data = data

    def key(self) -> Hashable:
        return digest_of(self._data)

    def run(self) -> str:
        return _url_as_shown(self._data)

    def size_of(self, result: str) -> int:
        return len(result)

    def copy(self, result: str) -> str:
        return result

    def restore(self, kept: str) -> str:
        return kept


def _may_depend_on_reader(data: bytes) -> bool:
    """No pixel is decoded for this. A PNG may have its orientation after its pixels."""
    with ExitStack() as images:
        image = open_bytes(data, images)
        if _may_be_transparent(image) or exif_rotation(image) is not None:
            return True
        if image.format != "PNG":
            return False
        kinds = [kind for kind, _ in chunks_in(data)]
        from_the_pixels_on = kinds[kinds.index(b"IDAT") :]
        return any(kind not in (b"IDAT", b"IEND") for kind in from_the_pixels_on)


def _url_as_shown(data: bytes) -> str:
    with ExitStack() as images:
        image = open_bytes(data, images)
        image.load()
        if exif_rotation(image) is None:
            alpha = image.convert("RGBA").getchannel("A") if _may_be_transparent(image) else None
            if alpha is None or alpha.getextrema() == (255, 255):
                return _UNCHANGED
    return _encoder().encode(as_vllm_shows(data))


def _may_be_transparent(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
