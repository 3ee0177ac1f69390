"""`inline`: write a dataset again with data URLs in place of its images."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dataurl_cache._for_tools.encoding import Engine, Settings
from dataurl_cache._for_tools.rows import COLUMNS, Slot, fill, is_gym_row
from dataurl_cache.tools.datasets.inputs import sparing
from dataurl_cache.tools.datasets.items import Item
from dataurl_cache.tools.datasets.rows import Row
from dataurl_cache.tools.datasets.writer import open_writer
from dataurl_cache.tools.warm.report import Report
from dataurl_cache.tools.warm.work import Workforce, encode_items, submit_to


def inline(
    items: Iterable[Item], fields: Sequence[str], output: str, settings: Settings, report: Report
) -> None:
    columns = {*COLUMNS, *(field.rpartition(".")[2] for field in fields)}
    with (
        Engine(replace(settings, send="inline"), patient=True, log_notes=False) as engine,
        open_writer(output, report.may_write, columns) as writer,
    ):
        workforce = Workforce(submit_to(engine, with_urls=True), batches_in_flight=2)
        for item, urls in encode_items(sparing(output, items), workforce, report, with_urls=True):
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


def _fill(row: Row, slots: list[Slot], urls: list[str], report: Report) -> int:
    """Put the URLs into the row's value, and return their length."""
    # Gym accepts only a plain string, but a table's columns have their types.
    keep_shape = row.form == "table" or not is_gym_row(row.value)
    length = 0
    for slot, url in zip(slots, urls, strict=True):
        if isinstance(slot[0], dict) and slot[0].get("_is_video_frame"):
            report.video_frames += 1  # NeMo RL's data processor needs these as local paths
        else:
            fill([slot], url, keep_shape=keep_shape)
            length += len(url)
    return length
