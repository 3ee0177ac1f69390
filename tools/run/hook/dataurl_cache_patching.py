"""What keeps a patch from harming its program: giving up on it, or falling back in one call."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DISABLE = "DATAURL_CACHE_DISABLE"

_told = set()  # type: set[str]


class CannotPatch(Exception):
    """The program is not as its integration expects. The message gives the cause and the remedy."""


def give_up(program: str, reason: object, key: str = "") -> None:
    """Say that a program is not patched. With a `key`, child processes leave it alone too."""
    news = program + " is NOT patched, because " + (str(reason) or repr(reason))
    if os.environ.get("DATAURL_CACHE_REQUIRE"):
        raise SystemExit("dataurl-cache: " + news)  # no `except Exception` swallows this
    if key:
        os.environ[_DISABLE] = ",".join([*disabled(), key])
    tell(news)


def disabled() -> "list[str]":
    return os.environ.get(_DISABLE, "").lower().replace("-", "_").replace(",", " ").split()


def falling_back(
    program: str, ours: "Callable[..., Any]", theirs: "Callable[..., Any]"
) -> "Callable[..., Any]":
    """A function that looks like `theirs`, and calls `ours`, or `theirs` if that fails.

    If `theirs` fails too, the fault is in the input, and the caller gets the program's own error.
    This is a second try, so `ours` must have changed nothing when it fails.
    """
    import functools

    @functools.wraps(theirs)
    def patched(*arguments: "Any", **options: "Any") -> "Any":
        try:
            return ours(*arguments, **options)
        except Exception as error:
            result = theirs(*arguments, **options)
            _note_failure(program, error)
            return result

    return patched


def around(
    program: str, ours: "Callable[..., Any]", theirs: "Callable[..., Any]"
) -> "Callable[..., Any]":
    """As `falling_back`, for an `ours` that makes the original call itself, or spares it.

    Its first argument is that call, as an `Original`. Whatever fails, the call is made only once.
    """
    import functools

    @functools.wraps(theirs)
    def patched(*arguments: "Any", **options: "Any") -> "Any":
        original = Original(theirs, functools.partial(theirs, *arguments, **options))
        try:
            return ours(original, *arguments, **options)
        except Exception as error:
            if original.has_failed:
                raise
            failure = error.with_traceback(None)
        result = original()
        _note_failure(program, failure)
        return result

    return patched


class Original:
    """A call of the program's own function. Calling it again gives the same result."""

    def __init__(self, function: "Callable[..., Any]", call: "Callable[[], Any]") -> None:
        self.function = function
        self.has_failed = False
        self._call = call
        self._results = []  # type: list[Any]

    def __call__(self) -> "Any":
        if not self._results:
            self.has_failed = True
            self._results.append(self._call())
            self.has_failed = False
        return self._results[0]


def _note_failure(program: str, error: Exception) -> None:
    cause = type(error).__name__ + ": " + str(error)[:300]
    news = "our patch of " + program + " failed (" + cause + "). "
    tell(news + "Its own code is used wherever that happens.", once=program)


def nothing(*arguments: object, **options: object) -> None:
    """The fallback for a step of ours that has no counterpart in the program."""


def tell(news: str, once: str = "") -> None:
    """Print one line for whoever started the job. Trainers often silence other programs' logs.

    Of the lines with the same `once`, only the first is printed.
    """
    if once in _told:
        return
    if once:
        _told.add(once)
    line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in news)
    try:  # noqa: SIM105
        sys.stderr.write("dataurl-cache: " + line + "\n")
    except (AttributeError, OSError, ValueError):  # standard error is closed
        pass
