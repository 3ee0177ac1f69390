"""Images that the caller holds in memory. They have no stamp, and are known by content alone."""

import functools
import os
import threading

import xxhash
from PIL import Image

from dataurl_cache._imaging.notes import turn_upright
from dataurl_cache._sources.base import Snapshot, Source, check_size
from dataurl_cache.cache.keys import digest_of

_PIXELS_SEED = 1  # so that no file has the digest of an image's pixels

# Pillow decodes an image at its first use, which two threads must not do at once. Each image gets
# one of these locks, chosen by its `id`.
_loading: list[threading.Lock] = []


def _make_locks() -> None:
    _loading[:] = (threading.Lock() for _ in range(61))


_make_locks()
os.register_at_fork(after_in_child=_make_locks)


class BytesSource(Source):
    """The bytes of an image file. It shares its entry with any file of the same bytes."""

    def __init__(self, data: bytes, label: str | None = None) -> None:
        self._data = data
        self.given = self.name = f"<{len(data):,} bytes{f' of {label}' if label else ''}>"

    @functools.cached_property
    def identity(self) -> str:
        return digest_of(self._data)

    def stamp(self) -> None:
        return None

    def read(self, *, patient: bool = False) -> Snapshot:
        check_size(len(self._data))
        return Snapshot(self._data, self.identity, None)


class InlineSource(Source):
    """A data URL that a dataset holds already. It is checked and decoded, but never changed."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.given = self.name = f"<data URL of {len(url):,} characters>"

    @functools.cached_property
    def identity(self) -> str:
        return self.read().digest

    def stamp(self) -> None:
        return None

    def finished_url(self) -> str:
        return self.url

    def read(self, *, patient: bool = False) -> Snapshot:
        text = self.url.encode(errors="replace")
        return Snapshot(text, digest_of(text), None)


class ImageSource(Source):
    """A PIL image. All work is done on a copy, so the caller's is never changed or closed."""

    def __init__(self, image: Image.Image) -> None:
        self._image: Image.Image | Exception = image
        self.given = self.name = f"<{image.mode} image of {image.width}x{image.height}>"

    def stamp(self) -> None:
        return None

    def detach(self) -> None:
        try:
            self._image = self._copy()
        except Exception as error:
            self._image = error.with_traceback(None)

    def read(self, *, patient: bool = False) -> Snapshot:
        image = self._copy()
        palette = image.palette and (image.palette.mode, image.getpalette(None))
        traits = (
            image.mode,
            image.size,
            palette,
            image.info.get("transparency"),
            turn_upright(image),
        )
        digest = xxhash.xxh3_128(repr(traits).encode(), seed=_PIXELS_SEED)
        digest.update(image.tobytes())
        return Snapshot(image, digest.hexdigest(), None)

    def _copy(self) -> Image.Image:
        if isinstance(self._image, Exception):
            raise self._image
        if 0 in self._image.size:
            raise ValueError("it has no pixels")
        with _loading[id(self._image) % len(_loading)]:
            return self._image.copy()
