"""One background thread for the slow chores of a cache: measuring it, and making room in it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

_MOST_WAITING_BYTES = 256 << 20
_GRACE = 0.1  # seconds; on a local disk, that is enough for nearly every chore


class Housekeeper:
    def __init__(self) -> None:
        self.closing = False
        """While true, a chore that no write depends on should end early."""
        self._lock = threading.Condition()
        self._chores: deque[tuple[Callable[[], bool], int, Future[bool]]] = deque()
        self._waiting_bytes = 0
        self._busy_since = 0.0

    def submit(self, chore: Callable[[], bool], size: int = 0) -> Future[bool] | None:
        """Queue a chore that holds `size` bytes and never raises. None if too many are waiting."""
        done = Future[bool]()
        with self._lock:
            if self._waiting_bytes and self._waiting_bytes + size > _MOST_WAITING_BYTES:
                return None
            if not self._chores:
                threading.Thread(target=self._work, name="dataurl-cache room", daemon=True).start()
                self._busy_since = time.monotonic()
            self._chores.append((chore, size, done))
            self._waiting_bytes += size
        return done

    def result_if_prompt(self, done: Future[bool]) -> bool:
        """The chore's result, or False if it is late.

        The time allowed starts when the thread became busy, so that many chores share one wait.
        """
        with suppress(TimeoutError):
            return done.result(max(0, self._busy_since + _GRACE - time.monotonic()))
        return False

    def finish(self) -> None:
        with self._lock:
            self.closing = True
            self._lock.wait_for(lambda: not self._chores)
            self.closing = False

    def _work(self) -> None:
        more = True
        while more:
            with self._lock:
                chore, size, done = self._chores[0]
            result = chore()
            with self._lock:
                self._chores.popleft()
                self._waiting_bytes -= size
                more = bool(self._chores)
                self._lock.notify_all()
            done.set_result(result)
