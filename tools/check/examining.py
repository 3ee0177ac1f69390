"""Have every core load images and read videos. No cache is involved."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from dataurl_cache._imaging.opening import load_plugins
from dataurl_cache._sources.base import Input, Source
from dataurl_cache._sources.encoded import Encoded
from dataurl_cache.cache.executor import PriorityExecutor
from dataurl_cache.cache.machine import usable_cpus
from dataurl_cache.tools.check.images import examine_image
from dataurl_cache.tools.check.videos import examine_video
from dataurl_cache.tools.datasets.video_files import Video
from dataurl_cache.tools.workers.batching import BatchExecutor, Outcome
from dataurl_cache.tools.workers.jobs import process_executor

_THREADS = 8  # a process uses more than one only while it waits for its files


@contextmanager
def examining_executor(jobs: int | None, *, deep: bool) -> Iterator[BatchExecutor]:
    jobs = jobs or usable_cpus()
    load_plugins()
    threads = PriorityExecutor(max(_THREADS, jobs), jobs)
    here = BatchExecutor(lambda batch: threads.map(partial(_examine, deep), batch, list), 4)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            process_executor(here, partial(_in_worker, deep), jobs) as executor,
        ):
            yield executor
    finally:
        threads.drain(everything=True, timeout=3)


def _examine(deep: bool, medium: Input) -> Outcome:
    if isinstance(medium, Video):
        return examine_video(medium, deep=deep)
    assert isinstance(medium, Source | Encoded)
    return examine_image(medium)


@cache
def _threads_of_a_worker() -> PriorityExecutor:
    warnings.simplefilter("ignore")  # Pillow's warnings name no file
    load_plugins()
    return PriorityExecutor(_THREADS, cpus=1)


def _in_worker(deep: bool, batch: list[Input]) -> list[Outcome]:
    return _threads_of_a_worker().map(partial(_examine, deep), batch, list).result()
