"""Threads that ask for one thing at the same time share the work of making it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class _UnderWay:
    """Work that one thread does, and that others may wait for."""

    def __init__(self) -> None:
        self.maker = threading.get_ident()
        self.unfinished = threading.Lock()
        self.has_succeeded = False
        self.result: Any = None


class Once:
    """Each lock is held by a `with` block, so that no interruption can leave a thread waiting."""

    def __init__(self) -> None:
        self._under_way: dict[Hashable, _UnderWay] = {}
        self._lock = threading.RLock()

    def do(self, key: Hashable, make: Callable[[], T]) -> T:
        """The others wait for the first thread. If that fails, the next one tries for itself."""
        mine = _UnderWay()
        while True:
            with mine.unfinished:
                try:
                    first = self._under_way.setdefault(key, mine)
                    if first is mine:
                        result = make()
                        mine.result = result
                        mine.has_succeeded = True
                        return result
                finally:
                    with self._lock:
                        # There is no call here, since a signal handler could run after one.
                        if key in self._under_way and self._under_way[key] is mine:
                            del self._under_way[key]
            if first.maker == mine.maker:  # this is a signal handler, in the middle of that work
                return make()
            with first.unfinished:
                if first.has_succeeded:
                    return first.result  # type: ignore[no-any-return]
