"""The `diskcache` store: an index in SQLite, which also holds the small records.

A row's key is its record's name, and its tag is the record's last use.
"""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing

import diskcache

from dataurl_cache.cache.errors import DamagedRecord
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import ENTRIES, IMAGES, SOURCES
from dataurl_cache.cache.stores import Bulk, Listing, Records, Stored, Usage
from dataurl_cache.cache.stores.database import (
    CorruptDatabase,
    NoSpace,
    ReadOnlyDatabase,
    as_os_errors,
)
from dataurl_cache.cache.stores.index import BytesDisk, Index, InFile
from dataurl_cache.cache.stores.shards import DATABASE, Shards, is_temporary, remove_database

_LARGEST_INLINE = 32 * 1024

# What diskcache's `get` asks, for when the database cannot be written, and so cannot be opened.
_ROW = "SELECT mode, CAST(value AS BLOB), tag FROM Cache WHERE key = ? AND raw = 1"
# diskcache can ask for only one key at a time.
_PRESENT = "SELECT key FROM Cache WHERE key IN ({}) AND raw = 1"
# diskcache lists only keys. It can neither start at a prefix, nor give sizes and ages in bulk.
# Listings come in pages, so that no read stays open while the caller writes.
_PAGE_OF_LISTINGS = """
    SELECT key, ifnull(CAST(size AS INTEGER), 0), ifnull(CAST(tag AS REAL), 0) FROM Cache
    WHERE key > ? AND key < ? ORDER BY key LIMIT 500
"""
_PAGE_OF_RECORDS = """
    SELECT rowid, key, CAST(value AS BLOB), ifnull(CAST(tag AS REAL), 0) FROM Cache NOT INDEXED
    WHERE rowid > ? AND substr(key, 1, 1) = ? AND raw = 1 ORDER BY rowid LIMIT 500
"""
_SIZES = """
    SELECT min(key), ifnull(CAST(size AS INTEGER), 0), count(*) FROM Cache
    WHERE substr(key, 1, 1) = ? GROUP BY substr(key, 34), size
"""
_TOTAL_SIZE = "SELECT total(value) FROM Settings WHERE key = 'size'"


