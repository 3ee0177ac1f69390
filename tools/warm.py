"""`warm`: stream every image of some inputs through the cache."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from dataurl_cache._engine import Engine
from dataurl_cache._settings import Settings
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.cache.upkeep import opened
from dataurl_cache.tools.inputs import Failure, Reference, references
from dataurl_cache.tools.report import Outcome, Report, attempt
from dataurl_cache.tools.streams import STDIN

BATCH = 16


class Shard(NamedTuple):
    number: int = 0
    of: int = 1


class Workforce(NamedTuple):
    """Whoever does the work: this process's pool, or a Ray cluster."""

    submit: Callable[[list[Reference]], Future[list[Outcome]]]
    batches_in_flight: int


def warming_engine(settings: Settings) -> Engine:
    """No memory tier, since no source comes twice. Notes go to the report, not the log."""
    return Engine(replace(settings, memory_size=0), log_notes=False)


def warm_batch(engine: Engine, batch: list[Reference]) -> Future[list[Outcome]]:
    return engine.pool.map(lambda reference: attempt(engine, reference)[1], batch)


@contextmanager
def local_workforce(settings: Settings) -> Iterator[Workforce]:
    with closing(warming_engine(settings)) as engine:
        yield Workforce(partial(warm_batch, engine), 4 + settings.workers // 2)


def work_list(inputs: Iterable[str], root: str, shard: Shard) -> Iterator[Reference | Failure]:
    """The shard's sources, each once, and its bad lines. A bad file concerns every shard."""
    seen: set[int] = set()
    for name in inputs:
        for item in references(name, root):
            if isinstance(item, Failure):
                if item.line is None or item.line % shard.of == shard.number:
                    yield item
                continue
            key = path_hash(item.path)
            if key % shard.of == shard.number and key not in seen:
                seen.add(key)
                yield item


def count_work(inputs: Sequence[str], root: str, shard: Shard) -> int | None:
    """The length of the work list, unless an input is a pipe, which can be read only once."""
    if all(name != STDIN and (os.path.isfile(name) or os.path.isdir(name)) for name in inputs):
        return sum(1 for _ in work_list(inputs, root, shard))
    return None


def size_to_hold(report: Report, settings: Settings, shards: int) -> int | None:
    """If the limit turned images away, one in whole MiB with room for them, and a tenth over."""
    if not report.not_stored or report.write_trouble or settings.read_only:
        return None
    with opened(Directory(settings.cache_dir)) as store:
        needed = 1.1 * (store.usage() + shards * report.unstored_bytes)
    return math.ceil(needed / (1 << 20)) << 20


def warm(
    work: Iterator[Reference | Failure],
    workforce: Workforce,
    report: Report,
    advance: Callable[[int], None],
) -> None:
    """Fill `report` in the order of `work`, so that it is the same whoever does the work."""
    in_flight: deque[tuple[Sequence[Reference | Failure], Future[list[Outcome]]]] = deque()

    def finish_oldest() -> None:
        items, future = in_flight[0]
        outcomes = iter(future.result())
        in_flight.popleft()
        for item in items:
            if isinstance(item, Failure):
                report.fail(item)
            else:
                report.add(item, next(outcomes))
        advance(len(items))

    try:
        while items := list(islice(work, BATCH)):
            batch = [item for item in items if isinstance(item, Reference)]
            in_flight.append((items, workforce.submit(batch)))
            while in_flight and (
                len(in_flight) >= workforce.batches_in_flight or in_flight[0][1].done()
            ):
                finish_oldest()
        while in_flight:
            finish_oldest()
    finally:
        for _, future in in_flight:
            future.cancel()
