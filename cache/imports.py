"""Import a module of ours in such a way that no other thread forks in the middle.

A child that is forked during an import inherits the module's lock, but not the thread that would
release it. It then hangs when it imports that module itself.
"""

import importlib
import os
import threading
import time
from types import ModuleType

# After this long the fork goes ahead, in case the import is waiting for the thread that forks.
_LONGEST_WAIT = 10.0

_importers: list[int] = []


def import_between_forks(name: str) -> ModuleType:
    thread = threading.get_ident()
    try:
        _importers.append(thread)
        return importlib.import_module(name)
    finally:
        if thread in _importers:
            _importers.remove(thread)


def _wait_for_imports() -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    while set(_importers) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)


os.register_at_fork(before=_wait_for_imports, after_in_child=_importers.clear)
