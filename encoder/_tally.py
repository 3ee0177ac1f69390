"""What this process has done, in a small file that `run` adds up with the others' afterwards.

Pools and Ray kill their workers without a word, so the file is written at each change. That takes
microseconds on the node that started the job. On any other the file is in the cache directory,
which may hang, so a background thread writes it.
"""

import atexit
import json
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress

from dataurl_cache.cache.directory import Directory

LOCAL = "DATAURL_CACHE_TALLY"
"""The variable with the folder on the node that started the job."""
SHARED = "DATAURL_CACHE_TALLY_CACHE"
"""The variable with the cache directory, in which other nodes make a folder by the same name."""

_FILE_SIZE = 4096  # always the same, so that a full disk cannot stop a later write


def add(program: str, amounts: Mapping[str, float]) -> None:
    """With no amounts, this only says that the program has been patched."""
    if _tally:
        _tally.add(program, amounts)


def shared_folder(local: str, cache_dir: str) -> str:
    return Directory(cache_dir).folder_for(os.path.basename(local))


class _Tally:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._name = f"{os.urandom(8).hex()}.json"
        self._figures = defaultdict[str, Counter[str]](Counter)
        self._lock = threading.RLock()  # a signal handler may add to it
        self._is_local = os.path.isdir(folder)
        self._has_changed = threading.Event()
        self._writer: threading.Thread | None = None
        self._is_exiting = False

    def add(self, program: str, amounts: Mapping[str, float]) -> None:
        with self._lock:
            self._figures[program].update(amounts)
            if self._is_local:
                self._write(self._folder)
            elif cache_dir := os.environ.get(SHARED):
                self._has_changed.set()
                self._start_writer(cache_dir)

    def _start_writer(self, cache_dir: str) -> None:
        if self._writer is None:
            self._writer = threading.Thread(
                target=self._keep_writing, args=[cache_dir], daemon=True
            )
            with suppress(RuntimeError):  # no thread can be started
                self._writer.start()
                atexit.register(self._finish, self._writer)

    def _keep_writing(self, cache_dir: str) -> None:
        folder, is_last = shared_folder(self._folder, cache_dir), False
        while not is_last and self._has_changed.wait():
            self._has_changed.clear()
            is_last = self._is_exiting
            if Directory(cache_dir).is_ours():
                with suppress(OSError):
                    os.mkdir(folder)
                self._write(folder)
            time.sleep(0 if is_last else 0.25)

    def _finish(self, writer: threading.Thread) -> None:
        self._is_exiting = True
        self._has_changed.set()
        writer.join(1)

    def _write(self, folder: str) -> None:
        with self._lock:
            text = json.dumps(self._figures)
        with suppress(OSError):
            file = os.open(f"{folder}/{self._name}", os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.write(file, text.encode().ljust(_FILE_SIZE))
            finally:
                os.close(file)


def _start() -> None:
    """A forked child starts from nothing, or its parent's work would count twice."""
    global _tally
    _tally = _Tally(folder) if (folder := os.environ.get(LOCAL)) else None


_tally: _Tally | None = None
_start()
os.register_at_fork(after_in_child=_start)
