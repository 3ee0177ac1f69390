"""`inline`: write a dataset again with data URLs in place of its images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from dataurl_cache._engine import Engine
from dataurl_cache._request import Audience, Request, Result
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import fill, is_gym_row
from dataurl_cache._shapes.layouts import COLUMNS, Slot
from dataurl_cache.cache.errors import COMMAND
from dataurl_cache.tools.datasets.inputs import sparing
from dataurl_cache.tools.datasets.rows import Item, Row
from dataurl_cache.tools.datasets.writer import open_writer
from dataurl_cache.tools.warm.findings import Report
from dataurl_cache.tools.warm.tasks import Images, encode_items, outcome_of, submit_to
from dataurl_cache.tools.workers.batching import BatchExecutor, Outcome, mark_new


def inline(
    items: Iterable[Item], fields: Sequence[str], output: str, settings: Settings, report: Report
) -> None:
    columns = {*COLUMNS, *(field.rpartition(".")[2] for field in fields)}
    with (
        Engine(replace(settings, send="inline"), COMMAND) as engine,
        open_writer(output, report.may_write, columns) as writer,
    ):
        for item, urls in _with_urls(mark_new(sparing(output, items)), engine, report):
            if item.row is None:
                continue
            if isinstance(item.row.value, str):
                item.is_fatal = True
                report.fail(item, "inline needs JSON rows or a table, and this is bare images")
                return
            writer.note(item.row)
            if urls is not None and report.may_go_on():
                writer.write(item.row, _fill(item.row, item.slots, urls, report))
    report.retyped = writer.retyped
    report.may_have_resized = bool(settings.max_side or settings.max_pixels or settings.max_bytes)


def _with_urls(
    items: Iterable[Item], engine: Engine, report: Report
) -> Iterator[tuple[Item, list[str] | None]]:
    """In any row but NeMo Gym's, a URL takes the place of the file, as it does in messages."""

    def fetch(audience: Audience, images: Images) -> list[Outcome]:
        results = [Result(Request(image, audience)) for image in images]
        engine.fetcher.fetch(results)
        urls = [result.entry.url if result.entry else "" for result in results]
        outcomes = [outcome_of(engine, [result]) for result in results]
        return [each._replace(url=url) for each, url in zip(outcomes, urls, strict=True)]

    for is_gym, alike in groupby(items, lambda item: item.row and is_gym_row(item.row.value)):
        work = partial(fetch, engine.rows if is_gym else engine.messages)
        executor = BatchExecutor(submit_to(engine, work), batches_in_flight=2)
        yield from encode_items(alike, executor, report, with_urls=True)


def _fill(row: Row, slots: list[Slot], urls: list[str], report: Report) -> int:
    """Put the URLs into the row's value, and return their length."""
    # Gym accepts only a plain string, but a table's columns have their types.
    keep_shape = row.form == "table" or not is_gym_row(row.value)
    length = 0
    for slot, url in zip(slots, urls, strict=True):
        if isinstance(slot.holder, dict) and slot.holder.get("_is_video_frame"):
            report.video_frames += 1  # NeMo RL's data processor needs these as local paths
        else:
            fill([slot], url, keep_shape=keep_shape)
            length += len(url)
    return length
