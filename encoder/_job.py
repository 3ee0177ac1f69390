"""One call's work: the distinct sources of a payload, and the places where their URLs go."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from PIL import Image

from dataurl_cache._engine import Result
from dataurl_cache._shapes import Slot, fill
from dataurl_cache._sources import Resolver, Source

_LONG_TEXT = 1000  # a longer data URL is left out at once, since hashing it as a key would be slow


class Job:
    """Groups the slots by source, so that each distinct image is fetched once."""

    def __init__(self, slots: Iterable[Slot], resolver: Resolver) -> None:
        groups = defaultdict[object, list[Slot]](list)
        for slot in slots:
            given = slot[2]
            if type(given) is not str:
                groups[id(given) if isinstance(given, Image.Image) else given].append(slot)
            elif len(given) < _LONG_TEXT or not given.startswith("data:"):
                groups[given].append(slot)
        self.sources: list[Source] = []
        self._places: list[list[Slot]] = []
        # A URL that was given as `bytes` needs no fetch, but is written back as text.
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
