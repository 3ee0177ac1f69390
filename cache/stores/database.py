"""One SQLite connection that outlives forks, locks, corruption and the loss of its file."""

import ctypes
import errno
import fcntl
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from urllib.parse import quote

from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.stores import forks
from dataurl_cache.cache.trouble import CLEAR, REPAIR, CacheError, log

T = TypeVar("T")

_FILES = ("cache.db-wal", "cache.db-shm", "cache.db")
_WRITABLE, _READ_ONLY, _IMMUTABLE = "mode=rw", "mode=ro", "immutable=1"

_inherited_paths: set[str] = set()
"""The databases whose connections could not be closed before this process was forked."""


class CorruptDatabase(CacheError):
    pass


class NoSpace(OSError):
    pass


def remove_database(root: str) -> int:
    """Returns the bytes freed. Safe beside other processes, which notice on their next use."""
    freed = 0
    for name in _FILES:
        with suppress(FileNotFoundError):
            size = os.lstat(f"{root}/{name}").st_size
            os.unlink(f"{root}/{name}")
            freed += size
    return freed


class Database:
    """`cache.db` under `root`. Never open it as a plain file: closing that drops SQLite's locks."""

    def __init__(
        self,
        root: str,
        create_tables: Callable[[sqlite3.Connection], object],
        guard: Guard,
        *,
        read_only: bool,
        on_network: bool,
    ) -> None:
        self._root = root
        self._path = f"{root}/cache.db"
        self._create_tables = create_tables
        self._read_only = read_only
        self._on_network = on_network
        self._connection: sqlite3.Connection | None = None
        self._mode = _WRITABLE
        self._opened: object = None  # `_identity` when the connection was made
        self._locked_out: set[bool] = set()  # has True if a write gave up, False if a read did
        self._guard = guard
        self._lock = threading.RLock()
        self._readers: set[int] = set()
        self._stayed_open = False
        forks.register(self)

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """None if there is no database yet."""
        self._readers.add(threading.get_ident())
        try:
            return self._run(work, write=False)
        except FileNotFoundError:
            return None
        finally:
            self._readers.discard(threading.get_ident())
            # A process cannot exit while it has a file open on a hung FUSE mount.
            if self._on_network and not self._readers:
                self.close()

    def write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """Run `work` in one transaction."""

        def transaction(connection: sqlite3.Connection) -> None:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                work(connection)

        self._run(transaction, write=True)

    def rewrite(self, work: Callable[[sqlite3.Connection], object]) -> None:
        """Like `write`, for a full disk, where no journal fits: edit a copy, and put it back."""
        with self._lock:
            copy = sqlite3.connect(":memory:", isolation_level=None)
            try:
                self.read(lambda connection: connection.backup(copy))
                work(copy)
                copy.execute("VACUUM")
                self.discard()
                with self._sole_opener(), _as_os_errors():
                    self._create_file()
                    copy.execute("VACUUM INTO ?", (self._path,))
            finally:
                copy.close()

    def discard(self) -> None:
        with self._lock:
            self.close()
            remove_database(self._root)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def before_fork(self) -> None:
        self._stayed_open = True
        with suppress(OSError, RuntimeError):
            self._guard.call(self.close)
            self._stayed_open = False

    def in_forked_child(self) -> None:
        """If the disk was hung during the fork, the parent's connection has come along."""
        self._lock = threading.RLock()
        if self._stayed_open:
            # Closing it, even at exit, would touch the disk and could delete the parent's log.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._connection))
            self._connection = None
            if self._mode != _IMMUTABLE:  # SQLite here believes that it holds the parent's locks
                _inherited_paths.add(self._path)

    def _run(self, work: Callable[[sqlite3.Connection], T], *, write: bool) -> T | None:
        """Wait for another process's lock, but only once, and for less long than the guard would.

        SQLite's own waiting backs off to 100 ms, which starves a writer among many, and would keep
        this process's readers out meanwhile.
        """
        started = time.monotonic()
        while True:
            with self._lock:
                try:
                    result = self._attempt(work, write)
                except BlockingIOError:
                    self._check_patience(time.monotonic() - started, write)
                else:
                    self._locked_out -= {write, False}
                    return result
            time.sleep(0.001)

    def _check_patience(self, waited: float, write: bool) -> None:
        patience = 0.75 * self._guard.timeout
        if not patience:
            if waited > 2 and not self._locked_out:
                self._locked_out.add(write)
                log.warning("Waiting for %s, which another process has locked", self._path)
        elif waited > patience or (self._locked_out and not forks.is_under_way()):
            self._locked_out.add(write)
            raise CacheError(
                "its database is locked by another process",
                "caching resumes when that process lets go, or is ended",
            ) from None

    def _attempt(self, work: Callable[[sqlite3.Connection], T], write: bool) -> T | None:
        if self._connection and (
            self._opened != self._identity() or (write and self._mode != _WRITABLE)
        ):
            self.close()
        try:
            with _as_os_errors():
                self._connection = self._connection or self._connect(write)
                return work(self._connection) if self._connection else None
        except CorruptDatabase as error:
            self.close()
            if self._opened != self._identity():
                raise BlockingIOError from None  # it changed under us: try again
            if self._mode != _WRITABLE:
                raise
            remove_database(self._root)
            raise CacheError(
                str(error), "a new one has been started, and fills again as images are used"
            ) from None

    def _identity(self) -> object:
        """Something that changes when the file is replaced, and we must connect again."""
        try:
            status = os.lstat(self._path)
        except FileNotFoundError:
            return None
        if self._mode == _IMMUTABLE:
            return status.st_ino, status.st_mtime_ns, status.st_size, self._has_log()
        return status.st_ino

    def _has_log(self) -> bool:
        return os.path.exists(f"{self._path}-wal")

    def _connect(self, write: bool) -> sqlite3.Connection | None:
        if forks.is_under_way():
            raise BlockingIOError
        if self._path in _inherited_paths:
            raise CacheError("it was hung when this process was forked", "restart this process")
        with self._sole_opener():
            if write:
                self._create_file()
            if not stat.S_ISREG(os.lstat(self._path).st_mode):
                raise CacheError(f"{self._path} is not a regular file", CLEAR)
            writable = not self._read_only and all(
                os.access(path, os.W_OK, effective_ids=True) for path in (self._root, self._path)
            )
            if write:
                if not writable:
                    raise PermissionError(errno.EACCES, "Permission denied", self._path)
                return self._open(_WRITABLE)
            # A reader takes the best mode that works. `mode=ro` needs a log that is already there,
            # and shares memory with writers, which no other host can. `immutable` needs nothing,
            # even on a full disk, but does not see the log.
            if writable or (self._has_log() and not self._on_network):
                with suppress(PermissionError, NoSpace), _as_os_errors():
                    return self._open(_WRITABLE if writable else _READ_ONLY)
            return self._open(_IMMUTABLE)

    def _open(self, mode: str) -> sqlite3.Connection | None:
        self._mode = mode
        self._opened = self._identity()
        connection = sqlite3.connect(
            f"file://{quote(os.fsencode(self._path))}?{mode}",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if mode == _WRITABLE:
                self._prepare(connection)
            if _has_tables(connection):
                return connection
        except BaseException:
            connection.close()
            raise
        connection.close()
        return None

    def _prepare(self, connection: sqlite3.Connection) -> None:
        # Nothing is synced. What a power cut tears fails a check, and is then made again.
        connection.execute("PRAGMA synchronous = OFF")
        new = not _has_tables(connection)
        if new:
            connection.execute("PRAGMA auto_vacuum = FULL")
        connection.execute("PRAGMA journal_mode = WAL")
        if new:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                self._create_tables(connection)
                connection.execute("PRAGMA user_version = 1")

    def _create_file(self) -> None:
        if not os.path.lexists(self._path):
            remove_database(self._root)  # the log of a deleted database must not join the new one
            # Left to itself SQLite would use mode 0644, whatever the umask allows.
            os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))

    @contextmanager
    def _sole_opener(self) -> Iterator[None]:
        """Keeps the three files of one database from being mixed with those of its successor."""
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not self._on_network:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)


def _has_tables(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA user_version").fetchall()[0][0])


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, ValueError) as error:  # a ValueError comes from a damaged row
        raise _translate(error) from error


def _translate(error: Exception) -> OSError:
    code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
    if code.startswith(("BUSY", "LOCKED", "PROTOCOL")):
        return BlockingIOError()
    if code in ("FULL", "IOERR_SHMSIZE", "IOERR_SHMOPEN"):
        return NoSpace(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if code.startswith(("READONLY", "CANTOPEN", "PERM")):
        return PermissionError(errno.EACCES, f"cache.db: {error}")
    if code.startswith(("CORRUPT", "NOTADB")):  # nothing else may get a database discarded
        return CorruptDatabase(f"its database is corrupt ({error})", REPAIR)
    return CacheError(f"its database failed ({error})", f"check the disk, or {CLEAR}")
