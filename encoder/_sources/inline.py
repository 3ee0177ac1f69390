"""A data URL that a dataset holds already. It is checked and decoded, but never changed."""

import functools

from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache.cache.keys import digest_of


class InlineSource(Source):
    def __init__(self, url: str) -> None:
        self.url = url
        self.given = self.name = f"<data URL of {len(url):,} characters>"

    @functools.cached_property
    def identity(self) -> str:
        return self.read().digest

    def stamp(self) -> None:
        return None

    def read(self, *, patient: bool = False) -> Snapshot:
        text = self.url.encode(errors="replace")
        return Snapshot(text, digest_of(text), None)
