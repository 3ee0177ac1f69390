import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dataurl_cache.cache.once import Once


@pytest.mark.parametrize("first_fails", [False, True])
def test_a_thread_gets_the_first_ones_result_but_not_its_error(first_fails):
    once, has_begun, may_end = Once(), threading.Event(), threading.Event()

    def slowly():
        has_begun.set()
        may_end.wait(30)
        return 1 / (not first_fails)

    with ThreadPoolExecutor(2) as threads:
        threads.submit(once.do, "key", slowly)
        has_begun.wait(30)
        second = threads.submit(once.do, "key", lambda: 2)
        with pytest.raises(TimeoutError):
            second.result(0.05)
        may_end.set()
    assert (second.result(), once.do("key", lambda: 3)) == (2 if first_fails else 1, 3)


def test_a_signal_handler_does_not_wait_for_the_work_that_it_interrupts():
    once = Once()
    assert once.do("key", lambda: once.do("key", lambda: 1)) == 1
