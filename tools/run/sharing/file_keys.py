"""Describe a file that another program is going to open by its path."""

import os
import stat
from collections.abc import Hashable

import xxhash

from dataurl_cache._sources.base import MAX_SOURCE_BYTES
from dataurl_cache._sources.stamps import stamp_of, trust_in
from dataurl_cache.cache import clock
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import hint_of_file

_CHUNK = 1 << 20
_NO_FILE = "an input is a URL, or names no file that can be read"


class NamedFile:
    """A file's content, which is read again only if its stamp cannot show that it is unchanged."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stamp: str | None = None
        self._digest = ""

    def hint(self) -> Hashable:
        self._status()
        with ignoring(OSError), open(self._path, "rb", buffering=0) as file:
            return hint_of_file(file)
        raise Unshareable(_NO_FILE)

    def key(self) -> str:
        stamp = self.trusted_stamp()
        if stamp is None or stamp != self._stamp:
            self._digest = self._read_digest()
            self._stamp = stamp
        return self._digest

    def trusted_stamp(self) -> str | None:
        """None if the file might change without showing it, as a very new one can."""
        status = self._status()
        trust = trust_in(self._path, status)
        if trust is None or clock.now() <= status.st_ctime + trust.settles_after:
            return None
        if not trust.needs_open:
            return stamp_of(status)
        with ignoring(OSError), open(self._path, "rb", buffering=0) as file:
            return stamp_of(os.fstat(file.fileno()))
        return None

    def _status(self) -> os.stat_result:
        """Only a regular file is opened. Reading a pipe would take away what the program needs."""
        with ignoring(OSError, ValueError):
            status = os.stat(self._path)
            if stat.S_ISREG(status.st_mode):
                if status.st_size > MAX_SOURCE_BYTES:
                    raise Unshareable("a file is over 1 GiB")
                return status
        raise Unshareable(_NO_FILE)

    def _read_digest(self) -> str:
        digest = xxhash.xxh3_128()
        with ignoring(OSError), open(self._path, "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
            return digest.hexdigest()
        raise Unshareable(_NO_FILE)
