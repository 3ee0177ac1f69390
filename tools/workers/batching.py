"""Send the files of a stream of items to workers in batches, and get the outcomes in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from dataurl_cache._sources.base import Input
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.datasets.video_files import Clip

BATCH_SOURCES = 16
_BATCH_TEXT = 2 << 20
_TRIES_ALONE = 3
_MOST_DEATHS = 15


class Outcome(NamedTuple):
    """What became of one source. Without the URL it is small, for a worker to send."""

    error: str | None = None
    cause: str = ""
    """The error without the file's name, by which `check` groups its findings."""
    clip: Clip | None = None
    """What a video file holds, if it has been read."""
    url: str = ""
    entry_name: str = ""
    encoded: bool = False
    stored: bool = True
    url_bytes: int = 0
    entry_bytes: int = 0
    """The length of its URL, and of the second one that messages may need."""
    size: tuple[int, int] = (0, 0)
    source_format: str = ""
    is_jpeg_as_png: bool = False
    notes: Sequence[str] = ()
    faults: Sequence[str] = ()
    """What a server or a trainer may refuse in it, although we do not."""
    write_error: str | None = None
    cache_errors: Sequence[tuple[str, str]] = ()
    """Each remedy for the cache's errors so far, with its message."""
    digest: str = ""
    """Set only by a dry run, in which `encoded` says whether it would be encoded."""


Submit = Callable[[list[Input]], Future[list[Outcome]]]


class BatchExecutor(NamedTuple):
    """Runs batches of sources: on this process's threads, in worker processes, or on Ray."""

    submit: Submit
    batches_in_flight: int


def outcomes_of(
    items: Iterable[Item], executor: BatchExecutor, *, again: bool = False
) -> Iterator[tuple[Item, dict[str, Outcome]]]:
    """Each item in order, with the outcomes of its new sources, or with `again` of all of them.

    The items must have been through `mark_new`.
    """
    in_flight: deque[tuple[list[Item], dict[str, Input], Future[list[Outcome]]]] = deque()

    def finish_oldest() -> Iterator[tuple[Item, dict[str, Outcome]]]:
        batch, sources, future = in_flight[0]
        try:
            results = future.result()
        except Exception:  # its worker died, most likely because of just one of these sources
            results = _one_at_a_time(sources.values(), executor)
        outcomes = dict(zip(sources, results, strict=True))
        in_flight.popleft()
        return ((item, outcomes) for item in batch)

    for batch, sources in _batches(items, again):
        in_flight.append((batch, sources, executor.submit(list(sources.values()))))
        while in_flight and (
            len(in_flight) >= executor.batches_in_flight or in_flight[0][2].done()
        ):
            yield from finish_oldest()
    while in_flight:
        yield from finish_oldest()


def _one_at_a_time(sources: Iterable[Input], executor: BatchExecutor) -> list[Outcome]:
    outcomes: list[Outcome] = []
    deaths_in_a_row = 0
    for source in sources:
        for _ in range(_TRIES_ALONE):
            try:
                outcomes += executor.submit([source]).result()
                deaths_in_a_row = 0
                break
            except Exception as error:
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                deaths_in_a_row += 1
        else:
            if deaths_in_a_row >= _MOST_DEATHS:
                raise OSError(f"workers fail whatever image they are given: {cause}")
            failure = f"{source.name}: its worker failed {_TRIES_ALONE} times: {cause}"
            outcomes.append(Outcome(error=failure, cause="the process that read a file died"))
    return outcomes


def mark_new(items: Iterable[Item]) -> Iterator[Item]:
    """Note on each item which of its sources and videos no earlier item had."""
    seen: set[int] = set()
    for item in items:
        for source in item.sources:
            key = path_hash(source.origin)
            if key not in seen:
                seen.add(key)
                item.new.append(source)
        for video in item.videos:
            key = path_hash(video.origin)
            if key not in seen:
                seen.add(key)
                item.new_videos.append(video)
        yield item


def _batches(items: Iterable[Item], again: bool) -> Iterator[tuple[list[Item], dict[str, Input]]]:
    """Batches of items and their sources. A repeated source is left out unless `again`."""
    batch: list[Item] = []
    sources: dict[str, Input] = {}
    size = 0
    for item in items:
        batch.append(item)
        wanted = [*(item.sources if again else item.new), *item.inline, *item.new_videos]
        sources.update((source.origin, source) for source in wanted)
        size += 1000 + (item.row.size if item.row else 0)
        if len(sources) >= BATCH_SOURCES or size >= _BATCH_TEXT:
            yield batch, sources
            batch = []
            sources = {}
            size = 0
    yield batch, sources
