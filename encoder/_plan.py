"""One call's work: the distinct images of a payload, and the places where their URLs go."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._fetcher import Result
from dataurl_cache._imaging.reading import limits_broken_by
from dataurl_cache._request import Audience, Request
from dataurl_cache._shapes import fill
from dataurl_cache._shapes.batches import copy_for
from dataurl_cache._shapes.holders import Base64Holder
from dataurl_cache._shapes.layouts import FramesIn, Slot
from dataurl_cache._shapes.peeking import runs_of_repeats
from dataurl_cache._shapes.skipped import ELSEWHERE, Finder, Skipped, TooDeep
from dataurl_cache._sources import LONGEST_PATH, DataUrl, Videos, as_it_is_now, is_data_url

Walk = Callable[[list[Any], FramesIn], list[Slot]]


class Plan:
    """Gathers slots, and groups them by image, so that each distinct one is fetched once.

    It is made before the engine is entered, because a payload may be a generator that uses it too.
    """

    def __init__(self, engine: Engine, *, keep: bool = True) -> None:
        self.rows: list[Any] = []
        self.slots: list[Slot] = []
        self._engine = engine
        self._resolver = engine.settings.resolver()
        self._videos = Videos(self._resolver)
        self._keep = keep
        self._places: list[list[Slot]] = []
        self._slots_by_row: list[list[Slot]] = []

    def add_rows(self, rows: Iterable[Any], walk: Walk) -> None:
        """A list is walked in one go, which is much quicker."""
        if isinstance(rows, list | tuple):
            self.rows += rows
            self.slots += walk(list(rows), self._videos)
        else:
            self.add_each_row(rows, walk)

    def add_each_row(self, rows: Iterable[Any], walk: Walk, *, in_place: bool = True) -> None:
        """What a generator yields is taken as it is at that moment."""
        frames_in, is_lazy = self._videos, not isinstance(rows, list | tuple)
        for row in rows:
            if not in_place:
                row = dict(row) if isinstance(row, Mapping) and not isinstance(row, dict) else row
                row = copy_for(walk([row], frames_in), row)
            slots = walk([row], frames_in)
            if is_lazy:
                slots = [(*slot[:2], as_it_is_now(slot[2]), slot[3]) for slot in slots]
            self.rows.append(row)
            self.slots += slots
            self._slots_by_row.append(slots)

    def warn_of_skipped(self) -> None:
        """Count the images that are in no slot, and warn once of each kind. This only advises."""
        finder = Finder(self.slots, self._resolver)
        for run in runs_of_repeats(self.rows):
            try:
                skipped = finder.in_row(run[0])
            except TooDeep as error:
                skipped = [Skipped((), str(error))]
            except Exception as error:
                cause = type(error).__name__
                skipped = [Skipped((), f"it could not be searched for images ({cause})")]
            for each in skipped:
                place = re.sub(r"\[\d+]", "[]", each.where) or "a row"
                self._engine.counts.add({"skipped": len(run)})
                self._warn(f"skipped {place}: {each.reason}{_advice_on(each)}")

    def warn_of_films(self) -> None:
        if self._videos.films:
            self._engine.counts.add({"skipped": len(set(self._videos.films))})
            self._warn("skipped a video: a local film stays a path, which a server may not read")

    def requests(self, audience: Audience) -> list[Request]:
        groups = defaultdict[object, list[Slot]](list)
        for slot in self.slots:
            given = slot[2]
            if type(given) is str:  # a long data URL would be slow to hash
                is_long = len(given) > LONGEST_PATH and given.startswith("data:")
                groups[id(given) if is_long else given].append(slot)
            else:
                groups[id(given) if isinstance(given, Image.Image) else given].append(slot)
        requests = []
        for group in groups.values():
            if isinstance(image := self._resolver(group[0][2]), str):
                for limit in limits_broken_by(image, audience.recipe):
                    self._warn(f"a data URL is over {limit}, and is sent as it is")
                can_be_a_reference = (
                    self._keep and self._engine.fetcher.references and is_data_url(image)
                )
                group, image = _taking_urls(group) if can_be_a_reference else [], DataUrl(image)
            if group:
                requests.append(Request(image, audience, self._keep))
                self._places.append(group)
        return requests

    def failures(self, results: Sequence[Result]) -> dict[int, Exception]:
        """The error of each slot whose image has failed, by the slot's `id`."""
        pairs = zip(results, self._places, strict=True)
        return {
            id(slot): error for each, slots in pairs if (error := each.failure) for slot in slots
        }

    def fill(
        self, results: Sequence[Result], *, keep_shape: bool = True, without: Collection[int] = ()
    ) -> None:
        """Write the URLs, but not in the slots whose `id` is in `without`.

        If the image of any other has failed, raise the first such error and write none.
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

    def fill_rows(self, results: Sequence[Result], *, return_exceptions: bool) -> None:
        """After `add_each_row`. An error names its row, or with `return_exceptions` replaces it."""
        failures, spared = self.failures(results), set[int]()
        for index, slots in enumerate(self._slots_by_row if failures else ()):
            if errors := [failures[id(slot)] for slot in slots if id(slot) in failures]:
                if not return_exceptions:
                    raise _in_row(index, errors[0])
                self.rows[index] = _in_row(index, errors[0])
                spared.update(map(id, slots))
        self.fill(results, without=spared)

    def _warn(self, message: str) -> None:
        self._engine.fetcher.notices.give(message)


def _taking_urls(slots: list[Slot]) -> list[Slot]:
    return [slot for slot in slots if not isinstance(slot[0], Base64Holder)]


def _advice_on(skipped: Skipped) -> str:
    if skipped.reason != ELSEWHERE:
        return ""
    return f". Encoder.encode_rows takes it with fields=[{skipped.field!r}]"


def _in_row(index: int, error: Exception) -> Exception:
    """`error` comes from `named`, so its class takes these arguments."""
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, f"row {index}: {error.strerror}", error.filename)
    return type(error)(f"row {index}: {error}")
