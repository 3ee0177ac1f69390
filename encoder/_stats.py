"""What an encoder has done."""

import operator
import threading
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from typing import Any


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
    encode_cpu_seconds: float = 0.0
    decode_cpu_seconds: float = 0.0
    """The CPU time of the work that `encoded` and `decoded` count."""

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
    """An encoder's running `Stats`.

    Each thread has totals of its own, so there is no lock that a signal handler could find taken.
    """

    def __init__(self) -> None:
        self._by_thread: dict[int, dict[str, Any]] = {}

    def add(self, amounts: Mapping[str, float]) -> None:
        totals = self._by_thread.get(threading.get_ident())
        if totals is None:
            totals = self._by_thread.setdefault(threading.get_ident(), asdict(Stats()))
        for field, amount in amounts.items():
            totals[field] += amount

    def reset(self) -> None:
        self._by_thread = {}

    def stats(self) -> Stats:
        return sum((Stats(**each) for each in list(self._by_thread.values())), Stats())
