"""One call's work: the distinct sources of a payload, and the places where their URLs go."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from PIL import Image

from dataurl_cache._engine import Engine
from dataurl_cache._imaging.reading import limits_broken_by
from dataurl_cache._routes import Result
from dataurl_cache._shapes import FramesIn, Slot, fill, message_slots, row_slots
from dataurl_cache._shapes.holders import Base64Holder
from dataurl_cache._shapes.strays import Finder, Stray, TooDeep
from dataurl_cache._sources import (
    LONGEST_PATH,
    InlineSource,
    Resolver,
    Source,
    as_it_is_now,
    is_data_url,
)

Walk = Callable[[list[Any], FramesIn], list[Slot]]


def slots_in(rows: Iterable[Any], walk: Walk, resolver: Resolver) -> tuple[list[Any], list[Slot]]:
    """The rows, and their images. What a generator yields is taken as it is at that moment."""
    if isinstance(rows, list | tuple):
        return list(rows), walk(list(rows), resolver.frames_in)
    listed, slots = [], []
    for row in rows:
        listed.append(row)
        for holder, key, given, keep_dict in walk([row], resolver.frames_in):
            slots.append((holder, key, as_it_is_now(given), keep_dict))
    return listed, slots


class Job:
    """Groups the slots by source, so that each distinct image is fetched once."""

    def __init__(self, slots: Iterable[Slot], engine: Engine, *, stands_in: bool = False) -> None:
        groups = defaultdict[object, list[Slot]](list)
        for slot in slots:
            given = slot[2]
            if type(given) is str:  # a long data URL would be slow to hash
                is_long = len(given) > LONGEST_PATH and given.startswith("data:")
                groups[id(given) if is_long else given].append(slot)
            else:
                groups[id(given) if isinstance(given, Image.Image) else given].append(slot)
        self.sources: list[Source] = []
        self._places: list[list[Slot]] = []
        resolver = engine.settings.resolver()
        for group in groups.values():
            source = resolver(group[0][2])
            if isinstance(source, str):
                for limit in limits_broken_by(source, engine.recipe):
                    engine.notices.warn(f"a data URL is over {limit}, and is sent as it is")
                group = _taking_urls(group) if engine.refers and is_data_url(source) else []
                source = InlineSource(source)
            if group:
                source.stands_in = stands_in
                self.sources.append(source)
                self._places.append(group)

    @classmethod
    def of_rows(cls, payload: Iterable[Any], walk: Walk, engine: Engine) -> Self:
        """Also counts the images that `walk` does not reach, and warns once of each kind."""
        resolver = engine.settings.resolver()
        rows, slots = slots_in(payload, walk, resolver)
        finder = Finder(slots, resolver)
        for row in rows:
            try:
                strays = finder.in_row(row)
            except TooDeep as error:
                strays = [Stray((), str(error))]
            for stray in strays:
                place = re.sub(r"\[\d+]", "[]", stray.where)
                is_known = (
                    walk is not row_slots
                    and row_slots([row])
                    and not walk([row], resolver.frames_in)
                )
                hint = ". Encoder.encode_rows handles such rows" if is_known else ""
                engine.counts.add({"skipped": 1})
                engine.notices.warn(f"skipped {place or 'a row'}: {stray.reason}{hint}")
        return cls(slots, engine, stands_in=walk is message_slots)

    def finish(
        self, results: Sequence[Result], *, keep_shape: bool, return_exceptions: bool = False
    ) -> None:
        """Write the URLs. If any source failed, raise the first one's error and write none."""
        urls = [(return_exceptions and result.failure) or result.url() for result in results]
        for url, result, places in zip(urls, results, self._places, strict=True):
            if result.reference and result.entry:
                need_bytes = [slot for slot in places if isinstance(slot[0], Base64Holder)]
                fill(need_bytes, result.entry.url, keep_shape=keep_shape)
                places = _taking_urls(places)
            fill(places, url, keep_shape=keep_shape)


def _taking_urls(slots: list[Slot]) -> list[Slot]:
    return [slot for slot in slots if not isinstance(slot[0], Base64Holder)]
