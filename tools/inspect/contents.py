"""`info`: how much a cache holds, and with which settings it was made."""

import bisect
import re
from array import array
from collections import Counter, defaultdict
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
class RecipeUsage:
    """The entries of one recipe."""

    settings: str = ""
    entries: int = 0
    bytes: int = 0

    def add(self, store: Store, name: str, entries: int, size: int) -> None:
        """`name` is one of these entries. The first that can be read gives the settings."""
        if not self.settings and (entry := peek_entry(store, name)):
            words = entry.key.recipe.split()
            self.settings = " ".join(it for it in words if not re.fullmatch("version=.*|.*=0", it))
        self.entries += entries
        self.bytes += size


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
    settings: list[RecipeUsage]


@dataclass
class ListTotals:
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
            start = int(digest_in(name)[:16], 16)
            index = bisect.bisect_left(self._named, start)
            return index == len(self._named) or self._named[index] != start

        for entry in store.scan(ENTRIES, is_pathless):
            self.pathless += 1
            self.pathless_bytes += _stored_size(store, entry)


def info(directory: Directory, advance: Advance) -> Info:
    bits = Counter[int]()
    counts = Counter[str]()
    total = 0
    usages = defaultdict[str, RecipeUsage](RecipeUsage)
    with opened(directory) as store:
        for kind in KINDS:
            for name, size, count in store.sizes(kind):
                total += size * count
                counts[kind] += count
                if kind == ENTRIES:
                    bits[size.bit_length()] += count
                    usages[recipe_in(name)].add(store, name, count, size * count)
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
        settings=sorted(usages.values(), key=lambda usage: -usage.bytes),
        histogram=[
            Bucket(1 << n, bits[n]) for n in range(min(bits, default=1), max(bits, default=0) + 1)
        ],
    )


def usage_by_recipe(store: Store, digests: Iterable[set[str]]) -> list[RecipeUsage]:
    """The entries of these contents. The digests of each set start with the same two characters."""
    usages = defaultdict[str, RecipeUsage](RecipeUsage)
    for alike in digests:
        for entry in store.scan(ENTRIES + min(alike)[:2], partial(_is_among, alike)):
            usages[recipe_in(entry.name)].add(store, entry.name, 1, _stored_size(store, entry))
    return sorted(usages.values(), key=lambda usage: -usage.bytes)


def _is_among(digests: set[str], name: str) -> bool:
    return digest_in(name) in digests


def _stored_size(store: Store, entry: Listing) -> int:
    """An entry's size with its image file, which is three quarters of the URL's length."""
    peeked = peek_entry(store, entry.name) if entry.size < records.HEAD_BYTES else None
    return entry.size + (peeked.facts.bytes * 3 // 4 if peeked and peeked.file else 0)
