"""A local file as a source."""

import errno
import math
import os
import stat
import time

from dataurl_cache._sources.base import Snapshot, Source, check_size
from dataurl_cache._sources.paths import near_miss
from dataurl_cache._sources.stamps import TICK, current_stamp, shows_every_edit, stamp_of, trust_in
from dataurl_cache._sources.urls import redacted, scheme_of
from dataurl_cache.cache import clock
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.cache.records import NO_STAMP

_NEAR_MISS = "which differs in case, Unicode form, spaces or backslashes"
_FETCH_HINT = "`fetch` can list s3, gs, http and https"


class FileSource(Source):
    """A file on any mounted filesystem."""

    has_quick_stamp = True

    def __init__(self, path: str, given: str | None = None, *, trust_stat: bool = True) -> None:
        self.name = path
        self._given = given or path
        self.has_stamp = trust_stat

    @property
    def given(self) -> str:
        """A text that names no file may be a URL with secrets in it, so it is redacted."""
        safe = redacted(self._given)
        return safe if safe == self._given or not os.path.lexists(self.name) else self._given

    @property
    def label(self) -> str:
        return self.name if self.given == self._given and not self._is_url() else self.given

    def stamp(self) -> str | None:
        return current_stamp(self.name) if self.has_stamp else None

    def stamp_covers(self, image_format: str | None) -> bool:
        return shows_every_edit(image_format)

    def read(self, *, settle: bool = False) -> Snapshot:
        """Timestamps are coarse (a second on Lustre), which allows this race:

        1. A file is written, and gets the ctime T.
        2. We read it, and remember its stamp.
        3. It is rewritten within the same tick: other bytes, but the same size, inode and T.
        4. Every later look-up finds the stamp of step 2, and serves stale pixels.

        So a stamp counts only if T had already settled before the read, and if the file was the
        same after it. A file that changed during the read is read again.
        """
        for _ in range(3):
            started = clock.now()
            with open(self.name, "rb", buffering=0, opener=_open_without_blocking) as file:
                before = os.fstat(file.fileno())
                _check(before)
                os.set_blocking(file.fileno(), True)  # otherwise Lustre may end a read early
                trust = trust_in(self.name, before)
                settles_at = before.st_ctime + trust.settles_after if trust else math.inf
                if settle and 0 <= (wait := settles_at - started) <= 2 * TICK:
                    time.sleep(wait + 0.01)
                    started = clock.now()
                data = file.readall()
                stamp = stamp_of(os.fstat(file.fileno()))
            if stamp == stamp_of(before):
                return Snapshot(data, digest_of(data), stamp if started > settles_at else NO_STAMP)
        return Snapshot(data, digest_of(data), None)

    def is_deleted(self) -> bool:
        """True only if its folder still exists, since a login node may lack the job's mounts."""
        try:
            os.stat(self.name)
        except FileNotFoundError:
            return os.path.isdir(os.path.dirname(self.name))
        except (OSError, ValueError):
            pass
        return False

    def named(self, error: Exception) -> Exception:
        if self._is_url():
            cause = f"unsupported scheme {scheme_of(self._given)}:// ({_FETCH_HINT})"
            return FileNotFoundError(errno.ENOENT, cause, self.given)
        if isinstance(error, FileNotFoundError) and (near := near_miss(self.name)):
            spelled = ascii(near) if len(near) != len(self.name) else near
            error = FileNotFoundError(
                errno.ENOENT, f"No such file, but there is {spelled}, {_NEAR_MISS}"
            )
        return super().named(error)

    def _is_url(self) -> bool:
        """Whether it has a scheme, such as `s3`, that `fetch` does not list."""
        return bool(scheme_of(self._given)) and not os.path.lexists(self.name)


def _check(status: os.stat_result) -> None:
    """Refuse what would block a read, or never end it."""
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    check_size(status.st_size)


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a plain open of a FIFO waits for a writer
