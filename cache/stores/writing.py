"""Write a file so that no reader sees half of it, with no lock and on any filesystem."""

import errno
import os
import time

from dataurl_cache.cache.interruptions import ignoring

_NO_RENAME = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EXDEV)


class FileWriter:
    """Writes under a temporary name, and then renames.

    Some mounts of object stores cannot rename. There it writes in place from the first refusal on,
    and a reader that comes too early finds a wrong checksum, which is a miss.
    """

    def __init__(self) -> None:
        self._can_rename = True

    def write(self, path: str, data: bytes | bytearray, mtime: float | None = None) -> None:
        if not (self._can_rename and self._write_and_rename(path, data, mtime)):
            self._can_rename = False
            _write(path, os.O_TRUNC, data, mtime)

    def _write_and_rename(self, path: str, data: bytes | bytearray, mtime: float | None) -> bool:
        temporary = f"{path}.{os.urandom(8).hex()}.tmp"
        _write(temporary, os.O_EXCL, data, mtime)
        try:
            os.replace(temporary, path)
        except BaseException as error:
            with ignoring(OSError):
                os.unlink(temporary)
            # In a sticky folder, EPERM means only that the old file is another user's.
            code = getattr(error, "errno", None)
            if code in _NO_RENAME or (code == errno.EPERM and not _is_sticky(path)):
                return False
            raise
        return True


def _write(path: str, flags: int, data: bytes | bytearray, mtime: float | None) -> None:
    flags |= os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(path, flags, 0o666)
    try:
        try:
            os.set_blocking(descriptor, True)  # O_NONBLOCK was only for opening a FIFO
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if mtime is not None and abs(mtime - time.time()) > 1:  # a new file is dated now anyway
                with ignoring(PermissionError):  # some mounts give all files to one owner
                    os.utime(descriptor, (mtime, mtime))
        finally:
            os.close(descriptor)
    except BaseException:
        with ignoring(OSError):
            os.unlink(path)
        raise


def _is_sticky(path: str) -> bool:
    return bool(os.stat(os.path.dirname(path)).st_mode & 0o1000)
