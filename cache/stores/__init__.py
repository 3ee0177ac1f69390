"""What the cache asks of a store."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, Protocol


class Stored(NamedTuple):
    record: bytes
    used: float


class Listing(NamedTuple):
    name: str
    size: int
    used: float


Bulk = tuple[str, bytes | None, float]
"""`(name, record, last use)`. The record is None if it is large, and needs a `get` of its own."""


class Usage(NamedTuple):
    """The bytes in all records."""

    measured: int | None
    """None if the store has never been measured."""
    added: int
    """The bytes added since it was measured, as far as this process knows."""

    @property
    def total(self) -> int:
        return (self.measured or 0) + self.added


class Store(Protocol):
    """Named records of bytes, each with the time of its last use.

    Any number of threads and processes may use a store at once. It does not check what it returns:
    records carry their own checksums. Trouble is an `OSError`, and a `FileNotFoundError` from a
    write means that the store's directory is gone.
    """

    batches_up_to: int
    """The size up to which records are much cheaper to `put` together than one at a time."""

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        """The record, or with `at_most` its first bytes."""

    def get_small(self, name: str) -> bytes | None:
        """A source record, without its last use, which can cost an operation to learn."""

    def put(self, records: Mapping[str, bytes], used: float) -> None:
        """Add or replace records. A reader sees each whole, or not at all."""

    def touch(self, name: str, used: float) -> None:
        """Record a use, if the record exists."""

    def delete(self, names: Collection[str]) -> None:
        """Remove those of the records that exist. Works on a full disk."""

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        """The `wanted` records whose names start with `prefix`. They may be deleted meanwhile."""

    def read_all(self, kind: str, *, with_use: bool = False) -> Iterator[Bulk]:
        """All `SOURCES` or all `ENTRIES`, far more quickly than by `scan` and `get`."""

    def sizes(self, kind: str) -> Iterator[tuple[int, int]]:
        """`(size, number of records)` for one kind of record. A size may be yielded repeatedly."""

    def usage(self) -> Usage:
        """What is known without measuring."""

    def measure(self, keep_going: Callable[[], bool]) -> None:
        """Bring `usage` up to date, which can be slow. It gives up once `keep_going` is false."""

    def orphans(self) -> Iterator[Listing]:
        """The files of writes that have not finished. `delete` takes their names."""

    def check(self, *, repair: bool) -> str | None:
        """What is wrong with the store's own index, if anything."""

    def close(self) -> None:
        """Let go of open files. They are opened again on the next use."""
