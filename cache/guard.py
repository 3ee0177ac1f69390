"""The deadline: keeps a cache directory that has stopped answering from stopping its callers.

A system call on a hung mount cannot be interrupted, and handing each one to another thread would
slow every hit. So a thread touches the directory itself, and is given up if it does not come back:

1. Before it starts, the thread says how to go on without it (`this_thread.rescue`).
2. A watcher sees that the store has been silent for too long, and calls that function.
3. From then on, every call fails at once with `Unanswered`.
4. If the thread does come back, `Abandoned` unwinds it, since its work has been done elsewhere.
5. Once all such threads are back and a trial call is quick, the store is used again.
"""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from dataurl_cache.cache.trouble import CacheError

T = TypeVar("T")

# Silence is counted in naps rather than read off a clock. Time in which this whole process stood
# still (Ctrl-Z, or a long call that held the GIL) then does not count against the store.
_NAPS = 20
_MOST_TIMEOUTS = 10  # how many timeouts one call may take while the store answers other calls
_SLOWEST_FLUSH = 4 << 20  # bytes a second


class Unanswered(CacheError):
    def __init__(self, timeout: float) -> None:
        super().__init__(
            f"it has not answered for {timeout:g} seconds, so images are encoded without it",
            "caching resumes by itself when it answers; DATAURL_CACHE_TIMEOUT sets the wait",
        )


class Abandoned(BaseException):
    """This thread was given up, and must end without touching the work that it had."""


@dataclass(eq=False, slots=True)
class _Call:
    guard: "Guard"
    rescue: Callable[[], None]
    silent_naps: int = 0
    extra_seconds: float = 0


class _ThisThread(threading.local):
    rescue: Callable[[], None] | None = None
    call: _Call | None = None


this_thread = _ThisThread()


def progress(unflushed_bytes: int = 0) -> None:
    """Called by a store in a long operation, to say that it is busy rather than hung.

    NFS sends a file's bytes only when the file is closed, and shows no progress meanwhile. So
    before closing one, a store says how many bytes that may be.
    """
    if call := this_thread.call:
        call.silent_naps, call.extra_seconds = 0, unflushed_bytes / _SLOWEST_FLUSH
        call.guard.answered()


class Guard:
    """With a `timeout` of 0 it waits for ever. `on_hang` is told each time that it gives up."""

    def __init__(
        self,
        directory: str = "",
        timeout: float = 0,
        on_hang: Callable[[Unanswered], None] = lambda error: None,
    ) -> None:
        self.timeout = timeout
        self._directory = directory
        self._on_hang = on_hang
        self._lock = threading.Lock()
        self._calls: set[_Call] = set()
        self._silent_naps = 0
        self._is_watching = self._is_hung = False
        self._threads_away = 0  # the threads that were given up, and the one that makes a trial

    def call(self, work: Callable[[], T]) -> T:
        """The result of `work`, its error, or `Unanswered`."""
        if not self.timeout:
            return work()
        if self._is_hung:
            self._start_trial()
            raise Unanswered(self.timeout)
        if this_thread.rescue is None:
            return self._call_on_another_thread(work)
        call = _Call(self, this_thread.rescue)
        with self._lock:
            if not self._is_watching:
                _start_thread(self._watch)
                self._is_watching = True
            self._calls.add(call)
        this_thread.call = call
        try:
            return work()
        finally:
            this_thread.call = None
            self._end(call)

    def answered(self) -> None:
        self._silent_naps = 0

    def probe(self) -> None:
        """Ask for a name that no client can have cached, so that the server itself must answer."""
        with suppress(OSError):
            os.stat(f"{self._directory}/{os.urandom(8).hex()}")

    def _end(self, call: _Call) -> None:
        self.answered()
        with self._lock:
            if call in self._calls:
                return self._calls.remove(call)
            self._threads_away -= 1
        self._start_trial()
        raise Abandoned

    def _call_on_another_thread(self, work: Callable[[], T]) -> T:
        """For a thread that cannot be given up, such as the one that closes, forks or exits."""
        outcome = Future[T]()

        def run() -> None:
            this_thread.rescue = lambda: outcome.set_exception(Unanswered(self.timeout))
            try:
                outcome.set_result(self.call(work))
            except Abandoned:
                pass
            except BaseException as error:
                outcome.set_exception(error)

        _start_thread(run)
        return outcome.result()

    def _watch(self) -> None:
        nap = self.timeout / _NAPS
        self._silent_naps = 0
        while True:
            time.sleep(nap)
            self._silent_naps += 1
            with self._lock:
                if not self._calls:
                    self._is_watching = False
                    return
                if not (self._is_hung or self._is_overdue(nap)):
                    continue
                self._is_hung = True
                stuck, self._calls = self._calls, set()
                self._threads_away += len(stuck)
            self._on_hang(Unanswered(self.timeout))
            for call in stuck:
                call.rescue()

    def _is_overdue(self, nap: float) -> bool:
        for call in self._calls:
            call.silent_naps += 1
        allowed = _NAPS + max(call.extra_seconds for call in self._calls) / nap
        longest = max(call.silent_naps for call in self._calls)
        return min(self._silent_naps, longest) >= allowed or longest >= _NAPS * _MOST_TIMEOUTS

    def _start_trial(self) -> None:
        def trial() -> None:
            started = time.monotonic()
            self.probe()
            with self._lock:
                self._is_hung = time.monotonic() - started > self.timeout / 4
                self._threads_away -= 1

        with self._lock:
            if self._is_hung and not self._threads_away:
                _start_thread(trial)
                self._threads_away += 1


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="dataurl-cache guard", daemon=True).start()
