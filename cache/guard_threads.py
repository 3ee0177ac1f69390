"""The threads that touch a store in their callers' place, so that only they can hang."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.stores import Store

_LINGER = 2.0  # seconds that an idle guard thread waits for work before it ends


class Call:
    """Work for a guard thread, and its outcome. A `Future` would double the handover's cost."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._result: Any = None
        self._errors: list[BaseException] = []
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._errors.append(error)

    def announce(self) -> None:
        self._pending.release()

    def is_done_within(self, seconds: float) -> bool:
        return self._pending.acquire(timeout=seconds)

    def result(self) -> Any:
        if self._errors:
            raise self._errors.pop()  # keeping the error would form a cycle with its frames
        return self._result


class _ThisThread(threading.local):
    stores: set[Store] | None = None
    """Those that this thread has used. It is None in a thread that may not touch a store."""


this_thread = _ThisThread()


@contextmanager
def without_deadline() -> Iterator[None]:
    """Within this block the thread touches stores itself, with no deadline."""
    stores = this_thread.stores = set[Store]()
    try:
        yield
    finally:
        this_thread.stores = None
        for store in stores:
            store.close()


class GuardExecutor:
    """As many threads as there are calls. They are daemons, so they never hold up an exit."""

    def __init__(self) -> None:
        self._calls = SimpleQueue[Call | None]()
        self._lock = threading.Lock()
        self._idle = 0
        self._threads: list[threading.Thread] = []

    def start(self, call: Call) -> None:
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                self._threads = [each for each in self._threads if each.is_alive()]
                self._threads.append(start_thread(self._serve))
            self._calls.put(call)

    def dismiss(self) -> None:
        for _ in self._threads:
            self._calls.put(None)

    def have_ended_within(self, seconds: float | None) -> bool:
        for thread in self._threads:
            thread.join(seconds)
            if thread.is_alive():
                return False
        return True

    def _serve(self) -> None:
        with without_deadline():
            while call := self._next_call():
                self._run(call)
                del call  # it may hold megabytes

    def _run(self, call: Call) -> None:
        call.run()
        # This comes before the caller hears, or its next call would start another thread.
        with self._lock:
            self._idle += 1
        call.announce()

    def _next_call(self) -> Call | None:
        while True:
            with ignoring(Empty):
                return self._calls.get(timeout=_LINGER)
            with self._lock:
                if self._idle:  # otherwise a call is on its way to this thread
                    self._idle -= 1
                    return None


def start_thread(target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name="dataurl-cache guard", daemon=True)
    thread.start()
    return thread
