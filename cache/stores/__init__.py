"""What the cache asks of a store."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Protocol

Records = Mapping[str, bytes | bytearray]
"""Records to be written, by their names."""


class Stored(NamedTuple):
    """A record's bytes, and the time of its last use."""

    record: bytes
    used: float


class Listing(NamedTuple):
    """What a scan tells of a record without reading it."""

    name: str
    size: int
    used: float


Bulk = tuple[str, bytes | None, float]
"""`(name, record, last use)`. The record is None if it is large, and needs a `get` of its own."""


class Usage(NamedTuple):
    """How full a store is."""

    total: int
    """The bytes in all records, and those that other processes have claimed."""
    is_known: bool = True
    """False if the store has never been measured, so that `total` has only the latest writes."""
    needs_measuring: bool = False


class Store(Protocol):
    """Named records of bytes, each with the time of its last use.

    Any number of threads and processes may use a store at once, and a call may take any time. A
    store does not check what it returns, since records carry their own checksums. A failure is an
    `OSError`, and a `FileNotFoundError` from a write means that the store's directory is gone.
    """

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        """The record, or with `at_most` its first bytes."""

    def absent(self, names: Collection[str]) -> set[str]:
        """Those that are certainly not stored, as far as that is quicker to tell than by `get`."""

    def put(self, records: Records, used: float) -> None:
        """Add or replace records. A reader sees each whole, or not at all."""

    def touch(self, name: str, used: float) -> None:
        """Record a use, if the record exists."""

    def delete(self, names: Collection[str]) -> None:
        """Remove those of the records that exist. Works on a full disk."""

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        """The `wanted` records whose names start with `prefix`. They may be deleted meanwhile."""

    def usage(self) -> Usage:
        """What is known without measuring."""

    def claim(self, size: int) -> None:
        """Let other processes know that this one may add `size` bytes before it claims again."""

    def measure(self) -> Iterator[None]:
        """Bring `usage` up to date. That can be slow, so it is done in steps, and may be left."""

    def close(self) -> None:
        """Let go of what this thread holds open. Each thread that used the store must call it."""


class WholeStore(Store, Protocol):
    """A `Store` with the further methods that upkeep needs to go through all of it."""

    def read_all(self, kind: str, *, with_use: bool = False) -> Iterator[Bulk]:
        """All records of one kind, far more quickly than by `scan` and `get`."""

    def sizes(self, kind: str) -> Iterator[tuple[str, int, int]]:
        """`(a name, size, number)` for each group of records of one recipe and one size."""

    def orphans(self) -> Iterator[Listing]:
        """The files of writes that have not finished. `delete` takes their names."""

    def check(self, *, repair: bool) -> str | None:
        """What is wrong with the store's own index, if anything."""
