"""One call's work: the distinct images of a payload, and the places where their URLs go."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._imaging.reading import limits_broken_by
from dataurl_cache._request import Request, Result
from dataurl_cache._shapes import fill, gym_slots, message_slots
from dataurl_cache._shapes.containers import check_container, copy_for
from dataurl_cache._shapes.holders import Base64Holder
from dataurl_cache._shapes.layouts import FramesIn, Slot
from dataurl_cache._shapes.peeking import runs_of_repeats
from dataurl_cache._shapes.skipped import ELSEWHERE, Finder, Skipped, TooDeep
from dataurl_cache._sources import Videos, as_given, as_it_is_now, is_data_url, not_a_source
from dataurl_cache._sources.base import LONGEST_PATH, Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache.cache.interruptions import raise_if_interruption

T = TypeVar("T")
Walk = Callable[[list[Any], FramesIn], list[Slot]]


class Plan:
    """Gathers slots, and groups them by image, so that each distinct one is fetched once.

    The payload is walked before the engine is entered, because it may be a generator that uses the
    engine too. The time inside a `with` block counts as the time that the caller has waited.
    """

    def __init__(self, engine: Engine, *, keep: bool = True) -> None:
        self.rows: list[Any] = []
        self.slots: list[Slot] = []
        self._engine = engine
        self._audience = engine.rows
        self._resolver = engine.settings.resolver()
        self._videos = Videos(self._resolver)
        self._keep = keep
        self._places: list[list[Slot]] = []
        self._slots_by_row: list[list[Slot]] = []

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.counts.add({"seconds": time.perf_counter() - self._started})

    def one_image(self, source: object) -> Source | Encoded:
        """For a call that needs the image's bytes, and so cannot pass a URL on."""
        if (given := as_given(source)) is None:
            raise not_a_source(source)
        image = self._resolver(given)
        if not isinstance(image, str):
            return image
        if not is_data_url(image):
            raise ValueError("cannot read a remote URL, unless `fetch` lists its scheme")
        return DataUrl(image)

    def add_sources(self, sources: Iterable[object], *, return_exceptions: bool) -> None:
        """Each row is a bare source, which its URL or its error then replaces."""
        is_lazy = not isinstance(sources, list | tuple)
        for index, source in enumerate(sources):
            given = as_given(source)
            if given is not None:
                if is_lazy:
                    given = as_it_is_now(given)
                self.rows.append(given)
                self.slots.append(Slot(self.rows, index, given))
            elif return_exceptions:
                self.rows.append(not_a_source(source))
            else:
                raise not_a_source(source)

    def add_examples(self, examples: Iterable[Any]) -> None:
        check_container(examples)
        self.add_rows(examples, gym_slots)
        self.warn_of_skipped()

    def add_messages(self, messages: Iterable[Any], in_place: bool) -> None:
        check_container(messages, in_place=in_place)
        self._audience = self._engine.messages
        self.add_each_row(messages, message_slots, in_place=in_place)
        self.warn_of_skipped()
        if self._videos.local_files:
            self._engine.counts.add({"skipped": len(set(self._videos.local_files))})
            self._warn("skipped a video: a local file stays a path, which a server may not read")

    def add_rows(self, rows: Iterable[Any], walk: Walk) -> None:
        """A list is walked in one go, which is much quicker."""
        if isinstance(rows, list | tuple):
            self.rows += rows
            self.slots += walk(list(rows), self._videos)
        else:
            self.add_each_row(rows, walk)

    def add_each_row(self, rows: Iterable[Any], walk: Walk, *, in_place: bool = True) -> None:
        """What a generator yields is taken as it is at that moment."""
        frames_in = self._videos
        is_lazy = not isinstance(rows, list | tuple)
        for row in rows:
            if not in_place:
                if isinstance(row, Mapping) and not isinstance(row, dict):
                    row = dict(row)
                row = copy_for(walk([row], frames_in), row)
            slots = walk([row], frames_in)
            if is_lazy:
                slots = [slot._replace(source=as_it_is_now(slot.source)) for slot in slots]
            self.rows.append(row)
            self.slots += slots
            self._slots_by_row.append(slots)

    def warn_of_skipped(self) -> None:
        """Count the images that are in no slot, and warn once of each kind. This only advises."""
        finder = Finder(self.slots, self._resolver)
        for row, repeats in runs_of_repeats(self.rows):
            try:
                skipped = finder.in_row(row)
            except TooDeep as error:
                skipped = [Skipped((), str(error))]
            except Exception as error:
                raise_if_interruption(error)
                cause = type(error).__name__
                skipped = [Skipped((), f"it could not be searched for images ({cause})")]
            for each in skipped:
                place = re.sub(r"\[\d+]", "[]", each.where) or "a row"
                self._engine.counts.add({"skipped": repeats})
                self._warn(f"skipped {place}: {each.reason}{_advice_on(each)}")

    def requests(self) -> list[Request]:
        groups = defaultdict[object, list[Slot]](list)
        for slot in self.slots:
            given = slot.source
            is_short = type(given) is str and len(given) <= LONGEST_PATH
            groups[given if is_short else _identity_of(given)].append(slot)
        requests = []
        for slots in groups.values():
            image = self._resolver(slots[0].source)
            if isinstance(image, str):
                self._warn_of_limits(image)
                is_to_be_stored = self._keep and self._engine.delivery.stores_data_urls
                if not (is_to_be_stored and is_data_url(image)):
                    continue
                slots = _taking_urls(slots)
                image = DataUrl(image)
            if slots:
                requests.append(Request(image, self._audience, self._keep))
                self._places.append(slots)
        return requests

    def fetch(self, fail_fast: bool = True) -> list[Result]:
        return self._engine.fetch_many(self.requests(), fail_fast=fail_fast)

    def start(self, results: Future[list[Result]]) -> None:
        self._engine.start(self.requests(), results)

    def fill(
        self, results: Sequence[Result], *, keep_shape: bool = True, without: Collection[int] = ()
    ) -> None:
        """Write the URLs, but not in the slots whose `id` is in `without`.

        If the image of any other has failed, raise the first such error and write none.
        """
        writes = []
        for result, slots in zip(results, self._places, strict=True):
            if without:
                slots = [slot for slot in slots if id(slot) not in without]
            if slots:
                # Raises for any failed image, before anything is written.
                writes.append((result.url(), result, slots))
        for url, result, slots in writes:
            if result.reference and result.entry:
                need_bytes = [slot for slot in slots if isinstance(slot.holder, Base64Holder)]
                fill(need_bytes, result.entry.url, keep_shape=keep_shape)
                slots = _taking_urls(slots)
            fill(slots, url, keep_shape=keep_shape)

    def fill_rows(self, results: Sequence[Result], *, return_exceptions: bool) -> None:
        """The counterpart of `add_each_row`. An error names its row, or else replaces it."""
        failures = self._failures(results)
        spared = set[int]()
        for index, slots in enumerate(self._slots_by_row if failures else ()):
            if errors := [failures[id(slot)] for slot in slots if id(slot) in failures]:
                if not return_exceptions:
                    raise _in_row(index, errors[0])
                self.rows[index] = _in_row(index, errors[0])
                spared.update(map(id, slots))
        self.fill(results, without=spared)

    def fill_sources(self, results: Sequence[Result], *, return_exceptions: bool) -> None:
        """The counterpart of `add_sources`."""
        failures = self._failures(results) if return_exceptions else {}
        self.fill(results, without=failures)
        for slot in self.slots:
            if id(slot) in failures:
                self.rows[slot.key] = failures[id(slot)]

    def given_back(self, payload: T) -> T:
        """A generator has been used up, so its rows come back as a list."""
        return self.rows if isinstance(payload, Iterator) else payload  # type: ignore[return-value]

    def _failures(self, results: Sequence[Result]) -> dict[int, Exception]:
        """The error of each slot whose image has failed, by the slot's `id`."""
        failures = {}
        for result, slots in zip(results, self._places, strict=True):
            if result.failure:
                failures.update(dict.fromkeys(map(id, slots), result.failure))
        return failures

    def _warn_of_limits(self, url: str) -> None:
        for limit in limits_broken_by(url, self._audience.recipe):
            self._warn(f"a data URL is over {limit}, and is sent as it is")

    def _warn(self, message: str) -> None:
        self._engine.fetcher.notices.give(message)


def _identity_of(given: object) -> object:
    """An image has no hash, and that of a long data URL would be slow."""
    is_data = type(given) is str and given.startswith("data:")
    return id(given) if is_data or isinstance(given, Image.Image) else given


def _taking_urls(slots: list[Slot]) -> list[Slot]:
    return [slot for slot in slots if not isinstance(slot.holder, Base64Holder)]


def _advice_on(skipped: Skipped) -> str:
    if skipped.reason != ELSEWHERE:
        return ""
    return f". Encoder.encode_rows takes it with fields=[{skipped.field!r}]"


def _in_row(index: int, error: Exception) -> Exception:
    """`error` comes from `named`, so its class takes these arguments."""
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, f"row {index}: {error.strerror}", error.filename)
    return type(error)(f"row {index}: {error}")
