"""Tell a network filesystem from a local disk."""

import os
import re
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mounts")
_NETWORK = re.compile(
    r"nfs.*|lustre|gpfs|ceph|beegfs|cifs|smb.*|fuse.*"
    r"|9p|afs|gfs2|glusterfs|ocfs2|panfs|pvfs2|virtiofs|wekafs"
)


def network_filesystem(path: str) -> str | None:
    """The type of the network or FUSE filesystem that holds `path`, or would once it is made."""
    real = Path(os.path.realpath(path))  # before the table is read: it may set off an automount
    try:
        lines = MOUNT_TABLE.read_bytes().splitlines()
    except OSError:
        return None
    types = {}
    for line in lines:
        _, escaped, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        types[os.fsdecode(point)] = os.fsdecode(kind)  # a later mount hides an earlier one
    nearest = next((types[p] for p in map(str, (real, *real.parents)) if p in types), "")
    return nearest if _NETWORK.fullmatch(nearest) else None
