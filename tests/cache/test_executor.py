"""The pool, concurrent calls, `aencode_examples` and `prefetch`."""

import asyncio
import copy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from dataurl_cache import Encoder
from dataurl_cache.cache import executor
from dataurl_cache.cache.executor import PriorityExecutor
from dataurl_cache.cache.tiers import Cache
from support import assert_right, counts, fresh_run, make_images, row, urls_in


@pytest.fixture
def callers(gate):
    with ThreadPoolExecutor(8) as callers:
        yield callers
        gate.open.set()


def test_all_callers_share_one_pool_of_eight(encoder, gate, callers):
    threads = set()
    gate.holds = lambda data: threads.add(threading.current_thread()) or True
    paths = make_images("images", 40)
    calls = [callers.submit(encoder.encode_many, paths[start::4]) for start in range(4)]
    gate.wait_for(8)
    gate.open.set()
    for start, call in enumerate(calls):
        assert_right(call.result(), paths[start::4])
    assert len(threads) == 8


def test_concurrent_misses_on_the_same_bytes_encode_once(gate, callers, image):
    copies = [shutil.copy(image, f"{number}.png") for number in range(4)]
    with Encoder() as encoder:
        calls = [callers.submit(encoder.encode, path) for path in copies * 2]
        gate.wait_for(1)
        gate.open.set()
        assert len({call.result() for call in calls}) == 1
        assert len(gate.arrived) == encoder.stats.encoded == 1
        assert sum(counts(encoder).values()) == 8


def test_a_memory_hit_does_not_wait_for_a_busy_pool(encoder, gate, callers, image):
    gate.open.set()
    url = encoder.encode(image)
    gate.open.clear()
    busy = callers.submit(encoder.encode_many, make_images("images", 16))
    gate.wait_for(9)
    assert encoder.encode(image) == url
    assert not busy.done()


def test_the_payload_is_written_on_the_callers_thread(encoder, image):
    writers = []

    class Part(dict):
        def __setitem__(self, key, value):
            writers.append(threading.current_thread())

    examples = [row(Part(type="image", image=str(image)))]
    encoder.encode_examples(examples)
    asyncio.run(encoder.aencode_examples(examples))
    assert writers == [threading.current_thread()] * 2


def test_of_several_bad_sources_the_first_is_raised(encoder):
    with pytest.raises(FileNotFoundError, match=r"/0\.png"):
        encoder.encode_many(f"{number}.png" for number in range(50))


def test_no_source_is_tried_after_one_has_failed():
    with Encoder(workers=1) as encoder, pytest.raises(FileNotFoundError):
        encoder.encode_many(["missing.png", *make_images("images", 5)])
    assert counts(encoder) == {}


def test_the_event_loop_turns_during_an_encode(encoder, gate, image):
    async def main():
        call = asyncio.create_task(encoder.aencode_examples([row(image)]))
        await asyncio.to_thread(gate.wait_for, 1)
        assert not call.done()
        gate.open.set()
        return await call

    assert_right(urls_in(asyncio.run(main())), [image])


def test_cancelling_leaves_the_payload_unchanged_and_drops_the_queue(encoder, gate):
    examples = [row(*make_images("images", 20))]
    before = copy.deepcopy(examples)

    async def main():
        call = asyncio.create_task(encoder.aencode_examples(examples))
        await asyncio.to_thread(gate.wait_for, 8)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(main())
    gate.open.set()
    encoder.close()
    assert examples == before
    assert counts(encoder) == {"encoded": 8}


def test_prefetch_fills_memory_and_disk_and_changes_nothing(encoder):
    paths = make_images("images", 5)
    examples = [row(*paths), row(*paths)]
    assert encoder.prefetch(examples).result() is None
    assert urls_in(examples) == paths * 2
    assert fresh_run(paths) == {"disk_hits": 5}
    encoder.encode_examples(examples)
    assert counts(encoder) == {"encoded": 5, "memory_hits": 5}


def test_a_call_does_not_queue_behind_prefetched_work(encoder, gate):
    later = make_images("later", 30)
    gate.holds = lambda data: len(gate.arrived) <= 7
    prefetch = encoder.prefetch([row(*later)])
    gate.wait_for(7)
    now = [*make_images("now", 3, first=100), later[-1]]
    assert_right(encoder.encode_many(now), now)
    assert counts(encoder) == {"encoded": 4}
    gate.open.set()
    prefetch.result()
    assert counts(encoder) == {"encoded": 33, "memory_hits": 1}


def test_a_call_joins_a_prefetch_that_is_under_way(encoder, gate, callers, image):
    prefetch = encoder.prefetch([row(image)])
    gate.wait_for(1)
    call = callers.submit(encoder.encode, image)
    with pytest.raises(TimeoutError):
        call.result(0.05)
    gate.open.set()
    assert_right([call.result()], [image])
    prefetch.result()
    assert len(gate.arrived) == 1


