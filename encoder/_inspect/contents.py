"""`info`: how much a cache holds, and with which settings it was made."""

import bisect
import re
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dataurl_cache.cache import records
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import ENTRIES, IMAGES, KINDS, SOURCES, digest_in, recipe_in
from dataurl_cache.cache.records import SourceRecord
from dataurl_cache.cache.stores import Listing, Store
from dataurl_cache.cache.upkeep import Advance, opened, peek_entry


@dataclass(frozen=True)
class Bucket:
    """One bar of the histogram of entries' sizes."""

    below_bytes: int
    entries: int


@dataclass
class Share:
    """The entries of one recipe."""

    settings: str
    entries: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Info:
    """What `info` prints about a cache."""

    directory: str
    store: str | None
    sources: int
    entries: int
    bytes: int
    max_bytes: int
    histogram: list[Bucket]
    references: int
    references_directory: str
    settings: list[Share]


@dataclass
class Totals:
    """What `ls` has met. An entry has no path if its image came from memory, a table or a tar."""

    sources: int = 0
    pathless: int = 0
    pathless_bytes: int = 0
    _named: "array[int]" = field(default_factory=lambda: array("Q"))
    """The start of each digest that a source record names, which keeps this to 8 bytes a source."""

    def add(self, record: SourceRecord) -> None:
        self._named.append(int(record.digest[:16], 16))

    def count_pathless(self, store: Store) -> None:
        np.asarray(self._named).sort()

        def is_pathless(name: str) -> bool:
            index = bisect.bisect_left(self._named, start := int(digest_in(name)[:16], 16))
            return index == len(self._named) or self._named[index] != start

        for entry in store.scan(ENTRIES, is_pathless):
            self.pathless += 1
            self.pathless_bytes += _stored_size(store, entry)


def info(directory: Directory, advance: Advance) -> Info:
    bits, counts, total = Counter[int](), Counter[str](), 0
    shares: dict[str, Share] = {}
    with opened(directory) as store:
        for kind in KINDS:
            for name, size, count in store.sizes(kind):
                total += size * count
                counts[kind] += count
                if kind == ENTRIES:
                    bits[size.bit_length()] += count
                    share = shares.setdefault(recipe_in(name), Share(""))
                    share.settings = share.settings or _settings_of(store, name)
                    share.entries += count
                    share.bytes += size * count
                advance(count)
    return Info(
        directory=directory.path,
        store=directory.kind(),
        sources=counts[SOURCES],
        entries=counts[ENTRIES],
        bytes=total,
        max_bytes=directory.limit(),
        references=counts[IMAGES],
        references_directory=directory.references,
        settings=sorted(shares.values(), key=lambda share: -share.bytes),
        histogram=[
            Bucket(1 << n, bits[n]) for n in range(min(bits, default=1), max(bits, default=0) + 1)
        ],
    )


def shares_of(store: Store, digests: Iterable[set[str]]) -> list[Share]:
    """The entries of these contents. The digests of each set start with the same two characters."""
    shares: dict[str, Share] = {}
    for alike in digests:
        for entry in store.scan(ENTRIES + min(alike)[:2], partial(_is_among, alike)):
            share = shares.setdefault(recipe_in(entry.name), Share(""))
            share.settings = share.settings or _settings_of(store, entry.name)
            share.entries += 1
            share.bytes += _stored_size(store, entry)
    return sorted(shares.values(), key=lambda share: -share.bytes)


def _is_among(digests: set[str], name: str) -> bool:
    return digest_in(name) in digests


def _stored_size(store: Store, entry: Listing) -> int:
    """An entry's size with its image file, which is three quarters of the URL's length."""
    peeked = peek_entry(store, entry.name) if entry.size < records.HEAD_BYTES else None
    return entry.size + (peeked.facts.bytes * 3 // 4 if peeked and peeked.file else 0)


def _settings_of(store: Store, name: str) -> str:
    """An entry's settings in words. They are empty if it is damaged or gone."""
    words = entry.key.recipe.split() if (entry := peek_entry(store, name)) else []
    return " ".join(each for each in words if not re.fullmatch(r"version=.*|.*=0", each))
