"""The two kinds of key, and the names under which a store files them."""

import os
from typing import NamedTuple, Self

import xxhash

SOURCES = "s"
"""The name of every source record starts with this."""
VALUES = "v"
"""The name of every value starts with this."""
NAME_PATTERN = r"s[0-9a-f]{32}|v[0-9a-f]{32}-[0-9a-f]{16}"


class SourceKey(NamedTuple):
    """One version of one file."""

    path: str
    stamp: str

    @classmethod
    def of(cls, path: str, stat: os.stat_result) -> Self:
        # `cp -p` and `tar` change only ctime; a retargeted symlink changes only the inode.
        # The device is left out, because it differs between the hosts that share a mount.
        fields = b"%d %d %d %d" % (stat.st_mtime_ns, stat.st_size, stat.st_ctime_ns, stat.st_ino)
        return cls(path, xxhash.xxh3_128_hexdigest(fields))


class ContentKey(NamedTuple):
    """What one recipe makes of some bytes, wherever they were found."""

    digest: str
    recipe: str

    @property
    def name(self) -> str:
        return f"{VALUES}{self.digest}-{xxhash.xxh3_64_hexdigest(self.recipe.encode())}"


def path_hash(path: str) -> int:
    """Smaller than the path, and the same on every host."""
    return xxhash.xxh3_128_intdigest(path.encode(errors="surrogatepass"))


def source_name(path: str) -> str:
    """A path has one record, so a new version of the file replaces the old one's."""
    return f"{SOURCES}{path_hash(path):032x}"


def digest_of(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_in(value_name: str) -> str:
    return value_name[len(VALUES) :].partition("-")[0]
