"""WebDataset's tar shards."""

import gzip
import io
import os
import tarfile
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import counts, noise, saved

IMAGES = {"0.jpg": saved(noise(0), "JPEG"), "1.left.png": saved(noise(1)), "2": saved(noise(2))}


def shard(members):
    """A member with no data is a symlink."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            info.type = tarfile.REGTYPE if data else tarfile.SYMTYPE
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("given", ["in", "in/shard", "-"])
def test_a_shard_is_known_by_its_content_and_its_images_then_hit(cli, given, pack):
    data = pack(shard(IMAGES | {"0.json": b"{}", "._0.jpg": b"junk", "../out.cls": b"1"}))
    os.mkdir("in")
    Path("in/shard").write_bytes(data)
    assert cli.json("warm", given, "--strict", input=data)["encoded"] == 3
    assert (sorted(os.listdir()), os.listdir("in")) == (["cache", "in"], ["shard"])
    with Encoder() as encoder:
        encoder.encode_many(IMAGES.values())
        assert counts(encoder) == {"content_hits": 3}


def test_a_bad_or_unreadable_member_is_named(cli):
    members = {"a.png": b"junk", "b.jxl": b"?", "link.png": b"", "link.txt": b""}
    report = cli.json("warm", "-", input=shard(members), code=1)
    assert "a.png" in report["failed"][0]["error"]
    assert [each["where"] for each in report["skipped"]] == ["b.jxl", "link.png"]


def test_a_cut_damaged_or_joined_shard_is_an_error_and_never_a_shorter_one(cli):
    whole = shard(IMAGES)
    second, end = whole.index(b"1.left.png"), len(whole.rstrip(b"\0"))
    damaged = whole[:second] + b"?" + whole[second + 1 :]
    for data in (whole[:second], whole[: second + 99], whole[: end - 9], damaged, whole * 2):
        assert "cannot be read" in cli("warm", "-", input=data, code=1)


def test_it_has_no_rows_to_write(cli):
    assert "no rows to write" in cli("warm", "-", "--good-rows", "out", input=shard(IMAGES), code=1)
