"""How an image is sent: as its data URL, or as a reference, which names a file of the cache.

All that the encoder does for references is here: making their files, renewing and mending them.
"""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cachetools import FIFOCache

from dataurl_cache._request import Request, Result
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.encoded import Encoded, Reference
from dataurl_cache.cache import clock, records
from dataurl_cache.cache.errors import CacheError
from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.cache.keys import IMAGE_SUBTYPES, ContentKey, digest_in, digest_of, image_name
from dataurl_cache.cache.mounts import shared_filesystem
from dataurl_cache.cache.records import Entry, ReferenceFile
from dataurl_cache.cache.tiers import Cache, Miss

Fetch = Callable[[Request], Result]

_MOST_ORIGINS = 1 << 14
_CANNOT_RENEW = CacheError(
    "this process cannot mark files as in use, so it sends data URLs in place of references",
    "let the job write the cache, without DATAURL_CACHE_READ_ONLY",
)


class Inline:
    """Sends data URLs, which needs nothing besides the entry."""

    stores_data_urls = False
    """Whether a data URL that a row holds already goes into the cache too."""

    def prepare(self, result: Result) -> bool:
        """Make a new result ready to be sent. Returns whether its entry is still to be stored."""
        return True

    def ready_among(self, hits: list[Result]) -> list[Result]:
        """The memory hits that can be sent with no more ado. The others lose their entries."""
        return hits

    def has_fallen_back(self, result: Result) -> bool:
        """Whether it has a data URL, although something else was asked for."""
        return False

    def is_stored(self, result: Result) -> bool:
        return result.good_entry().stored

    def bytes_of(self, image: Encoded, fetch: Fetch) -> bytes:
        """The image file of a data URL or a reference that we were given."""
        return image.payload()


class _Origin(NamedTuple):
    """What a reference was made of. An image in the caller's memory cannot be requested again."""

    key: ContentKey
    request: Request | None


class References(Inline):
    """Hands out the URL of a file only if the file is valid, and is sure to last for a day."""

    stores_data_urls = True

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._is_local = False
        self._origins = FIFOCache[str, _Origin](_MOST_ORIGINS)
        self._origins_lock = threading.Lock()

    def prepare(self, result: Result) -> bool:
        """If the file could not be stored, no entry is either."""
        result.entry = self._with_file(result.good_entry())
        result.reference = self._url_of(result.entry)
        self._note_origin(result.entry, result.request)
        return result.entry.stored

    def ready_among(self, hits: list[Result]) -> list[Result]:
        are_fresh = self._are_fresh([hit.good_entry() for hit in hits])
        for hit, is_fresh in zip(hits, are_fresh, strict=True):
            if is_fresh:
                hit.reference = self._url_of(hit.good_entry())
            if hit.reference is None:
                hit.entry = None
        return [hit for hit in hits if hit.entry]

    def has_fallen_back(self, result: Result) -> bool:
        return result.request.keep and result.reference is None

    def is_stored(self, result: Result) -> bool:
        return result.reference is not None

    def bytes_of(self, image: Encoded, fetch: Fetch) -> bytes:
        """A reference that has been lost or damaged is made again, if this process made it."""
        try:
            return image.payload()
        except OSError as error:
            raise_if_interruption(error)
            entry = self._entry_behind(image.origin, fetch)
            if entry is None or digest_of(entry.payload()) != image.origin:
                raise
            return self._with_file(entry).payload()

    def _entry_behind(self, digest: str, fetch: Fetch) -> Entry | None:
        origin = self._origins.get(digest)
        if origin is None:
            return None
        entry: Entry | None = self._cache.memory.get(origin.key)
        if entry is None and origin.request:
            return fetch(origin.request).entry
        return entry

    def _note_origin(self, entry: Entry, request: Request) -> None:
        if entry.file and not isinstance(request.image, Reference):
            can_be_read_again = isinstance(request.image, Source) and not request.image.is_held
            origin = _Origin(entry.key, request if can_be_read_again else None)
            with self._origins_lock:
                self._origins[digest_in(entry.file.name)] = origin

    def _with_file(self, entry: Entry) -> Entry:
        """The entry with a valid file for its image. That is made or mended, if it can be."""
        if entry.subtype not in IMAGE_SUBTYPES or self._are_fresh([entry])[0]:
            return entry
        cache = self._cache
        image = entry.payload()
        name = image_name(image, entry.subtype)
        found = cache.ask(lambda store: cache.reference_file(store, name))
        file = found[0] if isinstance(found, tuple) else None
        is_complete = file and entry.file
        if not (is_complete or cache.is_read_only or found is Miss.ERROR):
            new: dict[str, bytes | bytearray] = {} if file else {name: image}
            new[entry.key.name] = records.pack_entry(entry._replace(file=ReferenceFile(name)))
            if cache.size_limit.write(new):
                entry = entry._replace(stored=True)
                file = file or self._just_written(name)
        entry = entry._replace(file=file)
        cache.memory.update(entry.key, entry)
        return entry

    def _just_written(self, name: str) -> ReferenceFile | None:
        [stamp] = self._stamps_of([name])
        return ReferenceFile(name, clock.now(), stamp) if stamp else None

    def _are_fresh(self, entries: Sequence[Entry]) -> list[bool]:
        """Whether each has a file that is as it was checked, and whose use is not due a renewal."""
        files = [entry.file for entry in entries if entry.file]
        stamps = self._stamps_of([file.name for file in files])
        recent = clock.now() - clock.FILE_RENEWAL
        fresh = set()
        for file, stamp in zip(files, stamps, strict=True):
            if stamp is not None and stamp == file.stamp and file.used > recent:
                fresh.add(file)
        return [entry.file in fresh for entry in entries]

    def _url_of(self, entry: Entry) -> str | None:
        """The `file://` URL of an entry whose file has just been checked, if it has one."""
        if entry.file is None:
            return None
        if entry.file.used + clock.IN_USE < clock.now() + clock.DAY:
            self._cache.errors.warn(_CANNOT_RENEW)
            return None
        # It is not percent-encoded, since some readers would not decode it.
        return f"file://{self._cache.directory.path_of(entry.file.name)}"

    def _stamps_of(self, names: list[str]) -> list[object]:
        """A `stat` on a local disk cannot hang, so it is spared the guard's change of threads."""
        directory = self._cache.directory
        if self._is_local or not names:
            return list(map(directory.stamp_of, names))

        def look(_: object) -> list[object]:
            self._is_local = not shared_filesystem(directory.references)
            return list(map(directory.stamp_of, names))

        stamps = self._cache.ask(look)
        return [None] * len(names) if isinstance(stamps, Miss) else stamps
