"""One call's work: the distinct sources of a payload, and the places where their URLs go."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._imaging.reading import limits_broken_by
from dataurl_cache._routes import Result
from dataurl_cache._shapes import FramesIn, Slot, fill
from dataurl_cache._shapes.holders import Base64Holder
from dataurl_cache._shapes.repeats import runs_of_repeats
from dataurl_cache._shapes.strays import ELSEWHERE, Finder, Stray, TooDeep
from dataurl_cache._sources import (
    LONGEST_PATH,
    InlineSource,
    Resolver,
    Source,
    as_it_is_now,
    is_data_url,
)

Walk = Callable[[list[Any], FramesIn], list[Slot]]


class Job:
    """Gathers slots, and groups them by source, so that each distinct image is fetched once."""

    def __init__(self, engine: Engine, *, stands_in: bool = False) -> None:
        self.rows: list[Any] = []
        self.slots: list[Slot] = []
        self.resolver: Resolver = engine.settings.resolver()
        self._engine = engine
        self._stands_in = stands_in
        self._places: list[list[Slot]] = []

    def add_rows(self, rows: Iterable[Any], walk: Walk) -> None:
        """What a generator yields is taken as it is at that moment."""
        if isinstance(rows, list | tuple):
            self.rows += rows
            self.slots += walk(list(rows), self.resolver.frames_in)
            return
        for row in rows:
            self.rows.append(row)
            for holder, key, given, keep_dict in walk([row], self.resolver.frames_in):
                self.slots.append((holder, key, as_it_is_now(given), keep_dict))

    def warn_of_strays(self) -> None:
        """Count the images that are in no slot, and warn once of each kind. This only advises."""
        finder = Finder(self.slots, self.resolver)
        for run in runs_of_repeats(self.rows):
            try:
                strays = finder.in_row(run[0])
            except TooDeep as error:
                strays = [Stray((), str(error))]
            except Exception as error:
                strays = [
                    Stray((), f"it could not be searched for images ({type(error).__name__})")
                ]
            for stray in strays:
                place = re.sub(r"\[\d+]", "[]", stray.where) or "a row"
                self._engine.counts.add({"skipped": len(run)})
                self._engine.notices.warn(f"skipped {place}: {stray.reason}{_advice_on(stray)}")

    def sources(self) -> list[Source]:
        groups = defaultdict[object, list[Slot]](list)
        for slot in self.slots:
            given = slot[2]
            if type(given) is str:  # a long data URL would be slow to hash
                is_long = len(given) > LONGEST_PATH and given.startswith("data:")
                groups[id(given) if is_long else given].append(slot)
            else:
                groups[id(given) if isinstance(given, Image.Image) else given].append(slot)
        sources, engine = [], self._engine
        for group in groups.values():
            if isinstance(source := self.resolver(group[0][2]), str):
                for limit in limits_broken_by(source, engine.recipe):
                    engine.notices.warn(f"a data URL is over {limit}, and is sent as it is")
                group = _taking_urls(group) if engine.refers and is_data_url(source) else []
                source = InlineSource(source)
            if group:
                source.stands_in = self._stands_in
                sources.append(source)
                self._places.append(group)
        return sources

    def failures(self, results: Sequence[Result]) -> dict[int, Exception]:
        """The error of each slot whose source has failed, by the slot's `id`."""
        pairs = zip(results, self._places, strict=True)
        return {
            id(slot): error for each, slots in pairs if (error := each.failure) for slot in slots
        }

    def finish(
        self, results: Sequence[Result], *, keep_shape: bool = True, without: Collection[int] = ()
    ) -> None:
        """Write the URLs, but not in the slots whose `id` is in `without`.

        If the source of any other has failed, raise the first such error and write none.
        """
        work = list(zip(results, self._places, strict=True))
        if without:
            work = [(each, [s for s in slots if id(s) not in without]) for each, slots in work]
        for url, result, slots in [(each.url(), each, slots) for each, slots in work if slots]:
            if result.reference and result.entry:
                need_bytes = [slot for slot in slots if isinstance(slot[0], Base64Holder)]
                fill(need_bytes, result.entry.url, keep_shape=keep_shape)
                slots = _taking_urls(slots)
            fill(slots, url, keep_shape=keep_shape)


def _taking_urls(slots: list[Slot]) -> list[Slot]:
    return [slot for slot in slots if not isinstance(slot[0], Base64Holder)]


def _advice_on(stray: Stray) -> str:
    if stray.reason != ELSEWHERE:
        return ""
    return f". Encoder.encode_rows takes it with fields=[{stray.field!r}]"
