"""The `files` store: one file a record and no locks, so that any number of hosts may write."""

import math
from collections.abc import Callable, Collection, Iterator

from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import KINDS
from dataurl_cache.cache.stores import Bulk, Listing, Records, Stored, Usage
from dataurl_cache.cache.stores.ledger import Ledger
from dataurl_cache.cache.stores.shards import Shards, is_temporary

_STANDARD_ERROR = 0.02  # the size estimate aims for this, so 10% off is five standard errors


class FileStore:
    """A `WholeStore` in which a file's mtime is its record's last use."""

    def __init__(self, root: str) -> None:
        self._files = Shards(root)
        self._ledger = Ledger(root)

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        return self._files.read(name, at_most)

    def absent(self, names: Collection[str]) -> set[str]:
        return set()

    def put(self, records: Records, used: float) -> None:
        for name, record in records.items():
            self._files.write(name, record, used)
            self._ledger.add(len(record))

    def touch(self, name: str, used: float) -> None:
        self._files.touch(name, used)

    def delete(self, names: Collection[str]) -> None:
        freed = {name: self._files.remove(name) for name in names}
        self._ledger.add(-sum(freed[name] for name in freed if not is_temporary(name)))

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        return self._files.scan(prefix, lambda name: not is_temporary(name) and wanted(name))

    def usage(self) -> Usage:
        return self._ledger.usage()

    def claim(self, size: int) -> None:
        self._ledger.publish(size)

    def measure(self) -> Iterator[None]:
        """Estimate the size from as few shards as give a good estimate.

        Names are hashes, so each shard is a random sample of the records.
        """
        before = self._ledger.balance()
        estimate = 0.0
        existing = self._files.existing()
        for kind in KINDS:
            total = squares = 0
            for sampled in range(1, 257):
                shard = f"{kind}{sampled - 1:02x}"
                for _, size, _ in self.scan(shard) if shard in existing else ():
                    total += size
                    squares += size**2
                    yield
                scale = 256 / sampled
                if 0 < scale * math.sqrt(squares) < _STANDARD_ERROR * (estimate + scale * total):
                    break
            estimate += scale * total
        self._ledger.record(round(estimate), before)

    def close(self) -> None:
        with ignoring(OSError):  # if this fails, our last claim still counts, which is safe
            self._ledger.publish(0)

    def read_all(self, kind: str, *, with_use: bool = False) -> Iterator[Bulk]:
        return self._files.read_all(kind, with_use)

    def sizes(self, kind: str) -> Iterator[tuple[str, int, int]]:
        return self._files.sizes(kind)

    def orphans(self) -> Iterator[Listing]:
        return self._files.scan(wanted=is_temporary)

    def check(self, *, repair: bool) -> None:
        """This store has no index that could be damaged."""
