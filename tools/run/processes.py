"""What `/proc` says of a job's processes, to someone who is not their parent."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    has_ended: bool
    """True for one whose parent has not waited for it yet."""
    parent: int
    cpu_seconds: float
    """Its own, and those of the children that it has waited for."""


def process_of(number: int) -> Process | None:
    with suppress(OSError, ValueError):
        after_the_name = Path(f"/proc/{number}/stat").read_bytes().rpartition(b") ")[2]
        state, parent, *fields = after_the_name.split()
        ticks = sum(map(int, fields[9:13]))
        return Process(state == b"Z", int(parent), ticks / os.sysconf("SC_CLK_TCK"))
    return None


def cpu_seconds_under(top: int) -> float:
    """The CPU time of a process and of all its descendants so far."""
    children = defaultdict[int, list[int]](list)
    seconds = {}
    for number in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        if process := process_of(number):
            children[process.parent].append(number)
            seconds[number] = process.cpu_seconds
    family = [top]
    for number in family:
        family += children[number]
    return sum(seconds.get(number, 0) for number in family)
