"""From one request to its entry: look it up, or else read, encode and store it. Start here."""

import logging
from collections.abc import Callable
from enum import IntEnum
from functools import partial

from dataurl_cache._imaging.notes import NOTES
from dataurl_cache._imaging.opening import check_pixel_limit
from dataurl_cache._imaging.reading import checked
from dataurl_cache._imaging.recipe import differences_of
from dataurl_cache._imaging.vetting import confirmed
from dataurl_cache._references import Inline, References
from dataurl_cache._request import Audience, Request, Result, Route, any_entry
from dataurl_cache._settings import Settings
from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache._stats import Counts
from dataurl_cache.cache.computing import timed
from dataurl_cache.cache.errors import Notices, Policy
from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.once import Once
from dataurl_cache.cache.records import NO_STAMP, Entry, SourceRecord
from dataurl_cache.cache.tiers import Cache, Miss

_AS_IT_IS = "version=1 format=unchanged"  # the recipe of what is encoded already
_MOST_LOOKS = 16


class Reach(IntEnum):
    """How far a look-up may go. Each step costs more than the one before."""

    MEMORY = 1
    STORE = 2
    CONTENT = 3


class Fetcher:
    """Serves one request at a time, on any thread, and counts it.

    Only `look_up` and `bytes_of` raise an image's error. The other methods put it in the result.
    """

    def __init__(self, settings: Settings, policy: Policy, cache: Cache, counts: Counts) -> None:
        self.rows, self.messages = Audience.for_rows(settings), Audience.for_messages(settings)
        self.delivery = References(cache) if settings.send == "reference" else Inline()
        self.notices = Notices(policy)
        self._cache = cache
        self._counts = counts
        self._lets_files_settle = policy.waits and not settings.read_only
        self._looks_left = _MOST_LOOKS if policy.logs else 0
        self._once = Once()

    def fetch(self, request: Request) -> Result:
        result = self._complete(request, self.look_up if request.keep else _read_alone)
        result.snapshot = None  # it may hold megabytes
        return self._counted(result)

    def from_memory(self, request: Request) -> Result:
        """A memory hit, which the caller must count, or else a result that `fetch` must replace."""
        try:
            if (result := self.look_up(request, Reach.MEMORY)).entry:
                check_pixel_limit(result.entry.facts.source_pixels)
            return result
        except Exception as error:
            raise_if_interruption(error)
            return Result(request)

    def warm(self, image: Source | Encoded) -> list[Result]:
        """Fetch it for rows, and for messages if they need another URL. A file is read once."""
        results = [self._counted(self._complete(Request(image, self.rows), self.look_up))]
        if second := self._for_messages(results[0]):
            read, look_up = results[0].snapshot, self.look_up
            if read and isinstance(read.content, bytes):  # its source record is written already
                look_up = partial(self._by_content, snapshot=read._replace(stamp=None))
            results.append(self._complete(second, look_up))
        return results

    def probe(self, image: Source | Encoded) -> list[Result]:
        """What `warm` would find. The entries have no URLs."""
        try:
            first = self.look_up(Request(image, self.rows), with_url=False)
            second = self._for_messages(first)
            return [first, self.look_up(second, with_url=False)] if second else [first]
        except Exception as error:
            return [Result(Request(image, self.rows), error=image.named(error))]

    def look_up(
        self, request: Request, reach: Reach = Reach.CONTENT, *, with_url: bool = True
    ) -> Result:
        """The one answer to "would it hit?". Nothing is encoded or stored."""
        image, cache = request.image, self._cache
        if isinstance(image, Encoded):
            return self._look_up_encoded(request, image, reach, with_url)
        wanted, found = request.audience.wanted(), None
        may_stamp = image.has_quick_stamp or reach is not Reach.MEMORY
        if may_stamp and (held := cache.held(image.name, wanted)):
            found = _if_unchanged(image, held)
        if isinstance(found, Entry):
            return Result(request, found, "memory_hits")
        if reach is Reach.MEMORY:
            return Result(request)

        if image.has_stamp and found is not Miss.NO_STAMP:
            # The store is asked first, so that a new source is spared a `stat` or a request.
            found = _if_unchanged(image, cache.by_path(image.name, wanted, with_url=with_url))
        if isinstance(found, Entry):
            return Result(request, found, "disk_hits")
        misses: tuple[Miss, ...] = (found,) if found else ()
        if reach is Reach.STORE:
            return Result(request, misses=misses or (Miss.NO_STAMP,))

        snapshot = image.read(settle=self._lets_files_settle)
        if snapshot.stamp in (None, NO_STAMP):
            misses += (Miss.NO_STAMP,)
        return self._by_content(request, snapshot, misses, with_url=with_url)

    def bytes_of(self, image: Encoded) -> bytes:
        return self.delivery.bytes_of(image, lambda request: self._complete(request, self.look_up))

    def _complete(self, request: Request, look_up: Callable[[Request], Result]) -> Result:
        """Look the request up, encode it on a miss, and store what is new."""
        try:
            result = look_up(request)
            if result.entry is None:
                result.entry, result.route = self._make_once(result)
            if result.route != "encoded":
                check_pixel_limit(result.entry.facts.source_pixels)
            if request.keep and self.delivery.prepare(result) and result.snapshot:
                record = result.snapshot.record_for(request.image.name)
                is_first = Miss.NO_RECORD in result.misses
                result.entry = self._cache.put(result.entry, record, is_first=is_first)
            self._give_notes(result, result.entry)
            return result
        except Exception as error:
            raise_if_interruption(error)
            return Result(request, error=request.image.named(error))

    def _counted(self, result: Result) -> Result:
        if result.entry:
            has_fallen_back = self.delivery.has_fallen_back(result)
            self._counts.add({result.route: 1, "sent_inline": has_fallen_back})
        return result

    def _for_messages(self, for_rows: Result) -> Request | None:
        """The request for messages, unless the entry for rows serves them too."""
        image, entry = for_rows.request.image, for_rows.entry
        if entry is None or isinstance(image, Encoded) or self.messages.accepts(entry):
            return None
        return Request(image, self.messages)

    def _by_content(
        self,
        request: Request,
        snapshot: Snapshot,
        misses: tuple[Miss, ...] = (),
        *,
        with_url: bool = True,
    ) -> Result:
        wanted = request.audience.wanted()
        found = self._cache.by_content(snapshot.digest, wanted, with_url=with_url)
        if isinstance(found, Miss):
            return Result(request, misses=(*misses, found), snapshot=snapshot)
        return Result(request, found, "content_hits", misses, snapshot)

    def _look_up_encoded(
        self, request: Request, image: Encoded, reach: Reach, with_url: bool
    ) -> Result:
        """A data URL is in the store only if the delivery needs that.

        It is found by its hash, which is too slow for the caller's own thread.
        """
        if reach is Reach.MEMORY:
            return Result(request)
        if with_url and not self.delivery.stores_data_urls:
            found = self._cache.held_entry(image.origin, {_AS_IT_IS: any_entry}) or Miss.NO_ENTRY
        else:
            found = self._cache.by_content(image.origin, {_AS_IT_IS: any_entry}, with_url=with_url)
        if isinstance(found, Miss):
            return Result(request, misses=(found,))
        return Result(request, found, "content_hits")

    def _make_once(self, miss: Result) -> tuple[Entry, Route]:
        """Threads share an encode if they have read the same content, and want the same recipes.

        The same name is not enough, as the file may have changed since the other thread read it.
        """
        digest = miss.snapshot.digest if miss.snapshot else miss.request.image.origin
        key = digest, *miss.request.audience.wanted()
        maker, entry, route = self._once.do(key, lambda: (miss, *self._make(miss)))
        return entry, route if maker is miss else "content_hits"

    def _make(self, miss: Result) -> tuple[Entry, Route]:
        image, audience, _ = miss.request
        if isinstance(image, Encoded):
            return self._check(image)
        snapshot = miss.snapshot
        assert snapshot is not None
        # Another thread may have made it since our look-up.
        if entry := self._cache.held_entry(snapshot.digest, audience.wanted()):
            return entry, "content_hits"
        if entry := self._from_release_0_1(miss, snapshot):
            return self._cache.hold(entry), "content_hits"
        self._look_for_other_settings(miss, snapshot.digest)
        entry, nanoseconds = timed(lambda: audience.encode(snapshot))
        self._counts.add({"encode_cpu_seconds": nanoseconds / 1e9})
        return self._cache.hold(entry), "encoded"

    def _check(self, image: Encoded) -> tuple[Entry, Route]:
        """An image that is encoded already keeps its bytes, but all of it must decode."""
        given = image.as_data_url(self.bytes_of)
        (url, facts), _ = timed(lambda: checked(given))
        is_to_be_stored = self.delivery.stores_data_urls
        entry = Entry(ContentKey(image.origin, _AS_IT_IS), url, facts, stored=not is_to_be_stored)
        is_new = is_to_be_stored and isinstance(image, DataUrl)
        return self._cache.hold(entry), "encoded" if is_new else "content_hits"

    def _from_release_0_1(self, miss: Result, snapshot: Snapshot) -> Entry | None:
        """Reuse an entry that has no decoder version, if decoding again gives the same pixels."""
        audience = miss.request.audience
        key = ContentKey(snapshot.digest, (audience.of_rows or audience.recipe).names().own)
        old = self._cache.unvetted(key) if Miss.REFUSED in miss.misses else None
        return confirmed(old, snapshot.content) if old and audience.accepts(old) else None

    def _look_for_other_settings(self, miss: Result, digest: str) -> None:
        """Warn if other settings would have hit. This is slow, so only a few misses are checked."""
        if self._looks_left <= 0 or Miss.NO_RECORD in miss.misses:
            return
        self._looks_left -= 1
        cache = self._cache
        recipes = [name for name in cache.recipes_of(digest) if "=original" not in name]
        # This encoder may itself have made an entry for its other audience.
        others = [name for name in recipes if (digest, name) not in cache.memory]
        audience = miss.request.audience
        own = audience.recipe.names().own
        differences = [
            differences_of(own, name) for name in others if name not in audience.wanted()
        ]
        if differences:
            self.notices.give(
                "images are being encoded again, because they were cached with other settings: "
                f"{min(differences, key=len)}. Give `warm` and the job the same ones.",
                kind="other settings",
            )

    def _give_notes(self, result: Result, entry: Entry) -> None:
        image, audience, _ = result.request
        pixels = audience.recipe.pixels
        for note in () if audience.original else entry.facts.notes:
            self.notices.give(
                f"{note}: {image.name} {NOTES.get(note)}. It is sent with pixels={pixels!r}; "
                "`dataurl-cache warm` lists such files.",
                kind=note,
                level=logging.WARNING if pixels == "stored" else logging.INFO,
            )


def _read_alone(request: Request) -> Result:
    """The look-up that leaves the store out. Making the entry then looks in memory by content."""
    snapshot = request.image.read() if isinstance(request.image, Source) else None
    return Result(request, misses=(Miss.NO_RECORD,), snapshot=snapshot)


def _if_unchanged(source: Source, stored: tuple[SourceRecord, Entry | Miss] | Miss) -> Entry | Miss:
    """What the cache has for a path, if the source's stamp shows that it still holds."""
    if isinstance(stored, Miss):
        return stored
    record, found = stored
    if isinstance(found, Entry) and not source.stamp_covers(found.facts.source_format):
        return Miss.NO_STAMP
    if (stamp := source.stamp()) is None:
        return Miss.NO_STAMP
    return found if record.matches(stamp) else Miss.CHANGED
