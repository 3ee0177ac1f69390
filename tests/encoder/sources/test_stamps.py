"""A hit is never staler than `open` and `read` would have been."""

import mmap
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from dataurl_cache import Encoder
from dataurl_cache._sources import file, stamps
from support import counts, fresh_run, noise, pixels, records_in, saved

OLD, NEW = (saved(noise(seed), compress_level=0) for seed in (1, 2))  # of one length


@pytest.fixture
def on(monkeypatch):
    """A function that makes every source seem to be on a filesystem of one kind."""
    Path("a.png").write_bytes(OLD)
    return lambda kind: monkeypatch.setattr(stamps, "filesystem_of", lambda path: kind)


@pytest.mark.parametrize("kind", ["ext4", "xfs", "lustre", "nfs4"])
def test_where_stamps_are_true_a_hit_reads_nothing(on, kind, clock, monkeypatch):
    on(kind)
    clock.advance(300)
    fresh_run(["a.png"])
    monkeypatch.setattr(file.FileSource, "read", None)
    assert fresh_run(["a.png"]) == {"disk_hits": 1}


@pytest.mark.parametrize("kind", ["lustre", "nfs"])
def test_a_file_servers_clock_may_be_behind(on, kind, clock, encoder, rewrite_unseen):
    on(kind)
    clock.advance(200)
    encoder.encode("a.png")
    rewrite_unseen("a.png", NEW)
    assert pixels(encoder.encode("a.png")) == pixels(NEW)


def test_on_nfs_the_file_is_opened_since_stat_may_be_old(on, clock, encoder, monkeypatch):
    on("nfs")
    clock.advance(300)
    encoder.encode("a.png")
    cached, stat = os.stat("a.png"), os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **more: cached if "a.png" in str(path) else stat(path, **more)
    )
    Path("a.png").write_bytes(saved(noise(3)))
    assert pixels(encoder.encode("a.png")) == pixels(noise(3))


@pytest.mark.parametrize("kind", ["fuse", "fuse.gcsfuse", "squashfs", "cifs", "unknown"])
def test_elsewhere_the_file_is_read_and_its_record_written_once(on, kind, cache_dir, cli):
    on(kind)
    fresh_run(["a.png"], store="files")
    [record] = records_in(cache_dir, "s")
    inode = record.stat().st_ino
    os.rename(shutil.copy("a.png", "another inode"), "a.png")
    assert fresh_run(["a.png"]) == {"content_hits": 1}
    assert record.stat().st_ino == inode
    assert cli.json("ls")[0]["state"] == cli.json("show", "a.png")["state"] == "fresh"
    Path("a.png").write_bytes(NEW)
    assert (cli.json("ls")[0]["state"], cli.json("verify", "--deep")["damaged"]) == ("changed", 0)


def test_an_overlay_is_not_trusted_for_a_layer_with_whole_seconds(on):
    on("overlay")
    assert stamps.trust_in("a.png", SimpleNamespace(st_dev=1, st_ctime_ns=10**9 + 1))
    assert not stamps.trust_in("a.png", SimpleNamespace(st_dev=1, st_ctime_ns=10**9))


def test_a_mount_that_caches_attributes(mount, encoder):
    os.mkdir("server")
    Path("server/a.png").write_bytes(OLD)
    path = mount("bindfs", "--no-allow-other", "-o", "attr_timeout=60", "server") / "a.png"
    encoder.encode(path)
    Path("server/a.png").write_bytes(NEW)
    assert pixels(encoder.encode(path)) == pixels(NEW)


@pytest.mark.skipif(not shutil.which("mksquashfs"), reason="squashfs-tools is not installed")
def test_a_squashfs_image_that_is_built_again(mount, encoder):
    os.mkdir("content")
    for number, data in enumerate((OLD, NEW)):
        Path("content/a.png").write_bytes(data)
        build = ["mksquashfs", "content", f"{number}.sqfs", "-all-time", "0"]
        subprocess.run(build, check=True, capture_output=True)
        os.symlink(mount("mount", "-o", "loop", f"{number}.sqfs"), "data")
        assert pixels(encoder.encode("data/a.png")) == pixels(data)
        os.unlink("data")


@pytest.mark.parametrize("format", ["PPM", "BMP", "TIFF", "TGA"])
def test_raw_pixels_that_are_edited_through_mmap(format, cli):
    old, new = (saved(noise(seed), format) for seed in (1, 2))
    Path("a").write_bytes(old)
    with open("a", "r+b") as raw, mmap.mmap(raw.fileno(), 0) as view, Encoder() as encoder:
        view[:] = old  # only the first write to a page changes the file's times
        assert encoder.encode("a") == encoder.encode("a")
        view[:] = new
        assert cli.json("ls")[0]["state"] == "changed"
        assert fresh_run(["a"], read_only=True) == {"encoded": 1}
        assert pixels(encoder.encode("a")) == pixels(new)
        assert counts(encoder) == {"encoded": 2, "content_hits": 1}


def test_a_file_is_read_in_blocking_mode(encoder, image, monkeypatch):
    modes = []

    def open_and_watch(*arguments, **options):
        opened = open(*arguments, **options)  # noqa: SIM115
        read = opened.readall
        opened.readall = lambda: modes.append(os.get_blocking(opened.fileno())) or read()
        return opened

    monkeypatch.setattr(file, "open", open_and_watch, raising=False)
    encoder.encode(image)
    assert modes == [True]
