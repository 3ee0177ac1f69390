"""Have a signal handler raise in each function of ours in turn."""

import itertools
import signal
import sys

from dataurl_cache.cache import memory_budget
from dataurl_cache.tools.run.sharing import work as shared_work

# Our code catches each of these somewhere, for reasons of its own.
CLASSES = (TimeoutError, ValueError, AttributeError, RuntimeError, MemoryError)


def assert_every_alarm_passes(work, expected, start_afresh=shared_work._reuse_of.clear):
    """Each error must reach the caller, on a miss and on a hit, and spoil no later result."""

    def miss_and_hit():
        start_afresh()
        memory_budget.forget_process_memory()
        for _ in range(2):
            assert work() == expected

    miss_and_hit()
    places = _places_in(miss_and_hit)
    assert len(places) > 20
    for place, kind in itertools.product(places, CLASSES):
        error = kind("the job's own")
        assert _raised_at(place, error, miss_and_hit) is error, (place, kind)
        assert work() == expected


def _places_in(run):
    """Our functions that it calls. Python runs handlers as a function starts."""
    places = {}
    _tracing(run, lambda frame: places.setdefault(frame.f_code))
    return list(places)


def _raised_at(place, error, run):
    def handler(number, frame):
        raise error

    def at_a_call(frame):
        if frame.f_code is place:
            sys.settrace(None)
            signal.raise_signal(signal.SIGUSR2)

    previous = signal.signal(signal.SIGUSR2, handler)
    try:
        _tracing(run, at_a_call)
    except Exception as raised:
        return raised
    finally:
        signal.signal(signal.SIGUSR2, previous)
    return None


def _tracing(run, at_a_call):
    def trace(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith("dataurl_cache")
        if is_ours and frame.f_lasti <= 16:  # a generator that is being closed can raise nothing
            at_a_call(frame)

    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(None)
