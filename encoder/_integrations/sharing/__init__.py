"""Run another program's function once for each content, and give every caller its own result.

`keys.py` says what a result depends on, and `copies.py` keeps callers apart. What either cannot
handle is `Unshareable`, and goes to the original function.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from dataurl_cache import _tally
from dataurl_cache._integrations import falling_back
from dataurl_cache._integrations.sharing.copies import copy_of, size_of
from dataurl_cache._integrations.sharing.keys import Unshareable
from dataurl_cache._memory import Admission, process_memory

T = TypeVar("T")


class Sharer:
    """Runs one program's function once for each key, and counts the runs that were saved."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._admission = Admission(credit=2)  # so that a job's very first repeat is saved too

    def patched(self, ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        """`ours` takes the original before its other arguments."""

        def attempt(*arguments: Any, **options: Any) -> Any:
            try:
                return ours(theirs, *arguments, **options)
            except Unshareable:
                self.count("calls that cannot be shared")
            return theirs(*arguments, **options)

        _tally.add(self._program, {})
        return falling_back(self._program, attempt, theirs)

    def expects_repeats(self, hints: Sequence[Hashable]) -> bool:
        """When this is false, the caller runs the original, and pays for no key and no copy."""
        if not (is_admitted := self._admission.admits(*hints)):
            self.count("runs", len(hints))
        return is_admitted

    def once(self, key: Hashable, run: Callable[[], T], is_sound: Callable[[], bool]) -> T:
        """The caller's own result. `is_sound` says after a run whether `key` still describes it."""
        own: list[T] = []

        def run_and_copy() -> Any:
            own.append(run())  # which may be a view of the caller's image, and so is never kept
            try:
                return copy_of(own[0]) if is_sound() else _NOTHING
            except Unshareable:
                return _NOTHING

        kept = self.kept(key, run_and_copy)
        if own:
            return own[0]
        return run() if kept is _NOTHING else copy_of(kept)

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """A result that the caller must neither change nor hand on."""
        item, is_new, _ = process_memory().find_or_make(
            (self._program, key), make, lambda item: None if item is _NOTHING else size_of(item)
        )
        self.count("runs" if is_new or item is _NOTHING else "runs saved")
        return item

    def count(self, figure: str, amount: int = 1) -> None:
        _tally.add(self._program, {figure: amount})


_NOTHING = object()
