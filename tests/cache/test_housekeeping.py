"""Measuring and evicting happen behind the callers' backs, and the limit holds all the same."""

import os
import shutil
import threading
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from dataurl_cache._sources.stamps import Trust
from dataurl_cache.cache import size_limit
from dataurl_cache.cache.size_limit import SizeLimit
from dataurl_cache.cache.stores import files
from dataurl_cache.cache.stores.files import FileStore
from dataurl_cache.cache.stores.shards import SHARDS
from support import assert_right, counts, fresh_run, make_images, records_in, run_python, until

EACH = 66_500  # the bytes that an image with a side of 128 takes, roughly


@pytest.fixture
def held(monkeypatch):
    """A function that holds up a method until the event that it returns is set."""
    release = threading.Event()

    def hold(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: release.wait() and method(*given))
        return release

    yield hold
    release.set()


def test_no_miss_waits_for_a_measure(held, cache_dir):
    paths = make_images("images", 16, 128)
    Path(cache_dir, "v1/files").mkdir(parents=True)  # as the first release leaves it: not measured
    Path(cache_dir, "v1/max_size").write_text("1000000000")
    release = held(FileStore, "measure")
    with Encoder(store="files") as encoder:
        encoder.encode_many(paths)
        assert fresh_run(paths) == {"disk_hits": 16}
        release.set()


def test_no_miss_waits_for_an_eviction(store, held, clock, warnings):
    idle, new = (make_images("images", 10, 128, first) for first in (0, 10))
    fresh_run(idle, max_size=int(10.5 * EACH))
    clock.advance(days=8)
    release = held(SizeLimit, "_evict")
    with Encoder() as encoder:
        assert_right(encoder.encode_many(new), new)
        release.set()
    assert fresh_run(new) == {"disk_hits": 10}
    assert warnings() == []


def test_writes_that_wait_for_room_are_bounded(store, held, clock, monkeypatch, warnings):
    idle, new = (make_images("images", 10, 128, first) for first in (0, 10))
    fresh_run(idle, max_size=int(10.5 * EACH))
    monkeypatch.setattr(size_limit, "_MOST_WAITING_BYTES", int(3.5 * EACH))
    clock.advance(days=8)
    release = held(SizeLimit, "_evict")
    with Encoder() as encoder:
        encoder.encode_many(new)
        release.set()
    assert fresh_run(new, read_only=True) == {"disk_hits": 3, "encoded": 7}
    [warning] = warnings()
    assert "cannot make room as fast" in warning


def test_under_a_huge_limit_a_measured_store_is_not_measured_again(clock, monkeypatch):
    fresh_run(make_images("first", 2, 128), store="files")
    measures = []
    monkeypatch.setattr(FileStore, "measure", lambda *given: measures.append(given) or iter(()))
    for first in (10, 20):
        clock.advance(days=1)
        fresh_run(make_images("images", 10, 128, first), max_size="1PB")
    assert measures == []


def test_short_lived_writers_keep_within_a_tenth_of_a_store_that_none_has_measured(
    cache_dir, monkeypatch, cli
):
    """As with a full cache from the first release, on a filesystem too slow for their lifetimes."""
    fresh_run(make_images("old", 300), store="files")
    cli("prune", "--max-size", limit := cli.json("info")["bytes"])
    Path(cache_dir, "v1/files/usage").unlink()
    shutil.rmtree(cache_dir / "v1/files/ledger")
    monkeypatch.setattr(FileStore, "measure", lambda self: iter(()))
    for first in range(300, 400, 5):
        fresh_run(make_images("new", 5, first=first))
    assert limit < cli.json("info")["bytes"] <= 1.1 * limit


@pytest.mark.parametrize(
    "text", ["", "junk", "[1]", '["a", null]', "[1e999, 0]", "[9999999999999, 0]"]
)
def test_a_wrong_note_of_the_usage_does_no_harm(cache_dir, text, warnings):
    paths = make_images("images", 4)
    fresh_run(paths[:2], store="files")
    Path(cache_dir, "v1/files/usage").write_text(text)
    fresh_run(paths)
    assert fresh_run(paths) == {"disk_hits": 4}
    assert warnings() == []


