"""Tell the user what took hold under `run`, and what it did.

`run` becomes the command, so this is a process of its own, which watches the job from the side.
"""

import json
import os
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from dataurl_cache import _tally
from dataurl_cache._default import tell
from dataurl_cache._hook.dataurl_cache_table import INTEGRATIONS
from dataurl_cache._settings import Settings

_INTERIM = 1800  # seconds between reports, in case the job's end takes this process with it
_STARTING = 600  # seconds in which new processes are checked for the hook
_UNHOOKED = (
    "a Python process of this job is NOT patched, because PYTHONPATH was replaced. "
    "Add to it instead, as in PYTHONPATH=repo:$PYTHONPATH, or put `dataurl-cache run` after that."
)
_NOTHING = (
    "nothing was patched, so the cache was not used. No Python process imported a program that "
    "we know ({}), or it ran with -I, -E or -S, without our PYTHONPATH, or in another container."
)


class Reporter:
    def __init__(self, settings: Settings, hook: str) -> None:
        self._hook = os.fsencode(hook)
        self._job = os.getpid()
        self._local = tempfile.mkdtemp(prefix="dataurl-cache-run-")
        shared = Path(settings.cache_dir, "v1", Path(self._local).name)
        self._shared = "" if settings.read_only else str(shared)
        self._variable = os.pathsep.join([self._local, self._shared])
        self._by_process: dict[str, dict[str, dict[str, float]]] = {}
        self._told: set[str] = set()

    def start(self) -> dict[str, str]:
        """Returns the variable for the job. Two forks keep this from being the job's child."""
        if child := os.fork():
            os.waitpid(child, 0)
            return {_tally.VARIABLE: self._variable}
        try:
            if not os.fork():
                self._watch()
        finally:
            os._exit(0)

    def cancel(self) -> None:
        shutil.rmtree(self._local, ignore_errors=True)

    def _watch(self) -> None:
        for ending in (
            signal.SIGINT,
            signal.SIGTERM,
            signal.SIGHUP,
            signal.SIGUSR1,
            signal.SIGUSR2,
        ):
            signal.signal(ending, signal.SIG_IGN)  # what ends the job is the time to report
        os.closerange(0, 2)
        os.closerange(3, 1 << 16)
        is_over = threading.Event()
        # Other nodes' figures are read on a thread, because the shared directory may hang.
        follower = threading.Thread(target=self._follow_shared, args=[is_over], daemon=True)
        follower.start()
        started = time.monotonic()
        look_at, report_at = started, started + _INTERIM
        while _is_running(self._job):
            if (now := time.monotonic()) > look_at:
                look_at = now + 0.5
                self._read(self._local)
                for program in self._totals():
                    self._tell_once(f"{program} is patched")
                if now < started + _STARTING and self._has_unhooked_python():
                    self._tell_once(_UNHOOKED)
            if now > report_at:
                report_at += _INTERIM
                self._report()
            time.sleep(0.02)
        is_over.set()
        follower.join(2)
        if os.path.isdir(self._local):  # or the command could not be started
            self._read(self._local)
            self.cancel()
            self._report()

    def _follow_shared(self, is_over: threading.Event) -> None:
        if self._shared:
            while not is_over.wait(5):
                self._read(self._shared)
            self._read(self._shared)
            shutil.rmtree(self._shared, ignore_errors=True)

    def _read(self, folder: str) -> None:
        with suppress(OSError):
            for file in Path(folder).glob("*.json"):
                with suppress(OSError, ValueError):
                    self._by_process[file.name] = json.loads(file.read_text())

    def _totals(self) -> dict[str, Counter[str]]:
        totals = defaultdict[str, Counter[str]](Counter)
        for programs in list(self._by_process.values()):
            for program, figures in programs.items():
                totals[program].update(figures)
        return totals

    def _report(self) -> None:
        totals = self._totals()
        for program, figures in sorted(totals.items()):
            said = [
                f"{value:,.{1 if name == 'seconds' else 0}f} {name}"
                for name, value in figures.items()
                if value or name == "hits"
            ]
            tell(
                f"{program}: {', '.join(said) if any(figures.values()) else 'patched, but unused'}"
            )
        if not totals and _UNHOOKED not in self._told:
            tell(_NOTHING.format(", ".join(dict.fromkeys(row[0] for row in INTEGRATIONS.values()))))

    def _tell_once(self, news: str) -> None:
        if news not in self._told:
            self._told.add(news)
            tell(news)

    def _has_unhooked_python(self) -> bool:
        """Whether a Python under the job has our variables, but has lost the hook from its path."""
        ours = os.fsencode(f"{_tally.VARIABLE}={self._variable}")
        processes = [str(self._job)]
        for process in processes:
            with suppress(OSError):
                for children in Path("/proc", process, "task").glob("*/children"):
                    processes += children.read_text().split()
                variables = Path("/proc", process, "environ").read_bytes().split(b"\0")
                paths = [each for each in variables if each.startswith(b"PYTHONPATH=")]
                is_python = Path("/proc", process, "exe").readlink().name.startswith("python")
                if is_python and ours in variables and self._hook not in b"".join(paths):
                    return True
        return False


def _is_running(process: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
