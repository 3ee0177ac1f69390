"""Which kind of filesystem holds a path, and whether a `diskcache` store can be written there."""

import functools
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from dataurl_cache.cache.errors import CLEAR, CacheError
from dataurl_cache.cache.interruptions import raise_if_interruption

MOUNT_TABLE = Path("/proc/self/mounts")
LOCAL = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "zfs", "f2fs", "jfs", "nilfs2"),
    *("reiserfs", "tmpfs", "ramfs", "rootfs", "overlay"),
)
"""Network filesystems are too many to list, so any that is not here may be one."""
_SWITCH = f"{CLEAR} to make it a `files` store, or set DATAURL_CACHE_DIR to a new directory"


def filesystem_of(path: str) -> str:
    """The type of the filesystem that holds `path`, or would. It is "unknown" without /proc."""
    real = Path(os.path.realpath(path))  # this comes first, since it may cause an automount
    try:
        lines = MOUNT_TABLE.read_bytes().splitlines()
    except OSError as error:
        raise_if_interruption(error)
        lines = []
    types = {}
    for line in lines:
        _, escaped, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        types[os.fsdecode(point)] = os.fsdecode(kind)  # a later mount hides an earlier one
    return next((types[p] for p in map(str, (real, *real.parents)) if p in types), "unknown")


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
            connection.execute('SELECT "text"')  # diskcache's triggers quote strings like this
    except sqlite3.OperationalError:
        return "was built with SQLITE_DQS=0"
    return None


def shared_filesystem(path: str) -> str | None:
    """The type of the filesystem that holds `path`, unless it is known to be local."""
    kind = filesystem_of(path)
    return None if kind in LOCAL else kind
