"""Look a result up in memory, or else compute it once. Keep it only where that saves work.

A result is kept once its input has come again, and from its first use while repeats are the rule,
as they are taken to be for the first 64 MiB. It is dropped when its input lies further back than
repeats have lately come from, or after five minutes.
"""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from dataurl_cache.cache import clock
from dataurl_cache.cache.once import Once
from dataurl_cache.cache.repeats import MOST_HINTS, Repeats
from dataurl_cache.cache.shelves import Memory, Shelf

T = TypeVar("T")

_TRIAL_BYTES = 64 << 20
_REACH_ON_TRIAL = 32
# While repeats are the rule, a result waits at least this many requests for its first one. An
# agent's image comes again only at its next turn, further back than the repeats so far.
_FIRST_WAIT = 128
_LIFETIME = 300  # seconds
_MOST_KEYS_A_HINT = 16
_MISFITS_TO_WARN = 8


class Task(ABC, Generic[T]):
    """One request for a result. A kind of work is a subclass, which gives a key and a copy."""

    hint: Hashable
    """A cheap hash of the input. Equal inputs should have equal hints, and others may."""
    size: int | None = None
    """The bytes that the result will take, if that is known beforehand."""

    @abstractmethod
    def key(self) -> Hashable:
        """Equal keys promise equal results. It is asked for only if a result may be reused."""

    @abstractmethod
    def compute(self) -> T:
        """Do the work itself."""

    def size_of(self, result: T) -> int:
        return self.size or 0

    @abstractmethod
    def keep(self, result: T) -> Any:
        """A copy of the result that its caller cannot change, or None if it may not be kept."""

    @abstractmethod
    def hand_out(self, kept: Any) -> T:
        """The caller's own result, made from what `keep` gave for an equal task."""


class Verdict(NamedTuple):
    """What is known of a task from its hint alone."""

    is_repeat: bool
    is_worth_a_key: bool
    """It is not if the task is unlikely to come again, or if its result would not fit."""


@dataclass
class _Input:
    """The keys under which the results of one hint are kept."""

    last_request: int
    has_come_again: bool = False
    keys: deque[Hashable] = field(default_factory=deque)


class _Computed(NamedTuple):
    """What the thread that computes a result leaves for those that have waited for it."""

    task: object
    result: Any
    kept: Any


