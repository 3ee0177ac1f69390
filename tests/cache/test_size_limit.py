import os
import random

import pytest

from dataurl_cache import Encoder
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.upkeep import opened
from support import counts, fresh_run, make_images

pytestmark = pytest.mark.usefixtures("store")

EACH = 66_500  # the bytes that an image with a side of 128 takes, roughly


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_dataset_twice_the_limit_hits_about_half(cli, clock, warnings, shuffled):
    paths = make_images("images", 60, 128)
    with Encoder(max_size=30 * EACH, memory_size=0) as encoder:
        for epoch in range(3):
            before = encoder.stats.disk_hits
            encoder.encode_many(random.Random(epoch).sample(paths, 60) if shuffled else paths)
            clock.advance(days=5)
        assert 27 <= encoder.stats.disk_hits - before <= 33
        assert encoder.stats.store_errors == 0
    assert cli.json("info")["bytes"] <= 1.1 * 30 * EACH
    [warning] = warnings()
    assert "it is full" in warning
    assert "max_size" in warning


def test_a_dataset_that_just_fits_is_stored_whole_also_in_place_of_an_idle_one(clock):
    datasets = [make_images("images", 10, 128, first) for first in (0, 10)]
    for paths in datasets * 10:
        fresh_run(paths, max_size=int(10.5 * EACH))
        assert fresh_run(paths) == {"disk_hits": 10}
        clock.advance(days=8)


def test_only_what_has_been_idle_for_seven_days_is_evicted(clock):
    idle, used, new = (make_images("images", 5, 128, first) for first in (0, 10, 20))
    fresh_run(idle + used, max_size=int(10.5 * EACH))
    clock.advance(days=6)
    assert fresh_run(used + new) == {"disk_hits": 5, "encoded": 5}
    clock.advance(days=2)
    assert fresh_run(new) == {"encoded": 5}
    assert fresh_run(used + new) == {"disk_hits": 10}
    assert fresh_run(idle) == {"encoded": 5}


def test_memory_hits_keep_an_entry_from_going_idle(encoder, image, clock, cli):
    for _ in range(20):
        encoder.encode(image)
        clock.advance(days=0.6)
    assert counts(encoder)["memory_hits"] == 10
    assert cli.json("prune", "--unused-for", "3d")["removed"] == 0


def test_use_is_recorded_at_most_daily(image, clock, cache_dir):
    def state():
        with opened(Directory(str(cache_dir))) as store:
            return set(store.scan())

    fresh_run([image])
    before = state()
    clock.advance(days=0.9)
    fresh_run([image])
    assert state() == before
    clock.advance(days=0.2)
    fresh_run([image])
    assert len(state() - before) == 2


def test_the_directory_records_its_limit_and_only_prune_lowers_it(image, cli):
    for max_size, recorded in (("1MB", 10**6), (None, 10**6), ("1kB", 10**6), ("1TB", 10**12)):
        fresh_run([image], max_size=max_size)
        assert cli.json("info")["max_bytes"] == recorded
    cli("prune", "--max-size", "5MB")
    fresh_run([image])
    assert cli.json("info")["max_bytes"] == 5 * 10**6


def test_the_default_limit(image, cli):
    fresh_run([image])
    assert cli.json("info")["max_bytes"] == 50 << 30


def test_a_running_encoder_notices_a_raised_limit(image):
    first, second = make_images("images", 2, 128)
    with Encoder(max_size="10kB") as encoder:
        encoder.encode(first)
        fresh_run([image], max_size="1MB")
        encoder.encode(second)
    assert fresh_run([first, second]) == {"encoded": 1, "disk_hits": 1}


def test_one_writer_keeps_within_a_tenth_of_the_limit_with_many_small_entries(cli):
    paths = make_images("images", 600, 4)
    for start in range(0, 600, 150):
        fresh_run(paths[start : start + 150], max_size="250kB")
    assert 225e3 <= cli.json("info")["bytes"] <= 275e3


def test_a_full_cache_still_replaces_the_record_of_a_touched_file(image, cli):
    fresh_run([image])
    cli("prune", "--max-size", cli.json("info")["bytes"])
    os.utime(image, (1, 1))
    assert fresh_run([image]) == {"content_hits": 1}
    assert fresh_run([image]) == {"disk_hits": 1}