def test_memory_hits_stat_their_sources_together_where_that_is_slow(encoder, monkeypatch):
    paths = make_images("images", 10)
    encoder.encode_many(paths)
    met, stat = [], os.stat
    together = threading.Barrier(8, lambda: met.append(True))

    def slow_stat(path, **options):
        if threading.current_thread() is threading.main_thread():
            threading.Event().wait(0.002)
        elif str(path).endswith(".png"):
            together.wait(30)
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", slow_stat)
    encoder.encode_many(paths)
    assert counts(encoder) == {"encoded": 10, "memory_hits": 10}
    assert met == [True]


def test_hosts_that_see_different_inodes_do_not_rewrite_each_others_records(
    cache_dir, image, monkeypatch
):
    def run_on(host):
        def shifted(real):
            def stat(*arguments, **options):
                fields, extra = real(*arguments, **options).__reduce__()[1]
                return os.stat_result((fields[0], fields[1] + host, *fields[2:]), extra)

            return stat

        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", shifted(os.stat))
            patch.setattr(os, "fstat", shifted(os.fstat))
            return fresh_run([image], store="files")

    assert [run_on(host) for host in range(3)] == [{"encoded": 1}, *[{"content_hits": 1}] * 2]
    [record] = records_in(cache_dir, "s")
    inode = record.stat().st_ino
    assert [run_on(host) for host in range(3)] == [{"disk_hits": 1}] * 3
    assert record.stat().st_ino == inode
    for host in range(3, 60):
        run_on(host)
    assert record.stat().st_size < 1600


def test_the_file_operations_of_a_miss_and_of_a_hit(cache_dir, monkeypatch, clock):
    clock.ahead = 0.5
    monkeypatch.setattr("dataurl_cache._sources.file.trust_in", lambda *given: Trust(0))
    paths = make_images("images", 100)
    fresh_run(paths[:1], store="files")
    for shard in SHARDS:
        Path(cache_dir, "v1/files", shard).mkdir(exist_ok=True)
    calls = []

    def counted(real):
        def call(*arguments, **options):
            calls.extend([real] * ("guard" in threading.current_thread().name))
            return real(*arguments, **options)

        return call

    for name in ("open", "close", "read", "write", "stat", "lstat", "fstat", "utime", "replace"):
        monkeypatch.setattr(os, name, counted(getattr(os, name)))
    for route, each in (("encoded", 10), ("disk_hits", 8)):
        calls.clear()
        assert fresh_run(paths[1:]) == {route: 99}
        assert len(calls) // 99 == each


def test_each_of_several_paths_with_one_entry_has_its_use_recorded(store, image, clock, cli):
    paths = [image, shutil.copy(image, "copy.png")]
    for _ in range(3):
        fresh_run(paths, workers=1)
        clock.advance(days=2)
    assert cli.json("prune", "--unused-for", "3d")["removed"] == 0


def test_writers_that_were_killed_still_count(cache_dir, monkeypatch, cli):
    monkeypatch.setattr(FileStore, "close", lambda self: None)
    monkeypatch.setattr(FileStore, "measure", lambda self: iter(()))
    for path in make_images("images", 20, 128):
        fresh_run([path], store="files", max_size=int(10.5 * EACH))
    assert cli.json("info")["entries"] == 10


def test_a_measure_clears_the_ledger_of_closed_lines(cache_dir, clock, cli, held, monkeypatch):
    monkeypatch.setattr(files, "_STANDARD_ERROR", 0)  # so that it counts all, and not a sample
    paths = make_images("images", 103)
    for path in paths[:-1]:
        fresh_run([path], store="files")
    clock.advance(days=1)
    release = held(FileStore, "measure")  # a write during the measure may count twice
    with Encoder() as encoder:
        encoder.encode(paths[-1])
        release.set()
        until(lambda: len(os.listdir(cache_dir / "v1/files/ledger")) <= 2)
    assert FileStore(f"{cache_dir}/v1/files").usage().total == cli.json("info")["bytes"]


@pytest.mark.parametrize("side", [16, 128])
def test_eight_writers_keep_within_the_limit_and_one_entry_each(side, cli):
    paths, each = make_images("images", 320, side), 1500 if side == 16 else EACH
    script = f"""
        import multiprocessing
        forking = multiprocessing.get_context("fork")
        together = forking.Barrier(8)

        def write(mine):
            with Encoder(store="files", max_size={100 * each}) as encoder:
                together.wait()
                encoder.encode_many(mine)

        for number in range(8):
            forking.Process(target=write, args=[paths[number::8]]).start()
    """
    run_python(script, *paths)
    assert 75 * each <= cli.json("info")["bytes"] <= (110 + 8) * each
