"""Read a source file, and decide whether its key can vouch for those bytes later."""

import errno
import os
import stat
import time
from typing import NamedTuple

from dataurl_cache.cache import clock
from dataurl_cache.cache.keys import SourceKey

MAX_SOURCE_BYTES = 1 << 30
SETTLED_AFTER = 2.0


class Snapshot(NamedTuple):
    data: bytes
    key: SourceKey | None
    """None if the file might change again under the same key."""


def read_source(path: str) -> Snapshot:
    """Read a whole file.

    Timestamps are coarse (a second on Lustre), which allows this race:

    1. A file is written, and gets the ctime T.
    2. We read it, and remember its key.
    3. It is rewritten within the same tick: other bytes, but the same size, inode and T.
    4. Every later look-up finds the key of step 2, and serves stale pixels.

    So a key counts only if T was already over two seconds old before the read, and if the file
    was the same after it. A file that changed during the read may be torn, and is read again.
    """
    for _ in range(3):
        started = clock.now()
        with open(path, "rb", buffering=0, opener=_open_without_blocking) as file:
            before = os.fstat(file.fileno())
            check_source(before)
            data = file.readall()
            key = SourceKey.of(path, os.fstat(file.fileno()))
        if key == SourceKey.of(path, before):
            return Snapshot(data, key if started - before.st_ctime > SETTLED_AFTER else None)
    return Snapshot(data, None)


def check_source(status: os.stat_result) -> None:
    """Refuse what would block a read, or never end it."""
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    if status.st_size > MAX_SOURCE_BYTES:
        raise OSError(f"{status.st_size} bytes is over the limit of 1 GiB for a source")


def wait_until_settled(status: os.stat_result) -> None:
    """Wait out the last of a new file's two seconds, so that its key can be remembered."""
    age = clock.now() - status.st_ctime
    if -SETTLED_AFTER <= age <= SETTLED_AFTER:
        time.sleep(SETTLED_AFTER - age + 0.01)


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a plain open of a FIFO waits for a writer
