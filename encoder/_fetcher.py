"""From one request to its entry: look it up, or else read, encode and store it. Start here."""

import copy
import logging
import threading
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from cachetools import FIFOCache

from dataurl_cache._imaging.checking import confirmed
from dataurl_cache._imaging.notes import NOTES
from dataurl_cache._imaging.opening import check_pixel_limit
from dataurl_cache._imaging.reading import checked
from dataurl_cache._imaging.recipe import differences_of
from dataurl_cache._memo import Meter, Once
from dataurl_cache._request import Audience, Request, any_entry
from dataurl_cache._settings import Settings
from dataurl_cache._sources import DataUrl, Encoded, Reference, Snapshot, Source
from dataurl_cache.cache.keys import ContentKey, digest_in, digest_of
from dataurl_cache.cache.records import NO_STAMP, Entry, data_url
from dataurl_cache.cache.references import References
from dataurl_cache.cache.tiers import Cache, Miss
from dataurl_cache.cache.trouble import Notices, Policy

Route = Literal["memory_hits", "disk_hits", "content_hits", "encoded"]

_AS_IT_IS = "version=1 format=unchanged"  # the recipe of what is encoded already
_MOST_ORIGINS = 1 << 14
_MOST_LOOKS = 16


class Reach(IntEnum):
    """How far a look-up may go. Each step costs more than the one before."""

    MEMORY = 1
    STORE = 2
    CONTENT = 3


@dataclass(slots=True)
class Result:
    """What became of a request. A hit has an entry, a miss has its reasons, a failure an error."""

    request: Request
    entry: Entry | None = None
    route: Route = "encoded"
    misses: tuple[Miss, ...] = ()
    """Why the cheaper routes did not serve it."""
    snapshot: Snapshot | None = None
    """The source's content, if a look-up had to read it."""
    reference: str | None = None
    error: Exception | None = None

    @property
    def failure(self) -> Exception | None:
        """A data URL that is not sound fails no call. It stays, for its server to judge."""
        return None if isinstance(self.request.image, DataUrl) else self.error

    @property
    def digest(self) -> str | None:
        """Of the image's content, if that is known."""
        known = self.snapshot or (self.entry and self.entry.key)
        return known.digest if known else None

    def url(self) -> str:
        if isinstance(image := self.request.image, DataUrl):
            return self.reference or image.url
        return self.reference or self.good_entry().url

    def good_entry(self) -> Entry:
        if self.entry is None:
            # A copy, since the error itself would form a cycle with the frames that hold us.
            raise copy.copy(self.error or RuntimeError("it was not tried after an earlier failure"))
        return self.entry


