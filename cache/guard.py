"""The deadline: keeps a cache directory that has stopped answering from stopping its callers.

A system call on a hung mount cannot be interrupted. So the guard's own threads do all the touching,
while the caller only waits, and can give up. From then on calls fail at once. The store is used
again when the threads that were given up on have come back, and a trial call is quick.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from dataurl_cache.cache.trouble import CacheError

T = TypeVar("T")

_LINGER = 2.0  # seconds that an idle thread waits for work before it ends
# The wait is counted in naps rather than read off a clock. Time in which this whole process stood
# still (Ctrl-Z, or a long call that held the GIL) then does not count against the store.
_NAPS = 20
_MOST_TIMEOUTS = 10  # for which one call may be silent while the store is busy with others
_SLOWEST_FLUSH = 4 << 20  # bytes a second

_current = threading.local()


class Unanswered(CacheError):
    def __init__(self, timeout: float) -> None:
        super().__init__(
            f"it has not answered for {timeout:g} seconds, so images are encoded without it",
            "caching resumes by itself when it answers; DATAURL_CACHE_TIMEOUT sets the wait",
        )


class _Task:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.result: Any = None
        self.error: BaseException | None = None
        self.steps = 0
        self.extra_seconds = 0.0
        self.done = threading.Lock()  # released when the work has ended
        self.done.acquire()


def progress(unflushed_bytes: int = 0) -> None:
    """Called by a store in a long operation, to say that it is busy rather than hung.

    NFS sends a file's bytes only when the file is closed, and shows no progress meanwhile. So
    before closing one, a store says how many bytes that may be.
    """
    if task := getattr(_current, "task", None):
        task.steps += 1
        task.extra_seconds = unflushed_bytes / _SLOWEST_FLUSH
        _current.guard.answered()


class Guard:
    """With a `timeout` of 0 it waits for ever, and work runs on the caller's own thread."""

    def __init__(self, directory: str = "", timeout: float = 0) -> None:
        self.timeout = timeout
        self._directory = directory
        self._lock = threading.Lock()
        self._tasks = SimpleQueue[_Task]()
        self._idle_threads = 0
        self._answers = 0
        self._hung = False
        self._given_up: set[_Task] = set()
        self._trial: _Task | None = None

    def call(self, work: Callable[[], T]) -> T:
        """The result of `work`, its error, or `Unanswered`."""
        if not self.timeout:
            return work()
        task = _Task(work)
        with self._lock:
            if self._hung:
                if not self._given_up:
                    self._start_trial()
                raise Unanswered(self.timeout)
            self._start(task)
        self._wait_for(task)
        try:
            if task.error is not None:
                raise task.error
            return task.result  # type: ignore[no-any-return]
        finally:
            task.error = None  # or the error and this frame would keep each other alive

    def answered(self) -> None:
        self._answers += 1

    def probe(self) -> None:
        """Ask for a name that no client can have cached, so that the server itself must answer."""
        with suppress(OSError):
            os.stat(f"{self._directory}/{os.urandom(8).hex()}")

    def _wait_for(self, task: _Task) -> None:
        nap = self.timeout / _NAPS
        answers, steps = self._answers, 0
        store_silent = task_silent = 0
        while not task.done.acquire(timeout=nap):
            store_silent = store_silent + 1 if answers == self._answers else 0
            task_silent = task_silent + 1 if steps == task.steps else 0
            answers, steps = self._answers, task.steps
            if (
                self._hung
                or store_silent >= _NAPS + task.extra_seconds / nap
                or task_silent >= _NAPS * _MOST_TIMEOUTS
            ):
                with self._lock:
                    if task.done.locked():
                        self._hung = True
                        self._given_up.add(task)
                        raise Unanswered(self.timeout)

    def _start(self, task: _Task) -> None:
        if self._idle_threads:
            self._idle_threads -= 1
        else:
            threading.Thread(target=self._serve, name="dataurl-cache store", daemon=True).start()
        self._tasks.put(task)

    def _start_trial(self) -> None:
        def trial() -> None:
            started = time.monotonic()
            self.probe()
            self._hung = time.monotonic() - started > self.timeout / 4

        self._start(task := _Task(trial))
        self._given_up.add(task)
        self._trial = task

    def _serve(self) -> None:
        _current.guard = self
        while True:
            try:
                self._run(self._tasks.get(timeout=_LINGER))
            except Empty:
                with self._lock:
                    if self._idle_threads:  # or a task has just been promised to this thread
                        self._idle_threads -= 1
                        return

    def _run(self, task: _Task) -> None:
        _current.task = task
        try:
            task.result = task.work()
        except BaseException as error:
            task.error = error
        _current.task = None
        with self._lock:
            self._answers += 1
            self._idle_threads += 1
            task.done.release()
            if task in self._given_up:
                self._given_up.remove(task)
                task.error = None
                if not self._given_up and task is not self._trial:
                    self._start_trial()
