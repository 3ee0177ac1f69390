"""The small table in which the processes of one user say how much memory they hold and want.

Each process holds a lock on one byte of the table's file for as long as it lives. The kernel
releases that however the process ends, and it shows across containers, where process ids do not.
"""

import errno
import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dataurl_cache.cache.interruptions import ignoring

TABLE = f"/dev/shm/dataurl-cache-claims-{os.geteuid()}"

_TABLE_BYTE = 0  # whoever reads and writes the table holds the lock on this byte
_TRIES = 20


class Claim(NamedTuple):
    """One process's part of its job's budget, in bytes."""

    job: str
    held: int
    granted: int
    wanted: int


class TableIsBusy(Exception):
    """The process that holds the table's lock may be suspended, so nobody waits long for it."""


class ClaimTable:
    """This process's access to the table."""

    def __init__(self) -> None:
        self.own_byte = 1 + int.from_bytes(os.urandom(7))
        self._descriptor = -1
        self._opened: os.stat_result | None = None

    @contextmanager
    def editing(self) -> Iterator[dict[int, Claim]]:
        """The claims of running processes, by their bytes. Changes are written back."""
        descriptor = self._open()
        try:
            self._lock_table(descriptor)
            # Closing any descriptor of the file drops this lock, so it is taken anew each time.
            _try_locking(descriptor, self.own_byte)
            claims = self._read(descriptor)
            yield claims
            text = json.dumps([(byte, *claim) for byte, claim in claims.items()]).encode()
            os.pwrite(descriptor, text, 0)
            os.ftruncate(descriptor, len(text))
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, _TABLE_BYTE)

    def close(self) -> None:
        if self._is_still_open():
            os.close(self._descriptor)
        self._opened = None

    def _open(self) -> int:
        if self._is_still_open() and os.fstat(self._descriptor).st_nlink:
            return self._descriptor
        self.close()
        self._descriptor = os.open(TABLE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._opened = os.fstat(self._descriptor)
        if self._opened.st_uid != os.geteuid():
            self.close()
            raise PermissionError(errno.EPERM, "another user made it", TABLE)
        return self._descriptor

    def _is_still_open(self) -> bool:
        """A job may close all descriptors, and ours may then stand for one of its own files."""
        if self._opened:
            with ignoring(OSError):
                return os.path.samestat(os.fstat(self._descriptor), self._opened)
        return False

    def _lock_table(self, descriptor: int) -> None:
        for _ in range(_TRIES):
            if _try_locking(descriptor, _TABLE_BYTE):
                return
            time.sleep(0.001)
        raise TableIsBusy

    def _read(self, descriptor: int) -> dict[int, Claim]:
        text = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        with ignoring(ValueError, TypeError):  # the table is new, or its last writer was killed
            claims = {byte: Claim(*row) for byte, *row in json.loads(text)}
            claims.pop(self.own_byte, None)
            return {byte: each for byte, each in claims.items() if _is_locked(descriptor, byte)}
        return {}


def _try_locking(descriptor: int, byte: int) -> bool:
    with ignoring(BlockingIOError, PermissionError):
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        return True
    return False


def _is_locked(descriptor: int, byte: int) -> bool:
    if not _try_locking(descriptor, byte):
        return True
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)
    return False
