"""`inline`: write a dataset again with data URLs in place of its local images."""

from collections.abc import Iterable
from contextlib import closing

from dataurl_cache._engine import Engine
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import fill
from dataurl_cache.tools.datasets.inputs import Item
from dataurl_cache.tools.datasets.rows import to_json
from dataurl_cache.tools.datasets.writer import json_writer, replacing
from dataurl_cache.tools.verbs.report import Report
from dataurl_cache.tools.verbs.work import Workforce, encode_items, submit_to


def inline(items: Iterable[Item], output: str, settings: Settings, report: Report) -> None:
    """`output` is replaced in one step, and only if `report` has no failure."""
    with (
        closing(Engine(settings, patient=True, log_notes=False)) as engine,
        replacing(output, lambda: not report.failed) as file,
        json_writer(file, output) as write,
    ):
        workforce = Workforce(submit_to(engine, with_urls=True), batches_in_flight=2)
        for item, urls in encode_items(items, workforce, report, with_urls=True):
            if item.row is None or isinstance(item.row.value, str):
                if item.error is None:
                    report.fail(item, "inline needs JSON rows, and this is a list of paths")
                    return
            elif not report.failed:
                text = item.row.text
                if item.sources or "\n" in text:
                    fill(item.gym_slots, urls)
                    fill(item.message_slots, urls, keep_shape=True)
                    try:
                        text = to_json(item.row.value, ascii_only=text.isascii())
                    except RecursionError:
                        report.fail(item, "JSON nested too deeply")
                write(text, item.row.in_array)
