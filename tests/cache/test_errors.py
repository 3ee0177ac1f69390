"""Whatever happens to the cache: right URLs, one warning, and hits again afterwards."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import assert_right, fresh_run, make_images, mixed_images, noise, records_in, tree

pytestmark = pytest.mark.usefixtures("store")


def each(change):
    def damage(files):
        for file in files:
            file.write_bytes(change(file.read_bytes()))

    return damage


def swap(files):
    contents = [file.read_bytes() for file in files]
    for file, content in zip(files, contents[1:] + contents[:1], strict=True):
        file.write_bytes(content)


def replaced_by(make):
    def damage(files):
        for file in files:
            file.unlink()
            make(file)

    return damage


DAMAGE = {
    "truncated": each(lambda data: data[:-4]),
    "emptied": each(lambda data: b""),
    "zeroed": each(lambda data: bytes(len(data))),
    "altered": each(lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]),
    "swapped": swap,
    "removed": replaced_by(lambda file: None),
    "fifo": replaced_by(os.mkfifo),
    "link": replaced_by(lambda file: file.symlink_to("/dev/zero")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_heal(cache_dir, store, damage, warnings):
    paths = make_images("images", 4, 128)
    fresh_run(paths)
    DAMAGE[damage](records_in(cache_dir))
    assert fresh_run(paths) == {"encoded": 4}
    assert fresh_run(paths) == {"disk_hits": 4}
    is_a_plain_miss = (damage, store) == ("removed", "files")
    assert len(warnings()) == (0 if is_a_plain_miss else 1)
    assert all("is damaged" in text and "verify --repair" in text for text in warnings())


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_source_records_heal(damage):
    paths = make_images("images", 4)
    fresh_run(paths, cache_dir="other", store="files")
    DAMAGE[damage](records_in("other", "s"))
    assert fresh_run(paths, cache_dir="other") == {"content_hits": 4}
    assert fresh_run(paths, cache_dir="other") == {"disk_hits": 4}


def test_the_directory_is_deleted_in_mid_run(cache_dir, warnings):
    paths = mixed_images("images")
    with Encoder(memory_size=0) as encoder:
        encoder.encode_many(paths)
        shutil.rmtree(cache_dir)
        assert_right(encoder.encode_many(paths), paths)
        assert fresh_run(paths) == {"disk_hits": 8}
    [warning] = warnings()
    assert "it was deleted" in warning


def test_the_directory_is_replaced_in_mid_run(cache_dir):
    paths = mixed_images("images")
    with Encoder(memory_size=0) as encoder:
        encoder.encode_many(paths)
        shutil.rmtree(cache_dir)
        fresh_run(paths[:2])
        encoder.encode_many(paths)
        assert encoder.stats.disk_hits == 2
        assert fresh_run(paths) == {"disk_hits": 8}


@pytest.mark.parametrize("below", ["", "below"])
def test_a_path_that_is_a_file(cache_dir, below, warnings):
    paths = mixed_images("images")
    cache_dir.write_text("precious")
    with Encoder(cache_dir / below) as encoder:
        assert_right(encoder.encode_many(paths[:4]), paths[:4])
        assert encoder.stats.store_errors >= 4
        [warning] = warnings()
        assert "Not a directory" in warning
        assert "DATAURL_CACHE_DIR" in warning
        assert cache_dir.read_text() == "precious"
        cache_dir.unlink()
        encoder.encode_many(paths[4:])
    assert fresh_run(paths[4:], cache_dir=cache_dir / below) == {"disk_hits": 4}


def test_a_linked_folder_leads_nothing_outside(cache_dir, cli):
    [path] = make_images("images", 1, 128)
    fresh_run([path])
    folder = records_in(cache_dir)[0].parent
    folder.symlink_to(folder.rename(Path("outside").absolute()))
    before = tree("outside")
    assert fresh_run([path]) == {"encoded": 1}
    cli("prune", "--max-size", "0")
    cli("clear")
    assert tree("outside") == before


def fill(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0


@pytest.mark.parametrize("when", ["before the cache exists", "before opening", "in mid-run"])
def test_a_full_disk(small_disk, when, clock, warnings):
    old, during, after = (make_images("images", 4, 128, first) for first in (0, 10, 20))
    with Encoder(memory_size=0) as encoder:
        if when != "before the cache exists":
            encoder.encode_many(old)
        if when == "before opening":
            encoder.close()
        fill(small_disk)
        assert_right(encoder.encode_many(old + during), old + during)
        assert encoder.stats.disk_hits == (0 if when == "before the cache exists" else 4)
        [warning] = warnings()
        assert "Free some space" in warning

        (small_disk / "filler").unlink()
        clock.advance(2)
        encoder.encode_many(after)
    assert fresh_run(after) == {"disk_hits": 4}
    assert not list(small_disk.rglob("*.tmp"))


def test_a_twentieth_of_the_disk_is_left_free(small_disk, warnings):
    with Encoder(workers=1) as encoder:
        encoder.encode_many(make_images("images", 150, 128))
        assert 0.04 < shutil.disk_usage(small_disk).free / (8 << 20) < 0.07
    [warning] = warnings()
    assert "almost full" in warning


@pytest.mark.parametrize("side", [16, 128])
@pytest.mark.parametrize("subcommand", [["clear"], ["prune", "--max-size", "30kB"]], ids=str)
def test_space_can_be_won_back_on_a_full_disk(small_disk, cli, subcommand, side):
    fresh_run(make_images("images", 60, side))
    fill(small_disk)
    assert cli.json(*subcommand)["removed"] > 60
    assert shutil.disk_usage(small_disk).free > 0
    assert cli.json("info")["bytes"] <= 30_000
    assert cli.json("verify")["damaged"] == 0


def test_control_characters_do_not_reach_the_log(image, caplog):
    caplog.set_level("INFO", "dataurl_cache")
    name = "a\x1b[2J\nb"
    noise(mode="RGBA").save(f"{name}.png")
    Path(f"{name} file").touch()
    for directory in (name, f"{name} file"):
        fresh_run([f"{name}.png"], cache_dir=directory)
    assert len(caplog.messages) == 4
    assert all(message.isprintable() and r"a\x1b[2J\nb" in message for message in caplog.messages)


def test_a_damaged_record_is_dropped_to_make_room_for_its_replacement(cache_dir, cli):
    paths = make_images("images", 2, 128)
    fresh_run(paths)
    cli("prune", "--max-size", cli.json("info")["bytes"] + 1000)
    DAMAGE["altered"](records_in(cache_dir))
    copies = [shutil.copy(path, f"{path} copy") for path in paths]  # which need records too
    assert fresh_run(copies, workers=1) == {"encoded": 2}
    assert fresh_run(copies) == {"disk_hits": 2}
