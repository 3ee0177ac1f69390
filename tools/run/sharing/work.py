"""The one way to share a piece of work, and to count it for `run`'s report."""

import functools
import os
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dataurl_cache.cache.computing import timed
from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.cache.memory_budget import process_memory
from dataurl_cache.cache.reuse import Reuse, Task
from dataurl_cache.tools.run import tally, unused_settings
from dataurl_cache.tools.run.sharing import Unshareable

T = TypeVar("T")

_DID_NOT_FIT = "they did not fit in memory. --memory-size sets a higher limit"

_reuse_of: dict[str, Reuse] = {}
# Another thread may have been in the middle of some work. The child would wait for it for ever.
os.register_at_fork(after_in_child=_reuse_of.clear)


class _Kept(NamedTuple):
    copy: Any
    cost: int
    """The nanoseconds of CPU that it took to compute."""


class SharedTask(Task[T]):
    """A call of another program's. `key` and `copy` may raise `Unshareable`."""

    images = 1
    repeats: int | None = None
    """How many of its images have come before, if that can differ from all or none."""
    reason: str | None = None
    """Why it could not be shared, for the report."""
    uses: float = 1
    """How often its result is used in the call that it is a part of."""
    was_computed = False
    cost = 0
    """The nanoseconds of CPU that its result took to compute, be that now or earlier."""

    @abstractmethod
    def run(self) -> T:
        """Have the program do the work."""

    @abstractmethod
    def copy(self, result: T) -> Any:
        """What is to be kept of the result. Its caller must have no way to change that."""

    @abstractmethod
    def restore(self, kept: Any) -> T:
        """The caller's own result, made from what `copy` gave for an equal task."""

    def compute(self) -> T:
        self.was_computed = True
        result, self.cost = timed(self.run)
        return result

    def keep(self, result: T) -> _Kept | None:
        try:
            return _Kept(self.copy(result), self.cost)
        except Unshareable as reason:
            self.reason = str(reason)
            return None

    def hand_out(self, kept: _Kept) -> T:
        self.cost = kept.cost
        return self.restore(kept.copy)


class Work:
    """One kind of work, such as Pillow's decodes."""

    def __init__(self, program: str, kind: str) -> None:
        self._name = tally.work_of(program, kind)

    def share(self, task: SharedTask[T]) -> T:
        """The task's result. It is computed only if no equal task's result is at hand."""
        started = time.thread_time_ns()
        try:
            return self._result_of(task)
        finally:
            self._count(task.images, [task], started)

    def may_reuse(self, task: SharedTask[Any]) -> bool:
        return self._reuse().may_reuse(task)

    def share_parts(
        self, whole: SharedTask[T], parts: Sequence[SharedTask[Any]], join: Callable[[list[Any]], T]
    ) -> T:
        """The whole task's result, put together by `join` from the results of its parts."""
        started = time.thread_time_ns()
        try:
            result = join([self._result_of(part) for part in parts])
        except Exception as error:
            raise_if_interruption(error)
            # The program may have an error of its own for the whole, which the caller must get.
            reason = str(error) if isinstance(error, Unshareable) else "a part of a batch failed"
        else:
            self._count(whole.images, parts, started)
            return result
        return self.pass_on(whole, reason)

    def pass_on(
        self, task: SharedTask[T], reason: str | None = None, parts: Sequence[Task[Any]] = ()
    ) -> T:
        """Compute a task with no look-up. Its `parts` are noted, so that their repeats show."""
        started = time.thread_time_ns()
        for part in parts:
            self._reuse().judge(part)
        task.reason = reason
        try:
            return task.compute()
        finally:
            self._count(task.images, [task], started)

    def _result_of(self, task: SharedTask[T]) -> T:
        reuse = self._reuse()
        is_repeat, is_worth_a_key = reuse.judge(task)
        if task.repeats is None:
            task.repeats = task.images if is_repeat else 0
        if is_worth_a_key:
            try:
                return reuse.reuse(task)
            except Unshareable as reason:  # it has no key
                task.reason = str(reason)
        elif is_repeat:
            task.reason = _DID_NOT_FIT
        return reuse.compute(task)

    def _reuse(self) -> Reuse:
        reuse = _reuse_of.get(self._name)
        if reuse is None:
            unused_settings.announce_at_first_image()
            warn = functools.partial(tally.announce, kind="memory")
            reuse = _reuse_of.setdefault(self._name, Reuse(process_memory(), warn))
        return reuse

    def _count(self, images: int, tasks: Sequence[SharedTask[Any]], started: int) -> None:
        """Report a call for `images`, which began at the thread's CPU time `started`."""
        figures = Counter({tally.SEEN: images})
        for task in tasks:
            figures[tally.WITHOUT_US] += int(task.uses * task.cost)
            if task.was_computed:
                figures[tally.COMPUTED] += task.images
                unshared = task.images if task.repeats is None else task.repeats
                if task.reason and unshared:
                    figures[tally.because(task.reason)] += unshared
        figures[tally.SPENT] = time.thread_time_ns() - started
        tally.add(self._name, figures)
