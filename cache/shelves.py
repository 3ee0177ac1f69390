"""What is kept in memory: an LRU map for each kind of item, under one limit in bytes."""

import itertools
import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Evicted(NamedTuple):
    """What is remembered of an item that had to leave."""

    turn: int
    had_a_hit: bool


class Memory:
    """The limit that some shelves share. The least recently used item of all leaves first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.shelves = weakref.WeakSet[Shelf]()
        self.turns = itertools.count()
        self.lock = threading.RLock()  # a signal handler may decode an image

    def held(self) -> int:
        with self.lock:
            return sum(shelf.bytes for shelf in self.shelves)

    def ask_for(self, size: int) -> None:
        """Called before `size` bytes are added, so that a subclass can raise its limit."""

    def shrink(self) -> None:
        """Drop what has expired, and whatever is over the limit."""
        with self.lock:
            for shelf in self.shelves:
                shelf.trim()
            while self.held() > self.limit:
                self.stalest().evict()

    def stalest(self) -> "Shelf":
        return min(filter(None, self.shelves), key=Shelf.oldest_turn)


class Shelf:
    """A scan-resistant LRU map, with limits of its own besides its memory's.

    On a batch that is a little too large, plain LRU evicts each item just before its turn. So
    evicted keys are remembered. One that never had a hit is admitted again only if the victim is
    older, and as much of the batch as fits stays.
    """

    def __init__(self, memory: Memory, most_bytes: float = math.inf) -> None:
        self.memory = memory
        self.bytes = 0
        self.most_items = math.inf
        self._most_bytes = most_bytes
        self._items = OrderedDict[Hashable, _Held]()
        self._evicted = OrderedDict[int, Evicted]()  # by the hash of the key, which may be large
        with memory.lock:
            memory.shelves.add(self)

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Hashable) -> Any:
        with self.memory.lock:
            if (held := self._items.get(key)) is None:
                return None
            self._items.move_to_end(key)
            held.turn, held.had_a_hit = next(self.memory.turns), True
        return held.item if clock.now() < held.expires else None

    def put(self, key: Hashable, item: object, size: int, expires: float = math.inf) -> bool:
        """Returns whether it was kept. `size` must include the key, if that is long."""
        if not self._most_bytes:
            return False
        held = _Held(item, _OVERHEAD + size, expires, next(self.memory.turns))
        with self.memory.lock:
            self._remove(key)
            self.trim(room=1)
            self.memory.ask_for(held.size)
            if not self._make_room(held.size, self._evicted.pop(hash(key), None)):
                self._remember(key, held)
                return False
            self._items[key] = held
            self.bytes += held.size
        return True

    def update(self, key: Hashable, item: object) -> None:
        """Replace an item, if it is held, by one of the same size and expiry."""
        if held := self._items.get(key):
            held.item = item

    def eviction_of(self, key: Hashable) -> Evicted | None:
        """None unless this key has lately been evicted, or turned away, for lack of memory."""
        return self._evicted.get(hash(key))

    def trim(self, room: int = 0) -> None:
        """Drop the oldest items while they have expired, or leave no room for `room` more."""
        with self.memory.lock:
            while self._items:
                key, oldest = next(iter(self._items.items()))
                if len(self._items) + room <= self.most_items and clock.now() < oldest.expires:
                    break
                self._remove(key)

    def oldest_turn(self) -> int:
        return next(iter(self._items.values())).turn

    def evict(self) -> None:
        key, oldest = next(iter(self._items.items()))
        self._remove(key)
        self._remember(key, oldest)

    def _make_room(self, size: int, evicted: Evicted | None) -> bool:
        if size > min(self._most_bytes, self.memory.limit):
            return False
        while True:
            if self.bytes + size > self._most_bytes:
                victim = self
            elif self.memory.held() + size > self.memory.limit:
                victim = self.memory.stalest()
            else:
                return True
            if evicted and not evicted.had_a_hit and victim.oldest_turn() > evicted.turn:
                return False
            victim.evict()

    def _remove(self, key: Hashable) -> None:
        if held := self._items.pop(key, None):
            self.bytes -= held.size

    def _remember(self, key: Hashable, held: _Held) -> None:
        self._evicted[hash(key)] = Evicted(held.turn, held.had_a_hit)
        if len(self._evicted) > _MOST_EVICTED:
            self._evicted.popitem(last=False)
