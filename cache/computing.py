"""Time a piece of work, and mark its thread as busy with it."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class _ThisThread(threading.local):
    is_computing = False


_this_thread = _ThisThread()


def is_computing() -> bool:
    """Whether this thread is making a result that is reused as a whole, and so not in parts."""
    return _this_thread.is_computing


def timed(work: Callable[[], T]) -> tuple[T, int]:
    """The work's result, and the nanoseconds of CPU that it took on this thread."""
    was_computing = _this_thread.is_computing
    started = time.thread_time_ns()
    try:
        _this_thread.is_computing = True
        return work(), time.thread_time_ns() - started
    finally:
        _this_thread.is_computing = was_computing
