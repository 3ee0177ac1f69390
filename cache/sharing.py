"""Threads that ask for one thing at the same time share the work of making it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Work:
    results: Future[list[Any]] = field(default_factory=Future)
    """One result, or none if the work failed."""
    is_shared: bool = False


class SharedWork:
    def __init__(self) -> None:
        self._under_way: dict[Hashable, _Work] = {}
        self._lock = threading.Lock()

    def do(self, key: Hashable, make: Callable[[], T]) -> tuple[T, bool]:
        """What `make` returns, and whether other threads have it too.

        The others wait for the first. If that fails, the next one tries for itself.
        """
        mine = _Work()
        while True:
            with self._lock:
                first = self._under_way.setdefault(key, mine)
                first.is_shared = first is not mine
            if first is mine:
                break
            if results := first.results.result():
                return results[0], True
        results = []
        try:
            results.append(make())
        finally:
            with self._lock:
                del self._under_way[key]
            mine.results.set_result(results)
        return results[0], mine.is_shared
