"""What is kept in memory: an LRU map for each kind of item, under one limit in bytes."""

import itertools
import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from dataurl_cache.cache import clock

_OVERHEAD = 800  # the Python objects around an item, and a short key
_MOST_EVICTED = 4096


@dataclass(slots=True)
class _Held:
    item: object
    size: int
    expires: float
    turn: int
    """When it was last used, counted in uses of any item."""
    had_a_hit: bool = False


class Memory:
    """The limit that some shelves share. The least recently used item of all leaves first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.peak = 0
        self._shelves: list[weakref.ref[Shelf]] = []  # a `WeakSet` is too slow to go through
        self.turns = itertools.count()
        self.lock = threading.RLock()  # a signal handler may decode an image

    def add_shelf(self, shelf: "Shelf") -> None:
        with self.lock:
            self._shelves = [*map(weakref.ref, self.shelves()), weakref.ref(shelf)]

    def shelves(self) -> list["Shelf"]:
        shelves = [reference() for reference in self._shelves]
        return [shelf for shelf in shelves if shelf is not None]

    def held(self) -> int:
        return sum([shelf.bytes for shelf in self.shelves()])

    def ask_for(self, size: int) -> None:
        """Called before `size` bytes are added, so that a subclass can raise its limit."""

    def make_room(self, size: int) -> bool:
        """Returns whether an item of this size fits, once the shelves that give way have."""
        size += _OVERHEAD
        with self.lock:
            self.ask_for(size)
            yielding = [shelf for shelf in self.shelves() if shelf.gives_way]
            if self.held() - sum(shelf.bytes for shelf in yielding) + size > self.limit:
                return False
            while self.held() + size > self.limit:
                _stalest_of(yielding).evict()
            return True

    def shrink(self) -> None:
        """Drop what has expired, and whatever is over the limit."""
        with self.lock:
            for shelf in self.shelves():
                shelf.drop_expired()
            while self.held() > self.limit:
                _stalest_of(self.shelves()).evict()


class Shelf:
    """An LRU map, with a limit of its own besides its memory's.

    On a batch that is a little too large, plain LRU evicts each item just before its turn. So
    evicted keys are remembered. One that never had a hit is admitted again only if the victim is
    older, and as much of the batch as fits stays.

    A shelf that `gives_way` holds what is cheap to get again, and makes room for the others.
    """

    def __init__(
        self, memory: Memory, most_bytes: float = math.inf, *, gives_way: bool = False
    ) -> None:
        self.memory = memory
        self.bytes = 0
        self.gives_way = gives_way
        self._most_bytes = most_bytes
        self._items = OrderedDict[Hashable, _Held]()
        # The last turn of each evicted item that never had a hit, by the hash of its key.
        self._evicted = OrderedDict[int, int]()
        memory.add_shelf(self)

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable) -> Any:
        with self.memory.lock:
            held = self._items.get(key)
            if held is None:
                return None
            self._items.move_to_end(key)
            held.turn = next(self.memory.turns)
            held.had_a_hit = True
        return held.item if clock.now() < held.expires else None

    def put(self, key: Hashable, item: object, size: int, expires: float = math.inf) -> bool:
        """Returns whether it was kept. `size` must include the key, if that is long."""
        if not self._most_bytes:
            return False
        memory = self.memory
        held = _Held(item, _OVERHEAD + size, expires, next(memory.turns))
        with memory.lock:
            self.discard(key)
            self.drop_expired()
            memory.ask_for(held.size)
            if not self._make_room(held.size, self._evicted.pop(hash(key), None)):
                self._remember(key, held)
                return False
            self._items[key] = held
            self.bytes += held.size
            memory.peak = max(memory.peak, memory.held())
        return True

    def update(self, key: Hashable, item: object) -> None:
        """Replace an item, if it is held, by one of the same size and expiry."""
        if held := self._items.get(key):
            held.item = item

    def discard(self, key: Hashable) -> None:
        """The caller must hold the memory's lock."""
        if key in self._items:
            # No call comes between these two, so a signal handler cannot part them.
            self.bytes -= self._items[key].size
            del self._items[key]

    def drop_expired(self) -> None:
        while self._items:
            key, oldest = next(iter(self._items.items()))
            if clock.now() < oldest.expires:
                break
            self.discard(key)

    def oldest_turn(self) -> int:
        return next(iter(self._items.values())).turn

    def evict(self) -> None:
        key, oldest = next(iter(self._items.items()))
        self.discard(key)
        self._remember(key, oldest)

    def _make_room(self, size: int, evicted_at: int | None) -> bool:
        memory = self.memory
        if size > min(self._most_bytes, memory.limit):
            return False
        while True:
            if self.bytes + size > self._most_bytes:
                victim = self
            elif memory.held() + size > memory.limit:
                victim = _stalest_of(memory.shelves())
            else:
                return True
            if evicted_at is not None and victim.oldest_turn() > evicted_at:
                return False
            victim.evict()

    def _remember(self, key: Hashable, held: _Held) -> None:
        if not held.had_a_hit:
            self._evicted[hash(key)] = held.turn
        if len(self._evicted) > _MOST_EVICTED:
            self._evicted.popitem(last=False)


def _stalest_of(shelves: Iterable[Shelf]) -> Shelf:
    return min((shelf for shelf in shelves if shelf.bytes), key=Shelf.oldest_turn)
