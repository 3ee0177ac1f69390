"""The directory's layout, and the choice between the stores."""

import os
from pathlib import Path

import pytest

from dataurl_cache.cache import mounts
from support import fresh_run, mixed_images, second_process, tree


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


@pytest.mark.parametrize("name", ["mine", "v1.0/mine"])
@pytest.mark.parametrize("comes_later", [False, True])
def test_the_users_files_are_not_hidden_from_backups(image, cache_dir, name, comes_later):
    if comes_later:
        fresh_run([image])
    (cache_dir / name).parent.mkdir(parents=True, exist_ok=True)
    (cache_dir / name).touch()
    fresh_run([image])
    assert list(cache_dir.rglob("CACHEDIR.TAG")) == [cache_dir / "v1/CACHEDIR.TAG"]


@pytest.mark.parametrize("name", ["files/usage", "images/a.png", "notes"])
def test_a_folder_v1_of_the_users_is_never_adopted(image, cache_dir, name, cli, warnings):
    (cache_dir / "v1" / name).parent.mkdir(parents=True)
    (cache_dir / "v1" / name).write_text("precious")
    before = set(cache_dir.rglob("*")), tree(cache_dir)
    assert fresh_run([image]) == {"encoded": 1}
    assert "files that are not a cache's" in warnings()[0]
    for subcommand in (
        ["warm", image],
        ["clear"],
        ["prune", "--max-size", "0"],
        ["verify", "--repair"],
    ):
        assert "files that are not a cache's" in cli(*subcommand, code=1)
    assert (set(cache_dir.rglob("*")), tree(cache_dir)) == before


def test_a_cache_that_has_lost_its_tag_is_still_one(store, image, cache_dir):
    fresh_run([image])
    (cache_dir / "CACHEDIR.TAG").unlink()
    assert fresh_run([image]) == {"disk_hits": 1}


@pytest.mark.parametrize("where", ["images", "images/cache"])
def test_warm_takes_no_cache_for_more_images(store, cli, where):
    mixed_images("images")
    flags = "--cache-dir", where, "--send", "reference", "--strict"
    assert [cli.json("warm", "images", *flags)["sources"] for _ in range(2)] == [8, 8]


def test_a_directory_that_we_make_is_private_and_the_users_own_keeps_its_mode(store, image):
    os.mkdir("shared")
    os.chmod("shared", 0o2775)
    for folder in ("new/cache", "shared"):
        fresh_run([image], cache_dir=folder)
    modes = [os.stat(folder).st_mode & 0o7777 for folder in ("new", "new/cache", "shared")]
    assert modes == [0o700, 0o700, 0o2775]


@pytest.mark.parametrize("name", ["$HOME", "a?b#c%20d", "{dir} é"])
def test_any_name_will_do_for_the_directory(store, image, tmp_path, name):
    assert fresh_run([image], cache_dir=name) == {"encoded": 1}
    assert fresh_run([image], cache_dir=name) == {"disk_hits": 1}
    assert sorted(os.listdir(tmp_path)) == sorted([name, "image.png"])


@pytest.fixture
def mounted_as(tmp_path, monkeypatch):
    def mounted_as(filesystem):
        table = tmp_path / "mounts"
        table.write_text(f"/dev/a / xfs rw 0 0\nb {tmp_path}/big\\040disk {filesystem} rw 0 0\n")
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
