"""The routes from one source to its entry: memory, the store, and reading and encoding it."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from cachetools import FIFOCache

from dataurl_cache._imaging.checking import corrected, holds_pixels_of, is_ours_to_serve
from dataurl_cache._imaging.notes import READERS_DIFFER
from dataurl_cache._imaging.opening import decoder_of
from dataurl_cache._imaging.reading import checked
from dataurl_cache._imaging.recipe import RecipeNames
from dataurl_cache._imaging.render import render
from dataurl_cache._memo import Once
from dataurl_cache._notices import Notices
from dataurl_cache._settings import Settings
from dataurl_cache._sources import (
    FileSource,
    InlineSource,
    ReferenceSource,
    RemoteSource,
    Snapshot,
    Source,
)
from dataurl_cache._sources.stamps import NO_STAMP
from dataurl_cache.cache.keys import ContentKey, digest_in, digest_of
from dataurl_cache.cache.records import Entry, SourceRecord, data_url
from dataurl_cache.cache.tiers import Cache, Miss

Route = Literal["memory_hits", "disk_hits", "content_hits", "encoded"]
MaybeEntry = TypeVar("MaybeEntry", Entry, Entry | None)

AS_IT_IS = "version=1 format=unchanged"
"""The recipe of a data URL or a reference that we were given."""


@dataclass(slots=True)
class Result:
    """What became of one source. It has an entry, with the URL and its facts, or an error."""

    source: Source
    entry: Entry | None = None
    error: Exception | None = None
    route: Route = "memory_hits"
    misses: tuple[Miss, ...] = ()
    """Why the cheaper routes did not serve it."""
    reference: str | None = None
    digest: str = ""
    """Of its content, if it was probed."""

    @property
    def failure(self) -> Exception | None:
        """A data URL that is not sound fails no call. It stays, for its server to judge."""
        return None if isinstance(self.source, InlineSource) else self.error

    def url(self) -> str:
        if isinstance(self.source, InlineSource):
            return self.reference or self.source.url
        return self.reference or self.good_entry().url

    def good_entry(self) -> Entry:
        if self.entry is None:
            # A copy, since the error itself would form a cycle with the frames that hold us.
            raise copy.copy(self.error or RuntimeError("it was not tried after an earlier failure"))
        return self.entry


class Routes:
    """Each method notes in its `Result` which route it took, and raises the source's errors."""

    def __init__(
        self, settings: Settings, cache: Cache, notices: Notices, *, patient: bool
    ) -> None:
        self._notices = notices
        self._looks_left = 0 if notices.is_quiet else 16
        self._cache = cache
        self._once = Once()
        self._patient = patient
        self._refers = settings.send == "reference"
        self._original = None if settings.pixels else replace(settings.recipe, pixels="original")
        self._origins = FIFOCache[str, tuple[ContentKey, Source | None]](1 << 14)
        """What the latest references were made of, by their digests."""
        self._origins_lock = threading.Lock()

    def recall(self, result: Result, names: RecipeNames) -> Entry | None:
        """Look in memory alone."""
        return self._for_its_reader(self._recall, result, names)

    def fetch(self, result: Result, names: RecipeNames) -> Entry:
        if isinstance(result.source, InlineSource | ReferenceSource):
            return self._as_it_is(result, result.source, names)
        return self._for_its_reader(self._fetch, result, names)

    def probe(self, result: Result, names: RecipeNames) -> Entry | None:
        """The entry that `fetch` would find, without its URL. Nothing is encoded or stored."""
        source, recipes = result.source, names.accepted
        if isinstance(source, InlineSource | ReferenceSource):
            result.digest, result.route = source.origin, "content_hits"
            return self._cache.peek(result.digest, [AS_IT_IS])
        if (stamp := source.stamp()) and (digest := self._cache.digest_of(source.name, stamp)):
            result.digest, result.route = digest, "disk_hits"
            entry = self._cache.peek(digest, recipes)
            if entry is None or source.stamp_covers(entry.facts["source_format"]):
                return entry
        result.digest, result.route = source.read().digest, "content_hits"
        return self._cache.peek(result.digest, recipes)

    def leaves_pixels_to_reader(self, source: Source) -> bool:
        return source.stands_in and self._original is not None

    def read_reference(self, source: ReferenceSource, names: RecipeNames) -> bytes:
        """A file that has been lost or damaged is made again, if this process made it."""
        try:
            return source.read_bytes()
        except OSError:
            key, origin = self._origins.get(source.origin, (None, None))
            entry = self._cache.memory.get(key) or (origin and self.fetch(Result(origin), names))
            if not entry or digest_of(entry.payload()) != source.origin:  # its origin has changed
                raise
            return self._cache.with_file(entry).payload()

    def _for_its_reader(
        self, route: Callable[[Result, RecipeNames], MaybeEntry], result: Result, names: RecipeNames
    ) -> MaybeEntry:
        """Take the route again for the original's pixels, if readers would see them differently."""
        entry = route(result, names)
        if not (entry and result.source.stands_in and self._original):
            return entry
        if READERS_DIFFER.isdisjoint(entry.facts["notes"]):
            return entry
        return route(result, self._original.names())

    def _fetch(self, result: Result, names: RecipeNames) -> Entry:
        """Try each route in turn, from the cheapest to the most costly."""
        source = result.source
        if entry := self._recall(result, names):
            return self._ready_to_send(entry, source)
        stamp = source.stamp()
        if stamp and (entry := self._by_stamp(result, stamp, names)):
            return self._ready_to_send(entry, source)
        snapshot = source.read(patient=self._patient)
        if snapshot.stamp is None or (stamp and snapshot.stamp == NO_STAMP):
            result.misses += (Miss.TOO_NEW,)
        entry = self._ready_to_send(self._by_content(result, snapshot, names), source)
        if self._refers and not entry.stored:
            return entry
        record = snapshot.stamp and SourceRecord(source.name, snapshot.stamp, snapshot.digest)
        return self._cache.keep(entry, record or None, is_first=Miss.NO_RECORD in result.misses)

    def _recall(self, result: Result, names: RecipeNames) -> Entry | None:
        source = result.source
        entry = self._cache.recall(source.name, source.stamp, names.accepted)
        return entry if entry and source.stamp_covers(entry.facts["source_format"]) else None

    def _by_stamp(self, result: Result, stamp: str, names: RecipeNames) -> Entry | None:
        found = self._cache.by_source(result.source.name, stamp, names.accepted)
        if isinstance(found, Miss):
            result.misses = (found,)
            return None
        result.route = "disk_hits"
        return found if result.source.stamp_covers(found.facts["source_format"]) else None

    def _by_content(self, result: Result, snapshot: Snapshot, names: RecipeNames) -> Entry:
        """The entry for this content: the cache's, another thread's, or a new one.

        Threads share an encode if they have read the same content. The same name is not enough,
        because the file may have changed since the other thread read it.
        """
        result.route = "content_hits"
        found = self._cache.by_content(snapshot.digest, names.accepted)
        if isinstance(found, Entry):
            return found

        def encode() -> Entry:
            if found is Miss.REFUSED and (confirmed := self._confirmed(snapshot, names)):
                return confirmed
            self._look_for_other_settings(result, snapshot.digest, names)
            result.route, result.misses = "encoded", (*result.misses, found)
            return _encode(snapshot, names)

        return self._make_once(ContentKey(snapshot.digest, names.own), encode)

    def _make_once(self, key: ContentKey, make: Callable[[], Entry]) -> Entry:
        return self._once.do(key, lambda: self._cache.make_once(key, make)).item

    def _look_for_other_settings(self, result: Result, digest: str, names: RecipeNames) -> None:
        """This lists records, so it is done only for the first few misses of known paths."""
        if self._looks_left > 0 and Miss.NO_RECORD not in result.misses:
            self._looks_left -= 1
            others = [] if names.recipe is self._original else self._cache.recipes_of(digest)
            self._notices.cached_otherwise(names.own, others)

    def _confirmed(self, snapshot: Snapshot, names: RecipeNames) -> Entry | None:
        """An entry that names no decoder, as release 0.1's do, if it has our decoder's pixels."""
        old = self._cache.unvetted(ContentKey(snapshot.digest, names.own))
        if not old or "decoder" in old.facts or not isinstance(snapshot.content, bytes):
            return None
        if not holds_pixels_of(None, snapshot.content, names.own, old.payload()):
            return None
        facts = {**old.facts, "decoder": decoder_of(old.facts["source_format"])}
        return Entry(old.key, old.url, facts)

    def _as_it_is(
        self, result: Result, source: InlineSource | ReferenceSource, names: RecipeNames
    ) -> Entry:
        """An image that has been encoded already is checked, and kept only to be a reference."""

        def check() -> Entry:
            if isinstance(source, InlineSource):
                url = source.url
                result.route = "encoded" if self._refers else "content_hits"
            else:
                url = data_url(source.subtype, self.read_reference(source, names))
            return Entry(key, *checked(url), stored=not self._refers)

        key, result.route = ContentKey(source.origin, AS_IT_IS), "content_hits"
        found = self._cache.by_content(key.digest, [AS_IT_IS]) if self._refers else None
        entry = found if isinstance(found, Entry) else self._make_once(key, check)
        return self._ready_to_send(entry, None)

    def _ready_to_send(self, entry: Entry, source: Source | None) -> Entry:
        if self._refers and (entry := self._cache.with_file(entry)).file:
            can_be_read_again = isinstance(source, FileSource | RemoteSource)
            with self._origins_lock:
                origin = entry.key, source if can_be_read_again else None
                self._origins[digest_in(entry.file.name)] = origin
        return entry


def _encode(snapshot: Snapshot, names: RecipeNames) -> Entry:
    url, facts = render(snapshot.content, names.recipe)
    if names.strict:  # another thread may have changed Pillow's switches during the render
        names = names.recipe.names()
    return Entry(ContentKey(snapshot.digest, names.own), url, facts)


def vetted(entry: Entry) -> Entry | None:
    """Correct a stored entry if it needs that. None if this process must not serve it."""
    if not is_ours_to_serve(entry.facts):
        return None
    url = entry.url if entry.file else corrected(entry.url, entry.facts)
    return entry if url is entry.url else entry._replace(url=url)
