"""`warm`: stream every image of some inputs through the cache."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from dataurl_cache._settings import Settings
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.cache.upkeep import opened
from dataurl_cache.tools.datasets.inputs import Reader, sparing
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.datasets.streams import STDIN
from dataurl_cache.tools.datasets.writer import open_writer
from dataurl_cache.tools.warm.findings import Report
from dataurl_cache.tools.warm.tasks import encode_items
from dataurl_cache.tools.workers.batching import BatchExecutor, mark_new


class Shard(NamedTuple):
    """The part of the sources that `--shard` selects."""

    number: int = 0
    of: int = 1

    def has(self, key: int) -> bool:
        return key % self.of == self.number


WHOLE = Shard()


def warm(
    items: Iterable[Item], executor: BatchExecutor, report: Report, good_rows: str | None
) -> None:
    """With `good_rows`, also write there every row that has no fault."""
    with open_writer(good_rows, report.may_write) if good_rows else nullcontext() as writer:
        marked = mark_new(sparing(good_rows or "", items))
        for item, urls in encode_items(marked, executor, report):
            if writer and item.row:
                writer.note(item.row)
                if urls is not None:
                    writer.write(item.row)


def shard_items(inputs: Iterable[str], reader: Reader, shard: Shard) -> Iterator[Item]:
    """The items, with only this shard's share of their sources and their faults."""
    for number, item in enumerate(reader.items(inputs)):
        if shard.of > 1:
            item.sources = [each for each in item.sources if shard.has(path_hash(each.origin))]
            item.videos = [each for each in item.videos if shard.has(path_hash(each.origin))]
            if not shard.has(number) and not item.is_fatal:  # a bad file concerns every shard
                item = Item(
                    item.file,
                    item.line,
                    item.row,
                    remark=item.remark,
                    sources=item.sources,
                    videos=item.videos,
                )
        yield item


def can_be_read_twice(inputs: Sequence[str]) -> bool:
    return all(name != STDIN and (os.path.isfile(name) or os.path.isdir(name)) for name in inputs)


def count_sources(inputs: Sequence[str], reader: Reader, shard: Shard) -> int | None:
    """The total for the progress bar. None if an input is a pipe, which can be read only once."""
    if can_be_read_twice(inputs):
        items = mark_new(shard_items(inputs, reader, shard))
        return sum(len(item.new) + len(item.inline) + len(item.new_videos) for item in items)
    return None


def size_to_hold(report: Report, settings: Settings, shards: int) -> int | None:
    """If images did not fit, a limit that would hold them all with 10% to spare, in whole MiB."""
    if report.interrupted or not report.not_stored or report.write_error or settings.read_only:
        return None
    with opened(Directory(settings.cache_dir)) as store:
        needed = 1.1 * (store.usage().total + shards * report.unstored_bytes)
    return math.ceil(needed / (1 << 20)) << 20
