"""Send the images of a stream of items through an engine, here or elsewhere, in batches."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dataurl_cache._engine import Engine
from dataurl_cache._imaging.notes import notes_of
from dataurl_cache._imaging.reading import limits_broken_by
from dataurl_cache._imaging.vetting import is_one_colour, shows_a_picture
from dataurl_cache._request import Result
from dataurl_cache._settings import Settings
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache.cache.errors import COMMAND, explain
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.cache.records import Entry
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.warm.findings import Outcome, Report

BATCH_SOURCES = 16
_BATCH_TEXT = 2 << 20
_TRIES_ALONE = 3
_MOST_DEATHS = 15
_BLANK = "it would be sent as one flat colour, although its file shows a picture"
_IF_STORED = "use --pixels displayed, here and in training, or save it as an opaque 8-bit image"
_IF_DISPLAYED = "save it as an opaque 8-bit image, on a ground on which it shows"

Images = Sequence[Source | Encoded]
Work = Callable[[Images], list[Outcome]]
Submit = Callable[[list[Source | Encoded]], Future[list[Outcome]]]


class BatchExecutor(NamedTuple):
    """Runs batches of sources: on this process's threads, in worker processes, or on Ray."""

    submit: Submit
    batches_in_flight: int


class Task(NamedTuple):
    """What is to be done with each source."""

    settings: Settings
    only_probes: bool = False


def warming_engine(task: Task, cpus: int | None = None) -> Engine:
    """An engine without a memory tier, since `warm` fetches each source only once.

    Its warnings go with its outcomes, so that the report gives each once for all workers.
    """
    read_only = task.settings.read_only or task.only_probes
    return Engine(replace(task.settings, memory_size=0, read_only=read_only), COMMAND, cpus=cpus)


_worker_engine = functools.cache(warming_engine)


def submit_to(engine: Engine, work: Work) -> Submit:
    def submit(images: list[Source | Encoded]) -> Future[list[Outcome]]:
        # A chunk shares its transaction, so a batch is cut only for threads that will run.
        size = math.ceil(len(images) / engine.executor.width) or 1
        chunks = [images[start : start + size] for start in range(0, len(images), size)]
        return engine.executor.map(work, chunks, then=_flattened)

    return submit


def submit_task(engine: Engine, task: Task) -> Submit:
    def probe(images: Images) -> list[Outcome]:
        return [_probe(engine, image) for image in images]

    def warm(images: Images) -> list[Outcome]:
        return [_warmed(engine, results) for results in engine.fetcher.warm(images)]

    return submit_to(engine, probe if task.only_probes else warm)


def _flattened(chunks: list[list[Outcome]]) -> list[Outcome]:
    return [outcome for chunk in chunks for outcome in chunk]


def _probe(engine: Engine, image: Source | Encoded) -> Outcome:
    results = engine.fetcher.probe(image)
    if error := results[-1].error:
        return Outcome(error=explain(error))
    return Outcome(digest=results[0].digest or image.origin, encoded=results[-1].entry is None)


def _warmed(engine: Engine, results: list[Result]) -> Outcome:
    image, entry = results[0].request.image, results[0].entry
    if entry and isinstance(image, Source) and _loses_its_picture(image, entry):
        remedy = _IF_DISPLAYED if engine.rows.recipe.pixels == "displayed" else _IF_STORED
        return Outcome(error=f"{image.label}: {_BLANK}; {remedy}")
    return outcome_of(engine, results)


def outcome_of(engine: Engine, results: list[Result]) -> Outcome:
    """The results are those of one image. The first is what the report describes."""
    if error := results[-1].error:
        return Outcome(error=explain(error))
    (image, audience, _), entry = results[0].request, results[0].good_entry()
    recipe, facts = audience.recipe, entry.facts
    is_stored = all(map(engine.delivery.is_stored, results))
    limits = limits_broken_by(entry.url, recipe) if isinstance(image, DataUrl) else []
    makes_pngs = recipe.format == "png" and recipe.keeps_pixels
    return Outcome(
        entry_name=entry.key.name,
        encoded=any(each.route == "encoded" for each in results),
        stored=is_stored,
        write_error=None if is_stored else engine.cache.size_limit.last_error,
        cache_errors=tuple(engine.cache.errors.notices.given.items()),
        url_bytes=len(entry.url),
        entry_bytes=sum(len(each.good_entry().url) for each in results),
        size=(facts.width, facts.height),
        source_format=facts.source_format or "other",
        is_jpeg_as_png=makes_pngs and facts.source_format in ("JPEG", "MPO"),
        notes=notes_of(facts),
        faults=[*facts.faults, *(f"is over {limit}" for limit in limits)],
    )


def _loses_its_picture(source: Source, entry: Entry) -> bool:
    """Whether the URL is blank though the file is not, as with black strokes on a clear ground."""
    if {"transparency", "clipped"}.isdisjoint(entry.facts.notes):
        return False
    with suppress(OSError):  # it has gone since it was read
        if is_one_colour(entry.url, entry.facts):
            content = source.read().content
            return isinstance(content, bytes) and shows_a_picture(content)
    return False


def warm_in_worker(task: Task, sources: list[Source | Encoded]) -> list[Outcome]:
    """What a worker runs for each batch, be it one of our processes or one of Ray's."""
    return submit_task(_worker_engine(task, cpus=1), task)(sources).result()


def encode_items(
    items: Iterable[Item], executor: BatchExecutor, report: Report, *, with_urls: bool = False
) -> Iterator[tuple[Item, list[str] | None]]:
    """Yield each item with its sources' URLs (empty unless `with_urls`), or None if it is bad.

    `report` is filled in the order of `items`, so that it is the same whoever does the work.
    """
    for item, outcomes in outcomes_of(items, executor, again=with_urls):
        is_good = report.add(item, outcomes)
        urls = [outcomes[source.origin].url for source in item.sources if with_urls]
        yield item, urls if is_good else None


def outcomes_of(
    items: Iterable[Item], executor: BatchExecutor, *, again: bool = False
) -> Iterator[tuple[Item, dict[str, Outcome]]]:
    """Each item in order, with the outcomes of its new sources, or with `again` of all of them.

    The items must have been through `mark_new`.
    """
    in_flight: deque[tuple[list[Item], dict[str, Source | Encoded], Future[list[Outcome]]]] = (
        deque()
    )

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


def _one_at_a_time(sources: Iterable[Source | Encoded], executor: BatchExecutor) -> list[Outcome]:
    outcomes, deaths_in_a_row = list[Outcome](), 0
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
            outcomes.append(Outcome(error=failure))
    return outcomes


def mark_new(items: Iterable[Item]) -> Iterator[Item]:
    """Note on each item which of its sources no earlier item had."""
    seen: set[int] = set()
    for item in items:
        for source in item.sources:
            if (key := path_hash(source.origin)) not in seen:
                seen.add(key)
                item.new.append(source)
        yield item


def _batches(
    items: Iterable[Item], again: bool
) -> Iterator[tuple[list[Item], dict[str, Source | Encoded]]]:
    """Batches of items and their sources. A repeated source is left out unless `again`."""
    batch, sources, size = [], dict[str, Source | Encoded](), 0
    for item in items:
        batch.append(item)
        wanted = (item.sources if again else item.new) + item.inline
        sources.update((source.origin, source) for source in wanted)
        size += 1000 + (item.row.size if item.row else 0)
        if len(sources) >= BATCH_SOURCES or size >= _BATCH_TEXT:
            yield batch, sources
            batch, sources, size = [], {}, 0
    yield batch, sources
