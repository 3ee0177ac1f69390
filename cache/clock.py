"""The one clock behind every age that the cache computes. Tests replace `now`."""

import time

HOUR = 60 * 60
DAY = 24 * HOUR
IDLE = 7 * DAY
"""A record unused for this long may be evicted."""
IN_USE = DAY + HOUR
"""An image file used within this time may be in a request. Its use is recorded twice an hour."""


def now() -> float:
    return time.time()
