"""Records as files, in folders named after their first three characters."""

import errno
import math
import os
import re
import stat
from collections.abc import Callable, Iterator

from dataurl_cache.cache.errors import CacheError, DamagedRecord
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import IMAGES, KINDS, NAME_PATTERN
from dataurl_cache.cache.stores import Bulk, Listing, Stored
from dataurl_cache.cache.stores.writing import FileWriter

SHARDS = [f"{kind}{byte:02x}" for byte in range(256) for kind in KINDS]
DATABASE = "cache.db"
REFERENCES = "images"
"""Beside the stores: the folder of image files, which is all that a server needs to read."""
_OURS = re.compile(rf"(?:{NAME_PATTERN})(?:\.[0-9a-f]{{16}}\.tmp)?")
_LARGEST_SMALL = 32 << 10  # no source record is larger, even with the longest path
_TO_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_GONE = (errno.ENOENT, errno.ESTALE)


def is_temporary(name: str) -> bool:
    return name.endswith(".tmp")


def is_reference_file(name: str) -> bool:
    """Whether this is a file that a reference can name."""
    return name.startswith(IMAGES) and not is_temporary(name)


def remove_database(root: str) -> int:
    """Returns the bytes freed. Safe beside other processes, which notice on their next use."""
    freed = 0
    for ending in ("-wal", "-shm", ""):
        with ignoring(FileNotFoundError):
            path = f"{root}/{DATABASE}{ending}"
            size = os.lstat(path).st_size
            os.unlink(path)
            freed += size
    return freed


def _status(name: str, folder: int) -> os.stat_result | None:
    """The file's status, or None if it has gone or is a folder."""
    try:
        status = os.lstat(name, dir_fd=folder)
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise
    return None if stat.S_ISDIR(status.st_mode) else status


def _read(descriptor: int, name: str, at_most: int | None) -> Stored:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise DamagedRecord(name, "it is not a regular file")
    os.set_blocking(descriptor, True)  # O_NONBLOCK was only for opening a FIFO
    size = min(status.st_size, at_most or status.st_size)
    pieces = []
    while size and (piece := os.read(descriptor, size)):
        pieces.append(piece)
        size -= len(piece)
    return Stored(b"".join(pieces), status.st_mtime)


