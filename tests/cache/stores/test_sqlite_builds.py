"""An SQLite that differs from the usual one loses no data."""

import sqlite3
from contextlib import closing

from support import fresh_run, mixed_images, second_process, tree

# Switches off, in each new connection, what SQLITE_DQS=0 switches off in the whole build.
WITHOUT_DQS = {
    "first": """
import _sqlite3, ctypes
library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))

@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def on_connect(connection):
    pointer = ctypes.c_void_p(connection)
    return sum(library.sqlite3_db_config(pointer, option, 0, None) for option in (1013, 1014))

library.sqlite3_auto_extension(on_connect)
"""
}


def test_without_double_quoted_strings_a_new_cache_is_a_files_store(cli):
    paths = mixed_images("images")
    assert second_process(paths, **WITHOUT_DQS) == ({"encoded": 8}, "")
    assert second_process(paths, **WITHOUT_DQS) == ({"disk_hits": 8}, "")
    assert cli.json("info")["store"] == "files"


def test_without_them_an_existing_database_is_read_and_left_whole():
    paths = mixed_images("images")
    fresh_run(paths[1:-1])
    routes, stderr = second_process(paths, **WITHOUT_DQS)
    assert routes == {"disk_hits": 6, "encoded": 2}
    assert "SQLITE_DQS=0" in stderr
    assert fresh_run(paths[1:-1]) == {"disk_hits": 6}


def test_an_error_that_is_no_corruption_discards_nothing(cache_dir, cli, warnings):
    paths = mixed_images("images")
    fresh_run(paths[1:])
    with closing(sqlite3.connect(cache_dir / "v1/diskcache/cache.db")) as connection:
        connection.execute("CREATE TRIGGER odd AFTER INSERT ON Cache BEGIN SELECT unknown(); END")
    before = tree(cache_dir).keys()
    assert fresh_run(paths) == {"disk_hits": 7, "encoded": 1}
    assert "no such function" in warnings()[0]
    cli("verify", "--repair")
    assert fresh_run(paths[1:]) == {"disk_hits": 7}
    assert tree(cache_dir).keys() == before
