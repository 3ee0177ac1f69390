"""Whether requests would hit: in memory, by their paths, or by their content.

Each step takes several requests, so that the store is asked about them together. It fills in the
results that it can serve, notes why the others missed, and raises no image's error.
"""

from collections.abc import Iterable, Iterator, Sequence

from dataurl_cache._imaging.borrowed import memory_of
from dataurl_cache._request import Request, Result, any_entry
from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache._sources.encoded import Encoded
from dataurl_cache.cache.records import NO_STAMP, Entry
from dataurl_cache.cache.tiers import ByPath, Cache, Miss, Question

AS_IT_IS = "version=1 format=unchanged"
"""The recipe of what is encoded already."""

_GROUP_BYTES = 8 << 20  # once the sources that have been read take this much, they go on together


class LookUps:
    """Nothing is encoded or stored here. Without `with_url`, entries have only their facts."""

    def __init__(self, cache: Cache, *, stores_data_urls: bool, lets_files_settle: bool) -> None:
        self._cache = cache
        self._stores_data_urls = stores_data_urls
        self._lets_files_settle = lets_files_settle

    def look_up(self, request: Request, *, may_read: bool = True, with_url: bool = True) -> Result:
        """All the steps for one request. It is the one answer to "would it hit?"."""
        result = Result(request)
        self.by_path([result], with_url=with_url)
        if may_read:
            for group in self.read_in_groups([result]):
                self.by_content(group, with_url=with_url)
        elif result.is_open and not result.misses:
            result.misses = (Miss.NO_STAMP,)
        return result

    def in_memory(self, result: Result) -> None:
        """Serve it if memory has its path, and its stamp shows that the file is unchanged."""
        image, audience, _ = result.request
        if isinstance(image, Source) and (held := self._cache.held(image.name, audience.wanted())):
            with result.catching():
                result.take(_if_unchanged(image, held), "memory_hits")

    def by_path(self, results: Sequence[Result], *, with_url: bool = True) -> None:
        """The store is asked before the stamp is, so that a new source is spared a `stat`."""
        asked = []
        for result in results:
            image = result.request.image
            if isinstance(image, Source) and result.request.keep and result.snapshot is None:
                self.in_memory(result)
                if result.is_open and image.has_stamp and Miss.NO_STAMP not in result.misses:
                    asked.append((result, image))
        questions = [Question(image.name, each.request.audience.wanted()) for each, image in asked]
        answers = self._cache.by_paths(questions, with_url=with_url)
        for (result, image), answer in zip(asked, answers, strict=True):
            result.misses = ()  # the store knows better than memory why it misses
            with result.catching():
                result.take(_if_unchanged(image, answer), "disk_hits")

    def read_in_groups(self, results: Iterable[Result]) -> Iterator[list[Result]]:
        """Read the sources that are still wanted, and no more at a time than memory should hold."""
        group: list[Result] = []
        size = 0
        for result in results:
            image = result.request.image
            if result.is_open and isinstance(image, Source) and result.snapshot is None:
                with result.catching():
                    result.snapshot = image.read(settle=self._lets_files_settle)
                    size += _size_of(result.snapshot)
                    if result.snapshot.stamp in (None, NO_STAMP):
                        result.misses += (Miss.NO_STAMP,)
            group.append(result)
            if size >= _GROUP_BYTES or result.error:
                yield group
                group = []
                size = 0
        if group:
            yield group

    def by_content(self, results: Sequence[Result], *, with_url: bool = True) -> None:
        asked = []
        questions = []
        for result in filter(lambda each: each.is_open, results):
            question = question_about(result)
            if entry := self._cache.held_entry(*question):
                result.take(entry, "content_hits")
            elif self._may_be_stored(result.request) or not with_url:
                asked.append(result)
                questions.append(question)
            else:
                result.misses += (Miss.NO_RECORD,)
        answers = self._cache.by_contents(questions, with_url=with_url)
        for result, answer in zip(asked, answers, strict=True):
            result.take(answer, "content_hits")

    def _may_be_stored(self, request: Request) -> bool:
        return request.keep and (self._stores_data_urls or isinstance(request.image, Source))


def question_about(result: Result) -> Question:
    """The content of a request whose source has been read, and the recipes that would serve."""
    image, audience, _ = result.request
    if isinstance(image, Encoded):
        return Question(image.origin, {AS_IT_IS: any_entry})
    assert result.snapshot is not None
    return Question(result.snapshot.digest, audience.wanted())


def _if_unchanged(source: Source, stored: ByPath) -> Entry | Miss:
    """What the cache has for a path, if the source's stamp shows that it still holds."""
    if isinstance(stored, Miss):
        return stored
    record, found = stored
    if isinstance(found, Entry) and not source.stamp_covers(found.facts.source_format):
        return Miss.NO_STAMP
    stamp = source.stamp()
    if stamp is None:
        return Miss.NO_STAMP
    return found if record.matches(stamp) else Miss.CHANGED


def _size_of(snapshot: Snapshot) -> int:
    content = snapshot.content
    return len(content) if isinstance(content, bytes) else memory_of(content.size)
