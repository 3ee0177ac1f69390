"""The kinds of source, and the `Resolver` that makes one from what a caller hands us."""

import os
import posixpath
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from PIL import Image

from dataurl_cache._sources.base import LONGEST_PATH, Snapshot, Source
from dataurl_cache._sources.file import FileSource, ReferenceSource, is_reference
from dataurl_cache._sources.held import BytesSource, ImageSource, InlineSource
from dataurl_cache._sources.paths import absolute, locate, working_directory
from dataurl_cache._sources.remote import SCHEMES, RemoteSource
from dataurl_cache._sources.urls import is_whole, scheme_of, without_secrets

__all__ = [
    "ACCEPTED",
    "LONGEST_PATH",
    "SCHEMES",
    "FileSource",
    "Given",
    "InlineSource",
    "ReferenceSource",
    "RemoteSource",
    "Resolver",
    "Snapshot",
    "Source",
    "absolute",
    "as_given",
    "is_data_url",
    "is_reference",
    "is_url",
    "is_whole",
    "scheme_of",
    "without_secrets",
    "working_directory",
]

ACCEPTED = (
    "a path or URL (str or PathLike), an image file's bytes (bytes, bytearray or memoryview), "
    'a PIL image, or {"bytes": ..., "path": ...}'
)


class Embedded(NamedTuple):
    """Bytes that are known to be an image file's content. Plain `bytes` might be a path."""

    data: bytes
    label: str | None = None


Given = str | bytes | Embedded | Image.Image
"""A source as the caller gave it, in one of a few plain forms."""


def as_given(value: object) -> Given | None:
    """None if `value` is not a source. Does no I/O."""
    if isinstance(value, str | bytes | Embedded | Image.Image):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytearray | memoryview):
        return Embedded(bytes(value))  # a copy, since the caller may go on to change it
    if isinstance(value, Mapping):  # Hugging Face's cell, whose path may be a mere label
        data, path = value.get("bytes"), value.get("path")
        path = os.fsdecode(path) if isinstance(path, str | os.PathLike) else None
        if data is None:
            return path or None
        if isinstance(data, bytes | bytearray | memoryview):
            return Embedded(bytes(data), path and path[:200])
    return None


def is_url(given: Given) -> bool:
    """Whether a server can be sent this as it is."""
    return isinstance(given, str) and given[:8].lower().startswith(("http://", "https://", "data:"))


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


class Resolver:
    """Makes the sources of one call. Relative paths start at `root`, or the working directory."""

    def __init__(self, root: str | None, check: str = "stat", fetch: str = "") -> None:
        self._trust_stamps = check == "stat"
        self._schemes = tuple(filter(None, fetch.split(",")))
        self._remote_root = None
        if root and (scheme := scheme_of(root)):
            if scheme not in self._schemes:
                raise ValueError(f"the root is {root}, so `fetch` (--fetch) must list {scheme}")
            self._remote_root, root = root, None
        # A working directory has no symlinks. Nor may a root, or one file would get two names.
        self.root = working_directory() if root is None else os.path.realpath(root)

    def __call__(self, given: Given) -> Source | str:
        """The source to encode, or the URL itself if there is nothing to do."""
        if isinstance(given, bytes):
            given = self._as_text(given) or Embedded(given)
        if not isinstance(given, str):
            return BytesSource(*given) if isinstance(given, Embedded) else ImageSource(given)
        if self._schemes and (url := self._url_to_fetch(given)):
            return RemoteSource(url, self._schemes, trust_stamp=self._trust_stamps)
        return given if ":" in given and is_url(given) else self.file(given)

    def passes_on(self, source: object) -> bool:
        """Whether this is a remote URL that is not fetched."""
        scheme = scheme_of(source) if isinstance(source, str) else None
        return scheme is not None and scheme not in self._schemes

    def file(self, given: str) -> FileSource:
        kind = ReferenceSource if is_reference(given) else FileSource
        return kind(locate(given, self.root), given, trust_stat=self._trust_stamps)

    def literal_file(self, path: str) -> FileSource:
        """A path from the command line. It is never read as a URL, and ignores `root`."""
        return FileSource(absolute(path, working_directory()), path, trust_stat=self._trust_stamps)

    def recorded(self, name: str) -> Source | None:
        """The source that a record is of, or None if this process may not or cannot reach it."""
        if (scheme := scheme_of(name)) is None:
            return FileSource(name)
        is_reachable = scheme in self._schemes and is_whole(name)
        return RemoteSource(name, self._schemes) if is_reachable else None

    def _url_to_fetch(self, given: str) -> str | None:
        if scheme := scheme_of(given):
            return given if scheme in self._schemes else None
        if self._remote_root is None or given[:5].lower().startswith(("/", "~/", "file:", "data:")):
            return None
        path = quote(given, errors="surrogatepass") if is_url(self._remote_root) else given
        scheme, _, base = self._remote_root.partition("://")
        host, _, folder = base.partition("/")
        return f"{scheme}://{host}{posixpath.normpath(posixpath.join('/', folder, path))}"

    def _as_text(self, data: bytes) -> str | None:
        """Bytes that spell a URL, or name an existing file, are not themselves an image."""
        if is_url(os.fsdecode(data[:8])):
            return os.fsdecode(data)
        if not data or len(data) > LONGEST_PATH or b"\0" in data:
            return None
        text = os.fsdecode(data)
        return text if os.path.lexists(locate(text, self.root)) else None
