"""What the other processes of one `warm --jobs` have added to a `files` store.

That store learns of other writers only by measuring, which is too seldom for a team that writes
at full speed. So each member counts its own bytes in shared memory. That needs no lock, and so no
member can leave one held when it is killed.
"""

import mmap
from typing import IO

_counts = memoryview(bytearray(8)).cast("q")  # a process on its own is a team of one
_place = 0


def make_team(file: IO[bytes], members: int) -> None:
    file.truncate(8 * members)


def join_team(descriptor: int, place: int) -> None:
    global _counts, _place
    _counts, _place = memoryview(mmap.mmap(descriptor, 0)).cast("q"), place


def add(size: int) -> None:
    _counts[_place] += size


def added_by_others() -> int:
    return sum(_counts) - _counts[_place]
