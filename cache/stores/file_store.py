"""The `files` store: one file a record and no locks, so that any number of hosts may write."""

import json
import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from dataurl_cache.cache.keys import ENTRIES, SOURCES
from dataurl_cache.cache.stores import Bulk, Listing, Stored, Usage, team
from dataurl_cache.cache.stores.shards import Shards, is_temporary

USAGE_FILE = "usage"
_STANDARD_ERROR = 0.02  # of the size estimate; 10% off is then five standard errors


class FileStore:
    """A `Store` in which a file's mtime is its record's last use.

    Measuring it takes thousands of file operations. So the result is kept in a small file, with
    the bytes added since, and a new process starts from there.
    """

    batches_up_to = 0

    def __init__(self, root: str) -> None:
        self._files = Shards(root)
        self._usage_file = Path(root, USAGE_FILE)
        self._lock = threading.Lock()
        self._saved: Usage | None = None
        self._unsaved = 0
        self._teams_when_measured = 0
        self._writing: list[str] = []
        self._written: dict[str, int] | None = None  # sizes by name, while a measure is under way

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        return self._files.read(name, at_most)

    def get_small(self, name: str) -> bytes | None:
        stored = self._files.read(name, small=True)
        return stored and stored.record

    def put(self, records: Mapping[str, bytes], used: float) -> None:
        for name, record in records.items():
            self._writing.append(name)
            try:
                self._files.write(name, record, used)
                with self._lock:
                    self._count(len(record))
                    if self._written is not None:
                        self._written[name] = len(record)
            finally:
                self._writing.remove(name)

    def touch(self, name: str, used: float) -> None:
        self._files.touch(name, used)

    def delete(self, names: Collection[str]) -> None:
        freed = sum(map(self._files.remove, names))
        with self._lock:
            self._count(-freed)

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        return self._files.scan(prefix, lambda name: not is_temporary(name) and wanted(name))

    def read_all(self, kind: str, *, with_use: bool = False) -> Iterator[Bulk]:
        return self._files.read_all(kind, with_use)

    def sizes(self, kind: str) -> Iterator[tuple[int, int]]:
        return self._files.sizes(kind)

    def usage(self) -> Usage:
        with self._lock:
            self._saved = self._saved or self._load_usage()
            teams = team.added_by_others() - self._teams_when_measured
            return Usage(self._saved.measured, self._saved.added + self._unsaved + teams)

    def measure(self, keep_going: Callable[[], bool]) -> None:
        """What this process writes meanwhile is left out of the sample, and added exactly."""
        written = self._written = {}
        teams = team.added_by_others()
        try:
            measured = self._estimate(written, keep_going)
            if measured is None:
                return
            with self._lock:
                usage = self._saved = Usage(measured + sum(written.values()), 0)
                self._unsaved, self._teams_when_measured = 0, teams
        finally:
            self._written = None
        self.save_usage(usage)

    def orphans(self) -> Iterator[Listing]:
        return self._files.scan(wanted=is_temporary)

    def check(self, *, repair: bool) -> None:
        """There is no index."""

    def close(self) -> None:
        with self._lock:
            unsaved, self._unsaved, self._saved = self._unsaved, 0, None
        if unsaved:
            measured, added = self._load_usage()  # again, since other processes add to it too
            self.save_usage(Usage(measured, added + unsaved))

    def save_usage(self, usage: Usage) -> None:
        with suppress(OSError):  # without it, the next process only has to measure sooner
            self._files.writer.write(str(self._usage_file), json.dumps(usage).encode())

    def _count(self, size: int) -> None:
        self._unsaved += size
        team.add(size)

    def _estimate(self, written: Mapping[str, int], keep_going: Callable[[], bool]) -> int | None:
        """Estimate the store's size from as few shards as give a good estimate.

        Names are hashes, so each shard is a random sample of the records.
        """
        estimate, existing = 0.0, self._files.existing()
        for kind in (ENTRIES, SOURCES):
            total = squares = 0
            for sampled in range(1, 257):
                shard = f"{kind}{sampled - 1:02x}"
                for name, size, _ in self.scan(shard) if shard in existing else ():
                    if not keep_going():
                        return None
                    if name not in self._writing and name not in written:
                        total += size
                        squares += size**2
                scale = 256 / sampled
                if 0 < scale * math.sqrt(squares) < _STANDARD_ERROR * (estimate + scale * total):
                    break
            estimate += scale * total
        return round(estimate)

    def _load_usage(self) -> Usage:
        with suppress(OSError, ValueError, TypeError, OverflowError):
            measured, added = json.loads(self._usage_file.read_bytes())
            return Usage(None if measured is None else int(measured), int(added))
        return Usage(None, 0)