class Fetcher:
    """Serves one request at a time, on any thread. Its methods raise the image's errors."""

    def __init__(self, settings: Settings, policy: Policy, cache: Cache) -> None:
        self.references = References(cache) if settings.send == "reference" else None
        self.notices = Notices(policy)
        self._cache = cache
        self._audiences = Audience.for_rows(settings), Audience.for_messages(settings)
        self._lets_files_settle = policy.waits and not settings.read_only
        self._looks_left = _MOST_LOOKS if policy.logs else 0
        self._once = Once()
        self._origins = FIFOCache[str, tuple[ContentKey, Request | None]](_MOST_ORIGINS)
        """What the latest references were made of, by their digests."""
        self._origins_lock = threading.Lock()

    def look_up(
        self, request: Request, reach: Reach = Reach.CONTENT, *, with_url: bool = True
    ) -> Result:
        """The one answer to "would it hit?". Nothing is encoded or stored."""
        image, cache = request.image, self._cache
        if isinstance(image, Encoded):
            return self._look_up_encoded(request, image, reach, with_url)
        wanted = request.audience.wanted()
        record, entry = cache.held(image.name, wanted) or (None, None)
        is_held = entry is not None and image.stamp_covers(entry.facts.source_format)
        if reach is Reach.MEMORY and not (is_held and image.has_quick_stamp):
            return Result(request)
        stamp = image.stamp()
        if is_held and record and record.matches(stamp):
            return Result(request, entry, "memory_hits")
        if reach is Reach.MEMORY:
            return Result(request)

        found = cache.by_stamp(image.name, stamp, wanted, with_url=with_url) if stamp else None
        if isinstance(found, Entry) and image.stamp_covers(found.facts.source_format):
            return Result(request, found, "disk_hits")
        misses: tuple[Miss, ...] = (found,) if isinstance(found, Miss) else ()
        if reach is Reach.STORE:
            return Result(request, misses=misses or (Miss.NO_STAMP,))

        snapshot = image.read(settle=self._lets_files_settle)
        if snapshot.stamp is None or (stamp and snapshot.stamp == NO_STAMP):
            misses += (Miss.NO_STAMP,)
        found = cache.by_content(snapshot.digest, wanted, with_url=with_url)
        if isinstance(found, Miss):
            return Result(request, misses=(*misses, found), snapshot=snapshot)
        return Result(request, found, "content_hits", misses, snapshot)

    def fetch(self, request: Request, meter: Meter) -> Result:
        result = self.look_up(request) if request.keep else self._look_in_memory(request)
        entry = result.entry or self._make_once(result, meter)
        snapshot, result.snapshot = result.snapshot, None  # which may hold megabytes
        if result.route != "encoded":
            check_pixel_limit(entry.facts.source_pixels)
        if self.references and request.keep:
            entry = self.references.ensure(entry)
            result.reference = self.references.url_of(entry)
            self._note_origin(entry, request)
        if snapshot and request.keep and (entry.stored or not self.references):
            record = snapshot.record_for(request.image.name)
            entry = self._cache.put(entry, record, is_first=Miss.NO_RECORD in result.misses)
        result.entry = entry
        self._give_notes(result, entry)
        return result

    def bytes_of(self, image: Encoded, meter: Meter) -> bytes:
        """A reference that has been lost or damaged is made again, if this process made it."""
        try:
            return image.payload()
        except OSError:
            key, origin = self._origins.get(image.origin, (None, None))
            entry = self._cache.memory.get(key) or (origin and self.fetch(origin, meter).entry)
            if not (entry and self.references) or digest_of(entry.payload()) != image.origin:
                raise
            return self.references.ensure(entry).payload()

    def _look_in_memory(self, request: Request) -> Result:
        """Making an entry looks in memory by content too."""
        snapshot = request.image.read() if isinstance(request.image, Source) else None
        return Result(request, misses=(Miss.NO_RECORD,), snapshot=snapshot)

    def _look_up_encoded(
        self, request: Request, image: Encoded, reach: Reach, with_url: bool
    ) -> Result:
        """It is stored only to be a reference. To hash it takes too long for a look in memory."""
        if reach is Reach.MEMORY:
            return Result(request)
        if with_url and not self.references:
            found = self._cache.held_entry(image.origin, {_AS_IT_IS: any_entry}) or Miss.NO_ENTRY
        else:
            found = self._cache.by_content(image.origin, {_AS_IT_IS: any_entry}, with_url=with_url)
        if isinstance(found, Miss):
            return Result(request, misses=(found,))
        return Result(request, found, "content_hits")

    def _make_once(self, miss: Result, meter: Meter) -> Entry:
        """Threads share an encode if they have read the same content.

        The same name is not enough, as the file may have changed since the other thread read it.
        """
        (image, audience, _), snapshot = miss.request, miss.snapshot
        digest = snapshot.digest if snapshot else image.origin
        miss.route = "content_hits"

        def make() -> Entry:
            if isinstance(image, Encoded):
                return self._cache.hold(self._checked(miss, image, meter))
            assert snapshot is not None
            if entry := self._cache.held_entry(digest, audience.wanted()):  # made just now
                return entry
            if not (entry := self._from_release_0_1(miss, snapshot)):
                self._look_for_other_settings(miss, digest)
                miss.route = "encoded"
                entry = meter.run(lambda: audience.encode(snapshot))
            return self._cache.hold(entry)

        return self._once.do((digest, *audience.wanted()), make).item

    def _checked(self, miss: Result, image: Encoded, meter: Meter) -> Entry:
        if isinstance(image, Reference):
            url = data_url(image.subtype, self.bytes_of(image, meter))
        else:
            url = image.url  # type: ignore[attr-defined]
            miss.route = "encoded" if self.references else miss.route
        key = ContentKey(image.origin, _AS_IT_IS)
        return Entry(key, *meter.run(lambda: checked(url)), stored=not self.references)

    def _from_release_0_1(self, miss: Result, snapshot: Snapshot) -> Entry | None:
        """Such an entry names no decoder, and is reused if ours gives the same pixels."""
        audience = miss.request.audience
        key = ContentKey(snapshot.digest, (audience.of_rows or audience.recipe).names().own)
        old = self._cache.unvetted(key) if Miss.REFUSED in miss.misses else None
        return confirmed(old, snapshot.content) if old and audience.accepts(old) else None

    def _look_for_other_settings(self, miss: Result, digest: str) -> None:
        """This lists records, so it is done only for the first few misses of known paths."""
        if self._looks_left <= 0 or Miss.NO_RECORD in miss.misses:
            return
        self._looks_left -= 1
        ours = {name for audience in self._audiences for name in audience.wanted()}
        others = [name for name in self._cache.recipes_of(digest) if "=original" not in name]
        own = self._audiences[0].recipe.names().own
        if differences := [differences_of(own, name) for name in others if name not in ours]:
            self.notices.give(
                "images are being encoded again, because they were cached with other settings: "
                f"{min(differences, key=len)}. Give `warm` and the job the same ones.",
                kind="other settings",
            )

    def _note_origin(self, entry: Entry, request: Request) -> None:
        if entry.file and not isinstance(request.image, Reference):
            can_be_read_again = isinstance(request.image, Source) and not request.image.is_held
            with self._origins_lock:
                origin = entry.key, request if can_be_read_again else None
                self._origins[digest_in(entry.file.name)] = origin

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
