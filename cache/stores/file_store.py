"""The `files` store: one file a record and no locks, so that any number of hosts may write."""

import math
import threading
import time
from collections.abc import Collection, Iterator, Mapping

from dataurl_cache.cache import clock
from dataurl_cache.cache.keys import ENTRIES, SOURCES
from dataurl_cache.cache.stores import Listing, Stored
from dataurl_cache.cache.stores.shards import Shards, is_temporary

_STANDARD_ERROR = 0.02  # of the size estimate; 10% off is then five standard errors


class FileStore:
    """A `Store` in which a file's mtime is its record's last use."""

    def __init__(self, root: str) -> None:
        self._files = Shards(root)
        self._lock = threading.Condition()
        self._writers = 0
        self._usage = 0
        self._measure_at = -math.inf

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        return self._files.read(name, at_most)

    def put(self, records: Mapping[str, bytes], used: float) -> None:
        for name, record in records.items():
            self._tally(writers=+1)
            try:
                self._files.write(name, record, used)
                self._tally(size=len(record))
            finally:
                self._tally(writers=-1)

    def touch(self, name: str, used: float) -> None:
        self._files.touch(name, used)

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            self._tally(size=-self._files.remove(name))

    def scan(self, prefix: str = "") -> Iterator[Listing]:
        return (file for file in self._files.scan(prefix) if not is_temporary(file.name))

    def sizes(self, kind: str) -> list[int]:
        return [file.size for file in self.scan(kind)]

    def usage(self) -> int:
        """The last measure, plus our own writes since. The next one finds other writers'."""
        with self._lock:
            if clock.now() >= self._measure_at:
                started = time.perf_counter()
                self._lock.wait_for(lambda: not self._writers)  # or their files would count twice
                self._usage = self._measure()
                self._measure_at = clock.rest_after(started)
            return self._usage

    def orphans(self) -> Iterator[Listing]:
        return (file for file in self._files.scan() if is_temporary(file.name))

    def check(self, *, repair: bool) -> None:
        """There is no index."""

    def close(self) -> None:
        """No file is kept open."""

    def _tally(self, *, size: int = 0, writers: int = 0) -> None:
        with self._lock:
            self._usage += size
            self._writers += writers
            self._lock.notify_all()

    def _measure(self) -> int:
        """Names are hashes, so shards are random samples: add them until the estimate is good."""
        estimate = 0.0
        for kind in (ENTRIES, SOURCES):
            total = squares = 0
            for sampled in range(1, 257):
                for file in self.scan(f"{kind}{sampled - 1:02x}"):
                    total += file.size
                    squares += file.size**2
                scale = 256 / sampled
                if 0 < scale * math.sqrt(squares) < _STANDARD_ERROR * (estimate + scale * total):
                    break
            estimate += scale * total
        return round(estimate)