class DiskStore:
    """A `WholeStore` with exact accounting, for one host.

    With a `refusal` it is only read, and each write raises that error.
    """

    def __init__(self, root: str, *, refusal: OSError | None, on_network: bool) -> None:
        self._root = root
        self._path = f"{root}/{DATABASE}"
        self._refusal = refusal
        self._files = Shards(root)
        self._index = Index(root)
        self._reader = ReadOnlyDatabase(self._path, on_network=on_network)
        self._writing = threading.Lock()  # SQLite's own lock would make our threads poll
        self._can_open = refusal is None

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        value, used = row = self._row(name)
        if isinstance(value, bytes):
            return Stored(value[:at_most], used)
        if value is None and name.startswith(SOURCES):
            return None
        # A file may have outlived its row, by a kill or a lost database. It is reported as never
        # used, so that `touch` gives it a row again.
        if file := self._files.read(name, at_most):
            return Stored(file.record, used)
        if value is not None and self._row(name) == row:  # a deletion would have changed the row
            raise DamagedRecord(name, "its file is missing")
        return None

    def absent(self, names: Collection[str]) -> set[str]:
        if len(names) > 1:
            with ignoring(OSError):  # `get` meets the same error, and knows how to mend it
                placeholders = ", ".join("?" * len(names))
                rows = self._reader.query(_PRESENT.format(placeholders), *names)
                without_a_row = set(names).difference(key for [key] in rows)
                return {name for name in without_a_row if not self._may_have_a_file(name)}
        return set()

    def put(self, records: Records, used: float) -> None:
        self._check_writable()
        rows: dict[str, bytes | bytearray | InFile] = dict(records)
        files = [name for name in rows if name[0] == IMAGES or len(records[name]) > _LARGEST_INLINE]
        try:
            for name in files:
                self._files.write(name, records[name], used)
                rows[name] = InFile(len(records[name]))
            self._write(lambda cache: [cache.set(*row, tag=used) for row in rows.items()])
        except OSError:
            for name in files:
                if name[0] == ENTRIES:  # another process may have handed out an image file
                    with ignoring(OSError):
                        self._files.remove(name)
            raise
        for name in records.keys() - files:
            # An entry that has become a reference may have left a file behind.
            if name[0] == ENTRIES:
                with ignoring(OSError):
                    self._files.remove(name)

    def touch(self, name: str, used: float) -> None:
        def set_again(cache: diskcache.Cache) -> None:
            value = cache.get(name)
            if isinstance(value, bytes):
                cache.set(name, value, tag=used)
            elif size := self._files.size(name):
                cache.set(name, InFile(size), tag=used)

        self._write(set_again)

    def delete(self, names: Collection[str]) -> None:
        def delete_rows() -> bool:
            with ignoring(NoSpace):
                self._write(lambda cache: [cache.delete(name) for name in names])
                return True
            return False

        # Rows go first, so that no reader finds one without its file. On a full disk that fails,
        # and if the files make no room for a journal either, the database is rewritten.
        deleted = delete_rows()
        for name in names:
            self._files.remove(name)
        if not deleted and not delete_rows():
            self._rewrite_without(names)

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        after = prefix
        while page := self._reader.query(_PAGE_OF_LISTINGS, after, prefix + "~"):
            yield from (Listing(*row) for row in page if wanted(row[0]))
            after = page[-1][0]

    def usage(self) -> Usage:
        rows = self._reader.query(_TOTAL_SIZE)
        return Usage(int(rows[0][0]) if rows else 0)

    def claim(self, size: int) -> None:
        """Nothing needs claiming, since each write shows in `usage` at once."""

    def measure(self) -> Iterator[None]:
        """Nothing needs measuring, since diskcache's triggers keep the count exact."""
        return iter(())

    def close(self) -> None:
        self._reader.close()
        self._index.close()

    def read_all(self, kind: str, *, with_use: bool = False) -> Iterator[Bulk]:
        after = 0
        while rows := self._reader.query(_PAGE_OF_RECORDS, after, kind):
            yield from (row[1:] for row in rows)
            after = rows[-1][0]

    def sizes(self, kind: str) -> Iterator[tuple[str, int, int]]:
        return iter(self._reader.query(_SIZES, kind))

    def orphans(self) -> Iterator[Listing]:
        for file in self._files.scan():
            if is_temporary(file.name) or not isinstance(self._row(file.name)[0], InFile):
                yield file

    def check(self, *, repair: bool) -> str | None:
        """Ask SQLite. diskcache's `check` follows rows' filenames, and could delete any file."""
        try:
            faults = [row[0] for row in self._reader.query("PRAGMA integrity_check(1)")]
        except CorruptDatabase as error:
            faults = [str(error.__cause__)]
        if faults in ([], ["ok"]):
            return None
        if repair:
            self.close()
            remove_database(self._root)
        return "the database is corrupt: " + " ".join(faults[0].split())

    def _may_have_a_file(self, name: str) -> bool:
        return not name.startswith(SOURCES) and self._files.exists(name)

    def _row(self, name: str) -> tuple[bytes | InFile | None, float]:
        value = used = None
        if self._can_open:
            try:
                value, used = self._index.get(name)
            except (PermissionError, NoSpace):
                self._can_open = False  # a write that succeeds sets it again
                return self._row(name)
        elif rows := self._reader.query(_ROW, name):
            mode, data, used = rows[0]
            value = BytesDisk.fetch(mode, None, data, read=False)
        return value, used if isinstance(used, int | float) else 0.0

    def _write(self, work: Callable[[diskcache.Cache], object]) -> None:
        self._check_writable()
        with self._writing:
            self._index.write(work)
        self._can_open = True

    def _check_writable(self) -> None:
        if self._refusal:
            raise self._refusal.with_traceback(None)

    def _rewrite_without(self, names: Collection[str]) -> None:
        """Delete rows on a disk so full that no journal fits: edit a copy, and put it back."""
        with self._writing, closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
            self._reader.run(lambda connection: connection.backup(copy))
            copy.executemany("DELETE FROM Cache WHERE key = ?", ((name,) for name in names))
            copy.execute("VACUUM")
            self.close()
            remove_database(self._root)
            with self._index.sole_opener(), as_os_errors():
                copy.execute("VACUUM INTO ?", (self._path,))
