"""A diskcache store that was edited by hand, corrupted or locked."""

import os
import pickle
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import diskcache
import pytest

from dataurl_cache import Encoder
from dataurl_cache.cache import records
from dataurl_cache.cache.stores.database import ReadOnlyDatabase
from support import (
    assert_right,
    finish,
    fresh_run,
    make_images,
    mixed_images,
    records_in,
    start_python,
    until_it_hits,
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
    for subcommand in (
        ["info"],
        ["ls"],
        ["verify", "--deep", "--repair"],
        ["prune", "--max-size", "0"],
    ):
        cli(*subcommand)
    cli("clear")


class Trap:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("unpickled"),)


def test_diskcache_itself_reads_every_record_that_is_not_a_file(database):
    files = {each.name: each.read_bytes() for each in database.parent.glob("v*/v*")}
    with diskcache.Cache(database.parent) as cache:
        found = {name: files[name] if name in files else cache[name] for name in cache}
    assert len(found) == 16
    assert [name for name in sorted(found) if len(found[name]) > 32 << 10] == sorted(files)
    assert len(files) == 4
    for name, record in found.items():
        records.check(name, record)


def test_records_are_read_written_and_deleted_by_diskcache(paths, cli, monkeypatch):
    calls = Counter()

    def counted(name, method):
        return lambda *given, **more: calls.update([name]) or method(*given, **more)

    for name in ("get", "set", "delete"):
        monkeypatch.setattr(diskcache.Cache, name, counted(name, getattr(diskcache.Cache, name)))
    assert fresh_run(paths + make_images("more", 1, first=50)) == {"disk_hits": 8, "encoded": 1}
    cli("prune", "--max-size", "0")
    assert calls == {"get": 18, "set": 2, "delete": 18}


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
    assert fresh_run(paths) == {"disk_hits": 10}
    assert sql(database, "SELECT value FROM Settings WHERE key = 'hits'") == [(0,)]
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
    for subcommand in ("info", "ls", "prune"):
        assert "verify --repair" in cli(subcommand, code=1)
    assert database.read_bytes() == before
    cli("verify", "--repair")
    assert cli.json("verify")["damaged"] == 0


def test_clear_works_on_a_corrupt_database(corrupt, cache_dir, paths, cli, warnings):
    cli("clear")
    assert records_in(cache_dir) == []
    assert fresh_run(paths) == {"encoded": 8}
    assert warnings() == []


@pytest.mark.parametrize("locking_mode", ["NORMAL", "EXCLUSIVE"])
def test_a_locked_database_is_silence_like_any_other(database, paths, warnings, locking_mode):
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
    with Encoder(timeout=0.3, memory_size=0) as encoder:
        assert_right(encoder.encode_many(paths), paths)
        [warning] = warnings()
        assert "has not answered" in warning
        print(file=holder.stdin, flush=True)
        finish(holder)
        until_it_hits(encoder, paths[0])
        encoder.encode_many(more := make_images("more", 4, first=100))
    assert fresh_run(more) == {"disk_hits": 4}


def test_a_verb_waits_for_a_lock_and_says_so(database, cli, caplog, monkeypatch):
    monkeypatch.setattr("dataurl_cache.cache.stores.database._LONG_WAIT", 0)
    with closing(sqlite3.connect(database, isolation_level=None)) as holder:
        holder.execute("PRAGMA locking_mode = EXCLUSIVE")
        holder.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(caplog.handler, "filter", lambda record: not holder.close())
        assert cli.json("info")["entries"] == 8
    assert "which another process has locked" in caplog.text


def test_a_database_that_is_a_link_is_not_followed(database, paths, cli, warnings):
    outside = database.rename(Path("outside.db").absolute())
    before = outside.read_bytes()
    database.symlink_to(outside)
    fresh_run(paths + make_images("more", 1, first=50))
    assert "dataurl-cache clear" in warnings()[0]
    cli("clear")
    assert outside.read_bytes() == before


def test_a_reader_sees_a_log_that_is_started_while_it_connects(database, monkeypatch):
    reader = ReadOnlyDatabase(str(database), on_network=False)
    connect = ReadOnlyDatabase._open
    with closing(sqlite3.connect(database)) as writer:

        def connect_late(*arguments, **options):
            with writer:
                writer.execute("DELETE FROM Cache")
            return connect(*arguments, **options)

        monkeypatch.setattr(ReadOnlyDatabase, "_open", connect_late)
        reader.query("SELECT count(*) FROM Cache")
        assert reader.query("SELECT count(*) FROM Cache") == [(0,)]
        reader.close()
