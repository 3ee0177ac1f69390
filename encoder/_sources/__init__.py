"""The kinds of source, and the `Resolver` that makes one from what a caller hands us."""

import io
import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from dataurl_cache._imaging.sniffing import VIDEO_EXTENSIONS, has_image_extension, is_bare_base64
from dataurl_cache._sources.base import LONGEST_PATH, Source
from dataurl_cache._sources.encoded import Encoded, Reference, is_reference
from dataurl_cache._sources.file import FileSource
from dataurl_cache._sources.held import BytesSource, ImageSource
from dataurl_cache._sources.paths import absolute, locate, working_directory
from dataurl_cache._sources.remote import RemoteSource
from dataurl_cache._sources.urls import is_whole, redacted, scheme_of
from dataurl_cache.cache.interruptions import ignoring

_ACCEPTED = (
    "a path or URL (str or PathLike), an image file's bytes (bytes, bytearray or memoryview), "
    'a PIL image, {"bytes": ..., "path": ...}, a binary file, or a uint8 array of height x width, '
    "with 1, 3 or 4 channels last"
)


class Embedded(NamedTuple):
    """Bytes that are known to be an image file's content. Plain `bytes` might be a path."""

    data: bytes
    label: str | None = None


class BinaryFile(NamedTuple):
    """A binary file object, which has not been read yet."""

    file: Any


Given = str | bytes | Embedded | BinaryFile | Image.Image | Source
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
        data = value.get("bytes")
        path = value.get("path")
        path = os.fsdecode(path) if isinstance(path, str | os.PathLike) else None
        if data is None:
            return path or None
        if isinstance(data, bytes | bytearray | memoryview):
            return Embedded(bytes(data), path and redacted(path)[:200])
    if isinstance(value, np.ndarray):
        is_plain = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
        if value.dtype == np.uint8 and is_plain and value.size:
            return Image.fromarray(np.array(value[..., 0] if value.shape[2:] == (1,) else value))
    elif isinstance(value, io.RawIOBase | io.BufferedIOBase) or "b" in _mode_of(value):
        return BinaryFile(value)
    return None


def not_a_source(thing: Any) -> TypeError:
    kind = type(thing).__name__
    if isinstance(thing, np.ndarray):
        kind = f"{thing.dtype} array of shape {thing.shape}"
    return TypeError(f"cannot encode this {kind}; a source is {_ACCEPTED}")


def _mode_of(value: object) -> str:
    """`tempfile`'s files are no `IOBase`."""
    return str(getattr(value, "mode", "")) if hasattr(value, "read") else ""


def as_it_is_now(given: Given) -> Given:
    """For what a generator yields, which it may change or close before it yields the next."""
    if isinstance(given, Image.Image):
        source = ImageSource(given)
        source.detach()
        return source
    return BytesSource.read_from(given.file) if isinstance(given, BinaryFile) else given


def is_url(given: Given) -> bool:
    """Whether a server can be sent this as it is."""
    return isinstance(given, str) and given[:8].lower().startswith(("http://", "https://", "data:"))


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


class Resolver:
    """Makes the sources of one call. Relative paths start at `root`, or the working directory."""

    def __init__(self, root: str | None, check: str = "stat", fetch: str = "") -> None:
        self._trust_stamps = check == "stat"
        self._schemes = tuple(fetch.split(",")) if fetch else ()
        self.remote_root = None
        if root and (scheme := scheme_of(root)):
            if scheme not in self._schemes:
                raise ValueError(f"the root is {root}, so `fetch` (--fetch) must list {scheme}")
            self.remote_root = root
            root = None
        # A working directory has no symlinks. Nor may a root, or one file would get two names.
        self.root = working_directory() if root is None else os.path.realpath(root)

    def __call__(self, given: Given) -> Source | Encoded | str:
        """The source to encode, or the URL itself if there is nothing to do."""
        if isinstance(given, bytes):
            given = self._as_text(given) or Embedded(given)
        if not isinstance(given, str):
            return _held(given)
        if is_bare_base64(given):
            return BytesSource.from_base64(given)
        if self._schemes and (url := self._url_to_fetch(given)):
            return RemoteSource(url, self._schemes, trust_stamp=self._trust_stamps)
        if ":" in given and is_url(given):
            return given
        return Reference(self.file(given)) if is_reference(given) else self.file(given)

    def frames_in(self, given: str) -> list[str]:
        """The images in a folder, with their numbers in order. Empty if this is no folder."""
        if given and len(given) <= LONGEST_PATH and not is_url(given) and not self.remote_root:
            with ignoring(OSError, ValueError):
                folder = locate(given, self.root)
                names = os.listdir(folder)
                frames = [name for name in names if has_image_extension(name) and name[0] != "."]
                return [f"{folder}/{name}" for name in sorted(frames, key=_by_number)]
        return []

    def passes_on(self, source: object) -> bool:
        """Whether this is a remote URL that is not fetched."""
        scheme = scheme_of(source) if isinstance(source, str) else None
        return scheme is not None and scheme not in self._schemes

    def file(self, given: str) -> FileSource:
        return FileSource(locate(given, self.root), given, trust_stat=self._trust_stamps)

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
        if self.remote_root is None or given[:5].lower().startswith(("/", "~/", "file:", "data:")):
            return None
        path = quote(given, errors="surrogatepass") if is_url(self.remote_root) else given
        scheme, _, base = self.remote_root.partition("://")
        host, _, folder = base.partition("/")
        return f"{scheme}://{host}{posixpath.normpath(posixpath.join('/', folder, path))}"

    def _as_text(self, data: bytes) -> str | None:
        """Bytes that name an existing file are not themselves an image."""
        if not data or len(data) > LONGEST_PATH or b"\0" in data:
            return None
        text = os.fsdecode(data)
        return text if os.path.lexists(locate(text, self.root)) else None


class Videos:
    """Gives a walk the frames of a folder, and notes each video file that it asks about."""

    def __init__(self, resolver: Resolver) -> None:
        self.local_files: list[str] = []
        self._resolver = resolver

    def __call__(self, given: str) -> list[str]:
        is_local = not (is_url(given) or scheme_of(given) or self._resolver.remote_root)
        if is_local and given.lower().endswith(VIDEO_EXTENSIONS):
            self.local_files.append(given)
        return self._resolver.frames_in(given)


def _held(given: Embedded | BinaryFile | Image.Image | Source) -> Source:
    if isinstance(given, Embedded):
        return BytesSource(*given)
    if isinstance(given, BinaryFile):
        return BytesSource.read_from(given.file)
    return ImageSource(given) if isinstance(given, Image.Image) else given


def _by_number(name: str) -> list[Any]:
    """A key by which `2.png` comes before `10.png`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
