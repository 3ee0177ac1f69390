"""The `diskcache` store, and every way in which diskcache 5.6.3 is kept from doing harm.

diskcache keeps the index and the small records. It is given a connection (see `Database`), so it
never opens, waits, retries or forks by its own rules, and it is given no way to touch a file.
`check`, `in`, `clear` and `FanoutCache` are never used: they trust or delete the wrong things.
"""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import diskcache
from diskcache.core import MODE_BINARY, MODE_RAW

from dataurl_cache.cache.database import CorruptDatabase, Database, NoSpace
from dataurl_cache.cache.keys import VALUES
from dataurl_cache.cache.shards import Shards, is_temporary
from dataurl_cache.cache.store import Listing, Stored
from dataurl_cache.cache.trouble import DamagedRecord

_LARGEST_INLINE = 32 * 1024


class _InFile(NamedTuple):
    """Stands in a row for a record that is a file of its own."""

    size: int = 0


class _BytesDisk:
    """Replaces `diskcache.Disk`, which unpickles keys and values and follows a row's filename.

    Here a key is text and a value is bytes. A file is found from its record's name alone, so no
    filename is ever stored, read or deleted on a row's word.
    """

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def store(self, value: bytes | _InFile, read: bool, key: str) -> tuple[int, int, None, object]:
        if isinstance(value, _InFile):
            return value.size, MODE_BINARY, None, None
        return len(value), MODE_RAW, None, value

    def fetch(self, mode: int, filename: object, value: object, read: bool) -> bytes | _InFile:
        if mode == MODE_BINARY:
            return _InFile()
        return value if mode == MODE_RAW and isinstance(value, bytes) else b""  # fails its checksum


class _Index(diskcache.Cache):  # type: ignore[misc]
    """diskcache's rows on a given connection. A row's tag is its last use."""

    # Pinned, where diskcache would inherit the last opener's. Each would make reads write.
    eviction_policy = "none"
    statistics = 0
    cull_limit = 0
    tag_index = 0

    _con = _sql_retry = None  # diskcache's own connections, and its 60 seconds of retries
    _disk = _BytesDisk()

    def __init__(self, connection: sqlite3.Connection) -> None:
        """Unlike diskcache's, this writes nothing, and so works on a read-only directory."""
        self._con = connection
        self._sql_retry = connection.execute

    def create_tables(self) -> None:
        self._sql("DROP TABLE IF EXISTS Settings")
        # Not our directory, in whose name diskcache would expand `$VAR`. It goes unused.
        super().__init__(os.sep, eviction_policy="none", cull_limit=0)
        del self._disk
        # Nothing expires, so that index gives way to one that spares `sizes` reading the values.
        self._sql("DROP INDEX Cache_expire_time")
        self._sql("CREATE INDEX IF NOT EXISTS Cache_size ON Cache (substr(key, 1, 1), size)")

    def reset(self, key: str, value: object = None, update: bool = True) -> None:
        """Stored settings would go from here to `PRAGMA` and `setattr`. They go nowhere."""

    def close(self) -> None:
        """The connection is the `Database`'s to close."""

    @contextmanager
    def _transact(self, retry: bool = False, filename: None = None) -> Iterator[Any]:
        """The transaction is the `Database`'s, and files that rows name are left alone."""
        yield self._sql, lambda filename: None


class DiskStore:
    """A `Store` with exact accounting, for one host."""

    def __init__(self, root: str, *, read_only: bool, on_network: bool) -> None:
        self._files = Shards(root)
        self._database = Database(
            root,
            lambda connection: _Index(connection).create_tables(),
            read_only=read_only,
            on_network=on_network,
        )

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        value, used = self._row(name)
        if isinstance(value, bytes):
            return Stored(value[:at_most], used)
        if value is None and not name.startswith(VALUES):
            return None
        # A file may have outlived its row, by a kill or a lost database. It is reported as never
        # used, so that `touch` takes it back.
        if file := self._files.read(name, at_most):
            return Stored(file.record, used)
        if value is not None and self._row(name) == (value, used):  # not a deletion under way
            raise DamagedRecord(name, "its file is missing")
        return None

    def put(self, records: Mapping[str, bytes], used: float) -> None:
        rows: dict[str, bytes | _InFile] = dict(records)
        large = [name for name, record in records.items() if len(record) > _LARGEST_INLINE]

        def set_rows(connection: sqlite3.Connection) -> None:
            for name, value in rows.items():
                _Index(connection).set(name, value, tag=used)

        try:
            for name in large:
                self._files.write(name, records[name], used)
                rows[name] = _InFile(len(records[name]))
            self._database.write(set_rows)
        except OSError:
            for name in large:
                with suppress(OSError):
                    self._files.remove(name)
            raise

    def touch(self, name: str, used: float) -> None:
        def touch_row(connection: sqlite3.Connection) -> None:
            update = connection.execute("UPDATE Cache SET tag = ? WHERE key = ?", (used, name))
            if not update.rowcount and (size := self._files.size(name)):
                _Index(connection).set(name, _InFile(size), tag=used)

        self._database.write(touch_row)

    def delete(self, names: Collection[str]) -> None:
        def delete_rows(connection: sqlite3.Connection) -> None:
            connection.executemany("DELETE FROM Cache WHERE key = ?", ((name,) for name in names))

        # Rows go first, so that no reader finds one without its file. On a full disk that fails,
        # and if the files make no room for a journal either, the database is rewritten.
        deleted = self._write_if_room(delete_rows)
        for name in names:
            self._files.remove(name)
        if not deleted and not self._write_if_room(delete_rows):
            self._database.rewrite(delete_rows)

    def scan(self, prefix: str = "") -> Iterator[Listing]:
        # In pages, so that no read stays open while the caller writes.
        page = (
            "SELECT key, CAST(total(size) AS INTEGER), total(tag) FROM Cache"
            " WHERE key > ? AND key < ? GROUP BY key ORDER BY key LIMIT 1000"
        )
        after = prefix
        while rows := self._query(page, after, prefix + "~"):
            yield from map(Listing._make, rows)
            after = rows[-1][0]

    def sizes(self, kind: str) -> list[int]:
        query = "SELECT CAST(ifnull(size, 0) AS INTEGER) FROM Cache WHERE substr(key, 1, 1) = ?"
        return [size for (size,) in self._query(query, kind)]

    def usage(self) -> int:
        rows = self._query("SELECT total(value) FROM Settings WHERE key = 'size'")
        return int(rows[0][0]) if rows else 0

    def orphans(self) -> Iterator[Listing]:
        for file in self._files.scan():
            if is_temporary(file.name) or self._row(file.name)[0] is None:
                yield file

    def check(self, *, repair: bool) -> str | None:
        try:
            faults = [row[0] for row in self._query("PRAGMA integrity_check(1)")]
        except CorruptDatabase as error:
            faults = [str(error.__cause__)]
        if faults in ([], ["ok"]):
            return None
        if repair:
            self._database.discard()
        return "the database is corrupt: " + " ".join(faults[0].split())

    def close(self) -> None:
        self._database.close()

    def _row(self, name: str) -> tuple[bytes | _InFile | None, float]:
        row = self._database.read(lambda connection: _Index(connection).get(name, tag=True))
        value, used = row or (None, None)
        return value, used if isinstance(used, float | int) else 0.0

    def _query(self, sql: str, *parameters: str) -> list[Any]:
        return self._database.read(lambda db: db.execute(sql, parameters).fetchall()) or []

    def _write_if_room(self, work: Callable[[sqlite3.Connection], None]) -> bool:
        try:
            self._database.write(work)
        except NoSpace:
            return False
        return True
