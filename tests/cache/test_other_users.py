"""Read-only caches, and other users."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import fresh_run, mixed_images, run_python, tree

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def test_read_only_serves_hits_and_writes_nothing(store, cache_dir, clock, warnings):
    paths = mixed_images("images")
    fresh_run(paths[1:-1])
    before = tree(cache_dir)
    clock.advance(days=3)
    assert fresh_run(paths, read_only=True, max_size="1TB") == {"disk_hits": 6, "encoded": 2}
    assert tree(cache_dir) == before
    assert warnings() == []


def test_read_only_makes_no_cache_but_finds_one_made_later(store, cache_dir, warnings):
    paths = mixed_images("images")
    with Encoder(read_only=True, memory_size=0) as reader, Encoder() as writer:
        reader.encode_many(paths)
        assert not cache_dir.exists()
        assert len(warnings()) == 1
        for half in (paths[:4], paths[4:]):
            writer.encode_many(half)
            reader.encode_many(half)
        assert reader.stats.disk_hits == 8


@pytest.mark.parametrize("writer_is_running", [False, True])
def test_a_read_only_mount(store, cache_dir, mount, encoder, warnings, writer_is_running):
    paths = mixed_images("images")
    encoder.encode_many(paths[1:-1])
    if not writer_is_running:
        encoder.close()
    view = mount("mount", "--bind", "-o", "ro", cache_dir)
    routes, stderr = run_python(
        f"print(json.dumps(fresh_run(paths, cache_dir={str(view)!r})))", *paths
    )
    assert routes == {"disk_hits": 6, "encoded": 2}
    assert len(stderr.splitlines()) == 1
    assert "DATAURL_CACHE_READ_ONLY" in stderr


@pytest.fixture
def public(monkeypatch, store):
    """Images and a place for the cache, which other users can reach."""
    folder = Path(tempfile.mkdtemp())
    os.chown(folder, 0, 5000)
    folder.chmod(0o2775)
    (folder / "cache").mkdir()
    (folder / "cache").chmod(0o2775)
    monkeypatch.setenv("DATAURL_CACHE_DIR", str(folder / "cache"))
    yield mixed_images(folder / "images", 24)
    shutil.rmtree(folder)


def as_user(user, paths, groups=(), days=0):
    script = f"""
        Encoder()  # imports all that is needed, from where this user may not be able to read
        os.umask(0o002)
        os.setgroups({list(groups)})
        os.setgid({user})
        os.setuid({user})
        clock.now.advance(days={days})
        print(json.dumps(fresh_run(paths)))
    """
    return run_python(script, *paths, cwd="/")


@needs_root
@pytest.mark.parametrize("writer_is_running", [False, True])
def test_another_users_cache_serves_hits(public, writer_is_running):
    with Encoder() as owner:
        owner.encode_many(public[2:-2])
        if not writer_is_running:
            owner.close()
        routes, stderr = as_user(6001, public, days=2)
    assert routes == {"disk_hits": 20, "encoded": 4}
    assert len(stderr.splitlines()) == 1


@needs_root
def test_two_users_of_one_group_share_a_directory(public):
    assert as_user(6001, public[::2], [5000]) == ({"encoded": 12}, "")
    assert as_user(6002, public, [5000], days=2) == ({"disk_hits": 12, "encoded": 12}, "")
    assert as_user(6001, public, [5000], days=4) == ({"disk_hits": 24}, "")


@needs_root
def test_a_user_who_may_not_read_a_source_gets_no_hit(public):
    os.chmod(public[0], 0o600)
    script = """
        from pytest import raises
        encoder = Encoder()
        encoder.encode(paths[0])
        os.seteuid(6001)
        for each in (encoder, Encoder()):
            with raises(PermissionError):
                each.encode(paths[0])
    """
    run_python(script, public[0], cwd="/")
