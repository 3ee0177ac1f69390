"""What this process has done, in a small file that `run` adds up with the others'.

Pools and Ray kill their workers without a word, so the file is written at each change. On the node
that started the job it is mapped into memory, and is locked for as long as the process lives. On
any other it is in the cache directory, which may hang, so a background thread writes it.

The file starts with an array of 64-bit counters. Their names follow, one line of JSON for each.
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

from dataurl_cache.cache.errors import Notices
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.cache.memory_budget import peak_memory
from dataurl_cache.tools.run.hook.dataurl_cache_messages import tell

LOCAL = "DATAURL_CACHE_TALLY"
"""The variable with the folder on the node that started the job."""
SHARED = "DATAURL_CACHE_TALLY_ELSEWHERE"
"""The variable with the folder in the cache directory, which other nodes make at need."""

# The figures of a kind of work: the images that it was asked for and those that it computed, and
# the nanoseconds of CPU that all of that took, and that it would have taken without us.
SEEN = "seen"
COMPUTED = "computed"
SPENT = "spent"
WITHOUT_US = "without us"
UNSHARED = "unshared "
"""Starts the name of a figure that counts images that were not shared. The rest says why."""
# The figures of the process itself: its nanoseconds of CPU, and the most bytes that we have held.
PROCESS = ""
CPU = "cpu"
MEMORY = "memory"
NOTICES = "(notices)"
"""Its figures are messages, each after its kind and a tab, for the reporter to print."""
SETTINGS = "(settings)"
"""Its figures are the settings that have had an effect."""

Figures = dict[str, dict[str, int]]

_COUNTERS = 128
_COUNTER_BYTES = 8 * _COUNTERS
_FILE_SIZE = 8192  # written in full at the start, so that a full disk cannot stop a later write


def add(name: str, amounts: Mapping[str, int]) -> None:
    """`name` is a program's, or a kind of work's."""
    if _tally:
        _tally.add(name, amounts)


def note_patched(program: str) -> None:
    """The report names such a program even if it does no work."""
    add(program, {SEEN: 0})


def announce(message: str, kind: str = "") -> None:
    """Print the first message of each kind, once for the whole job."""
    kind = kind or message
    _notices.give(f"{digest_of(kind.encode(errors='replace'))}\t{message}", kind)


def is_first_to_say(local: str, kind: str) -> bool:
    """Whoever makes the kind's file in the job's folder says it. Raises if there is no folder."""
    with ignoring(FileExistsError):
        os.close(os.open(f"{local}/{kind}.said", os.O_CREAT | os.O_EXCL, 0o600))
        return True
    return False


def work_of(program: str, work: str) -> str:
    """The name of a kind of work, such as a program's decodes."""
    return f"{program}, {work}"


def because(reason: str) -> str:
    """The figure that counts the images whose work could not be shared for this reason."""
    return f"{UNSHARED}because {reason}"


def figures_in(data: bytes) -> Figures:
    """Parse a file. A name that is still being written has no line break yet, and is left out."""
    counters = memoryview(data[:_COUNTER_BYTES].ljust(_COUNTER_BYTES, b"\0")).cast("q")
    *lines, _ = data[_COUNTER_BYTES:].split(b"\n")
    figures = defaultdict[str, dict[str, int]](dict)
    for line, count in zip(lines, counters, strict=False):
        name, figure = json.loads(line)
        figures[name][figure] = count
    return figures


class _Tally:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._name = f"{os.urandom(8).hex()}.tally"
        self._data: mmap.mmap | bytearray = bytearray(_FILE_SIZE)
        self._counters = memoryview(self._data)[:_COUNTER_BYTES].cast("q")
        self._places: dict[tuple[str, str], int] = {}
        self._names_end = _COUNTER_BYTES
        self._lock = threading.RLock()  # a signal handler may add to it
        self._has_changed = threading.Event()
        self._writer: threading.Thread | None = None
        self._is_exiting = False

    def add(self, name: str, amounts: Mapping[str, int]) -> None:
        with self._lock:
            if not self._places:
                self._start()
            for figure, amount in amounts.items():
                place = self._place_of(name, figure)
                self._counters[place] += amount
            self._counters[self._place_of(PROCESS, CPU)] = time.process_time_ns()
            self._counters[self._place_of(PROCESS, MEMORY)] = peak_memory()
            if self._writer:
                self._has_changed.set()

    def finish(self) -> None:
        self._is_exiting = True
        if self._places:
            self.add(PROCESS, {})
        if self._writer:
            self._writer.join(1)

    def _place_of(self, name: str, figure: str) -> int:
        """The index of its counter. Once the file is full, that is the last, which has no name."""
        place = self._places.get((name, figure))
        if place is not None:
            return place
        line = json.dumps([name, figure]).encode() + b"\n"
        place = len(self._places)
        end = self._names_end + len(line)
        if place == _COUNTERS - 1 or end > _FILE_SIZE:
            return _COUNTERS - 1
        self._data[self._names_end : end] = line
        self._names_end = end
        self._places[name, figure] = place
        return place

    def _start(self) -> None:
        with ignoring(OSError), open(f"{self.folder}/{self._name}", "x+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # the mapping keeps this lock after the close
            file.write(self._data)
            file.flush()
            self._data = mmap.mmap(file.fileno(), _FILE_SIZE)
        self._counters = memoryview(self._data)[:_COUNTER_BYTES].cast("q")
        self._place_of(PROCESS, CPU)
        self._place_of(PROCESS, MEMORY)
        if isinstance(self._data, bytearray) and os.environ.get(SHARED):
            shared = os.environ[SHARED]
            writer = threading.Thread(target=self._keep_writing, args=[shared], daemon=True)
            with ignoring(RuntimeError):  # no thread can be started
                writer.start()
                self._writer = writer

    def _keep_writing(self, folder: str) -> None:
        sign_of_a_cache = os.path.join(os.path.dirname(folder), "max_size")
        while self._has_changed.wait():
            self._has_changed.clear()
            is_last = self._is_exiting
            if os.path.exists(sign_of_a_cache):
                with ignoring(OSError):
                    os.mkdir(folder)
                with ignoring(OSError):
                    descriptor = os.open(f"{folder}/{self._name}", os.O_WRONLY | os.O_CREAT, 0o666)
                    with open(descriptor, "wb") as file:
                        file.write(bytes(self._data))
            if is_last:
                return
            time.sleep(0.25)

    def leave_to_parent(self) -> None:
        """A forked child would otherwise keep its parent's file locked."""
        self._counters = memoryview(bytearray(_COUNTER_BYTES)).cast("q")
        self._data = bytearray(_FILE_SIZE)


def _say_once_a_job(notice: str) -> None:
    kind, _, message = notice.partition("\t")
    if _tally:
        with ignoring(OSError):  # the job's folder is on another node
            if is_first_to_say(_tally.folder, kind):
                tell(message)
            return
        if os.environ.get(SHARED):
            add(NOTICES, {notice: 1})
            return
    tell(message)


def _start() -> None:
    """A forked child starts from nothing, or its parent's work would count twice."""
    global _tally
    if _tally:
        _tally.leave_to_parent()
    folder = os.environ.get(LOCAL)
    _tally = _Tally(folder) if folder else None


def _finish() -> None:
    if _tally:
        _tally.finish()


_notices = Notices(say=_say_once_a_job)
_tally: _Tally | None = None
_start()
os.register_at_fork(after_in_child=_start)
atexit.register(_finish)
