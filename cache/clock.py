"""The one clock behind every age that the cache computes. Tests replace `now`."""

import time

DAY = 24 * 60 * 60
IDLE = 7 * DAY
"""A record unused for this long may be evicted."""


def now() -> float:
    return time.time()


def rest_after(started: float) -> float:
    """When a scan begun at `started` (by `perf_counter`) may run again, to use 2% of the time."""
    return now() + 50 * (time.perf_counter() - started)