def test_a_prefetchs_error_surfaces_in_its_future_and_again_when_asked_for(encoder):
    Path("bad.png").write_text("not an image")
    examples = [row("bad.png", *make_images("images", 20))]
    with pytest.raises(OSError, match=r"bad\.png"):
        encoder.prefetch(examples).result()
    assert counts(encoder) == {"encoded": 20}
    with pytest.raises(OSError, match=r"bad\.png"):
        encoder.encode_examples(examples)


def test_close_cancels_prefetches_and_a_later_call_reopens(encoder, gate):
    paths = make_images("images", 30)
    prefetch = encoder.prefetch([row(*paths)])
    gate.wait_for(7)
    prefetch.add_done_callback(lambda _: gate.open.set())
    encoder.close()
    assert prefetch.cancelled()
    begun = [path for path in paths if Path(path).read_bytes() in gate.arrived]
    assert fresh_run(begun) == {"disk_hits": 7}
    encoder.encode_many(paths)
    assert counts(encoder) == {"encoded": 30, "memory_hits": 7}


def test_the_pool_serves_a_call_before_background_work_that_came_earlier():
    pool, done, started, release = PriorityExecutor(1, 1), [], threading.Event(), threading.Event()
    pool.submit(lambda _: started.set() or release.wait(), [None], list, background=True)
    started.wait()
    later = pool.submit(done.append, ["later"], list, background=True)
    pool.submit(done.append, ["now"], list)
    release.set()
    later.result()
    assert done == ["now", "later"]


@pytest.mark.parametrize("call", ["encode", "prefetch", "close"])
def test_a_prefetchs_callback_may_use_the_encoder(gate, image, call):
    other, done = make_images("images", 1), threading.Event()
    with Encoder(workers=1) as encoder:
        calls = {
            "encode": lambda: encoder.encode_many(other),
            "prefetch": lambda: encoder.prefetch([row(*other)]).result(),
            "close": encoder.close,
        }
        encoder.prefetch([row(image)]).add_done_callback(lambda _: (calls[call](), done.set()))
        gate.open.set()
        assert done.wait(30)


def test_an_encode_that_ends_during_anothers_look_up_is_not_repeated(encoder, image, monkeypatch):
    by_contents = Cache.by_contents

    def overtaken(*arguments, **options):
        miss = list(by_contents(*arguments, **options))
        monkeypatch.setattr(Cache, "by_contents", by_contents)
        encoder.encode(image.read_bytes())
        return miss

    monkeypatch.setattr(Cache, "by_contents", overtaken)
    encoder.encode(image)
    assert counts(encoder) == {"encoded": 1, "content_hits": 1}


def most_at_once(pool, busy_cpus, monkeypatch):
    """Runs items during which the process seems to keep this many CPUs busy.

    Returns the most that ran together near the end.
    """
    running, peaks = [], []

    def work(item):
        running.append(item)
        threading.Event().wait(0.002)  # for the other threads to start theirs
        peaks.append(len(running))
        running.remove(item)

    clock = SimpleNamespace(
        monotonic=lambda: 0.1 * len(peaks), process_time=lambda: 0.1 * len(peaks) * busy_cpus
    )
    monkeypatch.setattr(executor, "time", clock)
    pool.submit(work, range(60), list).result()
    return max(peaks[30:])


def test_the_pool_widens_while_items_wait_for_io_and_narrows_when_they_compute(monkeypatch):
    pool = PriorityExecutor(workers=8, cpus=2)
    assert most_at_once(pool, 2, monkeypatch) <= 2
    assert most_at_once(pool, 0.02, monkeypatch) > 2
    assert most_at_once(pool, 2, monkeypatch) <= 2


def test_items_that_take_turns_with_the_gil_are_not_taken_to_wait_for_io(monkeypatch):
    assert most_at_once(PriorityExecutor(workers=8, cpus=2), 1.1, monkeypatch) <= 2


def test_a_cancel_while_the_work_is_submitted_drops_it(encoder, gate, monkeypatch):
    submitting, cancelled, submit = threading.Event(), threading.Event(), PriorityExecutor.submit

    def late_submit(*arguments, **options):
        submitting.set()
        cancelled.wait(30)
        return submit(*arguments, **options)

    async def main():
        call = asyncio.create_task(encoder.aencode_examples([row(*make_images("images", 20))]))
        await asyncio.to_thread(submitting.wait)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        cancelled.set()

    monkeypatch.setattr(PriorityExecutor, "submit", late_submit)
    asyncio.run(main())
    gate.open.set()
    encoder.close()
    assert gate.arrived == []


def test_no_thread_outlives_close(store):
    before = set(threading.enumerate())
    with Encoder(max_size="10kB") as encoder:
        encoder.encode_many(make_images("images", 20))
    assert set(threading.enumerate()) <= before
