import random
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from dataurl_cache import Encoder, _decoder, _memory
from dataurl_cache.cache.memory import Memory
from dataurl_cache.cache.sharing import SharedWork
from support import make_images, pixels


def hits_in_turn(memory, keys):
    return sum(bool(memory.get(key) or (memory.put(key, 1, 200) and False)) for key in keys)


def test_a_batch_that_is_too_large_keeps_what_fits_and_gives_way_to_the_next():
    memory = Memory(60 * 1000)
    assert [hits_in_turn(memory, range(80)) for _ in range(3)] == [0, 60, 60]
    assert [hits_in_turn(memory, range(100, 150)) for _ in range(2)] == [0, 50]
    assert [hits_in_turn(memory, range(50)) for _ in range(3)][-1] == 50


def test_in_a_second_epoch_each_image_of_a_batch_that_fits_is_made_once():
    memory = Memory(60 * 1000)
    for _ in range(2):
        for first in (0, 50, 100):
            assert hits_in_turn(memory, [*range(first, first + 50)] * 4) == 150


def test_an_item_is_served_until_it_expires(clock):
    memory = Memory(1000)
    memory.put("key", "item", 200, expires=clock() + 60)
    assert memory.get("key") == "item"
    clock.advance(61)
    assert memory.get("key") is None


def test_it_says_whether_an_item_was_kept():
    memory = Memory(1000)
    kept = [
        memory.put(*each) for each in [("a", 1, 201), ("a", 1, 200), ("b", 1, 200), ("a", 1, 200)]
    ]
    assert kept == [False, True, True, False]


def test_nothing_holds_the_key_of_what_has_been_dropped():
    class Prompt:
        pass

    memory, prompt = Memory(1000), Prompt()
    memory.put(prompt, 1, 200)
    is_held = weakref.ref(prompt)
    del prompt
    memory.put("another", 1, 200)
    assert is_held() is None


@pytest.fixture
def small_machine(monkeypatch):
    """Memory starts with room for 64 images of 32x32, as it does for 64 photos."""
    monkeypatch.setattr(_memory, "_FIRST_LIMIT", 64 * 4896)
    monkeypatch.setattr(_memory, "spare_memory", lambda: 4 * 1500 * 4896)


@pytest.mark.parametrize("send", ["path", "inline", "reference"])
def test_by_default_a_batch_in_random_order_is_decoded_about_once(small_machine, send, warnings):
    sources = make_images("images", 256, 32)
    if send != "path":
        sources = Encoder(send=send).encode_many(sources)
    with Encoder() as encoder:
        for source in random.Random(0).sample(sources * 16, 4096):
            encoder.decode(source)
        assert encoder.stats.decoded <= 1.2 * 256
    assert warnings() == []


@pytest.mark.parametrize("images", [10**6, 3000])
def test_memory_grows_neither_without_repeats_nor_for_what_would_not_fit(small_machine, images):
    memory = _memory.new_memory(None)
    for number in range(7000):
        memory.find_or_make(number % images, object, lambda item: 4096)
    assert memory.limit == _memory._FIRST_LIMIT


def test_only_repeats_earn_the_right_to_keep_results():
    admission = _memory.Admission()
    assert not any(admission.admits(number) for number in range(50))
    assert admission.admits(49)
    assert [admission.admits(number) for number in range(50, 60)] == [True] * 8 + [False] * 2


def test_it_warns_once_with_a_size_that_holds_the_batch(warnings):
    def decodes(memory_size):
        with Encoder(memory_size=memory_size) as encoder:
            for url in urls * 4:
                encoder.decode(url)
            return encoder.stats.decoded

    urls = Encoder().encode_many(make_images("images", 40, 128))
    assert 40 < decodes("2MiB") <= 40 + 3 * 10
    [warning] = warnings()
    assert decodes(re.search(r"to (\d+MiB)", warning)[1]) == 40
    assert len(warnings()) == 1


@pytest.mark.parametrize("kind", ["path", "inline", "reference"])
def test_sixteen_threads_share_one_decode_and_each_has_its_own_image(image, monkeypatch, kind):
    asking, pixels_in, share = threading.Semaphore(0), _decoder.pixels_in, SharedWork.do

    def slow_decode(data):
        assert all(asking.acquire(timeout=30) for _ in range(16))
        threading.Event().wait(0.05)  # for the last thread to get from its signal to its wait
        return pixels_in(data)

    source = image if kind == "path" else Encoder(send=kind).encode(image)
    monkeypatch.setattr(_decoder, "pixels_in", slow_decode)
    monkeypatch.setattr(SharedWork, "do", lambda *given: asking.release() or share(*given))
    with Encoder() as encoder, ThreadPoolExecutor(16) as threads:
        images = list(threads.map(encoder.decode, [source] * 16))
    assert (encoder.stats.decoded, encoder.stats.decode_hits) == (1, 15)
    for each in images:
        assert pixels(each) == pixels(image)
        each.paste("red", (0, 0, 9, 9))
