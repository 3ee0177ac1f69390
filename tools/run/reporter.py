"""Tell the user which programs were patched under `run`, and what work they reported.

`run` becomes the command, so this is a process of its own, which waits for the job from the side.
It knows only what processes have written down, and claims no more than that.
"""

import fcntl
import json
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
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.hook.dataurl_cache_patching import tell
from dataurl_cache.tools.run.report import ENCODER, Totals, lines_of, programs_in

_Figures = dict[str, dict[str, int]]

_INTERIM = 1800  # seconds between reports, in case the job's end takes this process with it
_ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_IN_MEMORY = "/dev/shm"  # a job is less likely to fill or empty this than TMPDIR


class Reporter:
    """Gathers the figures of one job's processes, and prints them."""

    def __init__(self, settings: Settings) -> None:
        self._job = os.getpid()
        parent = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
        self._local = tempfile.mkdtemp(prefix="dataurl-cache-run-", dir=parent)
        self._cache_dir = "" if settings.read_only else settings.cache_dir
        self._running: dict[str, _Figures] = {}
        self._ended = defaultdict[str, Counter[str]](Counter)
        self._peak_memory = 0

    def start(self) -> dict[str, str]:
        """Returns the variables for the job. Two forks keep this from being the job's child."""
        if child := os.fork():
            with suppress(ChildProcessError):  # with SIGCHLD ignored, no child is left to wait for
                os.waitpid(child, 0)
            return {tally.LOCAL: self._local, tally.SHARED: self._cache_dir}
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
        is_cancelled = Path(self._local, "cancelled").exists()
        shutil.rmtree(self._local, ignore_errors=True)
        if not is_cancelled:
            self._report("by the time that the command ended")

    def _wait_for_the_job(self) -> None:
        announced, look_at, report_at = {ENCODER}, 0.0, time.monotonic() + _INTERIM
        while _is_running(self._job):
            if (now := time.monotonic()) > look_at:
                look_at = now + 0.5
                self._read_local()
                for program in programs_in(self._totals()) - announced:
                    announced.add(program)
                    tell(f"{program} is patched")
            if now > report_at:
                report_at += _INTERIM
                self._report("so far")
            time.sleep(0.02)

    def _follow_shared(self, is_over: threading.Event) -> None:
        if self._cache_dir:
            shared = tally.shared_folder(self._local, self._cache_dir)
            while not is_over.wait(5):
                self._read(shared)
            self._read(shared)
            shutil.rmtree(shared, ignore_errors=True)

    def _read_local(self) -> None:
        """The file of a process that has ended is removed, so that /dev/shm does not fill up."""
        ended = [file for file in _files_in(self._local) if not _is_locked(file)]
        self._read(self._local)
        for file in ended:
            # A file that was only just made has none.
            if figures := self._running.pop(file.name, None):
                _add(figures, self._ended)
                self._peak_memory = max(self._peak_memory, figures[tally.PROCESS][tally.MEMORY])
                file.unlink(missing_ok=True)
        held = sum(each[tally.PROCESS][tally.MEMORY] for each in list(self._running.values()))
        self._peak_memory = max(self._peak_memory, held)

    def _read(self, folder: str) -> None:
        for file in _files_in(folder):
            with suppress(OSError, ValueError):  # it is being written
                self._running[file.name] = json.loads(file.read_text())

    def _totals(self) -> Totals:
        totals = defaultdict[str, Counter[str]](Counter)
        _add(self._ended, totals)
        for figures in list(self._running.values()):
            _add(figures, totals)
        return totals

    def _report(self, when: str) -> None:
        for line in lines_of(self._totals(), self._peak_memory, when):
            tell(line)


def _add(figures: Mapping[str, Mapping[str, int]], totals: Totals) -> None:
    for name, amounts in figures.items():
        totals[name].update(amounts)


def _files_in(folder: str) -> list[Path]:
    with suppress(OSError):
        return list(Path(folder).glob("*.json"))
    return []


def _is_locked(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return False
    return True


def _is_running(process: int) -> bool:
    """False also for one that has ended, and that its parent has not waited for yet."""
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
