"""`prune` and `clear`."""

import os
import shutil
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import finish, fresh_run, make_images, mixed_images, records_in, start_python

pytestmark = pytest.mark.usefixtures("store")


def sizes(cli):
    info = cli.json("info")
    return info["sources"], info["entries"]


def test_prune_drops_deleted_sources_and_later_their_entries(cli, clock):
    kept, deleted = make_images("images", 2, 128)
    fresh_run([kept, deleted, *make_images("unmounted", 1, first=5)])
    os.unlink(deleted)
    shutil.rmtree("unmounted")
    assert cli.json("prune")["removed"] == 1
    assert sizes(cli) == (2, 3)
    clock.advance(days=8)
    before = cli.json("info")["bytes"]
    planned = cli.json("prune", "--dry-run")
    assert cli.json("prune") == planned
    assert (planned["removed"], planned["freed_bytes"]) == (1, before - cli.json("info")["bytes"])
    assert sizes(cli) == (2, 2)
    assert fresh_run([kept]) == {"disk_hits": 1}


@pytest.mark.parametrize("flags", [["--unused-for", "30d"], ["--max-size", "200kB"]])
def test_prune_keeps_what_was_used_last(cli, clock, flags):
    paths = make_images("images", 6, 128)
    fresh_run(paths)
    clock.advance(days=31)
    fresh_run(paths[:3])
    assert cli.json("prune", *flags)["removed"] == 6
    assert fresh_run(paths) == {"disk_hits": 3, "encoded": 3}


def test_only_the_flag_makes_prune_shrink_the_cache(cli, image, monkeypatch):
    fresh_run([image])
    monkeypatch.setenv("DATAURL_CACHE_MAX_SIZE", "1")
    cli("prune")
    cli("prune", "--max-size", "1", "--dry-run")
    assert (sizes(cli), cli.json("info")["max_bytes"]) == ((1, 1), 50 << 30)


@pytest.mark.parametrize("subcommand", [["clear"], ["prune", "--max-size", "0"]], ids=str)
def test_only_what_we_made_is_deleted(cli, cache_dir, clock, subcommand):
    fresh_run(mixed_images("images"))
    record = records_in(cache_dir)[0]
    foreign = [folder / name for folder in record.parents[:4] for name in ("mine.val", "a.tmp")]
    for path in foreign:
        path.write_text("precious")
    clock.advance(days=30)
    assert cli.json(*subcommand)["removed"] == 16
    assert sizes(cli) == (0, 0)
    assert records_in(cache_dir) == []
    assert all(path.exists() for path in foreign)


def test_read_only_protects_the_cache(cli, image, monkeypatch):
    fresh_run([image])
    monkeypatch.setenv("DATAURL_CACHE_READ_ONLY", "1")
    for subcommand in (["clear"], ["prune"], ["verify", "--repair"]):
        assert "READ_ONLY is set" in cli(*subcommand, code=2)
    assert sizes(cli) == (1, 1)


def test_every_verb_is_safe_beside_running_writers(cli, clock):
    paths = mixed_images("images", 40)
    script = """
        encoder = Encoder(memory_size=0)
        encoder.encode_many(paths)
        print(1, flush=True)
        while not os.path.exists("stop"):
            assert_right(encoder.encode_many(paths), paths)
        encoder.encode_many(paths)
    """
    writers = [start_python(script, *paths) for _ in range(2)]
    try:
        for writer in writers:
            writer.stdout.readline()
        for _ in range(10):
            for subcommand in (
                "info",
                "ls",
                "verify --repair",
                "prune --unused-for 0s",
                "ls",
                "clear",
            ):
                clock.advance(days=1)
                cli(*subcommand.split())
    finally:
        open("stop", "w").close()
        for writer in writers:
            finish(writer)
    assert fresh_run(paths) == {"disk_hits": 40}
    assert cli.json("verify", "--deep")["damaged"] == 0


def test_prune_spares_the_file_of_a_write_that_may_be_under_way(cli, cache_dir, clock):
    fresh_run(make_images("images", 1, 128))
    unfinished = Path(f"{records_in(cache_dir)[0]}.{'0' * 16}.tmp")
    unfinished.write_bytes(b"half")
    for wait, survives in ((500, True), (200, False)):
        clock.advance(wait)
        cli("prune")
        assert unfinished.exists() == survives


def test_prune_keeps_an_idle_entry_that_a_source_still_names(cli, clock, image):
    fresh_run([image])
    clock.advance(days=30)
    for flags in ([], ["--max-size", "1GB"], ["--unused-for", "60d"]):
        assert cli.json("prune", *flags)["removed"] == 0


@pytest.mark.parametrize("memory_size", [0, "1MB"])
def test_prune_never_takes_what_was_just_used_for_unused(cli, clock, image, memory_size):
    fresh_run([image])
    clock.advance(days=0.9)
    with Encoder(memory_size=memory_size) as encoder:
        for _ in range(12):
            encoder.encode(image)
            assert cli.json("prune", "--unused-for", "1m")["removed"] == 0
            clock.advance(days=0.3)
    clock.advance(days=1)
    assert cli.json("prune", "--unused-for", "1m")["removed"] == 2
