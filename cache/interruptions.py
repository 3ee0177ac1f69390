"""Tell a job's own interruptions from our errors.

A signal handler, such as a timeout's, runs in the middle of whatever the main thread is doing, and
may raise an error of any class. That error is the job's, so no `except` of ours may swallow it.
Code that can run on a job's thread uses `ignoring` in place of `contextlib.suppress`, and starts
each broad `except` clause with `raise_if_interruption`.
"""

import functools
import itertools
import signal
import sys
import traceback
from types import CodeType, FrameType, TracebackType

_OUR_LIBRARIES = {"dataurl_cache", "PIL", "numpy", "torch", *sys.stdlib_module_names}


def is_interruption(error: BaseException) -> bool:
    """Whether the job has thrown this error into our code, by a signal or from another thread."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if _is_of_a_foreign_class(error, frames):
        return True
    if all(_package_of(frame) == "dataurl_cache" for frame in frames):
        return False
    # A handler is given the frame that it interrupts. It may have deleted that argument, or have
    # been uninstalled since, so both signs are needed.
    if any(_was_given(inner, outer) for outer, inner in itertools.pairwise(frames)):
        return True
    handlers = {_code_of(signal.getsignal(number)) for number in range(1, signal.NSIG)}
    return any(frame.f_code in handlers for frame in frames)


def raise_if_interruption(error: BaseException) -> None:
    if is_interruption(error):
        raise error


class ignoring:
    """`contextlib.suppress`, except that an interruption passes."""

    def __init__(self, *classes: type[Exception]) -> None:
        self._classes = classes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        return isinstance(error, self._classes) and not is_interruption(error)


def _is_of_a_foreign_class(error: BaseException, frames: list[FrameType]) -> bool:
    """An error that another thread injects has no frame of its own. Only its class shows it."""
    is_in_our_code = bool(frames) and _package_of(frames[-1]) == "dataurl_cache"
    return is_in_our_code and type(error).__module__.partition(".")[0] not in _OUR_LIBRARIES


def _was_given(callee: FrameType, frame: FrameType) -> bool:
    for value in callee.f_locals.values():
        arguments = value if type(value) is tuple else (value,)
        if any(each is frame for each in arguments):
            return True
    return False


def _code_of(handler: object) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if callable(handler) and not hasattr(handler, "__code__"):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
