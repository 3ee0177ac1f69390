"""The contract that both stores keep."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import ContentKey, digest_of, source_name
from support import records_in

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
    assert list(filled.sizes("s")) == [(LINK, 4, 1)]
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
