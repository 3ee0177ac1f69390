"""The one clock behind every age that the cache computes. Tests replace `now`."""

import time

DAY = 24 * 60 * 60
IDLE = 7 * DAY
"""A record unused for this long may be evicted."""


def now() -> float:
    return time.time()
