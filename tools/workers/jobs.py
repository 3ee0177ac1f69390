"""`--jobs`: worker processes, since the GIL keeps one process to a few cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress

from dataurl_cache._sources.base import Input
from dataurl_cache.tools.workers.batching import BatchExecutor, Outcome, Submit

InWorker = Callable[[list[Input]], list[Outcome]]

SMALL_INPUT = 256
"""This many sources are done in the command's own process, before any other is started."""


@contextmanager
def process_executor(here: BatchExecutor, work: InWorker, jobs: int) -> Iterator[BatchExecutor]:
    """`here` does a batch in this process, and `work`, which must pickle, does it in another."""
    processes = _Processes(here.submit, work, jobs)
    try:
        yield BatchExecutor(processes.submit, max(here.batches_in_flight, 3 * jobs))
        processes.shut_down()
    finally:
        for process in multiprocessing.active_children():  # one may be stuck on a hung mount
            process.kill()
        processes.shut_down()


class _Processes:
    """A process pool that starts only for a large input, and starts again after a death."""

    def __init__(self, here: Submit, work: InWorker, jobs: int) -> None:
        self.jobs = jobs
        self._here = here
        self._work = work
        self._sources = 0
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, sources: list[Input]) -> Future[list[Outcome]]:
        self._sources += len(sources)
        if self.jobs == 1 or not sources or self._sources <= SMALL_INPUT:
            return self._here(sources)
        if self._pool:
            with suppress(BrokenExecutor):
                return self._pool.submit(self._work, sources)
        self.shut_down()
        self._start()
        return self.submit(sources)

    def shut_down(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def _start(self) -> None:
        """If no process can be had, the work is done in this one."""
        try:
            spawn = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self.jobs, spawn, _end_with_the_parent)
            with _workers_ignoring_ctrl_c():
                trials = [self._pool.submit(int) for _ in range(self.jobs)]  # each starts a worker
            for trial in trials:
                trial.result()
        except (OSError, ValueError, NotImplementedError, BrokenExecutor):
            self.jobs = 1


@contextmanager
def _workers_ignoring_ctrl_c() -> Iterator[None]:
    """Workers that start in this block inherit a mask, so only this process handles Ctrl-C."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with_the_parent() -> None:
    """A pool's worker would otherwise wait for ever once its parent has been killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
