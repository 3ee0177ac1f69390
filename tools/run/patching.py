"""The one way to patch another program, and what keeps a patch from harming it."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

from dataurl_cache.cache.interruptions import ignoring, is_interruption, raise_if_interruption
from dataurl_cache.tools.run import tally

Function = Callable[..., Any]


class CannotPatch(Exception):
    """The program is not as we know it. The message gives the cause and the remedy."""


class Original:
    """A call of the program's own function. Making it again gives the same result.

    A patch may change the `arguments` and `options` before it makes the call.
    """

    def __init__(
        self, function: Function, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.options = options
        self.has_failed = False
        self._results: list[Any] = []

    def __call__(self) -> Any:
        if not self._results:
            self.has_failed = True
            self._results.append(self.function(*self.arguments, **self.options))
            self.has_failed = False
        return self._results[0]


def install(
    program: str, owner: Any, name: str, ours: Function, only_if: Function | None = None
) -> None:
    """Put `ours` around an attribute of a class, an object or a module."""
    theirs = getattr(owner, name)
    patched = around(program, ours, theirs, only_if)
    setattr(owner, name, patched)
    if isinstance(owner, ModuleType):
        replace_everywhere(name, theirs, patched)


def around(
    program: str, ours: Function, theirs: Function, only_if: Function | None = None
) -> Function:
    """A function that looks like `theirs`, and calls `ours`.

    `ours` takes the `Original` call before the function's own arguments. If it fails, the caller
    gets the original's result or error, and that call is still made only once. `only_if` is a quick
    test of the arguments, for a function most of whose calls are of no interest.

    Around a coroutine function, `ours` must be one too, and guard its own steps with `tolerating`.
    """

    @functools.wraps(theirs)
    def patched(*arguments: Any, **options: Any) -> Any:
        if only_if and not _holds(only_if, arguments, options):
            return theirs(*arguments, **options)
        original = Original(theirs, arguments, options)
        try:
            return ours(original, *arguments, **options)
        except Exception as error:
            if original.has_failed or is_interruption(error):
                raise
            cause = _cause_of(error)
        # If this fails too, the fault was in the input, and is not ours to announce.
        result = original()
        _announce_failure(program, cause)
        return result

    @functools.wraps(theirs)
    async def patched_coroutine(*arguments: Any, **options: Any) -> Any:
        return await ours(Original(theirs, arguments, options), *arguments, **options)

    return patched_coroutine if inspect.iscoroutinefunction(ours) else patched


class tolerating:
    """A block with a step of ours that the program can do without. A failure is announced."""

    def __init__(self, program: str) -> None:
        self._program = program

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or is_interruption(error):
            return False
        _announce_failure(self._program, _cause_of(error))
        return True


def replace_everywhere(name: str, theirs: object, ours: object) -> None:
    """Replace a function in its own module, and in all that have imported it by name."""
    for namespace in namespaces().values():
        if namespace.get(name) is theirs:
            namespace[name] = ours


def namespaces() -> dict[str, dict[str, Any]]:
    """The globals of each module that has been imported."""
    found = {}
    for name, module in sys.modules.copy().items():
        with ignoring(AttributeError):  # a plain `vars` would make a lazy module load itself
            found[name] = object.__getattribute__(module, "__dict__")
    return found


def _holds(test: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    try:
        return bool(test(*arguments, **options))
    except Exception as error:  # the program has its own error for such arguments
        raise_if_interruption(error)
        return False


def _cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:300]}"


def _announce_failure(program: str, cause: str) -> None:
    tally.announce(
        f"our patch of {program} failed ({cause}). Its own code is used wherever that happens.",
        kind=program,
    )
