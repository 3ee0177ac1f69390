"""A local file as a source."""

import errno
import os
import re
import stat
import time

import pybase64

from dataurl_cache._sources.base import Snapshot, Source, check_size
from dataurl_cache._sources.urls import scheme_of, without_secrets
from dataurl_cache.cache import clock
from dataurl_cache.cache.keys import IMAGE_PATTERN, digest_in, digest_of

_SETTLED_AFTER = 2.0
_REFERENCE = re.compile(rf"/v1/images/i[0-9a-f]{{2}}/{IMAGE_PATTERN}$")
_FETCH_HINT = "`fetch` can list s3, gs, http and https"


class FileSource(Source):
    def __init__(self, path: str, given: str | None = None, *, trust_stat: bool = True) -> None:
        self.name = path
        self.given = given or path
        self._scheme = scheme_of(self.given)  # such as `s3`, if `fetch` does not list it
        if self._scheme:
            self.given = without_secrets(self.given)
        self._trust_stat = trust_stat

    def stamp(self) -> str | None:
        return stamp_of(os.stat(self.name)) if self._trust_stat else None

    def read(self, *, patient: bool = False) -> Snapshot:
        """Timestamps are coarse (a second on Lustre), which allows this race:

        1. A file is written, and gets the ctime T.
        2. We read it, and remember its stamp.
        3. It is rewritten within the same tick: other bytes, but the same size, inode and T.
        4. Every later look-up finds the stamp of step 2, and serves stale pixels.

        So a stamp counts only if T was already over two seconds old before the read, and if the
        file was the same after it. A file that changed during the read is read again.
        """
        for _ in range(3):
            started = clock.now()
            with open(self.name, "rb", buffering=0, opener=_open_without_blocking) as file:
                before = os.fstat(file.fileno())
                _check(before)
                if patient and abs(age := started - before.st_ctime) <= _SETTLED_AFTER:
                    time.sleep(_SETTLED_AFTER - age + 0.01)
                    started = clock.now()
                data = file.readall()
                stamp = stamp_of(os.fstat(file.fileno()))
            if stamp == stamp_of(before):
                settled = started - before.st_ctime > _SETTLED_AFTER
                return Snapshot(data, digest_of(data), stamp if settled else None)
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
        if self._scheme and not os.path.lexists(self.name):
            cause = f"unsupported scheme {self._scheme}:// ({_FETCH_HINT})"
            return FileNotFoundError(errno.ENOENT, cause, self.given)
        return super().named(error)


class ReferenceSource(FileSource):
    """One of our own image files. It has been through a recipe, and is not put through another."""

    @property
    def digest(self) -> str:
        return digest_in(os.path.basename(self.name))

    def finished_url(self) -> str:
        subtype = self.name.rpartition(".")[2]
        return f"data:image/{subtype};base64,{pybase64.b64encode_as_string(self.read_bytes())}"

    def read_bytes(self) -> bytes:
        content, digest, _ = self.read()
        if digest != self.digest:
            raise OSError("this file of the cache is damaged")
        assert isinstance(content, bytes)
        return content


def is_reference(given: object) -> bool:
    return isinstance(given, str) and given.startswith("file://") and bool(_REFERENCE.search(given))


def stamp_of(status: os.stat_result) -> str:
    # `cp -p` and `tar` change only ctime; a retargeted symlink changes only the inode.
    # The device is left out, because it differs between the hosts that share a mount.
    fields = status.st_mtime_ns, status.st_size, status.st_ctime_ns, status.st_ino
    return digest_of(b"%d %d %d %d" % fields)


def _check(status: os.stat_result) -> None:
    """Refuse what would block a read, or never end it."""
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    check_size(status.st_size)


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a plain open of a FIFO waits for a writer
