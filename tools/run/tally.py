"""What this process has done, in a small file that `run` adds up with the others'.

Pools and Ray kill their workers without a word, so the file is written at each change. On the node
that started the job it is mapped into memory, and is locked for as long as the process lives. On
any other it is in the cache directory, which may hang, so a background thread writes it.
"""

import atexit
import fcntl
import json
import mmap
import os
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from dataurl_cache.cache.directory import Directory

LOCAL = "DATAURL_CACHE_TALLY"
"""The variable with the folder on the node that started the job."""
SHARED = "DATAURL_CACHE_TALLY_CACHE"
"""The variable with the cache directory, in which other nodes make a folder by the same name."""

# The figures of a kind of work: the images that it was asked for and those that it had to do, and
# the nanoseconds of CPU that went into all of that and into the doing alone.
SEEN, DONE, SPENT, WORKED = "seen", "done", "spent", "worked"
# The figures of the process itself: its nanoseconds of CPU, and the most bytes that we have held.
PROCESS, CPU, MEMORY = "", "cpu", "memory"
UNSHARED = "unshared "
"""Starts the name of a figure that counts unshared images. The rest of it says why."""

_FILE_SIZE = 8192  # written in full at the start, so that a full disk cannot stop a later write


def add(name: str, amounts: Mapping[str, int]) -> None:
    """`name` is a program's, or a kind of work's. With no amounts, it only says "patched"."""
    if _tally:
        _tally.add(name, amounts)


def note_memory(held: int) -> None:
    if _tally and held > _tally.process[MEMORY]:
        _tally.process[MEMORY] = held


def work_of(program: str, work: str) -> str:
    """The name of a kind of work, such as a program's decodes."""
    return f"{program}, {work}"


def because(reason: str) -> str:
    """The figure that counts the images whose work could not be shared for this reason."""
    return f"{UNSHARED}because {reason}"


def shared_folder(local: str, cache_dir: str) -> str:
    return Directory(cache_dir).folder_for(os.path.basename(local))


class _Tally:
    def __init__(self, folder: str) -> None:
        self.process = {CPU: 0, MEMORY: 0}
        self._folder = folder
        self._name = f"{os.urandom(8).hex()}.json"
        self._figures = defaultdict[str, dict[str, int]](dict, {PROCESS: self.process})
        self._lock = threading.RLock()  # a signal handler may add to it
        self._has_started = False
        self._mapped: mmap.mmap | None = None
        self._has_changed = threading.Event()
        self._writer: threading.Thread | None = None
        self._is_exiting = False

    def add(self, name: str, amounts: Mapping[str, int]) -> None:
        with self._lock:
            figures = self._figures[name]
            for figure, amount in amounts.items():
                figures[figure] = figures.get(figure, 0) + amount
            if not self._has_started:
                self._has_started = True
                self._start()
            if not self._mapped:
                self._has_changed.set()
            elif len(text := self._text()) <= _FILE_SIZE:
                self._mapped[: len(text)] = text  # the text never gets shorter

    def finish(self) -> None:
        self._is_exiting = True
        if self._has_started:
            self.add(PROCESS, {})
        if self._writer:
            self._writer.join(1)

    def leave_to_parent(self) -> None:
        """A forked child would otherwise keep its parent's file locked."""
        if self._mapped:
            self._mapped.close()

    def _start(self) -> None:
        with suppress(OSError), open(f"{self._folder}/{self._name}", "x+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # the mapping keeps this lock after the close
            file.write(b" " * _FILE_SIZE)
            file.flush()
            self._mapped = mmap.mmap(file.fileno(), _FILE_SIZE)
        if not self._mapped and (cache_dir := os.environ.get(SHARED)):
            writer = threading.Thread(target=self._keep_writing, args=[cache_dir], daemon=True)
            with suppress(RuntimeError):  # no thread can be started
                writer.start()
                self._writer = writer

    def _keep_writing(self, cache_dir: str) -> None:
        folder, is_last = shared_folder(self._folder, cache_dir), False
        while not is_last and self._has_changed.wait():
            self._has_changed.clear()
            is_last = self._is_exiting
            if Directory(cache_dir).is_ours():
                with suppress(OSError):
                    os.mkdir(folder)
                with suppress(OSError):
                    descriptor = os.open(f"{folder}/{self._name}", os.O_WRONLY | os.O_CREAT, 0o666)
                    with open(descriptor, "wb") as file:
                        file.write(self._text())
            time.sleep(0 if is_last else 0.25)

    def _text(self) -> bytes:
        with self._lock:
            self.process[CPU] = time.process_time_ns()
            return json.dumps(self._figures).encode()


def _start() -> None:
    """A forked child starts from nothing, or its parent's work would count twice."""
    global _tally
    if _tally:
        _tally.leave_to_parent()
    _tally = _Tally(folder) if (folder := os.environ.get(LOCAL)) else None


_tally: _Tally | None = None
_start()
os.register_at_fork(after_in_child=_start)
atexit.register(lambda: _tally.finish() if _tally else None)
