"""What becomes of each engine at a fork, and at the process's exit."""

import atexit
import os
import weakref
from typing import Protocol


class _Engine(Protocol):
    def start_afresh(self) -> None: ...

    def abandon(self) -> None: ...


engines: "weakref.WeakSet[_Engine]" = weakref.WeakSet()


def _in_child() -> None:
    for engine in engines:
        engine.start_afresh()


@atexit.register
def _at_exit() -> None:
    for engine in list(engines):
        engine.abandon()


os.register_at_fork(after_in_child=_in_child)
