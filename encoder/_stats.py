"""What an encoder has done."""

import operator
import threading
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from dataurl_cache import _tally

_REPORTED = ("store_errors", "sent_inline", "skipped")  # besides the work itself


@dataclass(frozen=True)
class Stats:
    """What an `Encoder` has done in this process. A call counts each distinct source once."""

    memory_hits: int = 0
    disk_hits: int = 0
    content_hits: int = 0
    """The source had to be read and hashed, but its content was known."""
    encoded: int = 0
    store_errors: int = 0
    seconds: float = 0.0
    """How long calls have kept their callers waiting."""
    sent_inline: int = 0
    """Sources that got a data URL, because the cache could not give the reference asked for."""
    decoded: int = 0
    decode_hits: int = 0
    """Calls of `decode` that were served from memory, or by another thread's work."""
    skipped: int = 0
    """What looked like an image in a payload, but was in no place that is encoded."""

    @property
    def hit_rate(self) -> float:
        """The share of the sources that needed no encode. It is 1 if there were none."""
        hits = self.memory_hits + self.disk_hits + self.content_hits
        return hits / (hits + self.encoded) if self.encoded else 1.0

    def __add__(self, other: "Stats") -> "Stats":
        if not isinstance(other, Stats):
            return NotImplemented
        return Stats(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Stats") -> "Stats":
        if not isinstance(other, Stats):
            return NotImplemented
        return Stats(*map(operator.sub, astuple(self), astuple(other)))


class Counts:
    """An encoder's running `Stats`. Under `run` they also go to its report, as `program`'s."""

    def __init__(self, program: str) -> None:
        self.program = program
        self._totals: dict[str, Any] = dict(vars(Stats()))
        self._lock = threading.RLock()  # a signal handler may ask for the stats

    def add(self, amounts: Mapping[str, float]) -> None:
        with self._lock:
            for field, amount in amounts.items():
                self._totals[field] += amount
        if troubles := {name: int(amounts[name]) for name in _REPORTED if amounts.get(name)}:
            _tally.add(self.program, troubles)

    def stats(self) -> Stats:
        with self._lock:
            return Stats(**self._totals)
