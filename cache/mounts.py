"""Tell a local disk from a filesystem that other hosts may share."""

import os
import re
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mounts")
# Network filesystems are too many to list, and to mistake one for a disk corrupts a database.
_LOCAL = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "zfs", "f2fs", "jfs", "nilfs2"),
    *("reiserfs", "tmpfs", "ramfs", "rootfs", "overlay"),
)


def shared_filesystem(path: str) -> str | None:
    """The type of the filesystem that holds `path`, or would, unless it is known to be local."""
    real = Path(os.path.realpath(path))  # before the table is read: it may set off an automount
    try:
        lines = MOUNT_TABLE.read_bytes().splitlines()
    except OSError:  # as on macOS
        lines = []
    types = {}
    for line in lines:
        _, escaped, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        types[os.fsdecode(point)] = os.fsdecode(kind)  # a later mount hides an earlier one
    nearest = next((types[p] for p in map(str, (real, *real.parents)) if p in types), "unknown")
    return None if nearest in _LOCAL else nearest
