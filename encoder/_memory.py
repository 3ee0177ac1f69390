"""How much is kept in memory, and what is worth keeping."""

import functools
import os
from collections import OrderedDict
from collections.abc import Hashable

from dataurl_cache._machine import spare_memory
from dataurl_cache._settings import Settings
from dataurl_cache.cache.memory import Memory, Shortage
from dataurl_cache.cache.trouble import log

_FIRST_LIMIT, _HIGHEST_LIMIT = 256 << 20, 8 << 30
_SHORTAGES_TO_WARN = 8
_WINDOW = 1024  # the number of requests within which a repeat is noticed
_CREDIT_FOR_A_REPEAT = 8


def new_memory(memory_size: int | None) -> Memory:
    """Without a size it starts small, and grows only when a batch has proved too large for it."""
    unmet: list[int] = []

    def on_shortage(memory: Memory, shortage: Shortage) -> None:
        most = memory.limit if memory_size else min(_HIGHEST_LIMIT, spare_memory() // 4)
        if shortage.needed <= most and not memory_size:
            memory.limit = max(memory.limit, min(2 * shortage.needed, most))
        elif not shortage.had_served and len(unmet) < _SHORTAGES_TO_WARN:
            unmet.append(shortage.needed)
            if len(unmet) == _SHORTAGES_TO_WARN:
                _advise(max(unmet))

    return Memory(_FIRST_LIMIT if memory_size is None else memory_size, on_shortage)


def _advise(needed: int) -> None:
    log.warning(
        "work on images is being done again, because those in use do not fit in memory. "
        "Set memory_size (DATAURL_CACHE_MEMORY_SIZE, or --memory-size) to %dMiB or more.",
        -(-1.25 * needed // (1 << 20)),
    )


@functools.cache
def process_memory() -> Memory:
    """The memory that the default encoder and all integrations share."""
    return new_memory(Settings.load().memory_size)


os.register_at_fork(after_in_child=process_memory.cache_clear)  # another thread may hold its lock


class Admission:
    """Says whether to keep a result. That costs a copy and memory, which only a repeat pays for.

    Each repeat earns the right to keep a few new results, and a job without repeats soon has none.
    Threads need no lock, since a wrong answer only costs time.
    """

    def __init__(self, credit: int = 0) -> None:
        self._credit = credit
        self._seen = OrderedDict[Hashable, None]()

    def admits(self, *hints: Hashable) -> bool:
        """Equal requests must have equal hints. Others may have too."""
        for hint in hints:
            self._credit += _CREDIT_FOR_A_REPEAT if hint in self._seen else -1
            self._seen[hint] = None
            if len(self._seen) > _WINDOW:
                self._seen.popitem(last=False)
        is_admitted, self._credit = self._credit >= 0, min(max(self._credit, 0), _WINDOW)
        return is_admitted
