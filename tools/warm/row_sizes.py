"""How large a dataset's rows are, since servers and models limit a whole request."""

import itertools
import math
from collections import Counter
from typing import Any

from dataurl_cache._sources.base import Input
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.check.tokens import TokenCounter
from dataurl_cache.tools.datasets.rows import Item

_BITS = 40  # a URL's length takes the low bits of a number, and its tokens the rest


class RowSizes:
    """The largest rows in bytes of URLs, in images and in tokens, and the spread of the last."""

    def __init__(self, counter: TokenCounter | None = None, most_tokens: int | None = None) -> None:
        self._counter = counter
        self._most_tokens = most_tokens or math.inf
        self._by_source: dict[int, int] = {}  # each packed into one number, to save memory
        self._largest: dict[str, dict[str, Any]] = {}
        self._rows_by_tokens = Counter[int]()

    def add_image(self, image: Input, url_bytes: int, size: tuple[int, int]) -> None:
        """Raises `Refused` if the processor takes no such image."""
        tokens = self._counter.tokens(size) if self._counter else 0
        self._by_source[path_hash(image.origin)] = tokens << _BITS | url_bytes

    def add_row(self, item: Item) -> str | None:
        """All its images must have been added. Returns what is wrong with the row, if anything."""
        images = [*item.sources, *item.inline]
        packed = [self._by_source[path_hash(each.origin)] for each in images]
        if not packed:
            return None
        tokens, url_bytes = divmod(sum(packed), 1 << _BITS)
        for name, amount in ("bytes", url_bytes), ("images", len(packed)), ("largest", tokens):
            if name not in self._largest or amount > self._largest[name][name]:
                self._largest[name] = {name: amount, "file": item.file, "line": item.line}
        self._rows_by_tokens[tokens] += 1
        if tokens > self._most_tokens:
            return f"it has {tokens:,} image tokens, over the limit of {self._most_tokens:,}"
        return None

    def fields(self) -> dict[str, Any]:
        """The fields that `--json` prints."""
        tokens = None
        if self._counter and self._rows_by_tokens:
            spread = {"median": self._tokens_at(0.5), "p99": self._tokens_at(0.99)}
            tokens = spread | self._largest["largest"]
        return {
            "largest_row": self._largest.get("bytes"),
            "most_images": self._largest.get("images"),
            "image_tokens": tokens,
        }

    def _tokens_at(self, share: float) -> int:
        """The least number of tokens that this share of the rows do not exceed."""
        counts = sorted(self._rows_by_tokens.items())
        so_far = itertools.accumulate(rows for _, rows in counts)
        enough = share * self._rows_by_tokens.total()
        return next(n for (n, _), rows in zip(counts, so_far, strict=True) if rows >= enough)
