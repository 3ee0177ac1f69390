"""Images that are encoded already. They have been through a recipe, and go through no other."""

import functools
import os
from abc import abstractmethod
from collections.abc import Callable

from dataurl_cache._imaging.native import COPIER
from dataurl_cache._imaging.reading import file_in
from dataurl_cache._sources.base import Input
from dataurl_cache._sources.file import FileSource
from dataurl_cache.cache.directory import is_reference_path
from dataurl_cache.cache.keys import digest_in, digest_of


class Encoded(Input):
    """A data URL or a reference that we were given. Its `origin` is a digest."""

    @abstractmethod
    def payload(self) -> bytes:
        """The bytes of its image file."""

    @abstractmethod
    def as_data_url(self, bytes_of: Callable[["Encoded"], bytes]) -> str:
        """`bytes_of` stands in for `payload`, since it can mend a reference's file."""


class DataUrl(Encoded):
    """A data URL that a row holds already."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.name = f"<data URL of {len(url):,} characters>"

    @functools.cached_property
    def origin(self) -> str:
        return digest_of(self.url.encode(errors="replace"))

    def payload(self) -> bytes:
        return file_in(self.url)

    def as_data_url(self, bytes_of: Callable[[Encoded], bytes]) -> str:
        return self.url


class Reference(Encoded):
    """The `file://` URL of one of our own image files."""

    def __init__(self, file: FileSource) -> None:
        self.name = file.name
        self._file = file

    @property
    def given(self) -> str:
        return self._file.given

    @property
    def origin(self) -> str:
        return digest_in(os.path.basename(self.name))

    def payload(self) -> bytes:
        content, digest, _ = self._file.read()
        if digest != self.origin:
            raise OSError("this file of the cache is damaged")
        assert isinstance(content, bytes)
        return content

    def as_data_url(self, bytes_of: Callable[[Encoded], bytes]) -> str:
        return COPIER.data_url(self.name.rpartition(".")[2], bytes_of(self))


def is_reference(given: object) -> bool:
    return isinstance(given, str) and given.startswith("file://") and is_reference_path(given)
