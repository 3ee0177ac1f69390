"""The one rule for when a file's stamp is trusted: a hit is never staler than a read would be.

Where this module gives no stamp, the file is read and hashed, which costs far less than an encode.
"""

import os
import time
from typing import NamedTuple

from dataurl_cache.cache.keys import digest_of
from dataurl_cache.cache.mounts import LOCAL, filesystem_of

TICK = 2.0
"""Seconds within which a file can be written twice and keep its times."""

_CLOCK_SKEW = 300.0  # seconds by which a file server's clock may be behind; Kerberos allows no more
_MOUNTS_LAST = 1.0  # seconds for which a device is taken to keep its kind of filesystem
_COMPRESSED = {"PNG", "JPEG", "MPO", "GIF", "WEBP", "AVIF", "HEIF", "JPEG2000", "QOI"}


class Trust(NamedTuple):
    """How far the stamps on one kind of filesystem can be relied on."""

    settles_after: float
    """How old, in seconds, a file must be for its stamp to be recorded."""
    needs_open: bool = False
    """Whether `stat` may answer from a cache, which only `open` renews."""


# Any other may lie: FUSE caches attributes even after an `open`, gcsfuse lets the uploader choose
# the times, and a rebuilt squashfs image repeats both times and inodes.
_TRUST = {
    **dict.fromkeys(LOCAL, Trust(TICK)),
    "lustre": Trust(_CLOCK_SKEW),
    **dict.fromkeys(("nfs", "nfs4"), Trust(_CLOCK_SKEW, needs_open=True)),
}
_filesystems: dict[int, tuple[str, float]] = {}
"""Each device's kind of filesystem, and until when that holds."""


def current_stamp(path: str) -> str | None:
    """The file's stamp, or None if it cannot be trusted or this user may not read the file."""
    status = os.stat(path)
    trust = trust_in(path, status)
    if trust is None or not os.access(path, os.R_OK, effective_ids=True):
        return None
    if trust.needs_open:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    return stamp_of(status)


def trust_in(path: str, status: os.stat_result) -> Trust | None:
    kind, until = _filesystems.get(status.st_dev, ("", 0.0))
    now = time.monotonic()
    if now > until:
        kind = filesystem_of(path)
        _filesystems[status.st_dev] = kind, now + _MOUNTS_LAST
    # An overlay passes on the times of its layers, and those of a squashfs are whole seconds.
    if kind == "overlay" and status.st_ctime_ns % 1_000_000_000 == 0:
        return None
    return _TRUST.get(kind)


def shows_every_edit(image_format: str | None) -> bool:
    """False for raw pixels, which can be edited through `mmap` without changing the times."""
    return image_format in _COMPRESSED


def stamp_of(status: os.stat_result) -> str:
    # `cp -p` and `tar` change only ctime; a retargeted symlink changes only the inode.
    # The device is left out, because it differs between the hosts that share a mount.
    fields = status.st_mtime_ns, status.st_size, status.st_ctime_ns, status.st_ino
    return digest_of(b"%d %d %d %d" % fields)
