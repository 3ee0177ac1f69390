"""A map that is bounded in bytes."""

import itertools
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from dataurl_cache.cache import clock
from dataurl_cache.cache.sharing import SharedWork

T = TypeVar("T")

_OVERHEAD = 800  # the Python objects around an item, and a short key
_MOST_TRACES = 4096


class Found(NamedTuple, Generic[T]):
    item: T
    is_new: bool
    """Whether this call made it."""
    is_shared: bool
    """Whether memory, or another thread, has it too. If not, the caller may change it."""


class Shortage(NamedTuple):
    """An item had to be made again, because it had been dropped."""

    needed: int
    """The limit under which it would have stayed."""
    had_served: bool
    """Whether it was used again before it was dropped."""


@dataclass(slots=True)
class _Held:
    item: object
    size: int
    expires: float
    turn: int
    """Counts up with each use of anything."""
    has_served: bool = False


class _Trace(NamedTuple):
    turn: int
    had_served: bool
    dropped_before: int


class Memory:
    """The least recently used items leave first.

    On a batch that is a little too large, that rule alone would drop each item just before its
    turn. So an item that has left keeps a trace. If it left without having served, it comes back
    only in place of one that has been idle for longer. As much of the batch as fits then stays.
    """

    def __init__(
        self, limit: int, on_shortage: Callable[["Memory", Shortage], None] = lambda *_: None
    ) -> None:
        self.limit = limit
        self._on_shortage = on_shortage
        self._bytes = self._dropped_bytes = 0
        self._items = OrderedDict[Hashable, _Held]()
        self._traces = OrderedDict[int, _Trace]()  # by the hash of the key, which may be large
        self._turns = itertools.count()
        self._work = SharedWork()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if (held := self._items.get(key)) is None:
                return None
            self._items.move_to_end(key)
            held.turn, held.has_served = next(self._turns), True
        return held.item if clock.now() < held.expires else None

    def put(self, key: Hashable, item: object, size: int, expires: float = math.inf) -> bool:
        """Returns whether it was kept. `size` must include the key, if that is long."""
        held = _Held(item, _OVERHEAD + size, expires, next(self._turns))
        if held.size > self.limit:
            return False
        with self._lock:
            if replaced := self._items.pop(key, None):
                self._bytes -= replaced.size
            trace = self._traces.pop(hash(key), None)
            while self._bytes + held.size > self.limit:
                oldest_key, oldest = next(iter(self._items.items()))
                if trace and not trace.had_served and oldest.turn > trace.turn:
                    self._leave_trace(key, held)
                    return False
                self._bytes -= self._items.pop(oldest_key).size
                self._leave_trace(oldest_key, oldest)
            self._items[key] = held
            self._bytes += held.size
        return True

    def update(self, key: Hashable, item: object) -> None:
        """Replace an item, if it is held, by one of the same size and expiry."""
        if held := self._items.get(key):
            held.item = item

    def find_or_make(
        self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int | None]
    ) -> Found[T]:
        """Threads that ask at once share one `make`. An item whose size is None is not kept."""
        if (item := self.get(key)) is not None:
            return Found(item, is_new=False, is_shared=True)
        maker = object()

        def make_and_keep() -> tuple[T, object, bool]:
            if (just_made := self.get(key)) is not None:
                return just_made, None, True
            if (size := size_of(item := make())) is None:
                return item, maker, False
            if trace := self._traces.get(hash(key)):
                needed = self._bytes + self._dropped_bytes - trace.dropped_before
                self._on_shortage(self, Shortage(needed, trace.had_served))
            return item, maker, self.put(key, item, size)

        (item, made_by, is_kept), is_shared = self._work.do(key, make_and_keep)
        return Found(item, made_by is maker, is_kept or is_shared)

    def _leave_trace(self, key: Hashable, held: _Held) -> None:
        self._traces[hash(key)] = _Trace(held.turn, held.has_served, self._dropped_bytes)
        self._dropped_bytes += held.size
        if len(self._traces) > _MOST_TRACES:
            self._traces.popitem(last=False)
