"""An executor that serves the current batch before prefetched ones.

`ThreadPoolExecutor` has no priorities, and finishes its whole queue before a process may exit.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from dataurl_cache.cache.interruptions import ignoring

T = TypeVar("T")
R = TypeVar("R")
_Context = Callable[[], AbstractContextManager[object]]

_LINGER = 2.0  # seconds that an idle thread waits for work before it ends
_LOOK_EVERY = 0.025  # seconds between looks at how busy the CPUs are
# Shares of the CPUs' time. Below the first, items are waiting for I/O, and more threads go to work.
# Above the second, threads are only waiting for each other, and fewer do.
_MOSTLY_IDLE = 0.5
_NEARLY_FULL = 0.7


class _Look(NamedTuple):
    """The whole process's CPU time counts, since an item may hand its work to another thread."""

    seconds: float
    cpu_seconds: float

    @classmethod
    def now(cls) -> Self:
        return cls(time.monotonic(), time.process_time())


@dataclass(eq=False)
class _Batch:
    work: Callable[[Any], object]
    waiting: deque[Any]
    finish: Callable[[], object]
    background: bool
    future: Future[Any]
    running: int = 0
    error: BaseException | None = None

    def settle(self) -> None:
        if self.future.set_running_or_notify_cancel():
            outcome = self.error or self.finish()
            if isinstance(outcome, BaseException):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class PriorityExecutor:
    """Runs batches of items on up to `workers` threads.

    More threads than `cpus` slow each other, so the rest work only while the CPUs stand idle. On
    two cores that takes a tenth off a first encode, and a quarter off a disk hit.
    """

    def __init__(self, workers: int, cpus: int, thread_context: _Context = nullcontext) -> None:
        """`thread_context` is entered when a worker starts, and left when it ends."""
        self._thread_context = thread_context
        self._cpus = cpus
        self._width = min(workers, cpus)
        self._last_look = _Look.now()
        self._workers = workers
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_finished = threading.Condition(self._lock)
        self._batches: list[_Batch] = []  # not yet finished; calls come before prefetches
        self._threads: set[threading.Thread] = set()

    @property
    def width(self) -> int:
        """How many threads may work at once, as things stand."""
        return self._width

    def submit(
        self,
        work: Callable[[T], object],
        items: Sequence[T],
        finish: Callable[[], R | Exception],
        *,
        background: bool = False,
        future: Future[R] | None = None,
    ) -> Future[R]:
        """Run `work` on each item. `finish` then returns the future's result, or its error.

        Cancelling the future drops the items that have not started.
        """
        batch = _Batch(work, deque(items), finish, background, future or Future())
        if not items or batch.future.cancelled():
            batch.settle()
            return batch.future
        with self._lock:
            if not self._batches:  # the time without work says nothing about waiting
                self._last_look = _Look.now()
            batches = sorted([*self._batches, batch], key=lambda batch: batch.background)
            self._start_threads_for(batches)
            self._batches = batches
            # The extra thread watches whether the CPUs stand idle.
            self._has_work.notify(min(len(items), self._width + 1))
        return batch.future

    def map(
        self, function: Callable[[T], object], items: Sequence[T], then: Callable[[list[Any]], R]
    ) -> Future[R]:
        """The function's results in order, once they have passed through `then`."""
        results: list[Any] = list(items)

        def work(index: int) -> None:
            results[index] = function(results[index])

        return self.submit(work, range(len(items)), lambda: then(results))

    def drain(self, *, everything: bool = False, timeout: float | None = None) -> bool:
        """Cancel background work, or `everything`, and wait for the rest. True if it ended.

        The threads then end too, unless another call has come meanwhile.
        """
        with self._lock:
            batches = [batch for batch in self._batches if everything or batch.background]
        for batch in batches:
            batch.future.cancel()
        with self._lock:
            if not self._has_finished.wait_for(lambda: not self._batches, timeout):
                return False
            dismissed = self._threads
            self._threads = set()
            self._has_work.notify_all()
        for thread in dismissed - {threading.current_thread()}:
            thread.join(timeout)
        return True

    def _start_threads_for(self, batches: list[_Batch]) -> None:
        wanted = min(self._workers, sum(batch.running + len(batch.waiting) for batch in batches))
        while len(self._threads) < wanted:
            thread = threading.Thread(target=self._serve, name="dataurl-cache", daemon=True)
            thread.start()
            self._threads.add(thread)

    def _serve(self) -> None:
        with self._thread_context():
            while self._serve_one():
                pass

    def _serve_one(self) -> bool:
        with self._lock:
            batch = self._wait_for_batch()
            if batch is None:
                self._threads.discard(threading.current_thread())
                return False
            item = batch.waiting.popleft()
            batch.running += 1
        try:
            if not batch.future.cancelled():
                batch.work(item)
        except BaseException as error:
            batch.error = error
        with self._lock:
            self._adjust_width()
            batch.running -= 1
            if batch.future.cancelled() or batch.error is not None:
                batch.waiting.clear()
            if batch.waiting or batch.running:
                return True
            self._batches.remove(batch)
            self._has_finished.notify_all()
            if batch.background:
                # Its future is the user's, whose callbacks may wait for this executor. So the
                # thread that runs them leaves it first.
                self._threads.discard(threading.current_thread())
                with ignoring(RuntimeError):  # no thread can be started; the next call tries again
                    self._start_threads_for(self._batches)
                self._has_work.notify_all()
        batch.settle()
        return not batch.background

    def _wait_for_batch(self) -> _Batch | None:
        while threading.current_thread() in self._threads:
            if batch := self._next_batch():
                return batch
            if not any(batch.waiting for batch in self._batches):
                if not self._has_work.wait(_LINGER) and not self._next_batch():
                    return None
            else:
                self._has_work.wait(_LOOK_EVERY)
                self._adjust_width()
        return None

    def _next_batch(self) -> _Batch | None:
        for batch in self._batches:
            if batch.waiting:
                alike = sum(b.running for b in self._batches if b.background == batch.background)
                # One thread is kept from background work, so that a call always starts at once.
                most = max(1, self._workers - 1) if batch.background else self._workers
                if alike < min(self._width, most):
                    return batch
        return None

    def _adjust_width(self) -> None:
        look = _Look.now()
        seconds = look.seconds - self._last_look.seconds
        if seconds < _LOOK_EVERY:
            return
        busy_share = (look.cpu_seconds - self._last_look.cpu_seconds) / seconds / self._cpus
        self._last_look = look
        if busy_share < _MOSTLY_IDLE and self._width < self._workers:
            self._width = min(2 * self._width, self._workers)
            self._has_work.notify_all()
        elif busy_share > _NEARLY_FULL and self._width > self._cpus:
            self._width -= 1
