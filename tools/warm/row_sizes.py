"""How large a dataset's rows are as requests, since servers limit a whole request."""

from typing import Any

from dataurl_cache._sources.base import Input
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.datasets.rows import Item


class RowSizes:
    """The largest row in bytes of URLs, and the one with the most images."""

    def __init__(self) -> None:
        self._url_bytes: dict[int, int] = {}
        self._largest: dict[str, dict[str, Any]] = {}

    def add_image(self, image: Input, url_bytes: int) -> None:
        self._url_bytes[path_hash(image.origin)] = url_bytes

    def add_row(self, item: Item) -> None:
        """All its images must have been added."""
        images = [*item.sources, *item.inline]
        url_bytes = sum(self._url_bytes[path_hash(each.origin)] for each in images)
        for name, amount in (("bytes", url_bytes), ("images", len(images))):
            if amount > self._largest.get(name, {name: 0})[name]:
                self._largest[name] = {name: amount, "file": item.file, "line": item.line}

    def fields(self) -> dict[str, Any]:
        """The fields that `--json` prints."""
        return {
            "largest_row": self._largest.get("bytes"),
            "most_images": self._largest.get("images"),
        }
