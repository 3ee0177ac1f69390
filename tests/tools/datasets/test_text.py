"""Our readers of compressed streams and of JSON arrays agree with the standard library."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataurl_cache.tools.datasets import rows, text
from dataurl_cache.tools.datasets.rows import BadRow, to_json
from dataurl_cache.tools.datasets.streams import READ_ERRORS, open_text
from support import assert_right, jsonl, row, run_python, urls_in
from support.zstd import zstd

CODECS = {"gz": gzip, "zst": zstd, "xz": lzma, "bz2": bz2}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)
objects = st.lists(st.dictionaries(st.text(), values, max_size=3), min_size=1, max_size=5)


def read(document, piece):
    """With a window that ends at every `piece` characters."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "PIECE", piece)
        return list(text._Document(io.StringIO(document[1:]), document[:1], 1).rows())


@settings(max_examples=60)
@given(objects, st.sampled_from([None, 1]), st.booleans(), st.integers(1, 40))
def test_an_array_gives_the_same_rows_wherever_the_window_ends(items, indent, ascii_only, piece):
    document = json.dumps(items, indent=indent, ensure_ascii=ascii_only)
    found = read(document, piece)
    assert [to_json(each.value, ascii_only=True) for each in found] == list(map(json.dumps, items))
    assert [each[::2] for each in found] == [each[::2] for each in read(document, 1 << 20)]


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_array_fails_exactly_where_the_standard_library_says(seed):
    chance = random.Random(seed)
    whole = json.dumps(
        [row("a.png") | {"n": [1.5e9, -2, None, "\ud83d\ude00"]}] * 3, indent=seed % 2 or None
    )
    for _ in range(300):
        at = chance.randrange(1, len(whole))
        document = (
            whole[:at]
            + chance.choice(["", *'{}[]",:\\x1\n'])
            + whole[chance.choice([at + 1, at + 1, len(whole)]) :]
        )
        last = read(document, chance.randrange(1, 60))[-1:]
        try:
            json.loads(document)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" and "trailing comma" not in error.msg:
                assert last[0].line == error.lineno
                assert f"column {error.colno}:" in last[0].error
        else:
            assert not any(isinstance(each, BadRow) and each.is_last for each in last)


def test_an_array_is_not_held_whole(cli, image):
    Path("d.json").write_text(json.dumps([row(image) | {"text": "x" * 100_000}] * 800))
    tracemalloc.start()
    try:
        assert cli.json("warm", "d.json")["sources"] == 1
        assert tracemalloc.get_traced_memory()[1] < os.path.getsize("d.json") / 2
    finally:
        tracemalloc.stop()


class Endless(io.TextIOBase):
    def __init__(self, start):
        self.start, self.given = start, 0

    def read(self, size):
        start, self.start = self.start, ""
        self.given += size
        assert self.given < 6 * rows.MAX_ROW
        return start + "x" * (size - len(start))

    readline = read


@pytest.mark.parametrize("start", ['{"a": "', '[{"a": "', "path"])
def test_an_endless_row_is_refused(start, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW", 1 << 20)
    [bad] = text.read_rows(Endless(start), "name", json.JSONDecoder(), os.path.isfile)
    assert bad == (1, "the row is over the limit of 1 MiB; the rest of the file was not read", True)


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_or_damaged_stream_is_an_error_and_never_less_text(codec):
    first, second = (CODECS[codec].compress(b"line %d\n" % number * 20) for number in range(2))
    whole, chance = first + second, random.Random(0)
    cut = [whole[:length] for length in range(10, len(whole)) if length != len(first)]
    flips = [(chance.randrange(10, len(whole)), 1 << chance.randrange(8)) for _ in range(200)]
    flipped = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at, bit in flips]
    for data in cut + flipped * (codec != "zst"):  # which has a checksum only if asked for one
        Path("file").write_bytes(data)
        try:
            with open_text("file") as opened:
                unpacked = opened.text.read()
        except READ_ERRORS:
            continue
        assert data not in cut
        assert unpacked == "line 0\n" * 20 + "line 1\n" * 20


@pytest.mark.parametrize("codec", CODECS)
def test_the_output_is_compressed_as_its_name_says(cli, image, codec):
    cli("inline", "-", "-o", f"out.jsonl.{codec}", input=jsonl([row(image)]))
    written = json.loads(CODECS[codec].decompress(Path(f"out.jsonl.{codec}").read_bytes()))
    assert_right(urls_in([written]), [image])


def test_without_zstd_the_extra_is_named(image):
    Path("d.zst").write_bytes(zstd.compress(b"image.png\n"))
    Path("d.jsonl").write_text(jsonl([row(image)]))
    script = """
        from dataurl_cache.tools.cli import app
        sys.stdout, sys.modules["backports"], sys.modules["compression"] = sys.stderr, None, None
        for subcommand in ("warm d.zst", "inline d.jsonl -o out.zst"):
            assert app(subcommand.split(), standalone_mode=False) == 1
    """
    assert run_python(script)[1].count("dataurl-cache[zstd]") == 2
    assert not list(Path().glob("out*"))
