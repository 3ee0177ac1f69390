"""`inline`: write a dataset again with data URLs in place of its local images."""

from collections.abc import Iterable

from dataurl_cache._engine import Engine
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import Slot, fill, is_gym_row
from dataurl_cache.tools.datasets.inputs import Item
from dataurl_cache.tools.datasets.rows import Row, to_json
from dataurl_cache.tools.datasets.writer import json_writer, replacing
from dataurl_cache.tools.verbs.report import Report
from dataurl_cache.tools.verbs.work import Workforce, encode_items, submit_to


def inline(items: Iterable[Item], output: str, settings: Settings, report: Report) -> None:
    """`output` is replaced in one step, and only if `report` is clean."""
    with (
        Engine(settings, patient=True, log_notes=False) as engine,
        replacing(output, report.is_clean) as file,
        json_writer(file, output) as write,
    ):
        workforce = Workforce(submit_to(engine, with_urls=True), batches_in_flight=2)
        for item, urls in encode_items(items, workforce, report, with_urls=True):
            if item.row and isinstance(item.row.value, str):
                report.fail(item, "inline needs JSON rows, and this is a list of paths")
                return
            if item.row and report.is_clean():
                try:
                    pairs = zip(item.slots, urls, strict=True)
                    filled = [(slot, url) for slot, url in pairs if not _is_video_frame(slot)]
                    report.video_frames += len(urls) - len(filled)
                    write(_with_urls(item.row, filled), item.row.in_array)
                except RecursionError:
                    report.fail(item, "JSON nested too deeply")


def _is_video_frame(slot: Slot) -> bool:
    """NeMo RL's data processor refuses such a part unless it is a local path."""
    return isinstance(slot[0], dict) and bool(slot[0].get("_is_video_frame"))


def _with_urls(row: Row, filled: list[tuple[Slot, str]]) -> str:
    if not filled and "\n" not in row.text:
        return row.text
    keep_shape = not is_gym_row(row.value)  # Gym accepts only a plain string
    for slot, url in filled:
        fill([slot], url, keep_shape=keep_shape)
    return to_json(row.value, ascii_only=row.text.isascii())
