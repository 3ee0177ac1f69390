"""What is kept in memory, and when it is given back."""

import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dataurl_cache import Encoder
from dataurl_cache._imaging import reading
from dataurl_cache.cache import machine, memory_budget, reuse
from dataurl_cache.cache.once import Once
from dataurl_cache.cache.reuse import Reuse, Task
from dataurl_cache.cache.shelves import Memory
from support import make_images, pixels

PHOTO = 4 << 20


class Photo(Task):
    size = PHOTO

    def __init__(self, number, job):
        self.hint, self._job = number, job

    def key(self):
        return self.hint

    def compute(self):
        self._job.made += 1

    def keep(self, result):
        self._job.copied += 1
        return "kept"

    def hand_out(self, kept):
        pass


class Job:
    """Asks for results that count as photos, with no limit in bytes."""

    def __init__(self):
        self.memory, self.warnings = Memory(1 << 50), []
        self.reuse = Reuse(self.memory, self.warnings.append)
        self.made = self.copied = self.most_held = 0

    def run(self, images):
        """Returns how many had to be made."""
        self.made = self.copied = 0
        for image in images:
            self.reuse.get(Photo(image, self))
            self.most_held = max(self.most_held, self.memory.held())
        return self.made


def shuffled(images, times, seed=0):
    return random.Random(seed).sample([*images] * times, len(images) * times)


def step(number, images=256):
    return shuffled(range(number * images, (number + 1) * images), 16, number)


WITHOUT_GAIN = {
    "five questions a photo": shuffled(range(15_600), 5)[:2500],
    "shuffled epochs": [each for epoch in range(4) for each in shuffled(range(3000), 1, epoch)],
    "each twice, and one look ahead": [150, *sorted([*range(450)] * 2)],
}


@pytest.mark.parametrize("images", WITHOUT_GAIN.values(), ids=WITHOUT_GAIN)
def test_distant_repeats_are_no_reason_to_grow(images):
    (job := Job()).run(images)
    assert job.most_held <= reuse._TRIAL_BYTES + 4 * PHOTO
    assert job.memory.held() < 5 * PHOTO  # those that have only just come again


@pytest.mark.parametrize(("times", "before"), [(2, 0), (8, 0), (16, 5000)])
def test_repeats_in_a_row_are_made_once_whatever_came_before(times, before):
    (job := Job()).run(range(-before, 0))
    assert job.run(sorted([*range(400)] * times)) <= 400 + (before > 0) * 800
    assert job.run(sorted([*range(400, 800)] * times)) == 400


@pytest.mark.parametrize(("images", "most"), [(256, 1.05), (768, 1.2)])
def test_a_step_in_random_order_is_made_about_once_from_the_second_on(images, most):
    job = Job()
    made = [job.run(step(number, images)) for number in range(4)]
    assert max(made[1:]) <= most * images
    assert job.most_held <= 1.6 * images * PHOTO


def test_memory_is_given_back_when_it_stops_saving_work(clock):
    (job := Job()).run(step(0))
    assert job.memory.held() > 250 * PHOTO
    job.run(range(10_000, 12_000))
    assert job.memory.held() == 0
    job.run(step(1))
    clock.advance(301)
    job.memory.shrink()
    assert job.memory.held() == 0


@pytest.mark.parametrize("send", ["path", "inline", "reference"])
def test_by_default_a_batch_in_random_order_is_decoded_about_once(send, warnings):
    sources = make_images("images", 256, 32)
    if send != "path":
        sources = Encoder(send=send).encode_many(sources)
    with Encoder() as encoder:
        for source in shuffled(sources, 16):
            encoder.decode(source)
        assert encoder.stats.decoded <= 1.2 * 256
    assert warnings() == []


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
    asking, open_bytes, share = threading.Semaphore(0), reading.open_bytes, Once.do

    def slow_decode(*given):
        assert all(asking.acquire(timeout=30) for _ in range(16))
        threading.Event().wait(0.05)  # for the last thread to get from its signal to its wait
        return open_bytes(*given)

    source = image if kind == "path" else Encoder(send=kind).encode(image)
    monkeypatch.setattr(reading, "open_bytes", slow_decode)
    monkeypatch.setattr(Once, "do", lambda *given: asking.release() or share(*given))
    with Encoder() as encoder, ThreadPoolExecutor(16) as threads:
        images = list(threads.map(encoder.decode, [source] * 16))
    assert (encoder.stats.decoded, encoder.stats.decode_hits) == (1, 15)
    for each in images:
        assert pixels(each) == pixels(image)
        each.paste("red", (0, 0, 9, 9))


AFTER_A_STRETCH = {
    "eight in a row": sorted([*range(20)] * 8),
    "four by turns": [*range(4)] * 8,
    "a hundred by turns": [*range(100)] * 8,
    "one among new ones": [each if each % 9 else 0 for each in range(300)],
}


@pytest.mark.parametrize("images", AFTER_A_STRETCH.values(), ids=AFTER_A_STRETCH)
@pytest.mark.parametrize("times", [1, 8], ids=["without repeats", "of near repeats"])
def test_a_repeat_is_kept_from_its_second_use_whatever_came_before(images, times):
    (job := Job()).run(sorted([*range(-3000, 0)] * times))
    assert job.run(images) <= sum(min(images.count(each), 2) for each in set(images))


def test_however_many_hits_there_were_keeping_ends_soon_after_the_repeats():
    (job := Job()).run([0] * 20_000)
    job.run(range(1, 2000))
    assert job.copied <= 512


def test_when_memory_is_short_few_copies_are_wasted(clock):
    (job := Job()).memory.limit = 5.5 * PHOTO
    made = job.run(step(0, 32))
    hits = 32 * 16 - made
    assert hits > max(50, 2 * job.copied)
    [warning] = job.warnings
    assert "do not fit in memory" in warning
    job.memory.limit = 80 * PHOTO
    assert job.run(step(1, 32)) <= 1.5 * 32


def test_a_result_that_fits_only_alone_is_kept_at_each_first_repeat():
    (job := Job()).run(range(-100, 0))
    job.memory.limit = 1.5 * PHOTO
    assert job.run(sorted([*range(10)] * 8)) <= 2 * 10


def test_results_go_on_being_kept_if_most_of_them_fit():
    (job := Job()).memory.limit = 24 * PHOTO
    assert sum(job.run(step(number, 32)) for number in range(4)) < 0.4 * 4 * 32 * 16


def test_threads_that_come_first_together_get_one_memory(monkeypatch):
    together = threading.Barrier(4)
    monkeypatch.setattr(machine, "job_name", lambda: str(together.wait(30)))
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: memory_budget.process_memory(), range(4)))) == 1