class Shards:
    """Touches only files with names of our making, and follows no link out of `root`."""

    def __init__(self, root: str) -> None:
        self._writer = FileWriter()
        self._root = root
        self._images = f"{os.path.dirname(root)}/{REFERENCES}"
        self._seen: set[str] = set()  # shards known to be folders, which saves a check on each read
        self._listed: dict[str, os.DirEntry[str]] | None = None

    def read(self, name: str, at_most: int | None = None) -> Stored | None:
        if name[:3] not in self._seen and not self._is_known(name[:3]):
            return None
        for _ in range(2):  # on NFS a replaced file's handle goes stale; opening again renews it
            try:
                descriptor = os.open(self._path(name), _TO_READ)
                try:
                    return _read(descriptor, name, at_most)
                finally:
                    os.close(descriptor)
            except OSError as error:
                if error.errno in (errno.ELOOP, errno.EISDIR):
                    raise DamagedRecord(name, "it is not a regular file") from None
                if error.errno not in _GONE:
                    raise
                if error.errno == errno.ENOENT:
                    break
        return None

    def exists(self, name: str) -> bool:
        return os.access(self._path(name), os.F_OK, follow_symlinks=False)

    def write(self, name: str, record: bytes | bytearray, used: float) -> None:
        for _ in range(4):
            with ignoring(FileNotFoundError):  # `clear` took the folder, or the temporary file
                if name[:3] in self._seen:
                    return self._writer.write(self._path(name), record, used)
            self._make_folder(name[:3])
        return self._writer.write(self._path(name), record, used)

    def touch(self, name: str, used: float) -> None:
        with ignoring(FileNotFoundError):
            try:
                os.utime(self._path(name), (used, used), follow_symlinks=False)
            except PermissionError:  # only the owner may choose the time; any writer may say "now"
                os.utime(self._path(name), follow_symlinks=False)

    def remove(self, name: str) -> int:
        """Returns the bytes freed."""
        size = self.size(name)
        if size is not None:
            with ignoring(FileNotFoundError):
                os.unlink(self._path(name))
                return size
        return 0

    def size(self, name: str) -> int | None:
        if _OURS.fullmatch(name) and self._is_folder(name[:3]):
            with ignoring(FileNotFoundError):
                return os.lstat(self._path(name)).st_size
        return None

    def existing(self) -> list[str]:
        """The shards that have a folder, or something else by that name."""
        names: set[str] = set()
        for parent in (self._root, self._images):
            with ignoring(FileNotFoundError):
                names.update(os.listdir(parent))
        return [shard for shard in SHARDS if shard in names]

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        """List the records, and the temporary files too."""
        for folder, names in self._folders(prefix):
            for name in filter(wanted, names):
                if status := _status(name, folder):
                    yield Listing(name, status.st_size, status.st_mtime)

    def sizes(self, kind: str) -> Iterator[tuple[str, int, int]]:
        files = self.scan(kind, lambda name: not is_temporary(name))
        return ((name, size, 1) for name, size, _ in files)

    def read_all(self, kind: str, with_use: bool) -> Iterator[Bulk]:
        for folder, names in self._folders(kind):
            for name in names:
                if name.endswith(".tmp"):
                    continue
                try:
                    descriptor = os.open(name, _TO_READ, dir_fd=folder)
                    try:
                        record = os.read(descriptor, _LARGEST_SMALL)
                        used = os.fstat(descriptor).st_mtime if with_use else math.nan
                    finally:
                        os.close(descriptor)
                except (FileNotFoundError, IsADirectoryError):
                    continue
                except OSError:  # the caller then tries `read`, which reports the cause
                    yield name, None, 0
                else:
                    yield name, record if len(record) < _LARGEST_SMALL else None, used

    def _folders(self, prefix: str) -> Iterator[tuple[int, list[str]]]:
        """Each shard's open folder and our files in it. A name is quicker to open than a path."""
        for shard in self.existing() if len(prefix) < 3 else [prefix[:3]]:
            if not shard.startswith(prefix[:3]):
                continue
            try:
                folder = os.open(self._folder(shard), _TO_READ | os.O_DIRECTORY)
            except OSError as error:
                if error.errno in (*_GONE, errno.ELOOP, errno.ENOTDIR):
                    continue
                raise
            try:
                start = max(prefix, shard, key=len)
                names = filter(_OURS.fullmatch, os.listdir(folder))
                yield folder, [name for name in names if name.startswith(start)]
            finally:
                os.close(folder)

    def _path(self, name: str) -> str:
        return f"{self._folder(name[:3])}/{name}"

    def _folder(self, shard: str) -> str:
        return f"{self._images if shard.startswith(IMAGES) else self._root}/{shard}"

    def _is_known(self, shard: str) -> bool:
        """Whether the shard has a folder. One listing answers that for all that exist already."""
        if self._listed is None:
            self._listed = {}
            with ignoring(OSError), os.scandir(self._root) as listing:
                self._listed = {each.name: each for each in listing}
        listed = self._listed.pop(shard, None)
        if listed and listed.is_dir(follow_symlinks=False):
            self._seen.add(shard)
        return shard in self._seen or self._is_folder(shard)

    def _is_folder(self, shard: str) -> bool:
        with ignoring(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(self._folder(shard)).st_mode):
                self._seen.add(shard)
                return True
        return False

    def _make_folder(self, shard: str) -> None:
        if shard.startswith(IMAGES):
            with ignoring(FileExistsError):
                os.mkdir(self._images)
        try:
            os.mkdir(self._folder(shard))
        except FileExistsError:
            if not self._is_folder(shard):
                raise CacheError(f"{self._folder(shard)} is not a folder", "remove it") from None
        self._seen.add(shard)
