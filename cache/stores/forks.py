"""Keep database connections out of forked children.

A connection that crosses a fork hangs the child or loses its writes. So a fork closes them all, and
none is opened again until it is over.
"""

import os
import threading
import weakref
from typing import Protocol


class Holder(Protocol):
    """Something that holds a connection."""

    def before_fork(self) -> None: ...

    def in_forked_child(self) -> None: ...


_holders: "weakref.WeakValueDictionary[int, Holder]" = weakref.WeakValueDictionary()
_forking_threads: set[int] = set()


def register(holder: Holder) -> None:
    _holders[id(holder)] = holder


def is_under_way() -> bool:
    return bool(_forking_threads)


def _before() -> None:
    _forking_threads.add(threading.get_ident())
    for reference in _holders.valuerefs():
        if holder := reference():
            holder.before_fork()


def _in_parent() -> None:
    _forking_threads.discard(threading.get_ident())


def _in_child() -> None:
    _forking_threads.clear()
    for holder in list(_holders.values()):
        holder.in_forked_child()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
