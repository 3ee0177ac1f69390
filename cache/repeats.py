"""Watch a stream of requests, and tell whether and from how far back they repeat.

A request is known by its hint, which is a cheap hash of its input. The distance of a repeat is the
number of other inputs that have come since the last request for the same one.
"""

import bisect
import math
from collections import deque

MOST_HINTS = 1024
"""An input counts as new again once this many others have come."""

# Each repeat earns credit and each new input costs some, so the credit grows if more than two
# requests in five are repeats. Its limit lets it fall again soon after the repeats have ended.
_EARNED_BY_A_REPEAT = 3
_COST_OF_A_NEW_INPUT = 2
_MOST_CREDIT = 1024
_CREDIT_FOR_A_RULE = 16 * _EARNED_BY_A_REPEAT

_MOST_DISTANCES = 256
_OUTLIERS = 16  # this many of the greatest distances do not count towards the reach
_MARGIN = 1.5
_GRACE = 32  # a repeat from beyond the reach is expected again for this many requests


class Repeats:
    """The caller must hold a lock if several threads use this."""

    def __init__(self) -> None:
        self.requests = 0
        self._credit = _CREDIT_FOR_A_RULE
        self._latest_first: list[int] = []
        self._known: set[int] = set()
        self._distances = deque[int]()
        self._sorted_distances: list[int] = []
        self._expected_until: dict[int, int] = {}

    def __contains__(self, hint: int) -> bool:
        return hint in self._known

    def add(self, hint: int) -> bool:
        """Note a request, and return whether it is a repeat."""
        self.requests += 1
        distance = self._move_to_front(hint)
        if distance is None:
            self._credit = max(self._credit - _COST_OF_A_NEW_INPUT, 0)
            if not self._credit:
                self._distances.clear()
                self._sorted_distances.clear()
            return False
        if distance >= self._trusted_reach():
            self._expect_again(hint)
        self._credit = min(self._credit + _EARNED_BY_A_REPEAT, _MOST_CREDIT)
        self._add_distance(distance)
        return True

    def are_the_rule(self) -> bool:
        return self._credit >= _CREDIT_FOR_A_RULE

    def reach(self) -> int:
        """How many of the latest inputs a repeat is likely to be of."""
        distances = self._sorted_distances
        if not distances:
            return 0
        outliers = min(_OUTLIERS, len(distances) // 2)
        return 1 + math.ceil(_MARGIN * distances[-1 - outliers])

    def is_within_reach(self, hint: int) -> bool:
        return hint in self._latest_first[: self._trusted_reach()]

    def is_expected(self, hint: int) -> bool:
        """Whether it has just come again from beyond the reach."""
        return self.requests < self._expected_until.get(hint, 0)

    def _trusted_reach(self) -> int:
        """Half the credit is enough, so that a short lull does not drop results that are in use."""
        return self.reach() if 2 * self._credit >= _CREDIT_FOR_A_RULE else 0

    def _move_to_front(self, hint: int) -> int | None:
        """Returns the request's distance, or None if its input is new."""
        latest = self._latest_first
        distance = None
        # The set spares most searches of the list. After an interruption the two may disagree.
        if hint in self._known and hint in latest:
            distance = latest.index(hint)
            del latest[distance]
        elif len(latest) >= MOST_HINTS:
            self._known.discard(latest.pop())
        latest.insert(0, hint)
        self._known.add(hint)
        return distance

    def _expect_again(self, hint: int) -> None:
        expected = self._expected_until.items()
        self._expected_until = {each: until for each, until in expected if until > self.requests}
        self._expected_until[hint] = self.requests + _GRACE

    def _add_distance(self, distance: int) -> None:
        bisect.insort(self._sorted_distances, distance)
        self._distances.append(distance)
        if len(self._distances) > _MOST_DISTANCES:
            oldest = self._distances.popleft()
            del self._sorted_distances[bisect.bisect_left(self._sorted_distances, oldest)]
