import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dataurl_cache import Encoder, _decoder
from dataurl_cache.cache.memory import Memory
from support import make_images, pixels


def hits_in_turn(memory, keys):
    return sum(bool(memory.get(key) or (memory.put(key, 1, 200) and False)) for key in keys)


def test_a_batch_that_is_too_large_keeps_what_fits_and_gives_way_to_the_next():
    memory = Memory(60 * 1000)
    assert [hits_in_turn(memory, range(80)) for _ in range(3)] == [0, 60, 60]
    assert [hits_in_turn(memory, range(100, 150)) for _ in range(2)] == [0, 50]
    assert [hits_in_turn(memory, range(50)) for _ in range(3)][-1] == 50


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
    asking, pixels_in, share = threading.Semaphore(0), _decoder.pixels_in, Memory.share

    def slow_decode(data):
        assert all(asking.acquire(timeout=30) for _ in range(16))
        threading.Event().wait(0.05)  # for the last thread to get from its signal to its wait
        return pixels_in(data)

    source = image if kind == "path" else Encoder(send=kind).encode(image)
    monkeypatch.setattr(_decoder, "pixels_in", slow_decode)
    monkeypatch.setattr(Memory, "share", lambda *given: asking.release() or share(*given))
    with Encoder() as encoder, ThreadPoolExecutor(16) as threads:
        images = list(threads.map(encoder.decode, [source] * 16))
    assert (encoder.stats.decoded, encoder.stats.decode_hits) == (1, 15)
    for each in images:
        assert pixels(each) == pixels(image)
        each.paste("red", (0, 0, 9, 9))
