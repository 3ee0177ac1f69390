"""The video files that a row names or holds."""

import os
from typing import NamedTuple

from dataurl_cache._imaging.reading import file_in
from dataurl_cache._imaging.scaling import Size
from dataurl_cache._imaging.sniffing import has_image_extension, starts_like_an_image
from dataurl_cache._sources import Embedded, Resolver, as_given, is_data_url
from dataurl_cache._sources.base import LONGEST_PATH, Input
from dataurl_cache._sources.file import FileSource
from dataurl_cache._sources.urls import scheme_of
from dataurl_cache.cache.keys import digest_of


class Clip(NamedTuple):
    """What a video file holds, as far as the count of its tokens depends on it."""

    size: Size
    frames: int
    fps: float


class Video(Input):
    """A video file on disk, or the bytes of one. It is checked, and never encoded."""

    def __init__(self, content: FileSource | bytes) -> None:
        self.content = content
        if isinstance(content, FileSource):
            self.name = content.label
            self._origin = content.name
        else:
            self.name = f"<video of {len(content):,} bytes>"
            self._origin = digest_of(content)

    @property
    def origin(self) -> str:
        """It differs from that of the same file as an image."""
        return f"video {self._origin}"


class VideoFiles:
    """Gives a walk the frames of a folder, and collects each video file that it asks about."""

    def __init__(self, resolver: Resolver) -> None:
        self.found: list[Video] = []
        self.unreachable = 0
        """How many are remote, or have only an id."""
        self._resolver = resolver

    def __call__(self, given: str) -> list[str]:
        frames = self._resolver.frames_in(given)
        if given and not frames and not is_frame(given):
            self._add_named(given)
        return frames

    def add_embedded(self, cell: object) -> None:
        """Add the videos whose bytes lie in a table's cell."""
        for each in cell if isinstance(cell, list) else [cell]:
            given = as_given(each)
            data = given.data if isinstance(given, Embedded) else given
            if isinstance(data, bytes) and not starts_like_an_image(data):
                self.found.append(Video(data))

    def _add_named(self, given: str) -> None:
        if is_data_url(given):
            self.found.append(Video(_bytes_in(given)))
        elif scheme_of(given) or self._resolver.remote_root or len(given) > LONGEST_PATH:
            self.unreachable += 1
        else:
            file = self._resolver.file(given)
            if "." in given or "/" in given or os.path.exists(file.name):
                self.found.append(Video(file))
            else:
                self.unreachable += 1


def is_frame(name: str) -> bool:
    """A GIF is not, since FFmpeg reads it as a whole video."""
    return has_image_extension(name) and not name.lower().endswith(".gif")


def _bytes_in(url: str) -> bytes:
    """What is not valid base64 stays as it is, and so fails its check."""
    try:
        return file_in(url)
    except ValueError:
        return url.encode(errors="replace")
