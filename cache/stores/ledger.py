"""How full a `files` store is, kept by any number of hosts without a lock.

Measuring the store takes thousands of file operations. So the last measure is kept in the file
`usage`, and each writer says what it has added, and may soon add, in the name of an empty file
under `ledger/`. One listing then gives the total. No writer changes another's file, so no count is
lost to a race or a kill.
"""

import json
import os
import re
import threading
from pathlib import Path
from typing import NamedTuple

from dataurl_cache.cache import clock
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.stores import Usage
from dataurl_cache.cache.stores.writing import FileWriter

_NAME = re.compile(r"(\d+)_(\d+)_(\d+)_(-?\d+)_(\d+)", re.ASCII)
_MOST_CLOSED_LINES = 100  # more lines than this call for a new measure, which removes them


class _Account(NamedTuple):
    """One writer's account for one hour. A line with a higher `serial` replaces it."""

    hour: int
    writer: int
    serial: int
    added: int
    claimed: int

    @property
    def name(self) -> str:
        return "_".join(map(str, self))


class Balance(NamedTuple):
    """The ledger as a measure begins."""

    first_hour: int
    """Lines before this hour are part of the new size estimate, and can be deleted."""
    added: int
    """The sum of the other lines. The measure sees these bytes too."""


class Ledger:
    """The store's last measured size, and what each writer has added since."""

    def __init__(self, root: str) -> None:
        self._measure = Path(root, "usage")
        self._folder = Path(root, "ledger")
        self._lock = threading.Lock()
        self._writer = int.from_bytes(os.urandom(8))
        self._mine = _Account(0, self._writer, 0, 0, 0)
        self._unpublished = 0

    def add(self, size: int) -> None:
        with self._lock:
            self._unpublished += size

    def publish(self, claimed: int) -> None:
        with self._lock:
            old = self._mine
            hour = _hour()
            if not self._unpublished and (claimed == old.claimed == 0):
                return
            added = self._unpublished + (old.added if old.hour == hour else 0)
            new = _Account(hour, self._writer, old.serial + 1, added, claimed)
            if not old.serial:
                self._folder.mkdir(exist_ok=True)
            os.close(os.open(self._folder / new.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            self._mine = new
            self._unpublished = 0
        if old.hour == hour:
            self._remove([old])

    def usage(self) -> Usage:
        measured, total, first_hour = self._load_measure()
        with self._lock:
            lines = [line for line in self._latest() if line.hour >= first_hour]
            total += self._unpublished
        total += sum(line.added for line in lines)
        total += sum(line.claimed for line in lines if line.writer != self._writer)
        closed = sum(line.hour < _hour() - 1 for line in lines)
        return Usage(total, measured, not measured or closed > _MOST_CLOSED_LINES)

    def balance(self) -> Balance:
        first_hour = _hour() - 1  # hosts' clocks differ, so the last hour stays open
        with self._lock:
            added = sum(line.added for line in self._latest() if line.hour >= first_hour)
            return Balance(first_hour, added + self._unpublished)

    def record(self, measured: int, before: Balance) -> None:
        """Save a new size estimate. Writes made meanwhile may count twice, which is safe."""
        note = [measured, -before.added, before.first_hour]
        FileWriter().write(str(self._measure), json.dumps(note).encode())
        self._remove([line for line in self._lines() if line.hour < before.first_hour])

    def clear(self) -> None:
        self._measure.unlink(missing_ok=True)
        self._remove(self._lines())

    def _load_measure(self) -> tuple[bool, int, int]:
        """Whether a size was saved, that size, and the first hour of lines to add to it."""
        with ignoring(OSError, ValueError, TypeError, OverflowError):
            measured, added, *since = json.loads(self._measure.read_bytes())
            return measured is not None, int(measured or 0) + int(added), int(sum(since))
        return False, 0, 0

    def _latest(self) -> list[_Account]:
        return list({line[:2]: line for line in sorted(self._lines())}.values())

    def _lines(self) -> list[_Account]:
        with ignoring(FileNotFoundError):
            names = filter(None, map(_NAME.fullmatch, os.listdir(self._folder)))
            return [_Account(*map(int, name.groups())) for name in names]
        return []

    def _remove(self, lines: list[_Account]) -> None:
        for line in lines:
            with ignoring(OSError):  # an old line that stays is ignored
                os.unlink(self._folder / line.name)


def _hour() -> int:
    return int(clock.now() // clock.HOUR)
