"""Look a result up, or else make it once. Results are kept only where that saves work.

The rule is the same for each kind of work, such as decodes:

1. A process notes how many other images came between each repeat and the image's last request.
2. It keeps enough results to reach back as far as repeats have lately come from, counting only a
   distance at which there is at least one repeat for every two new images.
3. A result that is older than that, or than five minutes, is dropped.
4. Keeping a result costs a copy. So if memory is so short that most repeats find theirs gone, the
   process keeps none for five minutes.
"""

import bisect
import math
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, Self, TypeVar

import cachetools

from dataurl_cache.cache import clock
from dataurl_cache.cache.errors import Notices
from dataurl_cache.cache.memory_budget import process_memory
from dataurl_cache.cache.shelves import Memory, Shelf
from dataurl_cache.tools.run import tally

T = TypeVar("T")

_MOST_IMAGES = 1024  # a repeat counts only if fewer other images than this came between
_WINDOW = 2048  # the latest requests, from which the distance is taken
_TRIAL_BYTES = 64 << 20  # kept at the start, before there is any sign of repeats
_LIFETIME = 300  # seconds
_MISFITS_TO_WARN = 8
_MOST_LOSS = 16  # keeping is paused once this many more copies were wasted than hits have paid for
_WORTH_OF_A_HIT = 2  # a hit pays for this many copies
_NEW = -1  # the distance of an image that is no repeat
_DID_NOT_FIT = "they did not fit in memory. --memory-size sets a higher limit"


