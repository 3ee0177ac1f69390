"""One call's work: the distinct sources of a payload, and the places where their URLs go."""

from collections.abc import Iterable, Sequence

from PIL import Image

from dataurl_cache._engine import Result
from dataurl_cache._shapes import Slot, fill
from dataurl_cache._sources import Resolver, Source


class Job:
    def __init__(self, slots: Iterable[Slot], resolver: Resolver) -> None:
        groups: dict[object, list[Slot]] = {}
        for slot in slots:
            given = slot[2]
            if type(given) is str:
                if not given.startswith("data:"):  # which spares hashing an image's worth of text
                    groups.setdefault(given, []).append(slot)
            else:
                key = id(given) if isinstance(given, Image.Image) else given
                groups.setdefault(key, []).append(slot)
        self.sources: list[Source] = []
        self._places: list[list[Slot]] = []
        self._urls_in_bytes: list[tuple[str, list[Slot]]] = []
        for group in groups.values():
            source = resolver(given := group[0][2])
            if not isinstance(source, str):
                self.sources.append(source)
                self._places.append(group)
            elif source is not given:
                self._urls_in_bytes.append((source, group))

    def finish(
        self, results: Sequence[Result], *, keep_shape: bool, return_exceptions: bool = False
    ) -> None:
        """Write the URLs. If any source failed, raise the first one's error and write none."""
        urls = [(return_exceptions and result.error) or result.url() for result in results]
        for url, places in (*zip(urls, self._places, strict=True), *self._urls_in_bytes):
            fill(places, url, keep_shape=keep_shape)
