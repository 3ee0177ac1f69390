"""What `warm` and `inline` have an engine do with each batch, here or in another process."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from dataurl_cache._engine import Engine
from dataurl_cache._imaging.notes import notes_of
from dataurl_cache._imaging.reading import limits_broken_by
from dataurl_cache._imaging.vetting import is_one_colour, shows_a_picture
from dataurl_cache._request import Result
from dataurl_cache._settings import Settings
from dataurl_cache._sources.base import Input, Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache.cache.errors import COMMAND, explain
from dataurl_cache.cache.records import Entry
from dataurl_cache.tools.check.videos import examine_video
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.datasets.video_files import Video
from dataurl_cache.tools.warm.findings import Report
from dataurl_cache.tools.workers.batching import BatchExecutor, Outcome, Submit, outcomes_of
from dataurl_cache.tools.workers.jobs import process_executor

_BLANK = "it would be sent as one flat colour, although its file shows a picture"
_IF_STORED = (
    "save it as an opaque 8-bit image, or use --pixels displayed, here and in training. That flag "
    "does nothing in TRL or verl, which need the output of `inline --pixels displayed`"
)
_IF_DISPLAYED = "save it as an opaque 8-bit image, on a background on which it shows"

Images = Sequence[Source | Encoded]
Work = Callable[[Images], list[Outcome]]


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


@contextmanager
def local_executor(task: Task, jobs: int | None) -> Iterator[BatchExecutor]:
    with warming_engine(task) as engine:
        here = BatchExecutor(submit_task(engine, task), 4 + task.settings.workers // 2)
        in_worker = functools.partial(warm_in_worker, task)
        with process_executor(here, in_worker, jobs or engine.cpus) as executor:
            yield executor


def submit_to(engine: Engine, work: Work) -> Submit:
    """`work` gets the images. Videos are only checked."""

    def do_chunk(chunk: list[Input]) -> list[Outcome]:
        of_images = iter(work([each for each in chunk if isinstance(each, Source | Encoded)]))
        return [examine_video(it) if isinstance(it, Video) else next(of_images) for it in chunk]

    def submit(batch: list[Input]) -> Future[list[Outcome]]:
        # A chunk shares its transaction, so a batch is cut only for threads that will run.
        size = math.ceil(len(batch) / engine.executor.width) or 1
        chunks = [batch[start : start + size] for start in range(0, len(batch), size)]
        return engine.executor.map(do_chunk, chunks, then=_flattened)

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
    image = results[0].request.image
    entry = results[0].entry
    if entry and isinstance(image, Source) and _loses_its_picture(image, entry):
        remedy = _IF_DISPLAYED if engine.rows.recipe.pixels == "displayed" else _IF_STORED
        return Outcome(error=f"{image.label}: {_BLANK}; {remedy}")
    return outcome_of(engine, results)


def outcome_of(engine: Engine, results: list[Result]) -> Outcome:
    """The results are those of one image. The first is what the report describes."""
    if error := results[-1].error:
        return Outcome(error=explain(error))
    image, audience, _ = results[0].request
    entry = results[0].good_entry()
    recipe = audience.recipe
    facts = entry.facts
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
    """Whether the URL is blank though the file is not, as with black strokes on transparency."""
    if {"transparency", "clipped"}.isdisjoint(entry.facts.notes):
        return False
    with suppress(OSError):  # it has gone since it was read
        if is_one_colour(entry.url, entry.facts):
            content = source.read().content
            return isinstance(content, bytes) and shows_a_picture(content)
    return False


def warm_in_worker(task: Task, sources: list[Input]) -> list[Outcome]:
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
