"""The SQLite file under a `diskcache` store: its locks, its errors, and reading it without writing.

diskcache writes to a database as it opens it. So it cannot serve a read-only directory, a full
disk, or a command that must change nothing. Those go through `ReadOnlyDatabase`.
"""

import errno
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import diskcache

from dataurl_cache.cache.errors import CLEAR, REPAIR, CacheError, log
from dataurl_cache.cache.interruptions import ignoring

T = TypeVar("T")

_LONG_WAIT = 5  # seconds of waiting for a lock, after which the user is told

connections: dict[object, str] = {}
"""The path of each database that this process holds locks on, by whoever holds them."""
# A connection that has crossed a fork makes SQLite in the child believe that it holds the parent's
# locks, so the child must keep away from that database.
_inherited: set[str] = set()
os.register_at_fork(after_in_child=lambda: _inherited.update(connections.values()))


class CorruptDatabase(CacheError):
    """SQLite itself has reported that its file is damaged."""


class NoSpace(OSError):
    """The disk is too full for SQLite to write."""


class _FileState(NamedTuple):
    inode: int
    mtime_ns: int
    size: int
    has_log: bool


class ReadOnlyDatabase:
    """One connection, for any thread. It follows the file if that is replaced."""

    def __init__(self, path: str, *, on_network: bool) -> None:
        self._path = path
        self._on_network = on_network
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._is_immutable = False
        self._connected_to: _FileState | None = None

    def query(self, sql: str, *parameters: str | int) -> list[Any]:
        return self.run(lambda connection: connection.execute(sql, parameters).fetchall()) or []

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """The result of `work`, or None if there is no database yet."""
        return when_unlocked(self._path, lambda: self._attempt(work))

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None
            connections.pop(self, None)

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        with self._lock:
            if self._connection and self._is_outdated():
                self.close()
            try:
                with as_os_errors():
                    self._connection = self._connection or self._connect()
                    return work(self._connection) if self._connection else None
            except CorruptDatabase:
                self.close()
                if self._is_outdated():
                    raise BlockingIOError from None  # it changed under us, so try again
                raise
            finally:
                if self._on_network:  # no process can exit with a file open on a hung FUSE mount
                    self.close()

    def _connect(self) -> sqlite3.Connection | None:
        """Take the better of SQLite's two ways to read.

        `mode=ro` needs a log that is already there, and shares memory with writers, which no other
        host can. `immutable` needs nothing, even on a full disk, but does not see the log.
        """
        # The choice rests on the very state that is remembered. A log that another thread starts
        # a moment later then shows as a change.
        state = self._connected_to = self._file_state()
        if inode_of(self._path) is None or state is None:
            return None
        if state.has_log and not self._on_network:
            with ignoring(PermissionError, NoSpace), as_os_errors():
                return self._open(immutable=False)
        return self._open(immutable=True)

    def _open(self, *, immutable: bool) -> sqlite3.Connection | None:
        self._is_immutable = immutable
        uri = f"file://{quote(os.fsencode(self._path))}?{'immutable=1' if immutable else 'mode=ro'}"
        connection = sqlite3.connect(uri, uri=True, timeout=0, check_same_thread=False)
        has_tables = False
        try:
            has_tables = bool(connection.execute("PRAGMA table_info(Cache)").fetchall())
        finally:
            if not has_tables:
                connection.close()
        if has_tables and not immutable:
            connections[self] = self._path
        return connection if has_tables else None

    def _is_outdated(self) -> bool:
        """Whether we must connect again. An immutable connection sees no change by itself."""
        then = self._connected_to
        now = self._file_state()
        if self._is_immutable or then is None or now is None:
            return then != now
        return then.inode != now.inode

    def _file_state(self) -> _FileState | None:
        try:
            status = os.lstat(self._path)
        except FileNotFoundError:
            return None
        has_log = os.path.exists(f"{self._path}-wal")
        return _FileState(status.st_ino, status.st_mtime_ns, status.st_size, has_log)


def inode_of(path: str) -> int | None:
    """The database's inode, or None if there is none. Raises if it must not be opened."""
    if path in _inherited:
        raise CacheError("it was hung when this process was forked", "restart this process")
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise CacheError(f"{path} is not a regular file", CLEAR)
    return status.st_ino


def when_unlocked(path: str, work: Callable[[], T]) -> T:
    """Repeat `work` until no other process's lock is in its way.

    SQLite's own waiting backs off to 100 ms, which starves one writer among many.
    """
    tell_at: float | None = time.monotonic() + _LONG_WAIT
    while True:
        try:
            return work()
        except BlockingIOError:
            if tell_at and time.monotonic() > tell_at:
                tell_at = None
                log.warning("Waiting for %s, which another process has locked", path)
            time.sleep(0.001)


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except diskcache.Timeout as error:  # diskcache raises it for any failure to begin a transaction
        raise _translated(error.__context__) from None
    except (sqlite3.Error, ValueError) as error:  # a ValueError comes from a damaged row
        raise _translated(error) from error


def _translated(error: BaseException | None) -> OSError:
    code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
    if code.startswith(("BUSY", "LOCKED", "PROTOCOL")):
        return BlockingIOError()
    if code in ("FULL", "IOERR_SHMSIZE", "IOERR_SHMOPEN"):
        return NoSpace(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if code.startswith(("READONLY", "CANTOPEN", "PERM")):
        return PermissionError(errno.EACCES, f"cache.db: {error}")
    if code.startswith(("CORRUPT", "NOTADB")):  # only these two let a database be discarded
        return CorruptDatabase(f"its database is corrupt ({error})", REPAIR)
    return CacheError(f"its database failed ({error})", f"check the disk, or {CLEAR}")
