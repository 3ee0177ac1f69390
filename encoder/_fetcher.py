"""From requests to their entries: look them up, or else read, encode and store them. Start here."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence

from dataurl_cache._imaging.notes import NOTES
from dataurl_cache._imaging.opening import check_pixel_limit
from dataurl_cache._imaging.reading import checked
from dataurl_cache._imaging.recipe import differences_of
from dataurl_cache._imaging.vetting import confirmed
from dataurl_cache._look_ups import AS_IT_IS, LookUps, question_about
from dataurl_cache._references import Inline, References
from dataurl_cache._request import Audience, Call, Request, Result, Route
from dataurl_cache._settings import Settings
from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache._stats import Counts
from dataurl_cache.cache.computing import timed
from dataurl_cache.cache.errors import Notices, Policy
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.once import Once
from dataurl_cache.cache.records import Entry
from dataurl_cache.cache.tiers import Cache, Miss, Write

_MOST_LOOKS = 16
_MOST_UNSTORED_BYTES = 2 << 20  # of new URLs that wait to share a transaction
_PATIENT = Call()
"""A caller that wants every result."""


class Fetcher:
    """Serves a few requests at a time, on any thread, and counts them.

    Only `bytes_of` raises an image's error. The other methods put it in the result.
    """

    def __init__(self, settings: Settings, policy: Policy, cache: Cache, counts: Counts) -> None:
        self.rows = Audience.for_rows(settings)
        self.messages = Audience.for_messages(settings)
        self.delivery = References(cache) if settings.send == "reference" else Inline()
        self.look_ups = LookUps(
            cache,
            stores_data_urls=self.delivery.stores_data_urls,
            lets_files_settle=policy.waits and not settings.read_only,
        )
        self.notices = Notices(policy)
        self._cache = cache
        self._counts = counts
        self._looks_left = _MOST_LOOKS if policy.logs else 0
        self._once = Once()

    def fetch(self, results: Sequence[Result], call: Call = _PATIENT) -> None:
        """Fill in the results. What is new is in the store when this returns."""
        for group in self._in_groups(results, call):
            self._count(group)
            for result in group:
                result.snapshot = None  # it may hold megabytes

    def fetch_one(self, request: Request) -> Result:
        result = Result(request)
        self.fetch([result])
        return result

    def from_memory(self, request: Request) -> Result:
        """A memory hit, which the caller must count, or else a result to be fetched."""
        result = Result(request)
        if isinstance(request.image, Source) and request.image.has_quick_stamp:
            self.look_ups.in_memory(result)
        if result.entry:
            with result.catching():
                check_pixel_limit(result.entry.facts.source_pixels)
        return result if result.entry else Result(request)

    def warm(
        self, images: Sequence[Source | Encoded], call: Call = _PATIENT
    ) -> Iterator[list[Result]]:
        """Fetch each for rows, and for messages if they need another URL. A file is read once."""
        for_rows = [Result(Request(image, self.rows)) for image in images]
        for group in self._in_groups(for_rows, call):
            self._count(group)
            seconds = list(map(self._for_messages, group))
            for _ in self._in_groups(list(filter(None, seconds)), call):
                pass
            for first, second in zip(group, seconds, strict=True):
                yield [first, second] if second else [first]
                first.snapshot = None

    def probe(self, image: Source | Encoded) -> list[Result]:
        """What `warm` would find. The entries have no URLs."""
        first = self.look_ups.look_up(Request(image, self.rows), with_url=False)
        if second := self._for_messages(first):
            return [first, self.look_ups.look_up(second.request, with_url=False)]
        return [first]

    def bytes_of(self, image: Encoded) -> bytes:
        return self.delivery.bytes_of(image, self._fetch_again)

    def _in_groups(self, results: Sequence[Result], call: Call) -> Iterator[list[Result]]:
        """The whole way of some requests. Each group is yielded once it is complete."""
        self.look_ups.by_path(list(filter(call.wants, results)))
        for group in self.look_ups.read_in_groups(filter(call.wants, results)):
            self.look_ups.by_content(group)
            self._make_and_store(group, call)
            yield group

    def _fetch_again(self, request: Request) -> Result:
        """It is not counted, since no caller has asked for it."""
        [[result]] = self._in_groups([Result(request)], _PATIENT)
        return result

    def _make_and_store(self, results: list[Result], call: Call) -> None:
        unstored: list[Result] = []
        unstored_bytes = 0
        for result in results:
            if not call.wants(result):
                result.entry = None
            elif result.error is None:
                with result.catching():
                    if self._complete(result):
                        unstored.append(result)
                        unstored_bytes += len(result.good_entry().url)
            call.note(result)
            if unstored_bytes >= _MOST_UNSTORED_BYTES:
                self._store(unstored)
                unstored = []
                unstored_bytes = 0
        self._store(unstored)

    def _complete(self, result: Result) -> bool:
        """Give the result its entry. Returns whether the store is to hear of it."""
        if result.entry is None:
            result.entry, result.route = self._make_once(result)
        if result.route != "encoded":
            check_pixel_limit(result.entry.facts.source_pixels)
        self._give_notes(result, result.entry)
        return result.request.keep and self.delivery.prepare(result) and result.snapshot is not None

    def _store(self, results: list[Result]) -> None:
        writes = []
        for result in results:
            assert result.snapshot is not None
            record = result.snapshot.record_for(result.request.image.name)
            writes.append(Write(result.good_entry(), record, Miss.NO_RECORD in result.misses))
        for result, entry in zip(results, self._cache.put(writes), strict=True):
            result.entry = entry

    def _count(self, results: list[Result]) -> None:
        amounts = Counter[str]()
        for result in results:
            if result.entry:
                amounts[result.route] += 1
                amounts["sent_inline"] += self.delivery.has_fallen_back(result)
        self._counts.add(amounts)

    def _for_messages(self, for_rows: Result) -> Result | None:
        """The same image for messages, unless the entry for rows serves them too."""
        image = for_rows.request.image
        entry = for_rows.entry
        read = for_rows.snapshot
        if entry is None or isinstance(image, Encoded) or self.messages.accepts(entry):
            return None
        result = Result(Request(image, self.messages))
        if read and isinstance(read.content, bytes):
            result.snapshot = read._replace(stamp=None)  # its source record is written already
        return result

    def _make_once(self, miss: Result) -> tuple[Entry, Route]:
        """Threads share an encode if they have read the same content, and want the same recipes.

        The same name is not enough, as the file may have changed since the other thread read it.
        """
        digest, wanted = question_about(miss)
        maker, entry, route = self._once.do((digest, *wanted), lambda: (miss, *self._make(miss)))
        return entry, route if maker is miss else "content_hits"

    def _make(self, miss: Result) -> tuple[Entry, Route]:
        # It may have been made since its look-up, by another thread or for an equal file.
        if entry := self._cache.held_entry(*question_about(miss)):
            return entry, "content_hits"
        image, audience, _ = miss.request
        if isinstance(image, Encoded):
            return self._check(image)
        snapshot = miss.snapshot
        assert snapshot is not None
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
        entry = Entry(ContentKey(image.origin, AS_IT_IS), url, facts, stored=not is_to_be_stored)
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
