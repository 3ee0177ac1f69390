"""How long a dataset's rows are, and which of them are over a limit."""

import itertools
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from dataurl_cache._imaging.scaling import Size
from dataurl_cache._sources import Resolver
from dataurl_cache._sources.base import Input
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.check.causes import Problem, problem_of
from dataurl_cache.tools.check.prompts import PromptReader, Refused, Uncountable
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.datasets.video_files import Clip
from dataurl_cache.tools.workers.batching import Outcome

if TYPE_CHECKING:
    from dataurl_cache.tools.check.tokens import TokenCounter

NO_LENGTHS = {"tokens": None, "image_tokens": None, "uncounted": 0}
"""The fields that `--json` prints without a processor."""

_MOST_BUCKETS = 8
_TOO_LONG = "Raise the trainer's limit, shorten the text, or lower the processor's max_pixels."


class Judgement(NamedTuple):
    """What makes a row bad, and what is only worth a remark."""

    problems: list[Problem]
    remarks: list[Problem]


class RowLengths:
    """Counts each row, from the outcomes of its images and videos."""

    def __init__(
        self,
        counter: "TokenCounter",
        resolver: Resolver,
        most_tokens: int | None,
        most_image_tokens: int | None,
    ) -> None:
        self._counter = counter
        self._resolver = resolver
        self._tokens = _Spread("tokens", most_tokens)
        self._image_tokens = _Spread("image tokens", most_image_tokens)
        self._shapes: dict[int, Size | Clip] = {}
        self._uncounted = 0

    def note(self, medium: Input, outcome: Outcome) -> None:
        if outcome.clip or all(outcome.size):
            self._shapes[path_hash(medium.origin)] = outcome.clip or outcome.size

    def judge(self, item: Item) -> Judgement:
        """All the row's images and videos must have been noted, and none may have failed."""
        try:
            own_placeholders = list(self._counter.placeholders.values())
            prompt = PromptReader(item, self._resolver, self._shape_of).prompt(own_placeholders)
            count = self._counter.count(prompt)
        except Refused as error:
            return Judgement([problem_of(str(error))], [])
        except (Uncountable, ValueError) as error:
            has_a_limit = bool(self._tokens.limit or self._image_tokens.limit)
            return self._not_counted(str(error), is_needed=has_a_limit)
        problems = self._image_tokens.add(item, count.image_tokens) if prompt.media else []
        if count.tokens is not None:
            return Judgement(self._tokens.add(item, count.tokens) + problems, [])
        why = prompt.why_no_messages or "the processor has no chat template"
        others, remarks = self._not_counted(why, is_needed=bool(self._tokens.limit))
        return Judgement(problems + others, remarks)

    def fields(self) -> dict[str, Any]:
        """The fields that `--json` prints."""
        return {
            "tokens": self._tokens.fields(),
            "image_tokens": self._image_tokens.fields(),
            "uncounted": self._uncounted,
        }

    def _shape_of(self, medium: Input) -> Size | Clip:
        if shape := self._shapes.get(path_hash(medium.origin)):
            return shape
        raise Uncountable("a video could not be read, or the extra dataurl-cache[video] is missing")

    def _not_counted(self, why: str, is_needed: bool) -> Judgement:
        """Such a row is never taken for a short one."""
        self._uncounted += 1
        found = [Problem(f"its tokens cannot be counted: {why}")]
        return Judgement(found, []) if is_needed else Judgement([], found)


class _Spread:
    """How many rows have each length."""

    def __init__(self, unit: str, limit: int | None) -> None:
        self.limit = limit
        self._unit = unit
        self._rows = Counter[int]()
        self._largest: dict[str, Any] = {}

    def add(self, item: Item, length: int) -> list[Problem]:
        self._rows[length] += 1
        if length > self._largest.get("largest", -1):
            self._largest = {"largest": length, "file": item.file, "line": item.line}
        if self.limit is None or length <= self.limit:
            return []
        cause = f"it has more than {self.limit:,} {self._unit}"
        return [Problem(cause, f"it has {length:,}", _TOO_LONG)]

    def fields(self) -> dict[str, Any] | None:
        if not self._rows:
            return None
        spread = {"median": self._length_at(0.5), "p99": self._length_at(0.99)}
        return spread | self._largest | {"histogram": self._histogram()}

    def _length_at(self, share: float) -> int:
        """The least length that this share of the rows do not exceed."""
        lengths = sorted(self._rows)
        so_far = itertools.accumulate(self._rows[length] for length in lengths)
        enough = share * self._rows.total()
        return next(length for length, rows in zip(lengths, so_far, strict=True) if rows >= enough)

    def _histogram(self) -> list[dict[str, int]]:
        """Its bounds are the powers of two that some rows just fit, and the user's own limit."""
        powers = sorted({1 << max(length - 1, 0).bit_length() for length in self._rows})
        bounds = {*powers[-_MOST_BUCKETS:], *([self.limit] if self.limit else [])}
        buckets = []
        left = self._rows.total()
        for bound in sorted(bounds):
            longer = sum(rows for length, rows in self._rows.items() if length > bound)
            buckets.append({"up_to": bound, "rows": left - longer, "would_drop": longer})
            left = longer
        return buckets
