"""A thread pool that serves the current batch before prefetched ones.

`ThreadPoolExecutor` has no priorities, and finishes its whole queue before a process may exit.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_LINGER = 2.0  # seconds that an idle thread waits for work before it ends


class _Batch:
    def __init__(self, work: Callable[[Any], Any], items: Sequence[Any], background: bool) -> None:
        self.work = work
        self.background = background
        self.waiting = deque(enumerate(items))
        self.running = 0
        self.results: list[Any] = [None] * len(items)
        self.error: BaseException | None = None
        self._failed_at = len(items)
        self.future: Future[Any] = Future()

    def fail(self, index: int, error: BaseException) -> None:
        """Only the first item's error is kept, since a traceback holds on to its file's bytes."""
        if index < self._failed_at:
            self._failed_at, self.error = index, error

    def settle(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        if self.error is not None:
            self.future.set_exception(self.error)
        else:
            self.future.set_result(None if self.background else self.results)


class Pool:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_finished = threading.Condition(self._lock)
        self._batches: list[_Batch] = []  # unsettled, those in the foreground first
        self._threads = 0
        self._running = 0
        self._running_in_background = 0

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Future[list[R]]:
        """The results in order, or the first item's error once nothing is under way.

        An error drops the items that have not started, and so does cancelling the future.
        """
        return self._submit(_Batch(work, items, background=False))

    def run(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`map`, and wait. Ctrl-C returns at once, and drops the items that have not started."""
        future = self.map(work, items)
        try:
            return future.result()
        finally:
            future.cancel()

    def in_background(self, work: Callable[[T], object], items: Sequence[T]) -> Future[None]:
        """Like `map`, but behind it in the queue. Keeps no result, and goes on past errors."""
        return self._submit(_Batch(work, items, background=True))

    def drain(self, *, everything: bool = False, timeout: float | None = None) -> None:
        """Cancel background work, or `everything`, and wait for what remains."""
        with self._lock:
            batches = [batch for batch in self._batches if everything or batch.background]
        for batch in batches:
            batch.future.cancel()
        with self._lock:
            self._has_finished.wait_for(lambda: not self._batches, timeout)

    def _submit(self, batch: _Batch) -> Future[Any]:
        if not batch.waiting:
            batch.settle()
            return batch.future
        with self._lock:
            batches = sorted([*self._batches, batch], key=lambda batch: batch.background)
            wanted = min(self._workers, self._running + sum(len(b.waiting) for b in batches))
            while self._threads < wanted:
                threading.Thread(target=self._serve, name="dataurl-cache", daemon=True).start()
                self._threads += 1
            self._batches = batches
            self._has_work.notify(len(batch.waiting))
        return batch.future

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        with self._lock:
            batch = self._has_work.wait_for(self._next_batch, _LINGER)
            if batch is None:
                self._threads -= 1
                return False
            index, item = batch.waiting.popleft()
            self._count(batch, +1)
        try:
            if not batch.future.cancelled():
                result = batch.work(item)
                batch.results[index] = None if batch.background else result
        except BaseException as error:
            with self._lock:
                batch.fail(index, error)
        with self._lock:
            self._count(batch, -1)
            if batch.future.cancelled() or (batch.error is not None and not batch.background):
                batch.waiting.clear()
            if batch.waiting or batch.running:
                return True
            self._batches.remove(batch)
            self._has_finished.notify_all()
        batch.settle()
        return True

    def _next_batch(self) -> _Batch | None:
        # One thread is kept from background work, so that a call always starts at once.
        background_may_run = self._running_in_background < max(1, self._workers - 1)
        for batch in self._batches:
            if batch.waiting and (background_may_run or not batch.background):
                return batch
        return None

    def _count(self, batch: _Batch, change: int) -> None:
        batch.running += change
        self._running += change
        self._running_in_background += change * batch.background
