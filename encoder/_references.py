"""The image files that references name: making them, renewing them and mending them."""

from collections.abc import Sequence

from dataurl_cache.cache import clock, records
from dataurl_cache.cache.errors import CacheError
from dataurl_cache.cache.keys import IMAGE_SUBTYPES, image_name
from dataurl_cache.cache.mounts import shared_filesystem
from dataurl_cache.cache.records import Entry, ReferenceFile
from dataurl_cache.cache.tiers import Cache, Miss

_CANNOT_RENEW = CacheError(
    "this process cannot mark files as in use, so it sends data URLs in place of references",
    "let the job write the cache, without DATAURL_CACHE_READ_ONLY",
)


class References:
    """Hands out the URL of a file only if the file is sound, and is sure to last for a day."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._is_local = False

    def ensure(self, entry: Entry) -> Entry:
        """The entry with a sound file for its image. That is made or mended, if it can be."""
        if entry.subtype not in IMAGE_SUBTYPES or self._are_fresh([entry])[0]:
            return entry
        cache, image = self._cache, entry.payload()
        name = image_name(image, entry.subtype)
        found = cache.ask(lambda store: cache.reference_file(store, name))
        file = found[0] if isinstance(found, tuple) else None
        if not (cache.is_read_only or found is Miss.TROUBLE or (file and entry.file)):
            packed = records.pack_entry(entry._replace(file=ReferenceFile(name)))
            if cache.size_limit.write(({} if file else {name: image}) | {entry.key.name: packed}):
                entry = entry._replace(stored=True)
                [stamp] = self._stamps_of([name])
                file = file or (ReferenceFile(name, clock.now(), stamp) if stamp else None)
        entry = entry._replace(file=file)
        cache.memory.update(entry.key, entry)
        return entry

    def fresh_urls(self, entries: Sequence[Entry]) -> list[str | None]:
        """The URL of each entry that needs no `ensure`, and None for the others."""
        pairs = zip(entries, self._are_fresh(entries), strict=True)
        return [self.url_of(entry) if is_fresh else None for entry, is_fresh in pairs]

    def _are_fresh(self, entries: Sequence[Entry]) -> list[bool]:
        """Whether each has a file that is as it was checked, and whose use is not due a renewal."""
        files = [entry.file for entry in entries if entry.file]
        recent = clock.now() - clock.FILE_RENEWAL
        fresh = {
            file: stamp is not None and stamp == file.stamp and file.used > recent
            for file, stamp in zip(files, self._stamps_of([f.name for f in files]), strict=True)
        }
        return [entry.file is not None and fresh[entry.file] for entry in entries]

    def url_of(self, entry: Entry) -> str | None:
        """The `file://` URL of an entry that has just been through `ensure`, if it has one."""
        if entry.file is None:
            return None
        if entry.file.used + clock.IN_USE < clock.now() + clock.DAY:
            self._cache.troubles.warn(_CANNOT_RENEW)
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