class Reuse:
    """The results of one kind of work. `warn` is told once if they do not fit in memory."""

    def __init__(self, memory: Memory, warn: Callable[[str], None]) -> None:
        self._memory = memory
        self._warn = warn
        self._shelf = Shelf(memory)
        self._repeats = Repeats()
        self._once = Once()
        self._inputs = OrderedDict[int, _Input]()  # the least recently requested comes first
        self._sizes = OrderedDict[int, int]()  # of the latest results, whether kept or not
        self._last_size = 0
        self._trial_bytes = _TRIAL_BYTES
        self._misfits = 0

    def get(self, task: Task[T]) -> T:
        if self.judge(task).is_worth_a_key:
            return self.reuse(task)
        return self.compute(task)

    def may_reuse(self, task: Task[Any]) -> bool:
        """Whether `judge` might find the task worth a key. The request is not noted."""
        return self._keeps_new_inputs() or hash(task.hint) in self._repeats

    def judge(self, task: Task[Any]) -> Verdict:
        """Note the request. Call `reuse` or `compute` next."""
        hint = hash(task.hint)
        with self._memory.lock:
            keeps_new_inputs = self._keeps_new_inputs()
            is_repeat = self._repeats.add(hint)
            is_held = self._renew(hint)
            self._drop_those_out_of_reach()
            if is_held or not (is_repeat or keeps_new_inputs):
                return Verdict(is_repeat, is_worth_a_key=is_held)
            size = task.size or self._sizes.get(hint, self._last_size)
            fits = self._make_room(size)
        if is_repeat and not fits:
            self._note_misfit(size)
        return Verdict(is_repeat, is_worth_a_key=fits)

    def reuse(self, task: Task[T]) -> T:
        """The kept result, or else that of a thread that is computing it, or else a new one."""
        key = task.key()
        kept = self._shelf.get(key)
        if kept is None:
            computed = self._once.do(key, lambda: self._compute_and_keep(task, key))
            if computed.task is task:
                return computed.result  # type: ignore[no-any-return]
            kept = computed.kept
        return self.compute(task) if kept is None else task.hand_out(kept)

    def compute(self, task: Task[T]) -> T:
        """Compute a result without keeping it. Its size tells whether a repeat will fit."""
        result = task.compute()
        self._note_size(hash(task.hint), task.size_of(result))
        return result

    def _keeps_new_inputs(self) -> bool:
        return self._trial_bytes > 0 or self._repeats.are_the_rule()

    def _compute_and_keep(self, task: Task[Any], key: Hashable) -> _Computed:
        kept = self._shelf.get(key)
        if kept is not None:  # another thread has finished it since our look-up
            return _Computed(None, None, kept)
        result = self.compute(task)
        size = task.size_of(result)
        if self._make_room(size):
            kept = task.keep(result)
        if kept is not None:
            self._put(hash(task.hint), key, kept, size)
        return _Computed(task, result, kept)

    def _put(self, hint: int, key: Hashable, kept: object, size: int) -> None:
        with self._memory.lock:
            keys = self._inputs.setdefault(hint, _Input(self._repeats.requests)).keys
            if key not in keys:
                keys.append(key)
            if len(keys) > _MOST_KEYS_A_HINT:
                self._shelf.discard(keys.popleft())
            self._shelf.put(key, kept, size, expires=clock.now() + _LIFETIME)

    def _renew(self, hint: int) -> bool:
        """Returns whether any result is kept under this hint."""
        held = self._inputs.get(hint)
        if held is None:
            return False
        held.last_request = self._repeats.requests
        held.has_come_again = True
        self._inputs.move_to_end(hint)
        return any(key in self._shelf for key in held.keys)

    def _drop_those_out_of_reach(self) -> None:
        if self._trial_bytes > 0:
            return
        unwanted = []
        for hint, held in self._inputs.items():
            if held.last_request == self._repeats.requests or self._repeats.is_within_reach(hint):
                break
            if not self._repeats.is_expected(hint) and not self._awaits_first_repeat(held):
                unwanted.append(hint)
        for hint in unwanted:
            self._drop(hint)

    def _awaits_first_repeat(self, held: _Input) -> bool:
        is_young = self._repeats.requests - held.last_request < _FIRST_WAIT
        return is_young and not held.has_come_again and self._repeats.are_the_rule()

    def _make_room(self, size: int) -> bool:
        """Only an idle result gives way. Replacing those in use would cost copies, for no hit."""
        with self._memory.lock:
            while not self._memory.make_room(size):
                hint = next(iter(self._inputs), None)
                if hint is None or size > self._memory.limit or not self._is_idle(hint):
                    return False
                self._drop(hint)
            return True

    def _is_idle(self, hint: int) -> bool:
        reach = max(self._repeats.reach(), _REACH_ON_TRIAL if self._trial_bytes > 0 else 1)
        return self._repeats.requests - self._inputs[hint].last_request >= 2 * reach

    def _drop(self, hint: int) -> None:
        if held := self._inputs.pop(hint, None):
            for key in held.keys:
                self._shelf.discard(key)

    def _note_size(self, hint: int, size: int) -> None:
        with self._memory.lock:
            self._trial_bytes -= max(size, _TRIAL_BYTES // MOST_HINTS)
            self._last_size = size
            self._sizes[hint] = size
            if len(self._sizes) > MOST_HINTS:
                self._sizes.popitem(last=False)

    def _note_misfit(self, size: int) -> None:
        self._misfits += 1
        if self._misfits == _MISFITS_TO_WARN:
            results = max(self._repeats.reach(), 2 * len(self._shelf), 1)
            needed = self._memory.held() - self._shelf.bytes + results * size
            self._warn(
                "work on images is being done again, because those in use do not fit in memory. "
                "If more is available, set memory_size (DATAURL_CACHE_MEMORY_SIZE, or "
                f"--memory-size) to {math.ceil(1.05 * needed / (1 << 20))}MiB or more."
            )
