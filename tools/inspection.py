"""`info`, `ls`, `show` and `verify --deep`: questions about a cache, answered without writing."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, Literal

from dataurl_cache._pixels import decode, open_image
from dataurl_cache._recipe import Recipe
from dataurl_cache._render import payload_of, render
from dataurl_cache._sources import absolute, naming_errors, working_directory
from dataurl_cache.cache import records
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import SOURCES, VALUES, ContentKey, SourceKey, digest_of, source_name
from dataurl_cache.cache.records import Link, Value
from dataurl_cache.cache.snapshot import read_source
from dataurl_cache.cache.store import Store
from dataurl_cache.cache.trouble import DamagedRecord
from dataurl_cache.cache.upkeep import Damage, links, opened, read_link, read_value
from dataurl_cache.tools.report import explain

State = Literal["fresh", "changed", "missing", "uncached"]


@dataclass(frozen=True)
class Bucket:
    below_bytes: int
    entries: int


@dataclass(frozen=True)
class Info:
    directory: str
    store: str | None
    sources: int
    entries: int
    bytes: int
    max_bytes: int
    histogram: list[Bucket]


@dataclass(frozen=True)
class Entry:
    source: str
    state: State
    bytes: int | None
    width: int | None
    height: int | None
    notes: list[str]


@dataclass(frozen=True)
class Shown(Entry):
    reason: str


_MEASURES: dict[str, Callable[[Entry], int]] = {
    "bytes": lambda entry: entry.bytes or 0,
    "pixels": lambda entry: (entry.width or 0) * (entry.height or 0),
}


def info(directory: Directory) -> Info:
    with opened(directory) as store:
        sources, values = store.sizes(SOURCES), store.sizes(VALUES)
    bits = Counter(map(int.bit_length, values))
    return Info(
        directory=directory.path,
        store=directory.kind(),
        sources=len(sources),
        entries=len(values),
        bytes=sum(sources) + sum(values),
        max_bytes=directory.limit(),
        histogram=[
            Bucket(1 << n, bits[n]) for n in range(min(bits, default=1), max(bits, default=0) + 1)
        ],
    )


def ls(
    store: Store, recipe: Recipe, glob: str | None, sort: str, limit: int | None
) -> Iterator[tuple[Entry, ContentKey]]:
    """Sources by path, or with the most `bytes`, the most `pixels` or the last `used` first."""
    pattern = absolute(glob or "*", working_directory())

    def matches(path: str) -> bool:
        return (
            glob is None
            or path == pattern
            or any(fnmatchcase(path, each) for each in (glob, f"*/{glob}", pattern, f"{pattern}/*"))
        )

    found = [(link, listing.used) for listing, link in links(store) if matches(link.source.path)]
    found.sort(key=lambda pair: (-pair[1] if sort == "used" else 0, pair[0].source.path))
    name = recipe.names()[-1]
    entries = (_listed(store, link, ContentKey(link.digest, name)) for link, _ in found)
    if measure := _MEASURES.get(sort):
        return islice(sorted(entries, key=lambda pair: -measure(pair[0])), limit)
    return islice(entries, limit)


def _listed(store: Store, link: Link, key: ContentKey) -> tuple[Entry, ContentKey]:
    facts: Mapping[str, Any] = {}
    with suppress(DamagedRecord):
        if head := store.get(key.name, records.HEAD_BYTES):
            facts = records.peek_facts(key.name, head.record)
    state = _state(link)
    if state == "fresh" and not facts:
        state = "uncached"
    return Entry(link.source.path, state, *_described(facts)), key


def _described(facts: Mapping[str, Any]) -> tuple[int | None, int | None, int | None, list[str]]:
    return facts.get("bytes"), facts.get("width"), facts.get("height"), facts.get("notes", [])


def _state(link: Link) -> State:
    try:
        now = SourceKey.of(link.source.path, os.stat(link.source.path))
    except OSError:
        return "missing"
    return "fresh" if now == link.source else "changed"


def show(store: Store, recipe: Recipe, source: str, path: str) -> tuple[Shown, str | None]:
    """Whether a source would hit, and the URL that the model would get, if any."""

    def shown(state: State, reason: str, facts: Mapping[str, Any]) -> Shown:
        return Shown(path, state, *_described(facts), reason)

    link = None
    with suppress(DamagedRecord):
        link = read_link(store, source_name(path))
    state: State = "changed" if link and _state(link) == "changed" else "uncached"
    try:
        with naming_errors(source, path):
            data, key = read_source(path)
    except (OSError, ValueError) as error:
        return shown(state if os.path.exists(path) else "missing", explain(error), {}), None

    known = link is not None and state != "changed"
    digest = link.digest if link and known else digest_of(data)
    value, absence = _value(store, ContentKey(digest, recipe.names()[-1]))
    if value and known:
        return shown("fresh", "it would hit", value.facts), value.url

    reasons = []
    if state == "changed":
        reasons.append("its times, size or inode have changed since it was cached")
    elif not known:
        reasons.append("this path has no record")
    if key is None:
        reasons.append("it is under 2 seconds old, too new to be recorded")
    if value:
        reasons.append("its bytes are cached, so it would be read but not encoded")
        return shown(state, "; ".join(reasons), value.facts), value.url
    try:
        url, facts = render(data, recipe)
    except Exception as error:
        return shown(state, "; ".join([*reasons, f"it cannot be encoded: {error}"]), {}), None
    return shown(state, "; ".join([*reasons, f"{absence}, so it would be encoded"]), facts), url


def _value(store: Store, key: ContentKey) -> tuple[Value | None, str]:
    """The value, or why there is none."""
    try:
        if value := read_value(store, key.name):
            return value, ""
    except DamagedRecord as error:
        return None, f"its entry is damaged ({error.fault})"
    if others := [value.key.recipe for value in _values_of(store, key.digest)]:
        return None, f"its bytes are cached only with other options ({' and '.join(others)})"
    return None, "its bytes are not cached"


def _values_of(store: Store, digest: str) -> Iterator[Value]:
    for name, _, _ in store.scan(VALUES + digest):
        with suppress(DamagedRecord):
            if value := read_value(store, name):
                yield value


def compare_with_source(store: Store, link: Link) -> Iterator[Damage]:
    """Check that an unchanged source still has its digest, and its values Pillow's own pixels."""
    path = link.source.path
    try:
        data, key = read_source(path)
    except OSError:
        return
    if key != link.source:
        return
    if digest_of(data) != link.digest:
        yield Damage(source_name(path), f"{path} has changed, but its times and size have not")
        return
    for value in _values_of(store, link.digest):
        recipe = Recipe.from_name(value.key.recipe)
        comparable = value.key.recipe in recipe.names()  # not if made under other Pillow switches
        if comparable and not _same_pixels(data, recipe, value.url):
            yield Damage(value.key.name, f"its pixels are not those of {path}")


def _same_pixels(data: bytes, recipe: Recipe, url: str) -> bool:
    with ExitStack() as images, suppress(Exception):
        expected, _ = decode(images.enter_context(open_image(data)), recipe, images)
        got = images.enter_context(open_image(payload_of(url))).convert("RGB")
        return got.size == expected.size and got.tobytes() == expected.tobytes()
    return False
