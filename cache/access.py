"""One process's use of a cache directory: opened when needed, within its deadline and limit."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import NamedTuple

from dataurl_cache.cache import clock
from dataurl_cache.cache.budget import Budget, CacheFull
from dataurl_cache.cache.directory import Directory, diskcache_is_importable
from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.housekeeper import Housekeeper
from dataurl_cache.cache.records import Entry, SourceRecord, unpack_entry, unpack_source
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.trouble import CacheError, DamagedRecord, Troubles, describe, log

Records = Mapping[str, bytes]


class CacheSettings(NamedTuple):
    cache_dir: str
    store: str
    max_size: int | None
    memory_size: int
    read_only: bool
    timeout: float


class _Opened(NamedTuple):
    store: Store
    budget: Budget | None
    """None if the store may only be read."""


class Access:
    """Reads and writes records. If `patient`, it has no deadline and waits for room to be made."""

    def __init__(self, settings: CacheSettings, troubles: Troubles, *, patient: bool) -> None:
        self.guard = Guard(settings.cache_dir, 0 if patient else settings.timeout, troubles.report)
        self.write_trouble: str | None = None
        """Why the last dropped write was dropped, unless the cache was merely full."""
        self._settings = settings
        self._troubles = troubles
        self._patient = patient
        self._directory = Directory(settings.cache_dir)
        self._housekeeper = Housekeeper()
        self._opening = threading.Lock()
        self._opened: _Opened | None = None
        self._touch_at = -math.inf
        self._batch: list[Records] | None = None
        # Import it now. A fork during its import on a pool thread would deadlock the child.
        if settings.store != "files" and diskcache_is_importable():
            import dataurl_cache.cache.stores.disk_store  # noqa: F401

    # The next three methods must be called inside `guard.call`. One call can cover several reads.

    def read_source(self, name: str) -> SourceRecord | None:
        """Reading it does not count as a use. `read_entry` or `record_use` sees to that."""
        try:
            record = self._open().store.get_small(name)
            return None if record is None else unpack_source(name, record)
        except DamagedRecord:
            self._drop(name)
            raise

    def read_entry(self, name: str, source_name: str | None) -> Entry | None:
        """`source_name` is the record that led to this entry. Both count as used."""
        try:
            stored = self._open().store.get(name)
            if stored is None:
                return None
            entry = unpack_entry(name, stored.record)
        except DamagedRecord:
            self._drop(name)
            raise
        self._touch_if_due(stored.used, name, *filter(None, [source_name]))
        return entry

    def record_use(self, name: str) -> None:
        if stored := self._open().store.get(name, at_most=1):
            self._touch_if_due(stored.used, name)

    def write(self, new: Records) -> bool:
        """Returns whether the records are stored by now. Never raises."""
        if self._batch is not None and self._gains_from_batch(new):
            self._batch.append(new)
            return True
        return self._reporting(lambda: self._outcome(self.guard.call(lambda: self._write(new))))

    @contextmanager
    def batched(self) -> Iterator[set[str]]:
        """Small writes in the block count as stored, and share one transaction at its end.

        The set that it yields then holds the names of those that could not be stored after all.
        """
        refused: set[str] = set()
        batch: list[Records] = []
        self._batch = batch
        try:
            yield refused
        finally:
            self._batch = None
        if batch and not self.write({name: data for new in batch for name, data in new.items()}):
            refused.update(name for new in batch if not self.write(new) for name in new)

    def close(self) -> None:
        def close() -> None:
            self._housekeeper.finish()
            self._forget()

        if self._opened:
            try:
                self.guard.call(close)
            except RuntimeError:  # Python 3.12.0 to 3.12.2 can start no thread once they exit
                pass
            except Exception as error:
                self._troubles.report(error)

    def _gains_from_batch(self, new: Records) -> bool:
        opened = self._opened
        return opened is not None and sum(map(len, new.values())) <= opened.store.batches_up_to

    def _write(self, new: Records) -> bool | Future[bool]:
        opened = self._open()
        try:
            return self._write_or_defer(opened, new)
        except FileNotFoundError:
            self._troubles.report(
                CacheError("it was deleted", "it is made again, and fills as images are used")
            )
            self._forget()
            return self._write_or_defer(self._open(), new)

    def _write_or_defer(self, opened: _Opened, new: Records) -> bool | Future[bool]:
        """A write for which room must first be made is left to the housekeeper."""
        store, budget = opened
        if budget is None:
            raise self._directory.diskcache_obstacle() or OSError("it is open only for reading")
        size = sum(map(len, new.values()))

        def put(reserved: int) -> bool:
            try:
                store.put(new, clock.now())
            finally:
                budget.release(reserved)
            if budget.claim_tending():
                self._housekeeper.submit(lambda: self._reporting(lambda: self._tend(budget)))
            return True

        def make_room_and_put() -> bool:
            try:
                budget.make_room(size, self.guard.answered)
            except CacheFull:
                if not all(store.get(name, at_most=1) for name in new):
                    raise
                return put(0)  # a replacement, such as the record of a touched file, needs no room
            return put(size)

        if budget.reserve(size):
            return put(size)
        deferred = self._housekeeper.submit(
            lambda: self._reporting(make_room_and_put), 0 if self._patient else size
        )
        if deferred is None:
            raise CacheFull(
                "it cannot make room as fast as images come, so some are not stored",
                "they are stored at a later use; a higher max_size avoids this",
            )
        return deferred

    def _outcome(self, written: bool | Future[bool]) -> bool:
        if isinstance(written, bool):
            return written
        return written.result() if self._patient else self._housekeeper.result_if_prompt(written)

    def _tend(self, budget: Budget) -> bool:
        with suppress(FileNotFoundError):  # the next write will find that the directory is gone
            budget.tend(keep_going=lambda: not self._housekeeper.closing)
        return True

    def _reporting(self, write: Callable[[], bool]) -> bool:
        try:
            return write()
        except CacheFull as full:
            self._troubles.warn(full)
            self.write_trouble = None
        except Exception as error:
            self._troubles.report(error)
            self.write_trouble = describe(error, self._directory.path)
        return False

    def _drop(self, damaged: str) -> None:
        """Delete a damaged record, or a full cache would have no room for its replacement."""
        store, budget = self._open()
        if budget:
            with suppress(OSError):
                store.delete([damaged])

    def _touch_if_due(self, used: float, *names: str) -> None:
        """Use is recorded at most daily, so that nearly every hit is only a read."""
        if clock.now() <= max(used + clock.DAY, self._touch_at):
            return
        store, budget = self._open()
        try:
            for name in names if budget else ():
                store.touch(name, clock.now())
        except Exception as error:
            self._touch_at = clock.now() + 3600
            self._troubles.report(error)

    def _forget(self) -> None:
        with self._opening:
            if self._opened:
                self._opened.store.close()
            self._opened = None

    def _open(self) -> _Opened:
        """A failure is not remembered, so that hits return as soon as the trouble ends."""
        if opened := self._opened:
            return opened
        with self._opening:
            if self._opened is None:
                self._opened = self._open_directory()
            return self._opened

    def _open_directory(self) -> _Opened:
        directory, settings = self._directory, self._settings
        read_only, kind = settings.read_only, directory.kind()
        if not read_only and (kind is None or settings.max_size is not None):
            try:
                directory.create(settings.store, settings.max_size)
            except OSError as error:
                if kind is None:
                    raise
                self._troubles.report(error)  # the limit was not raised, but hits can be served
            kind = kind or directory.kind()
        if kind is None:
            raise CacheError("it does not exist", "check DATAURL_CACHE_DIR, or warm the cache")
        if settings.store not in ("auto", kind):
            self._troubles.warn(
                CacheError(
                    f"it is a {kind} store, although {settings.store} was asked for",
                    "a directory keeps its kind, and diskcache must be installed and on local disk",
                )
            )
        if kind == "diskcache" and (obstacle := directory.diskcache_obstacle()):
            self._troubles.warn(obstacle)
            read_only = True
        store = directory.open(kind, read_only=read_only, guard=self.guard)
        log.info("caching data URLs in %s (%s store)", directory.path, kind)
        return _Opened(store, None if read_only else Budget(directory, store))
