"""The one clock behind every age that the cache computes. Tests replace `now`."""

import time

HOUR = 60 * 60
DAY = 24 * HOUR
IDLE = 7 * DAY
"""A record unused for this long may be evicted."""
FILE_RENEWAL = HOUR / 2
"""How often the use of an image file is recorded."""
IN_USE = DAY + HOUR
"""An image file used within this time may be in a request."""


def now() -> float:
    return time.time()
