"""Tell the user which programs were patched under `run`, and what work they reported.

`run` becomes the command, so this is a process of its own, which waits for the job from the side.
It knows only what processes have written down, and claims no more than that.
"""

import fcntl
import os
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dataurl_cache._settings import Settings
from dataurl_cache.cache.directory import Directory
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.hook.dataurl_cache_messages import tell
from dataurl_cache.tools.run.processes import cpu_seconds_under, process_of
from dataurl_cache.tools.run.report import ENCODER, Totals, lines_of, programs_in
from dataurl_cache.tools.run.unused_settings import Flags

_POLL = 0.02  # seconds between looks at whether the job has ended
_READ_EVERY = 0.5
_MEASURE_EVERY = 5.0
_INTERIM = 1800  # seconds between reports, in case the job's end takes this process with it
_ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_IN_MEMORY = "/dev/shm"  # a job is less likely to fill or empty this than TMPDIR


class Reporter:
    """Gathers the figures of one job's processes, and prints them."""

    def __init__(self, settings: Settings, flags: Flags) -> None:
        self._job = os.getpid()
        self._flags = flags
        parent = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
        self._local = tempfile.mkdtemp(prefix="dataurl-cache-run-", dir=parent)
        self._shared = ""
        if not settings.read_only:
            self._shared = Directory(settings.cache_dir).folder_for(os.path.basename(self._local))
        self._running: dict[str, tally.Figures] = {}
        self._ended = defaultdict[str, Counter[str]](Counter)
        self._elsewhere: dict[str, tally.Figures] = {}
        self._announced = {ENCODER}
        self._peak_memory = 0
        self._cpu_seconds = 0.0

    def start(self) -> dict[str, str]:
        """Returns the variables for the job. Two forks keep this from being the job's child."""
        if child := os.fork():
            with suppress(ChildProcessError):  # with SIGCHLD ignored, no child is left to wait for
                os.waitpid(child, 0)
            return {tally.LOCAL: self._local, tally.SHARED: self._shared}
        try:
            if not os.fork():
                self._watch()
        finally:
            os._exit(0)

    def cancel(self) -> None:
        """The command could not be started, so there is nothing to report."""
        Path(self._local, "cancelled").touch()

    def _watch(self) -> None:
        for ending in _ENDINGS:
            signal.signal(ending, signal.SIG_IGN)  # this process must outlive the job, to report
        os.closerange(0, 2)
        os.closerange(3, 1 << 16)
        is_over = threading.Event()
        # Other nodes' figures are read on a thread, because the shared directory may hang.
        follower = threading.Thread(target=self._follow_shared, args=[is_over], daemon=True)
        follower.start()
        self._wait_for_the_job()
        is_over.set()
        follower.join(2)
        self._read_local()
        self._print_notices()
        is_cancelled = Path(self._local, "cancelled").exists()
        shutil.rmtree(self._local, ignore_errors=True)
        if not is_cancelled:
            self._report("by the time that the command ended")

    def _wait_for_the_job(self) -> None:
        read_at = measure_at = 0.0
        report_at = time.monotonic() + _INTERIM
        while job := process_of(self._job):
            self._cpu_seconds = max(self._cpu_seconds, job.cpu_seconds)
            if job.has_ended:
                break
            now = time.monotonic()
            if now > read_at:
                read_at = now + _READ_EVERY
                self._read_local()
                self._print_news()
            if now > measure_at:
                measure_at = now + _MEASURE_EVERY
                self._cpu_seconds = max(self._cpu_seconds, cpu_seconds_under(self._job))
            if now > report_at:
                report_at += _INTERIM
                self._report("so far")
            time.sleep(_POLL)

    def _print_news(self) -> None:
        for program in sorted(programs_in(self._totals()) - self._announced):
            self._announced.add(program)
            tell(f"{program} is patched")
        self._print_notices()

    def _print_notices(self) -> None:
        """Print what processes on other nodes have to say, unless one here has said it."""
        for notice in self._totals()[tally.NOTICES]:
            kind, _, message = notice.partition("\t")
            with suppress(OSError):
                if kind.isalnum() and tally.is_first_to_say(self._local, kind):
                    tell(message)

    def _follow_shared(self, is_over: threading.Event) -> None:
        if self._shared:
            while not is_over.wait(5):
                _read(self._shared, into=self._elsewhere)
            _read(self._shared, into=self._elsewhere)
            shutil.rmtree(self._shared, ignore_errors=True)

    def _read_local(self) -> None:
        """The file of a process that has ended is removed, so that /dev/shm does not fill up."""
        ended = [file for file in _files_in(self._local) if not _is_locked(file)]
        _read(self._local, into=self._running)
        for file in ended:
            # A file that was only just made has no figures, and is not locked yet.
            if figures := self._running.pop(file.name, None):
                _add(figures, self._ended)
                self._peak_memory = max(self._peak_memory, _of_process(figures, tally.MEMORY))
                file.unlink(missing_ok=True)
        held = sum(_of_process(each, tally.MEMORY) for each in self._living())
        self._peak_memory = max(self._peak_memory, held)

    def _living(self) -> list[tally.Figures]:
        return [*self._running.values(), *self._elsewhere.copy().values()]

    def _totals(self) -> Totals:
        totals = defaultdict[str, Counter[str]](Counter)
        _add(self._ended, totals)
        for figures in self._living():
            _add(figures, totals)
        return totals

    def _report(self, when: str) -> None:
        totals = self._totals()
        # Processes that are not under the command, such as a Ray cluster's, count if they report.
        elsewhere = sum(_of_process(each, tally.CPU) for each in self._elsewhere.copy().values())
        here = max(1e9 * self._cpu_seconds, totals[tally.PROCESS][tally.CPU] - elsewhere)
        for line in lines_of(totals, self._peak_memory, here + elsewhere, when):
            tell(line)
        for line in self._flags.lines_about_unused(totals[tally.SETTINGS]):
            tell(line)


def _read(folder: str, into: dict[str, tally.Figures]) -> None:
    for file in _files_in(folder):
        with suppress(OSError, ValueError):  # it is being written
            into[file.name] = tally.figures_in(file.read_bytes())


def _of_process(figures: tally.Figures, figure: str) -> int:
    return figures.get(tally.PROCESS, {}).get(figure, 0)


def _add(figures: Mapping[str, Mapping[str, int]], totals: Totals) -> None:
    for name, amounts in figures.items():
        totals[name].update(amounts)


def _files_in(folder: str) -> list[Path]:
    with suppress(OSError):
        return list(Path(folder).glob("*.tally"))
    return []


def _is_locked(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True
