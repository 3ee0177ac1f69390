"""The contract that both stores keep, and the choice between them."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from dataurl_cache._sources.file import stamp_of
from dataurl_cache.cache import mounts
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import ContentKey, digest_of, source_name
from support import TESTS, fresh_run, mixed_images, records_in, second_process, tree

LINK = source_name("/a.png")
SMALL, LARGE = (ContentKey(digest_of(data), "recipe").name for data in (b"small", b"large"))
RECORDS = {LINK: b"link", SMALL: b"s" * 32768, LARGE: b"l" * 32769}


@pytest.fixture
def opened(store, cache_dir):
    directory = Directory(str(cache_dir))
    directory.create(store, None)
    with closing(directory.open(store, read_only=False)) as opened:
        yield opened


@pytest.fixture
def filled(opened):
    opened.put(RECORDS, 1000.0)
    return opened


def test_an_empty_store(opened):
    opened.touch(LINK, 1.0)
    opened.delete([LARGE])
    assert opened.get(LINK) is opened.get(LARGE) is opened.check(repair=False) is None
    assert (list(opened.scan()), list(opened.orphans()), opened.usage().total) == ([], [], 0)


def test_records_come_back_whole_or_in_part_also_after_closing(filled):
    filled.close()
    for name, record in RECORDS.items():
        assert filled.get(name) == (record, 1000.0)
        assert filled.get(name, at_most=3).record == record[:3]


def test_a_put_replaces(filled):
    swapped = {SMALL: RECORDS[LARGE], LARGE: b"short"}
    filled.put(swapped, 2000.0)
    assert {name: filled.get(name).record for name in swapped} == swapped
    assert len(list(filled.scan())) == 3


def test_listing_and_accounting(filled, store):
    tolerance = 0.1 if store == "files" else 0
    filled.touch(LARGE, 2000.0)
    assert sorted(filled.scan("v")) == sorted([(SMALL, 32768, 1000.0), (LARGE, 32769, 2000.0)])
    assert [record.name for record in filled.scan(SMALL[:33])] == [SMALL]
    assert list(filled.sizes("s")) == [(4, 1)]
    assert list(filled.read_all("s", with_use=True)) == [(LINK, b"link", 1000.0)]
    assert filled.usage().total == pytest.approx(65541, rel=tolerance)
    filled.delete([LARGE])
    assert filled.usage().total == pytest.approx(32772, rel=tolerance)


def test_records_may_be_deleted_during_a_scan(opened, cache_dir):
    opened.put({source_name(str(number)): b"x" for number in range(1500)} | RECORDS, 1.0)
    deleted = [opened.delete([record.name]) for record in opened.scan()]
    assert len(deleted) == 1503
    assert list(opened.scan()) == records_in(cache_dir) == []


def test_an_unfinished_write_is_an_orphan_and_no_record(filled, cache_dir):
    leftover = Path(f"{records_in(cache_dir)[0]}.{'0' * 16}.tmp")
    leftover.write_bytes(b"half")
    assert len(list(filled.scan())) == 3
    filled.delete([orphan.name for orphan in filled.orphans()])
    assert not leftover.exists()
    assert all(filled.get(name) for name in RECORDS)


def test_a_write_to_a_deleted_store_says_so(filled, cache_dir):
    shutil.rmtree(cache_dir)
    assert filled.get(LINK) is None
    with pytest.raises(FileNotFoundError):
        filled.put(RECORDS, 1.0)


@pytest.mark.parametrize(("failures", "found"), [(1, True), (99, False)])
def test_a_reader_survives_a_stale_file_handle(filled, monkeypatch, failures, found):
    read, remaining = os.read, iter(range(failures))

    def stale_read(*arguments):
        if next(remaining, None) is not None:
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(*arguments)

    filled.delete([LARGE])
    filled._files.write(LARGE, RECORDS[LARGE], 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "read", stale_read)
        assert bool(filled.get(LARGE)) == found


def test_the_directory_is_tagged_and_keeps_its_kind(store, cache_dir, image, warnings):
    fresh_run([image])
    assert sorted(os.listdir(cache_dir)) == ["CACHEDIR.TAG", "v1"]
    tag = (cache_dir / "CACHEDIR.TAG").read_text()
    assert tag.startswith("Signature: 8a477f597d28d172789f06886806bc55")
    assert fresh_run([image], store="auto") == {"disk_hits": 1}
    assert warnings() == []
    other = "files" if store == "diskcache" else "diskcache"
    assert fresh_run([image], store=other) == {"disk_hits": 1}
    assert f"it is a {store} store" in warnings()[0]


def test_a_folder_of_the_users_files_is_not_hidden_from_backups(image, tmp_path):
    fresh_run([image], cache_dir=tmp_path)
    assert not (tmp_path / "CACHEDIR.TAG").exists()


@pytest.mark.parametrize("name", ["$HOME", "a?b#c%20d", "{dir} é"])
def test_any_name_will_do_for_the_directory(store, image, tmp_path, name):
    assert fresh_run([image], cache_dir=name) == {"encoded": 1}
    assert fresh_run([image], cache_dir=name) == {"disk_hits": 1}
    assert sorted(os.listdir(tmp_path)) == sorted([name, "image.png"])


@pytest.fixture
def mounted_as(tmp_path, monkeypatch):
    def mounted_as(filesystem):
        table = tmp_path / "mounts"
        table.write_text(f"/dev/a / nfs rw 0 0\nb {tmp_path}/big\\040disk {filesystem} rw 0 0\n")
        monkeypatch.setattr(mounts, "MOUNT_TABLE", table)
        monkeypatch.setenv("DATAURL_CACHE_DIR", "link/not/yet/made")

    os.mkdir("big disk")
    os.symlink("big disk", "link")
    return mounted_as


@pytest.mark.parametrize(
    "filesystem",
    [
        "ext4",
        "nfs4",
        "lustre",
        "gpfs",
        "ceph",
        "beegfs",
        "cifs",
        "fuse.sshfs",
        "dvs",
        "vboxsf",
        "new",
    ],
)
def test_auto_chooses_from_the_mount_table(mounted_as, filesystem, image, cli):
    mounted_as(filesystem)
    fresh_run([image])
    assert cli.json("info")["store"] == ("diskcache" if filesystem == "ext4" else "files")


def test_without_a_mount_table_a_new_cache_is_the_safe_kind(monkeypatch, image, cli):
    monkeypatch.setattr(mounts, "MOUNT_TABLE", Path("no such file"))
    fresh_run([image])
    assert cli.json("info")["store"] == "files"


def test_diskcache_on_a_network_mount_is_only_read(mounted_as, warnings, cli):
    paths = mixed_images("images")
    mounted_as("ext4")
    fresh_run(paths[1:-1])
    before = tree("big disk")
    mounted_as("lustre")
    assert fresh_run(paths) == {"disk_hits": 6, "encoded": 2}
    assert tree("big disk") == before
    [warning] = warnings()
    assert "lustre mount is read-only" in warning
    assert "dataurl-cache clear" in warning
    cli("clear")
    fresh_run(paths)
    assert fresh_run(paths) == {"disk_hits": 8}


WITHOUT_DISKCACHE = {"first": "import sys; sys.modules['diskcache'] = None"}


def test_without_diskcache_a_new_directory_is_a_files_store(cli):
    paths = mixed_images("images")
    assert second_process(paths, **WITHOUT_DISKCACHE) == ({"encoded": 8}, "")
    assert second_process(paths, **WITHOUT_DISKCACHE) == ({"disk_hits": 8}, "")
    assert cli.json("info")["store"] == "files"


def test_without_diskcache_its_directory_is_left_alone():
    paths = mixed_images("images")
    fresh_run(paths)
    routes, stderr = second_process(paths, **WITHOUT_DISKCACHE)
    assert routes == {"encoded": 8}
    assert len(stderr.splitlines()) == 1
    assert "diskcache cannot be imported. Install diskcache" in stderr
    assert fresh_run(paths) == {"disk_hits": 8}


def test_a_cache_of_format_version_1_opens_whole(store, cache_dir, cli, warnings):
    """The stored caches are never to be made again: they stand for those that users have."""
    shutil.copytree(TESTS / "data" / "v1" / store, cache_dir)
    images = sorted((TESTS / "data" / "v1").glob("*.png"))
    assert cli.json("verify") == {"checked": 4, "damaged": 0, "unchecked": 0, "problems": []}
    listed = [(each["source"], each["width"], each["notes"]) for each in cli.json("ls")]
    assert listed == [
        ("/data/large.png", 96, []),
        ("/data/small.png", 24, ["transparency", "tiny"]),
    ]
    assert (cli.json("info")["store"], cli.json("info")["max_bytes"]) == (store, 1 << 30)
    assert fresh_run(images) == {"content_hits": 2}
    assert not any(warning.startswith("cache ") for warning in warnings())


def test_the_keys_of_format_version_1():
    status = os.stat_result((0, 4, 0, 0, 0, 0, 2, 0, 0, 0), {"st_mtime_ns": 1, "st_ctime_ns": 3})
    assert stamp_of(status) == "a69c5becc9d785158c8c211883ed0d67"
    assert source_name("/data/small.png") == "s2e0c8bceba298425f14eef9365dccd2d"