class Repeats:
    """The distances at which images have lately been repeated."""

    def __init__(self) -> None:
        self._recent: list[int] = []  # distinct hints, the latest first
        self._known: set[int] = set()  # the same, for a quick test
        self._distances = deque[int]()  # one for each of the latest requests
        self._sorted: list[int] = []  # the same, in order of size

    def add(self, hint: int) -> bool:
        """Returns whether it is a repeat."""
        distance = self._recent.index(hint) if hint in self._known else _NEW
        if distance != _NEW:
            del self._recent[distance]
        elif len(self._recent) == _MOST_IMAGES:
            self._known.remove(self._recent.pop())
        self._recent.insert(0, hint)
        self._known.add(hint)
        self._distances.append(distance)
        bisect.insort(self._sorted, distance)
        if len(self._distances) > _WINDOW:
            del self._sorted[bisect.bisect_left(self._sorted, self._distances.popleft())]
        return distance != _NEW

    def worth_keeping(self) -> int:
        """The number of results to keep. It has a margin of a half, for the latest stragglers."""
        new = bisect.bisect_right(self._sorted, _NEW)
        distance = self._sorted[-1 - new // 2] if self._sorted else _NEW
        return 0 if distance == _NEW else 1 + math.ceil(1.5 * distance)


class Found(NamedTuple, Generic[T]):
    """What `Once.do` or `Memo.once` gives its caller."""

    item: T
    is_new: bool
    """Whether this call made it."""
    is_shared: bool
    """Whether memory, or another thread, has it too. If not, the caller may change it."""


class _UnderWay:
    """Work that one thread does, and others may wait for."""

    def __init__(self) -> None:
        self.results: list[Any] = []  # one result, or none if the work failed
        self.maker = threading.get_ident()
        self.is_awaited = False
        self.unfinished = threading.Lock()
        self.unfinished.acquire()


class Once:
    """Threads that ask for one thing at the same time share the work of making it."""

    def __init__(self) -> None:
        self._under_way: dict[Hashable, _UnderWay] = {}
        self._lock = threading.RLock()

    def do(self, key: Hashable, make: Callable[[], T]) -> Found[T]:
        """The others wait for the first. If that fails, the next one tries for itself."""
        mine = _UnderWay()
        while True:
            with self._lock:
                first = self._under_way.setdefault(key, mine)
                first.is_awaited = first is not mine
            if first is mine:
                break
            if first.maker == mine.maker:  # a signal handler has interrupted that work
                return Found(make(), is_new=True, is_shared=False)
            with first.unfinished:
                if first.results:
                    return Found(first.results[0], is_new=False, is_shared=True)
        try:
            mine.results.append(make())
        finally:
            with self._lock:
                del self._under_way[key]
            mine.unfinished.release()
        return Found(mine.results[0], is_new=True, is_shared=mine.is_awaited)


class Memo:
    """The results of one kind of work, which `name` stands for in `run`'s report."""

    def __init__(self, name: str, memory: Memory) -> None:
        self._name = name
        self._shelf = Shelf(memory)
        self._repeats = Repeats()
        self._once = Once()
        self._trial = _TRIAL_BYTES
        self._misfits = 0
        self._notices = Notices()
        self._loss = 0
        self._paused_until = -math.inf

    def wants(self, hint: Hashable) -> bool:
        """Note a request, and say whether results are being kept. If not, it needs no key.

        A hint is a cheap hash of the input. Collisions are harmless.
        """
        with self._shelf.memory.lock:
            self._repeats.add(hash(hint))
            self._set_limit()
        return self._shelf.most_items > 0

    def once(
        self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int | None]
    ) -> Found[T]:
        """Call `wants` first. An item whose size is None is not kept."""
        if (item := self._shelf.get(key)) is not None:
            self._loss = max(self._loss - _WORTH_OF_A_HIT, -_MOST_LOSS)
            return Found(item, is_new=False, is_shared=True)

        def find_or_make() -> Found[T]:
            if (just_made := self._shelf.get(key)) is not None:
                return Found(just_made, is_new=False, is_shared=True)
            size = size_of(item := make())
            return Found(item, True, size is not None and self._keep(key, item, size))

        found, is_mine, is_awaited = self._once.do(key, find_or_make)
        return Found(found.item, found.is_new and is_mine, found.is_shared or is_awaited)

    def _keep(self, key: Hashable, item: object, size: int) -> bool:
        if evicted := self._shelf.eviction_of(key):
            self._loss += 1
            if is_futile := self._loss >= _MOST_LOSS:
                self._loss, self._trial, self._paused_until = 0, 0, clock.now() + _LIFETIME
            if is_futile or not evicted.had_a_hit:
                self._note_misfit(size, must_warn=is_futile)
        self._trial -= max(size, _TRIAL_BYTES // _MOST_IMAGES)
        self._set_limit()
        expires = clock.now() + _LIFETIME
        return self._shelf.most_items > 0 and self._shelf.put(key, item, size, expires)

    def _set_limit(self) -> None:
        if self._trial <= 0:
            is_paused = clock.now() < self._paused_until
            self._shelf.most_items = 0 if is_paused else self._repeats.worth_keeping()
            self._shelf.trim()

    def _note_misfit(self, size: int, *, must_warn: bool) -> None:
        tally.add(self._name, {tally.because(_DID_NOT_FIT): 1})
        self._misfits += 1
        if must_warn or self._misfits == _MISFITS_TO_WARN:
            items = max(self._repeats.worth_keeping(), 2 * len(self._shelf))
            needed = items * size + self._shelf.memory.held() - self._shelf.bytes
            self._notices.give(
                "work on images is being done again, because those in use do not fit in memory. "
                "If the job can spare it, set memory_size (DATAURL_CACHE_MEMORY_SIZE, or "
                f"--memory-size) to {math.ceil(needed / (1 << 20))}MiB or more.",
                kind="memory",
            )


@cachetools.cached({}, lock=nullcontext())  # as for `process_memory`
def memo_for(name: str) -> Memo:
    """The process's one memo for a kind of work."""
    return Memo(name, process_memory())


os.register_at_fork(after_in_child=memo_for.cache_clear)


class _ThisThread(threading.local):
    is_working = False


_this_thread = _ThisThread()


def is_inside_work() -> bool:
    """Whether this thread is making a result that is shared as a whole, and so not in parts."""
    return _this_thread.is_working


class Meter:
    """Measures one call that asks for work on some images, for `run`'s report."""

    def __init__(self, name: str, images: int = 1) -> None:
        self.figures = defaultdict(int, {tally.SEEN: images})
        self._name = name

    def __enter__(self) -> Self:
        self._started = time.thread_time_ns()
        return self

    def __exit__(self, *exception: object) -> None:
        self.figures[tally.SPENT] = time.thread_time_ns() - self._started
        tally.add(self._name, self.figures)

    def run(self, work: Callable[[], T], images: int = 1) -> T:
        """Do the work itself. From its cost, the report estimates what the hits have saved."""
        was_working, started = _this_thread.is_working, time.thread_time_ns()
        _this_thread.is_working = True
        try:
            return work()
        finally:
            _this_thread.is_working = was_working
            if images:
                self.figures[tally.DONE] += images
                self.figures[tally.WORKED] += time.thread_time_ns() - started
