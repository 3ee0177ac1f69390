"""What can keep a `diskcache` store from being written: its library, SQLite, or the filesystem."""

import functools
import sqlite3
from contextlib import closing

from dataurl_cache.cache.mounts import LOCAL, filesystem_of
from dataurl_cache.cache.trouble import CLEAR, CacheError

_SWITCH = f"{CLEAR} to make it a `files` store, or set DATAURL_CACHE_DIR to a new directory"


def diskcache_obstacle(path: str) -> CacheError | None:
    if not load_diskcache():
        return CacheError("diskcache cannot be imported", f"install diskcache, or {_SWITCH}")
    if fault := _sqlite_fault():
        return CacheError(f"a diskcache store is read-only, as this SQLite {fault}", _SWITCH)
    if filesystem := shared_filesystem(path):
        return CacheError(
            f"a diskcache store on this {filesystem} mount is read-only, "
            "because SQLite corrupts when hosts share it",
            _SWITCH,
        )
    return None


def load_diskcache() -> bool:
    """Import the `diskcache` store. Returns False if its library is not installed."""
    try:
        import dataurl_cache.cache.stores.diskcache  # noqa: F401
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


def shared_filesystem(path: str) -> str | None:
    """The type of the filesystem that holds `path`, unless it is known to be local."""
    return None if (kind := filesystem_of(path)) in LOCAL else kind
