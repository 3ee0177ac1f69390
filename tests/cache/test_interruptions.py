import ctypes
import functools
import signal
import threading

import pytest

from dataurl_cache.cache import interruptions
from dataurl_cache.cache.interruptions import ignoring


def forgetful(number, frame):
    del number, frame
    raise TimeoutError


def one_shot(*arguments):
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    raise TimeoutError


class Timer:
    def __call__(self, number, frame):
        del frame
        raise TimeoutError


@pytest.mark.parametrize("handler", [forgetful, one_shot, functools.partial(forgetful), Timer()])
def test_a_handlers_error_is_not_ignored_and_any_other_is(handler):
    previous = signal.signal(signal.SIGUSR2, handler)
    try:
        with ignoring(OSError):
            open("missing")  # noqa: SIM115
        with pytest.raises(TimeoutError), ignoring(OSError):
            signal.raise_signal(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, previous)


def test_an_error_that_a_thread_injects_into_our_code_is_not_ignored():
    class Stop(Exception):
        pass

    inject = ctypes.pythonapi.PyThreadState_SetAsyncExc
    names = {"__name__": interruptions.__name__, "ignoring": ignoring, "inject": inject}
    names["arguments"] = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(Stop)
    with pytest.raises(Stop):
        exec("with ignoring(Exception):\n  inject(*arguments)\n  while True: pass", names)
