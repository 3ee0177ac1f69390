"""`warm --jobs`: worker processes, since the GIL keeps one process to three or four cores."""

import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import IO, Any

from dataurl_cache._engine import Engine
from dataurl_cache._settings import Settings
from dataurl_cache._sources import Source
from dataurl_cache.cache.stores.team import make_team
from dataurl_cache.tools.verbs.report import Outcome
from dataurl_cache.tools.verbs.work import BATCH_SOURCES, Workforce, submit_to, warming_engine

SMALL_INPUT = 256
"""This many sources are done in the command's own process, before any other is started."""
_BATCH_SECONDS, _LARGEST_BATCH = 0.1, 256


@contextmanager
def local_workforce(settings: Settings, jobs: int | None) -> Iterator[Workforce]:
    in_flight = 4 + settings.workers // 2
    with warming_engine(settings) as engine, tempfile.TemporaryFile() as team_file:
        if (jobs := jobs or engine.cpus) == 1:
            yield Workforce(submit_to(engine), in_flight)
            return
        crew = _Crew(engine, jobs, team_file)
        try:
            yield Workforce(crew.submit, max(in_flight, 3 * jobs), lambda: crew.batch_size)
        finally:
            crew.dismiss()


class _Crew:
    """A thread for each worker takes batches from one queue, and passes them on one at a time."""

    def __init__(self, engine: Engine, jobs: int, team_file: IO[bytes]) -> None:
        self.batch_size = BATCH_SOURCES
        self._engine, self._jobs, self._team_file = engine, jobs, team_file
        self._here = submit_to(engine)
        self._done_here: list[Future[list[Outcome]]] = []
        self._sources = 0
        self._queue = SimpleQueue[tuple[list[Source], Future[list[Outcome]]] | None]()
        self._threads: list[threading.Thread] = []
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._is_dismissed = False

    def submit(self, sources: list[Source]) -> Future[list[Outcome]]:
        self._sources += len(sources)
        if not sources:
            return self._here(sources)
        if self._sources <= SMALL_INPUT:
            self._done_here.append(self._here(sources))
            return self._done_here[-1]
        if not self._threads:
            wait(self._done_here)
            self._engine.close()  # which saves the store's size, for the workers to start from
            make_team(self._team_file, self._jobs)
        if (place := len(self._threads)) < self._jobs:
            self._threads.append(threading.Thread(target=self._serve, args=[place], daemon=True))
            self._threads[-1].start()
        self._queue.put((sources, future := Future[list[Outcome]]()))
        return future

    def dismiss(self) -> None:
        """Workers finish their batch and close the cache. One that takes too long is killed."""
        self._is_dismissed = True
        for _ in self._threads:
            self._queue.put(None)
        deadline = time.monotonic() + (3 if sys.exception() else 600)
        try:
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
        finally:
            for process in list(self._processes.values()):
                process.kill()

    def _serve(self, place: int) -> None:
        while (task := self._queue.get()) and not self._is_dismissed:
            sources, future = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run(place, sources))
                except Exception as error:
                    future.set_exception(error)
        self._stop(place)

    def _run(self, place: int, sources: list[Source]) -> list[Outcome]:
        if place not in self._processes and not self._start(place):
            return self._here(sources).result()
        started = time.monotonic()
        try:
            outcomes, warnings = self._ask(place, sources)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise OSError(f"the process ended with the code {self._stop(place)}") from None
        # Tiny images go in large batches, which share the cost of a message and of a transaction.
        pace = len(sources) / max(time.monotonic() - started, 1e-6)
        self.batch_size = min(max(BATCH_SOURCES, int(pace * _BATCH_SECONDS)), _LARGEST_BATCH)
        for remedy, message in warnings.items():
            self._engine.cache.troubles.say_once(remedy, message)
        return list(outcomes)

    def _start(self, place: int) -> bool:
        """Returns False if no process can be had, in which case the work is done in this one."""
        try:
            self._processes[place] = subprocess.Popen(
                [sys.executable, "-P", "-m", "dataurl_cache.tools.verbs.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[self._team_file.fileno()],
                process_group=0,  # Ctrl-C is for this process to handle
            )
            self._ask(place, (self._engine.settings, self._team_file.fileno(), place))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop(place)
            return False
        return True

    def _ask(self, place: int, message: object) -> Any:
        process = self._processes[place]
        assert process.stdin and process.stdout
        pickle.dump(message, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    def _stop(self, place: int) -> int | None:
        if process := self._processes.get(place):
            with suppress(OSError), process:  # closes its pipes, and waits for it
                pass
            del self._processes[place]
        return process.wait() if process else None
