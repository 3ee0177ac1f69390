"""Which kind of filesystem holds a path."""

import os
import re
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mounts")
LOCAL = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "zfs", "f2fs", "jfs", "nilfs2"),
    *("reiserfs", "tmpfs", "ramfs", "rootfs", "overlay"),
)
"""Network filesystems are too many to list, so any that is not here may be one."""


def filesystem_of(path: str) -> str:
    """The type of the filesystem that holds `path`, or would. It is "unknown" without /proc."""
    real = Path(os.path.realpath(path))  # before the table is read: it may set off an automount
    try:
        lines = MOUNT_TABLE.read_bytes().splitlines()
    except OSError:
        lines = []
    types = {}
    for line in lines:
        _, escaped, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        types[os.fsdecode(point)] = os.fsdecode(kind)  # a later mount hides an earlier one
    return next((types[p] for p in map(str, (real, *real.parents)) if p in types), "unknown")
