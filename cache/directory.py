"""A cache directory: its layout, its kind of store and its size limit."""

import functools
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.mounts import shared_filesystem
from dataurl_cache.cache.stores import Store, Usage
from dataurl_cache.cache.stores.file_store import FileStore
from dataurl_cache.cache.stores.writing import FileWriter
from dataurl_cache.cache.trouble import CLEAR, CacheError

DEFAULT_MAX_SIZE = 50 << 30
KINDS = ("files", "diskcache")
"""If two hosts race to make a cache and choose differently, the earlier kind here wins."""
_VERSION = "v1"
_TAG = "CACHEDIR.TAG"
_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache made by dataurl-cache.\n"
_SWITCH = f"{CLEAR} to make it a `files` store, or set DATAURL_CACHE_DIR to a new directory"


def diskcache_is_importable() -> bool:
    try:
        import diskcache  # noqa: F401
    except ImportError:
        return False
    return True


@functools.cache
def _sqlite_fault() -> str | None:
    if sqlite3.sqlite_version_info < (3, 27):
        return "is older than 3.27"
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute('SELECT "text"')  # as diskcache's triggers quote their strings
    except sqlite3.OperationalError:
        return "was built with SQLITE_DQS=0"
    return None


class Directory:
    def __init__(self, path: str) -> None:
        self.path = path
        self._base = f"{path}/{_VERSION}"
        self._writer = FileWriter()

    def kind(self) -> str | None:
        """The kind of store, if there is one. It is the folder's name, which cannot be damaged."""
        for kind in KINDS:
            with suppress(FileNotFoundError):
                os.stat(self.root(kind))
                return kind
        return None

    def root(self, kind: str) -> str:
        return f"{self._base}/{kind}"

    def diskcache_obstacle(self) -> CacheError | None:
        """Why a diskcache store here could not be written."""
        if not diskcache_is_importable():
            return CacheError("diskcache cannot be imported", f"install diskcache, or {_SWITCH}")
        if fault := _sqlite_fault():
            return CacheError(f"a diskcache store is read-only, as this SQLite {fault}", _SWITCH)
        if filesystem := shared_filesystem(self.path):
            return CacheError(
                f"a diskcache store on this {filesystem} mount is read-only, "
                "because SQLite corrupts when hosts share it",
                _SWITCH,
            )
        return None

    def create(self, store: str, max_size: int | None) -> None:
        """Make the cache if there is none, and raise its limit to an explicit `max_size`."""
        kind = self.kind()
        if kind is None:
            os.makedirs(self._base, exist_ok=True)
            # Backup tools skip a tagged folder, so one that holds a user's files is not tagged.
            only_ours = all(name.startswith((_VERSION, _TAG)) for name in os.listdir(self.path))
            self._writer.write(f"{self.path if only_ours else self._base}/{_TAG}", _TAG_TEXT)
        recorded = self._recorded_limit()
        if max_size is not None and (recorded is None or max_size > recorded):
            self.set_limit(max_size)
        elif recorded is None and kind is None:
            self.set_limit(DEFAULT_MAX_SIZE)
        if kind is None:
            usable = store != "files" and not self.diskcache_obstacle()
            os.makedirs(self.root("diskcache" if usable else "files"), exist_ok=True)
            if not usable:
                FileStore(self.root("files")).save_usage(Usage(measured=0, added=0))

    def open(self, kind: str, *, read_only: bool, guard: Guard | None = None) -> Store:
        """Opening writes nothing."""
        if kind == "files":
            return FileStore(self.root(kind))
        obstacle = self.diskcache_obstacle()
        if obstacle and not (read_only and diskcache_is_importable()):
            raise obstacle
        from dataurl_cache.cache.stores.disk_store import DiskStore

        on_network = bool(obstacle and shared_filesystem(self.path))
        return DiskStore(
            self.root(kind), read_only=read_only, on_network=on_network, guard=guard or Guard()
        )

    def limit(self) -> int:
        recorded = self._recorded_limit()
        return DEFAULT_MAX_SIZE if recorded is None else recorded

    def set_limit(self, max_size: int) -> None:
        self._writer.write(f"{self._base}/max_size", b"%d\n" % max_size)

    def _recorded_limit(self) -> int | None:
        try:
            return int(Path(self._base, "max_size").read_bytes())
        except (OSError, ValueError):
            return None
