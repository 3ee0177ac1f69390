"""A diskcache store that was edited by hand, corrupted or locked."""

import os
import pickle
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import diskcache
import pytest

from dataurl_cache import Encoder
from support import (
    assert_right,
    finish,
    fresh_run,
    make_images,
    mixed_images,
    records_in,
    start_python,
)


@pytest.fixture
def paths():
    paths = mixed_images("images")
    fresh_run(paths)
    return paths


@pytest.fixture
def database(cache_dir, paths):
    return cache_dir / "v1" / "diskcache" / "cache.db"


def sql(database, statement, *parameters):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def use_every_verb(cli):
    for verb in (["info"], ["ls"], ["verify", "--deep", "--repair"], ["prune", "--max-size", "0"]):
        cli(*verb)
    cli("clear")


class Trap:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("unpickled"),)


def test_it_is_a_real_diskcache_store(database):
    with diskcache.Cache(database.parent) as cache:
        assert len(cache) == 16


def test_pickled_rows_are_never_loaded(database, paths, cli):
    trap = pickle.dumps(Trap())
    sql(database, "UPDATE Cache SET mode = 4, value = ?", trap)
    sql(database, "INSERT INTO Cache (key, raw, mode, value) VALUES (?, 0, 4, ?)", trap, trap)
    assert fresh_run(paths) == {"encoded": 8}
    assert fresh_run(paths) == {"disk_hits": 8}
    use_every_verb(cli)
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("mode", [2, 3, 4])
@pytest.mark.parametrize("name", ["../../../outside", "{tmp_path}/outside"])
def test_a_rows_filename_is_never_followed(database, paths, cli, tmp_path, mode, name):
    os.mkfifo("outside")  # reading it would hang
    filename = name.format(tmp_path=tmp_path)
    sql(database, "UPDATE Cache SET mode = ?, value = NULL, filename = ?", mode, filename)
    sql(database, "UPDATE Cache SET expire_time = 1 WHERE rowid % 2")
    fresh_run(paths)
    assert fresh_run(paths) == {"disk_hits": 8}
    sql(database, "UPDATE Cache SET filename = ?", filename)
    use_every_verb(cli)
    assert os.path.exists("outside")


def test_planted_settings_go_nowhere(database, paths, tmp_path):
    planted = {
        "eviction_policy": "least-recently-used",
        "size_limit": 1,
        "cull_limit": 100,
        "statistics": 1,
        "sqlite_query_only": 1,
        "_directory": str(tmp_path / "elsewhere"),
        "disk_min_file_size": 0,
    }
    for setting in planted.items():
        sql(database, "INSERT OR REPLACE INTO Settings VALUES (?, ?)", *setting)
    paths += make_images("more", 2, first=50)
    assert fresh_run(paths) == {"disk_hits": 8, "encoded": 2}
    before = database.read_bytes()
    assert fresh_run(paths) == {"disk_hits": 10}
    assert database.read_bytes() == before
    assert not (tmp_path / "elsewhere").exists()


def test_only_an_entry_over_32_kib_is_a_file(cache_dir, paths):
    assert len(records_in(cache_dir)) == 4
    assert records_in(cache_dir, "s") == []


CORRUPTIONS = {
    "header": lambda data: b"not a database!!" + data[16:],
    "pages": lambda data: data[:4096] + b"\xa5" * (len(data) - 4096),
    "later pages": lambda data: data[:20480] + b"\xa5" * (len(data) - 20480),
    "cut short": lambda data: data[:10_000],
}


@pytest.fixture(params=CORRUPTIONS)
def corrupt(request, database):
    database.write_bytes(CORRUPTIONS[request.param](database.read_bytes()))


def test_a_corrupt_database_heals_and_large_entries_survive_it(corrupt, paths, warnings):
    assert fresh_run(paths) == {"encoded": 4, "content_hits": 4}
    [warning] = warnings()
    assert "database is corrupt" in warning
    assert fresh_run(paths) == {"disk_hits": 8}


def test_the_command_on_a_corrupt_database(corrupt, database, cli):
    before = database.read_bytes()
    assert cli.json("verify", code=1)["damaged"] == 1
    for verb in ("info", "ls", "prune"):
        assert "verify --repair" in cli(verb, code=1)
    assert database.read_bytes() == before
    cli("verify", "--repair")
    assert cli.json("verify")["damaged"] == 0


def test_clear_works_on_a_corrupt_database(corrupt, cache_dir, paths, cli, warnings):
    cli("clear")
    assert records_in(cache_dir) == []
    assert fresh_run(paths) == {"encoded": 8}
    assert warnings() == []


@pytest.mark.parametrize("locking_mode", ["NORMAL", "EXCLUSIVE"])
def test_a_locked_database_is_waited_for_once(database, paths, warnings, monkeypatch, locking_mode):
    holder = start_python(
        f"""
        import sqlite3
        connection = sqlite3.connect(paths[0], isolation_level=None)
        connection.execute("PRAGMA locking_mode = {locking_mode}")
        connection.execute("BEGIN EXCLUSIVE")
        print(1, flush=True)
        input()
        """,
        database,
    )
    holder.stdout.readline()
    waits, sleep = [], time.sleep

    def sleep_and_note(seconds):
        if "guard" not in threading.current_thread().name:  # whose naps hold up nobody
            waits.append(seconds)
        sleep(seconds)

    monkeypatch.setattr(time, "sleep", sleep_and_note)
    first, second, third = (make_images("more", 20, first=n) for n in (100, 200, 300))
    with Encoder() as encoder:
        assert_right(encoder.encode_many(paths + first), paths + first)
        assert encoder.stats.disk_hits == (8 if locking_mode == "NORMAL" else 0)
        assert waits
        waits.clear()
        assert_right(encoder.encode_many(second), second)
        assert not waits
        [warning] = warnings()
        assert "locked by another process" in warning

        print(file=holder.stdin, flush=True)
        finish(holder)
        encoder.encode_many(third)
    assert fresh_run(third) == {"disk_hits": 20}


def test_a_database_that_is_a_link_is_not_followed(database, paths, cli, warnings):
    outside = database.rename(Path("outside.db").absolute())
    before = outside.read_bytes()
    database.symlink_to(outside)
    fresh_run(paths + make_images("more", 1, first=50))
    assert "dataurl-cache clear" in warnings()[0]
    cli("clear")
    assert outside.read_bytes() == before
