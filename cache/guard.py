"""The deadline: keeps a store that has stopped answering from stopping its callers.

A system call on a hung mount cannot be interrupted, so no caller makes one itself:

1. The caller hands its work to a guard thread, and waits for the answer.
2. If the store stays silent for too long, the caller gets `Unanswered`, and leaves the thread.
3. From then on, every call fails at once.
4. Once all guard threads are back and the directory answers promptly, the store is used again.

Only guard threads touch the store, and each closes it as it ends. So ending them also keeps
database connections out of a forked child. The command has no deadline and never forks, so
its threads touch the store themselves.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from dataurl_cache.cache.errors import CacheError, ErrorLog
from dataurl_cache.cache.guard_threads import Call, GuardExecutor, start_thread, this_thread
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.stores import Listing, Records, Store, Stored, Usage

T = TypeVar("T")

# Silence is counted in naps rather than read off a clock. Time in which this whole process stood
# still (Ctrl-Z, or a long call that held the GIL) then does not count against the store.
_NAPS = 20
_MOST_TIMEOUTS = 10  # how many timeouts one call may take while the store answers other calls
_SLOWEST_WRITE = 1 << 20  # bytes a second


class Unanswered(CacheError):
    """The store has been silent for longer than the timeout."""

    def __init__(self, timeout: float) -> None:
        super().__init__(
            f"it has not answered for {timeout:g} seconds, so images are encoded without it",
            "caching resumes by itself when it answers; DATAURL_CACHE_TIMEOUT sets the wait",
        )


class Guard:
    """A `Store` that answers within `timeout` seconds, or raises. With 0 it waits for ever.

    The store behind it is opened at first use. A failure to open is not remembered, so that hits
    return as soon as the errors end.
    """

    def __init__(
        self, open_store: Callable[[], Store], directory: str, timeout: float, errors: ErrorLog
    ) -> None:
        self._open_store = open_store
        self._directory = directory
        self._timeout = timeout
        self._errors = errors
        self._store: Store | None = None
        self._opening = threading.Lock()
        self._gate = threading.RLock()  # while it is held, no call can start
        self._executor = GuardExecutor()
        self._answers = 0
        self._is_hung = False
        _guards.add(self)

    def get(self, name: str, at_most: int | None = None) -> Stored | None:
        return self.ask(lambda store: store.get(name, at_most))

    def absent(self, names: Collection[str]) -> set[str]:
        return self.ask(lambda store: store.absent(names))

    def put(self, records: Records, used: float) -> None:
        self.ask(lambda store: store.put(records, used), sum(map(len, records.values())))

    def touch(self, name: str, used: float) -> None:
        self.ask(lambda store: store.touch(name, used))

    def delete(self, names: Collection[str]) -> None:
        self.ask(lambda store: store.delete(names))

    def scan(self, prefix: str = "", wanted: Callable[[str], bool] = bool) -> Iterator[Listing]:
        return self._in_steps(lambda store: store.scan(prefix, wanted))

    def usage(self) -> Usage:
        return self.ask(lambda store: store.usage())

    def claim(self, size: int) -> None:
        self.ask(lambda store: store.claim(size))

    def measure(self) -> Iterator[None]:
        return self._in_steps(lambda store: store.measure())

    def close(self) -> None:
        with self._gate:
            self._end_threads()
            self._store = None

    def ask(self, work: Callable[[Store], T], size: int = 0) -> T:
        """The result of `work`, its error, or `Unanswered`. `size` is the bytes that it writes."""
        if this_thread.stores is not None:
            return self._on_store(work)
        call = Call(partial(self._on_store, work))
        with self._gate:
            if self._is_hung:
                raise Unanswered(self._timeout)
            self._executor.start(call)
        if not self._wait(call.is_done_within, size):
            with self._gate:
                self._give_up(self._executor)
            raise Unanswered(self._timeout)
        return call.result()  # type: ignore[no-any-return]

    def _in_steps(self, start: Callable[[Store], Iterator[T]]) -> Iterator[T]:
        """A long iteration, of which each short stretch has the deadline."""
        items = self.ask(start)
        while some := self.ask(lambda store: list(islice(items, 16))):
            yield from some

    def _on_store(self, work: Callable[[Store], T]) -> T:
        store = None
        try:
            store = self._opened()
            return work(store)
        except FileNotFoundError:
            if store is None:
                raise
            remedy = "it is made again, and fills as images are used"
            self._errors.report(CacheError("it was deleted", remedy))
            return work(self._opened(in_place_of=store))
        finally:
            self._answers += 1

    def _opened(self, in_place_of: Store | None = None) -> Store:
        store = self._store
        if store is None or store is in_place_of:
            with self._opening:
                store = self._store
                if store is None or store is in_place_of:
                    store = self._store = self._open_store()
        assert this_thread.stores is not None
        this_thread.stores.add(store)
        return store

    def _wait(self, is_done_within: Callable[[float], bool], size: int = 0) -> bool:
        """Returns False once the store has been silent for too long.

        A large write may be slow on a store that is only busy. For as long as its size explains
        the wait, an answer from the directory itself counts too.
        """
        nap = self._timeout / _NAPS or 60
        naps = silent_naps = 0
        answers = self._answers
        while not is_done_within(nap):
            naps += 1
            silent_naps = silent_naps + 1 if answers == self._answers else 0
            answers = self._answers
            if self._timeout:
                if self._is_hung or silent_naps == _NAPS or naps == _NAPS * _MOST_TIMEOUTS:
                    return False
                if silent_naps == _NAPS // 2 and naps * nap < size / _SLOWEST_WRITE:
                    start_thread(self._probe)
        return True

    def _end_threads(self) -> None:
        executor = self._executor
        self._executor = GuardExecutor()
        executor.dismiss()
        if not self._wait(executor.have_ended_within):
            self._give_up(executor)
            self._errors.report(Unanswered(self._timeout))

    def _give_up(self, stuck: GuardExecutor) -> None:
        def recover() -> None:
            stuck.have_ended_within(None)
            while self._probe() > self._timeout / 4:
                time.sleep(self._timeout)
            self._is_hung = False

        if not self._is_hung:
            self._is_hung = True
            self._executor = GuardExecutor()
            stuck.dismiss()
            with ignoring(RuntimeError):  # Python 3.12.0 to 3.12.2 start no thread once they exit
                start_thread(recover)

    def _probe(self) -> float:
        seconds = _seconds_to_answer(self._directory)
        self._answers += 1
        return seconds


def watch(directory: str, until: threading.Event, on_hang: Callable[[], None]) -> None:
    """For a command that waits as long as it takes: say each time that the directory hangs."""

    def keep_watch() -> None:
        while not until.wait(0.5):
            probe = start_thread(lambda: _seconds_to_answer(directory))
            probe.join(2)
            if probe.is_alive() and not until.is_set():
                on_hang()
                probe.join()

    start_thread(keep_watch)


def _seconds_to_answer(directory: str) -> float:
    """Ask for a name that no client can have cached, so that the server itself must answer."""
    started = time.monotonic()
    with ignoring(OSError):
        os.stat(f"{directory}/{os.urandom(8).hex()}")
    return time.monotonic() - started


_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()
_forking = threading.Lock()
_paused: list[Guard] = []


def _before_fork() -> None:
    _forking.acquire()
    _paused[:] = _guards
    for guard in _paused:
        guard._gate.acquire()
        guard._end_threads()


def _after_fork(in_child: bool) -> None:
    while _paused:
        _paused.pop()._gate.release()
    if in_child:
        _guards.clear()  # their locks may be held by threads that the child does not have
    _forking.release()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)
