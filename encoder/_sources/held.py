"""Images that the caller holds in memory. They have no stamp, and are known by content alone."""

import functools
import os
from typing import IO, Self

import pybase64
import xxhash
from PIL import Image

from dataurl_cache._imaging.borrowed import load_borrowed
from dataurl_cache._imaging.notes import exif_rotation
from dataurl_cache._sources.base import MAX_SOURCE_BYTES, Snapshot, Source, check_size
from dataurl_cache._sources.urls import redacted
from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.cache.keys import digest_of

_PIXELS_SEED = 1  # so that no file has the digest of an image's pixels


class BytesSource(Source):
    """The bytes of an image file. It shares its entry with any file of the same bytes."""

    is_held = True

    def __init__(self, data: bytes, label: str | None = None) -> None:
        self._data = data
        self.size = len(data)
        self.name = f"<{len(data):,} bytes{f' of {redacted(label)}' if label else ''}>"
        self._error: Exception | None = None

    @classmethod
    def read_from(cls, file: IO[bytes]) -> Self:
        """All of the file, as `Image.open` would take it. Its position stays as it was."""
        name = getattr(file, "name", None)
        label = name if isinstance(name, str) else "a file object"
        try:
            if not file.seekable():
                return cls(file.read(MAX_SOURCE_BYTES + 1), label)
            position = file.tell()
            size = file.seek(0, os.SEEK_END)
            try:
                check_size(size)
                file.seek(0)
                return cls(file.read(), label)
            finally:
                file.seek(position)
        except (OSError, ValueError) as error:
            raise_if_interruption(error)
            return cls._unreadable(label, error)

    @classmethod
    def from_base64(cls, text: str) -> Self:
        try:
            return cls(
                pybase64.b64decode(text.rstrip().replace("-", "+").replace("_", "/")), "base64"
            )
        except ValueError as error:
            return cls._unreadable("base64", ValueError(f"it is not valid base64 ({error})"))

    @classmethod
    def _unreadable(cls, label: str, error: Exception) -> Self:
        source = cls(f"{label}: {error}".encode(errors="replace"))
        source.name = f"<{redacted(label)}>"
        source._error = error.with_traceback(None)
        return source

    @functools.cached_property
    def origin(self) -> str:
        return digest_of(self._data)

    def read(self, *, settle: bool = False) -> Snapshot:
        if self._error:
            raise self._error
        check_size(len(self._data))
        return Snapshot(self._data, self.origin, None)


class ImageSource(Source):
    """A PIL image. All work is done on a copy, so the caller's is never changed or closed."""

    is_held = True

    def __init__(self, image: Image.Image) -> None:
        self._image: Image.Image | Exception = image
        self.name = f"<{image.mode} image of {image.width}x{image.height}>"

    def detach(self) -> None:
        try:
            self._image = self._copy()
        except Exception as error:
            raise_if_interruption(error)
            self._image = error.with_traceback(None)

    def read(self, *, settle: bool = False) -> Snapshot:
        image = self._copy()
        palette = image.palette and (image.palette.mode, image.getpalette(None))
        traits = (
            image.mode,
            image.size,
            palette,
            image.info.get("transparency"),
            exif_rotation(image),
        )
        digest = xxhash.xxh3_128(repr(traits).encode(), seed=_PIXELS_SEED)
        digest.update(image.tobytes())
        return Snapshot(image, digest.hexdigest(), None)

    def _copy(self) -> Image.Image:
        if isinstance(self._image, Exception):
            raise self._image
        if 0 in self._image.size:
            raise ValueError("it has no pixels")
        try:
            load_borrowed(self._image)
        except (AssertionError, AttributeError) as error:  # Pillow has no clearer error for this
            raise_if_interruption(error)
            raise ValueError("its file was closed before it was read") from None
        return self._image.copy()
