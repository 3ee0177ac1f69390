"""The `diskcache` store: an index in SQLite, which also holds the small records.

diskcache makes the tables, with the triggers that count their bytes. Rows are read and written
here, because diskcache 5.6.3 would unpickle them, follow their filenames out of the directory and
obey their settings. A large record's file is found from the record's name alone.
"""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import diskcache
from diskcache.core import MODE_BINARY, MODE_RAW

from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.keys import ENTRIES
from dataurl_cache.cache.stores import Bulk, Listing, Stored, Usage
from dataurl_cache.cache.stores.database import CorruptDatabase, Database, NoSpace
from dataurl_cache.cache.stores.shards import Shards, is_temporary
from dataurl_cache.cache.trouble import DamagedRecord

_LARGEST_INLINE = 32 * 1024
# A row's tag is its record's last use. A record that is a file has a row with no value.
_SET_ROW = """
    INSERT INTO Cache (key, raw, tag, size, mode, value) VALUES (?, 1, ?, ?, ?, ?)
    ON CONFLICT (key, raw) DO UPDATE SET tag = excluded.tag, size = excluded.size,
        mode = excluded.mode, value = excluded.value, filename = NULL, expire_time = NULL
"""
_RECORD_AND_USE = f"""
    CASE WHEN mode = {MODE_BINARY} THEN NULL ELSE ifnull(CAST(value AS BLOB), x'') END,
    ifnull(CAST(tag AS REAL), 0)
"""
_GET_ROW = f"SELECT {_RECORD_AND_USE} FROM Cache WHERE key = ? AND raw = 1"
_PAGE_OF_ROWS = f"""
    SELECT rowid, key, {_RECORD_AND_USE} FROM Cache NOT INDEXED
    WHERE rowid > ? AND substr(key, 1, 1) = ? AND raw = 1 ORDER BY rowid LIMIT 500
"""


class _Tables(diskcache.Cache):  # type: ignore[misc]
    """Has diskcache make its tables on our connection, and do nothing else."""

    _con = _sql_retry = None  # hide diskcache's own connection, and its 60 seconds of retries
    eviction_policy, tag_index = "none", 0

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._con, self._sql_retry = connection, connection.execute
        connection.execute("DROP TABLE IF EXISTS Settings")
        # diskcache needs a directory, but never uses it here. In ours, it would expand any `$VAR`.
        super().__init__(os.sep, eviction_policy="none", cull_limit=0)
        # Nothing expires, so that index is useless. The new one lets `sizes` skip the table.
        connection.execute("DROP INDEX Cache_expire_time")
        connection.execute(
            "CREATE INDEX IF NOT EXISTS Cache_size ON Cache (substr(key, 1, 1), size)"
        )

    def reset(self, key: str, value: object = None, update: bool = True) -> None:
        """Do nothing, where diskcache would pass stored settings to `PRAGMA` and `setattr`."""

    def close(self) -> None:
        """The connection is the `Database`'s to close."""


class DiskStore:
    """A `Store` with exact accounting, for one host."""

    batches_up_to = _LARGEST_INLINE

    def __init__(self, root: str, *, read_only: bool, on_network: bool, guard: Guard) -> None:
        self._files = Shards(root)
        self._database = Database(root, _Tables, guard, read_only=read_only, on_network=on_network)

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        rows = self._query(_GET_ROW, name)
        inline, used = rows[0] if rows else (None, 0.0)
        if inline is not None:
            return Stored(inline[:at_most], used)
        if not rows and not name.startswith(ENTRIES):
            return None
        # A file may have outlived its row, by a kill or a lost database. It is reported as never
        # used, so that `touch` gives it a row again.
        if file := self._files.read(name, at_most):
            return Stored(file.record, used)
        if rows and self._query(_GET_ROW, name) == rows:  # so it is not a deletion under way
            raise DamagedRecord(name, "its file is missing")
        return None

    def get_small(self, name: str) -> bytes | None:
        stored = self.get(name)
        return stored and stored.record

    def put(self, records: Mapping[str, bytes], used: float) -> None:
        large = {name for name, record in records.items() if len(record) > _LARGEST_INLINE}
        rows = [
            (name, used, len(data), *((MODE_BINARY, None) if name in large else (MODE_RAW, data)))
            for name, data in records.items()
        ]
        try:
            for name in large:
                self._files.write(name, records[name], used)
            self._database.write(lambda connection: connection.executemany(_SET_ROW, rows))
        except OSError:
            for name in large:
                with suppress(OSError):
                    self._files.remove(name)
            raise

    def touch(self, name: str, used: float) -> None:
        def touch_row(connection: sqlite3.Connection) -> None:
            update = connection.execute("UPDATE Cache SET tag = ? WHERE key = ?", (used, name))
            if not update.rowcount and (size := self._files.size(name)):
                connection.execute(_SET_ROW, (name, used, size, MODE_BINARY, None))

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

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        # In pages, so that no read stays open while the caller writes. Names alone come from the
        # index, while a row's other fields cost a look into the table.
        names = "SELECT key FROM Cache WHERE key > ? AND key < ? ORDER BY key LIMIT 500"
        fields = "SELECT key, CAST(total(size) AS INTEGER), total(tag) FROM Cache WHERE key IN"
        after = prefix
        while page := self._query(names, after, prefix + "~"):
            if chosen := [name for (name,) in page if wanted(name)]:
                query = f"{fields} ({','.join('?' * len(chosen))}) GROUP BY key"
                yield from map(Listing._make, self._query(query, *chosen))
            after = page[-1][0]

    def read_all(self, kind: str, *, with_use: bool = False) -> Iterator[Bulk]:
        after = 0
        while rows := self._query(_PAGE_OF_ROWS, after, kind):
            yield from (row[1:] for row in rows)
            after = rows[-1][0]

    def sizes(self, kind: str) -> Iterator[tuple[int, int]]:
        query = (
            "SELECT CAST(ifnull(size, 0) AS INTEGER), count(*) FROM Cache"
            " WHERE substr(key, 1, 1) = ? GROUP BY size"
        )
        return iter(self._query(query, kind))

    def usage(self) -> Usage:
        rows = self._query("SELECT total(value) FROM Settings WHERE key = 'size'")
        return Usage(int(rows[0][0]) if rows else 0, 0)

    def measure(self, keep_going: Callable[[], bool]) -> None:
        """The triggers keep the count exact."""

    def orphans(self) -> Iterator[Listing]:
        for file in self._files.scan():
            if is_temporary(file.name) or not self._query(_GET_ROW, file.name):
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

    def _query(self, sql: str, *parameters: str | int) -> list[Any]:
        return self._database.read(lambda db: db.execute(sql, parameters).fetchall()) or []

    def _write_if_room(self, work: Callable[[sqlite3.Connection], None]) -> bool:
        try:
            self._database.write(work)
        except NoSpace:
            return False
        return True
