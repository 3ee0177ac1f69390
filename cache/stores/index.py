"""diskcache, made safe to open on a database that anyone may have edited."""

import errno
import fcntl
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import diskcache
from diskcache.core import MODE_BINARY, MODE_RAW

from dataurl_cache.cache.errors import CacheError
from dataurl_cache.cache.stores.database import (
    CorruptDatabase,
    as_os_errors,
    connections,
    inode_of,
    when_unlocked,
)
from dataurl_cache.cache.stores.shards import DATABASE, remove_database

T = TypeVar("T")

_SETTINGS = diskcache.DEFAULT_SETTINGS | {
    "eviction_policy": "none",  # `SizeLimit` evicts. diskcache's policies would make reads write.
    "cull_limit": 0,
    "sqlite_mmap_size": 0,  # with a map, a file that is cut short would kill the process
    "sqlite_synchronous": 0,  # a record torn by a power cut fails its check, and is made again
}


class InFile(NamedTuple):
    """The placeholder in SQLite for a record that is stored in its own file."""

    size: int = 0


class BytesDisk(diskcache.Disk):  # type: ignore[misc]
    """Replaces diskcache's own, which unpickles rows, and reads or deletes any file that one names.

    The store finds a record's file from the record's name, so rows have no filename.
    """

    def __init__(self, directory: str, **settings: object) -> None:
        super().__init__(directory)

    def get(self, key: object, raw: bool) -> object:
        return key

    def store(self, value: bytes | InFile, read: bool, key: object = None) -> tuple[Any, ...]:
        if isinstance(value, InFile):
            return value.size, MODE_BINARY, None, None
        return len(value), MODE_RAW, None, value

    @staticmethod
    def fetch(mode: object, filename: object, value: object, read: bool) -> bytes | InFile:
        if mode == MODE_BINARY:
            return InFile()
        return value if isinstance(value, bytes) else b""  # an empty record fails its checksum

    def remove(self, file_path: object) -> None:
        pass


class _SafeCache(diskcache.Cache):  # type: ignore[misc]
    """A `diskcache.Cache` that takes no setting from its database."""

    def __init__(self, directory: str) -> None:
        try:
            super().__init__(directory, timeout=0, disk=BytesDisk, **_SETTINGS)
        except BaseException:
            self.close()
            raise

    def reset(self, key: str, value: object = diskcache.ENOVAL, update: bool = True) -> Any:
        """Ignore the settings in the database, which diskcache passes to `setattr` and `PRAGMA`."""
        if key in _SETTINGS:
            return super().reset(key, _SETTINGS[key], update=False)
        return super().reset(key) if key in ("count", "size") else None


class _ThisThread(threading.local):
    cache: diskcache.Cache | None = None


class Index:
    """The `diskcache.Cache` under `root`. It is opened at need, and again if its file is replaced.

    diskcache gives each thread a connection, which only that thread can close.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._path = f"{root}/{DATABASE}"
        self._opening = threading.Lock()
        self._closing = threading.Lock()
        self._opened: tuple[diskcache.Cache | None, int | None] = None, None
        """The cache, and the inode of its file."""
        self._this_thread = _ThisThread()

    def get(self, name: str) -> tuple[bytes | InFile | None, Any]:
        """A row's value and tag. Reading does not make a database where there is none."""
        row = self._run(lambda cache: cache.get(name, tag=True), create=False)
        return row or (None, None)

    def write(self, work: Callable[[diskcache.Cache], object]) -> None:
        def transaction(cache: diskcache.Cache) -> None:
            with cache.transact():
                work(cache)

        self._run(transaction, create=True)

    def close(self) -> None:
        if (cache := self._this_thread.cache) is not None:
            with self._closing:  # SQLite removes its log only if connections close one at a time
                cache.close()
        self._this_thread.cache = None
        connections.pop((self, threading.get_ident()), None)

    @contextmanager
    def sole_opener(self) -> Iterator[int]:
        """Make sure that the file exists, and keep other processes from opening it meanwhile.

        Otherwise the log of a deleted database could join its successor. Yields the open folder.
        """
        folder = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if inode_of(self._path) is None:
                remove_database(self._root)
                # Left to itself SQLite would use mode 0644, whatever the umask allows.
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            yield folder
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)
            os.close(folder)

    def _run(self, work: Callable[[diskcache.Cache], T], *, create: bool) -> T | None:
        return when_unlocked(self._path, lambda: self._attempt(work, create))

    def _attempt(self, work: Callable[[diskcache.Cache], T], create: bool) -> T | None:
        inode = inode_of(self._path)
        if inode is None and not create:
            return None
        try:
            with as_os_errors():
                return work(self._cache_of(inode))
        except BlockingIOError:
            raise
        except CorruptDatabase as error:
            with self._opening:
                if inode == inode_of(self._path):  # otherwise someone else has replaced it already
                    remove_database(self._root)
                    self._opened = None, None
            self.close()
            remedy = "a new one has been started, and fills again as images are used"
            raise CacheError(str(error), remedy) from None
        except OSError:
            with self._opening:
                was_replaced = inode != inode_of(self._path)
                self._opened = None, None
            self.close()
            if was_replaced:  # another thread may just have found it corrupt
                raise BlockingIOError from None
            raise

    def _cache_of(self, inode: int | None) -> diskcache.Cache:
        cache, opened_inode = self._opened
        if cache is None or inode != opened_inode:
            self.close()
            with self._opening:
                cache, opened_inode = self._opened
                if cache is None or inode_of(self._path) != opened_inode:
                    connections[self, threading.get_ident()] = self._path
                    cache, _ = self._opened = self._open()
        if cache is not self._this_thread.cache:
            if self._this_thread.cache is not None:
                self._this_thread.cache.close()
            self._this_thread.cache = cache
            connections[self, threading.get_ident()] = self._path
        return cache

    def _open(self) -> tuple[diskcache.Cache, int | None]:
        with self.sole_opener() as folder:
            for path in (self._root, self._path):
                if not os.access(path, os.W_OK, effective_ids=True):
                    raise PermissionError(errno.EACCES, "Permission denied", path)
            # diskcache would expand any `$NAME` in the folder's own path.
            kept = os.dup(folder)
            try:
                cache = _SafeCache(f"/proc/self/fd/{kept}")
            except BaseException:
                os.close(kept)
                raise
            weakref.finalize(cache, os.close, kept).atexit = False
            return cache, inode_of(self._path)
