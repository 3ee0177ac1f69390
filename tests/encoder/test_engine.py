"""Exact counts of hits and misses, by what happened to the source."""

import os
import shutil
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from dataurl_cache._sources import file as file_source
from support import counts, fresh_run, mixed_images, noise, pixels, saved, second_process

pytestmark = pytest.mark.usefixtures("store")

OLD, NEW = (saved(noise(seed), compress_level=0) for seed in (1, 2))  # of one length


@pytest.fixture
def source(encoder):
    """A file that `encoder` has seen."""
    Path("a.png").write_bytes(OLD)
    encoder.encode("a.png")
    return Path("a.png")


def overwrite(path, data):
    """Keeps the size, the mtime and the inode. A real ctime is 2 seconds old; ours may not be."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_second_call_and_second_process(encoder):
    paths = mixed_images("images")
    first = encoder.encode_many(paths)
    assert encoder.encode_many(paths) == first
    assert counts(encoder) == {"encoded": 8, "memory_hits": 8}
    assert second_process(paths) == ({"disk_hits": 8}, "")


def test_a_disk_hit_reads_no_source_and_fills_memory(encoder, source, monkeypatch):
    monkeypatch.setattr(file_source.FileSource, "read", None)
    with Encoder() as second:
        assert second.encode(source) == second.encode(source) == encoder.encode(source)
        assert counts(second) == {"disk_hits": 1, "memory_hits": 1}


def test_touched(encoder, source):
    os.utime(source, (1, 1))
    encoder.encode(source)
    assert counts(encoder) == {"encoded": 1, "content_hits": 1}
    assert fresh_run([source]) == {"disk_hits": 1}


@pytest.mark.parametrize("duplicate", [shutil.copy2, os.link, os.symlink, os.rename])
def test_copied(source, duplicate, cli):
    duplicate(source, "b.png")
    assert fresh_run(["b.png"]) == {"content_hits": 1}
    assert fresh_run(["b.png"]) == {"disk_hits": 1}
    assert cli.json("info")["entries"] == 1


@pytest.mark.parametrize("in_memory", [True, False])
def test_overwritten_with_the_same_size_and_mtime(encoder, source, in_memory, cli):
    overwrite(source, NEW)
    if in_memory:
        assert pixels(encoder.encode(source)) == pixels(NEW)
        assert counts(encoder) == {"encoded": 2}
    else:
        assert fresh_run([source]) == {"encoded": 1}
    assert cli.json("info")["sources"] == 1


def test_retargeted_symlink(encoder):
    for name, data in (("old", OLD), ("new", NEW)):
        Path(name).write_bytes(data)
        os.utime(name, (1, 1))
    for target in ("old", "new", "old"):
        os.symlink(target, "link")
        assert pixels(encoder.encode("link")) == pixels(target)
        os.unlink("link")
    assert counts(encoder) == {"encoded": 2, "content_hits": 1}


def test_changed_working_directory(encoder, source, monkeypatch):
    os.mkdir("other")
    monkeypatch.chdir("other")
    source.write_bytes(NEW)
    assert pixels(encoder.encode(source)) == pixels(NEW)
    assert pixels(encoder.encode(".." / source)) == pixels(OLD)
    assert counts(encoder) == {"encoded": 2, "memory_hits": 1}


def test_deleted(encoder, source):
    source.unlink()
    with Encoder() as second:
        for each in (encoder, second):
            with pytest.raises(FileNotFoundError):
                each.encode(source)
        assert (counts(encoder), counts(second)) == ({"encoded": 1}, {})


@pytest.mark.parametrize(("changes", "then"), [(1, "disk_hits"), (3, "encoded")])
def test_changed_while_being_read(encoder, monkeypatch, changes, then):
    """It is read again. If it never holds still, its key is not remembered."""
    path = Path("a.png")
    path.write_bytes(OLD)
    versions = [saved(noise(10 + number), compress_level=0) for number in range(changes)]

    def open_and_meddle(*arguments, **options):
        file = open(*arguments, **options)  # noqa: SIM115
        read = file.readall

        def read_then_change():
            data = read()
            if versions:
                overwrite(path, versions.pop())
            return data

        file.readall = read_then_change
        return file

    monkeypatch.setattr(file_source, "open", open_and_meddle, raising=False)
    encoder.encode(path)
    assert not versions
    assert fresh_run([path]) == {then: 1}


def test_changed_while_being_encoded(encoder, gate):
    path = Path("a.png")
    path.write_bytes(OLD)
    gate.holds = lambda data: overwrite(path, NEW)
    assert pixels(encoder.encode(path)) == pixels(OLD)
    gate.holds = lambda data: False
    assert pixels(encoder.encode(path)) == pixels(NEW)
    assert counts(encoder) == {"encoded": 2}


def test_a_key_is_remembered_only_once_the_file_is_two_seconds_old(encoder, image, monkeypatch):
    for age in (-5, 0, 1.9, 2.1, 2.2):
        now = image.stat().st_ctime + age
        monkeypatch.setattr("dataurl_cache.cache.clock.now", lambda now=now: now)
        encoder.encode(image)
    assert counts(encoder) == {"encoded": 1, "content_hits": 3, "memory_hits": 1}


def test_quick_rewrites_on_the_real_clock_are_never_stale(encoder, clock):
    clock.ahead = 0
    for data in [OLD, NEW] * 100:
        Path("a.png").write_bytes(data)
        os.utime("a.png", (1, 1))
        assert pixels(encoder.encode("a.png")) == pixels(data)
    assert counts(encoder) == {"encoded": 2, "content_hits": 198}


def test_the_memory_tier_is_bounded_in_bytes():
    large = mixed_images("images")[4:]  # URLs of 66 kB
    with Encoder(memory_size="150kB", workers=1) as encoder:
        encoder.encode_many(large)
        encoder.encode_many(large)
        assert counts(encoder) == {"encoded": 4, "memory_hits": 2, "disk_hits": 2}
