"""A cache directory: its layout, its kind of store and its size limit."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from dataurl_cache.cache.errors import CacheError, ErrorLog, log
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import IMAGE_PATTERN
from dataurl_cache.cache.mounts import diskcache_obstacle, load_diskcache, shared_filesystem
from dataurl_cache.cache.stores import WholeStore
from dataurl_cache.cache.stores.files import FileStore
from dataurl_cache.cache.stores.ledger import Ledger
from dataurl_cache.cache.stores.shards import REFERENCES
from dataurl_cache.cache.stores.writing import FileWriter

DEFAULT_MAX_SIZE = 50 << 30
STORES = ("files", "diskcache")
"""If two hosts race to make a cache and choose differently, the earlier kind here wins."""
_VERSION = "v1"
_TAG = "CACHEDIR.TAG"
_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache made by dataurl-cache.\n"
_REFERENCE_PATH = re.compile(rf"/{_VERSION}/{REFERENCES}/i[0-9a-f]{{2}}/{IMAGE_PATTERN}$")
_RECORDS = re.compile(
    rf"(.*)/{_VERSION}/(files|diskcache|{REFERENCES})/([isv][0-9a-f]{{2}}|cache\.db.*)"
)


class Space(NamedTuple):
    """The most bytes that a cache may hold, and may still add."""

    limit: int
    free: int
    """How much of the disk is available to the cache."""


class Directory:
    """The place of a cache, which may not exist yet."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._base = f"{path}/{_VERSION}"
        self.references = f"{self._base}/{REFERENCES}"
        self._writer = FileWriter()

    def path_of(self, image_name: str) -> str:
        return f"{self.references}/{image_name[:3]}/{image_name}"

    def stamp_of(self, image_name: str) -> object:
        """The stamp of a reference's file, or None if there is no such file."""
        with ignoring(OSError):
            status = os.stat(self.path_of(image_name))
            return status.st_size, status.st_ctime_ns, status.st_ino
        return None

    def folder_for(self, name: str) -> str:
        """A folder inside the cache for files that are not records, such as reports."""
        return f"{self._base}/{name}"

    def kind(self) -> str | None:
        """The kind of store, if there is one. It is the folder's name, which cannot be damaged."""
        if not self.is_ours():
            self._check_vacant()
            return None
        for kind in STORES:
            with ignoring(FileNotFoundError):
                os.stat(self.root(kind))
                return kind
        return None

    def root(self, kind: str) -> str:
        return f"{self._base}/{kind}"

    def create(self, store: str, max_size: int | None) -> None:
        """Make the cache if there is none, and raise its limit to an explicit `max_size`."""
        kind = self.kind()
        if kind is None:
            _make_private(Path(self.path))
            # vLLM refuses every image while the folder that it may read does not exist.
            os.makedirs(self.references, exist_ok=True)
            tag(self._base if self._holds_other_files() else self.path)
        recorded = self._recorded_limit()
        if max_size is not None and (recorded is None or max_size > recorded):
            self.set_limit(max_size)
        elif recorded is None and kind is None:
            self.set_limit(DEFAULT_MAX_SIZE)
        if kind is None:
            usable = store != "files" and not diskcache_obstacle(self.path)
            os.makedirs(self.root("diskcache" if usable else "files"), exist_ok=True)
            if not usable:
                with ignoring(OSError):  # a store without a ledger is measured later
                    ledger = Ledger(self.root("files"))
                    ledger.record(0, ledger.balance()._replace(added=0))

    def open(self, kind: str, *, read_only: bool) -> WholeStore:
        """Open the store, without writing anything."""
        if kind == "files":
            return FileStore(self.root(kind))
        obstacle = diskcache_obstacle(self.path)
        if obstacle and not (read_only and load_diskcache()):
            raise obstacle
        from dataurl_cache.cache.stores.diskcache import DiskStore

        refusal = obstacle or OSError("it is open only for reading") if read_only else None
        on_network = bool(obstacle and shared_filesystem(self.path))
        return DiskStore(self.root(kind), refusal=refusal, on_network=on_network)

    def open_for_use(
        self, store: str, max_size: int | None, errors: ErrorLog, *, read_only: bool
    ) -> WholeStore:
        """Make the cache if need be, and open it for as much as it allows."""
        kind = self.kind()
        if not read_only and (kind is None or max_size is not None):
            try:
                self.create(store, max_size)
            except OSError as error:
                if kind is None:
                    raise
                errors.report(error)  # the limit was not raised, but hits can be served
            kind = kind or self.kind()
        if kind is None:
            raise CacheError("it does not exist", "check DATAURL_CACHE_DIR, or warm the cache")
        if not read_only:
            with ignoring(OSError):
                self._untag_other_files()
        if store not in ("auto", kind):
            errors.warn(
                CacheError(
                    f"it is a {kind} store, although {store} was asked for",
                    "a directory keeps its kind, and diskcache must be installed and on local disk",
                )
            )
        if kind == "diskcache" and (obstacle := diskcache_obstacle(self.path)):
            errors.warn(obstacle)
            read_only = True
        opened = self.open(kind, read_only=read_only)
        log.info("caching data URLs in %s (%s store)", self.path, kind)
        return opened

    def space(self) -> Space:
        disk = shutil.disk_usage(self.path)
        limit = self.limit()
        if not disk.total:  # some FUSE filesystems report no size
            return Space(limit, limit)
        return Space(limit, disk.free - min(disk.total // 20, 2 << 30))

    def limit(self) -> int:
        recorded = self._recorded_limit()
        return DEFAULT_MAX_SIZE if recorded is None else recorded

    def set_limit(self, max_size: int) -> None:
        self._writer.write(f"{self._base}/max_size", b"%d\n" % max_size)

    def is_ours(self) -> bool:
        """Whether we made the store's folder. One sign is enough, as any may be lost."""
        if has_our_tag(self.path) or has_our_tag(self._base):
            return True
        return self._recorded_limit() is not None

    def _check_vacant(self) -> None:
        """Raise if someone else's files are where the store would be, or that cannot be told."""
        with ignoring(FileNotFoundError):
            os.listdir(self._base)
        names = (name for _, _, names in os.walk(self._base) for name in names)
        # Another process may be making the cache right now. It writes the tag before anything else.
        if any(not is_tag(name) for name in names) and not self.is_ours():
            raise CacheError(
                f"its folder {_VERSION} holds files that are not a cache's, and is not touched",
                "set DATAURL_CACHE_DIR (or --cache-dir) to a new directory",
            )

    def _holds_other_files(self) -> bool:
        return any(name != _VERSION and not is_tag(name) for name in os.listdir(self.path))

    def _untag_other_files(self) -> None:
        """Move the tag into our own folder, so that backups do not skip the user's files."""
        if self._holds_other_files() and has_our_tag(self.path):
            tag(self._base)
            untag(self.path)

    def _recorded_limit(self) -> int | None:
        try:
            return int(Path(self._base, "max_size").read_bytes())
        except (OSError, ValueError):
            return None


def is_reference_path(path: str) -> bool:
    """Whether a path or URL ends as that of an image file in a cache does."""
    return bool(_REFERENCE_PATH.search(path))


def holds_records(path: str) -> bool:
    """Whether this is a folder of records, or the database, of any cache."""
    inside = _RECORDS.fullmatch(path)
    return inside is not None and Directory(inside[1]).is_ours()


def _make_private(folder: Path) -> None:
    """Make the folder and its missing parents for their owner alone, as an image may be."""
    if not folder.parent.exists():
        _make_private(folder.parent)
    with ignoring(FileExistsError):
        folder.mkdir(0o700)


def tag(folder: str) -> None:
    """The tag tells backup tools to skip the folder, and tells us that we made it."""
    FileWriter().write(f"{folder}/{_TAG}", _TAG_TEXT)


def untag(folder: str) -> None:
    os.unlink(f"{folder}/{_TAG}")


def has_our_tag(folder: str) -> bool:
    try:
        return Path(folder, _TAG).read_bytes() == _TAG_TEXT
    except OSError:
        return False


def is_tag(name: str) -> bool:
    """This is also true of a tag that is still being written, under a temporary name."""
    return name.startswith(_TAG)
